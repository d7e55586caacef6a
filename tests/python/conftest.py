import importlib
import os
import sys

import pytest


@pytest.fixture(scope="session")
def package_folder(gemlet):
    folder = gemlet.path.parent / "python"
    if not list(folder.glob("gemlet/_native*")):
        pytest.skip("needs a build with GEMLET_PYTHON, as the preset `test` is")
    return folder


@pytest.fixture(scope="session")
def package(package_folder):
    """The package from the build tree."""
    sys.path.insert(0, str(package_folder))
    return importlib.import_module("gemlet")


@pytest.fixture(scope="session")
def environment(package_folder):
    """For other processes that import it."""
    return os.environ | {"PYTHONPATH": str(package_folder)}


@pytest.fixture(scope="session")
def toy(package):
    return package.Model("demo", device="cpu", threads=1)
