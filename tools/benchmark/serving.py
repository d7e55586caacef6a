"""Loads a server through /v1/completions, as many users or agents would, and prints one line of JSON for each run.

    python -m tools.benchmark.serving MODEL 1 32                       one client, and then 32 with their own prompts
    python -m tools.benchmark.serving MODEL 32 --shared 8192           they all begin with the same new 8,192 tokens
    python -m tools.benchmark.serving 8080 32                          a server that is already running on this port

Prompts are token ids, so any engine and any vocabulary will do. Every client streams.
"""

import argparse
import asyncio
import json
import os
import random
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

FIRST_PLAIN_ID = 400  # Below it are the markers.


class Answer(NamedTuple):
    first_token_seconds: float
    longest_gap_seconds: float
    tokens: int
    cached_tokens: int


async def complete(port: int, request: dict[str, Any]) -> Answer:
    body = json.dumps(request | {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}})
    head = "POST /v1/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nConnection: close\r\n"
    start = time.perf_counter()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    status = await reader.readline()
    arrivals, usage = [], None
    while line := await reader.readline():
        if line.startswith(b"data: {"):
            arrivals.append(time.perf_counter())
            if b'"completion_tokens"' in line:
                usage = json.loads(line[6:]).get("usage") or usage
    writer.close()
    if not usage:
        raise SystemExit(f"a request failed: {status.decode().strip()}")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    gap = max((later - earlier for earlier, later in pairwise(arrivals)), default=0.0)
    return Answer(arrivals[0] - start, gap, usage["completion_tokens"], cached)


async def measure(port: int, clients: int, given: argparse.Namespace) -> dict[str, float]:
    generator = random.Random()  # Unseeded, so that no run finds an earlier one's prompts in the cache.

    def ids(count: int) -> list[int]:
        return generator.choices(range(FIRST_PLAIN_ID, given.vocabulary), k=count)

    async def client(prompts: list[list[int]]) -> list[Answer]:
        return [await complete(port, given.fields | {"prompt": ids, "max_tokens": given.tokens}) for ids in prompts]

    shared = [2, *ids(given.shared)]
    work = [[shared + ids(given.prompt) for _ in range(given.requests)] for _ in range(clients)]
    start = time.perf_counter()
    answers = [answer for own in await asyncio.gather(*map(client, work)) for answer in own]
    seconds = time.perf_counter() - start
    return {
        "clients": clients,
        "seconds": round(seconds, 2),
        "output_tps": round(sum(answer.tokens for answer in answers) / seconds, 1),
        "first_token_median_s": round(median(answer.first_token_seconds for answer in answers), 3),
        "first_token_worst_s": round(max(answer.first_token_seconds for answer in answers), 3),
        "worst_gap_s": round(max(answer.longest_gap_seconds for answer in answers), 3),
        "cached_tokens": sum(answer.cached_tokens for answer in answers),
    }


@contextmanager
def server_port(gemlet: str, model: str, flags: list[str], **variables: str) -> Iterator[int]:
    if model.isdigit():
        yield int(model)
        return
    command = [gemlet, "serve", "-m", model, "--port", "0", "--draft", "off", *flags]
    env = os.environ | variables
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=env) as server:
        try:
            found = re.search(r":(\d+)$", server.stdout.readline() if server.stdout else "")
            if not found:
                raise SystemExit(f"the server did not start; try {' '.join(command)}")
            warm_up = {"prompt": [2] + [FIRST_PLAIN_ID] * 200, "max_tokens": 2}
            asyncio.run(complete(int(found[1]), warm_up))
            yield int(found[1])
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Other flags go to `gemlet serve`.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("model", help="or the port of a running server")
    parser.add_argument("clients", type=int, nargs="+")
    parser.add_argument("--prompt", type=int, default=1024, help="tokens of each request's own")
    parser.add_argument("--shared", type=int, default=0, help="tokens that all requests begin with")
    parser.add_argument("--tokens", type=int, default=256, help="in each answer")
    parser.add_argument("--requests", type=int, default=2, help="that each client sends, one after the other")
    parser.add_argument("--vocabulary", type=int, default=250_000, help="ids stay below this")
    parser.add_argument("--fields", type=json.loads, default={}, help="more of each request, as a JSON object")
    parser.add_argument("--gemlet", default="build/gemlet")
    given, flags = parser.parse_known_args()
    with server_port(given.gemlet, given.model, flags) as port:
        for clients in given.clients:
            print(json.dumps(asyncio.run(measure(port, clients, given))), flush=True)


if __name__ == "__main__":
    main()
