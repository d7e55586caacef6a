"""Fetching a model's assistant, and drafting with it. The toy and its drafter stand in for Google's pair."""

from pathlib import Path

import pytest

from tests.cli.pulling import assert_fails, pull
from tests.engine.drafting.conftest import pairs  # noqa: F401

TOY = Path(__file__).resolve().parents[2] / "models" / "demo"
MODEL, ASSISTANT = "google/gemma-4-E2B-it", "google/gemma-4-E2B-it-assistant"


@pytest.fixture(autouse=True)
def repositories(hub):
    hub.add(MODEL, {file.name: file.read_bytes() for file in TOY.iterdir() if file.is_file()})
    drafter = [*(TOY / "assistant").iterdir(), TOY / "tokenizer.json"]
    hub.add(ASSISTANT, {file.name: file.read_bytes() for file in drafter})


def accepted(gemlet, *arguments, model=MODEL):
    """The answer starts with nothing that is in the question, so only an assistant can guess it."""
    return gemlet.json("run", "-m", model, "--max-tokens", 12, *arguments, "Why?")["stats"].get("accepted", 0)


def test_a_pulled_assistant_drafts_without_being_asked(gemlet):
    assert accepted(gemlet) == 0
    _, assistant = gemlet("pull", "--assistant", MODEL).stdout.splitlines()
    assert (Path(assistant) / "config.json").read_bytes() == (TOY / "assistant" / "config.json").read_bytes()
    assert accepted(gemlet) > 0


@pytest.mark.parametrize("command", [["pull", "e2b"], ["run", "Hi", "--max-tokens", 1], ["inspect", "gemma4:e2b"]])
def test_a_short_name_brings_its_assistant_and_runs_without_one(gemlet, hub, command):
    hub.add("google/gemma-4-E2B-it-qat-q4_0-gguf", hub.repositories[MODEL])
    alone = gemlet(*command)
    assert alone.returncode == 0, alone.stderr
    assert "without its assistant" in alone.stderr
    hub.requests.clear()
    assert accepted(gemlet, model="e2b") == 0
    assert hub.requests == []

    hub.add("google/gemma-4-E2B-it-qat-q4_0-unquantized-assistant", hub.repositories[ASSISTANT])
    assert gemlet("rm", "e2b").returncode == 0
    assert gemlet(*command).returncode == 0
    assert accepted(gemlet, model="e2b") > 0


@pytest.mark.parametrize("name", [ASSISTANT, "demo"])
def test_draft_takes_a_name(gemlet, name):
    assert accepted(gemlet, "--draft", name) > 0


@pytest.fixture
def ggufs(tiny, pairs):  # noqa: F811
    """The contents of a model and of its drafter."""
    return tiny("edge", gguf="Q8_0").read_bytes(), pairs.converted("edge", "GGUF")[1].read_bytes()


def drafted(gemlet, model, draft):
    flags = ["-m", model, "--draft", draft, "--draft-depth", 2, "--max-tokens", 6, "--seed", 1]
    return gemlet.json("run", *flags, "Hi")["stats"]["drafted"]


@pytest.mark.parametrize(
    ("name", "draft"),
    [("mtp-m.gguf", "a/m"), ("MTP/m-Q8_0.gguf", "a/m:q8_0"), ("mtp-m.gguf", "hf.co/a/m/blob/main/mtp-m.gguf")],
)
def test_draft_finds_the_gguf_drafter_among_a_repositorys_models(gemlet, hub, ggufs, name, draft):
    hub.add("a/m", {"m-Q8_0.gguf": ggufs[0], name: ggufs[1]})
    assert drafted(gemlet, "a/m", draft) > 0
    assert hub.fetched() == ["m-Q8_0.gguf", name]
    assert drafted(gemlet, "a/m", draft) > 0
    assert len(hub.fetched()) == 2
    assert gemlet("rm", f"a/m:{name}").returncode == 0
    assert [entry["name"] for entry in gemlet.json("list")["models"]] == ["a/m:Q8_0"]


@pytest.mark.parametrize("name", ["m-assistant-Q8_0.gguf", "plain.gguf"])
def test_a_repository_with_nothing_but_a_gguf_drafter(gemlet, hub, tiny, ggufs, name):
    hub.add("a/drafter", {name: ggufs[1]})
    assert pull(gemlet, "a/drafter").name == name
    hub.requests.clear()
    assert drafted(gemlet, tiny("edge"), "a/drafter") > 0
    assert hub.requests == []


def test_a_model_is_not_downloaded_as_a_drafter(gemlet, hub):
    assert_fails(gemlet("run", "Hi", "-m", "demo", "--draft", MODEL), MODEL, "not a drafter's")
    assert hub.fetched() == ["config.json"]
