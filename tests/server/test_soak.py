"""Thousands of mixed requests at once, many of them broken or abandoned."""

import json
import random
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.server.running import CHAT, CITY, audio_part, function, image_part, user, wait_until
from tools.fixtures.media import write_image, write_wav

REQUESTS = 2000
MEMORY_MIB = 192
ODD_VALUES = [None, True, -1, 0.5, 1e30, "", "\0", "data:,", [], [[]], [None], {}, {"type": None}]


def sound_request(rng, media):
    text = " ".join(["Once upon a time"] * rng.randrange(8) + [str(rng.random())])
    tool = {"name": "wx", "input_schema": CITY}
    forms = [
        (CHAT, {"messages": user(text), "n": rng.choice([1, 2]), "top_logprobs": rng.choice([0, 5])}),
        (CHAT, {"messages": user(text), "tools": [function("wx")], "tool_choice": rng.choice(["auto", "required"])}),
        (CHAT, {"messages": user(text), "response_format": {"type": "json_object"}, "reasoning_effort": "low"}),
        ("/v1/completions", {"prompt": text, "stop": ["e"], "logprobs": 1}),
        ("/v1/responses", {"input": user(text), "tools": [{"type": "custom", "name": "patch"}]}),
        (
            "/v1/messages",
            {"messages": user(text), "system": "Be brief.", "tools": [tool], "tool_choice": {"type": "any"}},
        ),
        ("/v1/messages/count_tokens", {"messages": user(text)}),
        (CHAT, {"messages": user([rng.choice(media)])}),
    ]
    [(path, body)] = rng.choices(forms, [8] * 7 + [1])
    return path, body | {"max_tokens": rng.randrange(1, 12), "stream": rng.random() < 0.5, "seed": rng.randrange(99)}


def with_an_odd_value(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(ODD_VALUES)
    changed, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed[key] = rng.choice([-2, "many"]) if key == "max_tokens" else with_an_odd_value(value[key], rng)
    return changed


def act(server, rng, media):
    """Returns the status, or else how the client left."""
    path, body = sound_request(rng, media)
    data = json.dumps(body).encode()
    [manner] = rng.choices(["sound", "odd", "cut", "huge", "half sent", "abandoned"], [50, 20, 8, 2, 5, 15])
    if manner == "half sent":
        whole = b"POST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (path.encode(), len(data), data)
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(whole[: rng.randrange(len(whole))])
        return manner
    if manner == "abandoned":
        with closing(server.begin(path, body | {"max_tokens": 1000, "stream": True})) as connection:
            if rng.random() < 0.5:
                connection.getresponse().read(rng.randrange(500))
        return manner

    changes = {"odd": lambda: json.dumps(with_an_odd_value(body, rng)).encode(), "cut": lambda: data[: len(data) // 2]}
    changes["huge"] = lambda: data + b" " * rng.choice([1_000_000, 3_000_000])
    data = changes.get(manner, lambda: data)()
    while (reply := server.send(path, data)).status == 429:
        time.sleep(0.05)
    assert reply.status in {"sound": [200], "cut": [400]}.get(manner, [200, 400, 413]), reply.text
    assert not any(event.get("error") or event.get("type") == "response.failed" for event in reply.events), reply.text
    return reply.status


@pytest.mark.slow
def test_soak(serve, tmp_path):
    limits = ["--memory", f"{MEMORY_MIB}M", "--context", 2048, "--parallel", 4, "--queue", 6, "--max-body", "1536K"]
    server = serve(*limits, model="demo")
    media = [image_part(write_image(tmp_path / "a.png"), detail="low"), audio_part(write_wav(tmp_path / "a.wav", 0.5))]
    with ThreadPoolExecutor(10) as clients:
        outcomes = Counter(clients.map(lambda seed: act(server, random.Random(seed), media), range(REQUESTS)))
    wait_until(lambda: server.metric("requests_in_flight") == 0)
    peak = server.metric("peak_resident_bytes") / 2**20
    print(f"{dict(outcomes)}, {server.metric('requests_total', status='429')} tries got a 429, peak {peak:.0f} MiB")

    assert outcomes[200] > REQUESTS / 2 and outcomes[400] and outcomes[413]
    assert 'status="5' not in server.send("/metrics").text, server.log
    assert peak < MEMORY_MIB
    assert server.chat(user("Still there?"))["usage"]["completion_tokens"] == 1
    server.process.terminate()
    assert server.process.wait(timeout=60) == 0
