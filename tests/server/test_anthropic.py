"""/v1/messages through the `anthropic` package, on random weights."""

import anthropic
import jsonschema
import pytest

from tests.server.running import CITY, HELLO, THINKS, encoded, function, image_part, user

WEATHER = {"name": "weather", "input_schema": CITY}


def arguments(extra=None, **options):
    return {"model": "claude", "messages": HELLO, "max_tokens": 40, "extra_body": {"seed": 1} | (extra or {})} | options


def create(server, **options):
    return server.anthropic.messages.create(**arguments(**options))


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def test_models(server):
    [model] = server.anthropic.models.list()
    assert server.anthropic.models.retrieve("claude") == model and model.max_input_tokens == 8192


def test_it_answers_as_chat_does(server, picture):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(picture)}}
    text = {"type": "text", "text": "What?", "cache_control": {"type": "ephemeral"}}
    request = {"system": [text], "messages": user([text, image]), "tools": [WEATHER]}
    message = create(server, **request)
    messages = [{"role": "system", "content": "What?"}, *user([text, image_part(picture)])]
    chat = server.chat(messages, tools=[function("weather")], max_tokens=40, seed=1, temperature=None)
    assert message.content[0].text == chat["choices"][0]["message"]["content"]
    count = server.anthropic.messages.count_tokens(model="claude", **request)
    assert prompt_tokens(message) == count.input_tokens == chat["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    ("options", "types", "reason"),
    [
        ({}, ["text"], "max_tokens"),
        ({"thinking": {"type": "enabled", "budget_tokens": 10}, "extra": THINKS}, ["thinking", "text"], "max_tokens"),
        (
            {"tools": [WEATHER], "tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
            ["tool_use"],
            "tool_use",
        ),
        ({"output_config": {"format": {"type": "json_schema", "schema": CITY}}}, ["text"], "end_turn"),
        ({"stop_sequences": ["aa"], "extra": {"logit_bias": {"205": 100}}}, [], "stop_sequence"),
    ],
)
def test_a_stream_adds_up_to_the_whole_message(server, options, types, reason):
    whole = create(server, **options)
    with server.anthropic.messages.stream(**arguments(**options)) as stream:
        streamed = stream.get_final_message()
    for message in (whole, streamed):
        assert ([block.type for block in message.content], message.stop_reason) == (types, reason)
        assert message.stop_sequence == options.get("stop_sequences", [None])[0]
    for one, other in zip(whole.content, streamed.content, strict=True):
        assert one.to_dict() | {"id": ""} == {key: getattr(other, key) for key in one.to_dict()} | {"id": ""}
    assert (prompt_tokens(streamed), streamed.usage.output_tokens) == (prompt_tokens(whole), whole.usage.output_tokens)
    assert streamed.usage.cache_read_input_tokens > 0


def test_hidden_thinking_comes_back_with_the_tool_result(server):
    def second_turn(display):
        options = {"tools": [WEATHER], "thinking": {"type": "enabled", "budget_tokens": 10, "display": display}}
        choice = {"type": "tool", "name": "weather", "disable_parallel_tool_use": True}
        first = create(server, **options, extra=THINKS, tool_choice=choice, max_tokens=80)
        thinking, call = first.content
        assert bool(thinking.thinking) == (display == "summarized")
        jsonschema.validate(call.input, CITY)
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "rain"}
        messages = [*HELLO, {"role": "assistant", "content": first.content}, *user([result])]
        return server.anthropic.messages.count_tokens(model="claude", messages=messages, **options).input_tokens

    assert second_turn("omitted") == second_turn("summarized")


def test_a_last_message_from_the_assistant_is_continued(server):
    message = create(server, messages=[*HELLO, {"role": "assistant", "content": "Well"}])
    raw = server.post("/v1/completions", prompt="<|turn>user\nHello<turn|>\n<|turn>model\nWell", max_tokens=40, seed=1)
    assert (message.content[0].text, prompt_tokens(message)) == (
        raw["choices"][0]["text"],
        raw["usage"]["prompt_tokens"],
    )


def test_a_full_context_has_its_own_reason_and_error(serve):
    server = serve("--context", 64)
    message = create(server, max_tokens=32000, extra={"logit_bias": {"205": 100}})
    assert message.stop_reason == "model_context_window_exceeded"
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        create(server, messages=user("word " * 100), stream=True)


def test_hosted_tools_are_left_out(server):
    hosted = {"type": "web_search_20250305", "name": "web_search"}
    assert create(server, tools=[hosted]).content == create(server).content
    assert 'the hosted tool "web_search_20250305" was left out' in server.log
    with pytest.raises(anthropic.BadRequestError) as refusal:
        create(server, tools=[hosted], tool_choice={"type": "tool", "name": "web_search"})
    assert refusal.value.body["type"] == "error" and refusal.value.body["error"]["type"] == "invalid_request_error"


def test_documents_of_text(server):
    def document(**source):
        return user([{"type": "document", "title": "Notes", "source": source}])

    as_text = create(server, messages=user("Notes\nRain."))
    assert (
        create(server, messages=document(type="text", media_type="text/plain", data="Rain.")).content == as_text.content
    )
    with pytest.raises(anthropic.BadRequestError):
        create(server, messages=document(type="base64", media_type="application/pdf", data="JVBERg=="))


def test_system_messages_change_the_tools_and_expire(server):
    def count(*later, **options):
        return server.post("/v1/messages/count_tokens", messages=[*HELLO, *later], **options)["input_tokens"]

    def system(kind, **tool):
        return {"role": "system", "content": [{"type": kind, "tool": tool}]}

    assert count(system("tool_addition", type="tool_definition", definition=WEATHER)) == count(tools=[WEATHER])
    assert count(system("tool_removal", type="tool_reference", name="weather"), tools=[WEATHER]) == count()
    note = {"role": "system", "content": "Hurry.", "clear_at": "next_user_message"}
    assert count(note) > count() and count(note, *HELLO) == count(*HELLO)
