"""Fixtures for the tests of the commands. They keep a test from the real hub and the user's cache."""

import os
import shutil
import subprocess

import pytest

from tests.cli.mock_hub import MockHub
from tests.cli.terminal import Terminal


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The Hugging Face cache of one test. The hub is off until the `hub` fixture stands in for it."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name == "NO_COLOR":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf home"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TERM", "xterm")
    return tmp_path / "hf home" / "hub"


@pytest.fixture
def hub(cache, monkeypatch):
    with MockHub() as mock:
        monkeypatch.setenv("HF_ENDPOINT", mock.url)
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("GEMLET_DOWNLOAD_RETRIES", "0")  # Otherwise a lasting failure takes 23 s.
        yield mock


@pytest.fixture
def model(tiny):
    return tiny("edge")


@pytest.fixture
def copy(tmp_path):
    """`copy(path)` is a copy of a checkpoint that the test may change."""

    def make(path, name=None):
        return (shutil.copytree if path.is_dir() else shutil.copy)(path, tmp_path / (name or path.name))

    return make


@pytest.fixture
def start(gemlet):
    """`start(*arguments)` is a running gemlet, with pipes unless told otherwise. It does not outlive the test."""
    processes = []

    def launch(*arguments, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen([gemlet.path, *map(str, arguments)], **streams | options))
        return processes[-1]

    yield launch
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def terminal():
    with Terminal() as opened:
        yield opened
