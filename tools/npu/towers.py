"""The vision and audio graphs, traced from transformers' modules."""

import io
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from transformers.models.gemma4 import modeling_gemma4

from .builder import OPSET
from .source import Source

PATCH, POOL = 16, 3
CELL = PATCH * POOL
MEL_BINS = 128


def load_tower(source: Source, kind: str) -> tuple[Any, Any]:
    """The tower of "vision" or "audio", and what projects its results to soft tokens."""
    config = getattr(source.config, f"{kind}_config")
    config._attn_implementation = "eager"
    tower = getattr(modeling_gemma4, f"Gemma4{kind.title()}Model")(config)
    embedder = modeling_gemma4.Gemma4MultimodalEmbedder(config, source.text)
    for module, name in [(tower, f"{kind}_tower"), (embedder, f"embed_{kind}")]:
        module.load_state_dict({key: torch.tensor(values) for key, values in source.module(f"model.{name}.").items()})
    return tower.float(), embedder.float()


class Vision(torch.nn.Module):
    def __init__(self, source: Source, height: int, width: int) -> None:
        super().__init__()
        self.tower, self.embedder = load_tower(source, "vision")
        self.cells = height // CELL, width // CELL
        self.places = torch.cartesian_prod(torch.arange(height // PATCH), torch.arange(width // PATCH)).flip(-1)[None]

    def forward(self, pixel_values: torch.Tensor) -> Any:
        x = self.tower.patch_embedder(pixel_values, self.places, self.places[..., 0] < 0)
        angles = self.tower.encoder.rotary_emb(x, self.places)
        for layer in self.tower.encoder.layers:
            x = layer(x, attention_mask=None, position_embeddings=angles, position_ids=self.places)
        # The tower's own pooling drops padding, which makes its shape depend on the input.
        (down, across), width = self.cells, self.tower.config.hidden_size
        pooled = x.reshape(down, POOL, across, POOL, width).mean((1, 3)).reshape(1, down * across, width) * width**0.5
        if self.tower.config.standardize:
            pooled = (pooled - self.tower.std_bias) * self.tower.std_scale
        return self.embedder(pooled)


def keys_by_block(attention: Any, x: torch.Tensor) -> torch.Tensor:
    """From [1, steps, heads, d], the steps that each block of queries sees. The tower's `unfold` does not export."""
    starts = torch.arange(0, int(x.shape[1]), attention.chunk_size)
    padding = (0, 0, 0, 0, attention.max_past_horizon, attention.max_future_horizon + attention.chunk_size - 1)
    return torch.nn.functional.pad(x, padding)[:, starts[:, None] + torch.arange(attention.context_size)]


class Audio(torch.nn.Module):
    def __init__(self, source: Source, frames: int) -> None:
        super().__init__()
        self.tower, self.embedder = load_tower(source, "audio")
        # The layers' mask and positions depend on the length alone, and making them cannot be traced.
        self.constants: dict[str, Any] = {}
        first = self.tower.layers[0]
        with first.register_forward_pre_hook(lambda _, __, given: self.constants.update(given), with_kwargs=True):
            self.tower(torch.zeros(1, frames, MEL_BINS), torch.ones(1, frames, dtype=torch.bool))
        for layer in self.tower.layers:
            layer.self_attn._extract_block_context = partial(keys_by_block, layer.self_attn)

    def forward(self, input_features: torch.Tensor) -> Any:
        is_sound = input_features.abs().amax(-1) > 0  # A frame of zeros is padding. Silence is log(0.001).
        x, _ = self.tower.subsample_conv_projection(input_features, is_sound)
        for layer in self.tower.layers:
            x = layer(x, self.constants["attention_mask"], self.constants["position_embeddings"])
        return self.embedder(self.tower.output_proj(x))


def trace(module: torch.nn.Module, shape: tuple[int, ...], names: tuple[str, str], path: Path) -> None:
    traced: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Tracing warns of every branch on a shape.
        torch.onnx.export(
            module.eval(),
            (torch.rand(shape),),
            traced,
            input_names=names[:1],
            output_names=names[1:],
            opset_version=OPSET,
            dynamo=False,
        )
    # This folds the arithmetic on shapes into constants, and adds no operator that is not standard.
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(traced.getvalue(), settings, ["CPUExecutionProvider"])


@torch.no_grad()
def write_vision(source: Source, height: int, width: int, folder: Path) -> None:
    path = folder / f"gemma4_vision_h{height}_w{width}_t{height * width // CELL**2}.onnx"
    shape = (1, height * width // PATCH**2, 3 * PATCH**2)
    trace(Vision(source, height, width), shape, ("pixel_values", "image_embeds"), path)


@torch.no_grad()
def write_audio(source: Source, seconds: int, folder: Path) -> None:
    path, frames = folder / f"gemma4_audio_{seconds}s.onnx", 100 * seconds - 1
    trace(Audio(source, frames), (1, frames, MEL_BINS), ("input_features", "audio_embeds"), path)
