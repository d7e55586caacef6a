"""Histories, calls, tools and options as agents and the clients of other servers send them, on random weights."""

import base64
import io
import itertools
import json
import random
import re

import anthropic
import jsonschema
import numpy as np
import openai
import pydantic
import pytest
from PIL import Image

from tests.server.running import CHAT, CITY, HELLO, THINKS, encoded, function, image_part, prose, user
from tools.fixtures.compare import log_softmax

MESSAGES, RESPONSES, COMPLETIONS = "/v1/messages", "/v1/responses", "/v1/completions"
BROKEN = '{"cmd": "ls -secret'
ONE_CALL = {"tool_choice": "required", "parallel_tool_calls": False}
ANY_TOOL = {"type": "any", "disable_parallel_tool_use": True}
LETTER = {str(108 + ord("a")): 100}

# Makes random weights close strings, lists and objects soon.
TERSE = {"logit_bias": {52: 100, 108 + ord("]"): 60, 108 + ord("}"): 60, 108 + ord(","): 30}}


def called(arguments, name="sh", id="1"):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def result(content, id="1"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def tool_turns(*blocks):
    call = {"type": "tool_use", "id": "1", "name": "sh", "input": {}}
    answer = {"type": "tool_result", "tool_use_id": "1", "content": list(blocks)}
    return [*HELLO, {"role": "assistant", "content": [call]}, *user([answer])]


def shown(server, messages, **options):
    """The prompt of a chat completion, with ' for the quote marker."""
    ids = server.post("/tokenize", messages=messages, **options)["tokens"]
    return server.post("/detokenize", tokens=ids)["content"].replace('<|"|>', "'")


def count(server, path, **body):
    route = {CHAT: "/tokenize", MESSAGES: f"{path}/count_tokens", RESPONSES: f"{path}/input_tokens"}[path]
    return server.post(route, **body)["count" if path == CHAT else "input_tokens"]


def data_url(kind, content):
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def document(kind, content):
    return {
        "type": "document",
        "source": {"type": "base64", "media_type": kind, "data": base64.b64encode(content).decode()},
    }


def pages(page, kind, number):
    page.save(file := io.BytesIO(), kind, save_all=True, append_images=[page] * (number - 1))
    return file.getvalue()


class TestHistory:
    @pytest.mark.parametrize("arguments", [BROKEN, "[1, 2]", '"ls"', "{}{}", "{'a': 1}", "<turn|>", "[" * 999])
    def test_arguments_are_shown_as_they_came(self, server, arguments):
        messages = [*HELLO, called(arguments), result("failed")]
        assert f"<|tool_call>call:sh{arguments}<tool_call|>" in shown(server, messages)
        tokens = server.chat(messages)["usage"]["prompt_tokens"]
        items = [{"type": "function_call", "call_id": "1", "name": "sh", "arguments": arguments}]
        items += [{"type": "function_call_output", "call_id": "1", "output": "failed"}]
        turns = tool_turns({"type": "text", "text": "failed"})
        turns[1]["content"][0]["input"] = arguments
        assert count(server, RESPONSES, input=HELLO + items) == count(server, MESSAGES, messages=turns) == tokens
        assert "secret" not in server.log

    @pytest.mark.parametrize(
        ("messages", "expected"),
        [
            ([result("rain")], "<|turn>user\nThe result of a tool call:\nrain<turn|>"),
            ([called(""), result("a"), {"role": "assistant", "content": "So"}, result("b")], "call to sh:\nb<turn|>"),
            ([called("", "f"), called("", "g", "2"), result("b", "2"), result("a")], "g{value:'b'}"),
            ([called(""), {"role": "assistant", "content": "Wait."}, result("a")], "sh{value:'a'}"),
            ([called([1], name=""), result(None)], "call:[1]<tool_call|><|tool_response>response:{value:''}"),
            ([called(None), result({"rows": 3})], '{"rows":3}'),
            ([called(None), result([{"type": "resource", "uri": "x:y"}, 7])], '"x:y"}\n7'),
            ([called(None), result([{"type": "image_url", "image_url": "?"}])], "could not be read"),
            ([*user(None), {"role": "assistant"}, *user("")], "<|turn>model\n<turn|>"),
            ([{"role": "assistant", "content": [{"type": "new"}, {"type": "text", "text": "So"}]}], "model\nSo<"),
            ([{"role": "assistant", "function_call": {"name": "f"}}, {"role": "function", "content": "a"}], "f{value"),
            ([{"role": "assistant", "refusal": "No.", "tool_calls": {}, "images": {}}], "model\nNo.<"),
            ([called("") | {"tool_responses": [{"name": "sh", "response": "a"}]}], "response:sh{value:'a'}"),
        ],
    )
    def test_odd_turns_reach_the_model(self, server, messages, expected):
        assert expected in shown(server, HELLO + messages)

    def test_items_in_looser_shapes(self, server):
        def tokens(id, summary):
            call = {"type": "function_call", "call_id": id, "name": "sh", "arguments": "{}"}
            answer = {"type": "function_call_output", "call_id": id, "output": "a"}
            return count(server, RESPONSES, input=[*HELLO, {"type": "reasoning", "summary": summary}, call, answer])

        assert tokens("1", [{"text": "Why"}]) == tokens(1, ["Why"]) == tokens(1, "Why") > tokens(1, {})

    def test_any_order_of_turns_is_read_and_no_result_is_lost(self, server):
        generator = random.Random(0)
        for _ in range(60):
            messages = []
            for number in range(generator.randint(1, 9)):
                id, text = generator.choice(["", "1", "2"]), f"<{number}>"
                others = [{"role": role, "content": text} for role in ("user", "assistant", "system")]
                messages.append(generator.choice([called(text, id=id), result(text, id), *others]))
            prompt = shown(server, messages)
            assert [prompt.count(f"<{number}>") for number in range(len(messages))] == [1] * len(messages)

    def test_what_only_a_vendor_can_read_is_left_out(self, server):
        said, later = {"type": "text", "text": "So"}, user("More")
        blocks = [{"type": kind} for kind in ("container_upload", "fallback", "redacted_thinking", "from_the_future")]
        plain = count(server, MESSAGES, messages=[*HELLO, {"role": "assistant", "content": [said]}, *later])
        assert (
            count(server, MESSAGES, messages=[*HELLO, {"role": "assistant", "content": [*blocks, said]}, *later])
            == plain
        )
        items = [{"type": kind, "id": "1"} for kind in ("program", "program_output", "clock_call", "mcp_list_tools")]
        assert count(server, RESPONSES, input=[*HELLO, *items, {"role": "assistant", "content": "So"}, *later]) == plain
        assert "from_the_future" in server.log and 'the item "program" was left out' in server.log
        assert server.send(MESSAGES, {"messages": user(blocks)}).status == 400

    def test_a_damaged_file_is_refused_only_while_it_can_be_replaced(self, server, picture):
        def image(data):
            return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}

        damaged, sound = image(encoded(picture)[:400]), image(encoded(picture))
        note = {"type": "text", "text": "[An attachment here could not be read.]"}
        for bad, begun in itertools.product([damaged, image("?")], [[], [{"role": "assistant", "content": "It is"}]]):
            assert server.send(MESSAGES, {"messages": user([bad]) + begun, "max_tokens": 1}).status == 400
        for history in (tool_turns, lambda *parts: [*user(parts), {"role": "assistant", "content": "So"}, *HELLO]):
            events = server.send(
                MESSAGES, {"messages": history(damaged, sound), "max_tokens": 1, "stream": True}
            ).events
            assert events[0]["message"]["usage"]["input_tokens"] == count(
                server, MESSAGES, messages=history(note, sound)
            )
        assert "a file of an earlier turn or a tool's result was left out" in server.log

    def test_items_by_reference(self, server):
        def create(**options):
            return server.openai.responses.create(model="any", max_output_tokens=60, **options)

        tools = [{"type": "function", "name": "wx", "parameters": CITY, "strict": True}]
        first = create(input="Hello", tools=tools, **ONE_CALL, extra_body=THINKS | {"thinking_budget_tokens": 10})
        assert [item.type for item in first.output] == ["reasoning", "function_call"]
        answer = {"type": "function_call_output", "call_id": first.output[1].call_id, "output": "rain"}
        references = [*HELLO, *({"type": "item_reference", "id": item.id} for item in first.output), answer]
        assert (
            create(input=references).usage.input_tokens
            == create(input=[*HELLO, *first.output, answer]).usage.input_tokens
        )
        server.openai.responses.delete(first.id)
        with pytest.raises(openai.NotFoundError, match=first.output[0].id):
            create(input=references)

    def test_store_tells_the_truth_and_items_outlast_their_responses(self, serve):
        server = serve("--max-body", "64K")
        body = {"input": "Hello", "max_output_tokens": 1, "metadata": {"padding": "x" * 40_000}}
        first, second = (server.post(RESPONSES, **body) for _ in range(2))
        assert second["store"] and server.send(f"/responses/{second['id']}").json == second
        assert server.send(f"{RESPONSES}/{first['id']}").status == 404
        assert count(server, RESPONSES, input=[*HELLO, {"id": first["output"][0]["id"]}]) > 0
        large = server.post(RESPONSES, **body | {"metadata": {"padding": "x" * 65_300}})
        assert (large["store"], server.send(f"{RESPONSES}/{large['id']}").status) == (False, 404)


