"""Faults that other servers of this model have had, each tried over HTTP."""

import json
import shutil
from contextlib import closing

import jsonschema
import pytest

from tests.server.running import (
    CHAT,
    CITY,
    HELLO,
    audio_part,
    function,
    image_part,
    joined_call,
    likeliest,
    prose,
    user,
    wait_until,
)
from tools.fixtures.folders import read_json, write_json
from tools.fixtures.gguf_layout import read_gguf, write_gguf
from tools.fixtures.media import write_image
from tools.fixtures.variants import assistant_folder
from tools.fixtures.vocabulary import CONTROL_TOKENS, TINY_MEDIA_IDS

MARKERS = {text: number for number, text in CONTROL_TOKENS.values()}
RESULT = {"role": "tool", "tool_call_id": "1", "content": "rain"}
WIRE_RESULT = '<|tool_response>response:wx{value:<|"|>rain<|"|>}<tool_response|>'

# Like the templates of April 2026, it prints arguments as Python would, so that null comes out as None.
STALE_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|turn>{% for call in message.tool_calls %}<|tool_call>"
    "call:{{ call.function.name }}{{ '{' }}{% for key, value in call.function.arguments | dictsort %}"
    "{{ key }}:{{ value }}{% endfor %}}<tool_call|>{% endfor %}{% endfor %}"
)


def called(arguments, **fields):
    call = {"id": "1", "type": "function", "function": {"name": "wx", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call], **fields}


