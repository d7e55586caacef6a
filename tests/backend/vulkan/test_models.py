"""Whole models on Vulkan. GEMLET_DEVICE=vulkan runs the longer tests of the decoder and the towers on it too."""

import json
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.media.test_end_to_end import HEARING, as_chat, flags_for, transformers_on
from tests.support.accuracy import ROUTED_FLOATS, assert_within
from tests.support.cgroup import memory_cgroup
from tools.fixtures.full import write_full
from tools.fixtures.media import write_image, write_wav
from tools.fixtures.sizes import SIZES, Size

GREEDY = ["--ids", "2,400", "--max-tokens", 3, "--ignore-eos", "--temperature", 0]


@pytest.fixture
def logits(gemlet, vulkan, tmp_path):
    def trace(model, *arguments, env=None):
        result = gemlet("trace", "-m", model, *arguments, *vulkan, "-o", tmp_path / "trace", env=env)
        assert result.returncode == 0, result.stderr
        return load_file(tmp_path / "trace")["logits"].copy()

    return trace


@pytest.mark.slow
@pytest.mark.parametrize("family", HEARING)
def test_text_a_picture_and_sound(logits, tiny, family, tmp_path):
    files = [write_image(tmp_path / "a.png"), write_wav(tmp_path / "a.wav", 0.33)]
    expected = transformers_on(tiny(family), as_chat(family, "What is this?", files), files)["logits"]
    assert_within(ROUTED_FLOATS, expected, logits(tiny(family), "What is this?", *flags_for(files)))


@pytest.mark.parametrize("kind", [1, 2], ids=["integrated", "discrete"])
def test_streamed_experts_give_the_same_bits(logits, stand_in, tiny, reference, kind):
    model, env, ids = tiny("moe", gguf="Q4_0"), stand_in(type=kind), [2, *range(400, 412)]
    flags = ["--ids", ",".join(map(str, ids)), "--prefill-chunk", 10]
    resident = logits(model, *flags, env=env)
    assert_within(ROUTED_FLOATS, reference(model).logits(ids), resident)
    np.testing.assert_array_equal(logits(model, *flags, "--expert-slots", 20, "--reproducible", env=env), resident)


@pytest.mark.slow
def test_experts_stream_in_a_cgroup_smaller_than_their_file(gemlet, vulkan, monkeypatch, tmp_path):
    narrow = Size("moe", hidden=256, layers=24, period=6, heads=2, kv_heads=1, mlp=256, full_kv_heads=1)
    monkeypatch.setitem(SIZES, "narrow", narrow)
    model = write_full("narrow", tmp_path / "model.gguf", "q4_0")
    try:
        assert model.stat().st_size > 900 << 20
        run = ["run", "-m", model, *GREEDY, *vulkan, "--context", 256, "--draft", "off"]
        resident = gemlet.json(*run)
        with memory_cgroup(640) as group:
            streamed = json.loads(subprocess.check_output([*group.prefix, gemlet.path, *map(str, run), "--json"]))
            assert group.kills == 0
    finally:
        model.unlink()
    assert streamed["ids"] == resident["ids"]
    assert streamed["stats"]["disk_read_bytes"] > 0 == resident["stats"].get("disk_read_bytes", 0)
