import json
import os
import struct
import subprocess
from pathlib import Path

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

MARKER_TYPES = (3, 4)  # GGUF's control and user-defined tokens.


@pytest.fixture(scope="session")
def probe(real_vocabulary, pytestconfig):
    """`probe(action, input)` asks text_probe.cpp, which has the real vocabulary."""
    build = Path(os.environ.get("GEMLET_BINARY", pytestconfig.rootpath / "build" / "gemlet")).resolve().parent
    command = [build / "tests" / "text" / "text_probe", real_vocabulary]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:

        def ask(action, value=None):
            print(json.dumps([action, value]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def read_array(data, key):
    """An array of int32 or strings in GGUF metadata. The gguf package is many times slower on arrays this long."""
    at = data.index(key.encode()) + len(key)
    _, element_type, count = struct.unpack_from("<IIQ", data, at)
    at += 16
    if element_type == 5:
        return struct.unpack_from(f"<{count}i", data, at)
    strings = []
    for _ in range(count):
        start = at + 8
        at = start + int.from_bytes(data[at:start], "little")
        strings.append(data[start:at].decode())
    return strings


@pytest.fixture(scope="session")
def peer(real_vocabulary):
    """The real vocabulary in the tokenizers package, set up as by transformers' GemmaTokenizer."""
    data = real_vocabulary.read_bytes()
    pieces, types, merges = (read_array(data, f"tokenizer.ggml.{key}") for key in ("tokens", "token_type", "merges"))
    ids = {piece: index for index, piece in enumerate(pieces)}
    pairs = [tuple(merge.split(" ")) for merge in merges]
    tokenizer = Tokenizer(models.BPE(ids, pairs, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    markers = [piece for piece, kind in zip(pieces, types, strict=True) if kind in MARKER_TYPES]
    tokenizer.add_special_tokens([AddedToken(marker, normalized=False) for marker in markers])
    return tokenizer


@pytest.fixture
def vectors(shared):
    """`vectors(name)` is a file of published answers: parsed if it is JSON, or else its exact text."""

    def read(name):
        text = (shared / "checkpoints" / "tokenizer" / name).read_bytes().decode()
        return json.loads(text) if name.endswith(".json") else text

    return read
