"""The chat renderer against Google's templates. Its departures from them are in chat_renderer_test.cpp."""

import json
import random

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

WORDS = ["Hello", "the", "é", "日本", "\U0001f999", "{", "}", ",", ":", '"', "\\", "<", "<b>", "▁", "\u200b", "\ufeff"]
SPACES = [chr(code) for code in range(0x3001) if chr(code).isspace()] + [" ", "\n"] * 15
KEYS = ["city", "Days", "a", "B", "_id", "a_b", "aB", "type", "description", "properties", "größe", "x y", "9"]


def render(probe, messages, tools=(), *, think=False, large=False):
    """Takes the messages and tools in the template's shapes."""

    def flatten(holder, key):
        function = holder["function"]
        return function | {"id": holder.get("id", ""), key: json.dumps(function.get(key))}

    flat_messages = [
        message | {"tool_calls": [flatten(call, "arguments") for call in message.get("tool_calls", [])]}
        for message in messages
    ]
    flat_tools = [flatten(tool, "parameters") for tool in tools]
    style = {"think": think, "empty_thought_when_off": large}
    return probe("render", {"messages": flat_messages, "tools": flat_tools, "style": style})


def test_a_prompt_has_exactly_one_bos(probe):
    ids = render(probe, [{"role": "user", "content": "<bos>Hello"}])
    assert ids[0] == 2
    assert ids.count(2) == 1


def test_published_chats(probe, vectors):
    small = vectors("lattice-chat_template_golden.json")
    assert render(probe, small["messages"]) == small["ids"]

    cases = vectors("mlx-bun-chat-template.json")["cases"] + vectors("mlx-bun-tools-template.json")["cases"]
    for case in cases + vectors("pegainfer-12B-it.json")["chat_templates"]:
        cue = "" if case.get("add_generation_prompt", True) else "<|turn>model\n<|channel>thought\n<channel|>"
        ids = render(probe, case["messages"], case.get("tools", []), large=True)
        assert probe("decode", ids) == case["rendered"] + cue
        assert ids == (case.get("ids") or probe("encode", case["rendered"] + cue))


class RandomChat(random.Random):
    """Conversations of every shape that the template writes properly."""

    def some(self, make, most):
        return [make() for _ in range(self.randint(0, most))]

    def maybe(self, **entries):
        return {key: value for key, value in entries.items() if self.random() < 0.5}

    def keys(self):
        return self.sample(KEYS, self.randint(0, 3))

    def text(self):
        return "".join(self.some(lambda: self.choice(self.choice([WORDS, SPACES])), 6))

    def value(self, depth):
        real = self.choice([self.uniform(-1, 1), 1.0]) * 10.0 ** self.randint(-20, 20)
        values = [None, True, False, self.randint(-(2**63), 2**64 - 1), self.randint(-9, 9), real, self.text()]
        if depth > 0 and self.random() < 0.4:
            values = [self.some(lambda: self.value(depth - 1), 3), self.object(depth - 1)]
        return self.choice(values)

    def object(self, depth):
        return {key: self.value(depth) for key in self.keys()}

    def schema(self, depth, kind=None):
        kind = kind or self.choice(["string", "integer", "number", "boolean"] + ["array", "object"] * depth)
        schema = {"type": kind} | self.maybe(description=self.text(), nullable=self.random() < 0.5)
        schema |= self.maybe(default=self.value(1), minimum=0, enum=self.some(self.text, 2))
        if kind == "array":
            schema |= self.maybe(items=self.schema(depth - 1))
        if kind == "object":
            schema["properties"] = {key: self.schema(depth - 1) for key in self.keys()}
            schema |= self.maybe(required=self.keys(), additionalProperties=False)
        return schema

    def tool(self):
        parameters = self.choice([{}, {"parameters": {}}] + [{"parameters": self.schema(4, "object")}] * 6)
        return {"type": "function", "function": {"name": self.choice(KEYS), "description": self.text()} | parameters}

    def exchange(self):
        """A message, with the results of its calls."""
        role = self.choice(["system", "user", "user", "assistant", "assistant", "assistant"])
        if role != "assistant":
            return [{"role": role, "content": self.text()}]
        message = {"role": role} | self.maybe(reasoning=self.text())
        if self.random() < 0.5:
            thoughts = self.some(lambda: f"<|channel>thought\n{self.text()}<channel|>", 2)
            return [message | {"content": "".join(thoughts) + self.text()}]
        ids = [f"call_{index}" for index in range(self.randint(1, 3))]
        calls = [{"id": key, "function": {"name": self.choice(KEYS), "arguments": self.object(2)}} for key in ids]
        answered = self.sample([*ids, "stray"], self.choice([0, 1, len(ids), len(ids)]))
        results = [{"role": "tool", "tool_call_id": key, "content": self.text()} for key in answered]
        return [message | {"tool_calls": calls}, *results]

    def messages(self):
        return [message for exchange in self.some(self.exchange, 6) for message in exchange]


@pytest.mark.parametrize("size", ["E2B", "31B"])
def test_random_chats_agree_with_the_template(probe, peer, shared, size):
    source = (shared / "checkpoints" / f"google-gemma-4-{size}-it" / "chat_template.jinja").read_text(encoding="utf-8")
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    chat = RandomChat(size)
    for _ in range(500):
        messages, tools, think = chat.messages(), chat.some(chat.tool, 2), chat.random() < 0.5
        expected = template.render(
            messages=messages, tools=tools, enable_thinking=think, bos_token="<bos>", add_generation_prompt=True
        )
        ids = render(probe, messages, tools, think=think, large=size == "31B")
        assert probe("decode", ids) == expected.replace("▁", " ")
        assert ids == peer.encode(expected).ids
