"""Prompts and keyword arguments, as the engine's requests."""

import enum
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, TypeVar

import numpy as np

from gemlet import _media, _native
from gemlet._errors import UsageError

# Text; or a list of text and media; or a list of messages; or a list of token ids.
Prompt = str | Iterable[Any]

Choice = TypeVar("Choice", bound=enum.Enum)


class Format(TypedDict, total=False):
    system: str
    think: bool
    raw: bool
    tools: Sequence[Mapping[str, Any]]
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
    schema: Mapping[str, Any] | str
    thinking_budget: int | None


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


def json_text(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def content_of(content: object, hidden_size: int) -> tuple[str, list[_native.Media]]:
    texts: list[str] = []
    media: list[_native.Media] = []
    size = 0
    for part in [] if content is None else content if isinstance(content, list | tuple) else [content]:
        if isinstance(part, Mapping) and part.get("type") == "text":
            part = part.get("text")
        if isinstance(part, str):
            encoded = part.encode(errors="replace")  # A lone surrogate is not text.
            texts.append(encoded.decode())
            size += len(encoded)
        else:
            media.append(_media.to_native(part, hidden_size))
            media[-1].position = size
    return "".join(texts), media


def message_of(message: Mapping[str, Any], hidden_size: int) -> _native.Message:
    calls = []
    for call in message.get("tool_calls") or []:
        function = call.get("function") or call
        calls.append(
            _native.ToolCall(call.get("id") or "", function.get("name") or "", json_text(function.get("arguments")))
        )
    role = choose(_native.Role, "system" if message.get("role") == "developer" else message.get("role"), "a role")
    text, media = content_of(message.get("content"), hidden_size)
    reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
    return _native.Message(role, text, reasoning, calls, message.get("tool_call_id") or "", media)


def tool_of(tool: Mapping[str, Any]) -> _native.Tool:
    function = tool.get("function") or tool
    if not isinstance(function.get("name"), str):
        raise UsageError("a tool needs a name")
    parameters = json_text(function.get("parameters"))
    return _native.Tool(function["name"], function.get("description") or "", parameters, bool(function.get("strict")))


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
    messages: list[Any] = parts if is_chat else [{"role": "user", "content": parts}]
    if form.get("system"):
        messages.insert(0, {"role": "system", "content": form["system"]})
    choice = form.get("tool_choice") or "auto"
    is_name = choice not in _native.ToolChoice.__members__
    return _native.Chat(
        [message_of(message, hidden_size) for message in messages],
        bool(form.get("think")),
        [tool_of(tool) for tool in form.get("tools") or []],
        _native.ToolChoice["required" if is_name else choice],
        [choice] if is_name else [],
    )


def request_of(prompt: Prompt, settings: Settings, hidden_size: int) -> _native.Request:
    check_names(settings, Settings.__optional_keys__)
    request = _native.Request(prompt_of(prompt, settings, hidden_size))
    for name, value in settings.items():
        if value is None or name in Format.__optional_keys__:
            continue
        if name == "schema":
            value = json_text(value)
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
