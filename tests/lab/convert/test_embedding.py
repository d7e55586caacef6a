"""`gemlet convert` on EmbeddingGemma 2: MLX reads the weights back, and sentence-transformers computes from those."""

import shutil

import numpy as np
import pytest

from tools.fixtures import mlx_layout
from tools.fixtures.cache import cached, digest
from tools.fixtures.embedding_layouts import TEXT_PREFIX, write_with_weights
from tools.fixtures.folders import read_json, read_weights, write_json
from tools.fixtures.media import write_image, write_wav

TEXT = "An assignment statement evaluates the expression list, and assigns the result to each of the target lists."


def convert(gemlet, source, out, bits):
    result = gemlet("convert", "-m", source, "-o", out, "--bits", bits)
    assert result.returncode == 0, result.stderr
    return out


def arrays(folder):
    return {name: tensor.values() for name, tensor in read_weights(folder).items()}


def small_files(folder):
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if name not in ["config.json", "model.safetensors"]}


@pytest.mark.parametrize(("bits", "most_error"), [(8, 0.01), (4, 0.12)])
def test_it_embeds_with_prompts_pictures_and_sound(gemlet, fixture_cache, tiny_embedding, tmp_path, bits, most_error):
    out = convert(gemlet, tiny_embedding, tmp_path / "out", bits)
    assert small_files(out) == small_files(tiny_embedding)

    original = arrays(tiny_embedding)
    ours = mlx_layout.dequantize(arrays(out), read_json(out / "config.json")["quantization"])
    assert ours.keys() == original.keys()
    for name, values in original.items():
        if name.startswith(TEXT_PREFIX) and values.ndim > 1 and "embedding_projection" not in name:
            assert 0 < np.linalg.norm(ours[name] - values) < most_error * np.linalg.norm(values), name
        elif name.endswith(("conv.weight", "conv1d.weight")):  # MLX has the channels last.
            np.testing.assert_array_equal(np.moveaxis(ours[name], -1, 1), values, err_msg=name)
            ours[name] = values
        else:
            np.testing.assert_array_equal(ours[name], values, err_msg=name)

    place = fixture_cache.generated / f"embedding-{digest((out / 'model.safetensors').read_bytes())}"
    rounded = cached(place, lambda folder: write_with_weights(tiny_embedding, folder / "model", ours)) / "model"
    image, sound = write_image(tmp_path / "a.png"), write_wav(tmp_path / "a.wav", seconds=0.5)
    expected = fixture_cache.reference(rounded).embed([TEXT, [image, TEXT], [sound, TEXT]], "query")
    for flags, wanted in zip([[], ["--image", image], ["--audio", sound]], expected, strict=True):
        printed = gemlet.json("embed", "-m", out, "--device", "cpu", "--task", "query", *flags, TEXT)
        assert wanted @ printed["embeddings"][0] > 0.999, flags


def test_a_converted_model_can_be_converted_again(gemlet, tiny_embedding, tmp_path):
    first = convert(gemlet, tiny_embedding, tmp_path / "first", 8)
    second = convert(gemlet, first, tmp_path / "second", 8)
    assert (first / "model.safetensors").read_bytes() == (second / "model.safetensors").read_bytes()


def test_modules_keep_their_own_folders_which_cannot_lie_outside(gemlet, tiny_embedding, tmp_path):
    source = shutil.copytree(tiny_embedding, tmp_path / "source")
    (source / "1_Pooling").rename(source / "pool")
    modules = read_json(source / "modules.json")
    modules[1]["path"] = "pool"
    write_json(source / "modules.json", modules)
    assert small_files(convert(gemlet, source, tmp_path / "out", 8)) == small_files(source)

    modules[2]["path"] = "../source"
    write_json(source / "modules.json", modules)
    result = gemlet("convert", "-m", source, "-o", tmp_path / "other")
    assert (result.returncode, "inside the model's folder" in result.stderr) == (1, True), result.stderr
    assert not (tmp_path / "other").exists()
