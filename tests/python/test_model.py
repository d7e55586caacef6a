import io
import itertools
import json
import shutil
import signal
import subprocess
import sys
import threading
import tomllib
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.twins import tune
from tools.fixtures.compare import compare
from tools.fixtures.media import write_image, write_wav

ROOT = Path(__file__).resolve().parents[2]
ENDLESS = {"max_tokens": 30000, "ignore_eos": True}


def test_the_simple_case_equals_the_command_line(package, gemlet, tiny):
    flags = ["--max-tokens", 12, "--temperature", 0.9, "--seed", 5, "--ignore-eos", "--device", "cpu"]
    expected = gemlet.json("run", "-m", tiny("edge"), "--system", "Be brief.", "Hello", *flags)
    reply = package.Model(tiny("edge"), device="cpu").generate(
        "Hello", system="Be brief.", max_tokens=12, temperature=0.9, seed=5, ignore_eos=True
    )
    assert (reply.prompt_ids, reply.ids, reply.text) == (expected["prompt_ids"], expected["ids"], expected["text"])
    assert (reply.finish_reason, reply.stats.generated_tokens) == ("length", 12)


def test_the_example_prints_what_the_toy_knows(environment):
    printed = subprocess.check_output([sys.executable, ROOT / "examples" / "tour.py"], env=environment, text=True)
    assert printed.splitlines() == [
        "hello world",
        "one piece at a time",
        "It is a red square.",
        "The tool says: rain in Paris",
        "['red', 'green', 'blue']",
    ]


def test_a_stream_adds_up_to_its_reply(toy):
    stream = toy.stream("Repeat: bit by bit", think=True)
    deltas = list(stream)
    assert "".join(delta.text for delta in deltas) == stream.reply.text == "bit by bit"
    assert "".join(delta.reasoning for delta in deltas) == stream.reply.reasoning != ""


def test_a_stream_that_is_closed_or_dropped_stops_its_work(toy):
    threads = threading.active_count()
    with toy.stream("Hello", **ENDLESS) as stream:
        next(stream)
    assert stream.reply.finish_reason == "cancelled"
    for _ in toy.stream("Hello", **ENDLESS):
        break
    assert threading.active_count() == threads


def test_a_batch_keeps_its_order_and_can_keep_its_errors(package, toy):
    words = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
    prompts = [f"Repeat: {word}" for word in words]
    assert [reply.text for reply in toy.batch(prompts)] == words
    as_arrow_gives_it = [{"role": "user", "content": prompts[0], "tool_call_id": None, "tool_calls": None}]
    good, bad = toy.batch([as_arrow_gives_it, "x" * toy.context], return_errors=True)
    assert (good.text, type(bad)) == ("one", package.ContextError)
    with pytest.raises(package.ContextError):
        toy.batch([prompts[0], "x" * toy.context])


def test_results_come_as_they_finish(package, toy):
    prompts = ["Why is the sky blue?", "Repeat: a", "x" * toy.context]  # The first has a long answer.
    found = dict(toy.as_completed(prompts, return_errors=True))
    assert [found[0].text, found[1].text] == [reply.text for reply in toy.batch(prompts[:2])]
    assert isinstance(found[2], package.ContextError)
    with pytest.raises(package.ContextError):
        list(toy.as_completed(prompts))

    # The first prompt cannot even be read until the second's answer has been seen.
    seen = threading.Event()

    def held_back():
        assert seen.wait(60)
        yield "Repeat: late"

    order = []
    for index, reply in toy.as_completed([held_back(), "Repeat: early"]):
        order.append((index, reply.text))
        seen.set()
    assert order == [(1, "early"), (0, "late")]


def test_endless_prompts_are_taken_only_as_there_is_room(toy):
    threads, taken = threading.active_count(), itertools.count()
    for count, (_, reply) in enumerate(toy.as_completed("Repeat: on" for _ in taken), 1):
        assert reply.text == "on"
        if count == 20:
            break
    assert next(taken) < 20 + 8 and threading.active_count() == threads


def test_logprobs_are_those_of_transformers(package, tiny, reference):
    model = package.Model(tiny("edge"), isa="plain")
    reply = model.generate([2, 400, 500], max_tokens=6, temperature=0.8, seed=3, top_logprobs=3)
    logits = np.asarray(reference(tiny("edge")).logits(reply.prompt_ids + reply.ids), np.float64)[2:-1]
    assert [each.id for each in reply.logprobs] == reply.ids
    for each, row in zip(reply.logprobs, logits - np.logaddexp.reduce(logits, axis=1, keepdims=True), strict=True):
        assert [top.id for top in each.top] == np.argsort(-row)[:3].tolist()
        tokens = [each, *each.top]
        np.testing.assert_allclose([one.logprob for one in tokens], row[[one.id for one in tokens]], atol=1e-3)


