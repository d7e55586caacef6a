"""./gemlet ends with a working program whatever NVIDIA's tools do. They are stand-ins, and the project is one file."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.packaging.steps import NVCC, ROOT

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(small CXX)
include(cmake/Cuda.cmake)
if(GEMLET_HAS_CUDA)
  add_library(gemlet_cuda STATIC kernels.cu)
  link_libraries(gemlet_cuda)
  set(answer "CUDA for ${CMAKE_CUDA_ARCHITECTURES}")
else()
  set(answer "CPU: ${GEMLET_NO_CUDA_REASON}")
endif()
file(CONFIGURE OUTPUT main.cpp CONTENT [[
  extern "C" int puts(const char*);
  int main() { puts(R"(@answer@)"); }]] @ONLY)
add_executable(gemlet ${PROJECT_BINARY_DIR}/main.cpp)
"""
MISMATCH = "echo 'Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 580.105'; exit 18"
NEWER_GLIBC = "echo 'mathcalls.h(79): error: exception specification is incompatible with that of \"cospi\"'; exit 2"


class Machine:
    def __init__(self, folder):
        self.checkout, self.programs = folder / "checkout", folder / "bin"
        for name in ["cmake", "scripts"]:
            shutil.copytree(ROOT / name, self.checkout / name)
        for name in ["gemlet", "CMakePresets.json"]:
            shutil.copy(ROOT / name, self.checkout)
        (self.checkout / "CMakeLists.txt").write_text(PROJECT)
        (self.checkout / "kernels.cu").write_text("__global__ void kernel() {}")
        self.programs.mkdir()
        for directory in filter(Path.is_dir, map(Path, os.get_exec_path())):
            for program in directory.iterdir():
                link = self.programs / program.name
                if program.name not in ["nvcc", "nvidia-smi"] and not link.is_symlink():
                    link.symlink_to(program)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("CUDA")}
        self.env |= {"PATH": str(self.programs), "CUDA_PATH": str(folder / "no toolkit"), "GEMLET_NO_INSTALL": "1"}

    def install(self, **scripts):
        for name, script in scripts.items():
            path = self.programs / name.replace("_", "-")
            path.write_text(f"#!/bin/sh\n{script}\n")
            path.chmod(0o755)

    def run(self):
        """The program's answer, and what the build said."""
        result = subprocess.run([self.checkout / "gemlet"], env=self.env, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip(), result.stderr


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("programs", "reason"),
    [
        ({"nvidia_smi": "echo 8.9"}, "no nvcc was found"),
        ({"nvidia_smi": "echo 7.5"}, "compute capability 8.0 or more, and nvidia-smi gave '7.5'"),
        ({"nvidia_smi": MISMATCH}, "Driver/library version mismatch"),
        ({"nvidia_smi": "echo 8.9", "nvcc": NEWER_GLIBC}, 'incompatible with that of "cospi"'),
    ],
    ids=["no toolkit", "old card", "not restarted", "newer glibc"],
)
def test_the_cpu_build_is_made_and_the_reason_shown(machine, programs, reason):
    machine.install(**programs)
    answer, said = machine.run()
    assert answer.startswith("CPU: ") and reason in answer and reason in said
    assert machine.run() == (answer, "")


def test_a_compiler_that_only_passes_the_trial_leaves_a_cpu_build(machine):
    machine.install(nvidia_smi="echo 8.9", nvcc='case "$*" in *cuda_trial*) ;; *) exit 1 ;; esac')
    answer, _ = machine.run()
    assert answer.startswith("CPU: nvcc failed")
    assert machine.run() == (answer, "")


@pytest.mark.skipif(not NVCC, reason="needs nvcc")
@pytest.mark.slow
def test_each_change_to_the_machine_is_followed(machine):
    assert machine.run()[0].startswith("CPU: no NVIDIA driver")
    machine.install(nvidia_smi="echo 12.0; echo 8.6; echo 6.1")
    assert machine.run()[0].startswith("CPU: no nvcc")

    refusal = "echo \"nvcc fatal   : Unsupported gpu architecture 'compute_120'\"; exit 1"
    machine.install(nvcc=f'case "$*" in *compute_120*) {refusal} ;; *cuda_trial*) exit ;; esac; exec {NVCC} "$@"')
    answer, said = machine.run()
    assert answer == "CUDA for 90-virtual;86" and "does not know sm_120" in said

    machine.install(nvidia_smi=MISMATCH)
    assert machine.run()[0].startswith("CPU: nvidia-smi failed")

    machine.install(nvidia_smi="echo 9.0")
    machine.env["CUDA_PATH"] = str(Path(NVCC).parents[1])
    assert machine.run()[0] == "CUDA for 90"

    (machine.checkout / "kernels.cu").write_text("#error too new for this nvcc")
    answer, said = machine.run()
    assert answer.startswith("CPU: nvcc failed") and "too new for this nvcc" in said


def test_cuda_on_request_does_not_fall_back(machine):
    machine.install(nvcc=NEWER_GLIBC)
    command = ["cmake", "--preset", "release", "-DGEMLET_CUDA=ON"]
    result = subprocess.run(command, cwd=machine.checkout, env=machine.env, capture_output=True, text=True, check=False)
    assert result.returncode != 0 and "cospi" in result.stderr
