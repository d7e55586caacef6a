"""The cache is one and the same for gemlet and for huggingface_hub; and `list` and `rm`."""

from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

FILES = {
    "config.json": b"{}",
    "generation_config.json": b"",
    "tokenizer.json": b"[]",
    "model.safetensors": b"weights",
    "Q8_0/m-Q8_0.gguf": b"eight bits",
    "m-Q4_0.gguf": b"four",
}


@pytest.fixture
def theirs(hub):
    """The arguments that point huggingface_hub at the mock, which holds a/b."""
    hub.add("a/b", FILES)
    return {"repo_id": "a/b", "endpoint": hub.url, "token": False}


def pull_all(gemlet):
    for name in ["a/b", "a/b:Q4_0", "a/b:Q8_0"]:
        assert gemlet("pull", "--force", name).returncode == 0


def listed(gemlet):
    return {entry["name"]: entry["bytes"] for entry in gemlet.json("list")["models"]}


def layout(cache):
    files = [path for part in ["blobs", "snapshots", "refs"] for path in (cache / "models--a--b" / part).rglob("*")]
    return {
        path.relative_to(cache): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in files
        if path.is_file()
    }


def test_both_write_the_same_files_and_links(gemlet, theirs, cache, tmp_path):
    pull_all(gemlet)
    snapshot_download(**theirs, cache_dir=tmp_path / "theirs")
    assert layout(cache) == layout(tmp_path / "theirs")
    assert len(layout(cache)) == 2 * len(FILES) + 1


def test_huggingface_hub_uses_what_gemlet_fetched(gemlet, hub, theirs, cache):
    pull_all(gemlet)
    hub.requests.clear()
    for offline in [True, False]:
        folder = Path(snapshot_download(**theirs, cache_dir=cache, local_files_only=offline))
        assert {name: (folder / name).read_bytes() for name in FILES} == FILES
    assert hub.fetched() == []
    scan = scan_cache_dir(cache)
    assert (scan.warnings, scan.size_on_disk) == ([], sum(map(len, FILES.values())))


def test_gemlet_uses_what_huggingface_hub_fetched(gemlet, hub, theirs, cache, model):
    hub.add("a/b", model)
    snapshot_download(**theirs, cache_dir=cache)
    hub.requests.clear()
    ids = [gemlet.json("tokenize", "-m", name, input="Hello")["ids"] for name in ["a/b", model]]
    assert ids[0] == ids[1]
    assert hub.requests == []


def test_gemlet_completes_what_huggingface_hub_began(gemlet, hub, theirs, cache):
    hf_hub_download(**theirs, filename="model.safetensors", cache_dir=cache)
    assert listed(gemlet) == {}
    hub.requests.clear()
    assert gemlet("pull", "--force", "a/b").returncode == 0
    assert sorted(hub.fetched()) == ["config.json", "tokenizer.json"]


def test_list_and_rm(gemlet, hub, theirs, cache):
    assert (gemlet("list").stdout, listed(gemlet)) == ("", {})
    pull_all(gemlet)
    assert listed(gemlet) == {"a/b": 11, "a/b:Q4_0": 4, "a/b:Q8_0": 10}
    assert "10 bytes  a/b:Q8_0\n" in gemlet("list").stdout

    assert "freed 10 bytes" in gemlet("rm", "a/b:q8_0").stderr
    assert listed(gemlet) == {"a/b": 11, "a/b:Q4_0": 4}
    assert scan_cache_dir(cache).warnings == []
    assert "freed 15 bytes" in gemlet("rm", "a/b").stderr
    assert list(cache.rglob("models--*")) == []

    again = gemlet("rm", "a/b")
    assert (again.returncode, "not in the cache" in again.stderr) == (1, True)


