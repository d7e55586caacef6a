"""EmbeddingGemma 2 against sentence-transformers, which take turns."""

import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import torch
from sentence_transformers import SentenceTransformer
from transformers.image_utils import load_image

from .report import as_text, table

TEXTS, TOKENS = 32, 300
HEADER = ["Seconds", "gemlet", "sentence-transformers", "Its type", "Our lead", "Least", "Most", "gemlet's peak"]


def sample_texts(model: Any) -> list[str]:
    """Overlapping passages of the licence, each of TOKENS tokens with its two markers."""
    prose = " ".join((Path(__file__).resolve().parents[2] / "LICENSE").read_text().split())
    ids = model.tokenizer(prose, add_special_tokens=False).input_ids
    return [model.tokenizer.decode(ids[40 * index :][: TOKENS - 2]) for index in range(TEXTS)]


def time_theirs(model: Any, inputs: Sequence[Any]) -> float:
    start = time.perf_counter()
    model.encode(inputs)
    return time.perf_counter() - start


def time_ours(gemlet: Path, model: Path, threads: int, flags: Sequence[object]) -> tuple[float, str]:
    """The whole process, from its start to its exit, and its peak memory."""
    command = [gemlet, "embed", "-m", model, "--device", "cpu", "--threads", threads, *flags]
    start = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return time.perf_counter() - start, re.findall("peak memory (.*)", result.stderr)[-1]


def load_faster(original: Path) -> tuple[str, Any]:
    """Without bf16 instructions that type is several times the slower, so one text decides."""
    kinds = ["float32", "bfloat16"]
    models = {kind: SentenceTransformer(str(original), device="cpu", model_kwargs={"dtype": kind}) for kind in kinds}
    text = sample_texts(models["float32"])[:1]
    faster = min(kinds, key=lambda kind: min(time_theirs(models[kind], text) for _ in range(2)))
    return faster, models[faster]


def race_embeddings(gemlet: Path, models: Mapping[str, Path], picture: Path | None, threads: int, rounds: int) -> str:
    """sentence-transformers runs the first of the models, and is loaded before it is timed."""
    torch.set_num_threads(threads)
    kind, peer = load_faster(next(iter(models.values())))
    texts = sample_texts(peer)
    works: dict[str, tuple[Sequence[Any], Sequence[object]]] = {f"{TEXTS} texts": (texts, ["--", *texts])}
    if picture:
        works["a picture"] = [load_image(str(picture))], ["--image", picture]

    rows = []
    for work, (inputs, flags) in works.items():
        theirs: list[float] = []
        ours: dict[str, list[tuple[float, str]]] = {name: [] for name in models}
        for _ in range(rounds):
            theirs.append(time_theirs(peer, inputs))
            for name, model in models.items():
                ours[name].append(time_ours(gemlet, model, threads, flags))
        for name, runs in ours.items():
            leads = [peers / seconds for peers, (seconds, _) in zip(theirs, runs, strict=True)]
            times = [f"{median(seconds for seconds, _ in runs):.3g}", f"{median(theirs):.3g}"]
            spread = [f"{lead:.2f}x" for lead in (median(leads), min(leads), max(leads))]
            rows.append([f"{work}, {as_text(name)}", *times, kind, *spread, runs[-1][1]])
    return table(HEADER, rows)
