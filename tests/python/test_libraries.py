"""A wheel leaves the system's libraries out, so each that may be missing must be known by its package."""

import re
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")
def test_every_library_that_is_linked_has_a_package(package, gemlet):
    linked = subprocess.check_output(["readelf", "--dynamic", package._native.__file__, gemlet.path], text=True)
    names = set(re.findall(r"\[lib([\w-]+)\.so", linked)) - {"c", "m", "gcc_s"}
    assert "fmt" in names and names <= set(package._libraries.PACKAGES)
