"""Messages in the form of OpenAI's chat API, as the engine's. The server makes the same prompt of them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gemlet import _media, _native
from gemlet._errors import UsageError
from gemlet._parts import PART_TYPES, Document, ollama_image, part_of

ROLES = {"developer": "system", "model": "assistant", "function": "tool"} | {
    name: name for name in _native.Role.__members__
}


def repaired(text: str) -> str:
    """With U+FFFD for each lone surrogate, which is not text."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def json_text(value: object) -> str:
    """Text as it is, and any other value as JSON."""
    if value is None or isinstance(value, str):
        return repaired(value or "")
    return repaired(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def listed(content: object) -> list[object]:
    return [] if content is None else list(content) if isinstance(content, list | tuple) else [content]


def entries(owner: Mapping[str, Any], key: str) -> list[Any]:
    """Some clients give a list's only entry by itself."""
    return listed(owner.get(key) or None)


def joined(parts: Iterable[object], role: str | None = None) -> Iterator[object]:
    """Texts and media in order. Google's template trims each text of a message by itself, unless it is a tool's."""
    last = ""  # The latest text that was not empty.
    for part in parts:
        if isinstance(part, Document):
            before = "\n\n" if last and not last.endswith("\n") else ""
            text = before + part.text.removesuffix("\n") + "\n\n"
        elif isinstance(part, str):
            text = part
            if role == "system" and text.startswith("x-anthropic-billing-header:"):  # It differs with every request.
                text = text.partition("\n")[2]
            if role not in (None, "tool"):
                text = text.strip()
            if role == "system" and last and text:
                text = " " + text
        else:
            yield part
            continue
        if text:
            last = text
            yield text


def content_of(content: object, hidden_size: int) -> tuple[str, list[_native.Media]]:
    """The texts joined as they are, and the media with their places among them."""
    texts: list[str] = []
    media: list[_native.Media] = []
    size = 0
    for part in joined(map(part_of, listed(content))):
        if isinstance(part, str):
            texts.append(repaired(part))
            size += len(texts[-1].encode())
        else:
            media.append(_media.to_native(part, hidden_size))
            media[-1].position = size
    return "".join(texts), media


def result_parts(content: object) -> list[object]:
    """A tool may return any JSON. An object, or an item of a list, that is not a part gets a line of its own."""
    if isinstance(content, str | int | float):
        return [json_text(content)]

    def is_data(item: object) -> bool:
        if isinstance(item, Mapping):
            return item.get("type") not in PART_TYPES
        return isinstance(item, str | int | float | list)

    return [json_text(item) + "\n" if is_data(item) else item for item in listed(content)]


@dataclass
class Turn:
    role: str
    parts: list[object]
    reasoning: str = ""
    calls: list[tuple[str, str, str]] = field(default_factory=list)  # Id, name and arguments.
    call_id: str = ""


def call_of(call: Mapping[str, Any]) -> tuple[str, str, str]:
    details = call.get("custom") or call.get("function") or call
    free_form = details.get("input")
    arguments = details.get("arguments") if free_form is None else {"input": json_text(free_form)}
    return json_text(call.get("id")), json_text(details.get("name")), json_text(arguments)


def turns_of(message: Mapping[str, Any]) -> Iterator[Turn]:
    """The message, and then the results that it holds, as Google's template lets it."""
    if not isinstance(name := message.get("role"), str) or name not in ROLES:
        raise UsageError(f"a role is one of system, user, assistant, tool, not {name!r}")
    role = ROLES[name]
    given = message.get("refusal") if message.get("content") is None else message["content"]
    content = result_parts(given) if role == "tool" else listed(given)
    parts = list(joined([*map(ollama_image, entries(message, "images")), *map(part_of, content)], role))
    reasoning = message.get("reasoning_content") or message.get("reasoning") or message.get("thinking")
    reasoning = repaired(reasoning) if isinstance(reasoning, str) else ""
    calls = [call_of(call) for call in [message.get("function_call"), *entries(message, "tool_calls")] if call]
    if parts or role != "system":
        yield Turn(role, parts, reasoning, calls, json_text(message.get("tool_call_id")))
    for result in entries(message, "tool_responses"):
        call_id = next((call[0] for call in calls if call[1] == result.get("name")), "")
        yield Turn("tool", [json_text(result.get("response"))], call_id=call_id)


def add_result(turns: list[Turn], result: Turn) -> None:
    """Puts a result with its call, even if the user spoke while the tool ran."""

    def start_of_run(end: int, *roles: str) -> int:
        while end > 0 and turns[end - 1].role in roles:
            end -= 1
        return end

    # Some clients give each call of a turn, and its text, a message of its own.
    place = start_of_run(len(turns), "user", "system")
    first = next((index for index in range(start_of_run(place, "assistant"), place) if turns[index].calls), place)
    while place > first + 1:
        later = turns.pop(first + 1)
        turns[first].parts += later.parts
        turns[first].reasoning += later.reasoning
        turns[first].calls += later.calls
        place -= 1

    first_result = start_of_run(place, "tool")
    calls = turns[first_result - 1].calls if first_result else []
    if place - first_result < len(calls) or any(call[0] == result.call_id for call in calls):
        turns.insert(place, result)
        return
    names = [f" to {name}" for turn in turns for key, name, _ in turn.calls if key and key == result.call_id]
    turns.append(Turn("user", [f"The result of a tool call{names[-1] if names else ''}:\n", *result.parts]))


def messages_of(messages: Iterable[Mapping[str, Any]], hidden_size: int) -> list[_native.Message]:
    turns: list[Turn] = []
    for turn in (turn for message in messages for turn in turns_of(message)):
        if turn.role == "tool":
            add_result(turns, turn)
        else:
            turns.append(turn)
    found = []
    for turn in turns:
        text, media = content_of(turn.parts, hidden_size)
        calls = [_native.ToolCall(*call) for call in turn.calls]
        found.append(_native.Message(_native.Role[turn.role], text, turn.reasoning, calls, turn.call_id, media))
    return found
