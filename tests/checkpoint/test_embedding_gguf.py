"""EmbeddingGemma 2 from a GGUF and its mmproj, against sentence-transformers on the same rounded weights."""

import numpy as np
import pytest

from tools.fixtures.cache import cached
from tools.fixtures.embedding_layouts import ARCHITECTURE, write_embedding_gguf, write_with_weights
from tools.fixtures.media import write_image, write_video, write_wav

LONG = "An assignment statement evaluates the expression list, and assigns the result to each of the target lists. " * 3


@pytest.fixture
def converted(fixture_cache, tiny_embedding):
    """`converted(type)` is the GGUF, and a folder with the weights that it stands for."""

    def make(dtype):
        def fill(folder):
            arrays = write_embedding_gguf(tiny_embedding, folder / "model.gguf", dtype)
            write_with_weights(tiny_embedding, folder / "rounded", arrays)

        folder = cached(fixture_cache.generated / f"embedding-{dtype}", fill)
        return folder / "model.gguf", folder / "rounded"

    return make


def embed(gemlet, model, *arguments):
    return np.array(gemlet.json("embed", "-m", model, "--device", "cpu", *arguments)["embeddings"])


@pytest.mark.parametrize("dtype", ["BF16", "Q8_0", "Q4_0"])
def test_texts_with_the_published_prompts(gemlet, reference, converted, dtype):
    model, rounded = converted(dtype)
    for task in [None, "query", "document"]:
        flags = ["Größe", LONG, *(["--task", task] if task else [])]
        expected = reference(rounded).embed(["Größe", LONG], task)
        assert np.abs(embed(gemlet, model, *flags, "--isa", "plain") - expected).max() < 1e-4
        # The limit for 8-bit weights allows for their being rounded anew on x86 without VNNI.
        assert (embed(gemlet, model, *flags) * expected).sum(-1).min() > (0.995 if dtype == "Q8_0" else 0.999)


def test_the_gguf_is_the_same_model_as_the_folder(gemlet, converted, tiny_embedding, tmp_path):
    """Closer than the reference can show: a window that is one token off would fail."""
    media = [
        ["--image", write_image(tmp_path / "a.png"), "--image-tokens", 70],  # A GGUF states no budget.
        ["--audio", write_wav(tmp_path / "a.wav", seconds=0.5)],
        ["--video", write_video(tmp_path / "a.mkv", frames=2, rate=1)],
    ]
    for arguments, least in [([LONG], 1 - 1e-6), *((flags, 0.9999) for flags in media)]:
        ours, folder = (embed(gemlet, model, *arguments) for model in [converted("BF16")[0], tiny_embedding])
        assert (ours * folder).sum() > least, arguments


@pytest.mark.parametrize(
    ("key", "value"),
    [("pooling_type", 2), ("attention.causal", True), ("embedding_length_out", 7), ("attention.sliding_window", 1)],
)
def test_other_maths_is_refused(gemlet, tiny_embedding, tmp_path, key, value):
    write_embedding_gguf(tiny_embedding, tmp_path / "m.gguf", "BF16", {f"{ARCHITECTURE}.{key}": value})
    result = gemlet("embed", "-m", tmp_path / "m.gguf", "Hi")
    assert (result.returncode, f"{ARCHITECTURE}.{key}" in result.stderr) == (1, True), result.stderr


def test_convert_names_the_source_to_use_instead(gemlet, converted, tmp_path):
    result = gemlet("convert", "-m", converted("BF16")[0], "-o", tmp_path / "out")
    assert (result.returncode, "google/embeddinggemma-2" in result.stderr) == (1, True), result.stderr
