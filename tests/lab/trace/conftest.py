import itertools
import json

import pytest


@pytest.fixture
def trace(gemlet, tmp_path):
    """`trace(model, *flags)` is the path of a new trace."""
    numbers = itertools.count()

    def write(model, *flags):
        path = tmp_path / f"trace-{next(numbers)}.safetensors"
        result = gemlet("trace", "-m", model, *flags, "-o", path)
        assert result.returncode == 0, result.stderr
        return path

    return write


@pytest.fixture(scope="session")
def diff(gemlet):
    """`diff(a, b, *flags)` is the JSON verdict, which the exit status must agree with."""

    def compare(a, b, *flags):
        result = gemlet("diff", a, b, *flags, "--json")
        assert result.stdout, result.stderr
        verdict = json.loads(result.stdout)
        assert result.returncode == (verdict["first_divergence"] is not None)
        return verdict

    return compare