def cached(answer):
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def assert_prompt(server, wire, path=CHAT, **body):
    """The prompt cache tells what the model read: the expected text must be found there, to its last token."""
    server.post(path, **body, max_tokens=1)
    usage = server.post("/v1/completions", prompt=wire, max_tokens=1)["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1
    again = server.post(path, **body, max_tokens=1)["usage"]
    length = again.get("prompt_tokens") or again["input_tokens"] + again.get("cache_read_input_tokens", 0)
    assert length == usage["prompt_tokens"]


def saying(*pieces):
    """Options under which random weights write these markers, single bytes and token ids, none of them twice."""
    ids = [piece if isinstance(piece, int) else MARKERS.get(piece) or 108 + ord(piece) for piece in pieces]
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

    @pytest.mark.parametrize("container", ["folder", "gguf"])
    def test_a_stale_template_in_the_checkpoint(self, serve, tiny, tmp_path, container):
        if container == "gguf":
            metadata, tensors = read_gguf(tiny("edge", gguf="Q4_0"))
            kept = {key: value for key, value in metadata.items() if key.startswith(("gemma4.", "tokenizer."))}
            model = write_gguf(tmp_path / "m.gguf", kept | {"tokenizer.chat_template": STALE_TEMPLATE}, tensors)
        else:
            model = shutil.copytree(tiny("edge"), tmp_path / "model")
            (model / "chat_template.jinja").write_text(STALE_TEMPLATE)
            settings = model / "tokenizer_config.json"
            write_json(settings, read_json(settings) | {"chat_template": STALE_TEMPLATE})
        wire = "<|turn>user\nHello<turn|>\n<|turn>model\n<|tool_call>call:wx{x:null}<tool_call|>" + WIRE_RESULT
        assert_prompt(serve(model=model), wire, messages=[*HELLO, called('{"x":null}'), RESULT])

    @pytest.mark.parametrize("path", [CHAT, "/v1/messages"])
    @pytest.mark.parametrize("as_parts", [False, True])
    def test_only_a_continued_message_keeps_its_last_space(self, server, path, as_parts):
        def said(text):
            return {"role": "assistant", "content": [{"type": "text", "text": text}] if as_parts else text}

        turn = f"<|turn>user\n{path} {as_parts}<turn|>\n<|turn>model\n"
        messages = [*user(f"{path} {as_parts}"), said("So. "), *user(f"{path} {as_parts}"), said(" It is:\n ")]
        options = {"continue_final_message": True} if path == CHAT else {}
        assert_prompt(server, f"{turn}So.<turn|>\n{turn}It is:\n ", path, messages=messages, **options)

    def test_a_note_between_a_call_and_its_result(self, server):
        wire = f"<|turn>user\nQ<turn|>\n<|turn>model\n<|tool_call>call:wx{{}}<tool_call|>{WIRE_RESULT}<turn|>\n"
        messages = [*user("Q"), called(""), *user("Hurry"), RESULT]
        assert_prompt(server, wire + "<|turn>user\nHurry<turn|>\n<|turn>model\n", messages=messages)

    @pytest.mark.parametrize(
        ("name", "optional_text"),
        [
            ("a", {"type": ["string", "null"]}),
            ("b", {"anyOf": [{"type": "string"}, {"type": "null"}]}),
            ("c", {"$ref": "#/$defs/Text"}),
            ("d", {"$ref": "#/$defs/Optional%3CText%3E"}),
        ],
    )
    def test_real_world_schemas(self, server, name, optional_text):
        definitions = {key: {"type": ["string", "null"]} for key in ("Text", "Optional<Text>")}
        schema = {"properties": {name: optional_text}, "$defs": definitions}
        wire = (
            "<|turn>system\n<|tool>declaration:wx{description:'',parameters:{properties:{" + name + ":{nullable:true,"
            "type:'STRING'}},type:'OBJECT'}}<tool|><turn|>\n<|turn>user\nHello<turn|>\n<|turn>model\n"
        )
        assert_prompt(server, wire.replace("'", '<|"|>'), messages=HELLO, tools=[function("wx", schema)])

    def test_nothing_is_truncated(self, serve, server):
        # Without either its tool or its system text, the prompt would fit.
        system, tool = prose(3000), {"name": "wx", "description": prose(3000)}
        anthropic = {"system": system, "messages": HELLO, "tools": [tool]}
        length = server.post("/v1/messages/count_tokens", **anthropic)["input_tokens"]
        small = serve("--context", 4096)
        for path, body in {
            "/v1/messages": anthropic,
            "/v1/responses": {"instructions": system, "input": HELLO, "tools": [tool | {"type": "function"}]},
            CHAT: {
                "messages": [{"role": "system", "content": system}, *HELLO],
                "tools": [{"type": "function", "function": tool}],
            },
        }.items():
            for stream in (False, True):
                reply = small.send(path, body | {"stream": stream})
                assert (reply.status, str(length) in reply.text, "4096" in reply.text) == (400, True, True), reply.text
        assert reply.json["error"]["code"] == "context_length_exceeded"


class TestReadingTheOutput:
    @pytest.mark.parametrize("value", [{"s": 'f(){a,"b"} C:\\tmp'}, {"l": [{"s": "hi"}], "ok": True, "x": 108.2}])
    @pytest.mark.parametrize("seed", range(5))  # Each splits the same text into other tokens.
    def test_a_forced_call_arrives_exactly_streamed_or_not(self, server, value, seed):
        schema = CITY | {"properties": {key: {"const": each} for key, each in value.items()}, "required": list(value)}
        body = {"messages": HELLO, "tools": [function("w", schema)], "tool_choice": function("w"), "max_tokens": 99}
        body |= {"seed": seed, "temperature": 2, "top_k": 0, "top_p": 1}
        [choice] = server.post(CHAT, **body)["choices"]
        assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
        deltas = [event["choices"][0]["delta"] for event in server.send(CHAT, body | {"stream": True}).events]
        [call] = choice["message"]["tool_calls"]
        assert (
            json.loads(call["function"]["arguments"]) == value and joined_call(deltas)["function"] == call["function"]
        )
        assert not any(delta.get("content") for delta in deltas)

    def test_tokens_that_come_several_at_once_are_streamed_alike(self, serve):
        body = {"messages": user("Why is the sky blue?"), "reasoning_effort": "high", "temperature": 0}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        plain, drafted = (
            serve(*flags, model="demo").send(CHAT, body).events for flags in (["--draft", "off"], ["--draft-depth", 7])
        )
        assert [event["choices"] for event in plain] == [event["choices"] for event in drafted]
        assert drafted[-1]["stats"]["accepted"] > drafted[-1]["usage"]["completion_tokens"] / 2

    def test_a_call_in_another_syntax_is_prevented(self, server):
        # The model would call of its own accord, and write city='Oslo'.
        leanings = {MARKERS["<|tool_call>"]: 100, 108 + ord("="): 80, 108 + ord("'"): 60}
        options = {"tools": [function("save")], "parallel_tool_calls": False, "max_tokens": 99}
        [choice] = server.chat(HELLO, logit_bias=leanings, **options)["choices"]
        [call] = choice["message"]["tool_calls"]
        assert (choice["finish_reason"], call["function"]["name"]) == ("tool_calls", "save")
        jsonschema.validate(json.loads(call["function"]["arguments"]), CITY)

    def test_a_malformed_call_that_nothing_prevents_reaches_the_client(self, server):
        [choice] = server.chat(HELLO, **saying("<|tool_call>", "n", "=", "'", "<tool_call|>", "<eos>"))["choices"]
        assert "n='" in choice["message"]["content"]

    def test_the_request_for_results_ends_the_reply(self, server):
        def ask(**options):
            return server.chat(HELLO, tools=[function("wx")], tool_choice="required", max_tokens=200, **options)

        answer = ask(logit_bias={MARKERS["<|tool_response>"]: 100})
        [choice] = answer["choices"]
        assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
        assert answer["usage"]["completion_tokens"] == ask(parallel_tool_calls=False)["usage"]["completion_tokens"]

    def test_a_call_that_is_cut_off_does_not_vanish(self, server):
        [choice] = server.chat(HELLO, tools=[function("wx")], tool_choice="required", max_tokens=5)["choices"]
        assert choice["finish_reason"] == "length" and choice["message"]["content"]

    def test_a_channel_that_the_prompt_opened(self, server):
        options = saying("F", "<channel|>", "W", "<turn|>")
        [choice] = server.chat([*HELLO, called("{}"), RESULT], reasoning_effort="high", **options)["choices"]
        assert (choice["message"]["reasoning_content"], choice["message"]["content"]) == ("F", "W")

    def test_an_empty_channel_with_thinking_off(self, server, gemlet, tiny):
        label = gemlet.json("tokenize", "-m", tiny("edge"), input="thought\n")["ids"]
        [choice] = server.chat(HELLO, **saying("<|channel>", *label, "<channel|>", "W", "<eos>"))["choices"]
        assert (choice["message"]["content"], choice["finish_reason"]) == ("W", "stop")
        assert "reasoning_content" not in choice["message"]

    def test_a_transcription_does_not_think(self, server, sound):
        instruction = "Transcribe the following speech segment in its original language. Only output the transcription."
        transcript = server.openai.audio.transcriptions.create(model="any", file=sound, extra_body={"max_tokens": 256})
        messages = user([{"type": "text", "text": instruction}, audio_part(sound)])
        plain = server.chat(messages, max_tokens=256, reasoning_effort="none")
        assert transcript.text == plain["choices"][0]["message"]["content"]
        assert transcript.usage.input_tokens == plain["usage"]["prompt_tokens"] == cached(plain) + 1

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
    # The larger sizes, such as `dense`, start a turn without thinking with an empty channel, which history then lacks.
    @pytest.mark.parametrize(("family", "effort"), [("edge", "high"), ("dense", "none")])
    def test_rewritten_history(self, serve, tiny, family, effort):
        server, messages = serve(model=tiny(family)), user(prose(600, seed=1))
        first = server.chat(messages, max_tokens=200, ignore_eos=True, reasoning_effort=effort)
        messages += [{"role": "assistant", "content": "Without the thoughts."}, *user("And now?")]
        assert cached(server.chat(messages, reasoning_effort=effort)) >= first["usage"]["prompt_tokens"] - 8

    @pytest.mark.parametrize("bits", [16, 8, 4])
    def test_a_change_some_windows_back_after_rejected_drafts(self, serve, tiny, bits):
        model, flags = tiny("edge", assistant=True), ["--kv", bits, "--isa", "plain"]
        warm = serve(*flags, "--draft", assistant_folder(model), "--draft-depth", 7, model=model)
        start = [{"role": "system", "content": prose(40)}]
        stats = warm.chat([*start, *user(f"cat {prose(32)}")], max_tokens=20, ignore_eos=True)["stats"]
        assert stats["drafted"] > stats["accepted"] + 20

        changed = [*start, *user(f"dog {prose(32)}")]
        rewound, cold = (each.chat(changed, top_logprobs=5) for each in (warm, serve(*flags, model=model)))
        assert cached(rewound) > 40
        assert likeliest(rewound) == pytest.approx(likeliest(cold), abs=1e-3)

    def test_an_answer_with_rejected_drafts_is_cached_without_them(self, serve, tiny):
        model, prompt = tiny("edge", assistant=True), [2, *range(400, 448)]

        def continued(*flags):
            server, letters = serve(*flags, model=model), saying(*"abcdefg")
            first = server.post("/v1/completions", prompt=prompt, temperature=0, **letters)
            longer = [*prompt, *letters["logit_bias"], 500]
            second = server.post("/v1/completions", prompt=longer, temperature=0, max_tokens=1, logprobs=5)
            assert cached(second) >= len(longer) - 2
            return first["stats"], second["choices"]

        stats, after_drafts = continued("--draft", assistant_folder(model), "--draft-depth", 7)
        assert stats["drafted"] > stats["accepted"]
        assert after_drafts == continued("--draft", "off")[1]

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

    def test_a_continued_answer_and_its_reply_fit_the_schema_together(self, server):
        form, start = {"type": "json_schema", "schema": {"enum": ["New York"]}}, '"New '
        messages = [*HELLO, {"role": "assistant", "content": start}]
        reply = server.post("/v1/messages", messages=messages, output_config={"format": form}, max_tokens=20)
        assert json.loads(start + reply["content"][0]["text"]) == "New York"

    @pytest.mark.parametrize("strict", [False, True])
    def test_only_a_strict_tool_is_refused_for_its_schema(self, server, strict):
        schema = {"type": "object", "properties": {"twice": {"type": "string", "pattern": r"(.)\1"}}}
        tools = {
            CHAT: {"type": "function", "function": {"name": "f", "parameters": schema, "strict": strict}},
            "/v1/messages": {"name": "f", "input_schema": schema, "strict": strict},
        }
        for path, tool in tools.items():
            reply = server.send(path, {"messages": HELLO, "tools": [tool], "max_tokens": 1})
            assert (reply.status, "backreference" in reply.text) == (400 if strict else 200, strict)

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

    def test_a_drafter_that_is_always_wrong_changes_nothing_and_backs_off(self, serve, tiny):
        model = tiny("edge", assistant=True)
        plain, lookup, wrong = (
            serve("--draft", draft, model=model).chat(
                user(prose(60)), max_tokens=300, ignore_eos=True, repeat_penalty=9
            )
            for draft in ("off", "lookup", assistant_folder(model))
        )
        assert plain["choices"] == lookup["choices"] == wrong["choices"]
        assert wrong["stats"]["accepted"] < wrong["stats"]["drafted"] < 150  # At full depth there would be 2,000.
