"""/v1/embeddings and /v1/rerank, through real clients and against sentence-transformers."""

import base64
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from tests.server.running import CHAT, HELLO, Server, audio_part, encoded, image_part, prose, wait_until
from tools.fixtures.media import write_video

EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
QUERY = "What does an assignment do?"
TEXTS = ["An assignment binds a name to a value.", " in spaces\n", "Größe 🙂", "", 'a "quoted" word', prose(40)]


@pytest.fixture(scope="module")
def embedder(gemlet, tiny_embedding, tmp_path_factory):
    with Server(gemlet, tiny_embedding, ["--context", 1024], tmp_path_factory.mktemp("embedder") / "log") as running:
        yield running


@pytest.fixture
def expected(reference, tiny_embedding):
    return reference(tiny_embedding)


def assert_same(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert (np.asarray(actual) * expected).sum(-1) == pytest.approx(1, abs=1e-3)


def vectors(answer):
    return [each["embedding"] for each in answer["data"]]


def connection(server):
    import openai

    transport = openai.DefaultHttpxClient(trust_env=False)
    return {"base_url": server.url + "/v1", "api_key": "any", "max_retries": 0, "http_client": transport}


def test_the_openai_package(embedder, expected):
    import openai

    create = embedder.openai.embeddings.create
    answer = create(model="any", input=TEXTS, encoding_format="float")
    assert_same([each.embedding for each in answer.data], expected.embed(TEXTS))
    assert [each.index for each in answer.data] == list(range(len(TEXTS)))
    assert answer.usage.prompt_tokens == answer.usage.total_tokens == sum(len(expected.ids(text)) for text in TEXTS)

    # Left to itself it asks for base64, which its own types do not allow.
    lenient = openai.OpenAI(**connection(embedder))
    [short] = lenient.embeddings.create(model="any", input=QUERY, dimensions=64, extra_body={"task": "query"}).data
    assert_same([short.embedding], expected.embed([QUERY], "query", 64))


def test_both_encodings_hold_the_same_bits(embedder):
    as_text, packed = (vectors(embedder.post(EMBEDDINGS, input=TEXTS, encoding_format=f)) for f in ("float", "base64"))
    assert np.array(as_text, "<f4").tobytes() == b"".join(base64.b64decode(each, validate=True) for each in packed)


def test_langchain(embedder, expected, monkeypatch):
    import openai
    from langchain_openai import OpenAIEmbeddings

    options = connection(embedder)
    client = OpenAIEmbeddings(check_embedding_ctx_length=False, chunk_size=4, **options)
    assert_same(client.embed_documents(TEXTS), expected.embed(TEXTS))
    assert_same([client.embed_query(QUERY, extra_body={"task": "query"})], expected.embed([QUERY], "query"))

    # Its default is to send tiktoken's ids. A vocabulary of bytes stands in for the one that it would download.
    import tiktoken

    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding("bytes", pat_str=r"[\s\S]+", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr(tiktoken, "encoding_for_model", lambda _name: encoding)
    for texts in [TEXTS, ["a" * 300] * 1000]:
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
            OpenAIEmbeddings(**options).embed_documents(texts)


def test_each_item_is_one_vector_however_its_parts_are_spelled(embedder, expected, picture, sound, tmp_path):
    film = write_video(tmp_path / "a.mov", frames=2, rate=1)
    items = [
        image_part(picture),
        [{"type": "text", "text": "Before "}, audio_part(sound), " after"],
        {"content": [{"type": "video_url", "video_url": {"url": f"data:video/quicktime;base64,{encoded(film)}"}}]},
        {"type": "input_text", "text": QUERY},
    ]
    inputs = [picture, ["Before ", sound, " after"], film, QUERY]
    answer = embedder.post(EMBEDDINGS, input=items)
    assert_same(vectors(answer), expected.embed(inputs))
    assert answer["usage"]["total_tokens"] == sum(len(expected.ids(each)) for each in inputs)
    assert_same(vectors(embedder.post(EMBEDDINGS, input=items[0])), expected.embed(inputs)[:1])


def test_rerank_sorts_by_the_cosine_of_query_and_document(embedder, expected):
    scores = expected.embed(TEXTS, "document") @ expected.embed([QUERY], "query")[0]
    answer = embedder.post(RERANK, model="any", query=QUERY, documents=[{"text": TEXTS[0]}, *TEXTS[1:]])
    results = answer["results"]
    assert sorted((each["index"], each["document"]["text"]) for each in results) == list(enumerate(TEXTS))
    found = [each["relevance_score"] for each in results]
    assert found == sorted(found, reverse=True)
    assert found == pytest.approx(scores[[each["index"] for each in results]], abs=0.01)
    tokens = len(expected.ids(QUERY, "query")) + sum(len(expected.ids(text, "document")) for text in TEXTS)
    assert answer["usage"]["total_tokens"] == tokens

    best = embedder.post("/v2/rerank", query=QUERY, documents=TEXTS, top_n=2, return_documents=False)["results"]
    assert best == [{key: each[key] for key in ("index", "relevance_score")} for each in results[:2]]
    assert len(embedder.post(RERANK, query=QUERY, documents=TEXTS, top_n=100)["results"]) == len(TEXTS)

    [other] = embedder.post(RERANK, query=QUERY, documents=TEXTS[:1], task="Clustering")["results"]
    score = expected.embed(TEXTS, "document")[0] @ expected.embed([QUERY], "Clustering")[0]
    assert other["relevance_score"] == pytest.approx(score, abs=0.01)


def test_a_bad_request_is_a_400_that_names_its_cause(embedder):
    ranking = {"query": "a", "documents": ["a"]}
    for path, body, parameter, words in [
        (EMBEDDINGS, {}, "input", "missing"),
        (EMBEDDINGS, {"input": []}, "input", "empty"),
        (EMBEDDINGS, {"input": ["a", None]}, "input[1]", "string"),
        (EMBEDDINGS, {"input": [1] * 3000}, "input", "token ids"),
        (EMBEDDINGS, {"input": ["a"] * 2049}, "input", "2048"),
        (EMBEDDINGS, {"input": ["a", "1" * 2000]}, "input", "input 2 of 2 has 2002 tokens"),
        (EMBEDDINGS, {"input": {"type": "image_url", "image_url": "a.png"}}, "input.image_url", "reads no path"),
        (EMBEDDINGS, {"input": {"type": "image_url", "image_url": "QUJD"}}, None, ""),
        (EMBEDDINGS, {"input": "a", "dimensions": 0}, "dimensions", "from 1"),
        (EMBEDDINGS, {"input": "a", "dimensions": 1536}, None, "192"),
        (EMBEDDINGS, {"input": "a", "encoding_format": "int8"}, "encoding_format", "base64"),
        (EMBEDDINGS, {"input": "a", "task": "search"}, None, "document, query"),
        (EMBEDDINGS, {"input": "a", "input_type": "query"}, "input_type", "`task`"),
        (RERANK, {"query": "a"}, "documents", "missing"),
        (RERANK, ranking | {"query": ""}, "query", "empty"),
        (RERANK, ranking | {"query": "1" * 2000}, "query", "the context holds 1024"),
        (RERANK, ranking | {"documents": ["a", "b", "1" * 2000]}, "documents", "input 3 of 3"),
        (RERANK, ranking | {"documents": [{"title": "a"}]}, "documents[0].text", "missing"),
        (EMBEDDINGS, {"input": "a", "add_special_tokens": False}, "add_special_tokens", "must be true"),
        (RERANK, ranking | {"top_n": 0}, "top_n", "at least 1"),
        (RERANK, ranking | {"max_tokens_per_doc": 10}, "max_tokens_per_doc", "never cut"),
    ]:
        reply = embedder.send(path, body)
        error = reply.json["error"]
        assert (reply.status, error["param"], words in error["message"]) == (400, parameter, True), reply.text


def test_each_kind_of_model_names_the_other(embedder, server):
    assert [model.id for model in embedder.openai.models.list()] == ["model"]
    assert embedder.send("/").status == 200
    body = {"messages": HELLO, "input": "a", "max_tokens": 1, "stream": True}
    for path in [CHAT, "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"]:
        reply = embedder.send(path, body)
        assert (reply.status, "such as e2b" in reply.text) == (400, True), reply.text
    for path in [EMBEDDINGS, RERANK]:
        reply = server.send(path, {"input": "a", "query": "a", "documents": ["a"]})
        assert (reply.status, "embeddinggemma" in reply.text) == (400, True), reply.text


def test_callers_get_their_own_vectors_and_are_counted(embedder, expected):
    def counts():
        requests = embedder.metric("requests_total", route=EMBEDDINGS, status="200")
        return np.array([requests, embedder.metric("embeddings_total"), embedder.metric("prompt_tokens_total")])

    before = counts()
    with ThreadPoolExecutor(len(TEXTS)) as pool:
        answers = list(pool.map(lambda text: embedder.post(EMBEDDINGS, input=[text] * 20), TEXTS))
    for answer, wanted in zip(answers, expected.embed(TEXTS), strict=True):
        assert_same(vectors(answer), np.tile(wanted, (20, 1)))
    tokens = 20 * sum(len(expected.ids(text)) for text in TEXTS)
    assert (counts() - before).tolist() == [len(TEXTS), 20 * len(TEXTS), tokens]
    assert "assignment" not in embedder.log


def test_a_client_that_leaves_stops_its_work_and_holds_up_nobody(embedder):
    before = embedder.metric("embeddings_total")
    with closing(embedder.begin(EMBEDDINGS, {"input": [prose(500)] * 1000, "dimensions": 1})):
        wait_until(lambda: embedder.metric("requests_in_flight") == 1)
        embedder.post(EMBEDDINGS, input="a")
    wait_until(lambda: embedder.metric("requests_total", route=EMBEDDINGS, status="499") == 1)
    assert embedder.metric("embeddings_total") == before + 1


def test_the_key_and_the_origin_are_checked(serve, tiny_embedding):
    server = serve("--api-key", "sesame", model=tiny_embedding)
    key, body = {"x-api-key": "sesame"}, {"input": "a", "query": "a", "documents": ["a"], "add_special_tokens": True}
    for path in [EMBEDDINGS, RERANK]:
        statuses = [server.send(path, body, headers).status for headers in [{}, key | {"Origin": "null"}, key]]
        assert statuses == [401, 403, 200]


def test_large_requests_wait_for_memory_and_give_it_back(serve, tiny_embedding):
    server = serve("--memory", "112M", "--context", 256, model=tiny_embedding)
    body = {"input": [""] * 1000}  # It reserves 15 MB, so twelve cannot run at once.
    with ThreadPoolExecutor(12) as pool:
        replies = pool.map(lambda _: server.send(EMBEDDINGS, body).status, range(12))
        wait_until(lambda: server.metric("memory_waiting") > 0)
        assert list(replies) == [200] * 12
    assert server.metric("peak_resident_bytes") < 112 << 20
    wait_until(lambda: server.metric("memory_requests_bytes") == 0)
