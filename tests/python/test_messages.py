"""Python and the server make one prompt of the same messages, and it is that of Google's template."""

import base64
import mimetypes
import random

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment
from PIL import Image

from tests.server.running import CHAT, CITY, Server, encoded, function, image_part, user
from tools.fixtures.media import write_image

TEXTS = ["a ", "b", " the ", "\nof\n", "\u3000in", "", " ", "é <turn|> ", "x\x1c", "cut \ud83e"]
TEXTS += ["x-anthropic-billing-header: 1\nso"]
FILES = [" one\r\ntwo\r\n".encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")] + [b"a\rb"]
DATA = [{"rain": True, "é": [1.5, None]}, ["a.txt", "b.txt"], [{"type": "dog"}, [1], 2], 7, False]
TOOLS = [function("wx"), function("wx", {}), {"name": "sh", "input_schema": CITY, "input_examples": [{"city": "Å"}]}]
TOOLS += [{"name": "odd", "parameters": schema} for schema in ([], True)]


@pytest.fixture(scope="module")
def model(package, tiny):
    return package.Model(tiny("edge"), device="cpu", threads=1, context=2048)


@pytest.fixture(scope="module")
def server(gemlet, tiny, tmp_path_factory):
    with Server(gemlet, tiny("edge"), ["--context", 2048], tmp_path_factory.mktemp("server") / "log") as running:
        yield running


def random_content(rng):
    parts = [{"type": "text", "text": text} for text in rng.choices(TEXTS, k=rng.randrange(4))]
    if rng.random() < 0.3:
        file = {"file_data": "data:text/plain;base64," + base64.b64encode(rng.choice(FILES)).decode()}
        parts.insert(rng.randint(0, len(parts)), {"type": "file", "file": file})
    return rng.choice([rng.choice(TEXTS), parts, parts])


def random_exchange(rng):
    role = rng.choice(["system", "developer", "user", "user", "assistant", "assistant"])
    message = {"role": role, "content": random_content(rng)}
    if role != "assistant":
        return [message]
    if rng.random() < 0.2:
        message |= {"content": None, "refusal": "No."}
    message[rng.choice(["reasoning", "reasoning_content"])] = rng.choice(TEXTS)
    if rng.random() < 0.5:
        return [message]
    function_call = {"function": {"name": "wx", "arguments": rng.choice(['{"city": "Oslo"}', {"days": 1.5}, ""])}}
    key = rng.choice(["1", 1])
    call = {"id": key} | rng.choice([function_call, {"custom": {"name": "sh", "input": "ls "}}])
    interruption = rng.choice([[], [{"role": "user", "content": "Wait."}]])
    result = {"role": "tool", "tool_call_id": key, "content": rng.choice([random_content(rng), rng.choice(DATA)])}
    return [message | {"tool_calls": rng.choice([[call], call])}, *interruption, result]


def assert_server_reads(server, ids, **body):
    """The prompt cache tells what the model read: Python's ids must be found there, to the last."""
    assert server.post(CHAT, **body, max_tokens=1)["usage"]["prompt_tokens"] == len(ids), body
    usage = server.post("/v1/completions", prompt=ids, max_tokens=1)["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == len(ids) - 1, body


def test_seeded_conversations_give_the_servers_prompt(model, server):
    for seed in range(40):
        rng = random.Random(seed)
        messages = [message for _ in range(rng.randint(1, 4)) for message in random_exchange(rng)]
        messages.insert(rng.choice([0, len(messages)]), {"role": "user", "content": f"Number {seed}"})
        tools, think = rng.sample(TOOLS, rng.choice([0, 0, 1, 3])), rng.random() < 0.5
        ids = model.chat(messages, tools=tools, think=think, max_tokens=0).prompt_ids
        assert_server_reads(server, ids, messages=messages, tools=tools, reasoning_effort="high" if think else "none")


def test_text_parts_are_joined_as_the_template_joins_them(model, shared):
    source = (shared / "checkpoints" / "google-gemma-4-E2B-it" / "chat_template.jinja").read_text(encoding="utf-8")
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    parts = [{"type": "text", "text": text} for text in ("a ", "b")]
    call = {"id": "1", "function": {"name": "wx", "arguments": {}}}
    messages = [{"role": role, "content": parts} for role in ("user", "assistant", "user")]
    messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": parts}]
    expected = template.render(messages=messages, bos_token="<bos>", add_generation_prompt=True)
    assert model.chat(messages, max_tokens=0).prompt_ids == model.tokenize(expected)


def test_a_list_of_strings_is_one_text(model):
    pieces, whole = (
        model.generate(prompt, max_tokens=0) for prompt in (["Greet ", "Ada", "\nnow."], "Greet Ada\nnow.")
    )
    assert pieces.prompt_ids == whole.prompt_ids


CALLS = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in "fg"]
RESULTS = [{"role": "tool", "tool_call_id": name, "content": '{"a":1}'} for name in "fg"]
USUAL = [{"role": "assistant", "reasoning": "Hm.", "tool_calls": CALLS}, *RESULTS]
SPELLINGS = [
    (USUAL, [{"role": "model", "thinking": "Hm.", "tool_calls": CALLS}, *RESULTS]),
    (USUAL, [USUAL[0] | {"tool_calls": CALLS[:1]}, {"role": "assistant", "tool_calls": CALLS[1:]}, *RESULTS]),
    (USUAL, [USUAL[0] | {"tool_responses": [{"name": name, "response": {"a": 1}} for name in "fg"]}]),
    (
        [{"role": "assistant", "tool_calls": CALLS[:1]}, RESULTS[0]],
        [{"role": "assistant", "function_call": CALLS[0]["function"]}, {"role": "function", "content": '{"a":1}'}],
    ),
    ([{"role": "user", "content": 'The result of a tool call:\n{"a":1}'}], RESULTS[:1]),
]


@pytest.mark.parametrize(("usual", "other"), SPELLINGS)
def test_other_spellings_of_calls_and_results(model, usual, other):
    expected, found = (model.chat([*user("Go"), *turns], max_tokens=0).prompt_ids for turns in (usual, other))
    assert found == expected


def test_a_picture_counts_in_every_spelling(package, model, server, tmp_path):
    def answer(**message):
        reply = model.chat([{"role": "user", **message}], max_tokens=3, temperature=0)
        return reply.prompt_ids, reply.ids

    path = write_image(tmp_path / "picture.png")
    expected = answer(content=[package.Image(path), "What?"])
    for image in (path, str(path), path.read_bytes(), encoded(path)):
        assert answer(content="What?", images=[image]) == expected
    url = image_part(path)["image_url"]["url"]
    for part in (image_part(path), {"type": "input_image", "image_url": url}, {"type": "input_file", "file_data": url}):
        assert answer(content=[part, {"type": "text", "text": "What?"}]) == expected
    assert server.chat(user([image_part(path), {"type": "text", "text": "What?"}]))["usage"]["prompt_tokens"] == len(
        expected[0]
    )


@pytest.mark.parametrize("name", ["two.pdf", "two.tiff"])
def test_a_file_part_gives_its_pages(package, model, server, tmp_path, name):
    path = tmp_path / name
    Image.new("RGB", (60, 40), "red").save(path, save_all=True, append_images=[Image.new("RGB", (40, 60))])
    url = f"data:{mimetypes.guess_type(name)[0]};base64,{encoded(path)}"
    messages = user([{"type": "file", "file": {"file_data": url}}])
    ids = model.chat(messages, max_tokens=0).prompt_ids
    for part in (package.Image(path), {"type": "input_file", "file_data": encoded(path)}):
        assert model.generate([part], max_tokens=0).prompt_ids == ids
    assert ids.count(*model.tokenize("<|image>")) == 2
    assert server.chat(messages)["usage"]["prompt_tokens"] == len(ids)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"content": [{"type": "image_url", "image_url": {"url": "cat.png"}}]}, "base64"),
        ({"content": [{"type": "hologram"}]}, "hologram"),
        ({"content": [{"type": "file", "file": {"file_data": base64.b64encode(b"caf\xe9").decode()}}]}, "UTF-8"),
        ({"content": [{"type": "input_image", "image_url": "AAAA", "detail": "fine"}]}, "detail"),
    ],
)
def test_nothing_in_a_message_is_dropped(package, model, message, cause):
    with pytest.raises(package.UsageError, match=cause):
        model.chat([{"role": "user"} | message], max_tokens=0)


def test_a_tool_without_a_schema_of_its_own_is_refused(package, model):
    with pytest.raises(package.UsageError, match="bash_20250124"):
        model.generate("Go", tools=[{"type": "bash_20250124", "name": "bash"}])


def test_a_system_message_turns_thinking_on(model, server):
    question = {"role": "user", "content": "Why?"}
    messages = [{"role": "system", "content": "<|think|>Be brief."}, question]
    ids = model.chat(messages, max_tokens=0).prompt_ids
    assert ids == model.chat([question], system="Be brief.", think=True, max_tokens=0).prompt_ids
    assert_server_reads(server, ids, messages=messages)

    # Before an answer with a schema, a model may only open a thought if thinking is on. This one is eager to.
    form = {"type": "json_schema", "json_schema": {"name": "one", "schema": {"const": 1}}}
    options = {"response_format": form, "logit_bias": {100: 100, 101: -100}, "max_tokens": 8}
    for conversation, thinks in [(messages, True), ([question], False)]:
        details = server.chat(conversation, **options)["usage"]["completion_tokens_details"]
        assert (details["reasoning_tokens"] > 0) == thinks
