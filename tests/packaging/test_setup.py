"""The scripts ask each system for packages that it has. Every package manager here is a stand-in."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.browser import Browser, find_browser

ROOT = Path(__file__).resolve().parents[2]
DEBIAN = 'PRETTY_NAME="Debian GNU/Linux 12 (bookworm)"\nID=debian\n'
UBUNTU = 'NAME="Ubuntu"\nID=ubuntu\nID_LIKE=debian\n'
MINT = 'ID=linuxmint\nID_LIKE="ubuntu debian"\n'
ASKS_FOR_THE_SNAP = "echo 'This command requires the chromium snap to be installed.' >&2; exit 1"

# Each of these was looked up in Homebrew/homebrew-core. Do the same before adding one.
FORMULAE = {
    *["boost", "ccache", "cli11", "cmake", "curl", "eigen", "ffmpeg", "fmt", "googletest", "icu4c", "libedit"],
    *["libsndfile", "libsoxr", "libtiff", "llvm", "ninja", "nlohmann-json", "node", "openssl@3", "pkgconf", "poppler"],
    *["python@3.13", "shellcheck", "simde", "simdjson", "tomlplusplus", "utf8proc", "vips", "xxhash", "zlib"],
    *["fish", "libcsv", "molten-vk", "shaderc", "spirv-cross", "vulkan-headers", "vulkan-loader"],
    "vulkan-validationlayers",
}


class System:
    """Its PATH holds a few plain tools, and the stand-ins, which note how they were called."""

    def __init__(self, folder):
        self.folder, self.programs, self.log = folder, folder / "bin", folder / "calls"
        self.programs.mkdir()
        for name in ["bash", "echo", "env", "grep", "ls", "sed", "xargs"]:
            (self.programs / name).symlink_to(shutil.which(name))

    def has(self, name, script=""):
        (self.programs / name).write_text(f'#!/bin/sh\necho {name} "$@" >>"{self.log}"\n{script}\n')
        (self.programs / name).chmod(0o755)
        return str(self.programs / name)

    def is_linux(self, release, user=0):
        (self.folder / "os-release").write_text(release)
        self.has("uname", "echo Linux")
        self.has("id", f"echo {user}")
        self.has("sudo", 'exec "$@"')
        self.has("dpkg-query", "exit 1")
        self.has("apt-get")

    def is_mac(self):
        self.has("uname", "echo Darwin")
        self.has("brew", f'[ "$1" != --prefix ] || echo "{self.folder}"')

    def install(self, groups):
        """Returns what the user is told."""
        self.log.write_text("")
        script = f'set -euo pipefail; source "$0"; os_release=os-release; install_packages {groups}'
        command = ["bash", "-c", script, ROOT / "scripts/common.sh"]
        env = {"PATH": str(self.programs)}
        result = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stderr

    def asked_of(self, manager):
        calls = re.findall(rf"^{manager} install (.*)", self.log.read_text(), re.MULTILINE)
        return {word for call in calls for word in call.split() if not word.startswith("-")}


@pytest.fixture
def system(tmp_path):
    return System(tmp_path)


def test_debian_has_chromium_from_apt(system):
    system.is_linux(DEBIAN)
    system.has("snap")
    system.install("build test slow")
    assert {"chromium", "chromium-driver"} <= system.asked_of("apt-get")
    assert not system.asked_of("snap")


@pytest.mark.parametrize("release", [UBUNTU, MINT])
def test_ubuntu_has_chromium_as_a_snap(system, release):
    system.is_linux(release, user=1000)
    system.has("snap")
    system.has("chromedriver", ASKS_FOR_THE_SNAP)
    assert "skipped" not in system.install("build test slow")
    assert {"g++", "qemu-user"} <= system.asked_of("apt-get")
    assert not [name for name in system.asked_of("apt-get") if "chrom" in name]
    assert system.asked_of("sudo snap") == {"chromium"}


def test_the_quick_tests_need_no_snap(system):
    system.is_linux(UBUNTU)
    system.has("snap")
    system.install("build test")
    assert not system.asked_of("snap")


@pytest.mark.parametrize("driver", ["chromium.chromedriver", "chromedriver"])
def test_a_working_driver_is_enough(system, driver):
    system.is_linux(UBUNTU)
    system.has("snap")
    system.has(driver)
    system.install("slow")
    assert not system.asked_of("snap")


@pytest.mark.parametrize("snap", [None, "echo 'error: cannot communicate with server' >&2; exit 1"])
def test_without_snaps_the_other_tests_still_run(system, snap):
    system.is_linux(UBUNTU)
    if snap:
        system.has("snap", snap)
    assert "The chat page's tests will be skipped" in system.install("build test slow")


def test_the_browser_is_one_that_runs(system, monkeypatch):
    monkeypatch.setenv("PATH", str(system.programs))
    system.has("chromium-browser", ASKS_FOR_THE_SNAP)
    system.has("chromedriver", ASKS_FOR_THE_SNAP)
    assert find_browser() is None
    driver = system.has("chromedriver")
    assert find_browser() is None
    chrome = system.has("google-chrome")
    assert find_browser() == Browser(driver, chrome)
    snap = system.has("chromium.chromedriver")
    assert find_browser() == Browser(snap, binary="")


def test_homebrew_is_asked_only_for_what_it_has(system):
    system.is_mac()
    system.install("build test slow lint")
    assert {"cmake", "googletest"} <= system.asked_of("brew") <= FORMULAE

    advised = re.findall(r"gemlet_needs\(\S+ \S+ (\S+)\)", (ROOT / "cmake/Dependencies.cmake").read_text())
    assert {"fmt"} <= set(advised) <= FORMULAE


def test_homebrew_is_asked_only_once(system):
    system.is_mac()
    system.install("build")
    for name in system.asked_of("brew"):
        (system.folder / "opt" / name).mkdir(parents=True)
    system.install("build")
    assert not system.asked_of("brew")
