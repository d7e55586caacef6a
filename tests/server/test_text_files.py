"""Attached text files, as editors on other systems save them."""

import base64

import pytest

from tests.server.running import CHAT, user

TEXT = "Größe: 日本 🦙\n\nline three"
MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"


def requests_with(data):
    """For each dialect, its route and a request to which that file is attached."""
    bare = base64.b64encode(data).decode()
    url, source = f"data:text/plain;base64,{bare}", {"type": "base64", "media_type": "text/plain", "data": bare}
    return {
        CHAT: {"messages": user([{"type": "file", "file": {"file_data": url}}]), "max_tokens": 1},
        MESSAGES: {"messages": user([{"type": "document", "source": source}]), "max_tokens": 1},
        RESPONSES: {"input": user([{"type": "input_file", "file_data": url}]), "max_output_tokens": 1},
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_file_with_a_mark_and_crlf_gives_the_prompt_of_its_text(server, encoding):
    requests = requests_with(("\ufeff" + TEXT.replace("\n", "\r\n")).encode(encoding))
    expected = server.post("/tokenize", messages=user(TEXT))["tokens"]
    assert server.post("/tokenize", messages=requests[CHAT]["messages"])["tokens"] == expected
    for path, key, counter in [(MESSAGES, "messages", "count_tokens"), (RESPONSES, "input", "input_tokens")]:
        assert server.post(f"{path}/{counter}", **{key: requests[path][key]})["input_tokens"] == len(expected)


@pytest.mark.parametrize("data", [b"caf\xe9", "tea".encode("utf-16-le"), "🦙".encode("utf-16")[:-2]])
def test_other_bytes_are_refused_for_their_encoding(server, data):
    for path, body in requests_with(data).items():
        reply = server.send(path, body)
        assert (reply.status, "UTF-8" in reply.text) == (400, True), reply.text
