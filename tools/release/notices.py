"""Checks the licences of the libraries that a release holds, and gathers their notices."""

import importlib.metadata
import shutil
import subprocess
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tools.release import libraries

REVIEWED = tomllib.loads(Path(__file__).with_name("licences.toml").read_text())
KINDS = {source: kind for kind, sources in REVIEWED.items() for source in sources}
# A header of each library that is compiled in.
HEADERS = ["boost/beast.hpp", "CLI/App.hpp", "eigen3/Eigen/Core", "nlohmann/json.hpp", "toml++/toml.h"]
HEADERS += ["vulkan/vulkan_core.h", "xxhash.h"]
# A file of each package that is built into the chat page, under /usr/share.
PAGE_FILES = [
    "fonts/truetype/katex/KaTeX_Main-Regular.woff2",
    "javascript/highlight.js/highlight.min.js",
    "javascript/katex/katex.min.js",
    "javascript/marked/marked.min.js",
]

INTRODUCTION = """\
gemlet is under the Apache License 2.0. These files also hold the libraries below, unchanged, as Debian 12 built them.
The folder `notices` has the copyright and licence of each, and the texts to which those refer. The source of each is at
https://snapshot.debian.org/package/NAME/VERSION/. Those that are shared libraries can be replaced with your own builds.

gemlet-decode is a separate program. It links libraries that are under the GPL, so as a binary it is conveyed under the
GPL, version 3. Its own source is in gemlet's, in src/media. Nothing else here links such a library.

"""
CUDA = """
The CUDA runtime is copyright NVIDIA Corporation. It is compiled in, as Attachment A of the CUDA Toolkit's licence
agreement allows: https://docs.nvidia.com/cuda/eula/
"""


class Package(NamedTuple):
    source: str
    version: str
    name: str


def packages_of(files: Iterable[Path]) -> set[Package]:
    # dpkg knows some files by /lib and others by /usr/lib.
    patterns = [f"*{str(file).removeprefix('/usr')}" for file in files]
    owners = subprocess.check_output(["dpkg-query", "--search", *patterns], text=True).splitlines()
    fields = "--showformat=${source:Package} ${source:Version} ${Package}\n"
    rows = subprocess.check_output(["dpkg-query", "--show", fields, *(o.partition(": ")[0] for o in owners)], text=True)
    return {Package(*row.split()) for row in rows.splitlines()}


def check(engine: set[Package], decoder: set[Package]) -> None:
    if unknown := {package.source for package in engine | decoder} - KINDS.keys():
        raise SystemExit(f"gemlet: read the licence of {', '.join(sorted(unknown))}, and add it to licences.toml")
    if under_gpl := {package.source for package in engine if KINDS[package.source] == "gpl"}:
        raise SystemExit(f"gemlet: only the decoder may link {', '.join(sorted(under_gpl))}, which is under the GPL")


def bundled_packages(prefix: Path) -> set[Package]:
    """Those whose libraries an installed gemlet loads. It stops if a licence does not allow that."""
    decoder_files = libraries.binaries_in(prefix / "libexec")
    engine_files = set(libraries.binaries_in(prefix)) - set(decoder_files)
    engine, decoder = (packages_of(libraries.needed_by(files).values()) for files in (engine_files, decoder_files))
    check(engine, decoder)
    return engine | decoder


def copyleft_sources(packages: set[Package]) -> str:
    """The arguments of `apt-get source` for what must be published beside the binaries."""
    lines = {f"{package.source}={package.version}\n" for package in packages if KINDS[package.source] != "permissive"}
    return "".join(sorted(lines))


def write(folder: Path, bundled: Iterable[Package], has_cuda: bool) -> None:
    compiled_in = packages_of(Path("/usr/include", header) for header in HEADERS)
    compiled_in |= packages_of(Path("/usr/share", file) for file in PAGE_FILES)
    check(compiled_in, set())
    notices = folder / "notices"
    shutil.copytree("/usr/share/common-licenses", notices / "common-licenses")
    by_source = {package.source: package for package in sorted({*bundled, *compiled_in})}
    for source, package in by_source.items():
        shutil.copy(Path("/usr/share/doc", package.name, "copyright"), notices / f"{source}.txt")
    for name in ["certifi", "nanobind"]:
        (licence,) = (file for file in importlib.metadata.files(name) or [] if file.match("*.dist-info/*/LICENSE"))
        (notices / f"{name}.txt").write_text(licence.read_text())
    rows = "".join(f"{source:16} {package.version:40} {KINDS[source]}\n" for source, package in by_source.items())
    (folder / "NOTICE").write_text(INTRODUCTION + rows + (CUDA if has_cuda else ""))
