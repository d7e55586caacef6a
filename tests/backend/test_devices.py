"""How a device is chosen, and what the user hears when a GPU cannot be used."""

import os
import subprocess
from pathlib import Path

import pytest

PROMPT = ["--ids", "2,400,500,600,700,800,900,1000,450,550", "--max-tokens", 16, "--ignore-eos", "--temperature", 0]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def run(gemlet, tiny):
    return lambda *flags, **options: gemlet("run", "-m", tiny("moe", gguf="Q4_0"), *PROMPT, *flags, **options)


@pytest.fixture
def cuda_build(run):
    if "no CUDA back end" in run("--device", "cuda", env=NO_GPU).stderr:
        pytest.skip("this build has no CUDA back end")


@pytest.fixture
def gpu(run):
    if "cannot use --device cuda" in (refusal := run("--device", "cuda").stderr):
        pytest.skip(refusal)


def test_cuda_never_falls_back(run):
    result = run("--device", "cuda", env=NO_GPU)
    assert (result.returncode, result.stdout) == (1, "")
    assert "cannot use --device cuda" in result.stderr


@pytest.mark.usefixtures("cuda_build")
def test_auto_says_why_it_falls_back_only_to_the_owner_of_a_card(run):
    result = run(env=NO_GPU)
    assert result.stdout == run("--device", "cpu").stdout
    has_card = "PCI_ID=10DE" in "".join(path.read_text() for path in Path("/sys/bus/pci/devices").glob("*/uevent"))
    assert ("running on the CPU, as" in result.stderr) == (has_card or Path("/dev/nvidiactl").exists())
    assert "NVIDIA driver" in run("--device", "cuda", env=NO_GPU).stderr


@pytest.mark.usefixtures("cuda_build")
def test_an_old_driver_is_named(run, tmp_path):
    source = "int cuDriverGetVersion(int* version) { *version = 11040; return 0; } int cuInit(int flags) { return 0; }"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so.1"], input=source, text=True, check=True)
    result = run("--device", "cuda", env={"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"})
    assert result.returncode == 1
    assert "supports CUDA 11.4" in result.stderr
    assert "update the driver" in result.stderr


@pytest.mark.usefixtures("gpu")
def test_auto_takes_the_gpu_unless_an_instruction_set_is_named(run):
    assert '"cuda"' in run("--json").stdout
    assert '"cpu"' in run("--json", "--isa", "plain").stdout


@pytest.mark.usefixtures("gpu")
def test_too_little_gpu_memory_names_a_budget_that_works(run):
    result = run("--gpu-memory", "64M")
    assert result.returncode == 1
    least = result.stderr.partition("(--gpu-memory ")[2].partition(")")[0]
    assert run("--gpu-memory", least).returncode == 0


@pytest.mark.usefixtures("gpu")
def test_experts_that_the_host_cannot_hold_come_from_disk(run):
    result = run("--device", "cuda", "--expert-slots", 20, "--memory", "1G")
    assert (result.returncode, result.stdout) == (0, run("--device", "cuda").stdout)
