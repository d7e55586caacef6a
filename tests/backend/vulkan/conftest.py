import os
import re
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def vulkan(gemlet):
    """The flags for Vulkan, where a driver is installed. In CI that is lavapipe."""
    refusal = gemlet("inspect", "-m", "demo", "--device", "vulkan").stderr
    if re.search("no Vulkan (back end|driver)", refusal):
        pytest.skip(refusal)
    return ["--device", "vulkan"]


@pytest.fixture
def stand_in(gemlet, vulkan, tmp_path):
    """`stand_in(name=value)` is an environment with that fault of stand_in_loader.cpp, and no verdicts yet."""
    folder = gemlet.path.parent / "tests/backend/vulkan"
    if not (folder / "libvulkan.so.1").exists():
        pytest.skip("there is no Vulkan driver to stand in for")
    caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    common = {
        "LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}",
        "XDG_CACHE_HOME": tmp_path / "cache",
        "MESA_SHADER_CACHE_DIR": caches,  # The driver need not compile everything again.
        "GEMLET_VULKAN_GPU": 1,
        "CUDA_VISIBLE_DEVICES": None,
    }
    return lambda **faults: common | {f"STAND_IN_{name.upper()}": value for name, value in faults.items()}
