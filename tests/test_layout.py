"""The build's check of what each layer includes, on a small project that uses it."""

import subprocess
from pathlib import Path

import pytest

RULES = Path(__file__).parents[1] / "cmake" / "Layers.cmake"
LINKS = {"os": "", "text": "gemlet_os", "engine": "gemlet_text"}


def cmake(*arguments):
    result = subprocess.run(
        ["cmake", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    return result.returncode, " ".join(result.stdout.split())


def configure(root, links):
    """Each layer has one header. Its one source is empty, so only the check can find fault with the header."""
    lines = ["cmake_minimum_required(VERSION 3.25)", "project(sample C)", f'include("{RULES}")']
    for layer, below in links.items():
        folder = root / "src" / layer
        folder.mkdir(parents=True)
        (folder / "api.h").touch()
        (folder / "empty.c").touch()
        (folder / "CMakeLists.txt").write_text(
            f"add_library(gemlet_{layer} STATIC empty.c)\ngemlet_link_layers(gemlet_{layer} PUBLIC {below})\n"
        )
        lines.append(f"add_subdirectory(src/{layer})")
    (root / "CMakeLists.txt").write_text("\n".join(lines))
    return cmake("-S", root, "-B", root / "build", "-G", "Ninja")


@pytest.fixture(scope="module")
def build_with(tmp_path_factory):
    root = tmp_path_factory.mktemp("a project")
    status, output = configure(root, LINKS)
    assert status == 0, output

    def build(layer, line):
        for each in LINKS:
            (root / "src" / each / "api.h").write_text(f"#pragma once\n{line if each == layer else ''}\n")
        return cmake("--build", root / "build")

    build.again = lambda: cmake("--build", root / "build")
    return build


@pytest.mark.parametrize(
    ("layer", "line"),
    [
        ("text", '#include "text/api.h"'),
        ("text", '#include "os/api.h"  // Why; [and how'),
        ("text", '#include "gemlet/chat.h"'),
        ("text", "#include <fmt/format.h>"),
        ("text", '// #include "engine/api.h"'),
        ("os", "#include <unistd.h>"),
    ],
)
def test_what_is_allowed_is_checked_once(build_with, layer, line):
    status, output = build_with(layer, line)
    assert status == 0, output
    assert f"Checking the includes of src/{layer}" in output
    assert "Checking the includes" not in build_with.again()[1]


@pytest.mark.parametrize(
    ("layer", "line", "words"),
    [
        ("text", '#include "engine/api.h"', "engine/api.h, but may include only gemlet/, text/, os/"),
        ("text", "#  include <engine/api.h>", "engine/api.h, but may include only"),
        ("engine", '#include "os/api.h"', "os/api.h, but may include only gemlet/, engine/, text/"),
        ("text", '#include "../engine/api.h"', "../engine/api.h, but a header is named from src/"),
        ("text", "#include <unistd.h>", "<unistd.h>, but calls to the system belong in src/os"),
        ("engine", "#include <sys/mman.h>", "<sys/mman.h>, but calls to the system belong in src/os"),
    ],
)
def test_a_breach_fails_every_build_until_it_is_mended(build_with, layer, line, words):
    for status, output in (build_with(layer, line), build_with.again()):
        assert status != 0
        assert f"src/{layer}/api.h includes {words}" in output


def test_a_layer_cannot_link_one_above_it(tmp_path):
    status, output = configure(tmp_path, LINKS | {"text": "gemlet_engine"})
    assert status != 0
    assert "src/text links gemlet_engine, which is not a layer below it" in output
