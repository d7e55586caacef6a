"""Writes an E2B or an E4B as a folder of ONNX graphs with fixed shapes, for gemlet.npu and for NPU compilers."""

import argparse
import sys
from pathlib import Path

from .export import export
from .layers import Sizes

PICTURES = [(336, 480), (480, 672), (672, 960)]  # 70, 140 and 280 tokens.


def size(text: str) -> tuple[int, int]:
    height, width = map(int, text.lower().split("x"))
    return height, width


def main() -> None:
    usual = Sizes()
    parser = argparse.ArgumentParser("python -m tools.npu", description=__doc__)
    parser.add_argument("model", type=Path, help="the folder of a Hugging Face checkpoint that is not quantised")
    parser.add_argument("out", type=Path, help="a folder that is absent or empty")
    parser.add_argument("--slice", type=int, default=usual.slice, help="prompt tokens in one run of a graph")
    parser.add_argument("--slices", type=int, default=usual.slices, help="how many slices of a prompt get a graph")
    parser.add_argument("--context", type=int, default=usual.context, help="tokens of prompt and answer together")
    parser.add_argument("--pictures", type=size, nargs="*", default=PICTURES, metavar="HxW", help="in pixels")
    parser.add_argument("--sounds", type=int, nargs="*", default=[5, 30], metavar="SECONDS")
    parser.add_argument("--gemlet", type=Path, default=Path(__file__).parents[2] / "gemlet", help="the command")
    given = parser.parse_args()
    sizes = Sizes(given.slice, given.slices, given.context)
    try:
        export(given.gemlet, given.model.resolve(), given.out, sizes, given.pictures, given.sounds)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
