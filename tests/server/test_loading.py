"""Faults that other servers have had in getting hold of this model, each tried over HTTP."""

import shutil

import pytest

from tests.cli.conftest import cache, hub  # noqa: F401
from tests.server.running import HELLO, likeliest, prose, user
from tools.fixtures.folders import read_weights, write_weights
from tools.fixtures.shapes import TEXT_PREFIX

SERVE = ["serve", "--port", 0, "-m"]


def scores(server):
    return likeliest(server.chat(HELLO, top_logprobs=5))


def assert_never_serves(result, *words):
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert all(word in result.stderr for word in words), result.stderr


@pytest.mark.parametrize("variant", [{}, {"gguf": "Q4_0"}], ids=str)
def test_layers_that_borrow_their_keys_may_have_weights_for_them_or_not(serve, tiny, variant):
    lean, full = (serve(model=tiny("edge", **variant, unused_kv=kept)) for kept in (False, True))
    assert scores(lean) == scores(full)


def test_any_other_missing_tensor_is_named(gemlet, tiny, tmp_path):
    folder, tensors = shutil.copytree(tiny("edge"), tmp_path / "model"), read_weights(tiny("edge"))
    del tensors[f"{TEXT_PREFIX}layers.0.self_attn.k_proj.weight"]
    write_weights(folder, [tensors], "pt")
    assert_never_serves(gemlet(*SERVE, folder), "layers.0.self_attn.k_proj")


def test_a_download_that_is_refused_cut_off_or_wrong_and_then_resumed(gemlet, serve, tiny, hub):  # noqa: F811
    model = tiny("edge", gguf="Q4_0")
    hub.add("a/b", {"m.gguf": model.read_bytes()})
    half = model.stat().st_size // 2

    hub.file_status = 403
    assert_never_serves(gemlet(*SERVE, "a/b"), "m.gguf", "403", "terms")
    hub.file_status, hub.edit_body = 200, lambda data: data[::-1]
    assert_never_serves(gemlet(*SERVE, "a/b"), "m.gguf", "its hash is")
    hub.edit_body, hub.cut_at = lambda data: data, half
    assert_never_serves(gemlet(*SERVE, "a/b"), "m.gguf", "again to resume")

    assert scores(serve(model="a/b")) == scores(serve(model=model))
    assert hub.requests[-1].range == f"bytes={half}-"


def test_streamed_experts_are_read_once_for_each_chunk(serve, tiny):
    model, chunk = tiny("moe", mlx_bits=4), 512
    streamed, resident = (
        serve("--prefill-chunk", chunk, *flags, model=model).chat(user(prose(2000)), top_logprobs=5)
        for flags in (["--expert-slots", 16], [])
    )
    assert likeliest(streamed) == likeliest(resident)

    experts = sum(tensor.nbytes for name, tensor in read_weights(model).items() if ".experts." in name)
    chunks = -(-streamed["usage"]["prompt_tokens"] // chunk) + 1  # The last token is a step of its own.
    assert experts < streamed["stats"]["disk_read_bytes"] <= chunks * experts
    assert "disk_read_bytes" not in resident["stats"]
