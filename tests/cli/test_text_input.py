"""Text as people have it: in slow pipes, in other encodings, with other line endings, and mixed up with names."""

import json
import random
import subprocess

import pytest

from tools.fixtures.media import write_image

TEXT = "Größe: 日本 🦙\n\nline three\n"
MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
RUN = ["run", "-m", "demo", "--max-tokens", 1]


def saved(text, encoding, ending="\r\n"):
    return ("\ufeff" + text.replace("\n", ending)).encode(encoding)


@pytest.fixture
def ids(gemlet):
    return lambda *arguments, **options: gemlet.json(*RUN, *arguments, **options)["prompt_ids"]


@pytest.mark.parametrize("head", [b"", b"the first "], ids=["silent", "begun"])
def test_a_slow_pipe_is_waited_for_with_a_note(start, ids, head):
    process = start(*RUN, "--json", "Sum up.", stdin=subprocess.PIPE)
    process.stdin.write(head)
    process.stdin.flush()
    assert b"--no-stdin" in process.stderr.readline()
    reply = json.loads(process.communicate(b"report", timeout=60)[0])
    assert reply["prompt_ids"] == ids(f"{head.decode()}report\n\nSum up.")


def test_no_stdin_neither_waits_nor_reads(gemlet, start, ids):
    assert start(*RUN, "Hi", "--no-stdin", stdin=subprocess.PIPE).wait(timeout=60) == 0
    assert ids("Hi", "--no-stdin", input="unread") == ids("Hi")
    assert gemlet(*RUN, "-", "--no-stdin", input="unread").returncode == 2


@pytest.mark.parametrize("encoding", MARKED)
def test_files_and_pipes_with_a_mark_and_crlf_equal_clean_ones(gemlet, model, copy, tmp_path, encoding):
    def results(save):
        folder = copy(model, save.__name__)
        for file in folder.glob("*.json"):
            file.write_bytes(save(file.read_text()))
        files = {"schema": '{\n"const": "é🦙"\n}', "kv": '[\n{"layer_idx": 0, "bits": 4}\n]', "text": TEXT}
        for name, text in files.items():
            (tmp_path / name).write_bytes(save(text))
        flags = ["-m", folder, "--kv", tmp_path / "kv"]
        reply = gemlet.json("run", *flags, "--schema", tmp_path / "schema", "--seed", 1, input=save(TEXT))
        chat = gemlet("chat", *flags, "--seed", 1, "--max-tokens", 3, input=save(TEXT))
        assert (json.loads(reply["text"]), chat.returncode) == ("é🦙", 0)
        return reply["prompt_ids"], chat.stdout, gemlet.json("eval", *flags, tmp_path / "text")

    def as_windows_does(text):
        return saved(text, encoding)

    assert results(as_windows_does) == results(str.encode)


def test_a_schema_or_a_text_may_be_a_pipe_of_limited_size(gemlet, tmp_path):
    reply = gemlet.json("run", "-m", "demo", "Hi", "--schema", "/dev/stdin", input=saved('{"const": 7}', "utf-16-le"))
    assert reply["text"] == "7"
    assert gemlet.json("eval", "-m", "demo", "/dev/stdin", input=TEXT) == gemlet.json("eval", "-m", "demo", input=TEXT)
    for path, words in [("/dev/zero", "too large"), (tmp_path, "directory"), (tmp_path / "absent", "No such file")]:
        result = gemlet(*RUN, "Hi", "--schema", path)
        assert (result.returncode, words in result.stderr) == (1, True), result.stderr


def test_arguments_and_other_line_endings(ids):
    clean = ids(TEXT, "--system", "a\nb")
    for ending in ["\r\n", "\r", "\r\r\n"]:
        text, system = TEXT.replace("\n", ending), f"\ufeffa{ending}b"
        assert ids(text, "--system", system) == ids("--system", system, input=text) == clean


def test_raw_and_tokenize_are_exact_in_any_encoding_and_any_pieces(gemlet, ids):
    rng = random.Random(0)
    for encoding in MARKED:  # Long enough to be read in several pieces, which then end inside characters.
        text = "+/v8" + "".join(rng.choices("a\r\n\0é日🦙\ufeff", k=50_000))
        tokens = gemlet("tokenize", "-m", "demo", input=saved(text, encoding, "\n")).stdout
        assert gemlet("tokenize", "-m", "demo", "--decode", input=saved(tokens, encoding)).stdout == text
    for text in ["a\r\nb\r", "+/v8 is the mark of UTF-7"]:
        expected = gemlet.json("tokenize", "-m", "demo", input="\ufeff" + text)["ids"]
        assert ids("--raw", text)[1:] == ids("--raw", input=text)[1:] == expected


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("tea\ncafé\n".encode("latin-1"), "line 2 of {} is not UTF-8"),
        ("tea\né".encode()[:-1], "line 2 of {} is not UTF-8"),
        ("tea\n🦙".encode("utf-16")[:-2], "line 2 of {} is not UTF-16"),
        ("tea\n".encode("utf-16-le"), "line 1 of {} holds a NUL byte"),
    ],
    ids=["latin-1", "cut", "cut-utf-16", "no-mark"],
)
def test_other_bytes_are_refused_for_their_encoding(gemlet, model, copy, tmp_path, data, words):
    def assert_refused(source, *arguments):
        result = gemlet(*arguments, input=data if source == "stdin" else "")
        assert result.returncode == (2 if source == "stdin" and "NUL" in words else 1), arguments
        assert words.format(source) in result.stderr and "encoding" in result.stderr, result.stderr

    for command in [RUN, [*RUN, "Hi"], ["eval", "-m", "demo"], ["chat", *RUN[1:]], ["embed"]]:
        assert_refused("stdin", *command)
    if b"\0" not in data:
        assert_refused("stdin", "tokenize", "-m", "demo")
    (file := tmp_path / "file").write_bytes(data)
    for command in [[*RUN, "Hi", "--schema"], [*RUN, "Hi", "--kv"], ["eval", "-m", "demo"]]:
        assert_refused(file, *command, file)
    for name in ["config.json", "tokenizer.json"]:
        (file := copy(model, f"{name} is bad") / name).write_bytes(data)
        assert_refused(file, "run", "-m", file.parent, "Hi")


