"""What a fine-tune may change besides its weights: its head, its tokens and its chat template."""

import json
import random
import shutil

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.server.running import CHAT, HELLO, Server
from tests.text.grammar.probe import start_probe
from tools.fixtures import gguf_layout, mlx_layout
from tools.fixtures.compare import compare
from tools.fixtures.folders import read_json, read_weights, write_json, write_safetensors
from tools.fixtures.tensors import from_values
from tools.fixtures.variants import assistant_folder

PLAIN = ["--device", "cpu", "--isa", "plain", "--threads", 1]
PROMPT = [2, *np.random.default_rng(0).integers(364, 1017, 20).tolist()]
IDS = ["--ids", ",".join(map(str, PROMPT))]
EMBEDDINGS = "model.language_model.embed_tokens.weight"
ADDED = ["<acme>", "<acme>s", "New York", " née", "日本", "the"]
SPECIAL = ["<|im_start|>", "[A B]", "York!"]
FOREIGN = "{# Not <|turn>. #}{% for message in messages %}### {{ message.role }}: {{ message.content }}{% endfor %}"


def load(path):
    import torch
    import transformers

    return transformers.AutoModelForImageTextToText.from_pretrained(path, dtype=torch.float32)


def logits_of(model, ids=PROMPT):
    import torch

    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()


@pytest.fixture
def trace(gemlet, tmp_path):
    def logits(model, *flags):
        result = gemlet("trace", "-m", model, "-o", tmp_path / "trace", *(flags or [*IDS, *PLAIN]))
        assert result.returncode == 0, result.stderr
        return load_file(tmp_path / "trace")["logits"].copy()

    return logits


def rewritten(source, out, change, **config):
    """A copy of a folder, in which `change` has been applied to the tensors by name."""
    shutil.copytree(source, out, ignore=shutil.ignore_patterns("model*.safetensors*"))
    write_safetensors(out / "model.safetensors", change(read_weights(source)), "pt")
    write_json(out / "config.json", read_json(source / "config.json") | config)
    return out


def rewritten_gguf(source, out, metadata=None, tensors=None):
    old_metadata, old_tensors = gguf_layout.read_gguf(source)
    kept = {key: value for key, value in old_metadata.items() if key.startswith(("gemma4.", "tokenizer."))}
    return gguf_layout.write_gguf(out, kept | (metadata or {}), old_tensors | (tensors or {}))


@pytest.fixture(scope="module")
def head(tiny):
    return from_values(read_weights(tiny("edge"))[EMBEDDINGS].values()[::-1] / 2, "BF16")


@pytest.fixture(scope="module")
def model(tiny, head, tmp_path_factory):
    """Its config still says that the head is tied."""
    out = tmp_path_factory.mktemp("head") / "model"
    return rewritten(tiny("edge"), out, lambda tensors: tensors | {"lm_head.weight": head})


@pytest.fixture(scope="module")
def expected(model):
    return logits_of(load(model))


class TestOwnHead:
    def test_every_container_gives_the_logits_of_transformers(self, trace, tiny, model, head, expected, tmp_path):
        assert compare(expected, trace(tiny("edge")))["rel"] > 0.5
        untied = rewritten(model, tmp_path / "untied", dict, tie_word_embeddings=False)
        as_gguf = rewritten_gguf(tiny("edge", gguf="BF16"), tmp_path / "m.gguf", tensors={"output.weight": head})
        for path in (model, untied, as_gguf):
            assert compare(expected, trace(path))["rel"] < 1e-3, path
        assert compare(expected, trace(model, *IDS, "--device", "cpu"))["rel"] < 0.06

    def test_a_head_stands_in_for_tied_embeddings(self, trace, tiny, tmp_path):
        def rename(tensors):
            return {"lm_head.weight" if name == EMBEDDINGS else name: tensor for name, tensor in tensors.items()}

        np.testing.assert_array_equal(trace(rewritten(tiny("edge"), tmp_path / "m", rename)), trace(tiny("edge")))

    def test_it_takes_the_embeddings_place_in_memory(self, gemlet, tiny, model, head):
        ours, tied = (gemlet.json("inspect", "-m", path, *PLAIN, "--context", 64) for path in (model, tiny("edge")))
        assert ours["parameters"] - tied["parameters"] == np.prod(head.shape)
        assert ours["minimum_bytes"] == tied["minimum_bytes"]

    def test_drafts_change_nothing(self, gemlet, tiny, model, expected):
        flags = ["run", "-m", model, *IDS, *PLAIN, "--temperature", 0, "--max-tokens", 12, "--ignore-eos"]
        drafted = gemlet.json(*flags, "--draft", assistant_folder(tiny("edge", assistant=True)), "--draft-depth", 3)
        assert drafted["stats"]["drafted"] > 0
        assert drafted["ids"] == gemlet.json(*flags, "--draft", "off")["ids"]
        assert drafted["ids"][0] == expected[-1].argmax()

    def test_convert_keeps_it(self, gemlet, trace, model, tmp_path):
        out = tmp_path / "mlx"
        assert gemlet("convert", "-m", model, "-o", out, "--bits", 8).returncode == 0
        config = read_json(out / "config.json")
        assert config["tie_word_embeddings"] is config["text_config"]["tie_word_embeddings"] is False

        stored = {name: tensor.values() for name, tensor in read_weights(out).items()}
        assert "language_model.lm_head.scales" in stored
        arrays = mlx_layout.from_mlx_names(mlx_layout.dequantize(stored, config["quantization"]))
        arrays["lm_head.weight"] = arrays.pop("model.language_model.lm_head.weight")
        decoded = {name: from_values(array, "F32") for name, array in arrays.items()}
        expected = logits_of(load(rewritten(model, tmp_path / "decoded", lambda _: decoded)))
        assert compare(expected, trace(out))["rel"] < 1e-3

    def test_convert_leaves_out_a_mere_copy(self, gemlet, tiny, tmp_path):
        model = rewritten(tiny("edge"), tmp_path / "m", lambda old: old | {"lm_head.weight": old[EMBEDDINGS]})
        assert gemlet("convert", "-m", model, "-o", tmp_path / "mlx").returncode == 0
        assert not [name for name in read_weights(tmp_path / "mlx") if "lm_head" in name]
        assert read_json(tmp_path / "mlx" / "config.json")["tie_word_embeddings"] is True