class TestFiles:
    def test_images_beside_the_content(self, server, picture):
        beside = [{"role": "user", "content": "What?", "images": [encoded(picture)]}]
        within = user([image_part(picture), {"type": "text", "text": "What?"}])
        assert server.chat(beside, max_tokens=4)["choices"] == server.chat(within, max_tokens=4)["choices"]
        assert count(server, CHAT, messages=beside) == count(server, CHAT, messages=within) > 70

    @pytest.mark.parametrize("kind", ["application/pdf", "image/tiff"])
    def test_a_file_is_its_pages_in_every_dialect(self, server, picture, kind):
        content = pages(Image.open(picture), kind.partition("/")[2], 2)
        url, options, block = data_url(kind, content), {"image_tokens": 70}, document(kind, content)
        bare = block["source"]["data"] if kind == "application/pdf" else url
        later = [{"role": "assistant", "content": "So"}, *HELLO]
        messages = user([{"type": "file", "file": {"filename": "a.pdf", "file_data": url}}])
        assert shown(server, messages, **options).count("<|image>") == 2

        tokens = server.chat(messages + later, **options)["usage"]["prompt_tokens"]
        assert count(server, MESSAGES, messages=user([block]) + later, **options) == tokens
        assert (
            count(server, RESPONSES, input=user([{"type": "input_file", "file_data": bare}]) + later, **options)
            == tokens
        )
        in_result = [*HELLO, called(""), result(messages[0]["content"])]
        assert shown(server, in_result, **options).count("<|image>") == 2
        assert count(server, MESSAGES, messages=tool_turns(block), **options) == count(
            server, CHAT, messages=in_result, **options
        )

    def test_a_file_of_text_is_text(self, server):
        def attached(url):
            return user([{"type": "text", "text": "See"}, {"type": "file", "file": {"file_data": url}}])

        assert 'See\n\n{"é": 1}<turn|>' in shown(server, attached(data_url("application/json", '{"é": 1}'.encode())))
        for encoding, ending in itertools.product(["utf-8", "utf-8-sig", "utf-16", "utf-32"], ["\n", "\r\n", "\r"]):
            content = f"  café{ending}🦙{ending}".encode(encoding)
            url = data_url("text/plain", content)
            assert "See\n\n  café\n🦙<turn|>" in shown(server, attached(url))
            blocks = user([{"type": "text", "text": "See"}, document("text/plain", content)])
            assert count(server, MESSAGES, messages=blocks) == count(server, CHAT, messages=attached(url))
        for content, cause in {b"a\ncaf\xe9": "line 2 of the file is not UTF-8", b"a\0b\0": "byte order mark"}.items():
            messages = attached(data_url("text/plain", content))
            reply = server.send(CHAT, {"messages": messages})
            assert (reply.status, cause in reply.text) == (400, True)
            assert "could not be read" in shown(server, [*messages, {"role": "assistant", "content": "So"}, *HELLO])


