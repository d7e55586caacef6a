"""Prompts and keyword arguments, as the engine's requests."""

import enum
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict, TypeVar

import numpy as np

from gemlet import _native
from gemlet._errors import UsageError
from gemlet._messages import content_of, entries, json_text, messages_of
from gemlet._typed import Function, declaration_of, is_type, schema_of

# Text; or a list of text and media; or a list of messages; or a list of token ids.
Prompt = str | Iterable[Any]

Choice = TypeVar("Choice", bound=enum.Enum)


class Format(TypedDict, total=False):
    system: str
    think: bool
    raw: bool
    tools: Sequence[Mapping[str, Any] | Function]
    tool_choice: str


class Settings(Format, total=False):
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    seed: int | None
    stop: str | Sequence[str]
    ignore_eos: bool
    schema: Any  # A JSON Schema, as a dictionary or as text, or a type that Pydantic knows.
    thinking_budget: int | None
    logprobs: bool
    top_logprobs: int | None


def check_names(given: Mapping[str, object], known: Iterable[str]) -> None:
    if unknown := given.keys() - known:
        raise TypeError(f"there is no argument {min(unknown)!r}; there are {', '.join(sorted(known))}")


def assign(target: object, name: str, value: object) -> None:
    try:
        setattr(target, name, value)
    except TypeError:
        raise UsageError(f"{name} cannot be {value!r}") from None


def choose(choices: type[Choice], name: object, what: str) -> Choice:
    if not isinstance(name, str) or name not in choices.__members__:
        raise UsageError(f"{what} is one of {', '.join(choices.__members__)}, not {name!r}")
    return choices[name]


def tool_of(tool: Mapping[str, Any]) -> _native.Tool:
    function = tool.get("function") or tool
    schema = function.get("parameters") or function.get("input_schema")
    if (kind := tool.get("type") or "function") != "function" and not (kind == "custom" and schema):
        raise UsageError(f"a tool is a function with a JSON Schema, and cannot have the type {kind!r}")
    if not isinstance(function.get("name"), str):
        raise UsageError("a tool needs a name")
    if schema and not isinstance(schema, Mapping | str) and not function.get("strict"):
        schema = {"type": "object"}  # It may be someone else's, so it is not refused.
    examples = [f"\nExample input: {json_text(example)}" for example in entries(tool, "input_examples")]
    description = json_text(function.get("description")) + "".join(examples)
    return _native.Tool(function["name"], description, json_text(schema), bool(function.get("strict")))


def tools_of(tools: Iterable[Mapping[str, Any] | Function]) -> list[_native.Tool]:
    """As in the server, a tool replaces an earlier one of the same name."""
    declared = [tool if isinstance(tool, Mapping) else declaration_of(tool) for tool in tools]
    return list({(tool.get("function") or tool).get("name"): tool_of(tool) for tool in declared}.values())


def with_strings_joined(parts: Iterable[Any]) -> Iterator[Any]:
    """Strings in a row are pieces of one text, so the white space between them is kept."""
    for is_text, run in itertools.groupby(parts, lambda part: isinstance(part, str)):
        if is_text:
            yield "".join(run)
        else:
            yield from run


def prompt_of(prompt: Prompt, form: Format, hidden_size: int) -> _native.Chat | _native.RawText | list[int]:
    if isinstance(prompt, bytes | Mapping):
        raise UsageError(f"a prompt is text or a list, not {type(prompt).__name__}")
    parts = [prompt] if isinstance(prompt, str) or not isinstance(prompt, Iterable) else list(prompt)
    is_ids = all(isinstance(part, int | np.integer) for part in parts)
    if (is_ids or form.get("raw")) and (used := [name for name in ("system", "think", "tools") if form.get(name)]):
        raise UsageError(f"{used[0]} needs the chat format, which raw text and token ids do not have")
    if is_ids:
        if not all(0 <= part < 2**31 for part in parts):  # type: ignore[operator]
            raise UsageError("a token id is a whole number from 0 up")
        return [int(part) for part in parts]
    if form.get("raw"):
        return _native.RawText(*content_of(parts, hidden_size))

    is_chat = all(isinstance(part, Mapping) and "role" in part for part in parts)
    messages: list[Any] = parts if is_chat else [{"role": "user", "content": list(with_strings_joined(parts))}]
    if form.get("system"):
        messages.insert(0, {"role": "system", "content": form["system"]})
    choice = form.get("tool_choice") or "auto"
    if not isinstance(choice, str):
        raise UsageError(f'tool_choice is "auto", "none", "required" or the name of a tool, not {choice!r}')
    is_name = choice not in _native.ToolChoice.__members__
    return _native.Chat(
        messages_of(messages, hidden_size),
        bool(form.get("think")),
        tools_of(form.get("tools") or []),
        _native.ToolChoice["required" if is_name else choice],
        [choice] if is_name else [],
    )


def request_of(prompt: Prompt, settings: Settings, hidden_size: int) -> _native.Request:
    check_names(settings, Settings.__optional_keys__)
    request = _native.Request(prompt_of(prompt, settings, hidden_size))
    for name, value in settings.items():
        if value is None or name in Format.__optional_keys__:
            continue
        if name == "logprobs":
            if not isinstance(value, bool):
                raise UsageError(f"logprobs is True or False, not {value!r}; top_logprobs takes a number")
            if value and request.top_logprobs is None:
                request.top_logprobs = 0
            continue
        if name == "schema":
            value = json_text(schema_of(value, f"schema={value!r}") if is_type(value) else value)
        if name == "stop" and isinstance(value, str):
            value = [value]
        assign(request.sampling if hasattr(request.sampling, name) else request, name, value)
    return request


def embedding_request_of(
    inputs: Sequence[object], task: str | None, dimensions: int | None, hidden_size: int
) -> _native.EmbeddingRequest:
    for index, each in enumerate(inputs):
        if each is None:
            raise UsageError("the input is None" if len(inputs) == 1 else f"the input at index {index} is None")
    request = _native.EmbeddingRequest([_native.EmbeddingInput(*content_of(each, hidden_size)) for each in inputs])
    if task is not None:
        assign(request, "task", task)
    if dimensions is not None:
        assign(request, "dimensions", dimensions)
        if dimensions < 1:
            raise UsageError(f"dimensions cannot be {dimensions}")
    return request
