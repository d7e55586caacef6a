"""Where the name `demo` leads, and where it is offered."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)


def test_the_command_on_the_first_screen_of_the_readme_needs_no_download(gemlet):
    screen = (ROOT / "README.md").read_text().splitlines()[:25]
    program, *arguments = shlex.split(next(line for line in screen if "run -m demo" in line), comments=True)
    result = gemlet(*arguments)
    assert (program, result.returncode) == ("./gemlet", 0)
    assert result.stdout == arguments[-1].removeprefix("Repeat: ") + "\n"
    assert "toy" in result.stderr


def test_the_toy_is_offered_when_the_default_model_cannot_be_fetched(gemlet):
    result = gemlet("run", "Hello")
    assert result.returncode == 1
    assert "toy model that needs no download: -m demo" in result.stderr


def test_a_folder_that_happens_to_be_called_demo_does_not_hide_it(gemlet, tmp_path):
    (tmp_path / "demo").mkdir()
    assert gemlet.json("run", "-m", "demo", "Repeat: here")["text"] == "here"
    assert gemlet("run", "-m", "./demo", "Repeat: here").returncode == 1


def test_it_is_neither_fetched_nor_removed(gemlet):
    folder = ROOT / "models" / "demo"
    assert gemlet("pull", "demo", "--assistant").stdout.splitlines() == [str(folder), str(folder / "assistant")]
    removal = gemlet("rm", "demo")
    assert (removal.returncode, "comes with gemlet" in removal.stderr) == (2, True)
    assert (folder / "model.safetensors").is_file()
    assert "toy model comes with gemlet: -m demo" in gemlet("list").stderr


def test_an_installed_program_uses_its_own_copy_even_when_moved_and_linked_to(gemlet, tmp_path):
    subprocess.run(["cmake", "--install", gemlet.path.parent, "--prefix", tmp_path / "prefix"], check=True)
    moved = (tmp_path / "prefix").rename(tmp_path.resolve() / "moved")
    (tmp_path / "link").symlink_to(moved / "bin" / "gemlet")
    installed = type(gemlet)(tmp_path / "link")
    assert installed("pull", "demo").stdout == f"{moved}/share/gemlet/demo\n"
    assert installed.json("run", "-m", "demo", "Repeat: installed")["text"] == "installed"

    shutil.rmtree(moved / "share")
    lost = installed("run", "-m", "demo", "Hello")
    assert (lost.returncode, f"{moved}/share/gemlet/demo" in lost.stderr) == (1, True)
