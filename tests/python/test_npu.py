"""gemlet.npu and its exporter, against transformers. No NPU is involved: see tests/support/stand_ins/axengine.py."""

import importlib
import json
import os
import pickle
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import openai
import pytest

from tests.server.running import CITY, function, image_part, user
from tests.support import npu_logits
from tests.support.accuracy import FLOATS, GPU, assert_within
from tests.support.npu_logits import answer, answer_all
from tools.fixtures.cache import cached, digest, load_reference
from tools.fixtures.compare import log_softmax
from tools.fixtures.media import write_image, write_wav

ROOT = Path(__file__).parents[2]
STAND_INS = ROOT / "tests" / "support" / "stand_ins"
OPENVINO = "onnxruntime-openvino==1.24.1"
BFLOAT16 = GPU  # There too, what goes from one op to the next is rounded to bfloat16.

# The tiny model has 9 layers, of which the last 3 borrow, and a window of 16.
SMALL = {"sizes": (32, 3, 192), "pictures": [(336, 480), (480, 672)], "sounds": [1, 2]}
AS_AXERAS = {"sizes": (128, 9, 2048), "pictures": [], "sounds": []}
LAYER = "gemma4_text_p32_l{}_together"


@pytest.fixture(scope="module")
def npu(package):
    return importlib.import_module("gemlet.npu")


@pytest.fixture(scope="module")
def exported(gemlet, tiny, fixture_cache):
    def folder_for(settings):
        def fill(folder):
            from tools.npu.export import export
            from tools.npu.layers import Sizes

            export(gemlet.path, tiny("edge"), folder / "graphs", **settings | {"sizes": Sizes(*settings["sizes"])})

        name = digest(settings, [source.read_bytes() for source in sorted((ROOT / "tools" / "npu").glob("*.py"))])
        return cached(fixture_cache.generated / f"npu-{name}", fill) / "graphs"

    return folder_for


@pytest.fixture(scope="module")
def small(npu, exported):
    with npu.Model(exported(SMALL), threads=1) as model:
        yield model


@pytest.fixture
def folder(exported, tmp_path):
    """A copy to spoil. Its files are links, so remove one before writing to it."""
    return shutil.copytree(exported(SMALL), tmp_path / "graphs", copy_function=link_or_copy)


def link_or_copy(source, copy):
    # ONNX Runtime refuses weights that lie behind a link.
    shutil.copyfile(source, copy) if source.endswith((".data", ".onnx")) else Path(copy).symlink_to(source)


@pytest.fixture(scope="module")
def oracle(tiny):
    return load_reference(tiny("edge"), "")


def some_ids(count, seed=0):
    return np.random.default_rng([count, seed]).integers(110, 400, count).tolist()


def assert_answers(oracle, prompt, reply, logits, limits=FLOATS):
    """`prompt` is as transformers has it."""
    assert reply.prompt_ids == getattr(prompt, "ids", prompt)
    assert_within(limits, oracle.logits(prompt + reply.ids[:-1])[-len(reply.ids) :], logits)


def with_media(package, oracle, text, images=(), sounds=(), tokens=70):
    """One question, for gemlet and for transformers."""
    slots = "<|image|>" * len(images) + "<|audio|>" * len(sounds)
    chat = f"<bos><|turn>user\n{slots}{text}<turn|>\n<|turn>model\n"
    ours = [*(package.Image(image, tokens=tokens) for image in images), *map(package.Audio, sounds), text]
    return ours, oracle.prompt(chat, images, sounds, images_kwargs={"max_soft_tokens": tokens})


@pytest.fixture(scope="module")
def assert_runtime(package, oracle, tmp_path_factory):
    """Checks text, a picture and a sound on `run`, which takes prompts and returns what `answer_all` does."""
    files = tmp_path_factory.mktemp("media")
    ours, theirs = with_media(package, oracle, "Hm?", [write_image(files / "a.png")], [write_wav(files / "a.wav")])
    texts = [some_ids(length) for length in (1, 33, 34, 70, 99)]

    def check(run, device, limits=FLOATS):
        answers, traced = run([*texts, ours])
        for prompt, (reply, logits) in zip([*texts, theirs], answers, strict=True):
            assert reply.stats.device == device
            assert_answers(oracle, prompt, reply, logits, limits)
        assert_within(limits, oracle.logits(theirs), traced)

    return check


