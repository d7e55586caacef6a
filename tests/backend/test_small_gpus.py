"""A GPU and the CPU together, against transformers. The card is lavapipe, unless GEMLET_DEVICE names another."""

import ctypes
import http.client
import json
import os
import re
import subprocess
from contextlib import closing, contextmanager

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.backend.vulkan.conftest import stand_in, vulkan  # noqa: F401
from tests.support.accuracy import GPU, INTEGERS, assert_within

PROMPT = [2, *np.random.default_rng(0).integers(364, 1017, 44).tolist()]
IDS = ["--ids", ",".join(map(str, PROMPT))]
ANSWER = [*IDS, "--max-tokens", 8, "--ignore-eos"]
DISCRETE = 2
SMALL = {"dense": ["--cpu-layers", 3], "moe": ["--expert-slots", 9]}
STREAMED = slice(-1)  # The last token is a step of its own, in which the CPU takes part.


@pytest.fixture
def device():
    return os.environ.get("GEMLET_DEVICE")


@pytest.fixture
def on_card(gemlet, device, request, tmp_path_factory):
    """Runs a command on the card, and returns its JSON."""
    env = {} if device else request.getfixturevalue("stand_in")(type=DISCRETE)
    env["XDG_CACHE_HOME"] = tmp_path_factory.getbasetemp() / "small-gpu"  # The driver is checked once.
    return lambda *flags, **more: gemlet.json(*flags, "--device", device or "vulkan", env=env | more)


@pytest.fixture
def logits(on_card, tmp_path):
    def trace(model, *flags, **env):
        on_card("trace", "-m", model, *IDS, *flags, "-o", tmp_path / "trace", **env)
        return load_file(tmp_path / "trace")["logits"].copy()

    return trace


# The GPU reads the first chunk, and the CPU's layers take part in the second.
@pytest.mark.slow
@pytest.mark.parametrize("family", ["edge", "dense", "unified"])
def test_every_split_point(on_card, logits, tiny, reference, family):
    model = tiny(family)
    expected = reference(model).logits(PROMPT)
    for layers in range(1, on_card("inspect", "-m", model)["layers"] + 1):
        assert_within(GPU, expected, logits(model, "--cpu-layers", layers, "--prefill-chunk", 38))


@pytest.mark.slow
@pytest.mark.parametrize("variant", [{"gguf": "Q4_0"}, {"gguf": "Q4_K"}, {"mlx_bits": 4}], ids=["q4_0", "q4_k", "mlx"])
def test_streamed_layers_give_the_bits_of_resident_ones(logits, tiny, reference, variant):
    model = tiny("dense", **variant)
    np.testing.assert_array_equal(logits(model, "--cpu-layers", 3)[STREAMED], logits(model)[STREAMED])
    assert_within(INTEGERS, reference(model).logits(PROMPT), logits(model, "--cpu-layers", 3, "--prefill-chunk", 7))


@pytest.mark.parametrize(("chunk", "slots"), [(1, 20), (5, 1), (20, 30)])
@pytest.mark.parametrize(("variant", "limits"), [({}, GPU), ({"gguf": "Q4_0"}, INTEGERS)], ids=["bf16", "q4_0"])
def test_shared_misses(logits, tiny, reference, variant, limits, chunk, slots):
    model = tiny("moe", **variant)
    actual = logits(model, "--expert-slots", slots, "--prefill-chunk", chunk)
    assert_within(limits, reference(model).logits(PROMPT), actual)


def test_a_seed_or_the_flag_keeps_experts_off_the_cpu(on_card, tiny):
    run = ["run", "-m", tiny("moe", gguf="Q4_0"), *ANSWER]
    assert on_card(*run, "--expert-slots", 9)["stats"]["expert_cpu_rate"] > 0
    for flags in [["--seed", 1], ["--reproducible", "--temperature", 0]]:
        streamed = on_card(*run, "--expert-slots", 9, *flags)
        assert "expert_cpu_rate" not in streamed["stats"]
        assert streamed["ids"] == on_card(*run, *flags)["ids"]


def budget_for(on_card, *flags):
    return sum(item["bytes"] for item in on_card("inspect", *flags)["items"])