class TestStreamedCalls:
    TEXT = 'say "é\\🦙"\n' * 8
    SCHEMA = CITY | {"properties": {"city": {"const": TEXT}}}

    def streams(self, server, limit):
        """For each dialect: the pieces, the arguments that its package makes of them, and why the answer ended."""
        common = {"model": "any", "extra_body": {"seed": 1, "max_completion_tokens": limit}}
        chunks = server.openai.chat.completions.create(
            messages=HELLO, tools=[function("w", self.SCHEMA)], stream=True, **ONE_CALL, **common
        )
        choices = [chunk.choices[0] for chunk in chunks]
        head, *calls = [call for choice in choices for call in choice.delta.tool_calls or []]
        assert (head.function.name, head.function.arguments) == ("w", "") and not any(call.id for call in calls)
        assert not any(choice.delta.content for choice in choices)
        whole = server.openai.chat.completions.create(
            messages=HELLO, tools=[function("w", self.SCHEMA)], **ONE_CALL, **common
        )
        final = whole.choices[0].message.tool_calls[0].function.arguments
        yield [call.function.arguments for call in calls], final, choices[-1].finish_reason

        tool = {"type": "function", "name": "w", "parameters": self.SCHEMA, "strict": True}
        events = list(server.openai.responses.create(input=HELLO, tools=[tool], stream=True, **ONE_CALL, **common))
        [item] = events[-1].response.output
        yield [event.delta for event in events if event.type.endswith("arguments.delta")], item.arguments, item.status

        options = {"tools": [{"name": "w", "input_schema": self.SCHEMA}], "tool_choice": ANY_TOOL, "max_tokens": limit}
        with server.anthropic.messages.stream(messages=HELLO, **options, **common) as stream:
            pieces = [event.partial_json for event in stream if event.type == "input_json"]
            yield pieces, final, stream.get_final_message().stop_reason

    def test_the_pieces_join_to_the_arguments(self, server):
        ends = []
        for pieces, final, end in self.streams(server, 999):
            assert "".join(pieces) == final and json.loads(final) == {"city": self.TEXT} and len(pieces) > 40
            ends.append(end)
        assert ends == ["tool_calls", "completed", "tool_use"]

    def test_a_call_that_is_cut_off_is_never_valid_and_can_be_sent_back(self, server):
        ends = []
        for pieces, final, end in self.streams(server, 40):
            assert "".join(pieces) == final and final.startswith('{"city":"say')
            with pytest.raises(json.JSONDecodeError):
                json.loads(final)
            ends.append(end)
        assert ends == ["length", "incomplete", "max_tokens"]
        assert final in shown(server, [*HELLO, called(final), result("cut off")])
        tools = [{"name": "w", "input_schema": self.SCHEMA}]
        [block] = server.post(MESSAGES, messages=HELLO, tools=tools, tool_choice=ANY_TOOL, max_tokens=40)["content"]
        assert block["text"].startswith("<|tool_call>call:w{")

    def test_the_packages_assemble_several_calls(self, server):
        options = {"model": "any", "messages": HELLO, "max_tokens": 70, "temperature": 0}
        options |= {"extra_body": {"logit_bias": {48: 100}}}
        tools = [function("w"), function("x")]
        with server.openai.chat.completions.stream(tools=tools, **options) as stream:
            *_, last = (event.snapshot for event in stream if event.type == "chunk")
        whole = server.openai.chat.completions.create(tools=tools, **options)
        streamed, calls = (
            [(call.function.name, call.function.arguments) for call in answer.choices[0].message.tool_calls]
            for answer in (last, whole)
        )
        assert streamed == calls and len(calls) > 2
        options["extra_body"]["temperature"] = options.pop("temperature")
        with server.anthropic.messages.stream(
            tools=[{"name": name, "input_schema": CITY} for name in "wx"], **options
        ) as stream:
            blocks = stream.get_final_message().content
        assert [(block.name, block.input) for block in blocks[:2]] == [(n, json.loads(text)) for n, text in calls[:2]]

    def test_free_form_input_comes_unescaped(self, server):
        leanings = {108 + ord(byte): 100 - 13 * place for place, byte in enumerate('\\"\n')} | {52: 50}
        steering = {"logit_bias": leanings, "repeat_penalty": 100, "repeat_last_n": 3, "temperature": 0}
        body = {"input": "Hello", "tools": [{"type": "custom", "name": "p"}], "max_output_tokens": 40, "stream": True}
        events = server.send(RESPONSES, body | ONE_CALL | steering).events
        pieces = [event["delta"] for event in events if event["type"] == "response.custom_tool_call_input.delta"]
        assert pieces[:3] == ["\\", '"', "\n"] and "".join(pieces) == events[-1]["response"]["output"][0]["input"]


