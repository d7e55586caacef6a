"""What a user does to install gemlet, or to build against it."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def ask_through_the_example(*flags):
    shutil.copytree(ROOT / "examples" / "cpp", "example")
    run("cmake", "-S", "example", "-B", "example/build", "-G", "Ninja", *flags)
    run("cmake", "--build", "example/build", "--parallel", os.cpu_count())
    return run("example/build/ask", "demo", "Repeat: from a library")
