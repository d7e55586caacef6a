"""gemlet embed: what becomes an input, and what is printed. The model's own arithmetic is tested in tests/model."""

import json
import random
import signal
import subprocess

import numpy as np
import pytest

from tools.fixtures.media import write_image, write_wav

QUERY = "What does an assignment do?"
TEXTS = ["An assignment binds a name to a value.", "[a,b]", "Größe 🙂", "{}", "-5 degrees", "run", " in spaces "]


@pytest.fixture
def flags(tiny_embedding):
    return ["-m", tiny_embedding, "--device", "cpu", "--threads", 1]


@pytest.fixture
def embed(gemlet, flags):
    return lambda *arguments, **options: gemlet("embed", *flags, *arguments, **options)


@pytest.fixture
def expected(reference, tiny_embedding):
    return reference(tiny_embedding)


def vectors(result):
    assert result.returncode == 0, result.stderr
    return np.array([json.loads(line) for line in result.stdout.splitlines()])


def assert_same(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert (np.asarray(actual) * expected).sum(-1) == pytest.approx(1, abs=1e-3)


def test_each_argument_is_one_vector(embed, expected):
    assert_same(vectors(embed("--", *TEXTS)), expected.embed(TEXTS))
    assert_same(vectors(embed(*TEXTS[:2], "--context", 512, "--", *TEXTS[2:])), expected.embed(TEXTS))


def test_json_with_a_task_and_fewer_dimensions(embed, expected):
    printed = json.loads(embed(QUERY, "--task", "query", "--dimensions", 64, "--json").stdout)
    assert_same(printed["embeddings"], expected.embed([QUERY], "query", 64))
    assert printed["tokens"] == [printed["total_tokens"]] == [len(expected.ids(QUERY, "query"))]


def test_stdin_is_the_text_only_if_it_is_asked_for(embed, expected):
    wanted = expected.embed(["one\n\ntwo", QUERY])
    for piped in ["one\n\ntwo", "one\n\ntwo\n", "\ufeffone\n\ntwo\r\n"]:
        assert_same(vectors(embed(input=piped)), wanted[:1])
    assert_same(vectors(embed("-", QUERY, input="one\n\ntwo")), wanted)
    assert_same(vectors(embed(QUERY, input="the rest of a loop's input")), wanted[1:])


def test_media_go_before_the_text_or_stand_alone(embed, expected, tmp_path):
    image, sound = write_image(tmp_path / "a.png"), write_wav(tmp_path / "a.wav", seconds=0.5)
    wanted = expected.embed([image, [sound, image, QUERY]])
    assert_same(vectors(embed("--image", image, input="not a caption")), wanted[:1])
    assert_same(vectors(embed(QUERY, "--audio", sound, "--image", image)), wanted[1:])


def test_lines_stay_aligned_across_many_batches(embed, expected):
    choices = [*TEXTS, ""]
    rng = random.Random(0)
    picks = rng.choices(range(len(choices)), k=1100)
    piped = "".join(choices[pick] + rng.choice(["\n", "\r\n"]) for pick in picks) + TEXTS[0]
    wanted = expected.embed(choices)[[*picks, 0]]
    assert_same(vectors(embed("--lines", input=piped)), wanted)

    printed = json.loads(embed("--lines", "--json", input="\n".join(choices) + "\n").stdout)
    assert_same(printed["embeddings"], expected.embed(choices))
    assert printed["tokens"] == [len(expected.ids(text)) for text in choices]
    assert json.loads(embed("--lines", "--json").stdout) == {"embeddings": [], "tokens": [], "total_tokens": 0}


def test_a_line_gets_its_vector_before_the_next_is_written_and_ctrl_c_ends_the_wait(start, flags, expected):
    process = start("embed", *flags, "--lines", stdin=subprocess.PIPE)
    for text, wanted in zip(TEXTS, expected.embed(TEXTS), strict=True):
        process.stdin.write(text.encode() + b"\n")
        process.stdin.flush()
        assert_same(json.loads(process.stdout.readline()), wanted)
    process.send_signal(signal.SIGINT)
    assert (process.wait(timeout=60), process.stderr.read()) == (1, b"gemlet: interrupted\n")


def test_a_line_that_is_too_long_is_named_and_never_cut(embed):
    result = embed("--lines", "--context", 64, input="a\n" * 514 + "1" * 100 + "\nb\n")
    assert (result.returncode, len(result.stdout.splitlines())) == (1, 514)
    assert "line 515: the input has 102 tokens" in result.stderr


def test_ranking_is_by_the_cosine_of_query_and_document(embed, expected):
    scores = expected.embed(TEXTS, "document") @ expected.embed([QUERY], "query")[0]
    results = json.loads(embed("--json", "--rank", QUERY, "--", *TEXTS).stdout)["results"]
    assert sorted((each["index"], each["text"]) for each in results) == list(enumerate(TEXTS))
    assert [each["score"] for each in results] == pytest.approx(np.sort(scores)[::-1], abs=0.01)
    assert [each["score"] for each in results] == pytest.approx(scores[[each["index"] for each in results]], abs=0.01)

    rows = [
        line.split("\t") for line in embed("--rank", QUERY, "--lines", input="\n\n".join(TEXTS)).stdout.splitlines()
    ]
    assert [text for _, text in rows] == [each["text"] for each in results]
    assert [float(score) for score, _ in rows] == pytest.approx([each["score"] for each in results], abs=0.002)


def test_a_picture_can_be_the_query_and_then_has_no_prompt(embed, tmp_path):
    image = write_image(tmp_path / "a.png")
    query = vectors(embed("--image", image))[0]
    documents = vectors(embed("--task", "document", "--", *TEXTS))
    results = json.loads(embed("--json", "--rank", "", "--image", image, "--", *TEXTS).stdout)["results"]
    assert [each["score"] for each in results] == pytest.approx(np.sort(documents @ query)[::-1], abs=1e-5)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "the text is empty"),
        ("- -", "only once"),
        ("a --lines", "--lines"),
        ("a --colour", "there is no flag --colour"),
        ("a --dimensions 0", "--dimensions"),
        ("a b --image IMAGE", "put a text in quotes"),
        ("--lines --image IMAGE", "text alone"),
        ("--rank a", "--lines"),
    ],
)
def test_a_wrong_call_exits_2_before_any_model_is_sought(gemlet, line, words, tmp_path):
    image = write_image(tmp_path / "a.png", 48, 48)
    result = gemlet("embed", *(image if word == "IMAGE" else word for word in line.split()))
    assert (result.returncode, result.stdout, words in result.stderr) == (2, "", True), result.stderr


