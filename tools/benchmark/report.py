"""Tables and charts of results."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """In Markdown, with every column but the first aligned right."""
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def as_text(name: str) -> str:
    """A name that the user chose, made safe for a cell of a table or a label of a chart."""
    return name.replace("|", r"\|").replace("$", r"\$")


def speed(tokens_per_second: float) -> str:
    return f"{tokens_per_second:.{2 if tokens_per_second < 10 else 1 if tokens_per_second < 100 else 0}f}"


def new_chart(panels: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """The panels are side by side, and the sizes in inches."""
    figure = Figure(figsize=(width, height), layout="constrained")
    row = [figure.add_subplot(1, panels, index + 1) for index in range(panels)]
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, row


def save_chart(figure: Figure, out: Path) -> None:
    """The same figures give the same bytes."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gemlet"}):
        figure.savefig(out, metadata={"Date": None})


def draw_speed_against_memory(speeds: Mapping[str, Mapping[float, float]], title: str, out: Path) -> None:
    """`speeds` gives each engine's tokens a second at each memory limit in GiB."""
    figure, [axes] = new_chart(1, 6.4, 3.2)
    limits = sorted(next(iter(speeds.values())))
    width = 0.8 / len(speeds)
    for index, (name, by_limit) in enumerate(speeds.items()):
        places = [limits.index(limit) + (index - (len(speeds) - 1) / 2) * width for limit in by_limit]
        axes.bar_label(axes.bar(places, list(by_limit.values()), width, label=name), fmt=speed, fontsize=8)
    axes.set_xticks(range(len(limits)), [f"{limit:g} GiB" for limit in limits])
    axes.set(title=title, ylabel="tokens/s")
    axes.legend(frameon=False)
    save_chart(figure, out)