def test_logprobs_spell_the_text_and_come_with_a_stream(package, toy):
    stream = toy.stream("Repeat: bit by bit", think=True, logprobs=True)
    for delta in (deltas := list(stream)):
        assert "".join(each.token for each in delta.logprobs) == delta.text
    assert tuple(each for delta in deltas for each in delta.logprobs) == stream.reply.logprobs
    assert b"".join(each.piece for each in stream.reply.logprobs) == b"bit by bit"
    assert toy.generate("Repeat: a").logprobs == stream.reply.logprobs[0].top == ()
    for settings in [{"logprobs": 5}, {"top_logprobs": 21}, {"top_logprobs": -1}]:
        with pytest.raises(package.UsageError, match="logprobs"):
            toy.generate("Hi", **settings)


def test_closing_stops_the_work_and_frees_the_model(package, tiny, tmp_path):
    folder = shutil.copytree(tiny("edge"), tmp_path / "model")

    def is_mapped():
        return sys.platform == "linux" and str(folder) in Path("/proc/self/maps").read_text()

    with package.Model(folder, device="cpu", threads=1) as model:
        stream = model.stream("Hello", **ENDLESS)
        next(stream)
        with pytest.raises(package.UsageError) as kept:  # Its traceback refers to the engine.
            model.generate([10**6])
        assert is_mapped() == (sys.platform == "linux")
    assert not is_mapped() and kept.traceback
    assert stream.reply.finish_reason == "cancelled"

    model.close()
    for call in [model.generate, model.stream, model.trace, model.embed, model.tokenize, lambda _: model.batch([])]:
        with pytest.raises(package.UsageError, match="closed"):
            call("Hi")


def test_schemas_stops_and_forced_tools(toy):
    schema = {"type": "object", "properties": {"n": {"enum": [7]}}, "required": ["n"], "additionalProperties": False}
    assert json.loads(toy.generate("Hello", schema=schema, max_tokens=100).text) == {"n": 7}
    assert toy.generate("Repeat: left right", stop=" r").text == "left"
    tools = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in ("a", "b")]
    reply = toy.generate("Hello", tools=tools, tool_choice="b", max_tokens=200)
    assert (reply.finish_reason, reply.tool_calls[0].name, reply.tool_calls[0].arguments) == (
        "tool_calls",
        "b",
        {"n": 7},
    )


def test_tokens_go_there_and_back(toy, gemlet):
    text = "naïve 🦙<|turn>"
    assert toy.tokenize(text) == gemlet.json("tokenize", "-m", "demo", input=text)["ids"]
    assert toy.detokenize(np.array(toy.tokenize(text))) == text


def test_a_trace_matches_transformers(package, tiny, reference):
    ids = [2, *range(400, 440)]
    model = package.Model(tiny("edge"), isa="plain", prefill_chunk=7)
    found = model.trace(np.array(ids), stages="layers.1")
    assert (found["ids"].tolist(), found["layers.1"].shape) == (ids, (41, model.hidden_size))
    assert compare(reference(tiny("edge")).logits(ids), found["logits"])["rel"] < 1e-3


def test_a_trace_reads_its_files_once(package, toy, before_ffmpeg, tmp_path):
    before_ffmpeg(f'echo started >> "{tmp_path}/log"')
    Image.new("RGB", (64, 64), "red").save(tmp_path / "a.bmp")
    prompt = [package.Image(tmp_path / "a.bmp"), "What is this?"]
    ids = toy.trace(prompt)["ids"].tolist()
    assert (tmp_path / "log").read_text() == "started\n"
    assert ids == toy.generate(prompt, max_tokens=1).prompt_ids


def test_the_depth_of_drafts(package):
    def rounds(depth):
        stats = package.Model("demo", device="cpu", draft_depth=depth).generate("Why is the sky blue?").stats
        return stats.generated_tokens - stats.accepted, stats.drafted

    (shallow_rounds, shallow_drafts), (deep_rounds, deep_drafts) = rounds(1), rounds(7)
    assert shallow_drafts <= shallow_rounds and deep_drafts > 5 * deep_rounds
    with pytest.raises(package.UsageError, match="1 to 7"):
        rounds(8)


