"""`gemlet eval`, against the same sums over transformers' logits."""

from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

from tools.fixtures.compare import compare, log_softmax
from tools.fixtures.variants import FAMILIES

TEXT = " ".join((Path(__file__).parents[3] / "LICENSE").read_text().split())[400:1900]


def text_ids(model):
    return Tokenizer.from_file(str(model / "tokenizer.json")).encode(TEXT, add_special_tokens=False).ids


def logits_of_text(reference, prompt, ids, window=1024):
    parts = [ids[first : first + window] for first in range(0, len(ids), window)]
    return np.concatenate([reference.logits(prompt + part)[len(prompt) - 1 : -1] for part in parts])


def perplexity(logits, ids):
    return np.exp(-log_softmax(logits)[range(len(ids)), ids].mean())


@pytest.mark.parametrize("variant", [{}, {"mlx_bits": 4}], ids=["bf16", "mlx4"])
@pytest.mark.parametrize("family", FAMILIES)
def test_perplexity_in_chat_format(gemlet, tiny, reference, family, variant):
    model = tiny(family, **variant)
    prompt = gemlet.json("run", "-m", model, "Tell a story.", "--max-tokens", 1)["prompt_ids"]
    ids = text_ids(model)[:1024]
    expected = perplexity(logits_of_text(reference(model), prompt, ids), ids)
    found = gemlet.json("eval", "-m", model, "--prompt", "Tell a story.", "--max-tokens", 1024, input=TEXT)
    assert (found["prompt_ids"], found["tokens"], found["windows"]) == (prompt, len(ids), 1)
    assert found["perplexity"] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("flags", [["--window", 30], ["--context", 30]])
def test_raw_text_in_windows(gemlet, tiny, reference, tmp_path, flags):
    model, ids = tiny("edge"), text_ids(tiny("edge"))[:70]
    (tmp_path / "a text").write_text(TEXT, encoding="utf-8-sig")
    found = gemlet.json("eval", "-m", model, tmp_path / "a text", "--raw", "--max-tokens", 70, "--isa", "plain", *flags)
    assert (found["prompt_ids"], found["tokens"], found["windows"]) == ([2], 70, 3)
    assert found["perplexity"] == pytest.approx(
        perplexity(logits_of_text(reference(model), [2], ids, 30), ids), rel=1e-4
    )


def test_two_checkpoints(gemlet, tiny, reference):
    rough, fine, ids = tiny("moe", mlx_bits=4), tiny("moe"), text_ids(tiny("moe"))[:100]
    theirs = [logits_of_text(reference(model), [2], ids) for model in (fine, rough)]
    expected = compare(*theirs)
    found = gemlet.json(
        "eval", "-m", rough, "--against", fine, "--isa", "plain", "--ids", ",".join(map(str, [2, *ids]))
    )
    assert [
        found[key] for key in ["kl", "kl_max", "top1_agreement", "reference_perplexity", "perplexity"]
    ] == pytest.approx(
        [expected["kl"], expected["kl_max"], expected["top1"], *(perplexity(logits, ids) for logits in theirs)],
        rel=1e-3,
    )


def test_two_settings(gemlet, tiny):
    def kl(*flags):
        return gemlet.json("eval", "-m", tiny("dense"), "--max-tokens", 80, *flags, input=TEXT)["kl"]

    assert 0 == kl("--against-kv", 16) < kl("--against-isa", "plain") < kl("--kv", 4, "--against-kv", 16)
    assert "top-1 agreement       100.00%" in gemlet("eval", "-m", tiny("dense"), "--against-kv", 16, input=TEXT).stdout


def test_markers_in_the_text_stay_text(gemlet, tiny):
    assert gemlet.json("eval", "-m", tiny("edge"), input="<turn|>")["tokens"] > 1


@pytest.mark.parametrize(
    ("flags", "text", "status", "words"),
    [
        ([], "", 2, "empty"),
        (["--ids", "2"], "", 2, "two tokens"),
        (["--ids", "2,5000"], "", 2, "no token 5000"),
        (["no such file"], "", 1, "cannot open"),
        (["--context", 4], "Hello", 1, "context"),
    ],
)
def test_refusals(gemlet, tiny, flags, text, status, words):
    result = gemlet("eval", "-m", tiny("edge"), *flags, input=text)
    assert (result.returncode, words in result.stderr) == (status, True), result.stderr
