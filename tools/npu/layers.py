"""The graphs of the text model. They are written by hand, as a trace would give each shape group its own weights."""

import math
from pathlib import Path
from typing import NamedTuple

import torch
from onnx import TensorProto
from transformers.models.gemma4.modeling_gemma4 import Gemma4TextRotaryEmbedding

from tools.fixtures.tensors import Array

from .builder import Builder, WeightFile
from .source import Source


class Sizes(NamedTuple):
    slice: int = 128  # Tokens of prompt that a graph reads at once.
    slices: int = 9
    context: int = 2048


class TextGraph(Builder):
    def __init__(self, weights: WeightFile, tensors: dict[str, Array], epsilon: float) -> None:
        super().__init__(weights)
        self.tensors, self._epsilon = tensors, epsilon

    def linear(self, name: str, x: str) -> str:
        return self.op("MatMul", x, self.weight(name, self.tensors[f"{name}.weight"].T))

    def rms(self, x: str) -> str:
        mean = self.op("ReduceMean", self.op("Mul", x, x), axes=[-1])
        return self.op("Div", x, self.op("Sqrt", self.op("Add", mean, self._epsilon)))

    def norm(self, name: str, x: str) -> str:
        return self.op("Mul", self.rms(x), self.weight(name, self.tensors[f"{name}.weight"]))

    def gelu(self, x: str) -> str:
        inner = self.op("Mul", x, self.op("Add", self.op("Mul", self.op("Mul", x, x), 0.044715), 1.0))
        tanh = self.op("Tanh", self.op("Mul", inner, math.sqrt(2 / math.pi)))
        return self.op("Mul", self.op("Mul", x, 0.5), self.op("Add", tanh, 1.0))


class LayerWriter:
    def __init__(self, source: Source, index: int, context: int, path: Path) -> None:
        config = self._config = source.text
        self._path, self._weights = path, WeightFile(path.with_suffix(".data"))
        self._tensors = source.text_module(f"layers.{index}")
        self._borrows = index >= config.num_hidden_layers - config.num_kv_shared_layers
        self._head_dim = config.per_layer_config[index].head_dim
        self._kv_heads = config.per_layer_config[index].num_key_value_heads
        rotary = Gemma4TextRotaryEmbedding(config)
        tables = rotary(torch.zeros(1), torch.arange(context)[None], config.layer_types[index])
        self._cos, self._sin = (table[0, :, None].numpy() for table in tables)  # [context, 1, head_dim]

    def write(self, group: int, rows: int, past: int) -> None:
        """A graph for so many tokens, after so many rows of cache."""
        g = TextGraph(self._weights, self._tensors, self._config.rms_norm_eps)
        hidden, width = self._config.hidden_size, self._kv_heads * self._head_dim
        cached = past + rows if self._borrows else past
        g.input("indices", (1, rows), TensorProto.UINT32)
        x = g.input("input", (1, rows, hidden))
        g.input("mask", (1, rows, past + rows))
        g.input("per_layer_input", (1, rows, self._config.hidden_size_per_layer_input))
        # Last, as the first slice does not use them, and OpenVINO's provider then misplaces any input that follows.
        for name in ("K_cache", "V_cache"):
            g.input(name, (1, cached, width) if cached else (1, 1, hidden))

        attended = self._attention(g, g.norm("input_layernorm", x), rows, past)
        x = g.op("Add", x, g.norm("post_attention_layernorm", attended))
        a = g.norm("pre_feedforward_layernorm", x)
        gated = g.op("Mul", g.gelu(g.linear("mlp.gate_proj", a)), g.linear("mlp.up_proj", a))
        x = g.op("Add", x, g.norm("post_feedforward_layernorm", g.linear("mlp.down_proj", gated)))
        gated = g.op("Mul", g.gelu(g.linear("per_layer_input_gate", x)), "per_layer_input")
        x = g.op("Add", x, g.norm("post_per_layer_input_norm", g.linear("per_layer_projection", gated)))
        g.output("output", g.op("Mul", x, self._tensors["layer_scalar"].item()), (1, rows, hidden))
        g.save(self._path.with_suffix(f".g{group}.onnx") if group else self._path)

    def _attention(self, g: TextGraph, a: str, rows: int, past: int) -> str:
        heads, kv_heads, d, keys = self._config.num_attention_heads, self._kv_heads, self._head_dim, past + rows
        positions = g.op("Reshape", g.op("Cast", "indices", to=TensorProto.INT64), (rows,))
        cos = g.op("Gather", g.weight("cos", self._cos), positions)
        sin = g.op("Gather", g.weight("sin", self._sin), positions)

        def in_heads(name: str) -> str:
            return g.op("Reshape", g.linear(f"self_attn.{name}", a), (rows, -1, d))

        def rope(x: str) -> str:
            low, high = (g.op("Slice", x, (start,), (start + d // 2,), (-1,)) for start in (0, d // 2))
            turned = g.op("Concat", g.op("Neg", high), low, axis=-1)
            return g.op("Add", g.op("Mul", x, cos), g.op("Mul", turned, sin))

        def with_cache(name: str) -> str:
            """[keys, kv_heads, d]. A layer that borrows is given the step's own rows too, and only hands them back."""
            shape = (1, rows, kv_heads * d)
            if self._borrows:
                new, whole = g.op("Slice", name, (past,), (keys,), (1,)), name
            else:
                made = rope(g.norm("self_attn.k_norm", in_heads("k_proj"))) if name == "K_cache" else None
                new = g.op("Reshape", made or g.rms(in_heads("v_proj")), shape)
                whole = g.op("Concat", name, new, axis=1) if past else new
            g.output(f"{name}_out", new, shape)
            return g.op("Reshape", whole, (keys, kv_heads, d))

        k, v = with_cache("K_cache"), with_cache("V_cache")
        q = g.op("Transpose", rope(g.norm("self_attn.q_norm", in_heads("q_proj"))), perm=[1, 0, 2])
        # The heads that share a KV head lie together, so their rows make one matrix.
        scores = g.op("MatMul", g.op("Reshape", q, (kv_heads, -1, d)), g.op("Transpose", k, perm=[1, 2, 0]))
        weights = g.op("Softmax", g.op("Add", g.op("Reshape", scores, (heads, rows, keys)), "mask"), axis=-1)
        mixed = g.op("MatMul", g.op("Reshape", weights, (kv_heads, -1, keys)), g.op("Transpose", v, perm=[1, 0, 2]))
        by_row = g.op("Transpose", g.op("Reshape", mixed, (heads, rows, d)), perm=[1, 0, 2])
        return g.linear("self_attn.o_proj", g.op("Reshape", by_row, (1, rows, heads * d)))


def write_layer(source: Source, index: int, sizes: Sizes, folder: Path) -> None:
    writer = LayerWriter(source, index, sizes.context, folder / f"gemma4_text_p{sizes.slice}_l{index}_together.onnx")
    writer.write(0, rows=1, past=sizes.context - 1)
    for number in range(sizes.slices):
        writer.write(1 + number, rows=sizes.slice, past=number * sizes.slice)


def write_post(source: Source, folder: Path) -> None:
    """The final norm and the head. The soft cap is the host's."""
    path, config = folder / "gemma4_text_post.onnx", source.text
    tensors = {"norm.weight": source.text_module("norm")["weight"], "lm_head.weight": source.head()}
    g = TextGraph(WeightFile(path.with_suffix(".data")), tensors, config.rms_norm_eps)
    logits = g.linear("lm_head", g.norm("norm", g.input("input", (1, 1, config.hidden_size))))
    g.output("output", logits, (1, 1, config.vocab_size))
    g.save(path)