@pytest.fixture(scope="module")
def tuned(tiny, tmp_path_factory):
    """A folder as transformers saves it, with its tokenizer and its model."""
    import transformers

    folder = tmp_path_factory.mktemp("added")
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(tiny("edge")), load(tiny("edge"))
    tokenizer.add_tokens(ADDED)
    tokenizer.add_tokens(SPECIAL, special_tokens=True)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return folder, tokenizer, model


class TestAddedTokens:
    def test_seeded_text_gets_the_ids_of_transformers(self, gemlet, tiny, tuned, tmp_path):
        folder, tokenizer, _ = tuned
        metadata = gguf_layout.read_gguf(tiny("edge", gguf="BF16"))[0]
        types = dict(enumerate(metadata["tokenizer.ggml.token_type"]))
        for tokens, kind in [(ADDED, gguf.TokenType.USER_DEFINED), (SPECIAL, gguf.TokenType.CONTROL)]:
            types |= dict.fromkeys(tokenizer.convert_tokens_to_ids(tokens), int(kind))
        ids = list(range(len(tokenizer)))
        keys = {"tokens": tokenizer.convert_ids_to_tokens(ids), "token_type": [types[index] for index in ids]}
        keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        as_gguf = rewritten_gguf(tiny("edge", gguf="BF16"), tmp_path / "m.gguf", keys)

        words = [*ADDED, *SPECIAL, "New▁York", "[A▁B]", "<acme", "<turn|>", "!", "s", " ", "\n", "o", "日"]
        text = "".join(random.Random(0).choices(words, k=3000))
        expected = tokenizer.encode(text, add_special_tokens=False)
        for model in (folder, as_gguf):
            assert gemlet.json("tokenize", "-m", model, input=text)["ids"] == expected
            decoded = gemlet("tokenize", "-m", model, "--decode", input=",".join(map(str, expected))).stdout
            assert decoded == tokenizer.decode(expected)

    def test_those_of_tokenizer_config_count_too(self, gemlet, tiny, tmp_path):
        import transformers

        folder = shutil.copytree(tiny("edge"), tmp_path / "model")
        size = len(transformers.AutoTokenizer.from_pretrained(folder))
        listed = {str(size + index): {"content": text, "special": False} for index, text in enumerate(["<a>", "<b c>"])}
        additions = {"added_tokens_decoder": listed, "extra_special_tokens": ["he", "<acme>"]}
        write_json(folder / "tokenizer_config.json", read_json(folder / "tokenizer_config.json") | additions)
        text = "the <acme> then<b c><a> <turn|>"
        expected = transformers.AutoTokenizer.from_pretrained(folder).encode(text, add_special_tokens=False)
        assert gemlet.json("tokenize", "-m", folder, input=text)["ids"] == expected
        assert {size, size + 1, size + 2} <= set(expected)

        refused = gemlet("run", "-m", folder, *PLAIN, "--max-tokens", 1, "<acme>")  # It has no embedding.
        assert refused.returncode != 0 and "resize" in refused.stderr, refused.stderr

    def test_an_early_vocabulary_runs_beside_googles_config(self, gemlet, tiny, tmp_path):
        folder = shutil.copytree(tiny("edge"), tmp_path / "model")
        path = folder / "tokenizer.json"
        path.write_bytes(path.read_bytes().replace(b"<|video|>", b"<unused>"))
        config = read_json(folder / "tokenizer_config.json") | {"extra_special_tokens": ["<|video|>"]}
        write_json(folder / "tokenizer_config.json", config)
        flags = [*PLAIN, "--max-tokens", 2, "--temperature", 0, "Hi"]
        assert gemlet.json("run", "-m", folder, *flags)["ids"] == gemlet.json("run", "-m", tiny("edge"), *flags)["ids"]

    def test_one_token_in_and_its_text_out(self, gemlet, trace, tuned, tmp_path):
        folder, tokenizer, model = tuned
        ids = gemlet.json("run", "-m", folder, *PLAIN, "--max-tokens", 1, "<acme> <|im_start|> <turn|>")["prompt_ids"]
        assert [ids.count(tokenizer.convert_tokens_to_ids(each)) for each in ("<acme>", "<|im_start|>")] == [1, 1]
        assert ids.count(tokenizer.convert_tokens_to_ids("<turn|>")) == 1  # The one that ends the user's turn.
        assert compare(logits_of(model, ids), trace(folder, "--ids", ",".join(map(str, ids)), *PLAIN))["rel"] < 1e-3

        with Server(gemlet, folder, ["--context", 256], tmp_path / "log") as server:
            for token in ("<acme>", "<|im_start|>"):
                answer = server.chat(HELLO, logit_bias={tokenizer.convert_tokens_to_ids(token): 100}, max_tokens=2)
                assert answer["choices"][0]["message"]["content"] == 2 * token

    def test_a_grammar_reads_them_as_their_text(self, tuned):
        text = json.dumps("<acme> New York<|im_start|>")
        with start_probe(tuned[0]) as ask:
            assert ask("write", {"type": "string"}, False, text=text) == {"finished": True, "json": text}
            assert not ask("write", {"type": "string", "maxLength": 5}, False, text='"<acme>"')["finished"]
            for schema in ({"type": "string", "maxLength": 8}, {"pattern": "^[A-Za-z ]+$"}):
                assert ask("wrong_masks", schema, False, text='"a') == []


