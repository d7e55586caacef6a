"""The loop that trains each part of the toy."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from .optimiser import Optimiser

Batch = tuple[Tensor, ...]
Losses = Callable[..., Tensor]  # From a batch to a vector: the loss to lower, then figures to print.

WARM_UP_STEPS = 60
COOLING = 0.7  # The steps in which the rate falls to 0, for each step before them.
REPORT_STEPS = 250


@dataclass
class Stage:
    """The rate is held for `steps`. If `seconds` would not do for those, `steps` is cut to what they allowed."""

    name: str
    steps: int
    seconds: float

    def paces(self) -> Iterator[float]:
        cool_at = time.monotonic() + self.seconds / (1 + COOLING)
        for step in range(self.steps):
            if time.monotonic() > cool_at:
                self.steps = step
                break
            yield min(1, (step + 1) / WARM_UP_STEPS)
        cooling = int(self.steps * COOLING)
        yield from (1 - step / cooling for step in range(cooling))


class Stepper:
    """A step is thousands of tiny kernels, so on a GPU each shape of batch is recorded as a CUDA graph."""

    def __init__(self, losses: Losses, optimiser: Optimiser, use_graphs: bool) -> None:
        self.losses, self.optimiser, self.use_graphs = losses, optimiser, use_graphs
        self.uses: Counter[torch.Size] = Counter()
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Batch, Tensor]] = {}

    def run(self, batch: Batch) -> Tensor:
        figures = self.losses(*batch)
        self.optimiser.descend(figures[0])
        return figures.detach()

    def __call__(self, batch: Batch) -> Tensor:
        device, shape = self.optimiser.pace.device, batch[0].shape
        self.uses[shape] += 1
        if not self.use_graphs or self.uses[shape] <= 2:  # Libraries set themselves up in the first runs.
            return self.run(tuple(part.to(device) for part in batch))
        if shape not in self.graphs:
            graph, inputs = torch.cuda.CUDAGraph(), tuple(part.to(device) for part in batch)
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
                self.graphs[shape] = graph, inputs, self.run(inputs)
        graph, inputs, figures = self.graphs[shape]
        for recorded, part in zip(inputs, batch, strict=True):
            recorded.copy_(part.pin_memory(), non_blocking=True)
        graph.replay()
        return figures


def train(stage: Stage, stepper: Stepper, batches: Iterator[Batch], save: Callable[[], None] = lambda: None) -> None:
    start, recent = time.monotonic(), []
    for step, pace, batch in zip(itertools.count(1), stage.paces(), batches):
        stepper.optimiser.pace.fill_(pace)
        recent.append(stepper(batch).clone())
        if step % REPORT_STEPS == 0:
            figures = " ".join(f"{figure:.4f}" for figure in torch.stack(recent).mean(0).tolist())
            print(f"{stage.name} step {step}, {time.monotonic() - start:.0f} s: {figures}", flush=True)
            recent.clear()
        if step % (4 * REPORT_STEPS) == 0:
            save()
    save()