class TestToolsThatTheClientRuns:
    @pytest.mark.parametrize(
        ("tool", "kind", "output"),
        [
            ({"type": "shell"}, "shell_call", [{"stdout": "ok", "stderr": "", "outcome": {"type": "timeout"}}]),
            ({"type": "local_shell"}, "local_shell_call", "ok"),
            ({"type": "apply_patch"}, "apply_patch_call", "ok"),
            ({"type": "computer"}, "computer_call", None),
            (
                {"type": "computer_use_preview", "display_width": 9, "display_height": 9, "environment": "linux"},
                "computer_call",
                None,
            ),
            ({"type": "tool_search", "execution": "client"}, "tool_search_call", None),
        ],
    )
    def test_openai(self, server, picture, tool, kind, output):
        def create(seed=0, **options):
            defaults = {"model": "any", "input": HELLO, "tools": [tool], "max_output_tokens": 1}
            defaults |= {"parallel_tool_calls": False}
            return server.openai.responses.create(**defaults | options, extra_body=TERSE | {"seed": seed})

        choice = "required" if tool["type"] in ("local_shell", "tool_search") else {"type": tool["type"]}
        for seed in range(2):
            *_, done, last = create(seed, tool_choice=choice, max_output_tokens=300, stream=True)
            assert (last.response.status, last.response.output, done.item.type) == ("completed", [done.item], kind)
        answer = {"type": f"{kind}_output", "call_id": done.item.call_id, "output": output, "status": "completed"}
        if kind == "computer_call":
            answer["output"] = {"type": "computer_screenshot", "image_url": image_part(picture)["image_url"]["url"]}
        if kind == "tool_search_call":
            answer |= {
                "type": "tool_search_output",
                "execution": "client",
                "tools": [{"type": "function", "name": "f"}],
            }
        chained = count(server, RESPONSES, tools=[tool], input=[answer], previous_response_id=last.response.id)
        spelt_out = create(input=[*HELLO, done.item, answer]).usage.input_tokens
        assert chained == spelt_out > last.response.usage.total_tokens + (60 if kind == "computer_call" else 0)

    @pytest.mark.parametrize(
        ("tool", "input_type"),
        [
            ({"type": "bash_20250124", "name": "bash"}, None),
            ({"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}, "BetaMemoryTool20250818Command"),
            ({"type": "memory_20250818", "name": "memory"}, "BetaMemoryTool20250818Command"),
            ({"type": "computer_20250124", "name": "computer", "display_width_px": 9, "display_height_px": 9}, None),
            ({"type": "computer_toolset_20260801"}, "BetaComputerToolUseBlock"),
        ],
    )
    def test_anthropic(self, server, tool, input_type):
        for seed in range(2):
            options = {"model": "any", "messages": HELLO, "tools": [tool], "tool_choice": ANY_TOOL, "max_tokens": 300}
            [call] = server.anthropic.beta.messages.create(**options, extra_body=TERSE | {"seed": seed}).content
            assert call.type == "tool_use" and (call.toolset_name or call.name) == tool.get("name", "computer")
            if input_type:
                adapter = pydantic.TypeAdapter(getattr(anthropic.types.beta, input_type))
                adapter.validate_python(call.to_dict() if call.toolset_name else call.input)
        answer = {"type": "tool_result", "tool_use_id": call.id, "content": "ok"}
        messages = [*HELLO, {"role": "assistant", "content": [call.to_dict()]}, *user([answer])]
        assert (
            count(server, MESSAGES, messages=messages, tools=[tool]) > count(server, MESSAGES, messages=messages) + 99
        )

    def test_each_action_of_the_browser_is_as_the_package_has_it(self, server):
        from anthropic.lib.tools._toolsets._registry import BROWSER_MEMBERS

        toolset = {"type": "browser_toolset_20260801"}
        declared = re.findall(r"declaration:browser__(\w+)", shown(server, HELLO, tools=[toolset]))
        assert set(declared) == {name for name, member in BROWSER_MEMBERS.items() if member.enabled_by_default}
        for seed, name in enumerate(BROWSER_MEMBERS):
            tool = toolset | {"configs": {other: {"enabled": other == name} for other in BROWSER_MEMBERS}}
            options = {"tools": [tool], "tool_choice": ANY_TOOL, "max_tokens": 300, "seed": seed}
            [call] = server.post(MESSAGES, messages=HELLO, **options, **TERSE)["content"]
            assert (call["toolset_name"], call["name"]) == ("browser", name)
            assert not BROWSER_MEMBERS[name].input.model_validate(call["input"]).model_extra


class TestLimits:
    def test_a_prompt_that_is_too_long_in_each_vendors_words(self, serve, server, picture):
        small = serve("--context", 300)
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(picture)}}
        scan = document("application/pdf", pages(Image.open(picture), "PDF", 6))
        for messages in (user([image] * 6), user([scan]), user(prose(400))):
            tokens = count(server, MESSAGES, messages=messages)
            assert small.anthropic.messages.count_tokens(model="any", messages=messages).input_tokens == tokens
            with pytest.raises(anthropic.BadRequestError) as refusal:
                small.anthropic.messages.create(model="any", messages=messages, max_tokens=9, stream=True)
            assert refusal.value.body["error"]["message"] == f"prompt is too long: {tokens} tokens > 300 maximum"
        assert small.openai.responses.input_tokens.count(input=messages).input_tokens == tokens
        words = f"This model's maximum context length is 300 tokens. However, your messages resulted in {tokens} tokens"
        for path, key in {CHAT: "messages", RESPONSES: "input"}.items():
            error = small.send(path, {key: messages}).json["error"]
            assert error["message"].startswith(words) and error["code"] == "context_length_exceeded"
        endless = {"messages": user([document("application/pdf", pages(Image.new("1", (8, 8)), "PDF", 300))])}
        error = small.send(MESSAGES, endless | {"image_tokens": 280}).json["error"]
        assert re.match(r"prompt is too long: \d+ tokens > 300 maximum.* at least", error["message"])
        assert "requested 301 tokens (300 in" in small.send(COMPLETIONS, {"prompt": [400] * 300}).text
        assert small.post(COMPLETIONS, prompt=[400] * 300, max_tokens=0)["usage"]["total_tokens"] == 300

    def test_what_could_never_fit_the_memory_is_not_to_be_retried(self, serve):
        server = serve("--memory", "192M", "--context", 2048, model="demo")
        reply = server.send(CHAT, {"messages": user("a " * 3_000_000)})
        assert (reply.status, "at least 5.7 MiB of text" in reply.text) == (400, True), reply.text
        reply = server.send(CHAT, {"messages": user("a " * int(server.metric("memory_request_limit_bytes") / 6))})
        assert (reply.status, "--memory" in reply.text) == (413, True), reply.text

    def test_a_picture_that_could_never_fit_is_refused_for_good_unless_it_is_history(self, serve, tiny, picture):
        """This budget has room to decode the picture, but its vision encoder needs 120 MiB."""
        server = serve("--memory", "140M", "--context", 2048, "--max-body", "1M", model=tiny("dense"))
        large, small = (user([image_part(picture, detail=detail)]) for detail in ("original", "low"))
        for stream in (False, True):
            reply = server.send(CHAT, {"messages": large, "stream": stream})
            assert (reply.status, "beside the model; raise --memory" in reply.text) == (413, True), reply.text
        history = [*large, {"role": "assistant", "content": "So"}, *small]
        prompt = shown(server, history)
        assert (prompt.count("could not be read"), prompt.count("<|image>")) == (1, 1)
        assert server.chat(history)["usage"]["prompt_tokens"] == count(server, CHAT, messages=history)


