"""Runs clang-tidy on every C++ source, or on the units that hold those named.

A target's sources are checked as one unit, which is not checked again until it changes.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILDS = [ROOT / "build-lint", ROOT / "build-lint-asan"]  # A source has the flags of the first that compiles it.
PASSED = ROOT / "build-lint" / "tidy-passed"
INCLUDE_FOLDERS = [ROOT / "include", ROOT / "src", ROOT / "tests"]
# Delayed parsing skips the templates that nothing uses, which are most of the system's headers.
COMMAND = ["clang-tidy", "--quiet", "--extra-arg=-fdelayed-template-parsing", "--extra-arg=-w"]


@functools.cache
def includes_of(file: Path) -> list[Path]:
    names = re.findall(r'^\s*#\s*include "(.+?)"', file.read_text(), re.MULTILINE)
    return [folder / name for name in names for folder in [file.parent, *INCLUDE_FOLDERS] if (folder / name).is_file()]


def files_of(unit: Path) -> list[Path]:
    """The unit and every file of the project that it reaches."""
    files = [unit]
    for file in files:
        files.extend(header for header in includes_of(file) if header not in files)
    return files


def sources_of(unit: Path) -> set[Path]:
    """Those of the project, which leaves out nanobind's and those that the build writes."""
    sources = {file.resolve() for file in files_of(unit) if file.suffix == ".cpp" and "site-packages" not in file.parts}
    return {source for source in sources if not any(map(source.is_relative_to, BUILDS))}


def fingerprint(unit: Path, settings: str) -> str:
    return hashlib.sha256(repr([settings, *(file.read_text() for file in files_of(unit))]).encode()).hexdigest()


def check(source: Path, build: Path, settings: str) -> bool:
    stamp = PASSED / fingerprint(source, settings + repr(compile_commands(build)[source]))
    if stamp.exists():
        return True
    result = subprocess.run(
        [*COMMAND, f"--config-file={ROOT / '.clang-tidy'}", "-p", build, source],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    stamp.touch()
    return True


@functools.cache
def compile_commands(build: Path) -> dict[Path, list[str]]:
    commands = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        commands[Path(entry["file"]).resolve()].append(entry["command"])
    return {source: lines for source, lines in commands.items() if source.suffix in (".cpp", ".cxx")}


def main() -> int:
    builds: dict[Path, Path] = {}
    covered: set[Path] = set()
    for build in BUILDS:
        for unit in compile_commands(build):
            if not sources_of(unit) <= covered:
                builds[unit] = build
                covered |= sources_of(unit)
    named = {Path(name).resolve() for name in sys.argv[1:]}
    if named - covered:
        sys.exit(f"no build compiles {', '.join(map(str, named - covered))}")
    sources = sorted(unit for unit in builds if not named or named & sources_of(unit))
    version = subprocess.check_output(["clang-tidy", "--version"], text=True).partition("Host CPU")[0]
    settings = repr([version, COMMAND, (ROOT / ".clang-tidy").read_text()])
    PASSED.mkdir(exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda source: check(source, builds[source], settings), sources))
    print(f"{sum(results)} of {len(results)} units pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
