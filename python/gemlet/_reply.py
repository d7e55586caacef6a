import json
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from gemlet import _native
from gemlet._errors import ParseError, UsageError
from gemlet._requests import Settings
from gemlet._typed import adapter_for, functions_in, is_type, result_of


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
class TokenLogprob:
    """A token and its natural log-probability, as the model gives it before any sampling setting.

    `piece` need not be whole characters, and `token` then has U+FFFD. `top` holds the likeliest tokens in its place.
    """

    id: int
    token: str
    piece: bytes
    logprob: float
    top: tuple["TokenLogprob", ...] = ()


@dataclass(frozen=True)
class Delta:
    """The next piece of the answer, or of the thoughts before it. One of the two is empty."""

    text: str
    reasoning: str
    logprobs: tuple[TokenLogprob, ...] = ()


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
    logprobs: tuple[TokenLogprob, ...] = ()  # If asked for: one for each token of `text`.

    @property
    def message(self) -> dict[str, Any]:
        """This reply as the next message of its conversation."""
        calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in self.tool_calls]
        return {"role": "assistant", "content": self.text, "reasoning": self.reasoning, "tool_calls": calls}

    @property
    def parsed(self) -> Any:
        """The answer as a value of the type that was given as `schema`; under a JSON Schema, as plain Python values."""
        if self.finish_reason != "stop":
            raise ParseError(f"there is no whole answer to parse: its finish_reason is {self.finish_reason!r}")
        schema = vars(self).get("_schema")
        try:
            return json.loads(self.text) if schema is None else adapter_for(schema).validate_json(self.text)
        except ValueError as error:
            raise ParseError(f"the answer cannot be parsed: {error}") from error

    def call_tools(self) -> list[dict[str, Any]]:
        """Calls the functions that the model asked for, in order, and returns their results as messages.

        Arguments that a function's types refuse give a result that says so. What a function raises is passed on.
        """
        functions = vars(self).get("_functions", {})
        if unknown := [call.name for call in self.tool_calls if call.name not in functions]:
            raise UsageError(f"the tool {unknown[0]} was not given as a function, so answer its call yourself")
        results = {call.id: result_of(functions[call.name], json.dumps(call.arguments)) for call in self.tool_calls}
        return [{"role": "tool", "tool_call_id": key, "content": result} for key, result in results.items()]


def logprobs_from(scored: Iterable[_native.TokenLogprobs]) -> tuple[TokenLogprob, ...]:
    def token(score: _native.TokenScore, top: Iterable[_native.TokenScore] = ()) -> TokenLogprob:
        piece = score.piece
        return TokenLogprob(score.id, piece.decode(errors="replace"), piece, score.logprob, tuple(map(token, top)))

    return tuple(token(each.chosen, each.top) for each in scored)


def reply_from(native: _native.Reply, settings: Settings) -> Reply:
    calls = [
        ToolCall(f"call_{uuid.uuid4().hex[:24]}", call.name, json.loads(call.arguments or "{}"))
        for call in native.tool_calls
    ]
    stats = Stats(*(getattr(native.stats, field.name) for field in fields(Stats)))
    reason, logprobs = native.finish_reason.name, logprobs_from(native.logprobs)
    reply = Reply(native.text, native.reasoning, calls, reason, native.prompt_ids, native.ids, stats, logprobs)
    # The caller's class and functions are not fields, so that `dataclasses.asdict` gives nothing but data.
    schema = settings.get("schema")
    vars(reply).update(
        _schema=schema if is_type(schema) else None, _functions=functions_in(settings.get("tools") or [])
    )
    return reply