# A prompt's last token is decoded, so its slices end one token later than they seem to.
@pytest.mark.parametrize("length", [1, 2, 3, 16, 17, 18, 31, 32, 33, 34, 35, 64, 65, 66, 95, 96, 97, 98, 99, 189])
def test_prompts_around_the_window_each_slice_and_the_context(small, oracle, length):
    small.generate([109], max_tokens=1)
    reply, logits = answer(small, some_ids(length))
    assert reply.stats.cached_tokens == 0
    assert_answers(oracle, some_ids(length), reply, logits)


def test_with_axeras_sizes(npu, exported, oracle):
    with npu.Model(exported(AS_AXERAS), threads=1) as model:
        assert model.context == 2048
        for length in [128, 129, 130, 257, 1152, 1153, 1154]:
            assert_answers(oracle, some_ids(length), *answer(model, some_ids(length)))


@pytest.mark.parametrize("length", [31, 32, 33, 96, 97, 192])
def test_the_logits_at_every_position(small, oracle, length):
    """Only here do the layers that borrow their keys read slices."""
    assert_within(FLOATS, oracle.logits(some_ids(length)), small.trace(some_ids(length))["logits"])


@pytest.mark.parametrize("kept", [5, 32, 45, 64, 70])
def test_a_beginning_is_reused_wherever_it_ends(small, oracle, kept):
    first = some_ids(90, seed=1)
    answer(small, first)
    second = [*first[:kept], 109, *some_ids(40, seed=2)]
    reply, logits = answer(small, second)
    assert reply.stats.cached_tokens == kept
    assert_answers(oracle, second, reply, logits)


# 0.99 and 1.99 s have 98 and 198 frames, whose last token would hear the padding if the graph did not mask it.
@pytest.mark.parametrize("seconds", [0.33, 0.99, 1.0, 1.01, 1.99, 2.0])
def test_sounds_shorter_than_their_graph(package, small, oracle, tmp_path, seconds):
    ours, theirs = with_media(package, oracle, "Hm?", sounds=[write_wav(tmp_path / "a.wav", seconds)])
    assert_answers(oracle, theirs, *answer(small, ours))


def test_text_a_picture_and_a_sound(exported, assert_runtime):
    assert_runtime(partial(answer_all, exported(SMALL), {}), "CPUExecutionProvider")


def test_a_pictures_budget_chooses_its_graph(package, small, oracle, tmp_path):
    for seed in [1, 2]:  # Their prompts have the same ids, and must not be taken for each other.
        ours, theirs = with_media(package, oracle, "Hm?", [write_image(tmp_path / "a.png", 672, 480, seed)], tokens=140)
        assert_answers(oracle, theirs, *answer(small, ours))

    tall = write_image(tmp_path / "tall.png", 100, 300)
    slot = small.tokenize("<|image|>")[0]
    for given, tokens in [({}, 70), ({"tokens": 1120}, 140), ({"size": (480, 672)}, 140)]:
        assert small.generate([package.Image(tall, **given)], max_tokens=0).prompt_ids.count(slot) == tokens
    with pytest.raises(package.UsageError, match=r"only pictures of 336x480 \(70 tokens\), 480x672"):
        small.generate([package.Image(tall, size=(48, 48))])


