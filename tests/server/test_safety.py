"""Who may call, how much, and how the process starts and ends. Time limits are tested in server_test.cpp."""

import json
import os
import re
import shutil
import signal
import socket
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from tests.server.running import CHAT, HELLO, image_part, likeliest, prose, user, wait_until
from tests.support.twins import tune

BRIEF = {"messages": HELLO, "max_tokens": 1}
ENDLESS = {"messages": HELLO, "max_tokens": 100_000, "ignore_eos": True, "stream": True}


def test_a_foreign_page_cannot_drive_it(server):
    own = f"localhost:{server.port}"
    for headers, status in [
        ({"Host": own, "Origin": f"http://{own}"}, 200),
        ({"Host": f"[::1]:{server.port}"}, 200),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": own, "Origin": "http://localhost:1"}, 403),
        ({"Host": "site.example", "Origin": "http://site.example"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
    ]:
        reply = server.send(CHAT, BRIEF, headers)
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (status, None), headers


def test_keys_hosts_and_origins_can_be_set(serve):
    server = serve("--api-key", "sesame", "--allow-host", "Box.example", "--allow-origin", "https://site.example/")
    assert [server.send(path).status for path in ["/", "/health", "/metrics", "/v1/models"]] == [200, 200, 401, 401]
    for key, status in [("sesame", 200), ("sesam", 401), ("sesamesesame", 401), ("", 401)]:
        assert server.send(CHAT, BRIEF, {"Authorization": f"Bearer {key}"}).status == status
        assert server.send("/v1/messages", BRIEF, {"x-api-key": key}).status == status
    assert server.send("/v1/messages", BRIEF).json["error"]["type"] == "authentication_error"
    assert "sesam" not in server.log

    page = {"Host": "box.example:80", "Origin": "https://site.example"}
    for reply in [
        server.send(CHAT, headers=page, method="OPTIONS"),
        server.send(CHAT, BRIEF | {"stream": True}, page | {"x-api-key": "sesame"}),
    ]:
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, "https://site.example")


def test_beyond_loopback_a_key_is_made_unless_one_is_given_or_declined(serve):
    def status(server, key=""):
        return server.send("/v1/models", headers={"x-api-key": key}).status

    servers = [serve("--host", "0.0.0.0", variables={"GEMLET_API_KEY": ""}) for _ in range(2)]
    key, other = (re.fullmatch(rb"API key: (\S{32,})\n", each.process.stdout.readline())[1] for each in servers)
    assert [status(servers[0], each) for each in [key, other, ""]] == [200, 401, 401]
    assert [servers[0].send(path).status for path in ["/", "/chat.js", "/health"]] == [200] * 3
    assert key.decode() not in servers[0].log

    given = serve("--host", "0.0.0.0", variables={"GEMLET_API_KEY": "\ufeffsesame\r"})  # As Notepad saves it.
    assert [status(given, "sesame"), status(given)] == [200, 401]
    declined = serve("--host", "0.0.0.0", "--no-api-key")
    assert (status(declined), "anyone who can reach" in declined.log) == (200, True)


@pytest.mark.parametrize("accident", ["moved", "damaged"])
def test_a_fault_in_the_models_files_shows_clients_no_path(serve, tiny, tmp_path, picture, accident):
    folder = shutil.copytree(tiny("edge"), tmp_path / "private place" / "model")
    server = serve(model=folder.relative_to(tmp_path), cwd=tmp_path)
    if accident == "moved":
        folder.rename(tmp_path / "elsewhere")
    else:
        (folder / "processor_config.json").write_text("{")
    reply = server.send(CHAT, {"messages": user([image_part(picture)])})
    assert (reply.status, "private" in reply.text) == ({"moved": 400, "damaged": 500}[accident], False), reply.text
    assert accident == "moved" or str(folder / "processor_config.json") in server.log
    assert "private" not in server.send("/v1/models").text
    assert [server.send(CHAT, BRIEF).status, server.send("/health").status] == [200, 200]


def test_a_refused_request_is_not_quoted_in_the_log(server):
    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"$ref": "#/confidential"}}}
    for body in [{"messages": [{"role": "confidential", "content": "a"}]}, BRIEF | {"response_format": schema}]:
        reply = server.send(CHAT, body)
        assert (reply.status, "confidential" in reply.text) == (400, True), reply.text
    assert "confidential" not in server.log


@pytest.mark.parametrize("how", ["in place", "truncated"])
def test_a_model_that_is_written_to_answers_no_more(serve, tiny, tmp_path, how):
    folder = shutil.copytree(tiny("edge"), tmp_path / "model")
    server = serve("--cache-dir", tmp_path / "prompts", model=folder)
    server.chat(user(prose(40)))
    kept = list((tmp_path / "prompts").iterdir())
    tune(folder) if how == "in place" else os.truncate(folder / "model.safetensors", 0)
    for body in [{"messages": user(prose(40))}, {"messages": user(prose(80, seed=1)), "stream": True}]:
        reply = server.send(CHAT, body)
        assert (reply.status, str(tmp_path) in reply.text) == (500, False), reply.text
    assert (server.send("/health").status, "changed while in use" in server.log) == (503, True)
    assert list((tmp_path / "prompts").iterdir()) == kept


