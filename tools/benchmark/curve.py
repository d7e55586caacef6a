"""How a prompt's time and memory grow with its length, beside what the full-attention layers alone would add."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from . import machine
from .engines import Workload, describe_machine, gemlet_stats
from .report import as_text, new_chart, save_chart, speed, table
from .results import Results, Round, distinct

HEADER = [
    "Tokens/s",
    "Seconds",
    "Expected seconds",
    "In full attention",
    "The rest, ms a token",
    "Peak MiB",
    "Expected MiB",
]


def measure_curve(
    gemlet: Path, models: Mapping[str, Path], threads: int, lengths: Sequence[int], chunk: int | None, results: Results
) -> None:
    flags = ["--profile", *(["--prefill-chunk", chunk] if chunk else [])]
    for name, model in models.items():
        turn = Round(results, describe_machine(gemlet, model, threads), name)
        for tokens in lengths:
            machine.warm(model)
            stats = gemlet_stats(gemlet, model, Workload(threads, tokens, 0), *flags)
            prefill = stats["profile"]["prefill"]
            full = [op for op in prefill["ops"] if op["name"] == "attend full"]
            found = {
                "seconds": prefill["seconds"],
                "full seconds": sum(op["seconds"] for op in full),
                "full operations": sum(op["operations"] for op in full),
                "peak bytes": stats["peak_rss_bytes"],
                "kv bytes": stats["kv_bytes"],
            }
            turn.record(str(tokens), found)


@dataclass(frozen=True)
class Point:
    tokens: int
    seconds: float
    full_seconds: float  # The part that went to attention in the full layers.
    full_operations: float
    peak_bytes: float
    kv_bytes: float

    def rest_per_token(self) -> float:
        return (self.seconds - self.full_seconds) / self.tokens

    def expected_seconds(self, shortest: "Point") -> float:
        """If a token cost what it does in the shortest prompt, and so did an operation of full attention."""
        full = shortest.full_seconds * self.full_operations / shortest.full_operations
        return shortest.rest_per_token() * self.tokens + full

    def expected_bytes(self, shortest: "Point") -> float:
        """If only the cache grew. Past the sliding window, that is the full layers' part of it."""
        return shortest.peak_bytes + self.kv_bytes - shortest.kv_bytes


def curves(results: Results) -> dict[str, list[Point]]:
    def point(model: str, tokens: int) -> Point:
        quantities = ["seconds", "full seconds", "full operations", "peak bytes", "kv bytes"]
        return Point(tokens, *(median(results.by_round(model, str(tokens), of).values()) for of in quantities))

    samples = results.select(of="kv bytes")
    if not samples:
        raise RuntimeError(f"{results.path} has no curve yet; name a model to measure")
    return {
        model: [point(model, tokens) for tokens in sorted({int(one.measure) for one in samples if one.model == model})]
        for model in distinct(sample.model for sample in samples)
    }


def curve_tables(results: Results) -> str:
    tables = []
    for model, points in curves(results).items():
        rows = [
            [
                f"{point.tokens:,}",
                *map(speed, [point.tokens / point.seconds, point.seconds, point.expected_seconds(points[0])]),
                *map(speed, [point.full_seconds, 1000 * point.rest_per_token()]),
                *(f"{size / machine.MIB:,.0f}" for size in [point.peak_bytes, point.expected_bytes(points[0])]),
            ]
            for point in points
        ]
        tables.append(table([f"{as_text(model)}, tokens", *HEADER], rows))
    return "\n\n".join([f"Prompts on {results.machine()}.", *tables])


def draw_curves(results: Results, out: Path) -> None:
    figure, [time, memory] = new_chart(2, 8, 3.4)
    for index, (model, points) in enumerate(curves(results).items()):
        tokens, colour = [point.tokens for point in points], f"C{index}"
        time.plot(tokens, [point.seconds for point in points], "o", color=colour, label=f"{as_text(model)}, measured")
        expected = [point.expected_seconds(points[0]) for point in points]
        time.plot(tokens, expected, "--", color=colour, label="if only full attention adds to the cost")
        memory.plot(tokens, [point.peak_bytes / machine.MIB for point in points], "o", color=colour)
        memory.plot(tokens, [point.expected_bytes(points[0]) / machine.MIB for point in points], "--", color=colour)
    for axes, title in [(time, "Seconds"), (memory, "Peak memory, MiB")]:
        axes.set(title=title, xlabel="tokens of prompt", xlim=(0, None), ylim=(0, 1.1 * axes.get_ylim()[1]))
        axes.locator_params(axis="x", nbins=5)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    save_chart(figure, out)
