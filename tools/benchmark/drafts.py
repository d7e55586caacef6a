"""What checking several tokens costs, and what a drafter gains or loses, both beside plain decoding."""

import asyncio
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from . import machine
from .engines import run
from .report import as_text, speed, table
from .results import Results, Round, distinct
from .serving import FIRST_PLAIN_ID, complete, server_port

PLAIN, TIMED = "plain", "timed"
HEADER = ["Plain, tokens/s", "Tokens/s", "Ratio", "Cost of a step", "Drafted", "Accepted", "Rounds"]

# How often the first drafts of a step are all right, as published for the 26B's assistant.
PUBLISHED_ACCEPTANCE = "0.84 0.6 0.39 0.27"

Stats = dict[str, Any]


def simulated_speed(gemlet: Path, model: Path, assistant: Path, threads: int, tokens: int) -> float:
    """Tokens a second after the first, when a random assistant does its work and is then made right at those rates.

    The answer is one token repeated, which would flatter a mixture of experts.
    """
    flags = ["--device", "cpu", "--threads", str(threads), "--draft", str(assistant)]
    request = {"prompt": [2, FIRST_PLAIN_ID], "max_tokens": tokens, "logit_bias": {FIRST_PLAIN_ID: 100}}
    with server_port(str(gemlet), str(model), flags, GEMLET_SIMULATED_ACCEPTANCE=PUBLISHED_ACCEPTANCE) as port:
        start = time.perf_counter()
        answer = asyncio.run(complete(port, request))
        return (answer.tokens - 1) / (time.perf_counter() - start - answer.first_token_seconds)


@dataclass(frozen=True)
class DraftTrial:
    gemlet: Path
    device: str
    threads: int
    decode: int
    depth: int  # Tokens in the cache, when rows are timed.
    prompt: str  # For a drafter to answer.

    def ask(self, command: str, model: Path, *flags: object) -> Stats:
        place = ["--device", self.device, "--threads", self.threads]
        answer: Stats = json.loads(run([self.gemlet, command, "-m", model, "--json", *place, *flags]).stdout)
        return answer

    def steps(self, model: Path, rows: int) -> Stats:
        lengths = ["--prefill", 0, "--decode", self.decode, "--depth", self.depth]
        return self.ask("bench", model, "--draft", "off", "--rows", rows, *lengths)

    def answer(self, model: Path, drafter: str) -> Stats:
        flags = ["--draft", drafter, "--max-tokens", self.decode, "--ignore-eos", "--seed", 1, "--", self.prompt]
        stats: Stats = self.ask("run", model, *flags)["stats"]
        return stats

    def describe_machine(self, model: Path) -> str:
        kernels = self.ask("bench", model, "--prefill", 0, "--decode", 0)["kernels"]
        return f"{machine.processor_name()}, {kernels}"


def measure_drafts(
    trial: DraftTrial,
    models: Mapping[str, Path],
    widths: Sequence[int],
    drafters: Sequence[str],
    rounds: int,
    results: Results,
) -> None:
    after = f" after {trial.depth:,}" if trial.depth else ""
    for name, model in models.items():
        steps, answer = partial(trial.steps, model), partial(trial.answer, model)
        pairs: dict[str, dict[str, Callable[[], Stats]]] = {
            f"{rows} rows{after}": {PLAIN: partial(steps, 1), TIMED: partial(steps, rows)} for rows in widths
        }
        for drafter in drafters:
            pairs[f"--draft {Path(drafter).name}"] = {PLAIN: partial(answer, "off"), TIMED: partial(answer, drafter)}
        description = trial.describe_machine(model)
        for index in range(rounds):
            turn = Round(results, description, name)
            machine.warm(model)
            for measure, pair in pairs.items():
                # Each goes first in turn, so that a machine which is slowing down favours neither.
                stats = {side: pair[side]() for side in ([TIMED, PLAIN] if index % 2 else [PLAIN, TIMED])}
                counts = {key: stats[TIMED][key] for key in ["drafted", "accepted"] if key in stats[TIMED]}
                turn.record(measure, {side: stats[side]["decode_tps"] for side in pair} | counts)


def draft_cells(results: Results, model: str, measure: str) -> list[str]:
    ratios = results.ratios(model, measure, TIMED, PLAIN)
    rows = measure.partition(" ")[0]
    speeds = [results.median(model, measure, side) or 0 for side in [PLAIN, TIMED]]
    counts = [results.median(model, measure, key) for key in ["drafted", "accepted"]]
    return [
        as_text(measure),
        *map(speed, speeds),
        f"{median(ratios):.3f}",
        f"{int(rows) / median(ratios):.2f}" if rows.isdigit() else "",
        *("" if count is None else f"{count:.0f}" for count in counts),
        str(len(ratios)),
    ]


def draft_tables(results: Results) -> str:
    samples = results.select(of=TIMED)
    if not samples:
        raise RuntimeError(f"{results.path} has no drafts yet; name a model to measure")
    tables = []
    for model in distinct(sample.model for sample in samples):
        measures = distinct(sample.measure for sample in samples if sample.model == model)
        tables.append(table([as_text(model), *HEADER], [draft_cells(results, model, one) for one in measures]))
    return "\n\n".join([f"Drafts on {results.machine()}.", *tables])
