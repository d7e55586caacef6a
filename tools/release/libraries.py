"""Copies the shared libraries that a tree of programs needs into that tree."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

# What every system with glibc has. A GPU's driver is loaded into our process, and needs the system's versions of these.
SYSTEM = re.compile(r"(ld-linux.*|lib(c|dl|gcc_s|m|mvec|pthread|resolv|rt|stdc\+\+|z))\.so.*")


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def binaries_in(tree: Path) -> list[Path]:
    return sorted(path for path in tree.rglob("*") if path.is_file() and not path.is_symlink() and is_elf(path))


def needed_by(binaries: Iterable[Path]) -> dict[str, Path]:
    """All the libraries that they load, except the system's, by soname."""
    listing = subprocess.check_output(["ldd", *binaries], text=True)
    if missing := re.findall(r"(\S+) => not found", listing):
        raise SystemExit(f"gemlet: cannot find {', '.join(sorted(set(missing)))}")
    found = re.findall(r"(\S+) => (/.*) \(0x", listing)
    return {name: Path(path).resolve() for name, path in found if not SYSTEM.fullmatch(Path(name).name)}


def bundle(tree: Path, folder: Path) -> None:
    """Copies into `folder` what the tree's binaries take from elsewhere, and has all of them look there."""

    def outside() -> dict[str, Path]:
        needed = needed_by(binaries_in(tree))
        return {name: path for name, path in needed.items() if not path.is_relative_to(tree.resolve())}

    folder.mkdir(exist_ok=True)
    for name, path in outside().items():
        shutil.copy(path, folder / name)
    for binary in binaries_in(tree):
        # Unlike RUNPATH, RPATH comes before LD_LIBRARY_PATH, so the folders of other programs cannot get in.
        path = Path("$ORIGIN", os.path.relpath(folder, binary.parent))
        subprocess.run(["patchelf", "--force-rpath", "--set-rpath", path, binary], check=True)
    if left := outside():
        raise SystemExit(f"gemlet: these are still taken from the system: {', '.join(left)}")
