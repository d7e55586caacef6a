import json
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest

from tools.fixtures import gguf_layout, mlx_layout
from tools.fixtures.cache import cached, digest
from tools.fixtures.folders import read_json, read_weights, write_json, write_weights
from tools.fixtures.tensors import Tensor, from_values
from tools.fixtures.variants import assistant_folder

ORDERING = "masked_embedding.token_ordering"


@pytest.fixture(scope="session")
def drafting_probe(gemlet):
    path = gemlet.path.parent / "tests" / "engine" / "drafting" / "drafting_probe"
    if not path.is_file():
        pytest.fail(f"{path} does not exist; build with -DGEMLET_TESTS=ON", pytrace=False)

    def run(*arguments):
        result = subprocess.run([path, *map(str, arguments)], capture_output=True, check=False)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def write_plain(folder, config, arrays):
    tensors = {name: from_values(array, "I64" if name == ORDERING else "F32") for name, array in arrays.items()}
    write_weights(folder, [tensors], "pt")
    write_json(folder / "config.json", config)


def without_centroids(config, arrays):
    rest = {name: array for name, array in arrays.items() if not name.startswith("masked_embedding")}
    return config | {"use_ordered_embeddings": False}, rest


def write_mlx(out, config, arrays):
    """Returns the config and the weights that the result stands for, as does `write_gguf`."""
    floats = {name: array for name, array in arrays.items() if name != ORDERING}
    quantization = mlx_layout.plan_quantization(floats, bits=4, group=64)
    tensors = mlx_layout.quantize(floats, quantization)
    rounded = mlx_layout.dequantize({name: tensor.values() for name, tensor in tensors.items()}, quantization)
    if ORDERING in arrays:
        tensors[ORDERING] = Tensor("I32", arrays[ORDERING].shape, lambda: [arrays[ORDERING].astype(np.int32)])
    write_weights(out, [tensors], "mlx")
    write_json(out / "config.json", config | {"quantization": quantization})
    return config, arrays | rounded


def write_gguf(out, config, arrays):
    """In Q8_0, with the names and keys of llama.cpp."""
    config, arrays = without_centroids(config, arrays)
    text, architecture = config["text_config"], "gemma4-assistant"
    keys = {key.removeprefix("gemma4."): value for key, value in gguf_layout.model_metadata(text).items()}
    keys |= {"embedding_length_out": config["backbone_hidden_size"], "nextn_predict_layers": text["num_hidden_layers"]}
    writer = gguf.GGUFWriter(out, architecture)
    gguf_layout.add_metadata(writer, {f"{architecture}.{key}": value for key, value in keys.items()})
    writer.add_tensor(gguf_layout.ROPE_FREQS, gguf_layout.rope_freqs(text).values())
    for name, array in arrays.items():
        stored = gguf_layout.gguf_name(name.removeprefix("model.")) if name.startswith("model.") else f"nextn.{name}"
        kind = gguf.GGMLQuantizationType.Q8_0 if array.ndim == 2 else gguf.GGMLQuantizationType.F32
        blocks = gguf.quantize(array, kind)
        writer.add_tensor(stored, blocks, raw_dtype=kind)
        arrays[name] = gguf.dequantize(blocks, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return config, arrays


class Pairs:
    """Tiny models with their assistants, changed in ways that only these tests need."""

    def __init__(self, cache):
        self.cache = cache
        self.root = cache.generated / f"assistants-{digest(Path(__file__).read_bytes())}"

    def derived(self, family, name, change):
        def fill(folder):
            source = self.cache.tiny(family, assistant=True)
            shutil.copytree(source, folder / "model")
            arrays = {name: tensor.values() for name, tensor in read_weights(assistant_folder(source)).items()}
            config = read_json(assistant_folder(source) / "config.json")
            write_plain(assistant_folder(folder / "model"), *change(folder, config, arrays))

        return cached(self.root / f"{family}-{name}", fill) / "model"

    def converted(self, family, container):
        """The model and an assistant in `container`. The reference finds that one's weights beside the model."""
        if container == "safetensors":
            model = self.cache.tiny(family, assistant=True)
            return model, assistant_folder(model)
        name, write = {"MLX": ("mlx", write_mlx), "GGUF": ("mtp.gguf", write_gguf)}[container]
        model = self.derived(family, container, lambda folder, *assistant: write(folder / name, *assistant))
        return model, model.with_name(name)

    def narrowed(self, family, allowed):
        """A model and an assistant that keep to a few tokens, so that drafts from random weights are often right."""

        def change(folder, config, arrays):
            config, arrays = without_centroids(config, arrays)
            others = np.setdiff1d(np.arange(config["text_config"]["vocab_size"]), allowed)
            head = arrays["model.embed_tokens.weight"]
            head[others] = 0
            head[allowed] -= head[allowed].mean(0)  # Then one of them always scores above zero.
            settings = folder / "model" / "generation_config.json"
            write_json(settings, read_json(settings) | {"suppress_tokens": others.tolist()})
            return config, arrays

        return self.derived(family, "-".join(map(str, allowed)), change)


@pytest.fixture(scope="session")
def pairs(fixture_cache):
    return Pairs(fixture_cache)
