"""Which file of a folder is which graph."""

import re
from pathlib import Path

from gemlet._errors import ModelError

LAYER = r".+_p\d+_l(\d+)_together"
CELL = 48  # Pixels along the side of a soft token.


def matching(folder: Path, stem: str, suffix: str) -> list[tuple[Path, re.Match[str]]]:
    """Hidden files are left out, as a Mac puts one beside each file that it copies to a memory card."""
    paths = sorted(folder.glob(f"[!.]*{suffix}"))
    return [(path, match) for path in paths if (match := re.fullmatch(stem, path.stem))]


def find_text_graphs(folder: Path, suffix: str, count: int) -> tuple[list[Path], Path]:
    """The layers in order, and the graph that gives the logits."""
    layers: dict[int, Path] = {}
    for path, match in matching(folder, LAYER, suffix):
        if (other := layers.setdefault(int(match[1]), path)) != path:
            raise ModelError(f"{folder}: both {other.name} and {path.name} are layer {match[1]}; keep one set")
    if not layers:
        raise ModelError(f"{folder}: there are no graphs with names like gemma4_text_p128_l0_together{suffix}")
    name = layers[min(layers)].name
    if missing := [index for index in range(count) if index not in layers]:
        example = re.sub(r"\d+(?=_together)", str(missing[0]), name)
        raise ModelError(f"{folder}: layer {missing[0]} of {count} is missing; there is no {example}")
    if max(layers) >= count:
        raise ModelError(f"{layers[max(layers)]}: config.json has only {count} layers; use that of the graphs' model")
    post = folder / f"{name.rpartition('_p')[0]}_post{suffix}"
    if not post.exists():
        raise ModelError(f"{folder}: the graph that gives the logits is missing; there is no {post.name}")
    return [layers[index] for index in range(count)], post


def find_vision_graphs(folder: Path, suffix: str) -> dict[tuple[int, int], Path]:
    """By height and width, which only the name can tell apart."""
    found = {}
    for path, match in matching(folder, r".*vision_h(\d{1,5})_w(\d{1,5})_t(\d+)", suffix):
        height, width, tokens = map(int, match.groups())
        if height * width != tokens * CELL**2:
            raise ModelError(f"{path}: a token is {CELL} pixels square, so {height}x{width} does not give {tokens}")
        found[height, width] = path
    return found


def find_audio_graphs(folder: Path, suffix: str) -> dict[int, Path]:
    """By their frames, which are 10 ms apart and 20 ms long."""
    return {100 * int(match[1]) - 1: path for path, match in matching(folder, r".*audio_([1-9]\d{0,2})s", suffix)}
