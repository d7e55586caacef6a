"""`gemlet convert`, checked against MLX, the safetensors and NumPy readers, and the fixtures' own writers."""

import hashlib
import json
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from tools.fixtures import gguf_layout, mlx_layout
from tools.fixtures.folders import read_json, read_weights, write_json, write_safetensors
from tools.fixtures.media import write_image
from tools.fixtures.shapes import TEXT_PREFIX
from tools.fixtures.tensors import from_values
from tools.fixtures.variants import FAMILIES

IDS = "2,400,500,600,700,800,900,1000,450,550"


@pytest.fixture
def convert(gemlet, tmp_path):
    def run(model, *flags, name="out"):
        result = gemlet("convert", "-m", model, "-o", tmp_path / name, *flags)
        assert (result.returncode, result.stdout) == (0, ""), result.stderr
        return tmp_path / name

    return run


@pytest.fixture
def logits(gemlet, tmp_path):
    def run(model):
        result = gemlet("trace", "-m", model, "--ids", IDS, "--device", "cpu", "-o", tmp_path / "trace")
        assert result.returncode == 0, result.stderr
        return load_file(tmp_path / "trace")["logits"].copy()

    return run


def arrays(folder):
    return {name: tensor.values() for name, tensor in read_weights(folder).items()}


def dequantized(folder):
    return mlx_layout.dequantize(arrays(folder), read_json(folder / "config.json")["quantization"])


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).digest() for path in files}


@pytest.mark.parametrize(
    ("family", "bits"), [*((family, 4) for family in FAMILIES), *(("edge", bits) for bits in (2, 3, 5, 6, 8))]
)
def test_mlx_reads_back_weights_no_further_from_the_source_than_its_own(convert, tiny, family, bits):
    source = tiny(family)
    before = contents(source)
    out = convert(source, "--bits", bits)
    assert contents(source) == before

    original = mlx_layout.to_mlx_names(arrays(source))
    ours, theirs = dequantized(out), dequantized(tiny(family, mlx_bits=bits))
    assert ours.keys() == original.keys()
    for name, values in original.items():
        if name.startswith("language_model") and values.ndim > 1:
            assert np.linalg.norm(ours[name] - values) < 1.03 * np.linalg.norm(theirs[name] - values), name
        else:
            np.testing.assert_array_equal(ours[name], values, err_msg=name)

    config = read_json(out / "config.json")
    routers = {name.removesuffix(".weight"): {"group_size": 64, "bits": 8} for name in ours if "router.proj" in name}
    expected = {"group_size": 64, "bits": bits, "mode": "affine"} | routers
    assert config == read_json(source / "config.json") | {"quantization": expected, "quantization_config": expected}
    copied = {name: digest for name, digest in before.items() if name not in ["config.json", "model.safetensors"]}
    assert {"tokenizer.json", "processor_config.json"} <= copied.keys()
    assert copied.items() <= contents(out).items()
    assert safe_open(out / "model.safetensors", "np").metadata() == {"format": "mlx"}


def test_shards_and_threads_change_nothing_and_unused_tensors_are_kept(convert, tiny):
    plain = convert(tiny("edge", unused_kv=True), "--threads", 1, name="plain")
    sharded = convert(tiny("edge", unused_kv=True, shards=3), "--threads", 3, name="sharded")
    assert contents(plain) == contents(sharded)
    assert "language_model.model.layers.8.self_attn.k_proj.weight" in read_weights(plain)


def test_towers_in_a_file_of_their_own_are_kept(convert, tiny, tmp_path):
    source = shutil.copytree(tiny("edge", mlx_bits=8), tmp_path / "source")
    tensors = read_weights(tiny("edge", mlx_bits=8))
    towers = {name: tensors.pop(name) for name in list(tensors) if "_tower" in name}
    (source / "optiq").mkdir()
    write_safetensors(source / "optiq" / "optiq_vision.safetensors", towers, "mlx")
    write_safetensors(source / "model.safetensors", tensors, "mlx")
    assert contents(convert(source)) == contents(convert(tiny("edge", mlx_bits=8), name="whole"))


def test_towers_beside_a_split_directory_are_kept(convert, tiny, tmp_path):
    source = shutil.copytree(tiny("moe", split_directory=True), tmp_path / "source")
    shutil.copy(tiny("moe", towers="vision") / "vision.safetensors", source)
    assert (
        contents(convert(source))["model.safetensors"]
        == contents(convert(tiny("moe"), name="whole"))["model.safetensors"]
    )


