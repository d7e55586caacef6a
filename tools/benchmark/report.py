"""Tables and charts of results."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib.pyplot as plt


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """In Markdown, with every column but the first aligned right."""
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def speed(tokens_per_second: float) -> str:
    return f"{tokens_per_second:.{2 if tokens_per_second < 10 else 1 if tokens_per_second < 100 else 0}f}"


def draw_speed_against_memory(speeds: Mapping[str, Mapping[float, float]], title: str, out: Path) -> None:
    """`speeds` gives each engine's tokens a second at each memory limit in GiB."""
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "gemlet"}
    figure, axes = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
    limits = sorted(next(iter(speeds.values())))
    width = 0.8 / len(speeds)
    for index, (name, by_limit) in enumerate(speeds.items()):
        places = [limits.index(limit) + (index - (len(speeds) - 1) / 2) * width for limit in by_limit]
        axes.bar_label(axes.bar(places, list(by_limit.values()), width, label=name), fmt=speed, fontsize=8)
    axes.set_xticks(range(len(limits)), [f"{limit:g} GiB" for limit in limits])
    axes.set(title=title, ylabel="tokens/s")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(out, metadata={"Date": None})