@pytest.mark.parametrize(("size", "is_kept"), [("1G", True), ("1K", False), (1000, False)])
def test_the_size_of_the_cache_on_disk(package, tmp_path, size, is_kept):
    package.Model("demo", device="cpu", cache_dir=tmp_path, cache_size=size).generate("word " * 60, max_tokens=1)
    assert any(tmp_path.glob("*.gemlet-kv")) == is_kept


def test_per_layer_inputs_are_those_of_transformers(package, tiny):
    import torch
    from transformers import AutoModelForImageTextToText

    ids = torch.tensor([[2, 400, 500, 600]])
    text = AutoModelForImageTextToText.from_pretrained(tiny("edge"), dtype=torch.float32).model.language_model
    with torch.no_grad():
        embedded = text.embed_tokens(ids)
        expected = text.project_per_layer_inputs(embedded, text.get_per_layer_inputs(ids, embedded))[0].numpy()
    found = package.Model(tiny("edge"), isa="plain").per_layer_inputs(ids[0].tolist())
    np.testing.assert_allclose(found, expected, atol=1e-3)
    with pytest.raises(package.UsageError, match="E2B and E4B"):
        package.Model(tiny("dense")).per_layer_inputs("Hello")


def test_every_form_of_a_picture_or_a_sound_gives_the_same_logits(package, toy, tmp_path):
    def logits(part):
        return toy.trace(["Look: é", part, "What is it?"])["logits"]

    path = write_image(tmp_path / "picture.png", 96, 48)
    pixels = np.asarray(Image.open(path))
    sideways, exif = io.BytesIO(), Image.Exif()
    exif[0x112] = 6
    Image.open(path).rotate(90, expand=True).save(sideways, "PNG", exif=exif)
    with_alpha = np.dstack([pixels, np.full_like(pixels[:, :, 0], 255)])
    expected = logits(package.Image(path))
    assert np.array_equal(logits(Image.open(path)), expected)
    for source in (str(path), path.read_bytes(), pixels, pixels / 255, with_alpha, Image.open(sideways)):
        assert np.array_equal(logits(package.Image(source)), expected)

    clear = Image.fromarray(np.dstack([pixels // 2, pixels[:, :, 0]]))  # Light marks would get a dark ground.
    clear.save(path)
    on_white = logits(Image.alpha_composite(Image.new("RGBA", clear.size, "white"), clear).convert("RGB"))
    for source in (path, clear, np.asarray(clear)):
        assert np.array_equal(logits(package.Image(source)), on_white)

    path = write_wav(tmp_path / "sound.wav", 0.5)
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
    expected = logits(package.Audio(path))
    for source in (path.read_bytes(), samples, samples / 32768, np.stack([samples, samples], axis=1)):
        assert np.array_equal(logits(package.Audio(source)), expected)


@pytest.mark.parametrize("family", ["edge", "dense"])
def test_embeddings_from_another_encoder_stand_in_for_a_picture(package, tiny, family, tmp_path):
    model = package.Model(tiny(family), device="cpu")
    picture = package.Image(write_image(tmp_path / "picture.png"), tokens=70)
    seen = model.trace([picture, "Describe it."], stages="embed_vision")
    given = model.trace([package.Embeddings(seen["embed_vision"]), "Describe it."])
    assert np.array_equal(given["ids"], seen["ids"])
    assert np.array_equal(given["logits"], seen["logits"])


def test_errors_have_types_and_name_their_cause(package, toy, tmp_path):
    cases = [
        (lambda: package.Model(tmp_path), package.ModelError, str(tmp_path)),
        (lambda: package.Model("demo", memory="1M"), package.BudgetError, 'memory="'),
        (lambda: package.Model("demo", device="tpu"), package.UsageError, "auto, cpu, cuda, vulkan"),
        (lambda: package.Model("demo", colour=1), TypeError, "colour"),
        (lambda: toy.generate("Hi", temperature=-1), ValueError, "temperature"),
        (lambda: toy.generate("Hi", max_tokens="many"), package.UsageError, "max_tokens"),
        (lambda: toy.generate([10**6]), package.UsageError, "no token 1000000"),
        (lambda: toy.generate([{"role": "king", "content": "Hi"}]), package.UsageError, "king"),
        (lambda: toy.generate([package.Image(b"not a picture")]), package.MediaError, ""),
        (lambda: toy.generate([package.Image(np.zeros((3, 9, 9)))]), package.UsageError, "[3, 9, 9]"),
        (lambda: toy.generate([package.Embeddings(np.zeros((2, 5)))]), package.UsageError, "[2, 5]"),
        (lambda: toy.generate([package.Embeddings(np.full((2, toy.hidden_size), np.nan))]), ValueError, "finite"),
        (lambda: list(toy.stream("x" * toy.context)), package.ContextError, str(toy.context)),
    ]
    for call, kind, words in cases:
        with pytest.raises(kind) as raised:
            call()
        assert words in str(raised.value)
    assert toy.generate("Repeat: still here").text == "still here"


def test_errors_spell_options_as_keywords(package):
    small = package.Model("demo", device="cpu", threads=1, context=64)
    cases = [
        (lambda: package.Model("demo", device="cpu", memory="1M"), ("memory", "context"), "lower context=,"),
        (lambda: package.Model("demo", context=10**6), ("context",), "context=1000000 is more"),
        (lambda: package.Model("demo", draft_depth=99), ("draft_depth",), "draft_depth= takes"),
        (lambda: package.Model("demo", kv="--context"), ("kv",), '"--context" is none'),
        (lambda: small.generate([5] * 100), ("context",), "raise context="),
        (lambda: small.generate([10**6]), (), "no token"),
    ]
    for call, options, words in cases:
        with pytest.raises(package.Error) as raised:
            call()
        assert words in str(raised.value)
        assert raised.value.options == options


@pytest.mark.parametrize(
    "call",
    [
        "model.generate('Hi', **long)",
        "list(model.stream('Hi', **long))",
        "model.batch(['Hi'] * 99, **long)",
        "list(model.as_completed(['Hi'] * 99, **long))",
    ],
)
def test_ctrl_c_stops_the_work_and_leaves_the_model_usable(environment, call):
    # The timer's thread can print only if the engine has let go of the GIL.
    script = f"""
import threading, gemlet
model, long = gemlet.Model("demo", threads=1), {ENDLESS}
threading.Timer(0.3, lambda: print("working", flush=True)).start()
try:
    {call}
except KeyboardInterrupt:
    print(model.generate("Repeat: again").text)
"""
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  A background job inherits SIG_IGN.
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, preexec_fn=restore) as process:
        assert process.stdout.readline() == "working\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "again\n"
    assert process.returncode == 0


def test_a_program_can_end_in_the_middle_of_a_stream(environment):
    script = f"""
import gemlet
model = gemlet.Model("demo", threads=1)
stream = model.stream("Hi", **{ENDLESS})
results = model.as_completed(["Hi", [10**6]], return_errors=True, **{ENDLESS})
next(stream), next(results)
"""
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=60)


def test_the_module_is_the_command_and_the_versions_agree(package, environment):
    printed = subprocess.check_output([sys.executable, "-m", "gemlet", "--version"], env=environment, text=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert printed.split() == ["gemlet", package.__version__] == [project["name"], project["version"]]


def test_the_stub_lists_what_the_native_module_has(package):
    import ast

    def names(body):
        declared = [getattr(node, "name", None) or getattr(getattr(node, "target", None), "id", None) for node in body]
        declared += [node.targets[0].id for node in body if isinstance(node, ast.Assign)]
        return {name for name in declared if name and not name.startswith("_")}

    stub = ast.parse((ROOT / "python" / "gemlet" / "_native.pyi").read_text())
    scopes = {None: stub} | {node.name: node for node in stub.body if isinstance(node, ast.ClassDef)}
    for name, node in scopes.items():
        real = getattr(package._native, name) if name else package._native
        members = getattr(real, "__members__", None) or vars(real)
        assert names(node.body) == {member for member in members if not member.startswith("_")}, name


def test_a_model_whose_file_is_written_to_raises(package, tiny, tiny_embedding, tmp_path):
    chat, embedding = (
        shutil.copytree(each, tmp_path / str(i)) for i, each in enumerate([tiny("edge"), tiny_embedding])
    )
    used, unused, embedder = (package.Model(each, device="cpu", threads=1) for each in [chat, chat, embedding])
    used.generate("Hi", max_tokens=1)
    embedder.embed("Hi")
    tune(chat)
    (embedding / "model.safetensors").write_bytes(b"")  # Reading its pages would now kill the interpreter.
    for call in [used.generate, used.trace, unused.generate, embedder.embed]:
        with pytest.raises(package.ModelError, match="changed while in use"):
            call("Hi")
