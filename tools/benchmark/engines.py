"""How to ask each engine for its speed, in tokens a second."""

import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .machine import processor_name

LLAMA, IK = "llama.cpp", "ik_llama.cpp"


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


@cache
def describe_machine(binary: Path, model: Path, threads: int) -> str:
    """The processor, and the instruction set and threads that gemlet uses on it."""
    return f"{processor_name()}, {gemlet_stats(binary, model, Workload(threads, 0, 0))['kernels']}"


@dataclass(frozen=True)
class Peer:
    """A native build of llama.cpp or of its fork ik_llama.cpp, each with its fastest flags."""

    name: str
    folder: Path  # Of its programs.
    is_ik: bool

    def bench(self, model: Path, work: Workload, repeats: int) -> list[Speed]:
        """The speeds from one start of llama-bench, each of one phase. A context of `work.depth` is built once."""
        if not self.is_ik:
            flags = ["-p", work.prefill, "-n", work.decode, "-d", work.depth, "-r", repeats]
            flags += ["--no-warmup"] if work.prefill else []  # It would read the whole prompt; otherwise one token.
        elif work.depth:  # ik builds the context again for each repetition, so it gets one long one.
            flags = ["-p", 0, "-n", 0, "-gp", f"{work.depth},{work.decode * repeats}", "-r", 1]
        else:
            flags = ["-p", work.prefill, "-n", work.decode, "-r", repeats]
        flags += ["-fa", 1, "-rtr", 1] if self.is_ik else []
        program = self.folder / "llama-bench"
        output = run([program, "-m", model, "-t", work.threads, "-o", "json", *flags]).stdout

        # ik writes other things to stdout too, even between its tests.
        tests = re.findall(r'"n_gen": (\d+).*?"samples_ts": \[(.*?)\]', output, re.DOTALL)
        if len(tests) != bool(work.prefill) + bool(work.decode):
            raise RuntimeError(f"{program} did not report the tests that it was asked for:\n{output[-1000:]}")
        return [
            Speed(0, float(speed)) if int(generated) else Speed(float(speed), 0)
            for generated, speeds in tests
            for speed in speeds.split(",")
        ]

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
