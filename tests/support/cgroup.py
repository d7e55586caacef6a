"""A memory cgroup, in which going past the limit gets a process killed."""

import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest


class Cgroup:
    def __init__(self, folder, is_v1):
        self.folder, self.is_v1 = folder, is_v1
        self.prefix = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(folder / "cgroup.procs")]  # For a command.

    @property
    def kills(self):
        events = self.folder / ("memory.oom_control" if self.is_v1 else "memory.events")
        return int(re.search(r"oom_kill (\d+)", events.read_text())[1])


@contextmanager
def memory_cgroup(mib) -> Iterator[Cgroup]:
    """It has no swap. The test is skipped where none can be made."""
    try:
        own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
        is_v1 = "memory" in own
        parent = Path("/sys/fs/cgroup/memory", own["memory"].lstrip("/")) if is_v1 else Path("/sys/fs/cgroup")
        if not (parent / "cgroup.procs").exists():  # A container sees its own group as the root.
            parent = Path("/sys/fs/cgroup/memory")
        folder = parent / f"gemlet-test-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        folder.mkdir()
    except OSError:
        pytest.skip("needs root and a memory cgroup")
    try:
        limit = folder / ("memory.limit_in_bytes" if is_v1 else "memory.max")
        if not limit.exists():
            pytest.skip("needs root and a memory cgroup")
        limit.write_text(str(mib << 20))
        if (swap := folder / ("memory.swappiness" if is_v1 else "memory.swap.max")).exists():
            swap.write_text("0")
        yield Cgroup(folder, is_v1)
    finally:
        deadline = time.monotonic() + 30
        while (folder / "cgroup.procs").read_text() and time.monotonic() < deadline:  # A decoder may still be leaving.
            time.sleep(0.02)
        folder.rmdir()
