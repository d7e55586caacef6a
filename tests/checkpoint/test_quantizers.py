"""Safetensors from compressed-tensors, and in MLX's float modes, decode as they do in those packages."""

import numpy as np
import pytest

from tools.fixtures import mlx_layout
from tools.fixtures.shapes import TEXT_PREFIX
from tools.fixtures.variants import QUANTIZERS

VARIANTS = [
    *(("edge", {"quantizer": quantizer}) for quantizer in QUANTIZERS),
    *(("edge", {"mlx_mode": mode}) for mode in mlx_layout.FLOAT_MODES),
    ("moe", {"quantizer": "w4a16"}),
    ("moe", {"quantizer": "w4a16-asym", "stacked_experts": True}),
    ("moe", {"quantizer": "nvfp4"}),
    ("moe", {"mlx_mode": "mxfp4"}),
]


@pytest.mark.parametrize(("family", "options"), VARIANTS, ids=str)
def test_every_value_is_the_packages(probe, tiny, family, options):
    from tools.fixtures.reference import load_folder

    path = tiny(family, **options)
    stored = {
        name.removeprefix(TEXT_PREFIX).removesuffix(".weight"): array for name, array in load_folder(path)[1].items()
    }
    for stem in [name.removesuffix("gate_up_proj") for name in stored if name.endswith("gate_up_proj")]:
        stored[f"{stem}gate_proj"], stored[f"{stem}up_proj"] = np.split(stored[f"{stem}gate_up_proj"], 2, axis=1)
    found, plain = probe.json("describe", path), probe.json("describe", tiny(family))
    assert found["config"] == plain["config"]
    assert found["tensors"].keys() == plain["tensors"].keys()
    expected = np.concatenate([stored[name].ravel() for name in sorted(found["tensors"])])
    # A global scale is a divisor there and a factor here, which may change the last bits.
    has_global_scales = options.get("quantizer") in ["nvfp4", "modelopt"]
    np.testing.assert_allclose(probe.floats("values", path), expected, rtol=3e-7 * has_global_scales, atol=0)
