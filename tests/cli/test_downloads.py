"""`pull`, and what -m does with a name, against a hub on the loopback interface."""

import fcntl
import hashlib
import random
import re
import signal
import socket
import time

import pytest

from tests.cli.pulling import assert_fails, pull
from tests.conftest import ROOT
from tools.fixtures.media import write_image

E2B = "google/gemma-4-E2B-it-qat-q4_0-gguf"
NAME = "gemma-4-E2B_q4_0-it.gguf"
WEIGHTS = random.Random(1).randbytes(300_000)
SHA256 = hashlib.sha256(WEIGHTS).hexdigest()
FOLDER_HINT = "-m /path/to/model"


@pytest.fixture
def blob(hub, cache):
    """Publishes the default model, and says where its contents belong in the cache."""
    hub.add(E2B, {NAME: WEIGHTS, "README.md": b"words"})
    return cache / f"models--{E2B.replace('/', '--')}" / "blobs" / SHA256


def partial(blob):
    return blob.with_suffix(".incomplete")


def test_the_default_model_is_fetched_once_and_then_runs_without_the_network(gemlet, hub, tiny):
    local = tiny("edge", gguf="Q4_0")
    hub.add(E2B, {NAME: local.read_bytes(), "gemma-4-E2B-it-mmproj.gguf": b"towers"})
    flags = ["run", "Hello", "--max-tokens", 4, "--seed", 1]
    expected = gemlet.json(*flags, "-m", local)["ids"]
    assert gemlet.json(*flags)["ids"] == expected
    assert hub.fetched() == [NAME, "gemma-4-E2B-it-mmproj.gguf"]
    hub.requests.clear()
    assert gemlet.json(*flags, "-m", "E2B")["ids"] == expected
    assert hub.requests == []


@pytest.mark.parametrize("variant", [{"shards": 2}, {"shards": 2, "gguf": "Q4_0"}], ids=["safetensors", "gguf"])
def test_a_model_in_several_files_runs_from_the_cache(gemlet, hub, tiny, variant):
    local = tiny("edge", **variant)
    hub.add("a/b", local if local.is_dir() else local.parent)
    flags = ["run", "Hello", "--max-tokens", 4, "--seed", 1]
    assert gemlet.json(*flags, "-m", "a/b")["ids"] == gemlet.json(*flags, "-m", local)["ids"]