@pytest.mark.slow
def test_another_provider(exported, assert_runtime, fixture_cache, environment):
    """OpenVINO's build of ONNX Runtime has the usual one's name, so it gets a folder and a process of its own."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("OpenVINO's kernels cannot run here")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", OPENVINO, "--target"]
    runtime = cached(fixture_cache.root / OPENVINO, lambda folder: subprocess.run([*install, folder], check=True))

    # Without the hint it would compute in bfloat16 on a processor that can.
    options = {"device_type": "CPU", "load_config": json.dumps({"CPU": {"INFERENCE_PRECISION_HINT": "f32"}})}
    keywords = {"provider": "OpenVINOExecutionProvider", "provider_options": options}

    def run(prompts):
        given = pickle.dumps((exported(SMALL), keywords, prompts))
        command, variables = [sys.executable, npu_logits.__file__], with_path(environment, runtime)
        return pickle.loads(subprocess.check_output(command, input=given, env=variables, timeout=300))

    assert_runtime(run, "OpenVINOExecutionProvider")


def with_path(environment, folder):
    return environment | {"PYTHONPATH": f"{environment['PYTHONPATH']}{os.pathsep}{folder}"}


def as_axmodels(source, folder, numbered=False):
    folder = shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.onnx", "*.data"))
    for path in source.glob("*.onnx"):
        if len(path.suffixes) == 1:
            groups = [str(each) for each in [path, *sorted(source.glob(f"{path.stem}.g*.onnx"))]]
            model = {"groups": groups, "dtype": "bfloat16" if "text" in path.name else "float32", "numbered": numbered}
            (folder / f"{path.stem}.axmodel").write_text(json.dumps(model))
    return folder


@pytest.mark.parametrize("numbered", [False, True])
def test_axengine(package, npu, exported, assert_runtime, tmp_path, monkeypatch, numbered):
    monkeypatch.syspath_prepend(STAND_INS)
    folder = as_axmodels(exported(SMALL), tmp_path / "board", numbered)
    table = folder / "embed_tokens_per_layer.weight.npy"
    np.save(table, np.load(table).astype(np.float16))  # As AXERA's own script writes it.
    assert_runtime(partial(answer_all, folder, {}), "axengine", BFLOAT16)

    with pytest.raises(package.ModelError, match="'AXCLRTExecutionProvider' is not available"):
        npu.Model(folder, provider="AXCLRTExecutionProvider")
    monkeypatch.setitem(sys.modules, "axengine", None)
    with pytest.raises(package.DeviceError, match="need AXERA's pyaxengine and its driver"):
        npu.Model(folder)


def test_the_graphs_have_fixed_shapes_and_standard_operators(exported):
    def shapes(values):
        return {value.name: [size.dim_value for size in value.type.tensor_type.shape.dim] for value in values}

    found = {}
    for path in exported(SMALL).glob("*.onnx"):
        onnx.checker.check_model(path)
        graph = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False), strict_mode=True).graph
        assert {node.domain for node in graph.node} == {""}
        known = shapes([*graph.value_info, *graph.output])
        assert all(all(known[name]) for node in graph.node for name in node.output), path
        found[path.stem] = shapes([*graph.input, *graph.output])

    new = {"indices": [1, 32], "input": [1, 32, 256], "per_layer_input": [1, 32, 64], "output": [1, 32, 256]}
    new |= {"K_cache_out": [1, 32, 128], "V_cache_out": [1, 32, 128]}
    for name, cache, keys in [("0.g1", [1, 1, 256], 32), ("0.g3", [1, 64, 128], 96), ("6.g3", [1, 96, 128], 96)]:
        layer, group = name.split(".")
        expected = new | {"K_cache": cache, "V_cache": cache, "mask": [1, 32, keys]}
        assert found[f"{LAYER.format(layer)}.{group}"] == expected
    assert [found[LAYER.format(layer)]["K_cache"] for layer in (2, 8)] == [[1, 191, 256], [1, 192, 256]]
    assert found["gemma4_vision_h336_w480_t70"] == {"pixel_values": [1, 630, 768], "image_embeds": [1, 70, 256]}
    assert found["gemma4_audio_2s"] == {"input_features": [1, 199, 128], "audio_embeds": [1, 50, 256]}


def test_what_the_exporter_refuses(gemlet, tiny, exported, tmp_path):
    from tools.npu.export import export
    from tools.npu.layers import Sizes

    usual = {"model": tiny("edge"), "out": tmp_path / "out", "sizes": Sizes(), "pictures": [], "sounds": []}
    for change, words in [
        ({"model": tmp_path}, "has no config.json"),
        ({"model": ROOT / "models" / "demo"}, "only models of the kind of E2B and E4B"),
        ({"sizes": Sizes(context=1000)}, "9 slices of 128 tokens do not fit a context of 1000"),
        ({"pictures": [(100, 480)]}, "100x480"),
        ({"sounds": [31]}, "1 to 30 seconds"),
        ({"out": exported(SMALL)}, "empty"),
    ]:
        with pytest.raises(ValueError, match=words):
            export(gemlet.path, **usual | change)
    assert not (tmp_path / "out").exists()


def test_what_is_too_long_for_the_graphs(package, small, tmp_path):
    words = "the prompt has 193 tokens, but the context holds 192; .* graphs that were made for a longer context"
    with pytest.raises(package.ContextError, match=words):
        small.generate(some_ids(193))
    with pytest.raises(package.MediaError, match=r"lasts 2.50 s, but the audio graphs take at most 2.00 s"):
        small.generate([package.Audio(write_wav(tmp_path / "a.wav", 2.5))])
    reply = small.generate(some_ids(190), ignore_eos=True)
    assert (len(reply.ids), reply.finish_reason) == (2, "length")


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("*_l4_*", f"layer 4 of 9 is missing; there is no {LAYER.format(4)}.onnx"),
        ("*_l8_*", "layer 8 of 9 is missing"),
        ("*_l3_*.g2.onnx", f"{LAYER.format(3)}.onnx: it has 2 shape groups, but layer 0 has 4"),
        ("*_l3_*.data", f"{LAYER.format(3)}.onnx: CPUExecutionProvider cannot load it"),
        ("*_together*", "there are no graphs with names like"),
        ("*_post.*", "there is no gemma4_text_post.onnx"),
        ("config.json", "there is no config.json"),
        ("tokenizer.json", "tokenizer.json"),
        ("embed_tokens_per*", "embed_tokens_per_layer.weight.npy: the table is missing"),
    ],
)
def test_what_is_missing(package, npu, folder, pattern, words):
    for path in list(folder.glob(pattern)):
        path.unlink()
    with pytest.raises(package.ModelError, match=re.escape(words)):
        npu.Model(folder, threads=1)


def rename(graph, old, new):
    for value in [*graph.input, *graph.output]:
        value.name = new if value.name == old else value.name
    for names in [names for node in graph.node for names in (node.input, node.output)]:
        names[:] = [new if name == old else name for name in names]


def make_dynamic(graph):
    graph.input[2].type.tensor_type.shape.dim[2].dim_param = "keys"


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (
            LAYER.format(7),
            lambda graph: rename(graph, "mask", "attention_mask"),
            "its inputs are indices, input, attention_mask, per_layer_input, K_cache, V_cache, but must be .* mask,",
        ),
        (f"{LAYER.format(1)}.g2", lambda graph: rename(graph, "V_cache_out", "v"), "it has no output V_cache_out"),
        (LAYER.format(0), make_dynamic, r"its mask must have a fixed shape .* not \[1, 1, 'keys'\]"),
        ("gemma4_text_post", lambda graph: rename(graph, "input", "x"), "its inputs are x, but must be input"),
    ],
)
def test_a_graph_with_other_inputs(package, npu, folder, name, change, words):
    model = onnx.load(path := folder / f"{name}.onnx", load_external_data=False)
    change(model.graph)
    onnx.save(model, path)
    with pytest.raises(package.ModelError, match=f"{name}.onnx: {words}"):
        npu.Model(folder, threads=1)


def test_parts_that_do_not_belong_together(package, npu, folder, tmp_path):
    (folder / "gemma4_audio_1s.onnx").rename(folder / "gemma4_audio_3s.onnx")
    for path in list(folder.glob("*vision*")):
        path.unlink()
    (folder / f"._{LAYER.format(0)}.onnx").touch()  # From a Mac.
    with npu.Model(folder, threads=1) as model:
        with pytest.raises(package.ModelError, match=r"input_features has the shape \[1, 99, 128\], .* \[1, 299, 128"):
            model.generate([package.Audio(write_wav(tmp_path / "a.wav", 2.5))])
        with pytest.raises(package.MediaError, match="it has no vision graph"):
            model.generate([package.Image(write_image(tmp_path / "a.png"))])
        with pytest.raises(package.UsageError, match="none of its stages"):
            model.trace("Hi", "layers.0")

    with pytest.raises(package.DeviceError, match=r"no provider NoSuchProvider here, only .*CPUExecutionProvider"):
        npu.Model(folder, provider="NoSuchProvider")
    (folder / "model.embed_tokens.weight.npy").unlink()
    np.save(folder / "model.embed_tokens.weight.npy", np.zeros((3, 256), np.float32))
    with pytest.raises(package.ModelError, match=r"its shape is \[3, 256\], where config.json calls for"):
        npu.Model(folder, threads=1)
    shutil.copyfile(folder / f"{LAYER.format(2)}.onnx", folder / f"{LAYER.format(1)}.onnx")  # A full layer's.
    with pytest.raises(package.ModelError, match=r"input K_cache has the shape \[1, 191, 256\], .* \[1, 191, 128\]"):
        npu.Model(folder, threads=1)


@pytest.mark.parametrize("fault", ["error", "nan"])
def test_a_failed_request_does_not_spoil_the_next(package, npu, small, oracle, monkeypatch, fault):
    run, calls = npu._graph.Graph.run, iter(range(1000))

    def faulty(graph, **values):
        if next(calls) != 8:
            return run(graph, **values)
        wrong = np.zeros(1) if fault == "error" else np.full_like(values["input"], np.nan)
        return run(graph, **values | {"input": wrong})

    prompt = some_ids(70, seed=3)
    answer(small, [109])
    with monkeypatch.context() as patch:
        patch.setattr(npu._graph.Graph, "run", faulty)
        with pytest.raises(package.DeviceError if fault == "error" else package.ModelError):
            small.generate(prompt, max_tokens=1)
    assert_answers(oracle, prompt[:40], *answer(small, prompt[:40]))


def test_requests_wait_their_turn_and_can_be_stopped(package, npu, small, tiny, monkeypatch):
    settings = {"max_tokens": 12, "seed": 1, "temperature": 0.7, "ignore_eos": True}
    prompts = [some_ids(length, seed=4) for length in (40, 5, 20)]
    with package.Model(tiny("edge"), device="cpu", isa="plain", threads=1) as usual:
        expected = [usual.generate(prompt, **settings).ids for prompt in prompts]
    forward = npu._decoder.Decoder.forward
    with monkeypatch.context() as patch:
        patch.setattr(npu._decoder.Decoder, "forward", lambda *step: time.sleep(0.1) or forward(*step))
        with small.stream(some_ids(3), ignore_eos=True, seed=1) as dropped:
            next(dropped)
            streams = [small.stream(prompt, **settings) for prompt in prompts]
    assert dropped.reply.finish_reason == "cancelled"
    assert [stream.reply.ids for stream in streams] == expected


def test_a_request_whose_reader_falls_behind_gives_way(package, small):
    """Streams are read at once, so this takes the native call, whose handler makes a request and waits for it."""
    settings = {"max_tokens": 100, "seed": 1, "temperature": 0.7, "ignore_eos": True}
    prompt, inner = some_ids(40, seed=5), []
    expected = small.generate(prompt, **settings)

    def on_text(*_):
        if not inner:
            inner.append(small.generate(some_ids(50, seed=5), max_tokens=2, ignore_eos=True))

    request = package._requests.request_of(prompt, settings, small.hidden_size)
    with small._engine.use(stop := package._native.Stop()) as engine:
        assert engine.generate(request, stop, print, on_text).ids == expected.ids
    assert len(inner[0].ids) == 2


def test_a_stream_that_is_collected_on_the_engines_thread(exported, environment):
    """Python collects garbage on any thread that runs its code, and the decoder is such code."""
    script = """
