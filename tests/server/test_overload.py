"""The memory limit holds. The server runs in a cgroup, with no flag for memory, and nothing in there may be killed.

GEMLET_SOAK_REQUESTS sets the length of the soak.
"""

import json
import os
import random
import socket
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
from PIL import Image

from tests.server import loads
from tests.server.loads import chat
from tests.server.running import CHAT, Server, prose, user, wait_until
from tests.support.cgroup import memory_cgroup

pytestmark = pytest.mark.slow

COUNT = "/v1/responses/input_tokens"


@pytest.fixture
def confined(gemlet, tmp_path):
    """`with confined(mib) as server` also checks that it is unharmed at the end, and holds nothing."""

    @contextmanager
    def start(mib, *flags, model="demo"):
        with memory_cgroup(mib) as group, Server(gemlet, model, flags, tmp_path / "log", prefix=group.prefix) as server:
            before = server.metric("memory_requests_bytes")
            yield server
            wait_until(lambda: server.metric("requests_in_flight") == 0)
            assert ask(server, chat("Repeat: hi")).status == 200
            wait_until(lambda: server.metric("memory_requests_bytes") == before)
            assert 'status="5' not in server.send("/metrics").text, server.log
            assert group.kills == 0

    return start


def ask(server, request):
    reply = server.send(*request)
    assert (reply.status == 200 or 400 <= reply.status < 500) and "damaged" not in reply.text, reply.text[:1000]
    return reply


def crowd(server, requests):
    """Sends them all at once. Their clients leave when some wait for memory and eight have been answered."""
    with ExitStack() as stack:
        for request in requests:
            stack.enter_context(closing(server.begin(*request)))
        wait_until(lambda: server.metric("memory_waiting") > 0)
        wait_until(lambda: server.metric("requests_total", route=CHAT) >= 8)
        counts = {
            status: server.metric("requests_total", route=CHAT, status=str(status)) for status in (200, 400, 413, 429)
        }
        return {status for status, count in counts.items() if count}


