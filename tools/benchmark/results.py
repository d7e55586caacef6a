"""Measurements, kept in a file of JSON lines so that they add up over several invocations."""

import json
import sys
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

GEMLET = "gemlet"


@dataclass(frozen=True)
class Sample:
    machine: str
    model: str
    round: str  # The samples of one round were taken one after another.
    measure: str
    of: str  # An engine, or another quantity that goes with the measure.
    value: float


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.samples: list[Sample] = []
        for number, line in enumerate(path.read_text().splitlines() if path.exists() else [], 1):
            try:
                self.samples += [Sample(**json.loads(line))] if line.strip() else []
            except (TypeError, ValueError) as error:
                raise RuntimeError(f"line {number} of {path} is not a sample: {error}") from None

    def add(self, sample: Sample) -> None:
        self.samples.append(sample)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            print(json.dumps(asdict(sample)), file=file)

    def machine(self) -> str:
        return self.samples[0].machine

    def select(self, **fields: str) -> list[Sample]:
        return [sample for sample in self.samples if fields.items() <= vars(sample).items()]

    def by_round(self, model: str, measure: str, of: str) -> dict[str, float]:
        values = defaultdict(list)
        for sample in self.select(model=model, measure=measure, of=of):
            values[sample.round].append(sample.value)
        return {key: median(found) for key, found in values.items()}

    def median(self, model: str, measure: str, of: str) -> float | None:
        found = self.by_round(model, measure, of)
        return median(found.values()) if found else None

    def ratios(self, model: str, measure: str, of: str, to: str) -> list[float]:
        """One for each round that has both."""
        above, below = self.by_round(model, measure, of), self.by_round(model, measure, to)
        return [value / below[key] for key, value in above.items() if key in below]


class Round:
    """Records each sample at once, so that an interrupted run loses little."""

    def __init__(self, results: Results, machine: str, model: str) -> None:
        if results.samples and results.machine() != machine:
            raise RuntimeError(
                f"{results.path} is from {results.machine()}, and this is {machine}; name another file with --results"
            )
        self.results = results
        self.place = (machine, model, uuid.uuid4().hex[:8])

    def record(self, measure: str, values: Mapping[str, float]) -> None:
        for of, value in values.items():
            self.results.add(Sample(*self.place, measure, of, value))
        print(self.place[1], measure, *(f"{of} {value:.2f}" for of, value in values.items()), sep=", ", file=sys.stderr)


def distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
