"""A model that gemlet would refuse is refused from its config or header, before the rest is downloaded."""

import json

import numpy as np
import pytest
import safetensors.numpy

from tests.cli.pulling import assert_fails, pull
from tools.fixtures.gguf_layout import write_gguf
from tools.fixtures.tensors import Tensor

LARGE = 40 << 20  # More than the start that is examined.


def gguf_with(tmp_path, dtype, architecture="gemma4"):
    """A large file of one tensor. Q8_0 has 32 values in 34 bytes, and IQ1_S 256 in 50."""
    values, size = {"Q8_0": (32, 34), "IQ1_S": (256, 50)}[dtype]
    blocks = np.zeros((LARGE // size, size), np.uint8)
    tensors = {"blk.0.attn_q.weight": Tensor(dtype, (len(blocks), values), lambda: [blocks])}
    return write_gguf(tmp_path / "m.gguf", {}, tensors, architecture=architecture).read_bytes()


def assert_refused_early(gemlet, cache, *words):
    for command in [["pull", "a/b"], ["run", "Hi", "-m", "a/b"]]:
        result = gemlet(*command)
        assert_fails(result, "a/b was not downloaded", *words)
        assert "blobs" not in result.stderr
    assert gemlet.json("list")["models"] == []
    assert sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) < 100_000


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"model_type": "llama"}, "llama"),
        ({"quantization_config": {"quant_method": "awq"}}, "awq"),
        ({"quantization": {"mode": "mxfp6"}}, "mxfp6"),
    ],
)
def test_a_config_is_enough(gemlet, hub, cache, model, change, word):
    hub.add("a/b", model)
    files = hub.repositories["a/b"]
    files["config.json"] = json.dumps(json.loads(files["config.json"]) | change).encode()
    assert_refused_early(gemlet, cache, "config.json", word)
    assert set(hub.fetched()) == {"config.json"}
    assert list(cache.glob("models--*")) == []
    assert (pull(gemlet, "--force", "a/b") / "model.safetensors").read_bytes() == files["model.safetensors"]


def test_a_safetensors_header_is_enough(gemlet, hub, cache, model):
    hub.add("a/b", model)
    weights = safetensors.numpy.save({"model.layers.0.mlp.up_proj.weight": np.zeros(LARGE // 2, np.int16)})
    hub.repositories["a/b"]["model.safetensors"] = weights
    hub.edit_body = lambda data: data[:-1] + b"!" if data == weights else data  # Whoever read it all would object.
    assert_refused_early(gemlet, cache, "model.safetensors", "I16")


@pytest.mark.parametrize(("dtype", "architecture", "word"), [("IQ1_S", "gemma4", "IQ1_S"), ("Q8_0", "qwen3", "qwen3")])
def test_a_gguf_header_is_enough(gemlet, hub, cache, tmp_path, dtype, architecture, word):
    hub.add("a/b", {"m.gguf": gguf_with(tmp_path, dtype, architecture), "mmproj.gguf": b"towers"})
    hub.edit_body = lambda data: data[:-1] + b"!"
    assert_refused_early(gemlet, cache, "m.gguf", word)
    assert set(hub.fetched()) == {"m.gguf"}


@pytest.mark.parametrize("honour_ranges", [True, False])
def test_the_start_of_a_good_file_is_not_fetched_twice(gemlet, hub, tmp_path, honour_ranges):
    contents = gguf_with(tmp_path, "Q8_0")
    hub.add("a/b", {"m.gguf": contents})
    hub.honour_ranges = honour_ranges
    assert pull(gemlet, "a/b").read_bytes() == contents
    assert 32 << 20 <= int(hub.requests[-1].range.removeprefix("bytes=").removesuffix("-")) < LARGE


def test_a_refusal_spares_what_a_forced_download_has_brought(gemlet, hub, tmp_path):
    hub.add("a/b", {"m.gguf": gguf_with(tmp_path, "IQ1_S")})
    hub.cut_at = LARGE - 1000
    assert_fails(gemlet("pull", "--force", "a/b"), "again to resume")
    assert_fails(gemlet("pull", "a/b"), "IQ1_S")
    assert [entry["bytes"] for entry in gemlet.json("list")["models"]] == [LARGE - 1000]
