"""Runs the README's commands as they are written. A mock of the hub has small models under the real ones' names."""

import csv
import re
import shlex
import subprocess
import urllib.request
from pathlib import Path
from random import Random

import pytest

from tests.support.manual import ROOT, readme_commands, shell
from tools.demo import exam
from tools.fixtures.media import FFMPEG


@pytest.fixture
def checkout(gemlet, hub, tiny_embedding, tmp_path, monkeypatch):
    """A current folder in which ./gemlet is the program that has been built."""
    for size in ["E2B", "26B-A4B"]:
        hub.add(f"google/gemma-4-{size}-it-qat-q4_0-gguf", ROOT / "models" / "demo")
    hub.add("google/embeddinggemma-2", tiny_embedding)
    (tmp_path / "gemlet").symlink_to(gemlet.path)
    monkeypatch.chdir(tmp_path)


def check_run(command, start):
    prompt, answer = shlex.split(command)[-1], shell(command)
    if prompt.startswith("Repeat: "):
        assert answer == prompt.removeprefix("Repeat: ") + "\n"
    else:
        assert "toy" in answer


def check_chat(command, start):
    assert "green tea" in shell(command, input="Repeat: green tea\n")


def check_serve(command, start):
    server = start(*shlex.split(command)[1:], "--port", 0)  # The usual port may be taken.
    address = re.search(r"http://\S+", server.stdout.readline().decode())[0]
    question = b'{"messages": [{"role": "user", "content": "Repeat: green tea"}], "max_tokens": 20, "stream": false}'
    for route in ["/v1/chat/completions", "/v1/messages", "/api/chat"]:
        with urllib.request.urlopen(address + route, question) as response:
            assert b'"green tea"' in response.read()


def check_batch(command, start):
    Path("in.csv").write_text("prompt\nRepeat: one\nRepeat: two\n")
    shell(command)
    rows = csv.DictReader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert sorted(row["response"] for row in rows) == ["one", "two"]


def check_transcribe(command, start):
    exam.tone(Random(0), Path("tone"))
    subprocess.run([*FFMPEG, "-i", "tone.wav", "talk.m4a"], check=True)
    assert re.fullmatch(r"The tone (rises|falls)\.\n", shell(command))


def check_embed(command, start):
    scores, texts = zip(*(line.split("\t") for line in shell(command).splitlines()), strict=True)
    assert sorted(texts) == sorted(shlex.split(command)[-3:])
    assert list(scores) == sorted(scores, key=float, reverse=True)


CHECKS = {
    "run": check_run,
    "chat": check_chat,
    "serve": check_serve,
    "batch": check_batch,
    "transcribe": check_transcribe,
    "embed": check_embed,
}


@pytest.mark.parametrize("command", [each for each in readme_commands() if each.startswith("./gemlet ")])
def test_a_command_does_what_the_readme_says(checkout, start, command):
    CHECKS[command.split()[1]](command, start)


def test_the_other_commands_are_run_elsewhere():
    """tests/packaging/test_from_source.py clones and installs, and ./test is what runs the tests."""
    others = [each for each in readme_commands() if not each.startswith("./gemlet ")]
    assert [each.split()[0] for each in others] == ["git", "./test"]
    assert "\n./test " in (ROOT / ".ci" / "run").read_text()
