"""Sparse files of full size, with the types that popular GGUFs mix."""

import os
from dataclasses import replace

import pytest

from tools.fixtures import full, gguf_layout
from tools.fixtures.sizes import SIZES, released_config
from tools.fixtures.tensors import Tensor


class Hole(Tensor):
    def write(self, file):
        file.truncate(file.tell() + self.nbytes)
        file.seek(0, os.SEEK_END)


@pytest.mark.parametrize(
    ("size", "mixture", "changes", "types"),
    [
        *((size, "q4_0", {}, {"Q4_0", "Q6_K"}) for size in SIZES),
        ("e2b", "ud-q2_k_xl", {}, {"TQ2_0", "Q4_0", "Q8_0"}),
        ("26b", "ud-q3_k_xl", {}, {"IQ3_XXS", "IQ4_NL", "Q8_0"}),
        ("26b", "ud-iq4_xs", {}, {"IQ3_S", "IQ4_XS", "IQ4_NL", "Q8_0"}),
        ("26b", "ud-iq4_xs", {"blk.29.ffn_gate_up_exps.weight": "IQ4_NL"}, {"IQ3_S", "IQ4_NL", "Q8_0"}),  # UD-IQ4_NL
        ("e4b", "q4_k_m", {"per_layer_token_embd.weight": "BF16"}, {"Q4_K", "Q6_K", "BF16"}),  # Ollama's
    ],
)
def test_inspect_plans_for_it(gemlet, tmp_path, size, mixture, changes, types):
    tensors = full.plan_gguf(size, mixture)
    tensors |= {name: replace(tensors[name], dtype=dtype) for name, dtype in changes.items()}
    tensors |= {name: Hole(one.dtype, one.shape, list) for name, one in tensors.items() if len(one.shape) > 1}
    metadata = gguf_layout.model_metadata(released_config(size)["text_config"])
    path = gguf_layout.write_gguf(tmp_path / "model.gguf", metadata, tensors)
    report = gemlet.json("inspect", path, "--device", "cpu", "--memory", "3G" if size == "26b" else "24G")
    assert types <= {entry["name"] for entry in report["formats"]}
    assert sum(entry["bytes"] for entry in report["formats"]) == pytest.approx(path.stat().st_size, rel=1e-3)
