"""The readers on the tiny checkpoints, which transformers, mlx and gguf have a hand in, and on the real vocabulary."""

import json

import numpy as np
import pytest

from tools.fixtures import gguf_layout, mlx_layout
from tools.fixtures.folders import read_json, read_weights
from tools.fixtures.shapes import TEXT_PREFIX

VARIANTS = [
    ("dense", {}),
    ("unified", {"per_layer_config": True}),
    ("unified", {"mlx_bits": 3, "mlx_group": 32}),
    ("unified", {"gguf": "Q6_K"}),
    ("edge", {"shards": 3, "unused_kv": True, "per_layer_config": True}),
    ("edge", {"mlx_bits": 4, "mlx_mixed": True, "shards": 2, "unused_kv": True}),
    ("edge", {"gguf": "Q4_0", "unused_kv": True}),
    ("edge", {"gguf": "IQ4_XS", "shards": 3, "empty_first_shard": True}),
    ("moe", {}),
    ("moe", {"mlx_bits": 4, "mlx_mixed": True}),
    ("moe", {"gguf": "Q4_K", "shards": 2}),
    ("moe", {"gguf": "BF16", "unfused_experts": True}),
    ("moe", {"split_directory": True}),
    ("moe", {"split_directory": True, "mlx_bits": 4}),
]


def stored_values(path, layer_count):
    """By Hugging Face name, less the prefix."""
    if path.is_file():
        names, tensors = gguf_layout.hf_names(layer_count), gguf_layout.read_gguf(path)[1]
        return {names[name]: tensor.values() for name, tensor in tensors.items() if name in names}
    arrays = {name: tensor.values() for name, tensor in read_weights(path).items()}
    if quantization := read_json(path / "config.json").get("quantization"):
        arrays = mlx_layout.from_mlx_names(mlx_layout.dequantize(arrays, quantization))
    return {name.removeprefix(TEXT_PREFIX): array for name, array in arrays.items()}


@pytest.mark.parametrize(("family", "options"), VARIANTS, ids=str)
def test_a_variant_has_the_config_of_its_source_and_the_values_that_were_written(probe, tiny, family, options):
    path = tiny(family, **options)
    found, plain = probe.json("describe", path), probe.json("describe", tiny(family))
    assert found["config"] == plain["config"]
    assert found["tensors"].keys() == plain["tensors"].keys()
    assert probe.json("vocabulary", path) == probe.json("vocabulary", tiny(family))

    unsplit = tiny(family, **(options | {"split_directory": False}))
    stored = stored_values(unsplit, len(found["config"]["layers"]))
    expected = {name.removesuffix(".weight"): array for name, array in stored.items()}
    for stem in [name.removesuffix("gate_up_proj") for name in stored if name.endswith("gate_up_proj")]:
        expected[f"{stem}gate_proj"], expected[f"{stem}up_proj"] = np.split(stored[f"{stem}gate_up_proj"], 2, axis=1)
    values = np.concatenate([expected[name].ravel() for name in sorted(found["tensors"])])
    assert np.array_equal(probe.floats("values", path), values)


def test_the_real_vocabulary_is_the_same_from_gguf_and_from_tokenizers(probe, real_vocabulary, tmp_path):
    import tokenizers

    found = probe.json("vocabulary", real_vocabulary)
    pieces, merges = found["pieces"], list(zip(found["lefts"], found["rights"], strict=True))
    assert (len(set(pieces)), len(merges)) == (262144, 514906)
    assert [pieces[index] for index in (2, 52, 107, 238, 9259)] == ["<bos>", '<|"|>', "\n", "<0x00>", "Hello"]
    assert found["markers"] == [
        *range(5),
        *range(46, 53),
        98,
        100,
        101,
        105,
        106,
        255999,
        256000,
        *range(258880, 258885),
    ]

    # This refuses a merge unless both its pieces and their result are in the vocabulary.
    model = tokenizers.models.BPE({piece: index for index, piece in enumerate(pieces)}, merges, byte_fallback=True)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    tokenizer.add_special_tokens([pieces[index] for index in found["markers"]])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert probe.json("vocabulary", tmp_path) == found


def test_a_drafter_is_refused(probe, tiny):
    model = tiny("edge", assistant=True)
    with pytest.raises(AssertionError, match="this is a drafter"):
        probe.output("describe", model.with_name(f"{model.name}-assistant"))


def test_generation_defaults_are_those_of_the_file(probe, tiny):
    written = json.loads((tiny("edge") / "generation_config.json").read_text())
    found = probe.json("describe", tiny("edge"))["generation"]
    assert (found["stop_ids"], found["top_k"]) == (written["eos_token_id"], written["top_k"])
