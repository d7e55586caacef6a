"""The whole decoder against transformers, on tiny checkpoints, through `gemlet trace`.

GEMLET_DEVICE=cuda or vulkan runs the same tests on a GPU.
"""

import os

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support.accuracy import assert_within, limits_for
from tools.fixtures.compare import compare
from tools.fixtures.variants import DRAWN_TYPES, ENCODED_TYPES, FAMILIES

DEVICE = ["--device", os.environ.get("GEMLET_DEVICE", "cpu")]
PLAIN = ["--device", "cpu", "--isa", "plain"]

# Five windows of 16, and more than one block of keys.
PROMPT = [2, *np.random.default_rng(0).integers(364, 1017, 82).tolist()]


def ids_flag(ids):
    return ["--ids", ",".join(map(str, ids))]


@pytest.fixture
def trace(gemlet, tmp_path):
    def logits(model, *flags, ids=PROMPT):
        out = tmp_path / "trace.safetensors"
        result = gemlet("trace", "-m", model, *ids_flag(ids), "-o", out, *flags)
        assert result.returncode == 0, result.stderr
        tensors = load_file(out)
        assert tensors["ids"].tolist() == ids
        return tensors["logits"].copy()

    return logits


def assert_exact(expected, actual):
    found = compare(expected, actual)
    assert found["rel"] < 1e-3, found
    assert found["kl_max"] < 1e-3, found


@pytest.mark.parametrize("chunk", [1, 7, 512])
@pytest.mark.parametrize("variant", [{}, {"mlx_bits": 4}], ids=["bf16", "mlx4"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_at_every_chunk(trace, tiny, reference, family, variant, chunk):
    model = tiny(family, **variant)
    expected = reference(model).logits(PROMPT)
    assert_within(limits_for(family, variant), expected, trace(model, *DEVICE, "--prefill-chunk", chunk))
    assert_exact(expected, trace(model, *PLAIN, "--prefill-chunk", chunk))


VARIANTS = [
    *({"mlx_bits": bits} for bits in (2, 3, 5, 6, 8)),
    *({"mlx_bits": 4, "mlx_group": group} for group in (32, 128)),
    {"mlx_bits": 4, "mlx_mixed": True},
    *({"gguf": kind} for kind in ENCODED_TYPES + DRAWN_TYPES),
]
OTHER_QUANTIZERS = [{"mlx_mode": "nvfp4"}, *({"quantizer": name} for name in ["w4a16", "int8", "fp8", "modelopt"])]
OTHER_QUANTIZERS_OF_EXPERTS = [
    {"mlx_mode": "mxfp4"},
    {"quantizer": "w4a16"},
    {"quantizer": "w4a16-asym", "stacked_experts": True},
    {"quantizer": "nvfp4"},
]


@pytest.mark.parametrize(
    ("family", "variant"),
    [
        *(("edge", variant) for variant in [*VARIANTS, *OTHER_QUANTIZERS]),
        *(
            pytest.param("moe", variant, marks=pytest.mark.slow)
            for variant in [*VARIANTS, *OTHER_QUANTIZERS_OF_EXPERTS]
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(map(str, value.values())),
)
def test_every_weight_format(trace, tiny, reference, family, variant):
    model = tiny(family, **variant)
    expected = reference(model).logits(PROMPT)
    assert_within(limits_for(family, variant), expected, trace(model, *DEVICE, "--prefill-chunk", 40))
    assert_exact(expected, trace(model, *PLAIN))


@pytest.mark.parametrize(
    ("family", "base", "change"),
    [
        ("edge", {}, {"unused_kv": True}),
        ("edge", {"gguf": "Q4_0"}, {"unused_kv": True, "shards": 3, "empty_first_shard": True}),
        ("dense", {}, {"per_layer_config": True, "shards": 3}),
        ("moe", {"gguf": "Q4_0"}, {"unfused_experts": True}),
        ("moe", {"gguf": "Q4_0"}, {"fused_qkv": True}),
        ("edge", {"gguf": "Q4_0"}, {"fused_qkv": True, "unused_kv": True}),
        ("moe", {}, {"split_directory": True}),
        ("moe", {"mlx_bits": 4}, {"split_directory": True}),
    ],
)
def test_other_layouts_of_the_same_weights_give_the_same_bits(trace, tiny, family, base, change):
    np.testing.assert_array_equal(trace(tiny(family, **base, **change), *DEVICE), trace(tiny(family, **base), *DEVICE))


def test_a_chunk_of_several_tiles(trace, tiny, reference):
    ids = [2, *np.random.default_rng(1).integers(364, 1017, 600).tolist()]
    for family in ["edge", "moe"]:
        model = tiny(family, mlx_bits=4)
        found = trace(model, *DEVICE, "--prefill-chunk", 600, ids=ids)
        assert_within(limits_for(family, {"mlx_bits": 4}), reference(model).logits(ids), found)


@pytest.mark.parametrize("family", FAMILIES)
def test_generation_skips_only_work_that_changes_nothing(gemlet, trace, tiny, reference, family):
    """A prompt's rows stop at the last layer with keys, while `trace` takes every row through every layer."""
    model = tiny(family)
    greedy = [*ids_flag(PROMPT), "--temperature", 0, "--max-tokens", 24, "--ignore-eos"]
    expected, _ = reference(model).greedy(PROMPT, 24)
    for chunk in [7, 512]:
        assert gemlet.json("run", "-m", model, *greedy, *PLAIN, "--prefill-chunk", chunk)["ids"] == expected

    ids = gemlet.json("run", "-m", model, *greedy, *DEVICE)["ids"]
    logits = reference(model).logits(PROMPT + ids[:-1])[len(PROMPT) - 1 :]
    assert np.mean(logits.argmax(-1) == ids) > 0.8


@pytest.mark.parametrize("family", ["edge", "moe"])
def test_threads_do_not_change_a_bit(trace, tiny, family):
    model = tiny(family, mlx_bits=4)
    alone = trace(model, "--device", "cpu", "--threads", 1, "--prefill-chunk", 38)
    for threads in [2, 5]:
        np.testing.assert_array_equal(
            trace(model, "--device", "cpu", "--threads", threads, "--prefill-chunk", 38), alone
        )


@pytest.mark.parametrize("chunk", [1, 512])
@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"mlx_bits": 4, "mlx_mixed": True},
        {"gguf": "Q4_0"},
        {"mlx_bits": 4, "split_directory": True},
        *OTHER_QUANTIZERS_OF_EXPERTS,
    ],
    ids=["bf16", "mlx", "gguf", "split", "mxfp4", "w4a16", "stacked", "nvfp4"],
)
def test_streaming_does_not_change_a_bit(trace, tiny, variant, chunk):
    model = tiny("moe", **variant)
    resident = trace(model, *DEVICE, "--prefill-chunk", chunk)
    for slots in [1, 50]:
        np.testing.assert_array_equal(
            trace(model, *DEVICE, "--prefill-chunk", chunk, "--expert-slots", slots, "--reproducible"), resident
        )
