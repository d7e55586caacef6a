"""Chat completions, completions, transcriptions and models, through the `openai` package, on random weights."""

import json
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest

from tests.server.running import CHAT, CITY, HELLO, THINKS, audio_part, function, image_part, user

TOOLS = [function("weather"), function("time")]
LETTER = {str(108 + ord("a")): 100}  # The byte token for "a".


BASICS = {"model": "gpt-5", "messages": HELLO, "seed": 1, "max_tokens": 100}


def create(server, **options):
    return server.openai.chat.completions.create(**BASICS | options)


def test_any_name_gets_the_loaded_model(server):
    [model] = server.openai.models.list()
    assert server.openai.models.retrieve("gpt-5").id == create(server, max_tokens=1).model == model.id
    assert "/" not in model.id and model.context_length == 8192


def test_chat_gives_what_the_command_line_gives(server, gemlet, tiny):
    run = gemlet.json("run", "-m", tiny("edge"), "Hello", "--max-tokens", 12, "--seed", 1, "--device", "cpu")
    answer = create(server, max_completion_tokens=12)
    assert answer.choices[0].message.content == run["text"]
    assert answer.choices[0].finish_reason == run["finish_reason"]
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(run["prompt_ids"]), len(run["ids"]))


def test_a_stream_adds_up_to_the_whole_answer(server):
    options = {"max_tokens": 24, "n": 2, "logprobs": True, "top_logprobs": 3}
    whole = create(server, **options)
    *chunks, last = create(server, **options, stream=True, stream_options={"include_usage": True})
    assert last.choices == [] and last.usage.total_tokens == whole.usage.total_tokens
    assert whole.choices[0].message.content != whole.choices[1].message.content
    for choice in whole.choices:
        pieces = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(piece.delta.content or "" for piece in pieces) == choice.message.content
        assert [piece.finish_reason for piece in pieces if piece.finish_reason] == [choice.finish_reason]
        scores = [score for piece in pieces if piece.logprobs for score in piece.logprobs.content]
        assert [score.to_dict() for score in scores] == [score.to_dict() for score in choice.logprobs.content]
        assert {len(score.top_logprobs) for score in scores} == {3}


def test_sampling_options_are_honoured(server):
    def text(**options):
        return create(server, max_tokens=8, **options).choices[0].message.content

    greedy = text(temperature=0)
    assert text(top_p=0) == text(extra_body={"top_k": 1}) == text(extra_body={"min_p": 1}) == greedy != text()
    assert text(seed=-5) == text(seed=-5) != text(seed=2**63)
    assert text(logit_bias=LETTER) == "a" * 8
    stopped = create(server, max_tokens=8, logit_bias=LETTER, stop="aaa").choices[0]
    assert (stopped.message.content, stopped.finish_reason) == ("", "stop")


@pytest.mark.parametrize("limit", [10**12, -1])
def test_max_tokens_beyond_the_context_is_clamped(serve, limit):
    answer = create(serve("--context", 64), max_tokens=limit, logit_bias=LETTER, extra_body={"repeat_last_n": limit})
    assert (answer.usage.total_tokens, answer.choices[0].finish_reason) == (64, "length")


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("required", {"weather", "time"}),
        ({"type": "function", "function": {"name": "time"}}, {"time"}),
        ({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS[:1]}}, {"weather"}),
    ],
)
def test_forced_calls_fit_their_schema(server, choice, names):
    options = {"tools": TOOLS, "tool_choice": choice, "parallel_tool_calls": False}
    whole = create(server, **options).choices[0]
    [call] = whole.message.tool_calls
    assert whole.finish_reason == "tool_calls" and call.function.name in names
    jsonschema.validate(json.loads(call.function.arguments), CITY)
    with server.openai.chat.completions.stream(**BASICS, **options) as stream:
        [streamed] = stream.get_final_completion().choices[0].message.tool_calls
    assert (streamed.function.name, streamed.function.arguments) == (call.function.name, call.function.arguments)
    assert streamed.id != call.id


def test_tool_choice_none_forbids_calls(server):
    options = {"tools": TOOLS, "logit_bias": {"48": 100}, "max_tokens": 60, "parallel_tool_calls": False}
    assert create(server, **options).choices[0].message.tool_calls
    assert not create(server, **options, tool_choice="none").choices[0].message.tool_calls


def test_a_free_form_tool_gets_plain_text(server):
    patch = {"type": "custom", "custom": {"name": "patch"}}
    answer = create(server, tools=[patch], tool_choice=patch, logit_bias={"52": 100}).choices[0].message
    assert answer.tool_calls[0].custom.to_dict() == {"name": "patch", "input": ""}
    result = {"role": "tool", "tool_call_id": answer.tool_calls[0].id, "content": "done"}
    assert create(server, tools=[patch], messages=[*HELLO, answer, result], max_tokens=1).usage.completion_tokens == 1