def test_only_the_parts_of_one_quant_are_fetched(gemlet, hub):
    parts = [f"Q8_0/modèle one-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]
    hub.add("a/b", {name: name.encode() for name in [*parts, "m-Q4_0.gguf", "mmproj-Q8_0.gguf", "mtp-m-Q8_0.gguf"]})
    assert pull(gemlet, "a/b:q8_0").read_text() == parts[0]
    assert hub.fetched() == [*parts, "mmproj-Q8_0.gguf"]
    assert_fails(gemlet("pull", "a/b:Q5_K"), "no Q5_K", "a/b:Q4_0", "a/b:Q8_0")


def test_pull_follows_the_hub_and_fetches_only_what_changed(gemlet, hub):
    files = {"config.json": b"{}", "tokenizer.json": b"[]", "model.safetensors": WEIGHTS}
    hub.add("a/b", files)
    old = pull(gemlet, "--force", "a/b")
    hub.add("a/b", files | {"config.json": b"{ }"})
    hub.requests.clear()
    new = pull(gemlet, "--force", "a/b")
    assert hub.fetched() == ["config.json"]
    assert [(folder / "config.json").read_bytes() for folder in (old, new)] == [b"{}", b"{ }"]
    assert [entry["path"] for entry in gemlet.json("list")["models"]] == [str(new)]


def test_pull_mends_a_cached_file_that_was_cut_short(gemlet, blob):
    pull(gemlet)
    blob.write_bytes(WEIGHTS[:100])
    assert pull(gemlet).read_bytes() == WEIGHTS


@pytest.mark.parametrize("honour_ranges", [True, False])
def test_a_download_that_drops_at_half_resumes(gemlet, hub, blob, honour_ranges):
    hub.cut_at, hub.honour_ranges = 150_000, honour_ranges
    assert_fails(gemlet("pull"), NAME, "HTTP 200", "again to resume")
    assert partial(blob).read_bytes() == WEIGHTS[:150_000]
    assert "unfinished" in gemlet("list").stdout
    assert pull(gemlet, E2B).read_bytes() == WEIGHTS
    assert hub.requests[-1].range == "bytes=150000-"
    assert not partial(blob).exists()


def test_the_hash_covers_the_bytes_of_an_earlier_attempt(gemlet, blob):
    blob.parent.mkdir(parents=True)
    partial(blob).write_bytes(b"rubbish")
    assert_fails(gemlet("pull"), NAME, SHA256, "again")
    assert pull(gemlet).read_bytes() == WEIGHTS


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("damage", [bytes.upper, lambda data: data + b"more"], ids=["changed", "longer"])
def test_wrong_bytes_never_enter_the_cache(gemlet, hub, cache, name, damage):
    files = {"config.json": b"config", "tokenizer.json": b"tokenizer", "model.safetensors": b"weights"}
    hub.add("a/b", files)
    hub.edit_body = lambda data: damage(data) if data == files[name] else data
    assert_fails(gemlet("pull", "--force", "a/b"), name, "damaged")
    assert {path.read_bytes() for path in cache.glob("*/blobs/*")} <= set(files.values())
    assert gemlet.json("list")["models"] == []


def test_a_stall_times_out(gemlet, hub, blob):
    hub.cut_at, hub.stall = 1000, True
    assert_fails(gemlet("pull", env={"HF_HUB_DOWNLOAD_TIMEOUT": 1}), NAME, "nothing arrived for 1 s")
    assert partial(blob).stat().st_size == 1000


def test_ctrl_c_keeps_the_partial_file(start, hub, blob):
    hub.cut_at, hub.stall = 1000, True
    process = start("pull")
    while not partial(blob).exists() or partial(blob).stat().st_size < 1000:
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert b"again to resume" in process.communicate(timeout=20)[1]
    assert process.returncode == 1
    assert partial(blob).read_bytes() == WEIGHTS[:1000]


def test_it_waits_for_another_program_that_holds_the_lock(start, hub, cache, blob):
    lock = cache / ".locks" / blob.parents[1].name / f"{SHA256}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = start("pull")
        assert any(b"Waiting" in line for line in process.stderr)
        blob.write_bytes(WEIGHTS)
    assert process.wait(timeout=20) == 0
    assert hub.fetched() == []


@pytest.mark.parametrize(("status", "remedy"), [(401, "HF_TOKEN"), (403, "terms"), (429, "wait"), (503, "later")])
def test_a_refusal_names_the_file_the_status_and_the_remedy(gemlet, hub, blob, status, remedy):
    hub.file_status = status
    assert_fails(gemlet("run", "Hi"), NAME, f"HTTP {status}", "Access is restricted.", remedy, FOLDER_HINT)
    assert partial(blob).stat().st_size == 0
    hub.listing_status = status
    assert_fails(gemlet("run", "Hi"), E2B, f"HTTP {status}", remedy, FOLDER_HINT)


def test_a_repository_that_does_not_exist_leaves_no_trace(gemlet, hub, cache):
    assert_fails(gemlet("run", "Hi", "-m", "no/such"), "no/such", "check the name", FOLDER_HINT)
    assert not cache.exists()


def test_a_hub_that_cannot_be_reached(gemlet, hub):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert_fails(gemlet("run", "Hi", env={"HF_ENDPOINT": endpoint}), endpoint, "cannot be reached", FOLDER_HINT)


def test_offline_means_no_request(gemlet, hub, blob):
    assert_fails(gemlet("run", "Hi", env={"HF_HUB_OFFLINE": "true"}), E2B, "HF_HUB_OFFLINE", FOLDER_HINT)
    assert hub.requests == []


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_and_not_to_where_it_redirects(gemlet, hub, cache, blob, source):
    cache.parent.mkdir()
    (cache.parent / "token").write_text("hf_file\r\n")
    pull(gemlet, E2B, env={"HF_TOKEN": "hf_variable" if source == "variable" else None})
    sent = {(seen.server, seen.authorization) for seen in hub.requests}
    assert sent == {("hub", f"Bearer hf_{source}"), ("storage", None)}


def test_a_token_of_two_lines_is_refused_without_being_shown(gemlet, hub):
    result = gemlet("pull", env={"HF_TOKEN": "hf_secret\nmore"})
    assert_fails(result, "HF_TOKEN")
    assert "secret" not in result.stderr
    assert hub.requests == []


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"HF_HUB_CACHE": "~/a", "HF_HOME": "~/b"}, "a"),
        ({"HF_HOME": "~/b", "XDG_CACHE_HOME": "~/c"}, "b/hub"),
        ({"XDG_CACHE_HOME": "~/c"}, "c/huggingface/hub"),
        ({"HF_HOME": "$HOME/${PLACE}/$UNSET_PLACE", "PLACE": "d"}, "d/$UNSET_PLACE/hub"),
        ({}, ".cache/huggingface/hub"),
    ],
)
def test_where_the_cache_is(gemlet, blob, tmp_path, variables, folder):
    path = pull(gemlet, env={"HOME": tmp_path, "HF_HOME": None, "XDG_CACHE_HOME": None} | variables)
    assert path.parents[3] == tmp_path / folder


