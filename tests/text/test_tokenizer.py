"""The tokenizer with Gemma 4's real vocabulary."""

import random

import pytest

BYTE_IDS = range(238, 238 + 256)


@pytest.mark.parametrize(
    ("text", "ids"), [("\n", [107]), ("\n\n", [108]), ("\n\n\n", [109]), ("Hello world", [9259, 1902])]
)
def test_white_space_is_neither_added_nor_split(probe, text, ids):
    assert probe("encode", text) == ids


def test_byte_pieces_stream_as_one_character(probe):
    assert probe("stream", [478, 397, 404, 391]) == ["", "", "", "\U0001f999", ""]


def test_marker_ids(probe):
    media = [255999, 258880, 258882, 256000, 258881, 258883, 258884]
    assert probe("markers") == {"begin": 2, "stop": [1, 106, 50], "media": media}


def test_no_merge_makes_a_marker(probe, peer):
    markers = peer.get_added_tokens_decoder()
    assert len(markers) == 24
    for marker_id, marker in markers.items():
        assert probe("encode", marker.content) == [marker_id]
        assert not markers.keys() & probe("encode_plain", marker.content)


def random_fragment(rng, peer):
    match rng.randrange(8):
        case 0:
            return rng.choice([" ", "\n", "\t", "▁", "a", "=", "-", ".", "ha", " \n"]) * rng.randrange(1, 300)
        case 1:
            return chr(rng.choice([rng.randrange(0x100), rng.randrange(0xD800), rng.randrange(0xE000, 0x110000)]))
        case 2:
            return peer.id_to_token(rng.randrange(BYTE_IDS.stop))[: rng.randrange(3, 20)]  # Markers, whole and cut.
        case 3 | 4:
            return peer.id_to_token(rng.randrange(peer.get_vocab_size())).replace("▁", " ")
        case _:
            return peer.id_to_token(rng.randrange(BYTE_IDS.stop, 5000)).replace("▁", rng.choice([" ", ""]))


def test_random_texts_agree_with_tokenizers(probe, peer):
    rng = random.Random(1)
    for _ in range(500):
        text = "".join(random_fragment(rng, peer) for _ in range(rng.choice([1, 5, 30, 200])))
        ids = peer.encode(text).ids
        assert probe("encode", text) == ids
        assert probe("decode", ids) == peer.decode(ids, skip_special_tokens=False)


@pytest.mark.parametrize("alphabet", [" ", "\n", "a", "=", "ab", "ACGT", " \t\n", "的一是不了"], ids=ascii)
def test_long_texts_without_words_agree_with_tokenizers(probe, peer, alphabet):
    text = "".join(random.Random(2).choices(alphabet, k=50_001))
    assert probe("encode", text) == peer.encode(text).ids


def test_every_piece_decodes_as_in_tokenizers(probe, peer):
    ids = [index for index in range(peer.get_vocab_size()) if index not in BYTE_IDS[128:]]
    assert probe("decode", ids) == peer.decode(ids, skip_special_tokens=False)


def test_llama_cpp_vectors(probe, vectors):
    texts = vectors("ggml-vocab-gemma-4.gguf.inp").split("\n__ggml_vocab_test__\n")
    lines = vectors("ggml-vocab-gemma-4.gguf.out").splitlines()
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        assert probe("encode", text) == [int(word) for word in line.split()]


def test_transformers_vectors(probe, vectors):
    for case in vectors("lattice-corpus_goldens.json") + vectors("mlx-bun-tokenizer.json")["cases"]:
        assert probe("encode", case["text"]) == case["ids"]
        # The markers were skipped when these were decoded, and we keep them.
        assert probe("decode", case["ids"]) == case["text" if case.get("category") == "marker" else "decoded"]

    published = vectors("pegainfer-12B-it.json")
    for case in published["probes"]:
        assert probe("encode", case["text"]) == case["ids_plain"]
    for marker in published["special_tokens"].values():
        assert probe("encode", marker["token"]) == [marker["id"]]


def test_vectors_of_broken_characters(probe, vectors):
    for case in vectors("lattice-decode_goldens.json"):
        assert probe("decode", case["ids"]) == "".join(probe("stream", case["ids"])) == case["decoded"]
