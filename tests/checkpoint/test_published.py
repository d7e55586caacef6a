"""The configs and tensor lists of published models, as files whose weights are a hole."""

import ast
import gzip
import json
import math
import re
import shutil
from collections import Counter

import gguf
import numpy as np
import pytest

from tools.fixtures import gguf_layout
from tools.fixtures.shapes import TEXT_PREFIX, text_shapes

# Hidden size, layers, first full layer, KV heads of sliding and full layers, window, owners of keys, last MLP's width.
DIMENSIONS = {
    "e2b": (1536, 35, 4, 1, 1, 512, 15, 12288),
    "e4b": (2560, 42, 5, 2, 2, 512, 24, 10240),
    "12b": (3840, 48, 5, 8, 1, 1024, 48, 15360),
    "26b": (2816, 30, 5, 8, 2, 1024, 30, 2112),
    "31b": (5376, 60, 5, 16, 4, 1024, 60, 21504),
}


def check_config(config, size):
    hidden, count, first_full, sliding_heads, full_heads, window, owners, last_width = DIMENSIONS[size]
    assert (config["hidden_size"], len(config["layers"]), config["vocabulary_size"]) == (hidden, count, 262144)
    assert (config["logit_cap"], config["rms_epsilon"], config["value_norm"]) == (30, pytest.approx(1e-6), True)
    assert config["per_layer_width"] == (256 if owners < count else 0)
    experts = (config["experts"], config["experts_per_token"], config["expert_width"])
    assert experts == ((128, 8, 704) if size == "26b" else (0, 0, 0))
    assert config["layers"][-1]["mlp_width"] == last_width
    for index, layer in enumerate(config["layers"]):
        full = index % (first_full + 1) == first_full
        keys = ["window", "head_dim", "kv_heads", "rope_base", "rotated_pairs", "values_from_keys"]
        expected = (
            [0, 512, full_heads, 1e6, 64, owners == count] if full else [window, 256, sliding_heads, 1e4, 128, False]
        )
        assert [layer[key] for key in keys] == expected
        assert layer["kv_donor"] == (index if index < owners else owners - 1 if full else owners - 2)


def write_hollow_safetensors(path, shapes, words=()):
    header, end = {}, 0
    for name, shape in shapes.items():
        dtype, size = ("U32", 4) if name in words else ("BF16", 2)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + size * math.prod(shape)]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)


def published_shapes(folder):
    """The real list of tensors where there is one."""
    if (folder / "tensors.json.gz").exists():
        tensors = json.loads(gzip.decompress((folder / "tensors.json.gz").read_bytes()))["tensors"]
        return {name: entry["shape"] for name, entry in tensors.items()}
    if (folder / "text-tensors.tsv").exists():
        rows = [line.split("\t") for line in (folder / "text-tensors.tsv").read_text().splitlines()]
        return {name: [int(size) for size in shape.split(",")] for name, shape in rows}
    return text_shapes(json.loads((folder / "config.json").read_text())["text_config"])


@pytest.mark.parametrize("name", ["E2B", "E4B", "12B", "26B-A4B", "31B"])
def test_google(probe, shared, tmp_path, name):
    source = shared / "checkpoints" / f"google-gemma-4-{name}-it"
    for file in source.glob("*config.json"):
        shutil.copy(file, tmp_path)
    write_hollow_safetensors(tmp_path / "model.safetensors", published_shapes(source))
    found = probe.json("describe", tmp_path)
    check_config(found["config"], name[:3].lower())
    assert found["generation"]["stop_ids"] == {"E4B": [1, 106, 50], "12B": [1]}.get(name, [1, 106])


