"""The embedding model against sentence-transformers, on a tiny checkpoint.

GEMLET_DEVICE=cuda or vulkan runs the same tests on a GPU.
"""

import os
import random
import shutil

import numpy as np
import pytest

from tools.fixtures.folders import read_json, write_json
from tools.fixtures.media import write_image, write_video, write_wav

DEVICE = ["--device", os.environ.get("GEMLET_DEVICE", "cpu")]


def digits(count, seed=0):
    return "".join(random.Random(seed).choices("0123456789", k=count))


# Up to the window of 16 and past it, and past a run of keys and a tile of rows.
TEXTS = [digits(count, count) for count in [1, 6, 15, 16, 31, 33, 70, 300, 700]] + ["Größe 🙂", "東京"]


@pytest.fixture
def embed(gemlet, tiny_embedding):
    return lambda *flags, model=tiny_embedding: gemlet.json("embed", "-m", model, *flags)


def cosines(result, expected):
    return (np.array(result["embeddings"]) * expected).sum(-1)


def test_texts_on_the_device_and_in_float32(embed, reference, tiny_embedding):
    expected = reference(tiny_embedding).embed(TEXTS)
    assert cosines(embed(*DEVICE, *TEXTS), expected).min() > 0.999
    assert np.abs(embed("--device", "cpu", "--isa", "plain", *TEXTS)["embeddings"] - expected).max() < 1e-4


def test_every_instruction_set(embed, reference, tiny_embedding, instruction_sets):
    for isa in instruction_sets:
        found = cosines(embed("--device", "cpu", "--isa", isa, *TEXTS), reference(tiny_embedding).embed(TEXTS))
        assert found.min() > 0.9999, isa


@pytest.mark.slow
def test_the_longest_input_and_one_more(gemlet, embed, reference, tiny_embedding):
    result = embed(*DEVICE, digits(8190))
    assert result["tokens"] == [8192]
    assert cosines(result, reference(tiny_embedding).embed([digits(8190)])) > 0.999
    refused = gemlet("embed", "-m", tiny_embedding, *DEVICE, "x", digits(8191))
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "input 2 of 2 has 8193 tokens" in refused.stderr


@pytest.mark.parametrize("seed", range(3))
def test_a_vector_does_not_depend_on_what_shares_its_step(embed, seed):
    rng = random.Random(seed)
    texts = [digits(rng.choice([1, 3, 9, 40, 130] if seed else [1, 2, 5]), rng.random()) for _ in range(60)]
    alone = embed(*DEVICE, "--prefill-chunk", 1, *texts)["embeddings"]
    assert cosines(embed(*DEVICE, *texts), alone).min() > 0.999
    assert cosines(embed(*DEVICE, "--prefill-chunk", 150, *texts[::-1]), alone[::-1]).min() > 0.999


def test_eight_bit_weights(gemlet, embed, reference, tiny_embedding, tmp_path):
    assert gemlet("convert", "-m", tiny_embedding, "-o", tmp_path / "out").returncode == 0
    assert read_json(tmp_path / "out/config.json")["quantization"]["bits"] == 8
    found = cosines(embed(*DEVICE, *TEXTS, model=tmp_path / "out"), reference(tiny_embedding).embed(TEXTS))
    assert found.min() > 0.995


def test_a_picture_a_sound_and_their_mixture(embed, reference, tiny_embedding, tmp_path):
    image, sound = write_image(tmp_path / "a.png", 200, 120), write_wav(tmp_path / "a.wav")
    for flags, parts in [
        (["--image", image], [image]),
        (["--audio", sound], [sound]),
        (["--audio", sound, "--image", image, "both"], [sound, image, "both"]),
    ]:
        result = embed(*DEVICE, "--task", "document", *flags)
        assert result["tokens"] == [len(reference(tiny_embedding).ids(parts, "document"))]
        assert cosines(result, reference(tiny_embedding).embed([parts], "document")) > 0.999


# Shorter than a second, slower than the rate, and at rates whose times the container rounds.
@pytest.mark.parametrize(
    ("frames", "rate"), [(1, 25), (4, 10), (3, 0.8), (12, 3), (65, 29.97), pytest.param(41, 1, marks=pytest.mark.slow)]
)
def test_a_video_gives_the_frames_that_transformers_takes(embed, reference, tiny_embedding, tmp_path, frames, rate):
    video = write_video(tmp_path / "a.mkv", frames, rate)
    result = embed(*DEVICE, "--video", video)
    assert result["tokens"] == [len(reference(tiny_embedding).ids(video))]
    assert cosines(result, reference(tiny_embedding).embed([video])) > 0.9999 - 0.0009 * (DEVICE[1] != "cpu")


def test_a_marker_in_a_text_stays_text(embed):
    assert min(embed(*DEVICE, "<eos>", "<|image|>")["tokens"]) > 3


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("1_Pooling/config.json", lambda old: old | {"pooling_mode": "cls"}, "pooling_mode"),
        ("1_Pooling/config.json", lambda old: {"pooling_mode_lasttoken": True}, "pooling_mode_lasttoken"),
        ("1_Pooling/config.json", lambda old: old | {"include_prompt": False}, "include_prompt"),
        ("modules.json", lambda old: [*old, {"path": "3", "type": "sentence_transformers.models.Dense"}], "Dense"),
    ],
)
def test_a_fine_tune_that_pools_in_another_way_is_refused(gemlet, tiny_embedding, tmp_path, file, change, words):
    model = shutil.copytree(tiny_embedding, tmp_path / "model")
    write_json(model / file, change(read_json(model / file)))
    result = gemlet("embed", "-m", model, "x")
    assert result.returncode == 1
    assert words in result.stderr


def test_a_fine_tunes_default_prompt_is_used(embed, tiny_embedding, tmp_path):
    model = shutil.copytree(tiny_embedding, tmp_path / "model")
    file = model / "config_sentence_transformers.json"
    write_json(file, read_json(file) | {"default_prompt_name": "query"})
    assert embed(*DEVICE, "x", model=model) == embed(*DEVICE, "--task", "query", "x")


def test_a_folder_that_transformers_saved_has_the_published_prompts_and_defaults(embed, tiny_embedding, tmp_path):
    model = shutil.copytree(
        tiny_embedding, tmp_path / "model", ignore=shutil.ignore_patterns("modules.json", "*sentence*")
    )
    config = read_json(model / "config.json")
    del config["text_config"]["rope_parameters"]
    write_json(model / "config.json", config)
    assert embed(*DEVICE, "--task", "query", TEXTS[6], model=model) == embed(*DEVICE, "--task", "query", TEXTS[6])


def test_shared_keys_are_refused(gemlet, tiny_embedding, tmp_path):
    model = shutil.copytree(tiny_embedding, tmp_path / "model")
    config = read_json(model / "config.json")
    config["text_config"]["num_kv_shared_layers"] = 3
    write_json(model / "config.json", config)
    assert "shared keys" in gemlet("embed", "-m", model, "x").stderr
