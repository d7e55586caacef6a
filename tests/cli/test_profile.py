"""`bench --profile`, against sizes worked out from the checkpoint's own files."""

import json

import pytest
from gguf import GGUFReader

PREFILL, DECODE, DEPTH = 24, 3, 40


def bench(model, *flags):
    return ["bench", "-m", model, "--prefill", PREFILL, "--decode", DECODE, "--depth", DEPTH, "--profile", *flags]


def total(phase, key, *names):
    return sum(op[key] for op in phase["ops"] if op["name"].startswith(names))


def test_a_token_reads_each_matrix_once_and_only_its_own_experts(gemlet, tiny):
    model = tiny("moe", gguf="Q4_0")
    config = json.loads((tiny("moe") / "config.json").read_text())["text_config"]
    chosen = config["top_k_experts"] / config["num_experts"]
    matrices = [(t, chosen if len(t.shape) == 3 else 1) for t in GGUFReader(model).tensors if len(t.shape) > 1]
    decode = gemlet.json(*bench(model))["profile"]["decode"]
    products = ["project", "mix_experts"]
    assert total(decode, "bytes", *products) == DECODE * sum(t.n_bytes * share for t, share in matrices)
    assert total(decode, "operations", *products) == 2 * DECODE * sum(t.n_elements * share for t, share in matrices)

    streamed = gemlet.json(*bench(model, "--expert-slots", 40))["profile"]["decode"]
    assert total(streamed, "bytes", "mix_experts streamed") == total(decode, "bytes", "mix_experts")


def test_attention_is_counted_by_the_keys_that_it_sees(gemlet, tiny):
    config = json.loads((tiny("edge") / "config.json").read_text())["text_config"]
    decode = gemlet.json(*bench(tiny("edge"), "--isa", "plain"))["profile"]["decode"]
    for kind, head_dim, seen in [
        ("sliding", config["head_dim"], DECODE * config["sliding_window"]),
        ("full", config["global_head_dim"], sum(range(DEPTH + 1, DEPTH + DECODE + 1))),
    ]:
        values = config["layer_types"].count(f"{kind}_attention") * seen * 2 * head_dim  # Of keys and of values.
        assert total(decode, "operations", f"attend {kind}") == 2 * values * config["num_attention_heads"]
        assert total(decode, "bytes", f"attend {kind}") == 4 * values * config["num_key_value_heads"]


def test_the_ops_and_the_rest_make_up_each_phase(gemlet, tiny):
    stats = gemlet.json(*bench(tiny("edge")))
    for name, tokens in [("prefill", PREFILL), ("decode", DECODE)]:
        phase = stats["profile"][name]
        assert total(phase, "rows", "begin_step") == tokens
        assert phase["other_seconds"] > 0
        assert total(phase, "seconds", "") + phase["other_seconds"] == pytest.approx(tokens / stats[f"{name}_tps"])

    prefill, decode, statistics = gemlet(*bench(tiny("edge"))).stdout.split("\n\n")
    assert prefill.split()[:7] == ["Prefill", "rows", "calls", "ms", "share", "GB/s", "GOP/s"]
    assert all(op["name"] in decode for op in stats["profile"]["decode"]["ops"])
    assert statistics.startswith(f"prompt {PREFILL} tokens")