def test_what_the_model_cannot_do_is_explained(embed, gemlet, model, tmp_path):
    picture = write_image(tmp_path / "a.png", 48, 48).read_bytes()
    for result, words in [
        (embed("a", "--task", "search", "--json"), "document, query"),
        (embed("a", "--dimensions", 193), "192"),
        (embed(input=picture), "--image"),
        (gemlet("embed", "a", "-m", model), "embeddinggemma"),
    ]:
        assert (result.returncode, result.stdout, words in result.stderr) == (2, "", True), result.stderr


@pytest.mark.parametrize("line", ["run Hi", "run --raw Hi", "chat", "bench", "bench --profile", "eval", "eval --raw"])
def test_the_commands_that_need_a_chat_model_name_one(gemlet, flags, line):
    result = gemlet(*line.split(), *flags, input="Some text.")
    assert (result.returncode, result.stdout, "such as e2b" in result.stderr) == (2, "", True), result.stderr


def test_the_default_model_is_its_own(gemlet):
    for command, model in [("embed", "embeddinggemma"), ("serve", "e2b")]:
        words = gemlet(command, "--help").stdout.split()  # Newer versions of CLI11 wrap the lines.
        assert f"(default {model})" in " ".join(words)


def test_the_lines_before_a_bad_one_keep_their_vectors(embed):
    result = embed("--lines", "--json", input=b"a\nb\ncaf\xe9\nd\n")
    printed = json.loads(result.stdout)
    assert (result.returncode, len(printed["embeddings"])) == (1, 2)
    assert "line 3 of stdin is not UTF-8" in printed["error"]


@pytest.mark.parametrize("text", ["a\r\nb\r\n", "a\rb\r", "\ufeffa\nb", "a\r\nb\r\n".encode("utf-16")])
def test_line_ends_and_a_byte_order_mark_change_nothing(embed, text):
    assert embed("--lines", input=text).stdout == embed("a", "b").stdout != ""
