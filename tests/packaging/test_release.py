"""The files that scripts/release makes work with nothing of the system's but its C and C++ libraries."""

import os
import platform
import re
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.packaging.steps import NVCC, ROOT, ask_through_the_example, run
from tools import skips
from tools.fixtures.media import write_wav
from tools.release import libraries, notices

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("away_from_the_checkout")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    if sys.platform != "linux" or platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
        pytest.skip("releases are made on Debian 12")
    if not shutil.which("micromamba") and "VULKAN_SDK" not in os.environ:
        pytest.skip("needs micromamba or a Vulkan SDK")
    folder = tmp_path_factory.mktemp("release")
    # The oldest card's compiler refuses the most. Each further one would take as long again.
    run(ROOT / "scripts/release", "--out", folder, "--cuda", "80-real" if NVCC else "")
    return folder


@pytest.fixture(scope="module")
def tarball(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tar ball")
    run("tar", "-xzf", *files.glob("*.tar.gz"), "-C", folder)
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def wheel(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", *files.glob("gemlet-*-cp311-abi3-manylinux_2_36_*.whl"))
    return folder


@pytest.mark.parametrize("kind", ["tarball", "wheel"])
def test_text_pictures_and_sound_load_no_library_of_the_system(request, kind, tmp_path):
    prefix = request.getfixturevalue(kind)
    program = next(path for path in prefix.rglob("bin/gemlet") if libraries.is_elf(path))
    Image.open("red.png").save("red.avif")
    media = ["--image", "red.png", "--image", "red.avif", "--audio", write_wav(tmp_path / "sound.wav")]
    env = os.environ | {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(tmp_path / "loaded"), "CUDA_VISIBLE_DEVICES": ""}
    assert run(prefix / "bin/gemlet", "run", "-m", "demo", "Repeat: a release") == "a release\n"
    run(program, "run", "-m", "demo", "--device", "cpu", *media, "What is this?", env=env)

    log = "".join(path.read_text() for path in tmp_path.glob("loaded.*"))
    loaded = {Path(name).resolve() for name in re.findall(r"calling init: (.+)", log)}
    assert "vips-heif.so" in {path.name for path in loaded}
    outside = [path.name for path in loaded if not path.is_relative_to(prefix)]
    assert all(map(libraries.SYSTEM.fullmatch, outside)), outside


def test_the_wheel_runs_the_tour(wheel):
    assert run(wheel / "bin/python", ROOT / "examples/tour.py").startswith("hello world\none piece at a time\n")


def test_the_tarball_holds_the_library(tarball):
    assert ask_through_the_example(f"-DCMAKE_PREFIX_PATH={tarball}") == "from a library\n"


@pytest.mark.parametrize("kind", ["tarball", "wheel"])
def test_the_shaders_on_cooperative_matrices_are_there(request, kind):
    program = next(path for path in request.getfixturevalue(kind).rglob("bin/gemlet") if libraries.is_elf(path))
    assert b"SPV_KHR_cooperative_matrix" in program.read_bytes()


@pytest.mark.skipif(not NVCC, reason="needs nvcc")
def test_the_cuda_back_end_is_there_and_says_why_it_cannot_run(tarball, tmp_path):
    env = os.environ | skips.report_variables(tmp_path) | {"GEMLET_BINARY": str(tarball / "bin/gemlet")}
    run(sys.executable, "-m", "pytest", "tests/backend/test_devices.py", cwd=ROOT, env=env)
    assert "no CUDA back end" not in "".join(skips.complaints(tmp_path))


def test_every_library_has_its_notice(files, tarball, wheel):
    sources = next(files.glob("*-sources.txt")).read_text()
    assert "poppler=" in sources and "curl=" not in sources
    for prefix in [tarball, wheel]:
        (notice,) = prefix.rglob("share/doc/gemlet/NOTICE")
        listed = re.findall(r"^(\S+) +\S+ +(?:permissive|weak-copyleft|gpl)$", notice.read_text(), re.MULTILINE)
        assert {"boost1.74", "curl", "glib2.0", "icu", "libheif", "poppler", "vips"} <= set(listed)
        assert {"highlight.js", "node-katex", "node-marked"} <= set(listed)
        assert all((notice.parent / f"notices/{name}.txt").stat().st_size > 0 for name in listed)


@pytest.mark.parametrize(("source", "message"), [("poppler", "only the decoder"), ("new", "read the licence of new")])
def test_a_licence_that_does_not_fit_stops_a_release(source, message):
    with pytest.raises(SystemExit, match=message):
        notices.check({notices.Package(source, "1", "lib")}, set())


def test_the_debian_package(files, tmp_path):
    (package,) = files.glob("gemlet_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    needed = ["curl4", "edit2", "fmt", "icu", "poppler-glib", "simdjson", "sndfile", "soxr", "stdc++", "vips"]
    assert [name for name in needed if f"lib{name}" not in depends] == []
    run("apt-get", "install", "--simulate", package)

    run("dpkg-deb", "--extract", package, "root")
    assert Path("root/usr/share/doc/gemlet/notices/boost1.74.txt").is_file()
    assert Path("root/usr/lib/systemd/system/gemlet.service").is_file() and Path("root/etc/gemlet/serve.toml").is_file()
    assert run("root/usr/bin/gemlet", "run", "-m", "demo", "Repeat: from a package") == "from a package\n"
    run("root/usr/bin/gemlet", "run", "-m", "demo", "--image", "red.png", "What is this?")
    assert ask_through_the_example(f"-DCMAKE_PREFIX_PATH={tmp_path}/root/usr") == "from a library\n"
    for header in Path("root/usr/include/gemlet").iterdir():
        included = [line.split()[1] for line in header.read_text().splitlines() if line.startswith("#include")]
        assert all(name.startswith('"gemlet/') or name[1:-1].isidentifier() for name in included), header