def test_rm_spares_what_only_other_programs_use(gemlet, hub, theirs, cache):
    others = {"README.md": b"card", "onnx/model.onnx": b"graph", "imatrix.gguf": b"matrix"}
    hub.add("a/b", FILES | others)
    folder = Path(snapshot_download(**theirs, cache_dir=cache))
    (cache / "models--a--b" / "blobs" / "abc.incomplete").write_bytes(b"half")
    message = gemlet("rm", "a/b").stderr
    assert ("freed 29 bytes" in message, "Kept 3" in message) == (True, True), message
    assert {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")} == others
    assert (listed(gemlet), scan_cache_dir(cache).warnings) == ({}, [])
    assert "freed 15 bytes" in gemlet("rm", "--all", "a/b").stderr
    assert list(cache.rglob("models--*")) == []


def test_without_symlinks_a_snapshot_holds_the_files(gemlet, hub, theirs, cache):
    hub.add("a/b", FILES | {"tokenizer.json": FILES["config.json"]})
    folder = Path(gemlet("pull", "--force", "a/b", env={"HF_HUB_DISABLE_SYMLINKS": 1}).stdout.strip())
    assert not any(path.is_symlink() for path in cache.rglob("*"))
    assert (folder / "tokenizer.json").read_bytes() == (folder / "config.json").read_bytes() == b"{}"
    cached = hf_hub_download(**theirs, filename="model.safetensors", cache_dir=cache, local_files_only=True)
    assert Path(cached).read_bytes() == b"weights"


@pytest.mark.parametrize("other", ["m-UD-Q4_K_M.gguf", "m-tuned-Q4_K_M.gguf"])
def test_rm_spares_a_file_of_a_like_name_in_another_snapshot(gemlet, hub, other):
    paths = []
    for revision, name in enumerate([other, "m-Q4_K_M.gguf", "m-Q4_K_M.gguf"]):
        hub.add("a/b", {"m-Q4_K_M.gguf": b"four", other: b"other", "README.md": b"%d" % revision})
        paths.append(Path(gemlet("pull", f"a/b:{name}").stdout.strip()))
    assert "freed 4 bytes" in gemlet("rm", "a/b:Q4_K_M").stderr
    assert [path.exists() for path in paths] == [True, False, False]


def test_a_quant_in_an_older_snapshot_wins_over_one_of_a_like_name(gemlet, hub, tiny):
    files = {"m-Q4_K_M.gguf": tiny("edge", gguf="Q4_0").read_bytes(), "m-UD-Q4_K_M.gguf": b"other"}
    for quant in ["Q4_K_M", "UD-Q4_K_M"]:
        hub.add("a/b", files | {"README.md": quant.encode()})
        assert gemlet("pull", f"a/b:{quant}").returncode == 0
    assert gemlet.json("inspect", "-m", "a/b:Q4_K_M")["container"] == "GGUF"


def test_rm_takes_neither_a_path_nor_a_default(gemlet, tmp_path):
    assert gemlet("rm").returncode == 2
    assert gemlet("rm", tmp_path).returncode == 2
    assert tmp_path.exists()


def test_rm_frees_shared_contents_with_their_last_user(gemlet, hub, cache):
    for repository in ["a/b", "a/c"]:
        hub.add(repository, {"m.gguf": b"weights"})
        blob = Path(gemlet("pull", repository).stdout.strip()).resolve()
        assert publish_blob_to_shared_store(blob_path=str(blob), xet_hash="ab" * 32, cache_dir=cache, expected_size=7)
    assert "freed 0 bytes" in gemlet("rm", "a/b").stderr
    assert listed(gemlet) == {"a/c:m.gguf": 7}
    assert "freed 7 bytes" in gemlet("rm", "a/c").stderr
    assert not (cache / "blobs" / "ab" / ("ab" * 32)).exists()


def test_the_address_of_some_other_file_removes_nothing(gemlet, cache):
    blob = cache / "models--o--r" / "blobs" / "a"
    blob.parent.mkdir(parents=True)
    blob.write_text("weights")
    result = gemlet("rm", "--all", "https://huggingface.co/o/r/blob/main/README.md")
    assert (result.returncode, blob.exists()) == (2, True)
    assert "give o/r" in result.stderr
