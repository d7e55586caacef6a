"""Downloads from huggingface.co itself, or from the mirror in HF_ENDPOINT. They skip if huggingface_hub cannot."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import HfApi, hf_hub_download, scan_cache_dir, snapshot_download

from tests.cli.pulling import assert_fails, pull
from tools.fixtures.embedding_layouts import write_embedding_gguf

SMALL = "sentence-transformers/all-MiniLM-L6-v2"  # 87 MiB. It is a BERT, so gemlet needs --force to fetch it.
NETWORK = {name: value for name, value in os.environ.items() if name.startswith(("HF_ENDPOINT", "HF_HUB_", "no_proxy"))}


@pytest.fixture(scope="module")
def commit():
    try:
        return HfApi(token=False).model_info(SMALL, timeout=30).sha
    except Exception as error:
        pytest.skip(f"huggingface_hub cannot reach the hub: {error}")


@pytest.fixture(autouse=True)
def real_hub(cache, monkeypatch, commit):
    """Gives back the settings of the network, which `cache` took away."""
    monkeypatch.delenv("HF_HUB_OFFLINE")
    for name, value in NETWORK.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))


def blobs(cache):
    return {path.name: path.stat().st_ino for path in cache.glob("models--*/blobs/*")}


def test_each_program_uses_what_the_other_downloaded(gemlet, cache, commit):
    theirs = Path(hf_hub_download(SMALL, "tokenizer.json", cache_dir=cache, token=False))
    before = blobs(cache)
    folder = pull(gemlet, "--force", SMALL)
    assert (folder, folder.name) == (theirs.parent, commit)
    assert before.items() < blobs(cache).items()

    names = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
    assert {"model.safetensors", "modules.json", "1_Pooling/config.json", "config_sentence_transformers.json"} < {
        *names
    }
    before = blobs(cache)
    for offline in [True, False]:
        found = snapshot_download(SMALL, cache_dir=cache, token=False, allow_patterns=names, local_files_only=offline)
        assert Path(found) == folder
    assert blobs(cache) == before
    assert scan_cache_dir(cache).warnings == []


def test_another_architecture_is_refused_from_its_config(gemlet, cache):
    assert_fails(gemlet("pull", f"https://huggingface.co/{SMALL}/tree/main"), "was not downloaded", "bert")
    assert blobs(cache) == {}


def test_a_gguf_gets_the_task_prompts_that_google_publishes(gemlet, cache, tiny_embedding, tmp_path):
    file = hf_hub_download("google/embeddinggemma-2", "config_sentence_transformers.json", cache_dir=cache, token=False)
    prompts = json.loads(Path(file).read_text())["prompts"]
    write_embedding_gguf(tiny_embedding, tmp_path / "m.gguf", "BF16")
    flags = ["embed", "-m", tmp_path / "m.gguf", "--device", "cpu", "--threads", 1]
    spelled_out = gemlet.json(*flags, *(prompt + "x" for prompt in prompts.values()))["embeddings"]
    for task, expected in zip(prompts, spelled_out, strict=True):
        assert np.dot(gemlet.json(*flags, "--task", task, "x")["embeddings"][0], expected) > 0.9999, task