# The second is what a shell leaves of "$(cat FILE)" for UTF-16, which would decode to other characters.
@pytest.mark.parametrize("text", ["caf\udce9", "\udcff\udcfeHi"], ids=["latin-1", "utf-16"])
def test_arguments_that_are_not_utf8(gemlet, text):
    flags = [RUN, [*RUN, "--raw"], [*RUN, "Hi", "--system"], [*RUN, "Hi", "--stop"], ["chat", "--system"]]
    for command in [*flags, ["eval", "--prompt"], ["embed"], ["embed", "a", "--rank"], ["serve", "--api-key"]]:
        result = gemlet(*command, text, input="a")
        assert (result.returncode, "is not UTF-8" in result.stderr) == (1, True), (command, result.stderr)


@pytest.fixture
def folder(tmp_path):
    for name in ["a.png", "b.png", "my photo.png"]:
        write_image(tmp_path / name)
    for name in ["notes.txt", "hello"]:
        (tmp_path / name).write_text("text")
    return tmp_path


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (["run", "--image", "a.png", "b.png"], "--image b.png"),
        (["run", "--image", "a.png", "b.png", "Compare them"], "--image b.png"),
        (["run", "Describe this", "my photo.png"], "--image my photo.png"),
        (["run", "--image", "a.png", "absent.wav"], "--audio absent.wav"),
        (["run", "notes.txt"], "< notes.txt"),
        (["run", "Hi", "--system", "notes.txt"], "$(cat notes.txt)"),
        (["run", "/dev/fd/0"], "on stdin"),  # A pipe, as <(COMMAND) is.
        (["run", "Hi", "--system", "/dev/fd/0"], "$(cat /dev/fd/0)"),
        (["embed", "--image", "a.png", "b.png"], "--image b.png"),
        (["embed", "a text", "notes.txt"], "< notes.txt"),
        (["run", "gemma4:e4b"], "-m gemma4:e4b"),
        (["run", "gemma4:26b", "Why is the sky blue?"], "-m gemma4:26b"),
        (["run", "e4b"], "-m e4b"),
        (["run", "unsloth/gemma-4-E4B-it-GGUF:Q4_K_M"], "-m unsloth/gemma-4-E4B-it-GGUF:Q4_K_M"),
        (["run", "models/tuned.gguf", "Hi"], "-m models/tuned.gguf"),
        (["chat", "gemma4"], "-m gemma4"),
        (["run", "gemma3:4b"], "out of e2b"),
        (["serve", "demo"], "-m demo"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_name_in_place_of_a_text_gets_advice(gemlet, folder, line, advice):
    result = gemlet(*line, cwd=folder)
    assert (result.returncode, advice in result.stderr) == (2, True), result.stderr


def test_the_advice_for_one_of_ollamas_names_can_be_followed(gemlet):
    flag = gemlet("run", "gemma4:e4b").stderr.partition("choose it with ")[2].partition(". ")[0]
    assert "google/gemma-4-E4B-it-qat-q4_0-gguf" in gemlet("run", *flag.split(), "Hi").stderr  # The hub is off.


def test_ordinary_prompts_are_not_taken_for_names(gemlet, folder):
    ordinary = ["hello", "demo", "12b", "Gemma", "gemma4?", "What is gemma4:e4b", "Is a.png a PNG", "and/or", "Node.js"]
    for line in [
        *([text] for text in [*ordinary, "12:30", ".", "x" * 300, "absent.png", "gemma3", "https://a.example/gemma4"]),
        ["--", "a.png"],
        ["--", "gemma4:e4b"],
    ]:
        result = gemlet(*RUN, "--raw", "--json", *line, cwd=folder)
        assert result.returncode == 0, result.stderr
        assert (
            json.loads(result.stdout)["prompt_ids"][1:] == gemlet.json("tokenize", "-m", "demo", input=line[-1])["ids"]
        )
