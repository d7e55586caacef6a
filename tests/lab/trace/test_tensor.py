"""`gemlet inspect --tensor`, against what MLX and `gguf` decode."""

import numpy as np
import pytest

from tools.fixtures import gguf_layout, mlx_layout
from tools.fixtures.folders import read_json, read_weights

MLX = mlx_layout.MLX_TEXT_PREFIX


def decoded(model, name):
    if not model.is_dir():
        return gguf_layout.read_gguf(model)[1][name].values()
    arrays = {key: tensor.values() for key, tensor in read_weights(model).items() if key.startswith(name[:-7])}
    return mlx_layout.dequantize(arrays, read_json(model / "config.json").get("quantization"))[name]


@pytest.mark.parametrize(
    ("family", "variant", "asked", "stored", "kind"),
    [
        ("edge", {}, "layers.3.mlp.up_proj", "model.language_model.layers.3.mlp.up_proj.weight", "BF16"),
        ("edge", {}, None, "model.language_model.norm.weight", "BF16"),
        ("edge", {}, None, "model.audio_tower.subsample_conv_projection.layer1.conv.weight", "BF16"),
        ("moe", {}, None, "model.language_model.layers.1.experts.gate_up_proj", "BF16"),
        ("moe", {"mlx_bits": 4}, None, f"{MLX}layers.2.experts.switch_glu.down_proj.weight", "MLX4/64"),
        ("moe", {"mlx_bits": 4}, "layers.2.router.proj", f"{MLX}layers.2.router.proj.weight", "MLX8/64"),
        ("moe", {"mlx_bits": 4}, None, "embed_vision.embedding_projection.weight", "MLX4/64"),
        ("edge", {"gguf": "Q4_K"}, None, "blk.0.attn_q.weight", "Q4_K"),
        ("edge", {"gguf": "Q4_0"}, "layers.0.self_attn.q_proj.weight", "blk.0.attn_q.weight", "Q4_0"),
    ],
)
def test_a_tensor_by_any_of_its_names(gemlet, tiny, family, variant, asked, stored, kind):
    model = tiny(family, **variant)
    values = decoded(model, stored).astype(np.float64)
    rows = values.reshape(-1, values.shape[-1])
    chosen = sorted({0, len(rows) // 2, len(rows) - 1})
    found = gemlet.json("inspect", model, "--tensor", asked or stored, "--rows", f"0,{len(rows) // 2},last")
    assert (found["type"], found["shape"], [row["index"] for row in found["rows"]]) == (
        kind,
        list(values.shape),
        chosen,
    )
    np.testing.assert_allclose([row["values"] for row in found["rows"]], rows[chosen], rtol=1e-6, atol=1e-7)
    expected = [values.min(), values.max(), values.mean(), np.sqrt(np.mean(values**2))]
    assert [found[key] for key in ["min", "max", "mean", "rms"]] == pytest.approx(expected, abs=1e-6)


def test_the_text_form_and_the_refusals(gemlet, tiny):
    shown = gemlet("inspect", tiny("edge"), "--tensor", "embed_tokens").stdout
    assert all(words in shown for words in ["BF16", "[1024, 256]", "512 KiB", "row 0", "row 1023"]), shown
    for flags, words in [
        (["--tensor", "k_norm"], "layers.0.self_attn.k_norm"),
        (["--tensor", "norm", "--rows", "1"], "from 0 to 0"),
        (["--rows", "1"], "--tensor"),
    ]:
        result = gemlet("inspect", tiny("edge"), *flags)
        assert (result.returncode, words in result.stderr) == (2, True), result.stderr
