import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest


class Probe:
    """The program of probe.cpp."""

    def __init__(self, path):
        self.path = path

    def output(self, *arguments):
        result = subprocess.run([self.path, *map(str, arguments)], capture_output=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *arguments):
        return json.loads(self.output(*arguments))

    def floats(self, *arguments):
        return np.frombuffer(self.output(*arguments), np.float32)


@pytest.fixture(scope="session")
def probe(pytestconfig):
    build = Path(os.environ.get("GEMLET_BINARY", pytestconfig.rootpath / "build" / "gemlet")).parent
    path = build / "tests" / "checkpoint" / "checkpoint_probe"
    if not path.is_file():
        pytest.fail(f"{path} does not exist; build with -DGEMLET_TESTS=ON", pytrace=False)
    return Probe(path)
