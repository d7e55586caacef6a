"""The limits of this machine, and ways to run a program under less."""

import ctypes
import mmap
import os
import platform
import random
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

MIB = 1 << 20
GIB = 1 << 30


def processor_name() -> str:
    fields = dict(line.split("\t: ", 1) for line in Path("/proc/cpuinfo").read_text().splitlines() if "\t: " in line)
    found = {key.strip(): value for key, value in fields.items()}
    if "CPU part" in found:  # Arm gives only numbers.
        return f"Arm (implementer {found.get('CPU implementer')}, part {found['CPU part']})"
    return f"{found.get('model name', 'unknown')} (family {found.get('cpu family')}, model {found.get('model')})"


def model_files(model: Path) -> list[Path]:
    return [model] if model.is_file() else [path for path in model.rglob("*") if path.is_file()]


def in_parallel(threads: int, work: Callable[[int], object]) -> float:
    """The seconds that `work(thread)` takes on all threads."""
    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        list(pool.map(work, range(threads)))
        return time.perf_counter() - start


def memory_speed(threads: int) -> float:
    """Bytes a second that the threads read together from an array far larger than any cache."""
    parts = np.array_split(np.ones(GIB // 4, np.int32), threads)
    return GIB / min(in_parallel(threads, lambda thread: parts[thread].max()) for _ in range(5))


@cache
def int8_loop() -> Callable[[int], int]:
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    with TemporaryDirectory() as folder:
        library = Path(folder, "int8_limit.so")
        source = Path(__file__).with_name("int8_limit.cpp")
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        subprocess.run([*compiler, "-O2", native, "-shared", "-fPIC", "-o", library, source], check=True)
        loop = ctypes.CDLL(str(library)).multiply_bytes
    loop.argtypes, loop.restype = [ctypes.c_int64], ctypes.c_int64
    return loop


def int8_speed(threads: int) -> float:
    """Operations a second that the threads do together on bytes in registers. A multiply-add is two."""
    loop, rounds = int8_loop(), 20_000_000
    return threads * rounds * loop(1) / min(in_parallel(threads, lambda _: loop(rounds)) for _ in range(5))


def drive_speed(model: Path) -> float:
    """Bytes a second of direct reads from random places in a model: 4 MiB each, 16 at a time."""
    path = max(model_files(model), key=lambda file: file.stat().st_size)
    threads, reads_each, places = 16, 48, path.stat().st_size // (4 * MIB)
    buffers = [mmap.mmap(-1, 4 * MIB, flags=mmap.MAP_PRIVATE) for _ in range(threads)]
    for buffer in buffers:  # Huge pages give the drive its best speed.
        buffer.madvise(mmap.MADV_HUGEPAGE)
        buffer.write(bytes(4 * MIB))
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)

    def read(thread: int) -> None:
        for _ in range(reads_each):
            os.preadv(descriptor, [buffers[thread]], random.randrange(places) * 4 * MIB)

    try:
        return threads * reads_each * 4 * MIB / in_parallel(threads, read)
    finally:
        os.close(descriptor)


def warm(model: Path) -> None:
    """Brings a model into the page cache."""
    buffer = bytearray(16 * MIB)
    for path in model_files(model):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def evict(model: Path) -> None:
    """Takes a model out of the page cache."""
    for path in model_files(model):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def memory_limit(size: int) -> Iterator[list[str]]:
    """Gives the words that, put before a command, run it in a cgroup of this size with no swap. Needs root."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" not in groups:  # Under cgroup v2 the hierarchy is systemd's to change.
        yield ["systemd-run", "--quiet", "--scope", "-p", f"MemoryMax={size}", "-p", "MemorySwapMax=0"]
        return
    folder = Path("/sys/fs/cgroup/memory", groups["memory"].lstrip("/"), f"gemlet-benchmark-{os.getpid()}")
    folder.mkdir()
    try:
        (folder / "memory.limit_in_bytes").write_text(str(size))
        (folder / "memory.swappiness").write_text("0")
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(folder / "cgroup.procs")]
    finally:
        folder.rmdir()
