"""A damaged model exits 1, naming the file, the cause and the remedy. An ordinary one works however it was saved."""

import json
import os
import re
import struct

import pytest

RUN = ["run", "Hello", "--temperature", 0, "--max-tokens", 4]
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 3349516256\n"


@pytest.fixture(params=["safetensors", "gguf"])
def damaged(request, tiny, copy):
    """What to give -m, and the file of weights in it."""
    path = copy(tiny("edge", gguf="Q4_0") if request.param == "gguf" else tiny("edge"))
    return path, path / "model.safetensors" if path.is_dir() else path


def assert_refused(gemlet, model, file, cause, remedy):
    for command in [RUN, ["inspect"]]:
        result = gemlet(*command, "-m", model)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        assert str(file) in result.stderr
        assert re.search(cause, result.stderr), result.stderr
        assert re.search(remedy, result.stderr), result.stderr


def replace_once(file, old, new):
    data = file.read_bytes()
    assert (data.count(old), len(old)) == (1, len(new))
    file.write_bytes(data.replace(old, new))


@pytest.mark.parametrize("share", [0.001, 0.5, 0.9999])
def test_a_truncated_file(gemlet, damaged, share):
    model, file = damaged
    os.truncate(file, int(file.stat().st_size * share))
    assert_refused(gemlet, model, file, "truncated", "download")


def test_a_git_lfs_pointer(gemlet, damaged):
    model, file = damaged
    file.write_text(LFS_POINTER)
    assert_refused(gemlet, model, file, "Git LFS pointer", "git lfs pull")


def test_a_missing_tensor(gemlet, damaged):
    model, file = damaged
    name = "language_model.layers.1.mlp.up_proj" if model.is_dir() else "blk.1.ffn_up"
    replace_once(file, f"{name}.weight".encode(), f"{name}.hidden".encode())
    assert_refused(gemlet, model, model, re.escape(name), "download")


def test_a_header_that_lies_about_its_own_size(gemlet, damaged):
    model, file = damaged
    with file.open("r+b") as opened:
        opened.seek(0 if model.is_dir() else 8)  # The header's length, or the count of tensors.
        opened.write(struct.pack("<Q", 1 << 60))
    assert_refused(gemlet, model, file, str(1 << 60), "download")


def test_a_header_that_lies_about_a_tensor(gemlet, model, copy):
    file = copy(model) / "model.safetensors"
    data = file.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + length])
    header["model.language_model.norm.weight"]["shape"] = [1 << 40]
    text = json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(text)) + text + data[8 + length :])
    assert_refused(gemlet, file.parent, file, "norm.weight", "download")


@pytest.mark.parametrize("name", ["e3b", "models/none.gguf", "./none"])
def test_a_model_that_is_not_there(gemlet, name):
    assert_refused(gemlet, name, name, "No such file", "a folder, a .gguf file")


def test_a_prompt_longer_than_the_context(gemlet, model):
    result = gemlet("run", "-m", model, "--ids", ",".join(["400"] * 100), "--context", 64, "--max-tokens", 1)
    assert (result.returncode, result.stdout) == (1, "")
    assert all(words in result.stderr for words in ["100", "64", "--context"]), result.stderr


def test_a_config_with_a_bom_and_crlf_in_a_folder_with_spaces_and_accents(gemlet, model, copy):
    folder = copy(model, "mes modèles 模型")
    for file in folder.glob("*.json"):
        text = json.dumps(json.loads(file.read_text()), indent=2)
        file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert gemlet.json(*RUN, "-m", f"{folder}/")["ids"] == gemlet.json(*RUN, "-m", model)["ids"]