def test_a_tower_that_two_files_have_comes_from_the_one_that_runs(gemlet, convert, tiny, tmp_path):
    def seen(model):
        flags = ["--image", write_image(tmp_path / "a.png"), "--image-size", "96x96", "--stage", "embed_vision"]
        assert gemlet("trace", "-m", model, *flags, "--device", "cpu", "-o", tmp_path / "trace").returncode == 0
        return load_file(tmp_path / "trace")["embed_vision"].copy()

    # The sidecar has other names than the model's own file, and none of its scales.
    source = shutil.copytree(tiny("edge", mlx_bits=4, mlx_towers=True), tmp_path / "source")
    shutil.copy(tiny("edge", towers="vision") / "vision.safetensors", source)
    np.testing.assert_array_equal(seen(convert(source)), seen(source))


def test_a_quantised_source_keeps_what_is_already_right_and_describes_the_rest(gemlet, convert, tiny, tmp_path):
    source = tiny("moe", mlx_bits=8, mlx_mixed=True)
    result = gemlet("convert", "-m", source, "--bits", 8, "-o", tmp_path / "out")
    assert "quantised already" in result.stderr
    before, after = dequantized(source), dequantized(tmp_path / "out")
    for name, values in before.items():
        assert np.linalg.norm(after[name] - values) <= 0.01 * np.linalg.norm(values), name
    same = "language_model.model.layers.0.router.proj.weight"
    np.testing.assert_array_equal(after[same], before[same])

    name = "embed_vision.embedding_projection.weight"
    np.testing.assert_array_equal(dequantized(convert(source, "--bits", 3, name="narrow"))[name], before[name])


def formats(folder):
    """The pairs of group size and bits that the config names."""
    quantization = read_json(folder / "config.json")["quantization"]
    entries = [quantization, *(entry for entry in quantization.values() if isinstance(entry, dict))]
    return {(entry["group_size"], entry["bits"]) for entry in entries}


@pytest.mark.parametrize("group", [32, 128])
def test_other_groups_are_no_further_from_the_source_than_those_of_mlx(convert, tiny, group):
    out = convert(tiny("edge"), "--group", group)
    assert (group, 4) in formats(out)
    ours, theirs = dequantized(out), dequantized(tiny("edge", mlx_bits=4, mlx_group=group))
    for name, values in mlx_layout.to_mlx_names(arrays(tiny("edge"))).items():
        if name.startswith("language_model") and values.ndim > 1 and values.shape[-1] % group == 0:
            assert np.linalg.norm(ours[name] - values) < 1.03 * np.linalg.norm(theirs[name] - values), name


def test_weights_trained_for_q4_0_stay_on_their_grid(gemlet, convert, tiny, tmp_path):
    source, tensors = shutil.copytree(tiny("moe"), tmp_path / "source"), read_weights(tiny("moe"))
    for name, tensor in tensors.items():
        if name.startswith(f"{TEXT_PREFIX}layers") and len(tensor.shape) > 1 and "router" not in name:
            tensors[name] = from_values(from_values(tensor.values(), "Q4_0").values(), "BF16")
    write_safetensors(source / "model.safetensors", tensors, "pt")
    out = convert(source)
    assert formats(out) == {(32, 4), (64, 4), (64, 8)}  # The layers, the embeddings and the routers.
    ours = dequantized(out)
    for name, values in mlx_layout.to_mlx_names(arrays(source)).items():
        if name.startswith("language_model.model.layers") and "router" not in name:
            np.testing.assert_allclose(ours[name], values, rtol=0.01, err_msg=name)
    assert "trained for 4 bits" in gemlet("convert", "-m", source, "--group", 64, "-o", tmp_path / "coarse").stderr


def test_compressed_tensors_become_mlx_with_the_same_values(gemlet, convert, tiny):
    from tools.fixtures.reference import load_folder

    source = tiny("moe", quantizer="w4a16")
    out = convert(source)
    assert gemlet.json("inspect", out)["container"] == "MLX"
    before, after = load_folder(source)[1], load_folder(out)[1]
    assert before.keys() == after.keys()
    for name in before:
        if "embed_tokens" not in name and "router.proj" not in name:
            np.testing.assert_array_equal(after[name], before[name], err_msg=name)