def test_too_little_disk_is_refused_before_anything_is_fetched(gemlet, hub, blob):
    def enlarge(listing):
        listing["siblings"][0]["lfs"]["size"] = 1 << 55
        return listing

    hub.edit_listing = enlarge
    assert_fails(gemlet("pull"), E2B, "free", "HF_HOME")
    assert hub.fetched() == []


def test_a_name_from_the_server_cannot_leave_the_cache(gemlet, hub, tmp_path):
    hub.add("a/b", {"../../../../outside.gguf": b"weights"})
    assert_fails(gemlet("pull", "a/b"), "outside.gguf")
    assert list(tmp_path.iterdir()) == []


def test_a_pulled_model_sees(gemlet, hub, tiny, tmp_path):
    image = ["--image", write_image(tmp_path / "a.png"), "--image-tokens", 70]
    flags = ["run", *image, "--max-tokens", 4, "--seed", 1]
    folder, gguf = tiny("edge", towers="optiq-folder"), tiny("edge", gguf="BF16", mmproj="BF16", shards=2)
    hub.add("a/folder", {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*.*")})
    hub.add(
        "a/gguf",
        {"BF16/" * ("mmproj" not in file.name) + file.name: file.read_bytes() for file in gguf.parent.iterdir()},
    )
    for name, local in [("a/folder", folder), ("a/gguf", gguf)]:
        pull(gemlet, name)
        assert gemlet.json(*flags, "-m", name)["ids"] == gemlet.json(*flags, "-m", local)["ids"]


def test_offline_a_pull_prints_what_the_cache_has(gemlet, blob):
    assert pull(gemlet) == pull(gemlet, env={"HF_HUB_OFFLINE": 1})


def test_a_pasted_address_is_fetched(gemlet, hub):
    hub.add("a/b", {"m-Q4_0.gguf": b"four", "big/m 8.gguf": b"eight"})
    assert pull(gemlet, "https://huggingface.co/a/b/tree/main").read_bytes() == b"four"
    assert pull(gemlet, "https://huggingface.co/a/b/resolve/main/big/m%208.gguf?download=true").read_bytes() == b"eight"


def test_weights_enter_the_snapshot_after_all_that_goes_with_them(gemlet, hub):
    hub.add("a/b", {"m.gguf": b"small", "mmproj.gguf": WEIGHTS})
    hub.failures["mmproj"] = [(503, {})]
    assert_fails(gemlet("pull", "a/b"), "mmproj.gguf")
    assert [entry for entry in gemlet.json("list")["models"] if entry["complete"]] == []


def test_the_manual_gives_the_size_of_each_download_with_its_projector(shared):
    sizes = {}
    for line in (shared / "checkpoints" / "listings.tsv").read_text().splitlines():
        repository, *rest = line.split("\t")
        sizes.setdefault(repository, []).extend(rest[1:2])
    rows = re.findall(r"`(google/\S+-gguf)` \| ([\d.]+) GiB", (ROOT / "docs" / "models.md").read_text())
    known = [(repository, float(stated)) for repository, stated in rows if all(sizes[repository])]
    assert len(known) >= 2
    for repository, stated in known:
        assert stated == round(sum(map(int, sizes[repository])) / 2**30, 1)


def test_the_embedding_model_comes_with_all_that_sentence_transformers_keeps(gemlet, hub, tiny_embedding):
    hub.add("google/embeddinggemma-2", tiny_embedding)
    hub.repositories["google/embeddinggemma-2"]["README.md"] = b"words"
    flags = ["embed", "Hi", "--task", "query", "--device", "cpu"]
    assert gemlet.json(*flags, "-m", "embeddinggemma") == gemlet.json(*flags, "-m", tiny_embedding)
    assert set(hub.fetched()) == set(hub.repositories["google/embeddinggemma-2"]) - {"README.md"}
