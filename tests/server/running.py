"""A running `gemlet serve`, and the vendors' own clients for it."""

import base64
import http.client
import json
import os
import random
import re
import socket
import subprocess
import time
from contextlib import closing
from functools import cached_property
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}
CITY |= {"additionalProperties": False}

# Makes random weights open the thought channel, once, and never close it or stop by themselves.
THINKS = {"logit_bias": {100: 100} | dict.fromkeys([1, 48, 50, 101, 106], -100)}
THINKS |= {"repeat_penalty": 100, "repeat_last_n": 1000}


def function(name, parameters=CITY):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def user(content):
    return [{"role": "user", "content": content}]


def prose(words, seed=0):
    return " ".join(random.Random(seed).choices(["the", "of", "and", "in", "is", "for"], k=words))


def likeliest(answer):
    [score] = answer["choices"][0]["logprobs"]["content"]
    return {bytes(top["bytes"]): top["logprob"] for top in score["top_logprobs"]}


def joined_call(deltas):
    """The one call in the deltas of a chat completion."""
    head, *rest = [call for delta in deltas for call in delta.get("tool_calls", [])]
    return head | {
        "function": head["function"] | {"arguments": "".join(call["function"]["arguments"] for call in rest)}
    }


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def image_part(path, **options):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(path)}", **options}}


def audio_part(path):
    return {"type": "input_audio", "input_audio": {"data": encoded(path), "format": "wav"}}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def events(self):
        return [json.loads(line[6:]) for line in self.text.split("\n") if line.startswith("data: {")]


class Server:
    def __init__(self, gemlet, model, flags, log, variables=None, prefix=(), **options):
        self.log_path = log
        chosen = ["-m", model] if model else []
        command = [gemlet.path, "serve", *chosen, "--port", 0, "--threads", 1, "--device", "cpu", *flags]
        environment = {name: value for name, value in os.environ.items() if name != "GEMLET_API_KEY"}
        with log.open("w") as stderr:
            options = {"stdout": subprocess.PIPE, "stderr": stderr, "env": environment | (variables or {})} | options
            self.process = subprocess.Popen(map(str, [*prefix, *command]), **options)
        found = re.search(r"http://[\d.]+:(\d+)", self.process.stdout.readline().decode())
        assert found, self.log
        self.url, self.port = f"http://127.0.0.1:{found[1]}", int(found[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            ended = self.process.poll()
            self.process.kill()
        assert not ended, self.log

    @property
    def log(self):
        return self.log_path.read_text()

    # Both clients check every response and event against their vendor's types.
    def client(self, vendor, kind, path=""):
        transport = vendor.DefaultHttpxClient(trust_env=False)
        options = {"max_retries": 0, "timeout": 120, "http_client": transport, "_strict_response_validation": True}
        return kind(base_url=self.url + path, api_key="any", **options)

    @cached_property
    def openai(self):
        import openai

        return self.client(openai, openai.OpenAI, "/v1")

    @cached_property
    def anthropic(self):
        import anthropic

        return self.client(anthropic, anthropic.Anthropic)

    @cached_property
    def ollama(self):
        import ollama

        return ollama.Client(self.url, timeout=120, trust_env=False)

    def begin(self, path, body=None, headers=None, method=None):
        """Sends a request, and returns the connection. `body` is bytes, or else is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def send(self, *arguments, **options):
        with closing(self.begin(*arguments, **options)) as connection:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())

    def post(self, path, **body):
        reply = self.send(path, body)
        assert reply.status == 200, reply.text
        return reply.json

    def chat(self, messages, **options):
        return self.post(CHAT, messages=messages, **{"max_tokens": 1, "temperature": 0} | options)

    def raw(self, data):
        """Sends exactly these bytes, and returns all that comes back until the server closes."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=120) as connection:
            connection.sendall(data)
            return b"".join(iter(lambda: connection.recv(65536), b""))

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.send("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"gemlet_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