def test_float_codes_are_quantised_anew_or_not_split(gemlet, convert, logits, tiny, tmp_path):
    source = tiny("moe", mlx_mode="mxfp4")
    out = convert(source, "--bits", 8)
    before, after = dequantized(source), dequantized(out)
    for name, values in before.items():
        assert np.linalg.norm(after[name] - values) <= 0.01 * np.linalg.norm(values), name
    assert np.isfinite(logits(out)).all()
    result = gemlet("convert", "-m", source, "--split", "-o", tmp_path / "split")
    assert (result.returncode, "give --bits" in result.stderr) == (1, True), result.stderr


def layer_file(path):
    content = path.read_bytes()
    return json.loads(content[:16384].rstrip(b"\0")), content[16384:]


@pytest.mark.parametrize("variant", [{}, {"mlx_bits": 4}, {"mlx_bits": 4, "mlx_mixed": True}], ids=str)
def test_split_writes_what_the_snipers_own_writers_would(convert, logits, tiny, variant):
    out, expected = convert(tiny("moe", **variant), "--split"), tiny("moe", **variant, split_directory=True)
    for layer in range(6):
        name = f"bin/layer_{layer:02}.bin"
        assert layer_file(out / name) == layer_file(expected / name)
    names = [safe_open(folder / "pinned.safetensors", "np").keys() for folder in (out, expected)]
    assert names[0] == names[1]
    np.testing.assert_array_equal(logits(out), logits(expected))


def test_splitting_and_joining_lose_nothing(convert, logits, tiny):
    whole, split = convert(tiny("moe"), "--bits", 5), convert(tiny("moe"), "--bits", 5, "--split", name="split")
    joined = convert(split, "--bits", 5, name="joined")
    assert contents(joined)["model.safetensors"] == contents(whole)["model.safetensors"]
    np.testing.assert_array_equal(logits(split), logits(whole))
    np.testing.assert_array_equal(logits(joined), logits(whole))


TABLES = ["embed_tokens", "embed_tokens_per_layer", "per_layer_model_projection", "per_layer_projection_norm"]


@pytest.mark.parametrize("variant", [{}, {"mlx_bits": 4}, {"gguf": "Q4_0"}], ids=str)
def test_npy_tables(convert, tiny, variant):
    source = tiny("edge", **variant)
    if "gguf" in variant:
        tensors = gguf_layout.read_gguf(source)[1]
        expected = [tensors[gguf_layout.gguf_name(f"{TEXT_PREFIX}{table}.weight")].values() for table in TABLES]
    else:
        values = dequantized(source) if variant else mlx_layout.to_mlx_names(arrays(source))
        expected = [values[f"{mlx_layout.MLX_TEXT_PREFIX}{table}.weight"] for table in TABLES]

    out = convert(source, "--npy")
    names = [f"{table}.weight.npy" for table in ["model.embed_tokens", *TABLES[1:]]]
    assert contents(out).keys() == set(names)
    for name, table in zip(names, expected, strict=True):
        np.testing.assert_allclose(np.load(out / name, mmap_mode="r"), table, rtol=1e-6, atol=1e-7, strict=True)


def test_tables_beside_a_checkpoint_of_a_model_that_has_only_one(convert, tiny):
    files = contents(convert(tiny("dense"), "--npy", "--bits", 4))
    assert [name for name in files if name.endswith(".npy")] == ["model.embed_tokens.weight.npy"]
    assert "model.safetensors" in files


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("flags", [[], ["--split"], ["--npy"]], ids=str)
def test_a_write_that_fails_leaves_the_destination_as_it_was(gemlet, tiny, tmp_path, flags, existing):
    if existing:
        (tmp_path / "out").mkdir()

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    result = gemlet("convert", "-m", tiny("moe"), "-o", tmp_path / "out", *flags, preexec_fn=limit_files)
    assert (result.returncode, "cannot write" in result.stderr) == (1, True), result.stderr
    assert list(tmp_path.rglob("*")) == ([tmp_path / "out"] if existing else [])


