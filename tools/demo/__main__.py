"""Trains the toy model and its drafter, and writes them as a checkpoint folder."""

import argparse
import math
from pathlib import Path
from typing import Any

from tools.fixtures.folders import claim, write_json

from .design import settings_files
from .loop import Stage
from .training import Recipe, train_toy

STEPS = [600, 2000, 5028]  # Those of the committed checkpoint.


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.demo", description=__doc__)
    stages: dict[str, Any] = {"nargs": 3, "metavar": ("AUDIO", "VISION", "TEXT")}
    parser.add_argument("out", type=Path, help="a new or empty folder")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=STEPS, help="steps before the rate falls", **stages)
    parser.add_argument("--seconds", type=float, default=[math.inf] * 3, help="cut the steps to fit", **stages)
    parser.add_argument("--no-graphs", action="store_true", help="do without CUDA graphs, which is slower")
    arguments = parser.parse_args()
    try:
        claim(arguments.out)
    except FileExistsError as error:
        parser.error(str(error))

    (arguments.out / "assistant").mkdir(parents=True)
    for name, content in settings_files().items():
        write_json(arguments.out / name, content)
    hearing, sight, language = map(Stage, ["audio", "vision", "text"], arguments.steps, arguments.seconds)
    train_toy(Recipe(arguments.seed, hearing, sight, language, use_graphs=not arguments.no_graphs), arguments.out)


main()