def test_a_stream_ends_in_an_error_if_the_model_changes_under_it(serve, tiny, tmp_path):
    folder = shutil.copytree(tiny("edge"), tmp_path / "model")
    with closing(serve(model=folder).begin(CHAT, ENDLESS)) as endless:
        response = endless.getresponse()
        tune(folder)
        assert '"error"' in response.read().decode().split("data: ")[-1]


def test_a_model_that_is_replaced_by_a_rename_goes_on_as_it_was(serve, tiny, tmp_path, picture):
    folder, twin = (shutil.copytree(tiny("edge"), tmp_path / name) for name in ["model", "twin"])
    replaced = serve(model=folder)
    (folder / "model.safetensors").chmod(0o600)
    os.link(folder / "model.safetensors", tmp_path / "backup")
    (tune(twin) / "model.safetensors").replace(folder / "model.safetensors")
    ours, old, new = (likeliest(each.chat(HELLO, top_logprobs=5)) for each in [replaced, serve(), serve(model=folder)])
    assert ours == old != new
    assert replaced.send("/health").status == 200

    # The towers were not open yet, and those in the folder now belong to another model.
    assert replaced.send(CHAT, {"messages": user([image_part(picture)])}).status == 500
    assert "was replaced" in replaced.log


def test_a_log_that_nobody_reads_holds_up_neither_requests_nor_sigterm(serve):
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"), os.fdopen(writer, "wb"):
        server = serve(stderr=writer)
        os.set_blocking(writer, False)
        with suppress(BlockingIOError):
            while os.write(writer, b"x"):
                pass
        os.set_blocking(writer, True)
        assert [server.send(CHAT, BRIEF).status for _ in range(20)] == [200] * 20
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(timeout=60) == 0


def test_no_request_reads_a_path_or_fetches_a_url(server, picture):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for url in [f"http://127.0.0.1:{listener.getsockname()[1]}/a.png", picture.as_uri(), str(picture)]:
            for path, body in [
                (CHAT, {"messages": user([{"type": "image_url", "image_url": {"url": url}}])}),
                (CHAT, {"messages": user([{"type": "audio_url", "audio_url": {"url": url}}])}),
                ("/v1/responses", {"input": user([{"type": "input_image", "image_url": url}])}),
                ("/v1/messages", {"messages": user([{"type": "image", "source": {"type": "url", "url": url}}])}),
            ]:
                reply = server.send(path, body)
                assert reply.status == 400 and "fetches no URL" in reply.text
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not valid JSON"),
        (b'{"messages": [', "not valid JSON"),
        (b'{"a": "\xff"}', "not valid JSON"),
        (b"[]", "must be an object"),
        (b"[" * 100_000, "nests over"),
        (b"[" + b"0," * 400_000 + b"0]", "JSON values"),
        (json.dumps({"messages": HELLO * 10_001}).encode(), "messages"),
    ],
    ids=range(7),
)
def test_bad_bodies(server, body, words):
    reply = server.send(CHAT, body)
    assert reply.status == 400 and words in reply.json["error"]["message"]


def test_half_a_surrogate_pair_is_not_fatal(server):
    cut, whole = (server.chat(user(text), logprobs=True) for text in ["\ud83e \\ud83e 🦙", "\ufffd \\ud83e 🦙"])
    assert cut["choices"] == whole["choices"]


