"""Models in the folders of Ollama and LM Studio."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tools.fixtures import gguf_layout
from tools.fixtures.compare import compare
from tools.fixtures.media import write_image, write_wav

PLAIN = ["--device", "cpu", "--isa", "plain"]


def add_manifest(store, name, host="registry.example", **layers):
    """`name` is NAMESPACE/MODEL/TAG, and each layer is a file."""
    listed = []
    for kind, file in layers.items():
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        (store / "blobs").mkdir(parents=True, exist_ok=True)
        shutil.copy(file, store / "blobs" / f"sha256-{digest}")
        listed.append({"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"})
    manifest = store / "manifests" / host / name
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps({"schemaVersion": 2, "layers": listed}))


def mmproj_of(model):
    return model.with_name(f"mmproj-{model.name}")


def ollama_name(name):
    if name.startswith("a.blk."):
        stem, part, ending = name.rsplit(".", 2)
        parts = {"attn_pre_norm": "ln1", "attn_post_norm": "ln2", "ln2": "layer_pre_norm", "attn_k_rel": "linear_pos"}
        return f"{stem}.{parts.get(part, part)}.{ending}"
    name = name.replace("a.pre_encode.out", "mm.a.fc").replace("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale")
    return "a.pre_encode.out.weight" if name == "a.input_projection.weight" else name


def import_as_ollama_would(tiny, family, store, scratch):
    model = tiny(family, gguf="BF16", mmproj="BF16")
    metadata, tensors = gguf_layout.read_gguf(model)
    metadata = {key: value for key, value in metadata.items() if key.startswith(("gemma4.", "tokenizer."))}
    metadata |= {"tokenizer.ggml.model": "llama", "tokenizer.ggml.pre": "gemma4", "tokenizer.ggml.add_bos_token": False}
    tensors |= gguf_layout.read_gguf(mmproj_of(model))[1]
    renamed = {ollama_name(name): tensor for name, tensor in tensors.items()}
    add_manifest(store, "library/gemma4/tiny", model=gguf_layout.write_gguf(scratch / "m.gguf", metadata, renamed))


def import_with_ollama(tiny, family, _store, scratch):
    if not shutil.which("ollama"):
        pytest.skip("needs the program ollama")
    with socket.create_server(("127.0.0.1", 0)) as free:
        env = os.environ | {"OLLAMA_HOST": f"127.0.0.1:{free.getsockname()[1]}", "OLLAMA_NO_CLOUD": "1"}
    (scratch / "Modelfile").write_text(f"FROM {tiny(family)}\n")
    with subprocess.Popen(["ollama", "serve"], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while subprocess.run(["ollama", "list"], env=env, capture_output=True, check=False).returncode != 0:
                assert server.poll() is None
                time.sleep(0.2)
            subprocess.run(["ollama", "create", "gemma4:tiny"], env=env, cwd=scratch, capture_output=True, check=True)
        finally:
            server.terminate()


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "ollama"


@pytest.fixture
def logits(gemlet, tmp_path):
    def trace(model, *arguments):
        result = gemlet("trace", "-m", model, "What is this?", *arguments, *PLAIN, "-o", tmp_path / "trace")
        assert result.returncode == 0, result.stderr
        return load_file(tmp_path / "trace")["logits"].copy()

    return trace


@pytest.mark.parametrize("add", [import_as_ollama_would, import_with_ollama])
@pytest.mark.parametrize("family", ["edge", "moe"])
def test_ollamas_copy_sees_and_hears_as_its_source_does(gemlet, logits, tiny, store, tmp_path, add, family):
    add(tiny, family, store, tmp_path)
    before = contents(store)
    media = ["--image", write_image(tmp_path / "a.png"), "--image-tokens", 70]
    media += ["--audio", write_wav(tmp_path / "a.wav", 0.4)] * (family == "edge")
    assert compare(logits(tiny(family), *media), logits("gemma4:tiny", *media))["rel"] < 2e-3

    [listed] = gemlet.json("list")["models"]
    assert (listed["name"], listed["store"]) == ("gemma4:tiny", "Ollama")
    assert listed["bytes"] == Path(listed["path"]).stat().st_size
    removal = gemlet("rm", "gemma4:tiny")
    assert removal.returncode != 0
    assert "remove it with Ollama" in removal.stderr
    assert contents(store) == before


def test_a_model_that_ollama_took_from_the_hub_keeps_its_name_and_its_projector(logits, tiny, store, tmp_path):
    model = tiny("edge", gguf="BF16", mmproj="BF16")
    add_manifest(store, "Owner/Repo/BF16", "hf.co", model=model, projector=mmproj_of(model))
    media = ["--audio", write_wav(tmp_path / "a.wav", 0.4)]
    np.testing.assert_array_equal(logits("hf.co/owner/repo:bf16", *media), logits(model, *media))


def test_what_a_modelfile_adds_is_not_dropped_in_silence(gemlet, tiny, store, tmp_path):
    (extra := tmp_path / "layer").write_text("You are a pirate.")
    (parameters := tmp_path / "params").write_text('{"temperature": 0.2, "top_k": 64, "top_p": 0.95}')
    add_manifest(store, "library/pirate/latest", model=tiny("edge", gguf="Q4_0"), system=extra, params=parameters)
    add_manifest(store, "library/tuned/latest", model=tiny("edge", gguf="Q4_0"), adapter=extra)
    pirate, tuned = gemlet("inspect", "-m", "pirate"), gemlet("inspect", "-m", "tuned")
    assert pirate.returncode == 0
    assert "its system prompt, temperature with" in pirate.stderr
    assert tuned.returncode != 0
    assert "LoRA adapter" in tuned.stderr


def test_other_models_and_damaged_entries_are_not_listed(gemlet, tiny, store, tmp_path):
    other = gguf_layout.write_gguf(tmp_path / "other.gguf", {}, {}, architecture="qwen3")
    add_manifest(store, "library/qwen3/latest", model=other)
    add_manifest(store, "library/cut/latest", model=write_wav(tmp_path / "a.wav", 0.1))
    add_manifest(store, "me/mine/v1", model=tiny("edge", gguf="Q4_0"))
    (store / "manifests/registry.example/me/mine/v2").write_text('{"layers": [')
    assert [model["name"] for model in gemlet.json("list")["models"]] == ["me/mine:v1"]
    assert "me/mine:v1 (Ollama)" in gemlet("list").stdout


def test_only_a_copy_from_the_hub_stands_for_a_repository(gemlet, tiny, store):
    add_manifest(store, "owner/hubs/latest", "hf.co", model=tiny("edge", gguf="Q4_0"))
    add_manifest(store, "owner/other/latest", model=tiny("edge", gguf="Q4_0"))
    names = ["owner/hubs", "owner/other", "owner/other:latest"]
    assert [gemlet("inspect", name).returncode for name in names] == [0, 1, 0]


def test_a_store_that_is_damaged_or_closed_is_named(gemlet, tiny, store):
    add_manifest(store, "library/gemma4/e2b", model=tiny("edge", gguf="Q4_0"))
    shutil.rmtree(store / "blobs")
    assert "`ollama pull gemma4:e2b`" in gemlet("inspect", "gemma4:e2b").stderr
    shutil.rmtree(store / "manifests")
    (store / "manifests").touch()
    assert f"cannot look for Ollama's models in {store}" in gemlet("inspect", "gemma4:e2b").stderr


@pytest.mark.parametrize(("name", "size"), [("gemma4", "E4B"), ("gemma4:E2B", "E2B"), ("gemma4:26b-a4b-it", "26B-A4B")])
def test_without_ollamas_copy_its_name_means_our_model_of_that_size(gemlet, hub, tiny, name, size):
    repository = f"google/gemma-4-{size}-it-qat-q4_0-gguf"
    hub.add(repository, {"m.gguf": tiny("edge", gguf="Q4_0").read_bytes()})
    result = gemlet("inspect", "-m", name)
    assert result.returncode == 0, result.stderr
    assert f"that name means {repository}" in result.stderr
    assert gemlet("rm", name).returncode != 0
    assert [model["name"] for model in gemlet.json("list")["models"]] == [f"{repository}:m.gguf"]


@pytest.mark.parametrize("place", ["usual", "older", "pointed to", "moved"])
def test_lm_studios_models_go_by_their_names_on_the_hub(gemlet, tiny, tmp_path, place):
    home = tmp_path / "home" / {"older": ".cache/lm-studio", "pointed to": "else where"}.get(place, ".lmstudio")
    models = tmp_path / "big disk" if place == "moved" else home / "models"
    home.mkdir(parents=True)
    if place == "pointed to":
        (tmp_path / "home/.lmstudio-home-pointer").write_text(f"{home}\n")
    if place == "moved":
        (home / "settings.json").write_text(json.dumps({"downloadsFolder": str(models)}))
    shutil.copytree(tiny("edge", mlx_bits=4), models / "owner/tiny-MLX")
    (models / "owner/tiny-GGUF").mkdir()
    shutil.copy(tiny("edge", gguf="Q4_0"), models / "owner/tiny-GGUF/tiny-Q4_0.gguf")

    listed = gemlet.json("list")["models"]
    assert {model["name"]: model["store"] for model in listed} == dict.fromkeys(
        ["owner/tiny-GGUF:Q4_0", "owner/tiny-MLX"], "LM Studio"
    )
    for model in listed:
        assert gemlet("inspect", "-m", model["name"]).returncode == 0
        assert "remove it with LM Studio" in gemlet("rm", model["name"]).stderr
        assert Path(model["path"]).exists()
