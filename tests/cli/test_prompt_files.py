"""--cache-dir between models that look alike, and between versions. The store's own rules are tested in C++."""

import ctypes
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.twins import patch, tune
from tools.fixtures.media import write_image

PROMPT = " ".join(map(str, range(40)))

# What gemlet 0.1.0 calls the toy model on the CPU, when its files have this time.
RELEASED_FINGERPRINT, RELEASED_TIME = 0x87FE1DCD6CD72E96, 1_700_000_000


@pytest.fixture
def run(gemlet, tmp_path):
    def answer(model, *flags, cache_dir="prompts"):
        greedy = ["--device", "cpu", "--temperature", 0, "--max-tokens", 8, "--ignore-eos", "--prefill-chunk", 32]
        result = gemlet.json("run", "-m", model, PROMPT, *greedy, "--cache-dir", tmp_path / cache_dir, *flags)
        return result["ids"], result["stats"]["cached_tokens"]

    return answer


@pytest.mark.parametrize("in_place", [False, True])
def test_fine_tunes_of_equal_size_and_time_share_no_file(run, model, copy, in_place):
    first = copy(model)
    answer, _ = run(first)
    assert run(first)[1] > 40
    second = tune(first if in_place else copy(model, "twin"))
    assert run(second) == run(second, cache_dir="empty") != (answer, 0)
    assert run(second)[1] > 40


def test_towers_of_equal_size_and_time_share_no_file(run, tiny, copy, tmp_path):
    source = tiny("edge", gguf="BF16", mmproj="BF16")
    folder = copy(source.parent)
    [towers] = folder.glob("mmproj*")
    line = [folder / source.name, "--image", write_image(tmp_path / "a.png"), "--image-tokens", 70]
    run(*line)
    assert run(*line)[1] > 40
    patch(towers, towers.stat().st_size - 2, 2)
    assert run(*line)[1] == 0


def as_released(folder, change=lambda data: None):
    """Gives each file the released fingerprint, and so another name and checksum. The layout is the same."""
    checksum = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    checksum.restype = ctypes.c_uint64
    files = {}
    for file in list(folder.iterdir()):
        data = bytearray(file.read_bytes()[:-8])
        change(data)
        data[16:24] = RELEASED_FINGERPRINT.to_bytes(8, "little")
        data += checksum(bytes(data), ctypes.c_size_t(len(data))).to_bytes(8, "little")
        old = file.rename(file.with_name(f"v1-{RELEASED_FINGERPRINT:016x}-{file.name.split('-', 2)[2]}"))
        old.write_bytes(data)
        files[old] = data
    return files


@pytest.fixture
def toy(copy):
    if sys.platform != "linux":
        pytest.skip("the fingerprint holds a time in libstdc++'s epoch")
    folder = copy(Path(__file__).parents[2] / "models" / "demo")
    os.utime(folder / "model.safetensors", (RELEASED_TIME, RELEASED_TIME))
    return folder


def test_a_file_that_the_first_release_wrote_gives_its_answer(gemlet, toy, tmp_path):
    """The file beside this one is gemlet 0.1.0's for this prompt, which is longer than the toy's window."""
    [written] = Path(__file__).parent.glob("v1-*.gemlet-kv")
    shutil.copy(written, tmp_path)
    line = ["run", "-m", toy, "--raw", " ".join(map(str, range(57))), "--device", "cpu", "--temperature", 0]
    result = gemlet.json(*line, "--max-tokens", 12, "--ignore-eos", "--cache-dir", tmp_path)
    assert result["stats"]["cached_tokens"] == 160
    assert result["ids"] == [364, 382, 387, 364, 382, 388, 364, 382, 389, 364, 383, 380]

    # It is written again, from blocks this time, and differs only in its fingerprint and its checksum.
    [again] = (path.read_bytes() for path in tmp_path.glob("v1-*") if path.name != written.name)
    assert again[24:-8] == written.read_bytes()[24:-8]


@pytest.mark.parametrize("with_picture", [False, True])
def test_a_file_of_the_first_release_is_proved_used_and_kept(run, toy, copy, tmp_path, with_picture):
    flags = ["--image", write_image(tmp_path / "a.png"), "--image-tokens", 70] * with_picture
    twin = tune(copy(toy, "twin"))
    answer, _ = run(toy, *flags, "--prefill-chunk", 4)  # Such short steps take other kernels, which round otherwise.
    files = as_released(tmp_path / "prompts")
    whole = max(int.from_bytes(data[24:28], "little") for data in files.values())

    assert run(twin, *flags) == run(twin, *flags, cache_dir="empty")
    assert run(toy, *flags) == (answer, whole)
    for old, data in files.items():
        assert old.read_bytes() == data
        old.unlink()
    assert run(toy, *flags) == (answer, whole)


@pytest.mark.parametrize(("factors", "is_used"), [((1.05, 1.2), True), ((1.15, 1), False), ((1, 1.4), False)])
def test_a_file_of_the_first_release_may_differ_more_in_later_layers(run, toy, tmp_path, factors, is_used):
    def scale_full_layers(data):  # The toy has two, each with keys and values of 2 heads of 64.
        values = 2 * 2 * 64 * int.from_bytes(data[24:28], "little")
        layers = np.frombuffer(data, np.float16)[-2 * values :].reshape(2, values)
        layers *= np.array(factors, np.float16)[:, None]

    run(toy)
    as_released(tmp_path / "prompts", scale_full_layers)
    assert (run(toy)[1] > 0) == is_used


def test_a_file_of_the_first_release_does_not_serve_another_tower(run, toy, tmp_path):
    flags = ["--image", write_image(tmp_path / "a.png"), "--image-tokens", 70]
    run(toy, *flags)
    as_released(tmp_path / "prompts")
    tune(toy, "embed_vision.embedding_projection.weight")
    assert run(toy, *flags) == run(toy, *flags, cache_dir="empty")
