"""Trains the towers, then the decoder and its drafter, on data that other processes make meanwhile."""

import itertools
import json
import multiprocessing
import platform
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from . import conversations, design, media, network
from .decoder import Language
from .loop import Batch, Losses, Stage, Stepper, train
from .optimiser import Optimiser
from .towers import Hearing, Sight

LENGTHS = [256, 512, 1024, 512, 1024, 2048, 256, 512, 1024, 512, 1024, 4096]  # Of the rows of one step after another.
COPYING_STEPS = 400  # The first steps teach little but copying, which most other tasks build on.
CHUNK = 32  # Pictures or tones in one job.


@dataclass
class Recipe:
    seed: int
    hearing: Stage
    sight: Stage
    language: Stage
    media_count: int = 12288
    media_batch: int = 64
    batch_tokens: int = 16384
    use_graphs: bool = True


def start_media(pool: Pool, make: Callable[..., Any], recipe: Recipe) -> list[Any]:
    starts = range(0, recipe.media_count, CHUNK)
    return [pool.apply_async(make, (recipe.seed, range(start, start + CHUNK))) for start in starts]


def collect_media(jobs: list[Any], device: torch.device) -> list[Tensor]:
    chunks = [[torch.from_numpy(array).to(device) for array in job.get()] for job in jobs]
    return [torch.cat(parts) for parts in zip(*chunks, strict=True)]


def media_batches(recipe: Recipe) -> Iterator[Batch]:
    while True:
        yield (torch.randint(recipe.media_count, (recipe.media_batch,)),)


def conversation_batches(pool: Pool, recipe: Recipe) -> Iterator[Batch]:
    jobs: deque[Any] = deque()
    for step in itertools.count():
        copying = step < COPYING_STEPS
        length = LENGTHS[0 if copying else step % len(LENGTHS)]
        arguments = f"{recipe.seed} step {step}", max(1, recipe.batch_tokens // length), length, copying
        jobs.append(pool.apply_async(conversations.make_batch, arguments))
        if len(jobs) > 64:
            yield tuple(map(torch.from_numpy, jobs.popleft().get()))


def save_weights(model: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: each.to("cpu", torch.bfloat16, copy=True) for name, each in model.state_dict().items()}
    del tensors["lm_head.weight"]  # It is the embedding table.
    save_file(tensors, folder / "model.partial", {"format": "pt"})
    (folder / "model.partial").replace(folder / "model.safetensors")


def train_toy(recipe: Recipe, out: Path) -> None:
    """Writes the two model.safetensors, and training.json with the step counts that repeat the run."""
    torch.set_num_threads(1)
    torch.manual_seed(recipe.seed)
    with multiprocessing.get_context("fork").Pool(max(1, multiprocessing.cpu_count() - 2)) as pool:
        tones, stencils = start_media(pool, media.make_tones, recipe), start_media(pool, media.make_stencils, recipe)
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        if device.type == "cuda":
            # The default stream cannot be recorded.
            torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
            torch.backends.cuda.enable_cudnn_sdp(False)  # It would compile a kernel for every shape.
        model, assistant = (network.build(each, device) for each in (design.model_config(), design.assistant_config()))

        def stepper(losses: Losses, *modules: Any) -> Stepper:
            optimiser = Optimiser(each for module in modules for each in module.named_parameters())
            return Stepper(losses, optimiser, recipe.use_graphs and device.type == "cuda")

        def save() -> None:
            save_weights(model, out)
            save_weights(assistant, out / "assistant")
            record = {
                "seed": recipe.seed,
                "steps": [stage.steps for stage in (recipe.hearing, recipe.sight, recipe.language)],
                "device": torch.cuda.get_device_name() if device.type == "cuda" else "CPU",
                "python": platform.python_version(),
                "torch": torch.__version__,
            }
            (out / "training.json").write_text(json.dumps(record, indent=2) + "\n")

        hearing = Hearing(model.model, *collect_media(tones, device))
        train(recipe.hearing, stepper(hearing.losses, hearing.tower, hearing.embedder), media_batches(recipe))
        sight = Sight(model.model, *collect_media(stencils, device))
        train(recipe.sight, stepper(sight.losses, sight.tower, sight.embedder), media_batches(recipe), save)

        with torch.no_grad():
            kept = torch.arange(conversations.KEPT_MEDIA, device=device).view(-1, recipe.media_batch)
            soft = torch.cat([sense.soft_tokens(part).flatten(0, 1) for sense in (sight, hearing) for part in kept])
        language = Language(model, assistant, soft)
        batches = conversation_batches(pool, recipe)
        train(recipe.language, stepper(language.losses, language.decoder, assistant), batches, save)