@pytest.mark.parametrize("name", ["e4b-it", "12B-it", "26b-a4b-it", "26B-A4B-it-qat", "31b-it"])
def test_mlx_community(probe, shared, tmp_path, name):
    source = shared / "checkpoints" / f"mlx-community-gemma-4-{name}-4bit"
    shutil.copy(source / "config.json", tmp_path)
    quantization = json.loads((source / "config.json").read_text())["quantization"]
    shapes, words = {}, set()
    for hf_name, (*outer, cols) in published_shapes(source).items():
        modules = [hf_name.replace(TEXT_PREFIX, "language_model.model.").replace("experts.", "experts.switch_glu.")]
        if hf_name.endswith("gate_up_proj"):
            modules, outer = [modules[0].replace("gate_up", half) for half in ("gate", "up")], [outer[0], outer[1] // 2]
        if not outer:
            shapes[modules[0]] = [cols]
            continue
        for module in [module.removesuffix(".weight") for module in modules]:
            own = quantization.get(module, quantization)
            words.add(f"{module}.weight")
            shapes[f"{module}.weight"] = [*outer, cols * own["bits"] // 32]
            shapes[f"{module}.scales"] = shapes[f"{module}.biases"] = [*outer, cols // own["group_size"]]
    write_hollow_safetensors(tmp_path / "model.safetensors", shapes, words)

    found = probe.json("describe", tmp_path)
    check_config(found["config"], name[:3].lower())
    formats = Counter(tensor["format"] for tensor in found["tensors"].values())
    assert formats["MLX8/64"] == sum(isinstance(own, dict) and own["bits"] == 8 for own in quantization.values())
    assert found["tensors"]["embed_tokens"]["format"] == "MLX4/64"


@pytest.mark.parametrize("name", ["E4B", "26B-A4B"])
def test_googles_drafters_are_refused(probe, shared, name):
    with pytest.raises(AssertionError, match="this is a drafter"):
        probe.output("describe", shared / "checkpoints" / f"google-gemma-4-{name}-it-assistant")


@pytest.mark.parametrize(("name", "log"), [("E2B", "qat-Q4_0"), ("26B-A4B", "Q4_K_M"), ("31B", "BF16")])
def test_gguf(probe, shared, tmp_path, name, log):
    source, stem = shared / "checkpoints" / f"google-gemma-4-{name}-it", shared / "checkpoints" / "gguf"
    text = json.loads((source / "config.json").read_text())["text_config"]
    logged = (stem / f"{name}-it-{log}.loader-log.txt").read_text()
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "gemma4")
    for key, kind, value in re.findall(r"kv +\d+: +((?:gemma4|general\.sampling)\S+) (\S+) += (.*)", logged):
        if kind.startswith("arr"):  # The log cuts these short.
            writer.add_array(key, gguf_layout.model_metadata(text)[key])
        else:
            {"u32": writer.add_uint32, "i32": writer.add_int32, "f32": writer.add_float32}[kind](key, json.loads(value))

    shapes = published_shapes(source).items()
    shapes = {gguf_layout.gguf_name(hf_name): shape for hf_name, shape in shapes if hf_name.startswith(TEXT_PREFIX)}
    if (listing := stem / f"{name}-it-{log}.tensors.txt").exists():
        listed = re.findall(r"(?m)^(?!rope_freqs)(\S+):shape=(\(.*\))", listing.read_text())
        shapes = {tensor: ast.literal_eval(shape)[::-1] for tensor, shape in listed}
    if names := re.findall(r"loading tensor (?!rope_freqs)(\S+)", logged):
        shapes = {tensor: shapes[tensor] for tensor in names}
    shapes = {"rope_freqs.weight": [256]} | shapes
    for tensor, shape in shapes.items():
        writer.add_tensor_info(tensor, shape, np.dtype(np.float32), 4 * math.prod(shape))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with (tmp_path / "model.gguf").open("ab") as file:
        file.write(bytes(-file.tell() % 32) + np.float32([1] * 64 + [1e30] * 192).tobytes())
        file.truncate(file.tell() + sum(4 * math.prod(shape) + 32 for shape in shapes.values()))

    found = probe.json("describe", tmp_path)
    check_config(found["config"], name[:3].lower())
    assert (found["generation"]["top_k"], found["generation"]["top_p"]) == (64, pytest.approx(0.95))
