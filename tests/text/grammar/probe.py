"""Talks to grammar_probe.cpp."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

QUOTE = '<|"|>'
ROOT = Path(__file__).resolve().parents[3]


@contextmanager
def start_probe(vocabulary):
    """Gives `ask(action, schema, as_tool, ...)`. A schema that is refused gives a `refusal`."""
    build = Path(os.environ.get("GEMLET_BINARY", ROOT / "build" / "gemlet")).resolve().parent
    command = [build / "tests" / "text" / "grammar" / "grammar_probe", vocabulary]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:

        def ask(action, schema, as_tool, **rest):
            request = [action, {"schema": json.dumps(schema), "as_tool": as_tool, **rest}]
            print(json.dumps(request), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
            assert "error" not in answer, (answer, request)
            return answer

        yield ask


def in_gemma_notation(value):
    if isinstance(value, dict):
        keys = {key: key if key and not set(key) & set(',"\n') else in_gemma_notation(key) for key in value}
        return "{" + ",".join(f"{keys[key]}:{in_gemma_notation(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(in_gemma_notation, value)) + "]"
    return QUOTE + value + QUOTE if isinstance(value, str) else json.dumps(value)


def spell(value, as_tool, **style):
    if as_tool:
        return f"<|tool_call>call:f{in_gemma_notation(value)}<tool_call|>"
    return json.dumps(value, ensure_ascii=False, **style)
