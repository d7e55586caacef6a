"""Checks a run of a model with experts against the CPU, where near ties in the routers would hide the comparison.

Rounding decides a near tie, and two runs that then take different experts are no longer computing the same thing. So
the CPU is made to take the experts of the other run, and the choice itself is checked in two parts: the run's scores
against the CPU's, and its experts and their weights against its own scores.
"""

import functools
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np

from tools.fixtures.compare import compare
from tools.fixtures.tensors import Array

STAGES = ["--stage", "router.proj", "--stage", "router.top_k_*"]


@functools.cache
def expert_scales(model: Path) -> Array:
    """[layers, 1, experts], from a GGUF."""
    tensors = gguf.GGUFReader(model).tensors
    by_layer = {int(each.name.split(".")[1]): each.data for each in tensors if each.name.endswith("down_exps.scale")}
    return np.stack([by_layer[layer] for layer in sorted(by_layer)])[:, None]


def follow(build: Path, model: Path, trace: Mapping[str, Array], first: int) -> dict[str, float]:
    """For a trace with STAGES, returns what `compare` finds from position `first` on, and:

    scores       the relative error of the routers' scores, in the worst layer
    misrouted    the share of choices that are not the best by the run's own scores, or have the wrong weight
    flipped      the share of choices that the CPU would not have made
    widest_tie   how far the worst of those is below the CPU's last choice, in deviations of the scores
    """
    scales = expert_scales(model)
    scores, experts, weights = (
        np.stack([trace[f"layers.{layer}.router.{part}"] for layer in range(len(scales))])
        for part in ["proj", "top_k_index", "top_k_weights"]
    )
    experts = experts.astype(np.int32)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part, array in {"ids": trace["ids"], "experts": experts, "weights": weights}.items():
            array.tofile(folder / part)
        subprocess.run([build / "tests/model/routing/routing_probe", model, folder, str(first)], check=True)
        cpu_scores = np.fromfile(folder / "scores", np.float32).reshape(scores.shape)
        cpu_logits = np.fromfile(folder / "logits", np.float32).reshape(trace["logits"][first:].shape)

    count = experts.shape[-1]
    best = np.argsort(-scores, kind="stable")[..., :count]
    odds = np.exp(np.take_along_axis(scores - scores.max(-1, keepdims=True), best, -1))
    best_weights = odds / odds.sum(-1, keepdims=True) * np.take_along_axis(scales, best, -1)
    shortfall = np.sort(cpu_scores)[..., -count, None] - np.take_along_axis(cpu_scores, experts, -1)
    errors = np.linalg.norm(scores - cpu_scores, axis=(1, 2)) / np.linalg.norm(cpu_scores, axis=(1, 2))
    return compare(cpu_logits, trace["logits"][first:]) | {
        "scores": float(errors.max()),
        "misrouted": float(np.mean((experts != best) | ~np.isclose(weights, best_weights, rtol=1e-4))),
        "flipped": float(np.mean(shortfall > 0)),
        "widest_tie": float((shortfall / cpu_scores.std(-1, keepdims=True)).max()),
    }
