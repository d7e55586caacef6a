"""Where a build finds the chat page's libraries. npm is a stand-in, which lays its files out as the packages do."""

import os
import subprocess
from pathlib import Path

import pytest

RULES = Path(__file__).resolve().parents[2] / "src/server/page.cmake"
NPM = """\
[ "$1 $2" = "install --prefix" ] && cd "$3" && mkdir -p node_modules && cd node_modules || exit 1
case "$*" in
  *' marked@'*) mkdir -p marked; echo 'from npm' >marked/marked.min.js ;;
  *' @highlightjs/cdn-assets@'*) mkdir -p @highlightjs/cdn-assets
    echo 'from npm' >@highlightjs/cdn-assets/highlight.min.js ;;
  *' katex@'*) mkdir -p katex/dist/fonts; cd katex/dist; echo 'from npm' >katex.min.js; touch katex.min.css
    printf 'a\\0;' >fonts/a.woff2 ;;
esac"""


@pytest.fixture
def configure(tmp_path):
    """Returns what CMake said, and the source that it made."""
    lines = ["cmake_minimum_required(VERSION 3.25)", "project(sample NONE)", "add_custom_target(gemlet_server)"]
    (tmp_path / "CMakeLists.txt").write_text("\n".join([*lines, f'include("{RULES}")']))

    def run(npm, *flags):
        (tmp_path / "npm").write_text(f"#!/bin/sh\n{npm}\n")
        (tmp_path / "npm").chmod(0o755)
        command = ["cmake", "-S", tmp_path, "-B", tmp_path / "a build", "-G", "Ninja", *flags]
        command.append(f"-DGEMLET_JAVASCRIPT={tmp_path / 'system'}")
        said = subprocess.check_output(
            command, env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}, text=True
        )
        return said, (tmp_path / "a build/page_files.cpp").read_text()

    return run


def test_npm_is_asked_once_for_what_the_system_lacks(configure, tmp_path):
    (tmp_path / "system/marked").mkdir(parents=True)
    (tmp_path / "system/marked/marked.min.js").write_text("from the system; ${a} @b@")
    said, source = configure(NPM, "-DGEMLET_NPM=ON")
    assert said.count("asking npm") == source.count("from npm") == 2
    assert "from the system; ${a} @b@" in source and r'{"lib/fonts/a.woff2", "\x61\x00\x3b"sv}' in source
    said, again = configure("exit 1")
    assert "npm" not in said.replace(str(tmp_path), "") and again == source


@pytest.mark.parametrize(("npm", "is_allowed"), [("exit 1", "ON"), (NPM, "OFF")], ids=["failing", "forbidden"])
def test_a_build_goes_on_without_them_and_says_so(configure, npm, is_allowed):
    said, source = configure(npm, f"-DGEMLET_NPM={is_allowed}")
    assert said.count("the chat page will do without") == 3 and "libjs-katex" in said
    assert '{"index.html"' in source and '{"lib/' not in source
