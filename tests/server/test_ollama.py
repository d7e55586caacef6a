"""Ollama's API, through its own package and through LangChain."""

import json
import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from pydantic import BaseModel

from tests.server.running import CITY, HELLO, encoded, function, prose, user
from tools.demo.exam import make_cases

REPEAT = user("Repeat: hello world")
WEATHER = user("What is the weather in Oslo?")
TEXTS = ["An assignment binds a name to a value.", "Größe 🙂", prose(40)]
BOTH_WAYS = pytest.mark.parametrize("stream", [False, True])


class Verdict(BaseModel):
    likes_it: bool


def get_weather(city: str) -> str:
    """Gives the weather."""
    return "rain"


def parts_of(response, stream):
    parts = list(response) if stream else [response]
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    return parts


def joined(parts, key):
    return "".join(part.message[key] or "" for part in parts if key in part.message)


def assert_same(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert (np.asarray(actual) * expected).sum(-1) == pytest.approx(1, abs=1e-3)


def prompt_length(server, **body):
    return server.post("/api/chat", stream=False, options={"num_predict": 1}, **body)["prompt_eval_count"]


@BOTH_WAYS
def test_a_chat_with_thinking_and_log_probabilities(pair, stream):
    options = {"num_ctx": 2048, "num_predict": -1, "temperature": 0, "seed": 1, "num_gpu": 1}
    response = pair.ollama.chat("demo", REPEAT, stream=stream, think="low", logprobs=True, options=options)
    parts = parts_of(response, stream)
    same = pair.chat(REPEAT, max_tokens=200, reasoning_effort="low", logprobs=True)
    [choice], last = same["choices"], parts[-1]

    assert (joined(parts, "content"), last.done_reason, last.model) == ("hello world", "stop", "demo")
    assert joined(parts, "thinking") == choice["message"]["reasoning_content"] != ""
    scores = [score.logprob for part in parts for score in part.logprobs or []]
    assert scores == pytest.approx([score["logprob"] for score in choice["logprobs"]["content"]], abs=1e-2)
    usage = same["usage"]
    assert (last.prompt_eval_count, last.eval_count) == (usage["prompt_tokens"], usage["completion_tokens"])
    assert last.total_duration == last.load_duration + last.prompt_eval_duration + last.eval_duration
    assert "unknown option" not in pair.log


@BOTH_WAYS
def test_a_tool_loop(pair, stream):
    def turn(messages, **options):
        return parts_of(pair.ollama.chat("demo", messages, tools=[get_weather], stream=stream, **options), stream)

    [asking] = [part.message for part in turn(WEATHER) if part.message.tool_calls]
    [call] = asking.tool_calls
    assert (call.function.name, call.function.arguments) == ("get_weather", {"city": "Oslo"})
    result = {"role": "tool", "tool_name": "get_weather", "content": "rain"}
    assert joined(turn([*WEATHER, asking, result]), "content") == "The tool says: rain"

    cut = turn(WEATHER, options={"num_predict": 25})
    assert cut[-1].done_reason == "length" and "get_weather" in joined(cut, "content")
    assert not any(part.message.tool_calls for part in cut)


def test_results_find_their_calls_by_id_by_name_or_by_order(server):
    def answer(path, calls, results):
        messages = [*HELLO, {"role": "assistant", "tool_calls": calls}, *({"role": "tool"} | each for each in results)]
        body = {"messages": messages, "stream": False, "top_logprobs": 3}
        if path == "/api/chat":
            scores = server.post(path, **body, options={"num_predict": 1, "temperature": 0})["logprobs"]
        else:
            scores = server.post(path, **body, max_tokens=1, temperature=0)["choices"][0]["logprobs"]["content"]
        return [top["logprob"] for top in scores[0]["top_logprobs"]]

    rng = random.Random(0)
    for _ in range(12):
        names = rng.sample(["first", "another", "the_third_of_them"], 3)
        calls = [{"id": f"id_{name}", "function": {"name": name, "arguments": {}}} for name in names]
        key = rng.choice(["tool_call_id", "tool_name", None])
        order = rng.sample(names, 3) if key else names
        whole = [{"content": name.upper(), "tool_call_id": f"id_{name}", "tool_name": name} for name in order]
        sent_results = [{k: v for k, v in each.items() if k in ("content", key)} for each in whole]
        keeps_ids = key == "tool_call_id" or rng.random() < 0.5
        sent_calls = calls if keeps_ids else [{"function": call["function"]} for call in calls]
        expected = answer("/v1/chat/completions", calls, whole)
        assert answer("/api/chat", sent_calls, sent_results) == pytest.approx(expected, abs=1e-3)


def test_pictures_and_sounds(pair, tmp_path):
    [picture], [tone] = make_cases("picture", 1, tmp_path), make_cases("tone", 1, tmp_path)
    for file, reply in [(picture.image, picture.reply), (tone.wav, tone.reply)]:
        assert pair.ollama.chat("demo", [{"role": "user", "images": [file]}]).message.content == reply
    assert pair.ollama.generate("demo", "What is this?", images=[picture.image]).response == picture.reply


@BOTH_WAYS
def test_generate(pair, stream):
    parts = parts_of(pair.ollama.generate("demo", "Repeat: hello world", think=True, stream=stream), stream)
    assert "".join(part.response for part in parts) == "hello world" and any(part.thinking for part in parts)
    stopped = parts_of(pair.ollama.generate("demo", "Repeat: ab cd", options={"stop": [" "]}, stream=stream), stream)
    assert "".join(part.response for part in stopped) == "ab"


def test_a_raw_prompt_a_system_prompt_and_an_answer_that_goes_on(pair):
    raw = "<|turn>user\nRepeat: plum<turn|>\n<|turn>model\n"
    assert pair.ollama.generate("demo", raw, raw=True, options={"num_predict": 20}).response == "plum"
    told = pair.ollama.generate("demo", "Hello", system="Be brief.", options={"num_predict": 1})
    assert told.prompt_eval_count == prompt_length(pair, messages=[{"role": "system", "content": "Be brief."}, *HELLO])
    assert pair.ollama.chat("demo", [*REPEAT, {"role": "assistant", "content": "hello "}]).message.content == "world"


def test_roles_are_taken_in_any_case(pair):
    messages = [{"role": "USER", "content": "Repeat: hello world"}, {"role": "Assistant", "content": "hello "}]
    assert pair.ollama.chat("demo", messages).message.content == "world"


def test_schemas(server):
    options = {"seed": 1, "num_predict": 200}
    answer = server.ollama.chat("any", HELLO, format=CITY, options=options).message.content
    assert json.loads(answer)["city"] in ("Oslo", "Rome")
    assert server.ollama.generate("any", "Hi", format="json", options={"num_predict": 3}).response.startswith("{")


def test_embeddings(pair, reference, tiny_embedding):
    expected = reference(tiny_embedding).embed(TEXTS)
    answer = pair.ollama.embed("vectors", TEXTS, truncate=True, options={"num_ctx": 512})
    assert_same(answer.embeddings, expected)
    assert answer.prompt_eval_count == pair.post("/v1/embeddings", input=TEXTS)["usage"]["prompt_tokens"]
    assert_same(pair.ollama.embeddings("vectors", TEXTS[1]).embedding, expected[1])
    assert np.shape(pair.ollama.embed("vectors", TEXTS[0], dimensions=8).embeddings) == (1, 8)
    assert (pair.ollama.embed("vectors", []).embeddings, pair.ollama.embeddings("vectors").embedding) == ([], [])


def test_langchain(pair, reference, tiny_embedding, tmp_path):
    from langchain_core.messages import HumanMessage, ToolMessage
    from langchain_ollama import ChatOllama, OllamaEmbeddings

    connection = {"base_url": pair.url, "client_kwargs": {"trust_env": False}, "validate_model_on_init": True}
    model = ChatOllama(model="demo", temperature=0, num_predict=200, **connection)
    answer = model.invoke("Repeat: hello world", reasoning=True)
    assert answer.content == "hello world" and answer.additional_kwargs["reasoning_content"]
    assert answer.usage_metadata["output_tokens"] > len("hello world")

    agent, question = model.bind_tools([get_weather]), HumanMessage(WEATHER[0]["content"])
    asking = agent.invoke([question])
    [call] = asking.tool_calls
    assert (call["name"], call["args"]) == ("get_weather", {"city": "Oslo"})
    assert agent.invoke([question, asking, ToolMessage("rain", tool_call_id=call["id"])]).text == "The tool says: rain"

    [picture] = make_cases("picture", 1, tmp_path)
    part = {"type": "image", "base64": encoded(picture.image), "mime_type": "image/png"}
    assert model.invoke([HumanMessage([part, {"type": "text", "text": "What is this?"}])]).content == picture.reply
    assert isinstance(model.with_structured_output(Verdict).invoke("Repeat: true"), Verdict)

    vectors = OllamaEmbeddings(model="vectors", **connection).embed_documents(TEXTS)
    assert_same(vectors, reference(tiny_embedding).embed(TEXTS))


def test_what_clients_learn_before_they_chat(pair):
    assert pair.send("/", headers={"Accept": "*/*"}).text == "Ollama is running"
    assert pair.send("/", method="HEAD", headers={"Accept": "application/json"}).status == 200
    assert pair.send("/", headers={"Accept": "text/html,*/*;q=0.8"}).headers["Content-Type"].startswith("text/html")
    assert tuple(map(int, pair.send("/api/version").json["version"].split("."))) >= (0, 6, 4)

    chat, vectors = pair.ollama.list().models
    assert [(each.name, each.model) for each in (chat, vectors)] == [("demo:latest",) * 2, ("vectors:latest",) * 2]
    assert chat.digest != vectors.digest and chat.size > 1e6 and chat.modified_at <= datetime.now(UTC)
    shown = pair.ollama.show(chat.model)
    facts = shown.modelinfo
    assert set(shown.capabilities) == {"completion", "tools", "thinking", "vision", "audio"}
    assert (facts[f"{facts['general.architecture']}.context_length"], facts["general.basename"]) == (4096, "demo")
    assert pair.post("/api/show", name="vectors")["capabilities"] == ["embedding"]


def test_loading_and_unloading(pair):
    def expiry():
        return {each.model: each.expires_at for each in pair.ollama.ps().models}.get("demo:latest")

    for _ in range(2):
        assert (pair.ollama.generate("demo", keep_alive=0).done_reason, expiry()) == ("unload", None)
    for given, seconds in [("1h30m", 5400), (600, 600), ("900", 900), ("1.5h", 5400), ("300000ms", 300)]:
        before = datetime.now(UTC) - timedelta(seconds=1)
        assert pair.ollama.chat("demo", keep_alive=given).done_reason == "load"
        assert before <= expiry() - timedelta(seconds=seconds) <= datetime.now(UTC)
    assert (pair.ollama.chat("demo", REPEAT, keep_alive="0s").message.content, expiry()) == ("hello world", None)
    for forever in (-1, "-1s"):
        pair.ollama.generate("demo", keep_alive=forever)
        assert expiry().year == 2100


def test_it_streams_lines_unless_told_otherwise(pair):
    body = {"messages": WEATHER, "tools": [function("get_weather")], "keep_alive": "-1s", "format": ""}
    reply = pair.send("/api/chat", body)
    lines = [json.loads(line) for line in reply.text.splitlines()]
    assert (reply.headers["Content-Type"], lines[-1]["done_reason"]) == ("application/x-ndjson", "stop")
    assert lines[0]["message"]["tool_calls"][0]["function"]["arguments"] == {"city": "Oslo"}


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/api/chat", {"messages": HELLO, "options": {"mirostat": 2}}, 400, "`options.mirostat`"),
        ("/api/chat", {"messages": HELLO, "keep_alive": "soon"}, 400, "`keep_alive`"),
        ("/api/chat", {"messages": user("a" * 5000)}, 400, "maximum context length is 4096"),
        ("/api/chat", {"messages": [{"role": "user", "images": ["/a/cat.png"]}]}, 400, "reads no path"),
        ("/api/chat", {"model": "vectors", "messages": HELLO}, 400, "embedding model"),
        ("/api/generate", {"prompt": "a", "context": [1, 2]}, 400, "/api/chat"),
        ("/api/generate", {"prompt": "a", "suffix": "b"}, 400, "`suffix`"),
        ("/api/generate", {"prompt": "a", "template": "{{ .Prompt }}"}, 400, "`template`"),
        ("/api/embed", {"input": prose(9000)}, 400, "split it"),
        ("/api/pull", {"model": "gemma4"}, 404, "gemlet pull"),
    ],
)
def test_refusals_are_in_ollamas_shape(pair, path, body, status, words):
    reply = pair.send(path, body)
    assert (reply.status, list(reply.json)) == (status, ["error"]) and words in reply.json["error"], reply.text
