"""Fixtures for every Python test. See docs/fixtures.md."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tools.fixtures.cache import Cache
from tools.fixtures.downloads import DownloadError

ROOT = Path(__file__).resolve().parents[1]

# On tiny models torch's threads only wait for each other, which on a busy machine takes seconds.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="slow: runs with --all"))


class Program:
    """The gemlet binary. Arguments may be paths or numbers."""

    def __init__(self, path):
        self.path = path

    def __call__(self, *arguments, input="", env=None, timeout=300, **options):
        """Runs to the end, whatever the exit status. `input` is text or bytes; a None in `env` unsets a variable."""
        variables = {name: str(value) for name, value in (os.environ | (env or {})).items() if value is not None}
        result = subprocess.run(
            [self.path, *map(str, arguments)],
            input=input.encode() if isinstance(input, str) else input,
            env=variables,
            timeout=timeout,
            capture_output=True,
            check=False,
            **options,
        )
        # Decoded here because text mode would translate carriage returns. Broken UTF-8 on stdout is a failure.
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode(errors="replace")
        return result

    def json(self, *arguments, **options):
        """Adds --json, requires success, and returns the object."""
        result = self(*arguments, "--json", **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)


@pytest.fixture(scope="session")
def gemlet():
    path = Path(os.environ.get("GEMLET_BINARY", ROOT / "build" / "gemlet")).resolve()
    if not path.is_file():
        pytest.fail(f"{path} does not exist; build it, or name another binary in GEMLET_BINARY", pytrace=False)
    return Program(path)


@pytest.fixture(scope="session")
def instruction_sets(gemlet):
    """The names for --isa that this machine can run."""
    return (
        gemlet("inspect", "-m", "demo", "--device", "cpu", "--isa", "?")
        .stderr.partition("auto, ")[2]
        .strip()
        .split(", ")
    )


@pytest.fixture(scope="session")
def shared():
    """Published configs, tensor lists, templates and known answers, which are not ours to commit."""
    path = ROOT.parent / "shared"
    if not (path / "checkpoints").is_dir():
        pytest.skip("needs the folder ../shared")
    return path


@pytest.fixture(scope="session")
def fixture_cache():
    return Cache(Path(os.environ.get("GEMLET_FIXTURES", ROOT / "build" / "fixtures")).resolve())


@pytest.fixture(scope="session")
def tiny(fixture_cache):
    """`tiny(family, **variant)` is the path of a checkpoint. It is shared: copy it before changing it."""
    return fixture_cache.tiny


@pytest.fixture(scope="session")
def tiny_embedding(fixture_cache):
    """The path of a tiny EmbeddingGemma 2. It is shared: copy it before changing it."""
    return fixture_cache.tiny_embedding()


@pytest.fixture(scope="session")
def reference(fixture_cache):
    """`reference(path).logits(ids)`, `.greedy(ids, count)` and `.embed(inputs)` are the answers of transformers."""
    return fixture_cache.reference


@pytest.fixture
def before_ffmpeg(tmp_path, monkeypatch):
    """After `before_ffmpeg(line)`, whatever starts ffmpeg first runs that line of shell, with ffmpeg's arguments."""

    def install(line):
        script = tmp_path / "bin" / "ffmpeg"
        script.parent.mkdir()
        script.write_text(f'#!/bin/sh\n{line}\nexec "{shutil.which("ffmpeg")}" "$@"\n')
        script.chmod(0o755)
        monkeypatch.setenv("PATH", str(script.parent), prepend=os.pathsep)

    return install


def unless_offline(fetch):
    try:
        return fetch()
    except DownloadError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def real_vocabulary(fixture_cache):
    """Gemma 4's vocabulary, as a GGUF without tensors."""
    return unless_offline(fixture_cache.real_vocabulary)


@pytest.fixture(scope="session")
def trained_model(fixture_cache):
    """Gemma 3 270M (the base model, Q4_K_M) as a Gemma 4 GGUF."""
    return unless_offline(fixture_cache.trained_model)
