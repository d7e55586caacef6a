"""Finding an assistant, and refusing one that does not fit."""

import shutil

import numpy as np
import pytest

from tools.fixtures.folders import locate_weights, read_json, write_json
from tools.fixtures.variants import assistant_folder

# Nothing repeats, so lookup has nothing to offer and any draft is an assistant's.
RUN = ["--ids", "2,400,500", "--max-tokens", 5, "--ignore-eos", "--temperature", 0, "--draft-depth", 1]


@pytest.fixture
def model(tiny, tmp_path):
    return shutil.copytree(tiny("edge"), tmp_path / "model")


@pytest.fixture
def copy_assistant(tiny, tmp_path):
    return lambda name: shutil.copytree(assistant_folder(tiny("edge", assistant=True)), tmp_path / name)


def drafted(gemlet, model):
    return gemlet.json("run", "-m", model, *RUN)["stats"]["drafted"]


@pytest.mark.parametrize("name", ["model-assistant", "model/assistant"])
def test_auto_finds_a_folder(gemlet, model, copy_assistant, name):
    assert drafted(gemlet, model) == 0
    copy_assistant(name)
    assert drafted(gemlet, model) > 0
    assert drafted(gemlet, f"{model}/") > 0


def test_auto_finds_the_gguf_that_fits(gemlet, tiny, pairs, tmp_path):
    shutil.copy(tiny("edge", gguf="Q8_0"), tmp_path / "model.gguf")
    (tmp_path / "mtp-a.gguf").write_text("a failed download")
    shutil.copy(pairs.converted("edge", "GGUF")[1], tmp_path / "mtp-b.gguf")
    assert drafted(gemlet, tmp_path / "model.gguf") > 0


def change_config(**changes):
    return lambda folder: write_json(folder / "config.json", read_json(folder / "config.json") | changes)


def spoil_ordering(folder):
    stored = locate_weights(folder)["masked_embedding.token_ordering"]
    with stored.path.open("r+b") as file:
        file.seek(stored.offset)
        file.write(np.int64(1 << 32).tobytes())


def cut_short(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (change_config(backbone_hidden_size=1536), "for another model"),
        (change_config(model_type="gemma4"), "an assistant's is gemma4_assistant"),
        (change_config(num_centroids=100), "num_centroids"),
        (change_config(centroid_intermediate_top_k=65), "centroid_intermediate_top_k"),
        (spoil_ordering, "token ordering"),
        (cut_short, "model.safetensors"),
    ],
)
def test_a_misfit_is_an_error_if_named_and_a_note_if_found(gemlet, model, copy_assistant, spoil, words):
    assistant = copy_assistant("model-assistant")
    spoil(assistant)
    named, found = gemlet("run", "-m", model, *RUN, "--draft", assistant), gemlet("run", "-m", model, *RUN)
    assert (named.returncode, found.returncode) == (1, 0)
    assert words in named.stderr
    assert words in found.stderr
