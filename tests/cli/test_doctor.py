"""gemlet doctor. GEMLET_DEVICE=cuda or vulkan checks a GPU's path."""

import json
import os

import pytest
from safetensors.torch import load_file, save_file

from tools.fixtures.media import write_image, write_wav

DEVICE = ["--device", os.environ.get("GEMLET_DEVICE", "cpu")]


def test_it_needs_no_model_and_leaves_nothing_behind(gemlet, tmp_path, instruction_sets):
    # NVIDIA's driver would make a cache of its own in the home folder.
    result = gemlet("doctor", "--device", "cpu", env={"TMPDIR": tmp_path, "CUDA_CACHE_DISABLE": "1"})
    assert result.returncode == 0, result.stderr
    rows = dict(line.strip().split(maxsplit=1) for line in result.stdout.splitlines() if line.startswith("  "))
    assert os.uname().machine in rows["system"]
    assert rows[instruction_sets[0]] == "chosen"
    assert rows["cuda"].startswith("unused, as ")
    assert "the two agree" in result.stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("family", "variant"), [("edge", {}), ("moe", {"gguf": "Q4_0"})])
def test_chat_models_agree_and_their_folder_is_not_shown(gemlet, tiny, family, variant):
    model = tiny(family, **variant)
    report = gemlet.json("doctor", model, *DEVICE)
    assert report["check"]["first_divergence"] is None
    assert report["check"]["last_stage"]["name"] == "lm_head"
    assert report["model"]["device"] == DEVICE[1]
    assert str(model.parent) not in json.dumps(report)
    refused = gemlet("doctor", model, "--device", "cpu", "--memory", "1M")
    assert f"gemlet: {model.name} needs at least" in refused.stderr


def test_the_embedding_model_agrees_with_its_towers(gemlet, tiny_embedding, tmp_path):
    text_alone = gemlet.json("doctor", tiny_embedding, *DEVICE)["check"]
    media = ["--image", write_image(tmp_path / "a.png"), "--audio", write_wav(tmp_path / "a.wav")]
    with_media = gemlet.json("doctor", tiny_embedding, *DEVICE, *media)["check"]
    assert text_alone["first_divergence"] is with_media["first_divergence"] is None
    assert with_media["stages"] > text_alone["stages"] > 100


def test_it_names_the_first_stage_that_departs(gemlet, model, copy, instruction_sets):
    """Keys this large overflow the fast path's float16, and leave float32 alone."""
    if instruction_sets == ["plain"] and DEVICE[1] == "cpu":
        pytest.skip("this processor has no fast path")
    folder = copy(model)
    [file] = folder.glob("model*.safetensors")
    weights = load_file(file)
    [name] = [name for name in weights if name.endswith("language_model.layers.1.self_attn.k_norm.weight")]
    save_file(weights | {name: weights[name] * 2**24}, file)
    result = gemlet("doctor", folder, *DEVICE, "--json")
    assert result.returncode == 1
    assert json.loads(result.stdout)["check"]["first_divergence"] == "layers.1.self_attn.attention"


def test_it_sends_nothing_and_still_describes_the_machine(gemlet, hub):
    result = gemlet("doctor", "e2b")
    assert result.returncode == 1
    assert "gemlet pull e2b" in result.stderr
    assert "Back ends" in result.stdout
    assert "gemlet pull e2b" in json.loads(gemlet("doctor", "e2b", "--json").stdout)["model"]["error"]
    assert hub.requests == []
