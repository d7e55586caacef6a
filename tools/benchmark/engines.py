"""How to ask each engine for its speed, in tokens a second."""

import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


@dataclass(frozen=True)
class Workload:
    threads: int
    prefill: int
    decode: int
    depth: int = 0


@dataclass(frozen=True)
class Speed:
    prefill: float
    decode: float


def run(command: Sequence[object], folder: str | None = None) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    result = subprocess.run(
        words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(words)[:300]} ended with status {result.returncode}:\n{result.stderr[-1000:]}")
    return result


def gemlet_stats(
    binary: Path, model: Path, work: Workload, *flags: object, prefix: Sequence[str] = ()
) -> dict[str, Any]:
    lengths = ["--prefill", work.prefill, "--decode", work.decode, "--depth", work.depth]
    machine = ["--device", "cpu", "--draft", "off", "--threads", work.threads]
    stats: dict[str, Any] = json.loads(
        run([*prefix, binary, "bench", "-m", model, "--json", *machine, *lengths, *flags]).stdout
    )
    return stats


@dataclass(frozen=True)
class Peer:
    """A native build of llama.cpp or of its fork ik_llama.cpp, each with its fastest flags."""

    name: str
    folder: Path  # Of its programs.
    is_ik: bool

    def bench(self, model: Path, work: Workload) -> Speed:
        if not self.is_ik:
            return Speed(
                self._bench(model, work, "-p", work.prefill, "-n", 0) if work.prefill else 0,
                self._bench(model, work, "-p", 0, "-n", work.decode, "-d", work.depth) if work.decode else 0,
            )
        decode = ["-n", 0, "-gp", f"{work.depth},{work.decode}"] if work.depth else ["-n", work.decode]
        return Speed(
            self._bench(model, work, "-p", work.prefill, "-n", 0) if work.prefill else 0,
            self._bench(model, work, "-p", 0, *decode) if work.decode else 0,
        )

    def _bench(self, model: Path, work: Workload, *test: object) -> float:
        flags = ["-fa", 1, "-rtr", 1] if self.is_ik else []
        output = run(
            [self.folder / "llama-bench", "-m", model, "-t", work.threads, "-r", 1, "-o", "json", *flags, *test]
        ).stdout
        return float(re.findall(r'"avg_ts": ([\d.]+)', output)[-1])

    def complete(self, model: Path, work: Workload, context: int, prefix: Sequence[str]) -> Speed:
        """One cold completion with the weights left mapped, which is how the peers run a model larger than memory."""
        if self.is_ik:
            program = [self.folder / "llama-cli", "--defer-experts", "--prefetch-experts"]
        else:
            program = [self.folder / "llama-completion", "--no-repack", "-no-cnv", "--fit", "off"]
        prompt = " ".join(
            chr(97 + i % 26) + chr(97 + i * 7 % 23) for i in range(work.prefill)
        )  # A token for each word.
        flags = ["-t", work.threads, "-c", context, "-n", work.decode + 1, "--ignore-eos", "--no-warmup", "--seed", 1]
        with TemporaryDirectory() as folder:  # ik leaves a log where it runs.
            result = run([*prefix, *program, "-m", model.absolute(), *flags, "-p", prompt], folder)
        prefill, decode = re.findall(r"eval time.*?([\d.]+) tokens per second", result.stdout + result.stderr)[-2:]
        return Speed(float(prefill), float(decode))