class TestOtherServers:
    @pytest.mark.parametrize("name", ["thinking_budget_tokens", "reasoning_budget_tokens", "thinking_token_budget"])
    def test_a_budget_for_thinking(self, server, name):
        usage = server.chat(HELLO, max_tokens=60, reasoning_effort="high", **THINKS, **{name: 10})["usage"]
        assert usage["completion_tokens_details"]["reasoning_tokens"] == 10

    @pytest.mark.parametrize(
        "options",
        [
            {"json_schema": CITY},
            {"guided_json": json.dumps(CITY)},
            {"structured_outputs": {"json": CITY}},
            {"format": CITY, "stop_token_ids": [106]},
        ],
    )
    def test_a_schema(self, server, options):
        texts = [server.chat(HELLO, max_tokens=99, **options)["choices"][0]["message"]["content"]]
        texts += [server.post(COMPLETIONS, prompt="A", max_tokens=99, **options)["choices"][0]["text"]]
        for text in texts:
            jsonschema.validate(json.loads(text), CITY)

    def test_a_tool_that_is_not_strict_may_have_an_odd_schema(self, server):
        def declared(schema):
            return shown(server, HELLO, tools=[function("f", schema)])

        assert declared(json.dumps(CITY)) == declared(CITY) != declared([]) == declared(None)
        assert declared(True) == declared("{") == declared({"type": "object"})
        strict = {"name": "f", "input_schema": [], "strict": True}
        assert server.send(MESSAGES, {"messages": HELLO, "tools": [strict]}).status == 400

    def test_no_keyword_or_name_gets_a_tool_refused_that_is_not_strict(self, server):
        keywords = "type properties required items prefixItems enum const anyOf oneOf allOf not $ref $defs $id $schema"
        keywords += " pattern format minimum maxLength additionalProperties patternProperties if description nullable"
        values = [None, False, -1.5, "(", "#", "http://site.example/a", [], [[7]], {}, {"a": 7}, {"a": {"$ref": "#/a"}}]
        for keyword in keywords.split():
            schemas = [{keyword: value} for value in values]
            schemas += [{"properties": {"a": each}, "required": ["a"]} for each in schemas]
            server.chat(HELLO, tools=[function(f"f{n}", each) for n, each in enumerate(schemas)], max_tokens=0)
        loose = {"type": "custom", "name": "p", "format": {"type": "new"}, "input_examples": {"input": "ls"}}
        assert 'Example input: {"input":"ls"}' in shown(server, HELLO, tools=[loose])
        odd = function("a{b} é")
        [call] = server.chat(HELLO, tools=[odd], tool_choice=odd, max_tokens=60)["choices"][0]["message"]["tool_calls"]
        assert call["function"]["name"] == "a{b} é"
        jsonschema.validate(json.loads(call["function"]["arguments"]), CITY)

    def test_the_size_of_pictures_in_vllms_words(self, server, picture):
        def tokens(**options):
            return count(server, CHAT, messages=user([image_part(picture)]), **options)

        assert tokens(mm_processor_kwargs={"max_soft_tokens": 140}) == tokens(image_tokens=140) != tokens()

    def test_preserve_thinking(self, server):
        messages = [*HELLO, called("") | {"reasoning_content": "Why"}, result("a"), *HELLO]
        assert "Why" not in shown(server, messages)
        kept = shown(server, messages, chat_template_kwargs={"preserve_thinking": True})
        assert "<|channel>thought\nWhy\n<channel|><|tool_call>" in kept
        assert shown(server, messages, reasoning={"context": "all_turns"}) == kept

    def test_sampling_and_stopping(self, server):
        def text(**options):
            return server.post(COMPLETIONS, prompt="A", **options)["choices"][0]["text"]

        assert text(logit_bias=[[205, 100]], n_predict=3) == "aaa"
        assert text(logit_bias=LETTER, stop_token_ids=[205]) == ""
        assert text(logit_bias=LETTER, stop="aa", include_stop_str_in_output=True) == "aa"
        assert text(logit_bias={205: 50, 106: 100}, ignore_eos=True, stop="aa", include_stop_str_in_output=True) == "aa"
        assert text(seed=-1) != text(seed=-1)
        assert "reasoning_content" not in json.dumps(
            server.chat(HELLO, max_tokens=20, include_reasoning=False, **THINKS)
        )

    def test_what_would_change_the_answer_is_refused_by_name(self, server):
        changing = {"top_n_sigma": 1, "samplers": ["top_k"], "bad_words": ["a"], "prompt_logprobs": 0, "lora": [{}]}
        changing |= {"truncate_prompt_tokens": 5, "reasoning_format": "none", "parse_tool_calls": False}
        changing |= {"structured_outputs": {"regex": "a"}, "chat_template_kwargs": {"x": 1}, "cache_salt": "a"}
        changing |= {"mm_processor_kwargs": {"do_resize": 1}, "min_tokens": 5, "system": "Be brief."}
        for name, value in changing.items():
            reply = server.send(CHAT, {"messages": HELLO, name: value})
            assert (reply.status, reply.json["error"]["param"].partition(".")[0]) == (400, name)
        assert server.send(RESPONSES, {"input": "A", "include_reasoning": False}).status == 400
        neutral = {"top_n_sigma": -1, "min_keep": 0, "reasoning_format": "auto", "dry_base": 1.75, "id_slot": -1}
        assert server.chat(HELLO, **neutral)["choices"] == server.chat(HELLO)["choices"]
        assert not any(f'unknown option "{name}"' in server.log for name in neutral)

    def test_routes_without_v1_have_the_same_checks(self, serve):
        server, key = serve("--api-key", "k"), {"Authorization": "Bearer k"}
        bodies = {
            path: {"messages": HELLO, "max_tokens": 1} for path in ("/chat/completions", "/messages", "/tokenize")
        }
        bodies |= {"/completions": {"prompt": "A"}, "/responses": {"input": "A", "max_output_tokens": 1}}
        for path, body in (bodies | {"/v1/detokenize": {"tokens": [2]}, "/models": None}).items():
            headers = [key, {}, key | {"Origin": "http://site.example"}]
            assert [server.send(path, body, each).status for each in headers] == [200, 401, 403], path

    def test_tokenize(self, server, tiny):
        from tokenizers import Tokenizer

        text = "<|turn>the é🦙"
        ids = Tokenizer.from_file(str(tiny("edge") / "tokenizer.json")).encode(text, add_special_tokens=False).ids
        assert server.post("/tokenize", content=text)["tokens"] == ids
        assert server.post("/tokenize", prompt=text)["tokens"] == [2, *ids]
        pieces = [token["piece"] for token in server.post("/tokenize", content=text, with_pieces=True)["tokens"]]
        assert b"".join(each.encode() if isinstance(each, str) else bytes(each) for each in pieces) == text.encode()
        assert server.post("/detokenize", tokens=ids)["prompt"] == text

    @pytest.mark.slow
    def test_the_prompts_logprobs_are_those_of_transformers(self, serve, tiny, reference):
        server = serve("--prefill-chunk", 16, "--isa", "plain")
        prompts = [[2, *random.Random(size).choices(range(364, 500), k=size), 105] for size in (60, 3)]
        # As lm-eval asks. It drops the last score as the answer's, so a stop token must have one too.
        body = {"prompt": prompts, "echo": True, "logprobs": 1, "temperature": 0, "logit_bias": {1: 100}}
        for max_tokens in (1, 0):  # The second time, the prompts are in the cache.
            answer = server.post(COMPLETIONS, **body, max_tokens=max_tokens)
            assert answer["usage"]["prompt_tokens"] == sum(map(len, prompts))
            for ids, choice in zip(prompts, answer["choices"], strict=True):
                ids, scores = [*ids, *[1] * max_tokens], choice["logprobs"]
                expected = log_softmax(reference(tiny("edge")).logits(ids))[:-1]
                assert scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
                chosen = expected[np.arange(len(ids) - 1), ids[1:]]
                assert scores["token_logprobs"][1:] == pytest.approx(chosen, abs=0.01)
                best = [max(top.values()) for top in scores["top_logprobs"][1:]]
                assert best == pytest.approx(expected.max(axis=1), abs=0.01)

    def test_an_echo_of_text_has_offsets_and_streams_alike(self, server):
        body = {"prompt": "the of and", "echo": True, "logprobs": 0, "max_tokens": 2, "logit_bias": LETTER}
        [whole] = server.post(COMPLETIONS, **body)["choices"]
        scores = whole["logprobs"]
        assert whole["text"] == "the of andaa" == "".join(scores["tokens"][1:])
        assert all(
            whole["text"].startswith(*pair)
            for pair in zip(scores["tokens"][1:], scores["text_offset"][1:], strict=True)
        )
        pieces = [event["choices"][0] for event in server.send(COMPLETIONS, body | {"stream": True}).events]
        assert "".join(piece["text"] for piece in pieces) == whole["text"]
        assert [each for piece in pieces for each in piece["logprobs"]["token_logprobs"]] == scores["token_logprobs"]

    def test_a_verbose_transcription(self, server, sound):
        options = {"model": "any", "file": sound, "language": "en", "extra_body": {"max_tokens": 5}}
        verbose = server.openai.audio.transcriptions.create(**options, response_format="verbose_json")
        assert verbose.text == server.openai.audio.transcriptions.create(**options).text
        assert (verbose.language, verbose.duration) == ("en", pytest.approx(1, abs=0.04))
