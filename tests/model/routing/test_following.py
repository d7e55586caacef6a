"""The check that `tools.gpu_check` makes of a model with experts, here on traces from the CPU."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from tools import routing

IDS = ",".join(map(str, [2, *np.random.default_rng(0).integers(364, 1017, 39)]))


@pytest.fixture
def model(tiny):
    return tiny("moe", gguf="Q4_0")


@pytest.fixture
def trace(gemlet, model, tmp_path):
    out = tmp_path / "trace.safetensors"
    result = gemlet("trace", "-m", model, "--ids", IDS, "--exact", *routing.STAGES, "-o", out)
    assert result.returncode == 0, result.stderr
    return {name: array.copy() for name, array in load_file(out).items()}


def test_rounding_tips_only_near_ties(gemlet, model, trace):
    found = routing.follow(gemlet.path.parent, model, trace, 8)
    assert max(found["rel"], found["scores"]) < 0.02, found
    assert found["misrouted"] == 0
    assert found["widest_tie"] < 0.1


@pytest.mark.parametrize("part", ["top_k_index", "top_k_weights"])
def test_a_wrong_choice_is_followed_and_found(gemlet, model, trace, part):
    honest = routing.follow(gemlet.path.parent, model, trace, 8)
    for name in trace:
        if name.endswith(part):
            trace[name] = trace[name][:, ::-1]
    found = routing.follow(gemlet.path.parent, model, trace, 8)
    assert found["misrouted"] > 0.9
    assert found["rel"] > 2 * honest["rel"]
