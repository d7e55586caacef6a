"""Tokens/s over HTTP, for one client and for many at once: python -m tools.benchmark.clients MODEL 1 8 [FLAGS]."""

import argparse
import http.client
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median


def complete(port: int, client: int, tokens: int) -> int:
    body = {"prompt": [2, 1000 + client], "max_tokens": tokens, "ignore_eos": True, "seed": client}
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/completions", json.dumps(body))
    reply = json.load(connection.getresponse())
    connection.close()
    if "error" in reply:
        raise RuntimeError(reply["error"]["message"])
    return int(reply["usage"]["completion_tokens"])


def speed(port: int, clients: int, tokens: int) -> float:
    """All the clients' tokens, over the time from the first request to the last response."""
    with ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        total = sum(pool.map(lambda client: complete(port, client, tokens), range(clients)))
        return total / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to `gemlet serve`.", allow_abbrev=False
    )
    parser.add_argument("model")
    parser.add_argument("clients", type=int, nargs="+")
    parser.add_argument("--tokens", type=int, default=64, help="in each answer")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--gemlet", default="build/gemlet")
    given, flags = parser.parse_known_args()

    command = [given.gemlet, "serve", "-m", given.model, "--port", "0", "--parallel", str(max(given.clients))]
    with subprocess.Popen([*command, "--draft", "off", *flags], stdout=subprocess.PIPE, text=True) as server:
        try:
            found = re.search(r":(\d+)$", server.stdout.readline() if server.stdout else "")
            if not found:
                raise SystemExit("the server did not start")
            port = int(found[1])
            speed(port, max(given.clients), 2)
            rounds = [[speed(port, count, given.tokens) for count in given.clients] for _ in range(given.rounds)]
        finally:
            server.terminate()

    speeds = [median(column) for column in zip(*rounds, strict=True)]
    for count, found_speed in zip(given.clients, speeds, strict=True):
        print(f"{count} at once: {found_speed:.1f} tokens/s, {found_speed / speeds[0]:.2f}x")


if __name__ == "__main__":
    main()
