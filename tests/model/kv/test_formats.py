"""--kv, through the command line: accuracy against transformers, memory, and tables from files.

GEMLET_DEVICE=cuda or vulkan runs the same tests on a GPU.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tools.fixtures.compare import compare
from tools.fixtures.variants import FAMILIES

IDS = [2, *np.random.default_rng(0).integers(364, 1017, 82).tolist()]
DEVICE = os.environ.get("GEMLET_DEVICE", "cpu")
PROMPT = ["--device", DEVICE, "--ids", ",".join(map(str, IDS))]
KL_LIMITS = {8: 0.03, 4: 0.25}


@pytest.fixture
def logits(gemlet, tmp_path):
    def trace(model, kv, *flags):
        result = gemlet("trace", "-m", model, *PROMPT, "--kv", kv, "-o", tmp_path / "trace.safetensors", *flags)
        assert result.returncode == 0, result.stderr
        return load_file(tmp_path / "trace.safetensors")["logits"].copy()

    return trace


def table(bits_by_layer, group_size=64):
    return json.dumps([{"layer_idx": i, "bits": bits, "group_size": group_size} for i, bits in bits_by_layer])


def layer_count(model):
    return json.loads((model / "config.json").read_text())["text_config"]["num_hidden_layers"]


@pytest.mark.parametrize("chunk", [1, 512])
@pytest.mark.parametrize("family", FAMILIES)
def test_fewer_bits_stay_close_to_transformers(logits, tiny, reference, family, chunk):
    model = tiny(family)
    expected = reference(model).logits(IDS)
    for isa in ["auto", "plain"] if DEVICE == "cpu" else ["auto"]:
        kl = {
            bits: compare(expected, logits(model, bits, "--prefill-chunk", chunk, "--isa", isa))["kl"]
            for bits in KL_LIMITS
        }
        assert all(kl[bits] < limit for bits, limit in KL_LIMITS.items()), kl
        assert kl[8] < kl[4]


def test_a_cache_takes_its_bits_and_half_a_bit_for_scales(gemlet, tiny):
    flags = ["-m", tiny("dense"), *PROMPT, "--max-tokens", 1, "--draft", "off"]
    size = {bits: gemlet.json("run", *flags, "--kv", bits)["stats"]["kv_bytes"] for bits in [16, 8, 4]}
    assert size[16] / 16 == size[8] / 8.5 == size[4] / 4.5


def test_a_table_sets_each_layer(logits, tiny, tmp_path):
    model = shutil.copytree(tiny("edge"), tmp_path / "model")
    layers = range(layer_count(model))
    file = model / "kv_config.json"
    file.write_text(table((i, 8) for i in layers))
    np.testing.assert_array_equal(logits(model, file), logits(model, 8))

    # As an editor on Windows saves it. The layers that it leaves out keep 16 bits.
    file.write_bytes(b"\xef\xbb\xbf" + table([(0, 4), (1.0, 8.0)]).encode() + b"\r\n")
    mixed = logits(model, "mixed")
    file.write_text(table((i, {0: 4, 1: 8}.get(i, 16)) for i in layers))
    np.testing.assert_array_equal(logits(model, file), mixed)
    exact = logits(model, 16)
    assert compare(exact, logits(model, 8))["kl"] < compare(exact, mixed)["kl"] < compare(exact, logits(model, 4))["kl"]


def test_a_quantised_layer_of_an_odd_length_may_come_before_one_of_16_bits(logits, tiny, tmp_path):
    model, file = tiny("unified"), tmp_path / "table.json"
    file.write_text(table((i, 4) for i in range(layer_count(model) - 1)))
    np.testing.assert_array_equal(logits(model, file, "--context", 101), logits(model, file, "--context", 128))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is a JSON list"),
        ('[{"layer_idx": 0, "bits": 8},]', "line 1, column 30"),
        ('{"bits": 4}', "is a JSON list"),
        pytest.param("[" * 100_000 + "]" * 100_000, 'entry 1 needs a whole number as "layer_idx"', id="nested"),
        ('[{"layer_idx": 0, "bits": "8"}]', 'entry 1 needs a whole number as "bits"'),
        (table([(0, 3)]), "use 16, 8 or 4"),
        (table([(0, 4)], group_size=32), "groups of 32; use 64"),
        (table([(0, 4), (0, 8)]), "layer 0 twice"),
        (table([(47, 4)]), "use the file made for this model"),
        (table([(-1, 4)]), "names layer -1"),
    ],
)
def test_a_bad_table_is_refused(gemlet, tiny, tmp_path, text, cause):
    file = tmp_path / "table.json"
    file.write_text(text)
    result = gemlet("run", "-m", tiny("edge"), *PROMPT, "--kv", file)
    assert result.returncode == 2
    assert str(file) in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize(("kv", "cause"), [("mixed", "no table for a model of this size"), ("6", "none of these")])
def test_a_setting_without_a_table_is_refused(gemlet, tiny, kv, cause):
    result = gemlet("run", "-m", tiny("edge"), *PROMPT, "--kv", kv)
    assert result.returncode == 2
    assert cause in result.stderr


@pytest.mark.slow
def test_a_trained_model_keeps_within_the_same_limits(gemlet, trained_model):
    """Its keys have outliers that random ones lack."""
    text = (Path(__file__).parents[3] / "LICENSE").read_text()
    for bits, limit in KL_LIMITS.items():
        flags = ["--device", "cpu", "--raw", "--max-tokens", 256, "--kv", bits, "--against-kv", 16]
        assert gemlet.json("eval", "-m", trained_model, *flags, input=text)["kl"] < limit
