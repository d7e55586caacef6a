"""Makes a tarball, a wheel and a Debian package, on Debian 12. Run it through scripts/release; see docs/install.md."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path

import certifi

from tools.release import libraries, notices

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build-release"
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
# A card runs the code of an older one of the same major version. Any other card compiles the PTX of sm_90.
ARCHITECTURES = "80-real;86-real;90;100-real;120-real"


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True)


def module(name: str, *arguments: object) -> None:
    run(sys.executable, "-m", name, *arguments)


def only(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


def build(work: Path, architectures: str) -> Path:
    """Builds everything once, and returns a wheel that still needs the system's libraries."""
    sdk = Path(os.environ["VULKAN_SDK"])
    settings = {
        "build-dir": BUILD,
        "build.targets": "all",
        "wheel.py-api": "cp311",
        "cmake.define.CMAKE_INSTALL_LIBDIR": "lib",
        "cmake.define.GEMLET_VULKAN": "MATRICES",
        "cmake.define.GEMLET_GLSLC": sdk / "bin/glslc",
        "cmake.define.GEMLET_VULKAN_HEADERS": sdk / "include",
        "cmake.define.GEMLET_CUDA": "ON" if architectures else "OFF",
        "cmake.define.CMAKE_CUDA_ARCHITECTURES": architectures,
    }
    os.environ.setdefault("CXX", "c++")  # Python calls it g++, and ccache would not know the checkout's build again.
    flags = [f"--config-settings={name}={value}" for name, value in settings.items()]
    module("pip", "wheel", "--no-build-isolation", "--no-deps", "--wheel-dir", work / "built", *flags, ROOT)
    return only(work / "built", "*.whl")


def add_what_is_opened_later(prefix: Path) -> None:
    """libvips's reader of HEIC and AVIF, and Mozilla's certificate authorities for a system that has none."""
    heif = only(Path("/usr/lib", sysconfig.get_config_var("MULTIARCH")), "vips-modules-*/vips-heif.so")
    folder = prefix / "libexec/gemlet/vips" / heif.parent.relative_to("/usr/lib")  # Where VIPSHOME leads.
    folder.mkdir(parents=True)
    shutil.copy(heif, folder)
    shutil.copy(certifi.where(), prefix / "share/gemlet/cacert.pem")


def make_tarball(prefix: Path, out: Path) -> None:
    libraries.bundle(prefix, prefix / "lib/gemlet")
    archive = out / f"{prefix.name}.tar.gz"
    run("tar", "--owner=0", "--group=0", "--sort=name", "-czf", archive, "-C", prefix.parent, prefix.name)


def unpack(wheel: Path, folder: Path) -> Path:
    module("wheel", "unpack", "--dest", folder, wheel)
    return folder / f"gemlet-{VERSION}"


def make_wheel(built: Path, documents: Path, work: Path, out: Path) -> None:
    tree = unpack(built, work / "plain")
    add_what_is_opened_later(tree / "gemlet")
    shutil.copytree(documents, tree / "gemlet/share/doc/gemlet")
    # For every Python to take the one wheel, the part of nanobind that depends on the version is left to its package.
    metadata = only(tree, "*.dist-info/METADATA")
    field = "Requires-Dist: "
    metadata.write_text(metadata.read_text().replace(field, f"{field}nanobind-backend>=1.0\n{field}", 1))
    module("wheel", "pack", "--dest-dir", work / "plain", tree)

    # auditwheel renames the libraries, so that they cannot clash with others in Python's process.
    plain = only(work / "plain", "*.whl")
    module("auditwheel", "repair", "--zip-compression-level=0", "--wheel-dir", work / "repaired", plain)
    # It counts on the system for GLib and X11, which a server may lack. Only the decoder's process loads those.
    tree = unpack(only(work / "repaired", "*.whl"), work / "repaired")
    libraries.bundle(tree, tree / "gemlet.libs")
    module("wheel", "pack", "--dest-dir", work, tree)
    # Those may need a newer glibc than auditwheel saw a need for.
    tag = f"manylinux_{platform.libc_ver()[1].replace('.', '_')}_{platform.machine()}"
    module("wheel", "tags", "--remove", "--platform-tag", tag, only(work, "*.whl"))
    shutil.copy(only(work, "*.whl"), out)


def make_debian_package(documents: Path, work: Path, out: Path) -> None:
    added = f"CPACK_INSTALLED_DIRECTORIES={documents};usr/share/doc/gemlet"
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", work / "deb", "-D", added)
    shutil.copy(only(work / "deb", "*.deb"), out)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/release", description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="the folder for the files; by default dist")
    parser.add_argument(
        "--cuda", default=ARCHITECTURES, metavar="LIST", help="CMake's CUDA architectures, or '' for no CUDA back end"
    )
    options = parser.parse_args()
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
        sys.exit("gemlet: make releases on Debian 12, whose libraries were reviewed and run on every later system")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # For patchelf.
    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        built = build(work, options.cuda)
        prefix = work / f"gemlet-{VERSION}-linux-{platform.machine()}"
        run("cmake", "--install", BUILD, "--strip", "--prefix", prefix)
        add_what_is_opened_later(prefix)

        packages = notices.bundled_packages(prefix)
        notices.write(work / "bundled", packages, has_cuda=bool(options.cuda))
        notices.write(work / "compiled-in", [], has_cuda=bool(options.cuda))
        shutil.copytree(work / "bundled", prefix / "share/doc/gemlet", dirs_exist_ok=True)
        (out / f"{prefix.name}-sources.txt").write_text(notices.copyleft_sources(packages))

        make_tarball(prefix, out)
        make_wheel(built, work / "bundled", work, out)
        make_debian_package(work / "compiled-in", work, out)
    for path in sorted(out.iterdir()):
        print(f"{path.stat().st_size / 1e6:6.1f} MB  {path}")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"gemlet: {' '.join(map(str, error.cmd))} failed; the cause is above")