import gc, sys, threading, gemlet.npu

def collect_first(*step):
    is_dropped.wait()
    gc.collect()
    forward(*step)

gc.disable()
is_dropped, forward = threading.Event(), gemlet.npu._decoder.Decoder.forward
gemlet.npu._decoder.Decoder.forward = collect_first
model = gemlet.npu.Model(sys.argv[1], threads=1)
cycle = [model.stream([120], ignore_eos=True)]
cycle.append(cycle)
del cycle
is_dropped.set()
model.generate([121], max_tokens=1)
"""
    subprocess.run([sys.executable, "-c", script, exported(SMALL)], env=environment, timeout=60, check=True)


def test_schemas_and_tools(small):
    assert small.generate("Where?", schema=CITY, seed=1).parsed["city"] in ("Oslo", "Rome")
    call = small.generate("?", tools=[function("f")], tool_choice="f", seed=1, max_tokens=40).tool_calls[0]
    assert call.name == "f" and call.arguments["city"] in ("Oslo", "Rome")


def test_run_and_chat(package, npu, small, exported, environment, tmp_path):
    def command(*arguments, folder=None, typed=""):
        line = [sys.executable, "-m", "gemlet.npu", *arguments, "-m", folder or exported(SMALL), "--threads", "1"]
        line += ["--temperature", "0", "--max-tokens", "5"]
        variables = with_path(environment, STAND_INS)
        done = subprocess.run(line, input=typed.encode(), capture_output=True, env=variables, timeout=120, check=False)
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    def say(prompt):
        return small.generate(prompt, temperature=0, max_tokens=5)

    picture = write_image(tmp_path / "a.png")
    assert command("run", "Hm?", "--image", picture) == (0, say([package.Image(picture), "Hm?"]).text + "\n", "")

    first = say("One")
    second = say([*user("One"), first.message, *user("Two")])
    status, out, errors = command("chat", typed=f"\ufeffOne\r\n{'7' * 200}\nTwo\n/clear\nOne\n/exit\nThree\n")
    assert (status, out) == (1, f"{first.text}\n{second.text}\n{first.text}\n")
    assert "the context holds 192" in errors and "/clear" in errors

    status, out, errors = command("run", "7" * 200, folder=as_axmodels(exported(SMALL), tmp_path / "board"))
    assert (status, out) == (1, "") and "[INFO]" in errors and "gemlet: the prompt has 2" in errors


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Of the route for completions.
def test_serve(package, small, exported, oracle, environment, tmp_path):
    line = [sys.executable, "-m", "gemlet.npu", "serve", "-m", exported(SMALL), "--threads", "1", "--port", "0"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, env=environment | {"GEMLET_API_KEY": "secret"}) as server:
        try:
            url = re.search(r"192 tokens at (http://127.0.0.1:\d+)$", server.stdout.readline().decode())[1]
            transport = openai.DefaultHttpxClient(trust_env=False)
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="secret", http_client=transport, max_retries=0)
            assert [model.id for model in client.models.list()] == ["graphs"]
            with pytest.raises(openai.AuthenticationError):
                client.with_options(api_key="other").models.list()

            picture, settings = write_image(tmp_path / "a.png"), {"temperature": 0, "max_tokens": 5}
            messages = user([image_part(picture), {"type": "text", "text": "Hm?"}])
            chunks = client.chat.completions.create(model="any", messages=messages, stream=True, **settings)
            text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
            assert text == small.generate([package.Image(picture), "Hm?"], **settings).text

            ids = some_ids(100)  # More scores than may wait for their reader.
            scored = client.completions.create(model="any", prompt=ids, echo=True, logprobs=1, max_tokens=0)
            expected = log_softmax(oracle.logits(ids))[np.arange(99), ids[1:]]
            np.testing.assert_allclose(scored.choices[0].logprobs.token_logprobs[1:], expected, rtol=FLOATS.rel)

            with pytest.raises(openai.BadRequestError, match="maximum context length is 192 tokens"):
                client.chat.completions.create(model="any", messages=user("7" * 200))
            server.send_signal(signal.SIGTERM)
            assert server.wait(60) == 0
        finally:
            server.kill()


def test_serving_ends_with_close_or_with_the_program(exported, environment):
    script = """
import sys, threading, gemlet.npu

closed, left = (gemlet.npu.Model(sys.argv[1], threads=1) for _ in range(2))
closed.serve(port=0, on_ready=lambda *_: closed.close())
is_ready = threading.Event()
threading.Thread(target=lambda: left.serve(port=0, on_ready=lambda *_: is_ready.set()), daemon=True).start()
is_ready.wait()
"""
    subprocess.run([sys.executable, "-c", script, exported(SMALL)], env=environment, timeout=60, check=True)


@pytest.mark.parametrize(("api_key", "variable"), [("", "secret"), ("\ufeff\r\n", ""), (None, " ")])
def test_an_empty_key_is_refused(package, small, monkeypatch, api_key, variable):
    monkeypatch.setenv("GEMLET_API_KEY", variable)
    with pytest.raises(package.UsageError, match="is empty; give a key"):
        small.serve(port=0, api_key=api_key, on_ready=lambda *_: pytest.fail("it serves without a key"))
