"""The tables and the chart of a race."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

from matplotlib.patches import Patch

from .engines import IK, LLAMA
from .race import DENSE, LIMIT, REACHED
from .report import as_text, new_chart, save_chart, speed, table
from .results import GEMLET, Results, distinct

COLOURS = ["#1f77b4", "#b8b8b8", "#6e6e6e", "#e0a458", "#7fb285", "#b58db6"]  # In the order of `engines`.


@dataclass(frozen=True)
class Standing:
    """How the engines did on one model, in one measure."""

    results: Results
    model: str
    measure: str

    def value(self, of: str) -> float | None:
        return self.results.median(self.model, self.measure, of)

    def ratios(self, of: str, to: str) -> list[float]:
        return self.results.ratios(self.model, self.measure, of, to)

    def leads(self, *peers: str) -> list[float]:
        """gemlet's in each round, over whichever of the peers comes closest to it."""
        return min(filter(None, (self.ratios(GEMLET, peer) for peer in peers)), key=median, default=[])

    def cells(self) -> dict[str, str]:
        cells = {self.measure: as_text(self.model)}
        for engine in engines(self.results):
            cells[as_text(engine)] = speed(value) if (value := self.value(engine)) else ""
            if engine == IK:
                cells["Lead"] = times(self.leads(LLAMA, IK))
            elif engine not in (GEMLET, LLAMA):
                cells[f"Lead over {as_text(engine)}"] = times(self.leads(engine))
        shares = self.ratios(REACHED, LIMIT)
        unit = "GOP/s" if self.measure.startswith("Prefill") else "GB/s"
        cells[unit] = speed(value) if (value := self.value(REACHED)) else ""
        cells["Of the limit"] = f"{median(shares):.0%}" if shares else ""
        cells["Its dense matmuls"] = f"{median(dense):.0%}" if (dense := self.ratios(DENSE, LIMIT)) else ""
        cells["Rounds"] = str(len(self.leads(LLAMA, IK) or shares))
        return cells


def times(ratios: list[float]) -> str:
    return f"{median(ratios):.2f}x" if ratios else ""


def measures(results: Results) -> list[str]:
    """Prompts first, then decoding, and each from short to long."""
    found = distinct(sample.measure for sample in results.select(of=GEMLET))
    return sorted(found, key=lambda name: (name.startswith("Decode"), len(name), name))


def engines(results: Results) -> list[str]:
    seen = [sample.of for measure in measures(results) for sample in results.select(measure=measure)]
    return distinct([GEMLET, LLAMA, IK, *(name for name in seen if name not in (REACHED, LIMIT, DENSE))])


def standings(results: Results) -> list[list[Standing]]:
    """A row for each measure, with an entry for each model."""
    models = distinct(sample.model for sample in results.select(of=GEMLET))
    if not models:
        raise RuntimeError(f"{results.path} has no race yet; name a model to measure")
    return [[Standing(results, model, measure) for model in models] for measure in measures(results)]


def race_tables(results: Results) -> str:
    tables = []
    for row in standings(results):
        lines = [standing.cells() for standing in row if standing.value(GEMLET)]
        header = [column for column in lines[0] if any(line[column] for line in lines)]
        tables.append(table(header, [[line[column] for column in header] for line in lines]))

    limits = []
    for phase, what, unit in [("Decode", "memory read", "GB/s"), ("Prefill", "int8 arithmetic", "GOP/s")]:
        if found := [sample.value for sample in results.select(of=LIMIT) if sample.measure.startswith(phase)]:
            limits.append(f"{what} {speed(median(found))} {unit}")
    return "\n\n".join([f"Tokens/s on {results.machine()}. Limits: {', '.join(limits)}.", *tables])


def draw_race(results: Results, out: Path) -> None:
    rows = standings(results)
    colours = {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(engines(results))}

    # Each model has a line for each engine that ran it, and a blank one.
    lines: list[tuple[int, str]] = []
    middles = []
    for index, column in enumerate(zip(*rows, strict=True)):
        ran = [name for name in colours if any(standing.value(name) for standing in column)]
        middles.append(len(lines) + (len(ran) - 1) / 2)
        lines += [(index, name) for name in [*ran, ""]]

    figure, panels = new_chart(len(rows), max(6.4, 1 + 2.8 * len(rows)), 1.3 + 0.17 * len(lines))
    for axes, row in zip(panels, rows, strict=True):
        for place, (index, name) in enumerate(lines):
            if value := row[index].value(name):
                bar = axes.barh(place, value, 0.9, color=colours[name])
                lead = times(row[index].leads(LLAMA, IK)) if name == GEMLET else ""
                axes.bar_label(bar, [speed(value) + (f" ({lead})" if lead else "")], padding=3, fontsize=8)
        axes.set_yticks(middles, [as_text(standing.model) if axes is panels[0] else "" for standing in row])
        axes.tick_params(left=False)
        axes.set(title=row[0].measure, xlabel="tokens/s", ylim=(len(lines) - 1.2, -0.8))
        axes.margins(x=0.4)
    keys = [Patch(color=colours[name], label=as_text(name)) for name in colours if any(name in line for line in lines)]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.suptitle(results.machine(), fontsize=9)
    save_chart(figure, out)