def test_a_large_body_gets_its_413_however_it_is_sent(serve):
    server = serve("--max-body", "100K")
    assert "--max-body" in server.send(CHAT, b" " * 5_000_000).json["error"]["message"]
    chunks = b"1000\r\n" + b" " * 4096 + b"\r\n"
    assert b" 413 " in server.raw(b"POST /v1/messages HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks * 100)
    assert server.send(CHAT, json.dumps(BRIEF).encode() + b" " * 100_000).status == 200


@pytest.mark.parametrize(("path", "advice"), [("/v1/v1/messages", "base URL"), ("/v1/moderations", CHAT)])
def test_a_wrong_path_gets_advice_that_fits(server, path, advice):
    reply = server.send(path, BRIEF)
    assert (reply.status, advice in reply.text) == (404, True), reply.text


def test_http(server):
    assert [server.send("/nowhere").status, server.send(CHAT).status, server.send("/health", {}).status] == [
        404,
        405,
        405,
    ]
    assert server.send(CHAT, BRIEF, {"Content-Encoding": "gzip"}).status == 415
    assert server.raw(b"\x16\x03\x01 no HTTP\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert server.raw(b"GET / HTTP/1.1\r\n" + b"Name: value\r\n" * 9000 + b"\r\n").startswith(b"HTTP/1.1 431")
    assert server.raw(b"HEAD / HTTP/1.0\r\n\r\n").endswith(b"\r\n\r\n")

    body = json.dumps(BRIEF | {"stream": True}).encode()
    post = b"POST /v1/chat/completions?a=b HTTP/1.%d\r\n%sContent-Length: %d\r\n\r\n%s"
    two = server.raw(post % (1, b"Expect: 100-continue\r\n", len(body), body) + post % (0, b"", len(body), body))
    assert two.startswith(b"HTTP/1.1 100 ") and two.count(b"[DONE]") == 2 and two.endswith(b"data: [DONE]\n\n")


def test_a_full_queue_answers_429_and_a_disconnect_frees_a_place(serve):
    server = serve("--parallel", 1, "--queue", 1)
    with closing(server.begin(CHAT, ENDLESS)), closing(server.begin(CHAT, ENDLESS)):
        wait_until(lambda: server.metric("requests_in_flight") == 2)
        reply = server.send("/v1/messages", BRIEF)
        assert (reply.status, reply.headers["Retry-After"], reply.json["error"]["type"]) == (
            429,
            "1",
            "rate_limit_error",
        )
    wait_until(lambda: server.metric("requests_in_flight") == 0)
    assert server.metric("requests_total", status="499") == 2
    assert server.send(CHAT, BRIEF).status == 200


def test_a_short_request_passes_a_long_one(serve):
    server = serve()
    with closing(server.begin(CHAT, ENDLESS)) as endless:
        assert endless.getresponse().readline()
        assert server.send(CHAT, BRIEF).status == 200
        assert server.metric("requests_in_flight") == 1


@pytest.mark.parametrize(("tokens", "drain", "ending"), [(500, 100, "[DONE]"), (100_000, 0.01, "shutting down")])
def test_sigterm_drains(serve, tokens, drain, ending):
    server = serve("--drain", drain)
    with (
        closing(server.begin("/health")) as idle,
        closing(server.begin(CHAT, ENDLESS | {"max_tokens": tokens})) as busy,
    ):
        assert idle.getresponse().read()
        response = busy.getresponse()
        server.process.send_signal(signal.SIGTERM)
        assert ending in response.read().decode().split("data: ")[-1]
        assert server.process.wait(timeout=60) == 0


def test_a_port_that_is_taken(server, gemlet, tiny):
    result = gemlet("serve", "-m", tiny("edge"), "--port", server.port)
    assert result.returncode == 1 and "--port" in result.stderr


def test_metrics_count_what_was_used(serve):
    server = serve()
    usages = [server.chat(HELLO, max_tokens=3)["usage"] for _ in range(2)]
    server.send('/a"b')
    assert server.metric("prompt_tokens_total") == sum(usage["prompt_tokens"] for usage in usages)
    assert server.metric("cached_tokens_total") == usages[1]["prompt_tokens_details"]["cached_tokens"] > 0
    assert server.metric("generated_tokens_total") == 6
    assert server.metric("requests_total", route=CHAT, status="200") == server.metric("request_seconds_count") == 2
    assert server.metric("requests_total", route="other", status="404") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_idle_server_sleeps(serve):
    server = serve("--threads", 2)
    server.chat(HELLO)

    def wakings():
        threads = Path(f"/proc/{server.process.pid}/task").iterdir()
        lines = [line for thread in threads for line in (thread / "status").read_text().splitlines()]
        return [line for line in lines if "ctxt_switches" in line or line.startswith("State:\tR")]

    def is_asleep():
        before = wakings()
        time.sleep(0.5)
        return before == wakings() and not any(line.startswith("State") for line in before)

    wait_until(is_asleep)


def test_clients_that_never_read_the_pages_files_hold_no_copies_of_them(serve):
    server = serve()
    whole = server.send("/lib/highlight.js")
    assert len(whole.text.encode()) == int(whole.headers["Content-Length"]) > 100_000
    before = server.metric("peak_resident_bytes")
    with ExitStack() as clients:
        for _ in range(200):
            client = clients.enter_context(socket.socket())
            client.settimeout(120)
            # Or else the kernel would take the whole file into its own buffers.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            if sys.platform == "linux":
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
            client.connect(("127.0.0.1", server.port))
            client.sendall(b"GET /lib/highlight.js HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            assert client.recv(1) == b"H"
        assert server.metric("peak_resident_bytes") - before < 10 << 20
        assert b"".join(iter(lambda: client.recv(65536), b"")).partition(b"\r\n\r\n")[2].decode() == whole.text
