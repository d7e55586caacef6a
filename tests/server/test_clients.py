"""Two turns of each agent, in the shapes and sizes that it sends. The prose is filler, and the weights are random.

The shapes of Claude Code 2.1 and Codex 0.169 were recorded from the programs. Those of OpenCode and Open WebUI follow
their source. Each first turn is steered into a call, and each second turn must find the first in the cache.
"""

import json
import random

import jsonschema
import pytest

from tests.server.running import CHAT, function, image_part, joined_call, user

pytestmark = pytest.mark.slow

# Random weights never stop by themselves. With these they call at once, keep strings empty, and close the call. A URI
# needs a colon before it can end.
BIAS = {48: 80, 52: 100, 108 + ord("}"): 70, 108 + ord(":"): 60}
EAGER = {"logit_bias": BIAS, "temperature": 0, "max_completion_tokens": 99}
ONE_CALL = EAGER | {"tool_choice": "required", "parallel_tool_calls": False}
BRIEF = {"max_completion_tokens": 4}
EPHEMERAL = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture(scope="module")
def prose(tiny):
    """`prose(size)` has that many bytes, in words of one token each, and so about as many tokens as real text."""
    vocabulary = json.loads((tiny("edge") / "tokenizer.json").read_text())["model"]["vocab"]
    words = [token[1:] for token in vocabulary if token[0] == "▁" and token[1:].isalpha() and len(token) > 6]
    return lambda size: " ".join(random.Random(size).choices(words, k=size // 6))[:size]


@pytest.fixture
def server(serve):
    return serve("--context", 32768)


def schema(prose):
    question = {"type": "object", "properties": {"label": {"type": "string", "minLength": 1}}, "required": ["label"]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {
            "command": {"type": "string", "description": prose(300)},
            "timeout": {"type": "integer", "exclusiveMinimum": 0, "maximum": 2**53 - 1, "description": prose(200)},
            "mode": {"anyOf": [{"type": "string", "enum": ["fast", "safe"]}, {"type": "null"}], "default": None},
            "url": {"type": "string", "format": "uri"},
            "options": {"type": "array", "items": question, "minItems": 1, "maxItems": 4},
            "labels": {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {}},
        },
        "required": ["command"],
        "additionalProperties": False,
    }


def stream(server, path, body, headers=None):
    reply = server.send(path, body | {"stream": True}, headers)
    assert reply.status == 200 and not any(event.get("error") for event in reply.events), reply.text
    assert "unknown option" not in server.log
    return reply.events


def test_claude_code(server, prose):
    def turn(messages, number, steering):
        texts = [f"x-anthropic-billing-header: cc_version=2.1; cch={number};", prose(60), prose(7000)]
        body = {
            "model": "claude-opus-5",
            "system": [{"type": "text", "text": text, **EPHEMERAL} for text in texts],
            "messages": messages,
            "tools": [
                {"name": f"Tool{n}", "description": prose(1500), "input_schema": schema(prose)} for n in range(12)
            ],
            "metadata": {"user_id": "{}"},
            "max_tokens": 128_000,
            "thinking": {"type": "adaptive", "display": "omitted"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            "output_config": {"effort": "medium"},
        }
        body["tools"][-1]["defer_loading"] = True
        return stream(server, "/v1/messages?beta=true", body | steering, {"anthropic-beta": "claude-code-20250219"})

    messages = user([{"type": "text", "text": prose(600)}, {"type": "text", "text": "Hello"}])
    messages += [{"role": "system", "content": [{"type": "text", "text": prose(9400), **EPHEMERAL}]}]
    one_call = EAGER | {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}}
    start, opening, *deltas, _, first, _ = [event for event in turn(messages, 1, one_call) if event["type"] != "ping"]
    call = opening["content_block"] | {"input": json.loads("".join(delta["delta"]["partial_json"] for delta in deltas))}
    jsonschema.validate(call["input"], schema(prose))
    assert first["delta"]["stop_reason"] == "tool_use"

    result = {"type": "tool_result", "tool_use_id": call["id"], "content": prose(900), "is_error": False, **EPHEMERAL}
    *_, second, _ = turn([*messages, {"role": "assistant", "content": [call]}, *user([result])], 2, BRIEF)
    assert second["usage"]["cache_read_input_tokens"] > start["message"]["usage"]["input_tokens"] - 9 > 8000


def test_codex(server, prose):
    def message(role, *texts):
        content = [{"type": "input_text", "text": text} for text in texts]
        return {"type": "message", "id": "msg_1", "role": role, "content": content}

    def turn(items, steering):
        tool = {"type": "function", "description": prose(600), "strict": False, "parameters": schema(prose)}
        tools = [tool | {"name": f"tool_{n}"} for n in range(12)]
        patch = {"type": "grammar", "syntax": "lark", "definition": prose(600)}
        body = {
            "model": "gemma",
            "input": items,
            "tools": [
                *tools[:7],
                {"type": "namespace", "name": "multi_agent_v1", "description": prose(60), "tools": tools[7:]},
                {"type": "custom", "name": "apply_patch", "description": prose(100), "format": patch},
                {"type": "web_search", "external_web_access": False},
            ],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "reasoning": {"summary": "auto"},
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": "session",
            "client_metadata": {"session_id": "session"},
        }
        return stream(server, "/v1/responses", body | steering)[-1]["response"]

    items = [message("developer", prose(17_000)), message("developer", prose(2100), prose(340))]
    items += [message("user", prose(430)), message("user", "Hello")]
    first = turn(items, ONE_CALL)
    [call] = first["output"]
    assert first["status"] == "completed"
    result = {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": prose(900)}
    second = turn([*items, call, result], BRIEF)
    assert second["usage"]["input_tokens_details"]["cached_tokens"] >= first["usage"]["input_tokens"] - 1 > 5000


def chat_turns(server, body, schema_of_call):
    *chunks, first = stream(server, CHAT, body | ONE_CALL)
    call = joined_call(chunk["choices"][0]["delta"] for chunk in chunks)
    jsonschema.validate(json.loads(call["function"]["arguments"]), schema_of_call)
    assert chunks[-1]["choices"][0]["finish_reason"] == "tool_calls"

    body["messages"] += [{"role": "assistant", "content": "", "tool_calls": [call]}]
    body["messages"] += [{"role": "tool", "tool_call_id": call["id"], "content": '{"lines": ["one", "two"]}'}]
    *_, second = stream(server, CHAT, body | BRIEF)
    assert second["usage"]["prompt_tokens_details"]["cached_tokens"] >= first["usage"]["prompt_tokens"] - 1


def test_opencode(server, prose):
    tools = [function(f"tool{n}", schema(prose)) for n in range(11)]
    for tool in tools:
        tool["function"]["description"] = prose(1800)
    question = [{"type": "text", "text": "Hello"}, {"type": "text", "text": prose(1300)}]
    body = {
        "model": "gemma",
        "max_tokens": 32_000,
        "messages": [{"role": "system", "content": prose(10_000)}, *user(question)],
        "tools": tools,
        "tool_choice": "auto",
        "stream_options": {"include_usage": True},
    }
    chat_turns(server, body, schema(prose))


def test_open_webui(server, prose, picture):
    [model] = server.send("/v1/models").json["data"]
    question = [{"type": "text", "text": prose(6000)}, image_part(picture)]
    body = {
        "model": model["id"],
        "messages": [{"role": "system", "content": prose(500)}, *user(question)],
        "tools": [function(f"tool{n}", schema(prose)) for n in range(6)],
        "stream_options": {"include_usage": True},
        "reasoning_effort": "none",
        "min_p": 0.05,
        "top_k": 40,
        "frequency_penalty": 0.0,
        "stop": ["\n\n\n"],
    }
    chat_turns(server, body, schema(prose))
    title = server.chat(user(prose(1500)), model=model["id"], stream=False, max_completion_tokens=8)
    assert title["choices"][0]["message"]["content"]
