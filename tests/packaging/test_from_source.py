"""Each way of building gemlet from a repository answers a question, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.packaging.steps import ROOT, ask_through_the_example, run
from tests.support.manual import readme_commands, shell

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("away_from_the_checkout")]

# This build is about where things go. Unoptimised, and with one set of kernels, it takes a fifth of the time.
QUICK = [
    "-DGEMLET_AVX512=OFF",
    "-DGEMLET_CUDA=OFF",
    "-DGEMLET_VULKAN=OFF",
    "-DCMAKE_CXX_FLAGS_RELEASE=-O0",
    "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0",
]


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


def test_fetch_content(repository):
    flags = [f"-DGEMLET_REPOSITORY={repository}", "-DCMAKE_DISABLE_FIND_PACKAGE_gemlet=ON", *QUICK]
    assert ask_through_the_example(*flags) == "from a library\n"


def test_pip_from_git_and_from_a_wheel(repository, tmp_path):
    # pip keeps the wheel of a URL that names a commit, so the two share one build.
    url = f"git+{repository.as_uri()}@{run('git', '-C', repository, 'rev-parse', 'HEAD').strip()}"
    # With the folder and the compiler's name of the checkout's own build, ccache has nearly all of it.
    settings = {"CXX": "c++", "SKBUILD_BUILD_DIR": "build", "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count())}
    environment = os.environ | settings | {"PIP_CACHE_DIR": str(tmp_path / "cache")}
    for name in ("from_git", "from_wheel"):
        run(sys.executable, "-m", "venv", name)
    [install] = re.findall(r"`(pip install .*?)`", (ROOT / "README.md").read_text())
    shell(f"from_git/bin/{install.replace('git+URL', url)}", env=environment)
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


def test_the_readmes_first_commands_clone_build_and_answer(repository):
    clone, first, *_ = readme_commands("Install")
    assert shell(f"{clone.replace('URL', repository.as_uri())}\n{first}") == "hello\n"


def test_missing_libraries_are_named_by_their_packages(tmp_path):
    nothing_installed = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    command = ["cmake", "-S", ROOT, "-B", "build", "-G", "Ninja", *nothing_installed]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode != 0
    assert (
        "brew install" if sys.platform == "darwin" else "apt install libcurl4-openssl-dev libeigen3-dev libfmt-dev"
    ) in result.stderr
