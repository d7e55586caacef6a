"""A folder of graphs as the engine's outside decoder. include/gemlet/outside.h says what each method is given."""

from pathlib import Path

import numpy as np

from gemlet import _native
from gemlet.npu._axengine import AxEngine
from gemlet.npu._folder import CELL, find_audio_graphs, find_text_graphs, find_vision_graphs
from gemlet.npu._graph import Array, Graph, float_bytes
from gemlet.npu._layers import Layers, padded
from gemlet.npu._onnx import OnnxRuntime

PATCH = 16
MEL_BINS = 128
FRAMES_PER_TOKEN = 4


class Decoder:
    def __init__(self, folder: Path, layout: _native.OutsideLayout, runtime: AxEngine | OnnxRuntime) -> None:
        self._runtime, self._hidden, self._width = runtime, layout.hidden_size, layout.per_layer_width
        layers, post = find_text_graphs(folder, runtime.suffix, len(layout.layers))
        self._vision = find_vision_graphs(folder, runtime.suffix)
        self._audio = find_audio_graphs(folder, runtime.suffix)

        self._layers = Layers(layout, [(path, runtime.open(path)) for path in layers])
        self._post = runtime.open(post)[0]()
        self._post.require({"input": (1, 1, self._hidden)}, {})
        self._logits = self._post.find_output((layout.vocabulary_size,))
        self._stream: Array = np.empty((0, self._hidden))
        self._towers: dict[Path, Graph] = {}  # Each is loaded by its first use, as a board has little memory.

        sizes = [_native.PictureSize(*size) for size in self._vision]
        self.limits = _native.OutsideLimits(runtime.device, self._layers.context, sizes, max(self._audio, default=0))

    def most_rows(self, first: int) -> int:
        return self._layers.most_rows(first)

    def forward(self, first: int, embeddings: bytes, per_layer_inputs: bytes, needs_logits: bool) -> None:
        rows = np.frombuffer(embeddings, np.float32).reshape(-1, self._hidden)
        inputs = np.frombuffer(per_layer_inputs, np.float32).reshape(len(rows), -1, self._width)
        self._stream = self._layers.forward(first, rows, inputs, needs_logits)

    def logits(self, row: int) -> bytes:
        return float_bytes(self._post.run(input=self._stream[row])[self._logits])

    def see(self, rgb: bytes, height: int, width: int) -> bytes:
        grid = np.frombuffer(rgb, np.uint8).reshape(height // PATCH, PATCH, width // PATCH, PATCH, 3)
        patches = grid.swapaxes(1, 2).reshape(-1, 3 * PATCH**2) / np.float32(255)
        return float_bytes(
            self._encode(self._vision[height, width], "pixel_values", patches, height * width // CELL**2)
        )

    def hear(self, features: bytes) -> bytes:
        """The tower is causal, so the tokens of the padding can be cut off."""
        frames = np.frombuffer(features, np.float32).reshape(-1, MEL_BINS)
        length = min(length for length in self._audio if length >= len(frames))
        tokens = self._encode(self._audio[length], "input_features", padded(frames, length), audio_tokens(length))
        return float_bytes(tokens[: audio_tokens(len(frames))])

    def _encode(self, path: Path, name: str, values: Array, tokens: int) -> Array:
        if path not in self._towers:
            self._towers[path] = self._runtime.open(path)[0]()
        graph = self._towers[path]
        graph.require({name: (1, *values.shape)}, {})
        output = graph.find_output((tokens, self._hidden))
        return graph.run(**{name: values})[output].reshape(tokens, self._hidden)


def audio_tokens(frames: int) -> int:
    return -(-frames // FRAMES_PER_TOKEN)