def test_pydantic_models_are_parsed_with_keys_in_their_order(server):
    class Verdict(pydantic.BaseModel):
        why: Literal["rain", "sun"]
        answer: bool

    answer = server.openai.chat.completions.parse(**BASICS, response_format=Verdict)
    assert isinstance(answer.choices[0].message.parsed, Verdict)
    assert list(json.loads(answer.choices[0].message.content)) == ["why", "answer"]


def test_effort_sets_the_length_of_thinking(server):
    answer = create(server, reasoning_effort="minimal", max_tokens=160, extra_body=THINKS)
    assert answer.choices[0].message.reasoning_content and answer.choices[0].message.content
    assert 120 < answer.usage.completion_tokens_details.reasoning_tokens < 140


def test_pictures_take_their_budget(server, picture):
    def tokens(part, **options):
        return server.chat(user([part]), **options)["usage"]["prompt_tokens"]

    bare = tokens({"type": "text", "text": ""})
    assert tokens(image_part(picture, detail="low")) == bare + 70 + 2
    assert bare + 100 < tokens(image_part(picture), image_tokens=140) <= bare + 140 + 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions(server):
    options = {"model": "any", "prompt": "Once upon", "seed": 3, "logprobs": 2}
    [whole] = server.openai.completions.create(**options).choices
    # The package's type for a chunk wants a finish reason in each, which OpenAI itself does not send.
    pieces = [event["choices"][0] for event in server.send("/v1/completions", options | {"stream": True}).events]
    assert "".join(piece["text"] for piece in pieces) == whole.text
    assert [offset for piece in pieces for offset in piece["logprobs"]["text_offset"]] == whole.logprobs.text_offset
    lenient = server.openai.with_options(_extra_kwargs={"_strict_response_validation": False})
    assert "".join(chunk.choices[0].text for chunk in lenient.completions.create(**options, stream=True)) == whole.text

    echoed = server.openai.completions.create(model="any", prompt=["Once upon"], seed=3, echo=True)
    assert echoed.choices[0].text == "Once upon" + whole.text
    assert server.openai.completions.create(model="any", prompt=[2, 400, 401], max_tokens=1).usage.prompt_tokens == 3


def test_transcriptions(server, sound):
    def transcribe(**options):
        return server.openai.audio.transcriptions.create(model="whisper-1", file=sound, language="en", **options)

    whole = transcribe(include=["logprobs"])
    assert whole.text and whole.logprobs and whole.usage.output_tokens <= whole.usage.input_tokens + 64
    assert transcribe(response_format="text") == whole.text + "\n"
    *deltas, done = transcribe(stream=True)
    assert "".join(event.delta for event in deltas) == done.text == whole.text
    assert transcribe(prompt="1984", keywords=["a", "b"]).usage.input_tokens > whole.usage.input_tokens
    for refused in [{"response_format": "diarized_json"}, {"timestamp_granularities": ["word"]}]:
        with pytest.raises(openai.BadRequestError, match=next(iter(refused))):
            transcribe(**refused)


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "wizard", "content": "x"}]}, "messages[0].role"),
        ({"messages": user(7)}, "messages[0].content"),
        ({"messages": user([{"type": "text"}])}, "messages[0].content[0].text"),
        ({"temperature": 3}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_tokens": -2}, "max_tokens"),
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"seed": 2**64}, "seed"),
        ({"n": 100}, "n"),
        ({"image_tokens": 100}, "image_tokens"),
        ({"logit_bias": {"cat": 1}}, "logit_bias"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"mirostat": 2}, "mirostat"),
        ({"guided_regex": "a+"}, "guided_regex"),
        ({"reasoning_effort": "heroic"}, "reasoning_effort"),
        ({"response_format": {"type": "json_schema"}}, "response_format.schema"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": function("other")}, "tool_choice"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, options, parameter):
    reply = server.send(CHAT, {"messages": HELLO, "stream": True} | options)
    error = reply.json["error"]
    assert (reply.status, error["type"], error["param"]) == (400, "invalid_request_error", parameter)


def test_options_that_change_nothing_are_accepted(server):
    neutral = {"modalities": ["text"], "mirostat": 0, "typical_p": 1.0, "functions": [], "audio": None, "store": True}
    hints = {"prompt_cache_key": "k", "user": "u", "metadata": {}, "web_search_options": {}, "from_the_future": 1}
    assert server.chat(HELLO, **neutral, **hints)["choices"] == server.chat(HELLO)["choices"]
    assert 'hosted tool "web_search_options"' in server.log and 'unknown option "from_the_future"' in server.log


def test_damaged_media_are_a_400_even_for_a_stream(server, tmp_path):
    (junk := tmp_path / "junk").write_bytes(b"\x89PNG\r\n\x1a\n and then nothing of the kind")
    for part in [image_part(junk), audio_part(junk)]:
        with pytest.raises(openai.BadRequestError):
            create(server, messages=user([part]), stream=True)