def begin_upload(server, stated, sent):
    """A connection that has sent a part of its body, or as much of that as the server takes, and then says nothing."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=1)
    with suppress(OSError):
        connection.sendall(b"POST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (CHAT.encode(), stated) + b" " * sent)
    return connection


def test_waiting_pictures(confined):
    with confined(256) as server:
        assert crowd(server, [loads.small_file_of_many_pixels(shade) for shade in range(72)]) == {200}


def test_tools_with_references(confined):
    with confined(512) as server:
        reply = ask(server, loads.tools_with_refs(400))
        assert (reply.status, reply.json["error"]["code"]) == (400, "context_length_exceeded")


def test_waiting_schemas(confined):
    with confined(256) as server:
        assert crowd(server, [loads.multiplying_schema(13)] * 72) == {400}  # Each is found too complex at its largest.


def test_many_logprobs(confined):
    with confined(128) as server:
        reply = ask(server, loads.many_logprobs(16, 2000, ignore_eos=True))
        assert (reply.status, "--memory" in reply.text, server.metric("generated_tokens_total")) == (413, True, 0)
        assert ask(server, loads.many_logprobs(2, 500, ignore_eos=True)).status == 200


def test_a_video_that_takes_more_than_its_size_suggests(confined, tmp_path):
    with confined(384) as server:
        assert ask(server, chat([loads.video_part(tmp_path, "1280x720", 2)])).status == 200
        for size, frames in [("7680x4320", 2), ("2560x1440", 20)]:
            reply = ask(server, chat([loads.video_part(tmp_path, size, frames, references=16)]))
            assert reply.status == 200 or (reply.status, "--memory" in reply.text) == (413, True), reply.text


def test_stalled_uploads_and_idle_connections_hold_up_nobody(confined):
    with confined(256) as server, ExitStack() as stack:
        size = int(server.metric("memory_request_limit_bytes") / 3)
        for _ in range(2):
            stack.enter_context(begin_upload(server, size, size - 1))
        assert ask(server, chat(user="x" * size)).status == 200
        for _ in range(515):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        assert (server.send("/health").status, ask(server, chat()).status) == (200, 200)


def test_twenty_photos_or_ten_minutes_of_sound_need_under_400_mb(confined, tiny):
    with confined(576, "--context", 16384, model=tiny("edge")) as server:
        assert server.metric("memory_request_limit_bytes") < 400e6
        photos = [loads.photo_part(0, 2.4)] * 20
        assert len(json.dumps(photos)) > 20 * 2.4e6 * 4 / 3
        assert server.chat(user(photos))["usage"]["prompt_tokens"] > 20 * 64
        sound = loads.sound_part(loads.wav(600, rate=44100, channels=2))
        assert server.post(COUNT, input=user([sound]))["input_tokens"] > 600 * 25


def test_a_long_pipe_is_refused_before_it_fills_the_memory(gemlet):
    with memory_cgroup(256) as group:
        script = 'head -c 400000000 /dev/zero | "$0" run -m demo --audio /dev/stdin Hm'
        result = subprocess.run(
            [*group.prefix, "sh", "-c", script, gemlet.path], capture_output=True, text=True, check=False
        )
        assert (result.returncode, "save it as a file" in result.stderr, group.kills) == (1, True, 0), result.stderr


class Soak:
    """Each method makes one kind of request large, to a size that may fit or may not."""

    def __init__(self, server, folder):
        self.server = server
        self.files = [
            loads.photo_part(0, 2.4),
            loads.picture_part(Image.new("RGB", (4000, 3000)), "JPEG", progressive=True),
            loads.picture_part(Image.new("L", (6000, 6000)), "TIFF", compression="packbits"),
            loads.picture_part(Image.new("1", (1500, 1500)), "BMP"),
            loads.picture_part(Image.new("L", (64, 64)), "PDF"),
            loads.sound_part(loads.wav(2, rate=48000, channels=2)),
            loads.sound_part(loads.wav(400)),
            loads.video_part(folder, "320x240", 2),
            loads.video_part(folder, "3840x2160", 2),
        ]

    def request(self, rng):
        def size(most):
            return int(most ** rng.random())

        def responses(**body):
            return "/v1/responses", {"input": "hi", "max_output_tokens": 4} | body

        def stored():
            first = ask(self.server, responses(metadata={"a": "x" * size(1e6)}))
            name = first.json.get("id", "none")
            return rng.choice([responses(previous_response_id=name), (f"/v1/responses/{name}", None)])

        forms = [
            lambda: chat(prose(size(200), rng.random())),
            lambda: chat("word " * size(4e6)),
            lambda: chat("\t" * size(4e6) + "a", user="x" * size(4e7)),
            lambda: chat([rng.choice(self.files)]),
            lambda: (COUNT, {"input": user([self.files[0]] * size(8))}),
            lambda: loads.small_file_of_many_pixels(rng.randrange(4)),
            lambda: chat(
                [{"type": "file", "file": {"file_data": loads.data_url("text/plain", b"line\r\n" * size(2e6))}}]
            ),
            lambda: loads.tools_with_refs(size(400)),
            lambda: chat(tools=[{"type": "computer_20250124", "name": f"c{i}"} for i in range(size(1000))]),
            lambda: loads.multiplying_schema(size(14)),
            lambda: loads.with_schema({"enum": [f"v{i}" for i in range(size(1e5))]}),
            lambda: loads.with_schema({"type": "string", "pattern": f"^[ab]*a[ab]{{{rng.randrange(1, 14)}}}$"}),
            lambda: loads.many_logprobs(size(17), size(2000), ignore_eos=True),
            lambda: chat(stop=["x" * size(1e6)] * size(16), logit_bias={str(i): 0 for i in range(size(400))}),
            lambda: (CHAT, {"messages": user("a") * size(1e4), "max_tokens": 1}),
            lambda: chat(metadata=[[]] * size(4e5)),
            lambda: responses(metadata={"a": "x y" * size(4e6)}),
            stored,
            lambda: (
                "/v1/completions",
                {"prompt": [prose(size(100))] * size(8), "echo": True, "logprobs": 20, "max_tokens": 1},
            ),
            lambda: ("/tokenize", {"content": "word " * size(3e5), "with_pieces": True}),
            lambda: ("/detokenize", {"tokens": [400] * size(3e5)}),
        ]
        path, body = rng.choice(forms)()
        return path, body and {"stream": rng.random() < 0.3} | body

    def act(self, seed):
        """Returns the status, or else how the client left."""
        rng = random.Random(seed)
        [manner] = rng.choices(["patient", "stalled", "deaf"], [90, 4, 6])
        if manner == "stalled":
            size = int(3e7 ** rng.random())
            with begin_upload(self.server, size + 1, size) as connection, suppress(OSError):
                connection.recv(1)
            return manner
        if manner == "deaf":
            with closing(self.server.begin(*self.request(rng))) as connection:
                connection.getresponse()
            return manner
        reply = ask(self.server, self.request(rng))
        assert reply.status in (200, 400, 404, 413) and "server_error" not in reply.text, reply.text[-1000:]
        return reply.status


def test_soak(confined, tmp_path):
    requests = int(os.environ.get("GEMLET_SOAK_REQUESTS", "200"))
    with confined(256, "--context", 2048) as server, ThreadPoolExecutor(16) as clients:
        outcomes = Counter(clients.map(Soak(server, tmp_path).act, range(requests)))
        print(f"{dict(outcomes)}, peak {server.metric('peak_resident_bytes') / 2**20:.0f} MiB")
        assert outcomes[200] > requests / 3 and outcomes[400] and outcomes[413]
