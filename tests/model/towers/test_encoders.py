"""Soft tokens, and the stages before them, against transformers in float32.

GEMLET_DEVICE=cuda or vulkan runs the same tests on a GPU.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tools.fixtures.cache import cached, digest, load_reference
from tools.fixtures.folders import read_weights, write_weights
from tools.fixtures.full import write_full
from tools.fixtures.mmproj_layout import mmproj_name, rearranged, stored_type
from tools.fixtures.shapes import TEXT_PREFIX
from tools.fixtures.sizes import SIZES
from tools.fixtures.tensors import from_values

DEVICE = os.environ.get("GEMLET_DEVICE", "cpu")

# Relative RMS errors. Rounding to int16 costs about 0.01% in each product, and a GPU's float16 twice that.
LIMITS = {"plain": 2e-5, "auto": 1e-3 if DEVICE == "cpu" else 2e-3}
# Attention's result is a mean in which much cancels. It may be off by as much as one rounding to bfloat16.
STAGE_LIMITS = LIMITS | {"auto": 2**-8}


def picture(height, width):
    return np.random.default_rng(height).integers(0, 256, (height, width, 3), dtype=np.uint8)


def sound(frames, values):
    return np.random.default_rng(frames).normal(-1, 2, (frames, values)).astype(np.float32)


def error(actual, expected):
    assert actual.size == expected.size
    return np.linalg.norm(actual.ravel() - expected.ravel()) / np.linalg.norm(expected)


# Sides that differ, and more patches than one run of keys holds; a count of frames that both halvings round up.
PICTURE = picture(240, 336)
MEDIA = {
    "edge-image": PICTURE,
    "edge-audio": sound(117, 128),
    "moe-image": PICTURE,
    "dense-image": picture(144, 48),
    "unified-image": PICTURE,
    "unified-audio": sound(23, 640),
}


@pytest.fixture
def encode(gemlet, tmp_path):
    """Returns the probe's report, and what it wrote by name."""

    def run(model, media, /, **options):
        out = Path(tempfile.mkdtemp(dir=tmp_path))
        media.tofile(tmp_path / "input")
        options |= {"model": model, "input": tmp_path / "input", "out": out}
        options |= {"device": "cpu" if options.get("isa") == "plain" else DEVICE}
        options |= {"width": media.shape[1]} if media.ndim == 3 else {}
        program = gemlet.path.parent / "tests/model/towers/towers_probe"
        command = [program, *(f"{key}={value}" for key, value in options.items())]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout) | {file.name: np.fromfile(file, np.float32) for file in out.iterdir()}

    return run


@pytest.fixture
def expected(reference):
    def answer(model, media):
        source = reference(model)

        def fill(folder):
            from tools.fixtures.towers import stages

            np.savez(folder / "stages.npz", **stages(load_reference(source.path, source.identity).model.model, media))

        return np.load(
            cached(source.answers / digest(source.identity, media.shape, media.tobytes()), fill) / "stages.npz"
        )

    return answer


@pytest.mark.parametrize("isa", LIMITS)
@pytest.mark.parametrize("case", MEDIA)
def test_every_stage_matches_transformers(tiny, encode, expected, case, isa):
    model = tiny(case.split("-")[0])
    ours, theirs = encode(model, MEDIA[case], isa=isa, stages=1), expected(model, MEDIA[case])
    stages = [name for name in ours if "embed_" in name or "_tower" in name]
    assert stages
    for name in stages:
        assert error(ours[name], theirs[name]) < STAGE_LIMITS[isa], name
    assert error(ours["soft_tokens"], theirs["soft_tokens"]) < LIMITS[isa]


@pytest.mark.parametrize(
    ("family", "media"),
    [
        ("edge", picture(48, 48)),
        ("edge", picture(528, 480)),  # Two tiles of rows.
        ("edge", np.zeros((96, 48, 3), np.uint8)),
        ("edge", sound(1, 128)),
        ("edge", sound(6, 128)),
        ("edge", sound(2999, 128)),
        ("unified", np.full((96, 48, 3), 255, np.uint8)),
        ("unified", picture(1440, 1440)),
        ("unified", np.zeros((2, 640), np.float32)),
    ],
    ids=lambda value: value if isinstance(value, str) else "x".join(map(str, value.shape)),
)
def test_extreme_inputs(tiny, encode, expected, family, media):
    theirs = expected(tiny(family), media)["soft_tokens"].ravel()
    assert np.linalg.norm(encode(tiny(family), media)["soft_tokens"] - theirs) <= LIMITS["auto"] * np.linalg.norm(
        theirs
    )


