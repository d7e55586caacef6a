import json
import uuid
from dataclasses import dataclass, fields
from typing import Any

from gemlet import _native


@dataclass(frozen=True)
class Stats:
    """Speeds are tokens a second, after loading."""

    device: str
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int
    prefill_tps: float
    decode_tps: float
    peak_rss_bytes: int
    kv_bytes: int
    drafted: int | None = None  # With a drafter: the tokens that it proposed, and those that were right.
    accepted: int | None = None


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Delta:
    """The next piece of the answer, or of the thoughts before it. One of the two is empty."""

    text: str
    reasoning: str


@dataclass(frozen=True)
class Reply:
    """`finish_reason` is "stop", "length", "tool_calls", "repetition", or "cancelled" for a closed stream."""

    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    finish_reason: str
    prompt_ids: list[int]
    ids: list[int]
    stats: Stats

    @property
    def message(self) -> dict[str, Any]:
        """This reply as the next message of its conversation."""
        calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in self.tool_calls]
        return {"role": "assistant", "content": self.text, "reasoning": self.reasoning, "tool_calls": calls}


def reply_from(reply: _native.Reply) -> Reply:
    calls = [
        ToolCall(f"call_{uuid.uuid4().hex[:24]}", call.name, json.loads(call.arguments or "{}"))
        for call in reply.tool_calls
    ]
    stats = Stats(*(getattr(reply.stats, field.name) for field in fields(Stats)))
    return Reply(reply.text, reply.reasoning, calls, reply.finish_reason.name, reply.prompt_ids, reply.ids, stats)