@pytest.fixture
def large_model(tiny, tmp_path):
    """A vocabulary of two million makes a gigabyte of embeddings, which as a hole in the file takes no room."""
    folder = shutil.copytree(tiny("dense"), tmp_path / "source" / "model")
    config, rows = read_json(folder / "config.json"), 1 << 21
    config["text_config"]["vocab_size"] = rows
    write_json(folder / "config.json", config)
    content = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header, end = json.loads(content[8:start]), len(content) - start
    header[f"{TEXT_PREFIX}embed_tokens.weight"] |= {"shape": [rows, 256], "data_offsets": [end, end + rows * 512]}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text + content[start:])
        file.truncate(file.tell() + rows * 512)
    return folder


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_kill_leaves_no_destination_and_the_next_run_tidies_up(gemlet, convert, tiny, large_model, tmp_path, stop):
    out, working = tmp_path / "out", tmp_path / "out.gemlet-partial"
    with subprocess.Popen([gemlet.path, "convert", "-m", large_model, "--threads", "1", "-o", out]) as process:
        try:
            while not (working / "model.safetensors").exists():
                assert process.poll() is None
                time.sleep(0.002)
            process.send_signal(signal.SIGSTOP)
            rival = gemlet("convert", "-m", tiny("dense"), "-o", out)
        finally:
            process.send_signal(stop)
            process.send_signal(signal.SIGCONT)
    assert (rival.returncode, "another process" in rival.stderr) == (1, True), rival.stderr
    assert (out.exists(), working.exists(), (working / "config.json").exists()) == (
        False,
        stop == signal.SIGKILL,
        False,
    )
    assert contents(convert(tiny("dense"))) == contents(convert(tiny("dense"), name="fresh"))
    assert not working.exists()


def test_memory_does_not_grow_with_the_model(gemlet, large_model, tmp_path):
    """Linux would start a child's peak at its parent's, so the data segment is limited instead."""

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (128 << 20, 128 << 20))

    flags = ["-m", large_model, "--bits", 2, "--threads", 2, "-o", tmp_path / "out"]
    result = gemlet("convert", *flags, preexec_fn=limit_memory)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "out" / "model.safetensors").stat().st_size > 128 << 20
    shutil.rmtree(tmp_path / "out")


def test_a_weight_that_is_not_a_number_is_refused(gemlet, tiny, tmp_path):
    source, tensors = shutil.copytree(tiny("dense"), tmp_path / "source"), read_weights(tiny("dense"))
    name = f"{TEXT_PREFIX}layers.3.mlp.up_proj.weight"
    values = tensors[name].values().copy()
    values[5, 77] = np.nan
    write_safetensors(source / "model.safetensors", tensors | {name: from_values(values, "F32")}, "pt")
    result = gemlet("convert", "-m", source, "-o", tmp_path / "out")
    assert (result.returncode, "layers.3.mlp.up_proj holds" in result.stderr) == (1, True), result.stderr
    assert list(tmp_path.iterdir()) == [source]


def test_refusals(gemlet, tiny, tmp_path):
    taken, model = tmp_path / "taken", tiny("edge")
    taken.mkdir()
    (taken / "notes").write_text("mine")
    (tmp_path / "empty").mkdir()
    for flags, status, words in [
        (["-m", model, "-o", taken], 1, "not an empty folder"),
        (["-m", model, "-o", taken / "notes"], 1, "not an empty folder"),
        (["-m", model, "-o", model], 1, "not an empty folder"),
        (["-m", model, "-o", "."], 1, "a new folder inside it"),
        (["-m", model, "-o", "out", "--split"], 1, "no experts"),
        (["-m", tiny("edge", gguf="Q4_0"), "-o", "out"], 1, "safetensors folder"),
        (["-m", model, "-o", "out", "--bits", 7], 2, "--bits"),
        (["-m", model, "-o", "out", "--group", 16], 2, "--group"),
        (["-m", model], 2, "--output"),
    ]:
        result = gemlet("convert", *flags, cwd=tmp_path / "empty")
        assert (result.returncode, words in result.stderr) == (status, True), result.stderr
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "empty", taken, taken / "notes"]


@pytest.mark.parametrize("name", ["a folder é/", "new/parents/out", "empty", "link"])
def test_ordinary_destinations(gemlet, tiny, tmp_path, name):
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("empty")
    assert gemlet("convert", "-m", tiny("dense"), "-o", name, cwd=tmp_path).returncode == 0
    assert gemlet.json("inspect", tmp_path / name)["container"] == "MLX"
