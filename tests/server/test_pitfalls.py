"""Faults that other servers of this model have had, each tried over HTTP."""

import json
import random
from contextlib import closing

import jsonschema
import pytest

from tests.server.running import CHAT, CITY, HELLO, function, image_part, user, wait_until
from tools.fixtures.media import write_image
from tools.fixtures.vocabulary import CONTROL_TOKENS, TINY_MEDIA_IDS

MARKERS = {text: number for number, text in CONTROL_TOKENS.values()}
RESULT = {"role": "tool", "tool_call_id": "1", "content": "rain"}
WIRE_RESULT = '<|tool_response>response:wx{value:<|"|>rain<|"|>}<tool_response|>'


def called(arguments, **fields):
    call = {"id": "1", "type": "function", "function": {"name": "wx", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call], **fields}


def prose(words, seed=0):
    return " ".join(random.Random(seed).choices(["the", "of", "and", "in", "is", "for"], k=words))


def cached(answer):
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def likeliest(answer):
    [score] = answer["choices"][0]["logprobs"]["content"]
    return {bytes(top["bytes"]): top["logprob"] for top in score["top_logprobs"]}


def assert_prompt(server, wire, path=CHAT, **body):
    """The prompt cache tells what the model read: the expected text must be found there, to its last token."""
    server.post(path, **body, max_tokens=1)
    usage = server.post("/v1/completions", prompt=wire, max_tokens=1)["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1
    again = server.post(path, **body, max_tokens=1)["usage"]
    length = again.get("prompt_tokens") or again["input_tokens"] + again.get("cache_read_input_tokens", 0)
    assert length == usage["prompt_tokens"]


def saying(*pieces):
    """Options under which random weights write these markers and single bytes, none of them twice."""
    ids = [MARKERS[piece] if isinstance(piece, str) and len(piece) > 1 else 108 + ord(piece) for piece in pieces]
    biases = {number: 100 - 13 * place for place, number in enumerate(ids)}
    return {"logit_bias": biases, "repeat_penalty": 100, "repeat_last_n": len(ids), "max_tokens": len(ids)}


class TestPromptBuilding:
    def test_the_whole_syntax_in_each_dialect(self, serve):
        properties = {"city": {"type": "string", "description": "Name"}, "days": {"type": "integer"}}
        schema = {"type": "object", "properties": properties, "required": ["city"]}
        tool, arguments = {"name": "wx", "description": "Weather"}, {"days": 2, "city": "Oslo"}
        wire = (
            "<|turn>system\n<|think|>\nBe brief.<|tool>declaration:wx{description:'Weather',parameters:{properties:{"
            "city:{description:'Name',type:'STRING'},days:{type:'INTEGER'}},required:['city'],type:'OBJECT'}}<tool|>"
            "<turn|>\n<|turn>user\nQ<turn|>\n<|turn>model\n<|channel>thought\nR\n<channel|>"
            f"<|tool_call>call:wx{{city:'Oslo',days:2}}<tool_call|>{WIRE_RESULT}<|channel>thought\n"
        ).replace("'", '<|"|>')

        system = {"role": "developer", "content": [{"type": "text", "text": text} for text in ("Be ", " brief.")]}
        messages = [system, *user("Q"), called(json.dumps(arguments), reasoning_content="R"), RESULT]
        tools = [{"type": "function", "function": tool | {"parameters": schema}}]
        assert_prompt(serve(), wire, messages=messages, tools=tools, reasoning_effort="high")

        items = [
            *user("Q"),
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "R"}]},
            {"type": "function_call", "call_id": "1", "name": "wx", "arguments": json.dumps(arguments)},
            {"type": "function_call_output", "call_id": "1", "output": "rain"},
        ]
        options = {"tools": [tool | {"type": "function", "parameters": schema}], "reasoning": {"effort": "high"}}
        assert_prompt(serve(), wire, "/v1/responses", instructions="Be brief.", input=items, **options)

        turn = [
            {"type": "thinking", "thinking": "R"},
            {"type": "tool_use", "id": "1", "name": "wx", "input": arguments},
        ]
        result = {"type": "tool_result", "tool_use_id": "1", "content": "rain"}
        messages = [*user("Q"), {"role": "assistant", "content": turn}, *user([result])]
        options = {"tools": [tool | {"input_schema": schema}], "thinking": {"type": "adaptive"}}
        assert_prompt(serve(), wire, "/v1/messages", system="Be brief.", messages=messages, **options)

    def test_null_and_text_beside_a_call(self, server):
        wire = "<|turn>user\nHello<turn|>\n<|turn>model\nChecking.<|tool_call>call:wx{x:null}<tool_call|>" + WIRE_RESULT
        assert_prompt(server, wire, messages=[*HELLO, called('{"x":null}', content="Checking."), RESULT])

    def test_a_note_between_a_call_and_its_result(self, server):
        wire = f"<|turn>user\nQ<turn|>\n<|turn>model\n<|tool_call>call:wx{{}}<tool_call|>{WIRE_RESULT}<turn|>\n"
        messages = [*user("Q"), called(""), *user("Hurry"), RESULT]
        assert_prompt(server, wire + "<|turn>user\nHurry<turn|>\n<|turn>model\n", messages=messages)

    def test_real_world_schemas(self, server):
        schema = {"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"type": ["string", "null"]}}}
        wire = (
            "<|turn>system\n<|tool>declaration:wx{description:'',parameters:{properties:{a:{nullable:true,"
            "type:'STRING'}},type:'OBJECT'}}<tool|><turn|>\n<|turn>user\nHello<turn|>\n<|turn>model\n"
        )
        assert_prompt(server, wire.replace("'", '<|"|>'), messages=HELLO, tools=[function("wx", schema)])

    def test_nothing_is_truncated(self, serve, server):
        body = {"messages": user(prose(5000))}
        length = server.post("/v1/messages/count_tokens", **body)["input_tokens"]
        reply = serve("--context", 4096).send(CHAT, body)
        assert (reply.status, reply.json["error"]["code"]) == (400, "context_length_exceeded")
        assert str(length) in reply.text and "4096" in reply.text


class TestReadingTheOutput:
    @pytest.mark.parametrize("value", [{"s": 'f(){a,"b"} C:\\tmp'}, {"l": [{"s": "hi"}], "ok": True, "x": 108.2}])
    def test_a_forced_call_arrives_exactly_streamed_or_not(self, server, value):
        schema = CITY | {"properties": {key: {"const": each} for key, each in value.items()}, "required": list(value)}
        body = {"messages": HELLO, "tools": [function("w", schema)], "tool_choice": function("w"), "max_tokens": 99}
        [choice] = server.post(CHAT, **body)["choices"]
        assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
        deltas = [event["choices"][0]["delta"] for event in server.send(CHAT, body | {"stream": True}).events]
        calls = [call for holder in [choice["message"], *deltas] for call in holder.get("tool_calls", [])]
        assert [json.loads(call["function"]["arguments"]) for call in calls] == [value, value]
        assert not any(delta.get("content") for delta in deltas)

    def test_a_call_that_is_cut_off_does_not_vanish(self, server):
        [choice] = server.chat(HELLO, tools=[function("wx")], tool_choice="required", max_tokens=5)["choices"]
        assert choice["finish_reason"] == "length" and choice["message"]["content"]

    def test_a_channel_that_the_prompt_opened(self, server):
        options = saying("F", "<channel|>", "W", "<turn|>")
        [choice] = server.chat([*HELLO, called("{}"), RESULT], reasoning_effort="high", **options)["choices"]
        assert (choice["message"]["reasoning_content"], choice["message"]["content"]) == ("F", "W")

    def test_an_empty_channel_with_thinking_off(self, server):
        [choice] = server.chat(HELLO, **saying("<|channel>", "<channel|>", "W", "<eos>"))["choices"]
        assert (choice["message"]["content"], choice["finish_reason"]) == ("W", "stop")

    def test_thinking_is_off_unless_asked_for(self, server):
        assert_prompt(server, "<|turn>user\nPlain<turn|>\n<|turn>model\n", messages=user("Plain"))

    def test_media_markers_are_never_sampled(self, server):
        biased = server.chat(HELLO, max_tokens=4, logit_bias=dict.fromkeys(TINY_MEDIA_IDS.values(), 100))
        assert biased["choices"] == server.chat(HELLO, max_tokens=4)["choices"]

    def test_a_character_in_byte_pieces_is_streamed_once(self, server):
        body = {"messages": HELLO, "stream": True, "temperature": 0} | saying(
            *(bytes([each]) for each in "🦙".encode())
        )
        texts = [event["choices"][0]["delta"].get("content") for event in server.send(CHAT, body).events]
        assert list(filter(None, texts)) == ["🦙"]


class TestPromptCache:
    def test_rewritten_history(self, server):
        messages = user(prose(600, seed=1))
        first = server.chat(messages, max_tokens=200, ignore_eos=True, reasoning_effort="high")
        messages += [{"role": "assistant", "content": "Without the thoughts."}, *user("And now?")]
        assert cached(server.chat(messages, reasoning_effort="high")) >= first["usage"]["prompt_tokens"] - 8

    @pytest.mark.parametrize("bits", [16, 8])
    def test_a_change_some_windows_back(self, serve, bits):
        warm, cold = serve("--kv", bits, "--isa", "plain"), serve("--kv", bits, "--isa", "plain")
        warm.chat(user(f"{prose(40)} cat {prose(32)}"), max_tokens=20)
        changed = [each.chat(user(f"{prose(40)} dog {prose(32)}"), top_logprobs=5) for each in (warm, cold)]
        assert likeliest(changed[0]) == pytest.approx(likeliest(changed[1]), abs=1e-3)

    def test_another_picture_of_the_same_size(self, server, tmp_path):
        def ask(seed):
            picture = image_part(write_image(tmp_path / "picture.png", seed=seed), detail="low")
            return server.chat(user([{"type": "text", "text": "Look"}, picture]), top_logprobs=5)

        first, again, other = ask(11), ask(11), ask(12)
        assert cached(again) > 70 > 20 > cached(other)
        assert likeliest(first) == likeliest(again) != likeliest(other)

    def test_a_header_that_changes_with_each_request(self, server):
        for number in range(2):
            texts = [f"x-anthropic-billing-header: cc_version=2.1; cch={number}a;", prose(300, seed=2)]
            system = [{"type": "text", "text": text} for text in texts]
            usage = server.post("/v1/messages", system=system, messages=HELLO, max_tokens=1)["usage"]
        assert usage["input_tokens"] == 1 and usage["cache_read_input_tokens"] > 300

    def test_a_disconnect_during_prefill(self, serve):
        server = serve("--prefill-chunk", 8, "--isa", "plain")
        body = {"messages": user(prose(6000, seed=3)), "max_tokens": 1, "stream": True}
        for attempt in (1, 2):
            with closing(server.begin(CHAT, body)) as connection:
                assert any(line.startswith(b": progress") for line in connection.getresponse())
            wait_until(lambda attempt=attempt: server.metric("requests_total", status="499") == attempt)
        assert server.metric("generated_tokens_total") == 0 < server.metric("cached_tokens_total")


class TestGeneration:
    @pytest.mark.parametrize("effort", ["minimal", "none", None])
    def test_a_schema_holds_with_thinking_on_or_off(self, server, effort):
        schema = {"type": "object", "required": ["a"]}
        # The model would rather think, and then write "a" and close whatever is open.
        leanings = {MARKERS["<|channel>"]: 100, 108 + ord("a"): 80, 108 + ord('"'): 60, 108 + ord("}"): 40}
        options = {"logit_bias": leanings, "repeat_penalty": 100, "repeat_last_n": 1, "max_tokens": 300}
        form = {"type": "json_schema", "json_schema": {"name": "any", "schema": schema}}
        answer = server.chat(HELLO, reasoning_effort=effort, response_format=form, **options)
        jsonschema.validate(json.loads(answer["choices"][0]["message"]["content"]), schema)
        assert (answer["usage"]["completion_tokens_details"]["reasoning_tokens"] > 100) == (effort == "minimal")

    def test_white_space_is_bounded(self, server):
        form = {"type": "json_schema", "json_schema": {"schema": CITY}}
        [choice] = server.chat(HELLO, response_format=form, logit_bias={107: 100}, max_tokens=500)["choices"]
        assert choice["finish_reason"] == "stop"
        jsonschema.validate(json.loads(choice["message"]["content"]), CITY)

    def test_a_loop_ends_early_and_says_so(self, server):
        form, options = (
            {"type": "json_schema", "schema": {"type": "string"}},
            {"logit_bias": {205: 100}, "max_tokens": 2000},
        )
        chat = server.chat(HELLO, response_format=form, **options)
        assert chat["usage"]["completion_tokens"] < 2000
        assert (chat["choices"][0]["finish_reason"], chat["choices"][0]["native_finish_reason"]) == (
            "length",
            "repetition",
        )
        response = server.post("/v1/responses", input="Hello", text={"format": form}, **options)
        assert (response["status"], response["incomplete_details"]) == ("incomplete", {"reason": "repetition"})
        message = server.post("/v1/messages", messages=HELLO, output_config={"format": form}, **options)
        assert message["stop_reason"] == "schema_enforcement_failed"

    def test_drafting_changes_no_answer(self, serve):
        answers = [serve("--draft", draft).chat(user(prose(60)), max_tokens=60) for draft in ("off", "lookup")]
        assert answers[0]["choices"] == answers[1]["choices"]
