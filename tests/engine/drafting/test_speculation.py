"""Drafting never changes an answer."""

import itertools
import os
from collections import Counter

import numpy as np
import pytest

from tools.fixtures.media import write_image
from tools.fixtures.variants import FAMILIES, assistant_folder

DEVICE = ["--device", os.environ.get("GEMLET_DEVICE", "cpu")]
ALLOWED = [400, 500, 600, 700, 800]
PROMPT = [2, *np.random.default_rng(0).choice(ALLOWED, 40).tolist()]
IDS = ["--ids", ",".join(map(str, PROMPT))]

# Without the penalty, random weights may repeat one token whatever is in the cache.
GREEDY = ["--temperature", 0, "--repeat-penalty", 100, "--repeat-window", 2]
TEMPERATURE = 8


def drafter(model, name):
    return assistant_folder(model) if name == "assistant" else name


def assert_unchanged_by_drafts(gemlet, model, *flags, depths=(3,)):
    def run(*more):
        return gemlet.json(
            "run", "-m", model, *DEVICE, "--threads", 1, "--max-tokens", 60, "--ignore-eos", *flags, *more
        )

    plain = run("--draft", "off")
    assert len(set(plain["ids"])) > 2
    assert "drafted" not in plain["stats"]
    assert run("--draft", "auto")["ids"] == plain["ids"]
    for name, depth in itertools.product(["lookup", "assistant"], depths):
        drafted = run("--draft", drafter(model, name), "--draft-depth", depth)
        assert drafted["ids"] == plain["ids"], (name, depth)
        assert drafted["stats"]["accepted"] > 0, (name, depth)
    assert drafted["stats"]["accepted"] < drafted["stats"]["drafted"]


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy(gemlet, pairs, family):
    assert_unchanged_by_drafts(gemlet, pairs.narrowed(family, ALLOWED), *IDS, *GREEDY, depths=(1, 7))


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("family", ["edge", "dense"])
def test_greedy_with_quantised_keys(gemlet, pairs, family, bits):
    assert_unchanged_by_drafts(gemlet, pairs.narrowed(family, ALLOWED), *IDS, *GREEDY, "--kv", bits)


@pytest.mark.parametrize("family", ["edge", "unified"])
def test_greedy_after_an_image(gemlet, pairs, tmp_path, family):
    image = write_image(tmp_path / "image.png")
    assert_unchanged_by_drafts(gemlet, pairs.narrowed(family, ALLOWED), "Hi", "--image", image, *GREEDY)


def test_a_seed_with_a_penalty(gemlet, pairs):
    flags = ["--temperature", TEMPERATURE, "--seed", 5, "--repeat-penalty", 1.5, "--repeat-window", 2]
    assert_unchanged_by_drafts(gemlet, pairs.narrowed("edge", ALLOWED), *IDS, *flags)


def test_up_to_the_end_of_the_context(gemlet, pairs):
    flags = [*GREEDY, "--context", len(PROMPT) + 60]
    assert_unchanged_by_drafts(gemlet, pairs.narrowed("edge", ALLOWED), *IDS, *flags, depths=(7,))


def exact_odds(reference, prompt, tokens, allowed):
    """Of every answer, from transformers."""
    odds = {}
    for start in itertools.product(allowed, repeat=tokens - 1):
        weights = np.exp(reference.logits([*prompt, *start])[-tokens:, allowed].astype(np.float64) / TEMPERATURE)
        weights /= weights.sum(-1, keepdims=True)
        for last in allowed:
            answer = (*start, last)
            odds[answer] = weights[np.arange(tokens), [allowed.index(token) for token in answer]].prod()
    return odds


@pytest.mark.parametrize("name", ["lookup", "assistant"])
def test_samples_follow_the_targets_distribution(drafting_probe, pairs, reference, name):
    allowed, tokens, count = ALLOWED[:2], 5, 300
    prompt = [2, *(allowed[int(bit)] for bit in "000101110")]
    model = pairs.narrowed("edge", allowed)
    found = drafting_probe("sample", model, drafter(model, name), tokens, count, TEMPERATURE, *prompt)
    assert 0.1 < found["accepted"] / found["drafted"] < 0.9
    assert found["drafted"] >= count

    odds = exact_odds(reference(model), prompt, tokens, allowed)
    seen = Counter(map(tuple, found["answers"]))
    assert set(seen) <= set(odds)
    common = [answer for answer in odds if odds[answer] * count >= 5]
    assert len(common) >= 5
    expected = np.array([odds[answer] * count for answer in common])
    observed = np.array([seen[answer] for answer in common])
    expected, observed = (np.append(counts, count - counts.sum()) for counts in (expected, observed))
    chi_square, freedom = ((observed - expected) ** 2 / expected).sum(), len(common)
    # Wilson and Hilferty's approximation of the 99.9th percentile.
    assert chi_square < freedom * (1 - 2 / (9 * freedom) + 3.09 * np.sqrt(2 / (9 * freedom))) ** 3


@pytest.mark.parametrize("question", ["Why is the sky blue?", "Repeat: quick zebras vex jumpy dogs"])
def test_the_toys_assistant_is_mostly_right(gemlet, pytestconfig, question):
    def run(*flags):
        return gemlet.json("run", "-m", pytestconfig.rootpath / "models" / "demo", *DEVICE, question, *flags)

    plain, drafted = run("--draft", "off"), run("--draft-depth", 3)
    assert drafted["ids"] == plain["ids"]
    assert drafted["stats"]["accepted"] > max(drafted["stats"]["drafted"], len(plain["ids"])) / 2


def test_simulated_acceptance_follows_its_rates(gemlet, pairs, monkeypatch):
    model = pairs.narrowed("dense", ALLOWED[:1])
    flags = ["run", "-m", model, *DEVICE, *IDS, "--max-tokens", 400, "--ignore-eos", "--draft-depth", 3]
    monkeypatch.setenv("GEMLET_SIMULATED_ACCEPTANCE", "0.9 0.3")
    reply = gemlet.json(*flags)
    assert reply["ids"] == ALLOWED[:1] * 400
    assert reply["stats"]["accepted"] / reply["stats"]["drafted"] == pytest.approx(1.2 / 3, abs=0.05)

    monkeypatch.setenv("GEMLET_SIMULATED_ACCEPTANCE", "90%")
    assert "shares from 0 to 1" in gemlet(*flags).stderr
