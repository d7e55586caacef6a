"""A whole folder for gemlet.npu."""

import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from .layers import Sizes, write_layer, write_post
from .source import Source
from .towers import CELL, write_audio, write_vision

# The config comes last, so that an export which was stopped does not load.
COPIED = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "chat_template.json"]
COPIED += ["generation_config.json", "processor_config.json", "preprocessor_config.json", "config.json"]


def check(sizes: Sizes, pictures: Sequence[tuple[int, int]], sounds: Sequence[int]) -> None:
    if sizes.slice < 2:
        raise ValueError(f"a slice has at least 2 tokens, not {sizes.slice}")
    if sizes.slices < 0 or sizes.context < max(2, sizes.slice * sizes.slices):
        raise ValueError(f"{sizes.slices} slices of {sizes.slice} tokens do not fit a context of {sizes.context}")
    for height, width in pictures:
        if min(height, width) < 1 or height % CELL or width % CELL or height * width > 1120 * CELL**2:
            raise ValueError(f"a picture is up to 1120 squares of {CELL} pixels, which {height}x{width} is not")
    if not all(1 <= seconds <= 30 for seconds in sounds):
        raise ValueError("an audio graph takes from 1 to 30 seconds")


def export(
    gemlet: Path,
    model: Path,
    out: Path,
    sizes: Sizes,
    pictures: Sequence[tuple[int, int]],
    sounds: Sequence[int],
    report: Callable[[str], object] = print,
) -> None:
    """`pictures` are heights and widths, and `sounds` seconds. A tower that the model lacks is left out."""
    check(sizes, pictures, sounds)
    source = Source(model)
    report("tables")
    tables = subprocess.run([gemlet, "convert", "-m", model, "--npy", "-o", out], capture_output=True, check=False)
    if tables.returncode != 0:
        raise ValueError(tables.stderr.decode(errors="replace").strip())

    for index in range(source.text.num_hidden_layers):
        report(f"layer {index}")
        write_layer(source, index, sizes, out)
    write_post(source, out)
    for height, width in pictures if source.has("model.vision_tower.") else []:
        report(f"vision, {height}x{width}")
        write_vision(source, height, width, out)
    for seconds in sounds if source.has("model.audio_tower.") else []:
        report(f"audio, {seconds} s")
        write_audio(source, seconds, out)
    for name in COPIED:
        if (model / name).exists():
            shutil.copyfile(model / name, out / name)
