"""/v1/responses through the `openai` package, on random weights."""

import json
from contextlib import closing

import jsonschema
import openai
import pytest

from tests.server.running import CITY, HELLO, THINKS, image_part, user, wait_until

WEATHER = {"type": "function", "name": "weather", "parameters": CITY, "strict": True}


def create(server, extra=None, **options):
    defaults = {"model": "any", "input": "Hello", "max_output_tokens": 40}
    return server.openai.responses.create(**defaults | options, extra_body={"seed": 1} | (extra or {}))


def without_ids(response):
    return [item.model_dump(exclude={"id", "call_id"}) for item in response.output]


def test_it_answers_as_chat_does(server):
    response = create(server, instructions="Be brief.", include=["message.output_text.logprobs"])
    messages = [{"role": "system", "content": "Be brief."}, *HELLO]
    chat = server.chat(messages, max_tokens=40, seed=1, temperature=None, logprobs=True)
    assert response.output_text == chat["choices"][0]["message"]["content"]
    assert len(response.output[0].content[0].logprobs) == len(chat["choices"][0]["logprobs"]["content"])
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    count = server.openai.responses.input_tokens.count(input="Hello", instructions="Be brief.")
    assert response.usage.input_tokens == count.input_tokens == chat["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    ("options", "types"),
    [
        ({"top_logprobs": 2}, ["message"]),
        ({"reasoning": {"effort": "minimal"}, "extra": THINKS, "max_output_tokens": 150}, ["reasoning", "message"]),
        ({"reasoning": {"effort": "low", "summary": "auto"}, "extra": THINKS}, ["reasoning"]),
        ({"tools": [WEATHER], "tool_choice": {"type": "function", "name": "weather"}}, ["function_call"]),
    ],
)
def test_a_stream_adds_up_to_the_whole_response(server, options, types):
    whole, events = create(server, **options), list(create(server, **options, stream=True))
    assert [item.type for item in whole.output] == types
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", f"response.{whole.status}")
    assert without_ids(events[-1].response) == without_ids(whole)
    assert [event.item for event in events if event.type == "response.output_item.done"] == events[-1].response.output
    for index, item in enumerate(whole.output):
        text = item.arguments if item.type == "function_call" else (item.content or item.summary)[0].text
        deltas = [event.delta for event in events if event.type.endswith(".delta") and event.output_index == index]
        assert "".join(deltas) == text


def test_the_stream_helper_assembles_a_structured_answer(server):
    text = {"format": {"type": "json_schema", "name": "place", "schema": CITY}}
    with server.openai.responses.stream(model="any", input="Hello", text=text, max_output_tokens=99) as stream:
        jsonschema.validate(json.loads(stream.get_final_response().output_text), CITY)


def test_a_previous_response_stands_for_its_conversation(server):
    first = create(server, tools=[WEATHER], tool_choice="required", parallel_tool_calls=False, instructions="Gone.")
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "rain"}
    chained = create(server, tools=[WEATHER], input=[result], previous_response_id=first.id)
    spelt_out = create(server, tools=[WEATHER], input=[*HELLO, *first.output, result])
    assert (chained.usage.input_tokens, without_ids(chained)) == (spelt_out.usage.input_tokens, without_ids(spelt_out))

    assert server.openai.responses.retrieve(first.id) == first
    server.openai.responses.delete(first.id)
    for forgotten in [first, create(server, store=False)]:
        with pytest.raises(openai.NotFoundError, match=forgotten.id):
            create(server, previous_response_id=forgotten.id)


def test_the_store_forgets_what_was_used_longest_ago(serve):
    server = serve("--max-body", "64K")
    options = {"max_output_tokens": 1, "metadata": {"padding": "x" * 25_000}}
    first, second = create(server, **options), create(server, **options)
    server.openai.responses.retrieve(first.id)
    third = create(server, **options)
    assert [server.send(f"/v1/responses/{each.id}").status for each in (first, second, third)] == [200, 404, 200]


def test_the_copy_of_a_stored_conversation_is_counted(serve):
    server = serve()
    thought = {"type": "reasoning", "content": "x" * 400_000}  # A past thought is stored, but is not in the prompt.
    first = server.post("/v1/responses", input=[thought, *HELLO], max_output_tokens=1)
    body = {"input": "More", "previous_response_id": first["id"], "max_output_tokens": 8000, "ignore_eos": True}
    with closing(server.begin("/v1/responses", body | {"stream": True})) as endless:
        assert endless.getresponse().status == 200
        assert server.metric("memory_requests_bytes") > 2 * 400_000
    wait_until(lambda: server.metric("memory_requests_bytes") == 0)


def test_a_stream_may_repeat_a_large_request(server):
    body = {"input": "Hello", "max_output_tokens": 3, "stream": True, "metadata": {"padding": "x" * 5_000_000}}
    assert server.send("/v1/responses", body).events[-1]["type"] == "response.incomplete"


def test_free_form_tools_in_a_namespace_keep_their_names(server):
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "x"*'}
    tools = [{"type": "custom", "name": "patch", "format": grammar}]
    tools = [{"type": "namespace", "name": "files", "description": "", "tools": tools}, {"type": "web_search"}]
    options = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    *_, last = create(server, {"logit_bias": {"52": 100}}, **options, stream=True)
    [call] = last.response.output
    assert (call.type, call.namespace, call.name, call.input) == ("custom_tool_call", "files", "patch", "")
    assert 'the hosted tool "web_search" was left out' in server.log

    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "done"}
    chained = create(server, tools=tools, input=[result], previous_response_id=last.response.id)
    assert without_ids(create(server, tools=tools, input=[*HELLO, call, result])) == without_ids(chained)


def test_pictures(server, picture):
    part = image_part(picture, detail="low")
    response = create(
        server, input=user([{"type": "input_image", "image_url": part["image_url"]["url"], "detail": "low"}])
    )
    assert response.usage.input_tokens == server.chat(user([part]))["usage"]["prompt_tokens"] > 70


@pytest.mark.parametrize(
    "options",
    [
        {"background": True},
        {"conversation": "conv_1"},
        {"prompt": {"id": "pmpt_1"}},
        {"input": user([{"type": "input_file", "file_id": "file_1"}])},
        {"tool_choice": {"type": "web_search"}},
    ],
)
def test_what_needs_the_vendor_is_refused(server, options):
    with pytest.raises(openai.BadRequestError, match=next(iter(options))):
        create(server, **options)
