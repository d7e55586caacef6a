"""LoRA adapters against peft. GEMLET_DEVICE=cuda or vulkan runs the same tests on a GPU."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.model.test_parity import DEVICE, PLAIN, PROMPT, assert_exact, trace  # noqa: F401
from tests.server.running import Server
from tests.support.accuracy import assert_within, limits_for
from tools.fixtures import adapters
from tools.fixtures.compare import compare
from tools.fixtures.folders import read_json, write_json

A = "base_model.model.model.language_model.layers.1.self_attn.q_proj.lora_A.weight"


@pytest.fixture(scope="module")
def adapt(tmp_path_factory):
    """`adapt(model, name, **settings)` is the folder of a new adapter, and peft's logits with it."""

    def make(model, name, **settings):
        from tools.fixtures.reference import Reference

        reference, folder = Reference(model), tmp_path_factory.mktemp("adapters") / name
        adapters.add_adapter(reference, folder, **settings)
        return folder, reference.logits(PROMPT)

    return make


@pytest.fixture(scope="module")
def pirate(adapt, tiny):
    return adapt(tiny("edge"), "pirate")[0]


@pytest.fixture
def edited(pirate, tmp_path):
    """`edited(tensors, **settings)` is a copy of that adapter with those changes. A tensor of None is removed."""

    def make(tensors=None, **settings):
        folder = shutil.copytree(pirate, tmp_path / "edited", dirs_exist_ok=True)
        write_json(folder / "adapter_config.json", read_json(pirate / "adapter_config.json") | settings)
        changed = load_file(pirate / "adapter_model.safetensors") | (tensors or {})
        save_file(
            {name: array for name, array in changed.items() if array is not None}, folder / "adapter_model.safetensors"
        )
        return folder

    return make


@pytest.mark.parametrize(
    ("family", "variant", "settings"),
    [
        ("edge", {}, {"target_modules": "all-linear"}),
        ("edge", {"gguf": "Q4_0"}, {"r": 5, "use_rslora": True, "lora_alpha": 4}),
        ("moe", {"mlx_bits": 4}, {"rank_pattern": {"o_proj": 40}, "alpha_pattern": {r"layers\.2\.mlp\.up_proj": 3}}),
        ("dense", {}, {"target_modules": r".*language_model.*\.(k_proj|down_proj)"}),
    ],
    ids=["all-linear", "rslora", "patterns", "some"],
)
def test_logits_are_those_of_peft(adapt, trace, tiny, reference, family, variant, settings):  # noqa: F811
    model = tiny(family, **variant)
    # Any rounding tips a random router's near ties, so there the factors have values that gemlet keeps exactly.
    folder, expected = adapt(model, "adapter", in_bf16=family == "moe", **settings)
    assert compare(reference(model).logits(PROMPT), expected)["rel"] > 0.15
    assert_exact(expected, trace(model, "--lora", folder, *PLAIN))
    for chunk in [1, 7, 40, 512]:
        found = trace(model, "--lora", folder, *DEVICE, "--prefill-chunk", chunk)
        assert_within(limits_for(family, variant), expected, found)


def test_each_way_to_store_or_name_an_adapter_gives_the_same_bits(trace, tiny, pirate, edited, tmp_path):  # noqa: F811
    expected = trace(tiny("edge"), "--lora", pirate, *DEVICE)
    mlx, gguf = adapters.write_as_mlx(pirate, tmp_path / "mlx"), adapters.write_as_gguf(pirate, tmp_path / "a.gguf")
    for path in [mlx, mlx / "adapters.safetensors", gguf, pirate / "adapter_config.json"]:
        np.testing.assert_array_equal(trace(tiny("edge"), "--lora", path, *DEVICE), expected)
    folder = edited(base_model_name_or_path=str(tiny("edge")))
    shutil.copy(gguf, folder)
    np.testing.assert_array_equal(trace(folder, *DEVICE), expected)


def test_drafts_and_streaming_change_no_token(gemlet, adapt, tiny):
    model = tiny("moe", assistant=True)
    flags = ["run", "Hi", "-m", model, "--lora", adapt(model, "adapter")[0], *DEVICE, "--seed", 1, "--max-tokens", 16]
    expected = gemlet.json(*flags, "--draft", "off")["ids"]
    assert gemlet.json(*flags, "--draft-depth", 3)["ids"] == expected
    assert gemlet.json(*flags, "--expert-slots", 9, "--reproducible")["ids"] == expected


