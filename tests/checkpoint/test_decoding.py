"""Every weight format decodes to the same floats as in the package that defines it."""

import gguf
import mlx.core as mx
import numpy as np
import pytest

from tools.fixtures.variants import DRAWN_TYPES, ENCODED_TYPES

TYPES = ENCODED_TYPES + DRAWN_TYPES
ROWS, COLS = 256, 768


def write_random_blocks(path, kind):
    """Random bytes reach every code, and scales that are negative, subnormal or not finite."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(int(kind)).integers(0, 256, (ROWS, COLS // values * size), np.uint8)
    writer = gguf.GGUFWriter(path, "any")
    writer.add_tensor("x", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return blocks


@pytest.mark.parametrize("name", TYPES)
def test_gguf_type(probe, tmp_path, name):
    kind = gguf.GGMLQuantizationType[name]
    blocks = write_random_blocks(tmp_path / "x.gguf", kind)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind)
    assert np.isfinite(expected).mean() > 0.9
    np.testing.assert_array_equal(probe.floats("gguf", tmp_path / "x.gguf"), expected.ravel())


def test_every_other_gguf_type_is_refused_by_its_name(probe, tmp_path):
    for kind in gguf.GGMLQuantizationType:
        if kind.name not in TYPES:
            write_random_blocks(tmp_path / "x.gguf", kind)
            with pytest.raises(AssertionError, match=f"has type {kind.name}, which gemlet does not read"):
                probe.output("gguf", tmp_path / "x.gguf")


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
@pytest.mark.parametrize("group", [32, 64, 128])
def test_mlx_width(probe, tmp_path, bits, group):
    rng = np.random.default_rng([bits, group])
    codes = mx.array(rng.integers(0, 1 << 32, (ROWS, COLS * bits // 32), np.uint32))
    for dtype in [mx.bfloat16, mx.float16, mx.float32]:
        # Scales of 11 bits make each product exact, so it does not matter whether MLX fuses it with the sum.
        scales = mx.array(rng.normal(size=(ROWS, COLS // group)).astype(np.float16)).astype(dtype)
        biases = mx.array(rng.normal(size=(ROWS, COLS // group)).astype(np.float32)).astype(dtype)
        mx.save_safetensors(
            str(tmp_path / "x.safetensors"), {"x.weight": codes, "x.scales": scales, "x.biases": biases}
        )
        expected = mx.dequantize(codes, scales.astype(mx.float32), biases.astype(mx.float32), group, bits)
        np.testing.assert_array_equal(probe.floats("mlx", tmp_path / "x.safetensors", COLS), np.array(expected).ravel())
