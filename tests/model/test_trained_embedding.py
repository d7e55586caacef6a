"""EmbeddingGemma 2's trained weights, which gemlet downloads, against sentence-transformers in float32."""

import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import HfApi

from tests.support.manual import readme_commands
from tools.fixtures.media import FFMPEG

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
LICENCE = " ".join((ROOT / "LICENSE").read_text().split())
SHORT = ["a", "Größere Äpfel schmecken süßer.", "東京は日本の首都です。"]
TEXTS = [
    *SHORT,
    "Москва стоит на одноимённой реке.",
    "القاهرة هي عاصمة مصر.",
    "भारत एक विशाल देश है। 🙂",
    "def add(a, b):\n\treturn a + b  # <b>sum</b>\n",
    LICENCE[:3200],
]
CAPTIONS = [
    "A fat wild cat walks through the snow.",
    "A recipe for cauliflower with mayonnaise.",
    "The stock market fell sharply on Monday.",
    "A violinist plays in a concert hall.",
]


@pytest.fixture(scope="module")
def model(gemlet, fixture_cache):
    try:
        HfApi(token=False).model_info("google/embeddinggemma-2", timeout=30)
    except Exception as error:
        pytest.skip(f"huggingface_hub cannot reach the model: {error}")
    cache = {"HF_HUB_CACHE": fixture_cache.generated.parent / "hub"}
    result = gemlet("pull", "embeddinggemma", env=cache, timeout=1800)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip())


@pytest.fixture(scope="module")
def in_8_bits(gemlet, model, tmp_path_factory):
    out = tmp_path_factory.mktemp("embedding") / "8-bit"
    assert gemlet("convert", "-m", model, "-o", out, "--bits", 8).returncode == 0
    yield out
    (out / "model.safetensors").unlink()


@pytest.fixture
def embed(gemlet, model):
    def vectors(*flags, model=model):
        return np.array(gemlet.json("embed", "-m", model, "--device", "cpu", *flags, timeout=900)["embeddings"])

    return vectors


@pytest.fixture
def check(embed, model, in_8_bits, reference):
    def both_formats(flags, inputs, task=None):
        expected = reference(model).embed(inputs, task)
        vectors = embed(*flags)
        assert (vectors * expected).sum(-1).min() >= 0.999
        assert (embed(*flags, model=in_8_bits) * expected).sum(-1).min() >= 0.995
        return vectors

    return both_formats


@pytest.fixture
def samples(shared):
    return shared / "checkpoints/known-answers/mobius"


def test_the_readmes_texts_are_ranked_rightly(gemlet, model):
    [command] = [each for each in readme_commands() if each.startswith("./gemlet embed ")]
    results = gemlet.json(*shlex.split(command)[1:], "-m", model)["results"]
    assert [result["text"].split()[0] for result in results] == ["Iron", "Venus", "Tomatoes"]


def test_texts_in_several_languages_on_each_instruction_set(check, instruction_sets):
    for isa in instruction_sets:
        texts = SHORT if isa == "plain" else TEXTS
        check(["--isa", isa, *texts], texts)
    check(["--task", "query", *SHORT], SHORT, "query")


def test_a_text_of_several_windows(check):
    check([LICENCE[:8000]], [LICENCE[:8000]])


@pytest.mark.parametrize(
    ("flag", "name", "caption"), [("--image", "pipeline-cat-chonk.jpeg", 0), ("--audio", "652-129742-0006.flac", 1)]
)
def test_a_photo_and_speech_are_nearest_to_their_descriptions(check, embed, samples, flag, name, caption):
    [vector] = check([flag, samples / name], [samples / name])
    assert (embed("--task", "query", *CAPTIONS) @ vector).argmax() == caption


def test_a_video_with_sound_and_text(check, samples, tmp_path):
    video, sound = tmp_path / "a.mkv", samples / "652-129742-0006.flac"
    panning = ["-loop", "1", "-r", "4", "-i", samples / "pipeline-cat-chonk.jpeg", "-vf", "crop=480:320:n*40:200"]
    subprocess.run([*FFMPEG, *panning, "-frames:v", "9", "-c:v", "png", video], check=True)
    check(["--video", video, "--audio", sound, "A cat, and a cook."], [[video, sound, "A cat, and a cook."]])


def test_doctor_finds_that_the_fast_path_agrees(gemlet, model, in_8_bits):
    for path in [model, in_8_bits]:
        assert gemlet.json("doctor", path)["check"]["first_divergence"] is None
