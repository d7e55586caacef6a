"""Everything that needs a GPU: the op tests, parity with transformers and with the CPU, the sanitizer, and the speeds.

    python -m tools.gpu_check [--device vulkan] [--build FOLDER] [--models FOLDER] [--sizes e2b ...] [CHECK ...]

It goes on after a failure, and ends with a line for each check. See docs/cuda.md.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from tools import routing, skips
from tools.fixtures.cache import Cache
from tools.fixtures.compare import compare
from tools.fixtures.sizes import SIZES
from tools.fixtures.tensors import Array

ROOT = Path(__file__).resolve().parents[1]
KL_LIMIT, RELATIVE_LIMIT = 0.02, 0.06
BUDGET_MIB = 8192
CROWD = 128
SMALL_CARD = {"GEMLET_CUDA_SMALL_SHARED": "1"}


def succeeds(*command: object, **variables: str) -> bool:
    return subprocess.run(list(map(str, command)), cwd=ROOT, env=os.environ | variables, check=False).returncode == 0


def tests_pass(*command: object, **variables: str) -> bool:
    """Runs pytest or a GoogleTest program. Without a usable GPU their tests skip, which must not count as passing."""
    with tempfile.TemporaryDirectory() as folder:
        passed = succeeds(*command, **variables, **skips.report_variables(Path(folder)))
        complaints = skips.complaints(Path(folder), ["shared"])
    for complaint in complaints:
        print(complaint, file=sys.stderr)
    return passed and not complaints


def prompt(length: int, end: int) -> list[str]:
    return ["--ids", ",".join(map(str, [2, *random.Random(0).choices(range(364, end), k=length - 1)]))]


def show(name: str, found: dict[str, float]) -> None:
    print(f"{name}:", ", ".join(f"{measure} {value:.3g}" for measure, value in found.items()))


def used_mib() -> int:
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query))


@dataclass
class Checks:
    device: str
    build: Path
    models: Path
    sizes: Sequence[str]
    formats: Sequence[str]

    def gemlet(self, *arguments: object) -> str:
        return subprocess.check_output([self.build / "gemlet", *map(str, arguments)], text=True)

    def on_gpu(self, command: str, model: Path, *flags: object) -> Any:
        return json.loads(self.gemlet(command, "-m", model, "--device", self.device, "--json", *flags))

    def model(self, size: str, file_format: str = "q4_0") -> Path:
        path = self.models / f"{size}-{file_format}{'.gguf' if file_format.startswith('q') else ''}"
        if not path.exists():
            self.models.mkdir(parents=True, exist_ok=True)
            succeeds(sys.executable, "-m", "tools.fixtures", "full", size, path, "--format", file_format)
        return path

    def op_tests(self) -> list[object]:
        cases = [self.device]
        if self.device == "vulkan":
            listed = self.gemlet("doctor", "--device", "vulkan")
            faster = {"vulkan_dots": "with integer dot products", "vulkan_matrices": "with cooperative matrices"}
            cases += [case for case, words in faster.items() if words in listed]
        names = ":".join(f"*/{case}" for case in cases)
        return [self.build / "tests/backend/backend_test", "--gtest_brief=1", f"--gtest_filter={names}"]

    def ops(self) -> bool:
        settings = [{}, SMALL_CARD] if self.device == "cuda" else [{}]
        verdicts = [tests_pass(*self.op_tests(), **variables) for variables in settings]
        return all(verdicts)

    def parity(self) -> bool:
        files = ["tests/model/test_parity.py", "tests/model/kv/test_formats.py", "tests/backend/test_small_gpus.py"]
        files += ["tests/backend/test_devices.py"] if self.device == "cuda" else []
        files += ["tests/engine/drafting", "tests/model/towers", "tests/media/test_end_to_end.py"]
        files += ["tests/model/test_embedding.py", "tests/model/test_adapters.py", "tests/cli/test_doctor.py"]
        variables = {"GEMLET_DEVICE": self.device, "GEMLET_BINARY": str(self.build / "gemlet")}
        return tests_pass(sys.executable, "-m", "pytest", "-q", "--all", "-k", "not trained", *files, **variables)

    def engine(self) -> bool:
        """Batching, the prompt cache and guided replies."""
        programs = ["engine/batching_test", "engine/caching_test", "text/grammar/grammar_test"]
        variables = {"GEMLET_DEVICE": self.device, "RC_PARAMS": "seed=1"}
        verdicts = [tests_pass(self.build / "tests" / name, "--gtest_brief=1", **variables) for name in programs]
        return all(verdicts)

    def sanitizer(self) -> bool:
        tool = [shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer", "--error-exitcode=1"]
        cache = Cache(Path(os.environ.get("GEMLET_FIXTURES", ROOT / "build/fixtures")))
        run = [self.build / "gemlet", "run", "--device", "cuda", *prompt(140, 1017), "--max-tokens", 4, "--ignore-eos"]
        commands = [
            [*tool, f"--tool={kind}", *run, "-m", cache.tiny(family, gguf="Q4_0"), "--kv", bits]
            for kind in ["memcheck", "racecheck", "synccheck"]
            for family in ["edge", "moe"]
            for bits in [16, 4]
        ]
        with ThreadPoolExecutor() as pool:
            ops = pool.submit(tests_pass, *tool, "--tool=memcheck", *self.op_tests())
            return all([*pool.map(lambda command: succeeds(*command), commands), ops.result()])

    def agreement(self) -> bool:
        """Full-size models against the CPU, on the positions past the sliding window."""
        with tempfile.TemporaryDirectory() as folder:
            verdicts = [self.agrees(size, Path(folder) / "trace.safetensors") for size in self.sizes]
        return all(verdicts)

    def agrees(self, size: str, out: Path) -> bool:
        model, has_experts = self.model(size), SIZES[size].family == "moe"
        window = 512 if SIZES[size].family == "edge" else 1024

        def trace(*flags: object) -> dict[str, Array]:
            self.gemlet("trace", "-m", model, *prompt(window + 32, 200_000), "-o", out, *flags)
            return load_file(out)

        past_window = ["--positions", f"{window}-{window + 31}"]
        expected, good = trace("--device", "cpu", *past_window)["logits"].copy(), True
        for chunk in [4096, 7]:
            actual = trace(
                "--device", self.device, "--prefill-chunk", chunk, *(routing.STAGES if has_experts else past_window)
            )
            found = compare(expected, actual["logits"][-32:])
            if has_experts:
                show(f"{size}, chunks of {chunk}, each device choosing its experts (only kl is judged)", found)
                good &= found["kl"] < KL_LIMIT
                found = routing.follow(self.build, model, actual, window)
                good &= found["scores"] < RELATIVE_LIMIT and found["misrouted"] == 0
            show(f"{size}, chunks of {chunk}{', the CPU following' if has_experts else ''}", found)
            good &= found["kl"] < KL_LIMIT and found["rel"] < RELATIVE_LIMIT
        return good

    def crowd(self) -> bool:
        """Each of 128 sequences that share their steps against the same sequence alone."""
        good = True
        for size in self.sizes:
            with tempfile.TemporaryDirectory() as folder:
                probe = self.build / "tests/engine/crowd_probe"
                subprocess.check_call([probe, self.model(size), self.device, str(CROWD), folder])
                alone, together = (
                    np.fromfile(Path(folder) / name, np.float32).reshape(CROWD, 3, -1) for name in ["alone", "together"]
                )
            found = [compare(*pair) for pair in zip(alone, together, strict=True)]
            worst = {measure: float(np.max([one[measure] for one in found])) for measure in ["kl", "rel"]}
            show(f"{size}, the worst of {CROWD} sequences", worst)
            good &= worst["kl"] < KL_LIMIT and worst["rel"] < RELATIVE_LIMIT
        return good

    def budget(self) -> bool:
        """The 26B in 8 GiB, as nvidia-smi sees it, against the same model with all its experts resident."""
        model, limit = self.model("26b"), ["--gpu-memory", f"{BUDGET_MIB}M"]
        greedy = [*prompt(4200, 200_000), "--temperature", 0, "--max-tokens", 128, "--ignore-eos"]
        expected = self.on_gpu("run", model, *greedy)["ids"]
        before = peak = used_mib()
        with ThreadPoolExecutor() as pool:
            running = pool.submit(self.on_gpu, "run", model, *greedy, *limit, "--reproducible")
            while not running.done():
                peak = max(peak, used_mib())
                time.sleep(0.05)
        same = running.result()["ids"] == expected
        stats = self.on_gpu("bench", model, "--prefill", 4096, "--decode", 128, "--depth", 0, *limit)
        print(f"26b in {BUDGET_MIB} MiB: peak {peak - before} MiB, same tokens: {same}, {stats}")
        return bool(same) and peak - before <= BUDGET_MIB

    def speed(self) -> bool:
        print("| Model | Prefill 512 | Prefill 4,096 | Decode | Decode after 8,192 |\n|---|---:|---:|---:|---:|")
        for size in self.sizes:
            for file_format in self.formats:
                model = self.model(size, file_format)
                short = self.on_gpu("bench", model, "--prefill", 512, "--decode", 128)
                long = self.on_gpu("bench", model, "--prefill", 4096, "--decode", 128, "--depth", 8192)
                speeds = [stats[key] for key in ["prefill_tps", "decode_tps"] for stats in [short, long]]
                print(f"| {size} {file_format} |", *(f"{speed:,.0f} |" for speed in speeds))
        return True

    def kv(self) -> bool:
        """The built-in tables must save over half of the cache at 32K tokens, and cost at most 15% of the speed."""
        print("| MiB and tokens/s at 32,768 | 16 | 8 | mixed | 4 |\n|---|---:|---:|---:|---:|")
        flags, good = ["--context", 33000, "--prefill", 1, "--decode", 128, "--depth", 32768], True
        for size in [size for size in self.sizes if size in ["e4b", "12b", "26b"]]:
            runs = [self.on_gpu("bench", self.model(size), *flags, "--kv", kv) for kv in [16, 8, "mixed", 4]]
            print(f"| {size} |", *(f"{run['kv_bytes'] / 2**20:,.0f}, {run['decode_tps']:,.0f} |" for run in runs))
            whole, _, mixed, _ = runs
            good &= mixed["kv_bytes"] < whole["kv_bytes"] / 2 and mixed["decode_tps"] >= 0.85 * whole["decode_tps"]
        return good


def passes(check: Callable[[], bool]) -> bool:
    try:
        return check()
    except (subprocess.CalledProcessError, OSError) as error:
        print(str(error)[-200:], file=sys.stderr)
        return False


def main() -> int:
    names = ["ops", "engine", "parity", "sanitizer", "agreement", "crowd", "budget", "speed", "kv"]
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_check", description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"some of {', '.join(names)}; by default all")
    parser.add_argument("--device", choices=["cuda", "vulkan"], default="cuda")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a build with the tests and that back end")
    parser.add_argument("--models", type=Path, default=ROOT / "build/models", help="where random models are kept")
    parser.add_argument("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--formats", nargs="+", default=["q4_0"], help="for the speeds, as in tools.fixtures")
    options = parser.parse_args()
    if options.device != "cuda":
        names.remove("sanitizer")
    if unknown := set(options.checks) - set(names):
        parser.error(f"there is no check called {unknown.pop()}")

    checks = Checks(options.device, options.build.resolve(), options.models.resolve(), options.sizes, options.formats)
    results = {name: passes(getattr(checks, name)) for name in options.checks or names}
    for name, passed in results.items():
        print(f"{name}: {'passed' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
