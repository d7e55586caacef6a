"""Each way of getting gemlet answers a question, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

pytestmark = pytest.mark.slow
ROOT = Path(__file__).resolve().parents[2]

# These builds are about where things go. Unoptimised, and with one set of kernels, they take a fifth of the time.
QUICK = [
    "-DGEMLET_AVX512=OFF",
    "-DGEMLET_CUDA=OFF",
    "-DCMAKE_CXX_FLAGS_RELEASE=-O0",
    "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0",
]


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


@pytest.fixture(autouse=True)
def away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (64, 64), "red").save("red.png")


@pytest.fixture
def repository(tmp_path):
    """The working tree, committed."""
    folder = tmp_path / "repository"
    names = run("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    for name in filter(lambda name: (ROOT / name).is_file(), names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "init", "-b", "main")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "-m", "Snapshot")
    return folder


def ask_through_the_example(*flags):
    shutil.copytree(ROOT / "examples" / "cpp", "example")
    run("cmake", "-S", "example", "-B", "example/build", "-G", "Ninja", *flags)
    run("cmake", "--build", "example/build", "--parallel", os.cpu_count())
    return run("example/build/ask", "demo", "Repeat: from a library")


def test_the_debian_package(gemlet, tmp_path):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("needs Debian's packaging tools")
    run("cpack", "--config", gemlet.path.parent / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("gemlet_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    libraries = ["curl4", "edit2", "fmt", "icu", "poppler-glib", "simdjson", "sndfile", "soxr", "stdc++", "vips"]
    assert [name for name in libraries if f"lib{name}" not in depends] == []
    run("apt-get", "install", "--simulate", package)

    run("dpkg-deb", "--extract", package, "root")
    assert run("root/usr/bin/gemlet", "run", "-m", "demo", "Repeat: from a package") == "from a package\n"
    run("root/usr/bin/gemlet", "run", "-m", "demo", "--image", "red.png", "What is this?")
    assert ask_through_the_example(f"-DCMAKE_PREFIX_PATH={tmp_path}/root/usr") == "from a library\n"
    for header in Path("root/usr/include/gemlet").iterdir():
        included = [line.split()[1] for line in header.read_text().splitlines() if line.startswith("#include")]
        assert all(name.startswith('"gemlet/') or name[1:-1].isidentifier() for name in included), header


def test_fetch_content(repository):
    flags = [f"-DGEMLET_REPOSITORY={repository}", "-DCMAKE_DISABLE_FIND_PACKAGE_gemlet=ON", *QUICK]
    assert ask_through_the_example(*flags) == "from a library\n"


def test_pip_from_git_and_from_a_wheel(repository, tmp_path):
    # pip keeps the wheel of a URL that names a commit, so the two share one build.
    url = f"git+{repository.as_uri()}@{run('git', '-C', repository, 'rev-parse', 'HEAD').strip()}"
    settings = {"CMAKE_ARGS": " ".join(QUICK), "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count())}
    environment = os.environ | settings | {"PIP_CACHE_DIR": str(tmp_path / "cache")}
    for name in ("from_git", "from_wheel"):
        run(sys.executable, "-m", "venv", name)
    run("from_git/bin/pip", "install", url, env=environment)
    run("from_git/bin/pip", "wheel", "--no-deps", "--wheel-dir", "dist", url, env=environment)
    shutil.rmtree(repository)
    run("from_wheel/bin/pip", "install", *Path("dist").glob("gemlet-*.whl"), env=environment)

    script = "import gemlet; print(gemlet.Model('demo').generate('Repeat: from python', max_tokens=30).text)"
    looking = "import gemlet; gemlet.Model('demo').generate([gemlet.Image('red.png')], max_tokens=1)"
    for name in ("from_git", "from_wheel"):
        assert run(f"{name}/bin/python", "-c", script) == "from python\n"
        assert run(f"{name}/bin/gemlet", "run", "-m", "demo", "Repeat: from pip") == "from pip\n"
        run(f"{name}/bin/python", "-c", looking)
        assert list(Path(name).glob("lib/*/site-packages/gemlet/py.typed"))


def test_missing_libraries_are_named_by_their_packages(tmp_path):
    nothing_installed = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    command = ["cmake", "-S", ROOT, "-B", "build", "-G", "Ninja", *nothing_installed]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode != 0
    assert (
        "brew install" if sys.platform == "darwin" else "apt install libcurl4-openssl-dev libfmt-dev"
    ) in result.stderr
