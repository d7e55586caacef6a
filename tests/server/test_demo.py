"""Conversations in which the trained miniature decides for itself, through the vendors' packages."""

import json

import pytest

from tests.server.running import audio_part, encoded, function, image_part, user
from tools.demo.exam import make_cases

QUESTION = user("What is the weather in Oslo?")
PLACE = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ANSWER = "The tool says: rain"
BOTH_WAYS = pytest.mark.parametrize("streamed", [False, True])


@BOTH_WAYS
def test_a_tool_loop_in_chat_completions(demo, streamed):
    def turn(messages):
        options = {"model": "any", "messages": messages, "tools": [function("get_weather", PLACE)]}
        options |= {"temperature": 0, "reasoning_effort": "low", "max_tokens": 200}
        if not streamed:
            return demo.openai.chat.completions.create(**options).choices[0]
        with demo.openai.chat.completions.stream(**options) as stream:
            return stream.get_final_completion().choices[0]

    first = turn(QUESTION)
    [call] = first.message.tool_calls
    assert (first.finish_reason, json.loads(call.function.arguments)) == ("tool_calls", {"city": "Oslo"})
    assert first.message.reasoning_content.strip() == "I need a tool."
    second = turn([*QUESTION, first.message, {"role": "tool", "tool_call_id": call.id, "content": "rain"}])
    assert (second.finish_reason, second.message.content) == ("stop", ANSWER)


@BOTH_WAYS
def test_a_tool_loop_in_responses(demo, streamed):
    def turn(**options):
        options |= {"model": "any", "tools": [{"type": "function", "name": "get_weather", "parameters": PLACE}]}
        options |= {"temperature": 0, "reasoning": {"effort": "low"}, "max_output_tokens": 200}
        if not streamed:
            return demo.openai.responses.create(**options)
        with demo.openai.responses.stream(**options) as stream:
            return stream.get_final_response()

    first = turn(input=QUESTION)
    reasoning, call = first.output
    assert (reasoning.type, json.loads(call.arguments)) == ("reasoning", {"city": "Oslo"})
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "rain"}
    second = turn(input=[result], previous_response_id=first.id)
    assert (second.status, second.output_text) == ("completed", ANSWER)
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens


@BOTH_WAYS
def test_a_tool_loop_in_messages(demo, streamed):
    def turn(messages):
        options = {"model": "any", "messages": messages, "tools": [{"name": "get_weather", "input_schema": PLACE}]}
        options |= {"thinking": {"type": "adaptive"}, "max_tokens": 200, "extra_body": {"temperature": 0}}
        if not streamed:
            return demo.anthropic.messages.create(**options)
        with demo.anthropic.messages.stream(**options) as stream:
            return stream.get_final_message()

    first = turn(QUESTION)
    thinking, call = first.content
    assert (first.stop_reason, thinking.type, call.input) == ("tool_use", "thinking", {"city": "Oslo"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": "rain"}]}
    second = turn([*QUESTION, {"role": "assistant", "content": first.content}, *user([result])])
    assert (second.stop_reason, second.content[-1].text) == ("end_turn", ANSWER)


def test_parallel_calls_can_be_turned_off(demo):
    def cities(**options):
        question = user("What is the weather in Paris and Rome?")
        [choice] = demo.chat(question, tools=[function("get_weather", PLACE)], max_tokens=200, **options)["choices"]
        return [json.loads(call["function"]["arguments"])["city"] for call in choice["message"]["tool_calls"]]

    assert (cities(), cities(parallel_tool_calls=False)) == (["Paris", "Rome"], ["Paris"])


def test_it_sees_and_hears_on_every_route(demo, tmp_path):
    [picture], [tone] = make_cases("picture", 1, tmp_path), make_cases("tone", 1, tmp_path)
    assert (
        demo.chat(user([image_part(picture.image)]), max_tokens=50)["choices"][0]["message"]["content"] == picture.reply
    )
    assert demo.chat(user([audio_part(tone.wav)]), max_tokens=50)["choices"][0]["message"]["content"] == tone.reply

    part = {"type": "input_image", "image_url": image_part(picture.image)["image_url"]["url"]}
    assert (
        demo.openai.responses.create(model="any", input=user([part]), max_output_tokens=50).output_text == picture.reply
    )
    block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(picture.image)}}
    assert (
        demo.anthropic.messages.create(model="any", messages=user([block]), max_tokens=50).content[0].text
        == picture.reply
    )
    assert demo.openai.audio.transcriptions.create(model="any", file=tone.wav).text == tone.reply
