"""The assistant's logits and the layer taps against transformers. Mistakes here would show only as lost speed.

GEMLET_DEVICE=cuda or vulkan runs the same tests on a GPU.
"""

import os

import numpy as np
import pytest

from tools.fixtures.variants import FAMILIES

FAST = [os.environ.get("GEMLET_DEVICE", "cpu"), "auto"]
PLAIN = ["cpu", "plain"]

# The rings, of a window of 16, have wrapped, and there is more than one block of keys.
PROMPT = [2, *np.random.default_rng(0).integers(364, 1017, 82).tolist()]
GUESSES = 3


def relative_error(expected, actual):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def expected_logits(reference, ids):
    return reference.answer(f"draft {ids} {GUESSES}", lambda model: model.draft(ids, GUESSES)[1])


def split(guess):
    ids, logits = np.array(guess).T
    return ids.astype(int), logits


def scored(logits):
    """With centroids, the tokens that get no score share the lowest."""
    lowest = logits == logits.min()
    return np.flatnonzero(~lowest) if lowest.sum() > 1 else np.arange(len(logits))


def assert_exact(expected, found):
    for row, guess in zip(expected, found["guesses"], strict=True):
        ids, logits = split(guess)
        assert sorted(ids) == scored(row).tolist()
        assert relative_error(row[ids], logits) < 1e-3
    assert found["drafts"] == expected.argmax(-1).tolist()
    assert found["together"] == found["apart"]


@pytest.mark.parametrize(
    ("family", "container"),
    [*((family, "safetensors") for family in FAMILIES), ("edge", "MLX"), ("edge", "GGUF"), ("dense", "GGUF")],
)
def test_logits(drafting_probe, pairs, reference, family, container):
    model, assistant = pairs.converted(family, container)
    expected = expected_logits(reference(model), PROMPT)
    found = drafting_probe("guess", model, assistant, *PLAIN, 1, *PROMPT)
    assert found["container"] == container
    assert [len(drafts) for drafts in found["together"]] == [2, 3]
    assert_exact(expected, found)

    # Rounding may change a chosen centroid, or a guess and so all that follows it.
    ids, logits = split(drafting_probe("guess", model, assistant, *FAST, 1, *PROMPT)["guesses"][0])
    shared = np.isin(ids, scored(expected[0]))
    assert shared.mean() >= 0.75
    assert relative_error(expected[0][ids[shared]], logits[shared]) < 0.06


@pytest.mark.parametrize(("length", "kept"), [(2, 1), (17, 8), (18, 3), (19, 1)])
def test_logits_before_and_at_the_edge_of_the_window(drafting_probe, pairs, reference, length, kept):
    model, assistant = pairs.converted("edge", "safetensors")
    ids = PROMPT[:length]
    assert_exact(expected_logits(reference(model), ids), drafting_probe("guess", model, assistant, *PLAIN, kept, *ids))


def layer_outputs(reference, ids):
    outputs = []
    hooks = [
        layer.register_forward_hook(lambda _module, _inputs, output: outputs.append(output[0, -1].numpy().copy()))
        for layer in reference.model.get_decoder().layers
    ]
    reference.logits(ids)
    for hook in hooks:
        hook.remove()
    return np.stack(outputs)


@pytest.mark.parametrize("kept", [1, 5, 8])
@pytest.mark.parametrize("family", ["edge", "moe"])
def test_taps(drafting_probe, pairs, reference, family, kept):
    model, assistant = pairs.converted(family, "safetensors")
    expected = reference(model).answer(f"layers {PROMPT[:-1]}", lambda model: layer_outputs(model, PROMPT[:-1]))
    found = drafting_probe("guess", model, assistant, *PLAIN, kept, *PROMPT)["layers"]
    assert max(relative_error(*pair) for pair in zip(expected, found, strict=True)) < 1e-3