def test_what_cannot_be_applied_is_refused_by_name(gemlet, tiny, pirate, edited):
    def pair(module, b):
        name = f"base_model.model.{module}.lora_"
        return {f"{name}A.weight": np.ones((2, 256), np.float32), f"{name}B.weight": np.full((8, 2), b, np.float32)}

    def refusal(folder, model="edge"):
        result = gemlet("run", "Hi", "--max-tokens", 1, "-m", tiny(model), "--lora", folder)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        assert "download" not in result.stderr
        return result.stderr

    for key, value in [("use_dora", True), ("peft_type", "IA3"), ("bias", "all"), ("init_lora_weights", "pissa")]:
        assert key in refusal(edited(**{key: value}))
    assert "regular expression" in refusal(edited(alpha_pattern={".*_proj": 2}))
    for module in [
        "lm_head",
        "model.vision_tower.encoder.layers.0.mlp.up_proj.linear",
        "model.language_model.layers.0.experts",
    ]:
        assert module[-20:] in refusal(edited(pair(module, 1)))
    assert "lm_head.weight" in refusal(edited({"base_model.model.lm_head.weight": np.zeros((8, 256), np.float32)}))
    assert "input_layernorm" in refusal(edited(pair("model.language_model.layers.0.input_layernorm", 1)))
    assert "other factor is missing" in refusal(edited({A: None}))
    assert "NaN" in refusal(edited({A: np.full((16, 256), np.nan, np.float32)}))
    assert "size of Gemma 4" in refusal(pirate, "dense")
    assert "not an adapter" in refusal(tiny("edge", gguf="Q4_0"))
    assert "no adapter_config.json" in refusal(tiny("edge"))
    assert gemlet("run", "Hi", "-m", tiny("edge"), "--lora", pirate, "--lora", pirate).returncode == 2

    orphan = gemlet("run", "Hi", "-m", edited(base_model_name_or_path="/no/such/model"))
    assert (orphan.returncode, "an adapter for /no/such/model" in orphan.stderr) == (1, True), orphan.stderr


def test_a_disk_cache_serves_only_the_adapter_that_filled_it(gemlet, tiny, edited, tmp_path):
    def cached(*flags):
        prompt = ["--ids", ",".join(map(str, PROMPT)), "--max-tokens", 1, "--cache-dir", tmp_path / "cache"]
        return gemlet.json("run", "-m", tiny("edge"), *prompt, *DEVICE, *flags)["stats"]["cached_tokens"] > 0

    folder = edited()
    assert [cached(), cached("--lora", folder), cached("--lora", folder), cached()] == [False, False, True, True]
    write_json(folder / "adapter_config.json", read_json(folder / "adapter_config.json") | {"lora_alpha": 1})
    assert not cached("--lora", folder)
    assert not cached("--lora", edited({A: np.zeros((16, 256), np.float32)}))


def test_two_adapters_and_the_model_on_one_server_answer_as_each_does_alone(gemlet, adapt, tiny, pirate, tmp_path):
    model, poet = tiny("edge"), adapt(tiny("edge"), "second", seed=1, r=4, lora_alpha=8)[0]
    greedy = ["--ids", ",".join(map(str, PROMPT)), "--temperature", 0, "--max-tokens", 48, "--ignore-eos", *DEVICE]
    flags = {"model": [], "pirate": ["--lora", pirate], "poet": ["--lora", poet]}
    alone = {name: gemlet.json("run", "-m", model, *greedy, *more)["text"] for name, more in flags.items()}
    assert len(set(alone.values())) == 3

    def complete(server, name):
        options = {"temperature": 0, "max_tokens": 48, "extra_body": {"ignore_eos": True}}
        answer = server.openai.completions.create(model=name, prompt=PROMPT, **options)
        return answer.model, answer.choices[0].text, answer.usage.prompt_tokens_details.cached_tokens

    with Server(gemlet, model, [*DEVICE, "--lora", pirate, "--lora", f"poet={poet}"], tmp_path / "log") as server:
        assert [listed.id for listed in server.openai.models.list()] == list(alone)
        assert server.openai.models.retrieve("poet").id == "poet"
        assert [complete(server, name) for name in alone] == [(name, text, 0) for name, text in alone.items()]
        with ThreadPoolExecutor(6) as pool:
            together = list(pool.map(lambda name: complete(server, name), [*alone, *alone]))
        assert together == [(name, text, len(PROMPT) - 1) for name, text in alone.items()] * 2
        assert complete(server, "unknown")[:2] == ("model", alone["model"])
        shutil.copyfile(pirate / "adapter_model.safetensors", poet / "adapter_model.safetensors")
        assert complete(server, "poet")[1] == alone["poet"]

    with Server(gemlet, model, [*DEVICE, "--lora", pirate], tmp_path / "other log") as server:
        assert complete(server, "unknown")[:2] == ("pirate", alone["pirate"])
        assert complete(server, "model")[:2] == ("model", alone["model"])