@pytest.mark.parametrize("variant", [{"gguf": "Q4_0"}, {"mlx_bits": 4}], ids=["q4_0", "mlx"])
def test_layers_that_are_promoted_on_the_way(on_card, logits, tiny, reference, variant):
    model, flags = tiny("dense", **variant), ["--context", 131072, "--prefill-chunk", 7]
    flags += ["--gpu-memory", budget_for(on_card, "-m", model, *flags, "--cpu-layers", 5)]
    promoted = logits(model, *flags)
    assert_within(INTEGERS, reference(model).logits(PROMPT), promoted)
    assert not np.array_equal(promoted, logits(model, *flags, "--reproducible"))


def test_a_model_that_does_not_fit_is_split_with_no_flag(on_card, tiny):
    flags = ["-m", tiny("dense"), "--context", 8192, "--prefill-chunk", 64]
    budget = budget_for(on_card, *flags, "--cpu-layers", 5)
    report = on_card("inspect", *flags, "--gpu-memory", budget)
    assert report["cpu_layers"] == 5 and report["host_weight_bytes"] > 0

    run = ["run", *flags, *ANSWER, "--temperature", 0]
    seeded, usual = (on_card(*run, "--gpu-memory", budget, *seed) for seed in [["--seed", 1], []])
    assert seeded["ids"] == on_card(*run, "--cpu-layers", 5)["ids"]
    assert usual["stats"]["cpu_layers"] < seeded["stats"]["cpu_layers"] == 5, "a short context leaves room for layers"
    assert usual["stats"]["gpu_bytes"] <= budget


@pytest.mark.parametrize(("family", "flags"), SMALL.items(), ids=SMALL)
def test_drafts_are_checked_by_both_devices(on_card, tiny, family, flags):
    run = ["run", "-m", tiny(family, assistant=True), *ANSWER, "--temperature", 0, *flags]
    drafted = on_card(*run, "--draft-depth", 3)
    assert drafted["stats"]["drafted"] > 0
    assert drafted["ids"] == on_card(*run, "--draft", "off")["ids"]


@contextmanager
def all_gpu_memory_taken():
    driver, device, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuDeviceGet(ctypes.byref(device), 0) == 0
    assert driver.cuCtxCreate_v2(ctypes.byref(context), 0, device) == 0
    for size in [1 << 32, 1 << 26, 1 << 20]:
        while driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size)) == 0:
            pass
    try:
        yield
    finally:
        driver.cuCtxDestroy_v2(context)


def complete(port, ids):
    body = json.dumps({"prompt": ids, "max_tokens": 4, "temperature": 0, "seed": 1})
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
        return json.load(connection.getresponse())


class TestCuda:
    @pytest.fixture
    def device(self, gemlet):
        if "cannot use --device cuda" in (refusal := gemlet("inspect", "-m", "demo", "--device", "cuda").stderr):
            pytest.skip(refusal)
        return "cuda"

    @pytest.mark.parametrize("imitation", ["no-pinning", "slow-link", "integrated"])
    def test_other_machines_give_the_same_bits(self, on_card, logits, tiny, imitation):
        for family, flags in SMALL.items():
            model = tiny(family, gguf="Q4_0")
            imitated = logits(model, *flags, "--reproducible", GEMLET_CUDA_IMITATE=imitation)
            np.testing.assert_array_equal(imitated[STREAMED], logits(model)[STREAMED])
        source = on_card("inspect", "-m", model, GEMLET_CUDA_IMITATE=imitation)["budget_source"]
        assert ("free on the GPU" in source) == (imitation != "integrated")

    @pytest.mark.parametrize("family", SMALL)
    def test_a_server_outlasts_a_program_that_takes_the_memory(self, gemlet, device, on_card, tiny, family):
        flags = ["-m", tiny(family, gguf="Q4_0"), *SMALL[family], "--context", 4096]
        ids = (PROMPT * 60)[:2000]
        greedy = ["--ids", ",".join(map(str, ids)), "--max-tokens", 4, "--temperature", 0, "--seed", 1]
        expected = on_card("run", *flags, *greedy)["text"]
        command = [gemlet.path, "serve", "--port", 0, "--device", device, *flags]
        with subprocess.Popen(map(str, command), stdout=subprocess.PIPE, text=True) as server:
            try:
                port = int(re.search(r"http://[\d.]+:(\d+)", server.stdout.readline())[1])
                assert "choices" in complete(port, [2, 400])
                with all_gpu_memory_taken():
                    refusal = complete(port, ids)
                assert "the GPU ran out of memory; close other programs" in refusal["error"]["message"]
                assert complete(port, ids)["choices"][0]["text"] == expected
            finally:
                server.kill()