class TestChatTemplate:
    @pytest.fixture
    def with_template(self, tiny, tmp_path):
        def write(place, template):
            if place == "gguf":
                metadata = {"tokenizer.chat_template": template}
                return rewritten_gguf(tiny("edge", gguf="Q4_0"), tmp_path / "m.gguf", metadata)
            folder = shutil.copytree(tiny("edge"), tmp_path / "model", dirs_exist_ok=True)
            if place.endswith(".jinja"):
                (folder / place).write_bytes(template.encode())
            else:
                settings = read_json(folder / place) if (folder / place).exists() else {}
                write_json(folder / place, settings | {"chat_template": template})
            return folder

        return write

    @pytest.fixture
    def run(self, gemlet):
        return lambda model, *flags: gemlet("run", "-m", model, *PLAIN, "--max-tokens", 2, "--seed", 1, *flags, "Hi")

    @pytest.mark.parametrize(
        ("place", "template"),
        [
            ("chat_template.jinja", FOREIGN),
            ("chat_template.json", FOREIGN),
            ("tokenizer_config.json", FOREIGN),
            ("tokenizer_config.json", [{"name": "default", "template": FOREIGN}]),
            ("gguf", FOREIGN * 100),
        ],
        ids=["jinja", "processor", "tokenizer", "named", "gguf"],
    )
    def test_another_format_is_refused_for_chat_alone(self, run, with_template, place, template):
        model = with_template(place, template)
        refused = run(model)
        assert refused.returncode != 0 and not refused.stdout
        assert "--raw" in refused.stderr and "--chat-template gemma" in refused.stderr
        assert [run(model, *flags).returncode for flags in (["--raw"], ["--chat-template", "gemma"])] == [0, 0]

    def test_the_server_and_convert_agree(self, gemlet, run, with_template, tmp_path):
        model = with_template("chat_template.jinja", FOREIGN)
        with Server(gemlet, model, ["--context", 256], tmp_path / "log") as server:
            reply = server.send(CHAT, {"messages": HELLO})
            assert (reply.status, "/v1/completions" in reply.text, str(tmp_path) in reply.text) == (400, True, False)
            server.post("/v1/completions", prompt="### user: Hi", max_tokens=1)
        assert gemlet("convert", "-m", model, "-o", tmp_path / "mlx").returncode == 0
        assert "template is not Gemma's" in run(tmp_path / "mlx").stderr

    def test_only_a_changed_template_gets_a_note(self, run, with_template, tiny):
        assert "template" not in run(tiny("edge")).stderr
        model = with_template("chat_template.jinja", "<|turn>system\nYou are Acme.<turn|>")
        noted = run(model)
        assert (noted.returncode, noted.stdout) == (0, run(tiny("edge")).stdout)
        assert "not one of Google's" in noted.stderr
        assert "template" not in run(model, "--chat-template", "gemma").stderr

    def test_googles_templates_get_no_note(self, run, with_template, shared):
        templates = sorted({path.read_text(encoding="utf-8") for path in shared.glob("checkpoints/*/*.jinja")})
        assert len(templates) >= 6
        cases = [("chat_template.jinja", "\ufeff" + text.replace("\n", "\r\n")) for text in templates]
        for place, template in [*cases, ("gguf", templates[0])]:
            result = run(with_template(place, template))
            assert (result.returncode, "template" in result.stderr) == (0, False), result.stderr
