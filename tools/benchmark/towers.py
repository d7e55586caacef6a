"""The encoders against those of transformers, on folders from `tools.fixtures full --format towers`."""

import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file

from tools.fixtures.folders import read_json
from tools.fixtures.tensors import Array
from tools.fixtures.tiny import parse_config
from tools.fixtures.towers import soft_tokens

from .report import table

SOFT_TOKENS = 280
HEADER = ["Seconds", "gemlet", "transformers", "Its type", "Our lead", "Difference", "One layer: float32", "bf16"]
GPU_HEADER = ["Milliseconds", "First call", "Later calls", "Difference"]
CALLS = 21


def load_towers(folder: Path, dtype: torch.dtype) -> Any:
    """A Gemma 4 with these towers and next to no text model."""
    config = read_json(folder / "config.json")
    config["text_config"].update(num_hidden_layers=1, layer_types=["full_attention"], num_kv_shared_layers=0)
    config["text_config"].update(
        vocab_size=8, vocab_size_per_layer_input=8, intermediate_size=8, enable_moe_block=False
    )
    weights = load_file(folder / "vision.safetensors")
    kind = getattr(transformers, config["architectures"][0])
    return kind.from_pretrained(None, config=parse_config(config), state_dict=weights, dtype=dtype).model


def sample_media(config: Any) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    media: dict[str, Array] = {"vision": rng.integers(0, 256, (14 * 48, 20 * 48, 3), dtype=np.uint8)}
    if config.audio_config:
        shape = (SOFT_TOKENS, 640) if config.model_type == "gemma4_unified" else (4 * SOFT_TOKENS, 128)
        media["audio"] = rng.normal(0, 1, shape).astype(np.float32)
    return media


def time_theirs(model: Any, media: Array) -> tuple[float, Array]:
    start = time.perf_counter()
    tokens = soft_tokens(model, media)
    return time.perf_counter() - start, tokens


def time_first_layer(model: Any, kind: str, media: Array) -> float:
    """Without bf16 instructions, a whole tower in that type takes minutes."""
    config = getattr(model.config, f"{kind}_config")
    layers, config.num_hidden_layers = getattr(config, "num_hidden_layers", 0), 1
    seconds, _ = time_theirs(model, media)
    config.num_hidden_layers = layers
    return seconds


def time_ours(probe: Path, folder: Path, media: Array, **settings: object) -> tuple[list[float], Array]:
    """The seconds of each call in a new process. The first loads the weights too."""
    hidden = read_json(folder / "config.json")["text_config"]["hidden_size"]
    with tempfile.TemporaryDirectory() as out:
        media.tofile(f"{out}/input")
        options = {"model": folder, "hidden": hidden, "input": f"{out}/input", "out": out} | settings
        options |= {"width": media.shape[1]} if media.ndim == 3 else {}
        command = [str(probe), *(f"{key}={value}" for key, value in options.items())]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise RuntimeError(result.stderr.strip())
        return json.loads(result.stdout)["seconds"], np.fromfile(f"{out}/soft_tokens", np.float32).reshape(-1, hidden)


def difference(actual: Array, expected: Array) -> str:
    return f"{np.linalg.norm(actual - expected) / np.linalg.norm(expected):.3%}"


def race_folder(probe: Path, folder: Path, models: dict[str, Any], rounds: int) -> list[list[str]]:
    rows, config = [], models["float32"].config
    for kind, media in sample_media(config).items():
        trials = {name: time_first_layer(model, kind, media) for name, model in models.items()}
        faster = min(trials, key=lambda name: trials[name])
        ours, theirs = [], []
        for _ in range(rounds):
            [seconds], actual = time_ours(probe, folder, media, threads=torch.get_num_threads())
            ours.append(seconds)
            seconds, expected = time_theirs(models[faster], media)
            theirs.append(seconds)
        lead = median(b / a for a, b in zip(ours, theirs, strict=True))
        cells = [f"{median(ours):.3g}", f"{median(theirs):.3g}", faster, f"{lead:.2f}x", difference(actual, expected)]
        rows.append([f"{folder.name}, {kind}", *cells, *(f"{seconds:.3g}" for seconds in trials.values())])
    return rows


def load_both_types(folder: Path) -> dict[str, Any]:
    return {"float32": load_towers(folder, torch.float32), "bf16": load_towers(folder, torch.bfloat16)}


def time_folder_on_gpu(probe: Path, folder: Path, rounds: int) -> list[list[str]]:
    """transformers only gives the answers here, in float32 on the CPU."""
    rows, model, threads = [], load_towers(folder, torch.float32), torch.get_num_threads()
    for kind, media in sample_media(model.config).items():
        runs = [time_ours(probe, folder, media, device="cuda", threads=threads, repeat=CALLS) for _ in range(rounds)]
        first = median(seconds[0] for seconds, _ in runs)
        later = median(taken for seconds, _ in runs for taken in seconds[1:])
        cells = [f"{1000 * first:.0f}", f"{1000 * later:.1f}", difference(runs[0][1], soft_tokens(model, media))]
        rows.append([f"{folder.name}, {kind}", *cells])
    return rows


def race_towers(probe: Path, folders: Sequence[Path], threads: int, rounds: int, device: str) -> str:
    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    if device == "cuda":
        return table(GPU_HEADER, [row for folder in folders for row in time_folder_on_gpu(probe, folder, rounds)])
    return table(
        HEADER, [row for folder in folders for row in race_folder(probe, folder, load_both_types(folder), rounds)]
    )
