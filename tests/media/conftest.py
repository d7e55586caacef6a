import io
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tools.fixtures.cache import cached, digest
from tools.fixtures.media import FFMPEG


@pytest.fixture(scope="session")
def remembered(fixture_cache):
    """`remembered(compute, *inputs)` is `compute(*inputs)`, a dict of arrays. A warm run needs no torch."""

    def content(item):
        if isinstance(item, list | tuple):
            return [content(part) for part in item]
        if isinstance(item, np.ndarray):
            return item.shape, item.tobytes()
        return item.read_bytes() if isinstance(item, Path) and item.is_file() else item

    def answer(compute, *inputs):
        folder = (
            fixture_cache.generated
            / "media"
            / digest(content([Path(compute.__code__.co_filename), compute.__name__, inputs]))
        )
        with np.load(
            cached(folder, lambda into: np.savez(into / "arrays.npz", **compute(*inputs))) / "arrays.npz"
        ) as file:
            return dict(file)

    return answer


@pytest.fixture(scope="session")
def run_probe(gemlet):
    def run(*arguments, status=0):
        command = [gemlet.path.parent / "tests" / "media" / "media_probe", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, timeout=120, check=False)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def probe(run_probe):
    """`probe(what, file)` is the arrays that media_probe.cpp makes of a file."""

    def arrays(*arguments):
        output, found = io.BytesIO(run_probe(*arguments).stdout), []
        while line := output.readline().decode():
            kind, *shape = line.split()
            found.append(np.empty(list(map(int, shape)), kind))
            output.readinto(found[-1])
        return found

    return arrays


@pytest.fixture(scope="session")
def refused(run_probe):
    """`refused(what, file)` is the message with which the file is refused."""
    return lambda *arguments: run_probe(*arguments, status=1).stderr.decode()


@pytest.fixture
def ffmpeg(tmp_path):
    """`ffmpeg(name, *arguments)` is a file that ffmpeg wrote."""

    def write(name, *arguments):
        subprocess.run([*FFMPEG, *map(str, arguments), tmp_path / name], check=True)
        return tmp_path / name

    return write
