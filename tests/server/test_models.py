"""Several models on one port, inside one memory limit."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.cli.conftest import cache, hub  # noqa: F401
from tests.cli.test_other_stores import add_manifest
from tests.server.running import CHAT, HELLO, Server, likeliest, prose, user, wait_until
from tests.support.cgroup import memory_cgroup

E2B = "google/gemma-4-E2B-it-qat-q4_0-gguf"


def loaded(server):
    return [each["model"].removesuffix(":latest") for each in server.send("/api/ps").json["models"]]


def listed(server):
    return [each.id for each in server.openai.models.list()]


def scores(server, **options):
    return likeliest(server.chat(HELLO, top_logprobs=5, **options))


def test_each_name_gets_its_model_and_any_other_the_default(pair):
    assert listed(pair) == ["demo", "vectors"]
    assert [each.id for each in pair.anthropic.models.list()] == ["demo", "vectors"]
    for name in ["demo", "DEMO:latest", "gpt-4o", ""]:
        assert pair.chat(HELLO, model=name)["model"] == "demo"
    for name in ["vectors", "text-embedding-3-small"]:
        assert pair.post("/v1/embeddings", model=name, input="a")["model"] == "vectors"
    assert pair.post("/v1/rerank", query="a", documents=["b"])["model"] == "vectors"
    assert pair.send("/v1/embeddings", {"model": "demo", "input": "a"}).status == 400
    assert loaded(pair) == ["demo", "vectors"]


def test_models_load_on_demand_answer_as_they_do_alone_and_leave_when_idle(serve, server, tiny):
    several = serve("--add", f"a/b={tiny('edge')}", "--add", "toy=demo", "--keep-alive", "50ms", model="demo")
    wait_until(lambda: "demo was unloaded" in several.log)  # It leaves the list before it has freed its memory.
    empty = several.metric("memory_fixed_bytes")
    assert several.send(CHAT, {"model": "a/b", "messages": []}).status == 400
    assert "a/b was loaded" not in several.log

    assert scores(several, model="a/b") == scores(server) != scores(several, model="toy")
    assert several.openai.models.retrieve("a/b").id == several.send("/v1/models/a/b").json["id"] == "a/b"
    assert several.chat(HELLO, model=str(tiny("moe")))["model"] == "demo"
    wait_until(lambda: several.metric("memory_fixed_bytes") == empty)
    assert (loaded(several), several.metric("memory_model_bytes"), several.send("/health").status) == ([], 0, 200)


def test_a_model_that_fails_to_load_spoils_no_other(serve, tiny, tmp_path):
    folder = shutil.copytree(tiny("edge"), tmp_path / "secret")
    several = serve("--add", f"other={folder}", model="demo")
    moved = folder.rename(tmp_path / "moved")
    reply = several.send(CHAT, {"model": "other", "messages": HELLO})
    assert (reply.status, "secret" in reply.text, several.chat(HELLO)["model"]) == (500, False, "demo")
    moved.rename(folder)
    assert several.chat(HELLO, model="other")["model"] == "other"


def test_without_a_model_all_on_the_machine_are_offered(gemlet, serve, tiny, hub, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    add_manifest(tmp_path / "ollama", "library/gemma4/tiny", "registry.ollama.ai", model=tiny("edge", gguf="Q4_0"))
    layers = {"model": tiny("edge", gguf="Q4_0"), "adapter": tiny("edge", gguf="Q8_0")}
    add_manifest(tmp_path / "ollama", "library/tuned/latest", "registry.ollama.ai", **layers)
    hub.add(E2B, {"m.gguf": tiny("edge", gguf="Q8_0").read_bytes()})
    hub.add("not/here", {"m.gguf": tiny("edge", gguf="Q4_0").read_bytes()})
    llama = {"config.json": b'{"model_type": "llama"}', "model.safetensors": b"\2\0\0\0\0\0\0\0{}"}
    hub.add("a/llama", llama | {"tokenizer.json": b"{}"})
    assert gemlet("pull", "--force", "a/llama").returncode == 0

    hub.requests.clear()
    assert (listed(serve(model=False)), hub.requests) == (["gemma4:tiny"], [])

    assert gemlet("pull", "e2b").returncode == 0
    hub.requests.clear()
    several = serve(model=False)
    assert listed(several) == ["e2b", "gemma4:tiny"]
    assert scores(several, model="gemma4:tiny") != scores(several) == scores(several, model="not/here")
    assert hub.requests == [] and "tuned:latest is not offered" in several.log and "a/llama" not in several.log


def test_with_no_model_on_the_machine_the_usual_one_is_downloaded(serve, tiny, hub):  # noqa: F811
    hub.add(E2B, {"m.gguf": tiny("edge", gguf="Q8_0").read_bytes()})
    assert listed(serve(model=False)) == ["e2b"]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--add", "demo"], 2, "such as big=26b"),
        (["--add", "demo=demo"], 2, "named 'demo'"),
        (["--add", "a=./missing"], 1, "missing"),
        (["--keep-alive", "5 minutes"], 2, "--keep-alive"),
    ],
)
def test_a_mistake_stops_it_at_the_start(gemlet, flags, status, words):
    result = gemlet("serve", "-m", "demo", "--port", 0, *flags)
    assert (result.returncode, words in result.stderr) == (status, True), result.stderr


@pytest.mark.parametrize("confined", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_two_models_take_turns_in_a_budget_that_holds_one(gemlet, tiny_embedding, tmp_path, confined):
    flags = ["--add", f"vectors={tiny_embedding}", "--context", 2048, "--draft", "off", "--queue", 8]

    def least_mib(model):
        refusal = gemlet("serve", "-m", model, "--port", 0, "--threads", 1, "--device", "cpu", *flags, "--memory", "1M")
        return int(re.search(r"--memory (\d+)M", refusal.stderr)[1])

    mib = max(least_mib("demo"), least_mib(tiny_embedding))

    @contextmanager
    def start():
        if not confined:
            with Server(gemlet, "demo", [*flags, "--memory", f"{mib}M"], tmp_path / "log") as server:
                yield server
            return
        with memory_cgroup(mib + 8) as group:  # The process has taken some by the time that it looks.
            with Server(
                gemlet, "demo", [*flags, "--memory", f"{mib}M"], tmp_path / "log", prefix=group.prefix
            ) as server:
                yield server
            assert group.kills == 0

    def client(first):
        for turn in range(first, first + 6):
            if turn % 2:
                word = "".join("abcdefghijklmnop"[number] for number in (first, turn))
                assert server.chat(user(f"Repeat: {word}"), max_tokens=9)["choices"][0]["message"]["content"] == word
            else:
                vectors = server.post("/api/embed", model="vectors", input=[prose(30)] * 4)["embeddings"]
                assert vectors[-1] == pytest.approx(expected, abs=1e-2)
            assert len(loaded(server)) <= 1

    with start() as server:
        assert "taking turns" in server.process.stdout.readline().decode()
        [expected] = server.post("/api/embed", input=prose(30))["embeddings"]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(client, range(8)))
        assert min(server.log.count(f"{name} was loaded") for name in ("demo", "vectors")) >= 3
        assert server.metric("peak_resident_bytes") <= mib << 20
