"""Fetching a model's assistant, and drafting with it. The toy and its drafter stand in for Google's pair."""

from pathlib import Path

import pytest

TOY = Path(__file__).resolve().parents[2] / "models" / "demo"
MODEL, ASSISTANT = "google/gemma-4-E2B-it", "google/gemma-4-E2B-it-assistant"


@pytest.fixture(autouse=True)
def repositories(hub):
    hub.add(MODEL, {file.name: file.read_bytes() for file in TOY.iterdir() if file.is_file()})
    drafter = [*(TOY / "assistant").iterdir(), TOY / "tokenizer.json"]
    hub.add(ASSISTANT, {file.name: file.read_bytes() for file in drafter})


def accepted(gemlet, *arguments):
    """The answer starts with nothing that is in the question, so only an assistant can guess it."""
    return gemlet.json("run", "-m", MODEL, "--max-tokens", 12, *arguments, "Why?")["stats"].get("accepted", 0)


def test_a_pulled_assistant_drafts_without_being_asked(gemlet):
    assert accepted(gemlet) == 0
    _, assistant = gemlet("pull", "--assistant", MODEL).stdout.splitlines()
    assert (Path(assistant) / "config.json").read_bytes() == (TOY / "assistant" / "config.json").read_bytes()
    assert accepted(gemlet) > 0


@pytest.mark.parametrize("name", [ASSISTANT, "demo"])
def test_draft_takes_a_name(gemlet, name):
    assert accepted(gemlet, "--draft", name) > 0