@pytest.mark.parametrize("case", ["edge-image", "edge-audio", "moe-image", "unified-image", "unified-audio"])
@pytest.mark.parametrize(
    "route",
    [{"shards": 3}, {"towers": "optiq"}, {"towers": "vision"}, {"gguf": "Q8_0", "mmproj": "BF16"}],
    ids=lambda route: "-".join(map(str, route.values())),
)
def test_each_route_gives_the_same_tokens(tiny, encode, expected, case, route):
    family = case.split("-")[0]
    ours = encode(tiny(family, **route), MEDIA[case], isa="plain")
    assert error(ours["soft_tokens"], expected(tiny(family), MEDIA[case])["soft_tokens"]) < LIMITS["plain"]


@pytest.mark.parametrize("dtype", ["F16", "Q8_0"])
def test_mmproj_of_other_types(tiny, encode, expected, fixture_cache, dtype):
    def write_rounded(folder):
        """The checkpoint whose towers have the values that the mmproj holds."""
        shutil.copy(tiny("edge") / "config.json", folder)
        tensors = read_weights(tiny("edge"))
        for name in [name for name in tensors if not name.startswith(TEXT_PREFIX)]:
            values = tensors[name].values()
            stored = stored_type(mmproj_name(name), rearranged(name, values).shape, dtype)
            tensors[name] = from_values(from_values(values, stored).values(), "F32")
        write_weights(folder, [tensors], "pt")

    rounded = cached(fixture_cache.generated / f"edge-towers-in-{dtype}", write_rounded)
    for media in (PICTURE, MEDIA["edge-audio"]):
        ours = encode(tiny("edge", gguf="Q8_0", mmproj=dtype), media)
        assert error(ours["soft_tokens"], expected(rounded, media)["soft_tokens"]) < LIMITS["auto"]


@pytest.mark.parametrize("case", ["edge-image", "edge-audio", "unified-image", "unified-audio"])
def test_quantised_mlx_towers(tiny, encode, expected, case):
    model = tiny(case.split("-")[0], mlx_bits=4, mlx_towers=True)
    assert (
        error(encode(model, MEDIA[case])["soft_tokens"], expected(model, MEDIA[case])["soft_tokens"]) < LIMITS["auto"]
    )


def test_towers_named_by_media(tiny, encode, tmp_path):
    wanted = encode(tiny("moe"), PICTURE)["soft_tokens"]
    lone = shutil.copy(tiny("moe", towers="vision") / "vision.safetensors", tmp_path)
    gguf = tiny("moe", gguf="Q8_0", mmproj="BF16")
    for media in (tiny("moe"), tiny("moe", shards=3), tiny("moe", towers="optiq-folder"), lone, gguf.parent):
        ours = encode(tiny("moe", split_directory=True), PICTURE, media=media)
        assert error(ours["soft_tokens"], wanted) < LIMITS["auto"], media
    assert np.array_equal(encode(gguf, PICTURE, media=tiny("moe"))["soft_tokens"], wanted)


def test_a_split_directory_from_mlx_has_its_own_tower(tiny, encode):
    split, source = (encode(tiny("moe", mlx_bits=4, split_directory=flag), PICTURE) for flag in (True, False))
    assert np.array_equal(split["soft_tokens"], source["soft_tokens"])


@pytest.mark.parametrize("case", MEDIA)
def test_nothing_but_the_input_changes_a_bit(tiny, encode, case):
    model = tiny(case.split("-")[0])
    usual = encode(model, MEDIA[case], threads=1)["soft_tokens"]
    for options in ({"threads": 5}, {"repeat": 2}, {"one_layer": 1, "repeat": 2}, {"stages": 1}):
        assert np.array_equal(encode(model, MEDIA[case], **options)["soft_tokens"], usual), options


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(("size", "file_format"), [("e2b", "mmproj"), ("12b", "towers")])
def test_full_size_towers_stay_within_their_plan(encode, tmp_path, size, file_format):
    folder = tmp_path / "towers"
    write_full(size, folder / "mmproj.gguf" if file_format == "mmproj" else folder, file_format)
    code_and_stacks = 2 << 20
    for media in (picture(336, 480), sound(300, 128 if size == "e2b" else 640)):
        report = encode(folder, media, hidden=SIZES[size].hidden, one_layer=1)
        assert report["grown_bytes"] < report["weight_bytes"] + report["working_bytes"] + code_and_stacks
        assert report["weight_bytes"] < 90 << 20
    shutil.rmtree(folder)
