"""`gemlet batch`: its two kinds of input, its results, and resuming."""

import csv
import fcntl
import io
import json
import random
import resource
import shutil
import signal
import string

import pytest
from openai.types import Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from tests.server.running import wait_until

QUICK = ["--threads", 1, "--device", "cpu"]
TABLE = [
    ["id", "prompt", "note"],
    ["a", "Repeat: one", "é, è; ê"],
    ["b", 'say "x",\n\ty;z', ""],
    ["c", "Repeat: two", "-5"],
]


def request(name, text, **body):
    body = {"model": "any", "messages": [{"role": "user", "content": text}]} | body
    return {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body}


def write_lines(path, lines):
    path.write_text("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines))
    return path


def results(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def answer(result):
    return ChatCompletion.model_validate(result["response"]["body"]).choices[0].message.content


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def read_csv(path, **dialect):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, **dialect))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def batch(gemlet, out):
    return lambda path, *flags, model="demo", to=out, **options: gemlet(
        "batch", path, "-o", to, "-m", model, *QUICK, *flags, **options
    )


def test_500_rows_killed_twice_end_exactly_once_with_their_errors(batch, start, model, tmp_path, out):
    lines = [request(f"row {number}", f"Say {number}", max_tokens=2, temperature=0) for number in range(500)]
    bad = {
        3: (request("row 3", "Hi", temperature=9), "`temperature` must be from 0 to 2"),
        140: (request("row 140", "Hi", max_tokens=100_000, ignore_eos=True), "maximum context length is 256"),
        260: (request("row 260", "Hi") | {"url": "/v1/images/generations"}, "line 261: `url` must be one of"),
        380: ('{"custom_id": "row 380", "body": ', "line 381: the request is not valid JSON"),
        499: (request("row 0", "Hi"), 'line 500: line 1 has the id "row 0" too'),
    }
    source = write_lines(tmp_path / "in.jsonl", [bad.get(number, [line])[0] for number, line in enumerate(lines)])

    kept = []
    for enough in [100, 300]:
        process = start("batch", source, "-o", out, "-m", model, *QUICK)  # With this context, row 140 runs on and on.
        wait_until(lambda enough=enough: out.exists() and out.read_bytes().count(b"\n") >= enough)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        kept += [line for line in out.read_bytes().splitlines() if line.endswith(b'"error":null}')][:-1]
    result = batch(source, "--context", 256, model=model)
    assert (result.returncode, "495 of 500 rows" in result.stderr, "5 rows failed" in result.stderr) == (1, True, True)

    found = results(out)
    good = [each for each in found if each["error"] is None]
    assert sorted(each["custom_id"] for each in good) == sorted(f"row {n}" for n in range(500) if n not in bad)
    assert all(each["response"]["status_code"] == 200 and answer(each) is not None for each in good)
    assert set(kept) <= set(out.read_bytes().splitlines())  # A row that was run again would have another id.
    failed = {each["error"]["message"]: each for each in found if each["error"]}
    assert (len(found), len(failed)) == (500, 5)
    for number, (_, words) in bad.items():
        [each] = [each for message, each in failed.items() if words in message]
        assert each["custom_id"] == (None if number in (380, 499) else f"row {number}")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.jsonl"]


def test_each_row_gets_its_own_answer_in_its_own_dialect(batch, tmp_path, out):
    words = ["red apple", "green pear", "old plum", "ripe fig", "sour lime", "big melon", "wild berry", "dry date"]
    lines = [request(text, f"Repeat: {text}", stream=True) for text in words]
    lines += [
        {"custom_id": "response", "url": "/v1/responses", "body": {"input": "Repeat: a reply"}},
        {"custom_id": 7, "url": "/v1/completions", "body": {"prompt": "Once", "max_tokens": 3}},
    ]
    result = batch("-", "--parallel", 4, input="\n\n".join(map(json.dumps, lines)))
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    found = {each["custom_id"]: each for each in results(out)}
    assert [answer(found[text]) for text in words] == words
    assert Response.model_validate(found["response"]["response"]["body"]).output_text == "a reply"
    assert Completion.model_validate(found["7"]["response"]["body"]).usage.completion_tokens == 3


def test_embeddings(batch, gemlet, tiny_embedding, tmp_path, out):
    line = {"custom_id": "a", "method": "POST", "url": "/v1/embeddings", "body": {"input": "A cat"}}
    assert batch(write_lines(tmp_path / "in.jsonl", [line]), model=tiny_embedding).returncode == 0
    [vector] = CreateEmbeddingResponse.model_validate(results(out)[0]["response"]["body"]).data
    assert [vector.embedding] == gemlet.json("embed", "A cat", "-m", tiny_embedding, *QUICK)["embeddings"]


SAVED_BY = {
    "Excel": as_csv(TABLE).encode("utf-8-sig"),
    "Excel in Germany": as_csv(TABLE, delimiter=";").encode("utf-8-sig"),
    "Excel as Unicode text": as_csv(TABLE, delimiter="\t").encode("utf-16"),
    "an old Mac": as_csv(TABLE, lineterminator="\r", quoting=csv.QUOTE_ALL).encode(),
    "a program that converts every line ending": as_csv(TABLE, lineterminator="\n").replace("\n", "\r\n").encode(),
    "a tidy person": as_csv(
        [["My questions", "", "", ""], [""] * 4, ["ID", " Prompt ", "Note", ""], *TABLE[1:], [""] * 4]
    ).encode(),
}


def test_a_csv_as_spreadsheets_save_it_gives_the_same_rows(batch, tmp_path, out):
    """A row's id is a hash of its request, so the answers to the plain file count as done only for the same rows."""
    source = tmp_path / "in.csv"
    source.write_text(as_csv(TABLE, lineterminator="\n"))
    assert batch(source, "--max-tokens", 8).returncode == 0
    first = out.read_bytes()
    found = {each["custom_id"]: each for each in results(out)}
    assert (answer(found["a"]), answer(found["c"])) == ("one", "two")
    sizes = {name: each["response"]["body"]["usage"]["prompt_tokens"] for name, each in found.items()}
    assert sizes["b"] - sizes["a"] == len(TABLE[2][1]) - len(TABLE[1][1])  # The toy has a token for each character.

    for saved_by, content in SAVED_BY.items():
        source.write_bytes(content)
        result = batch(source, "--max-tokens", 8)
        assert (result.returncode, "answers to 3 of 3 rows" in result.stderr) == (0, True), (saved_by, result.stderr)
        assert out.read_bytes() == first


@pytest.mark.parametrize("seed", range(3))
def test_any_table_comes_back_whole_however_its_results_are_cut_off(batch, model, tmp_path, seed):
    rng, delimiter = random.Random(seed), ",;\t"[seed]
    cell = lambda: "a" + "".join(rng.choices(string.ascii_letters + ',;\t"\n é🦙' * 3, k=rng.randrange(12))) + "z"  # noqa: E731
    rows = [{"before": cell(), "prompt": cell(), "after": cell()} for _ in range(12)]
    source, out = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text(as_csv([rows[0], *(row.values() for row in rows)], delimiter=delimiter), newline="")
    for _ in range(3):
        assert batch(source, "--max-tokens", 3, "--seed", 1, model=model, to=out).returncode == 0
        found = sorted(read_csv(out, delimiter=delimiter), key=lambda row: int(row["row"]))
        assert [{name: row[name] for name in rows[0]} for row in found] == rows
        whole = out.read_bytes()
        out.write_bytes(whole[: rng.randrange(whole.index(b"\n") + 1, len(whole))])


def test_a_csv_of_results_keeps_text_as_text_and_a_mended_row_is_run(batch, tmp_path):
    source, out = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("question,price\nRepeat: one,=1+1\n,-2.5\nRepeat: a, b,3\n")
    assert batch(source, "--column", "question", to=out).returncode == 1
    first, second, third = sorted(read_csv(out), key=lambda row: row["row"])
    assert (first["response"], first["finish_reason"], first["price"], second["price"]) == (
        "one",
        "stop",
        "'=1+1",
        "-2.5",
    )
    assert (second["error"], "has 3 cells" in third["error"]) == ("line 3: the prompt is empty", True)

    source.write_text("question,price\nRepeat: one,=1+1\nRepeat: two,-2.5\nRepeat: three,3\n")
    assert batch(source, "--column", "question", to=out).returncode == 0
    assert sorted(row["response"] for row in read_csv(out)) == ["one", "three", "two"]


def test_flags_and_a_system_column_reach_the_model(batch, gemlet, model, tmp_path, out):
    (tmp_path / "in.csv").write_text("prompt,system\nHello,\nHello,Be long.\n")
    flags = ["--think", "--max-tokens", 8, "--seed", 5, "--temperature", 1.5, "--top-k", 20, "--ignore-eos"]
    assert batch(tmp_path / "in.csv", *flags, "--system", "Be brief.", "--parallel", 1, model=model).returncode == 0
    found = {each["custom_id"]: answer(each) for each in results(out)}
    for name, system in [("row-1", "Be brief."), ("row-2", "Be long.")]:
        assert found[name] == gemlet.json("run", "Hello", "-m", model, *QUICK, *flags, "--system", system)["text"]


def test_a_single_column_keeps_its_commas(batch, tmp_path):
    (tmp_path / "in.csv").write_text("prompt\nHello, you; there\n")
    assert batch(tmp_path / "in.csv", "--max-tokens", 1, to=tmp_path / "out.csv").returncode == 0
    assert [row["prompt"] for row in read_csv(tmp_path / "out.csv")] == ["Hello, you; there"]


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_quotation_mark_inside_a_bare_cell_is_text(batch, tmp_path, delimiter):
    """People type it so, and Google Sheets writes TSV so."""
    source, out = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text('prompt|size\nSay "hi"|27"\n"Say|""ho"""|5\' 3" or 6""\n'.replace("|", delimiter))
    assert batch(source, "--max-tokens", 1, to=out).returncode == 0
    found = sorted(read_csv(out, delimiter=delimiter), key=lambda row: row["row"])
    assert [{name: row[name] for name in ["prompt", "size"]} for row in found] == read_csv(source, delimiter=delimiter)


def test_resuming_spares_other_files_and_never_mixes_columns(batch, tmp_path):
    source, out, mine = tmp_path / "in.csv", tmp_path / "out.csv", tmp_path / "out.csv.partial"
    mine.write_text("mine")
    source.write_text("id,prompt\na,Repeat: a\nb,\n")
    assert batch(source, to=out).returncode == 1
    before = out.read_bytes()

    source.write_text("prompt,id\nRepeat: a,a\nRepeat: b,b\n")
    assert ("the same columns" in batch(source, to=out).stderr, out.read_bytes()) == (True, before)
    source.write_text("id,prompt\na,Repeat: a\nb,Repeat: b\n")
    assert batch(source, to=out).returncode == 0
    assert ([row["response"] for row in read_csv(out)], mine.read_text()) == (["a", "b"], "mine")


@pytest.mark.parametrize(
    ("name", "content", "flags", "words"),
    [
        ("in.csv", b"kind,text\nprompt,Hi\nother,Ho\n", [], "no column named 'prompt'"),
        ("in.csv", b"prompt,prompt\na,b\n", [], "two columns"),
        ("in.csv", b'prompt\nfine\n"open\nmore\n', [], "line 3 of"),
        ("in.csv", b'prompt\n"Hi" he said\n"Bye"\n', [], "line 2 of"),
        ("in.csv", "prompt\ncafé\n".encode("cp1252"), [], "save it as UTF-8"),
        ("in.csv", b"prompt\n", [], "has no rows"),
        ("in.xlsx", b"PK\3\4\0", [], "workbook"),
        ("in.jsonl", b'{"prompt": "Hi"}\n', [], "`custom_id` is missing"),
        ("in.json", b"[\n{}\n]", [], "one request on each line"),
        ("in.jsonl", b"{}\n", ["--temperature", 0], "for a CSV file"),
        ("in.jsonl", b"x" * (2 << 20), ["--memory", "8M"], "longer than the limit of 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_before_any_model_is_sought(batch, tmp_path, name, content, flags, words):
    (tmp_path / name).write_bytes(content)
    result = batch(tmp_path / name, *flags, model="e2b")
    assert (result.returncode != 0, words in result.stderr) == (True, True), result.stderr
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_it_never_changes_a_file_that_is_not_this_batchs(batch, model, tmp_path, out):
    source = write_lines(tmp_path / "in.jsonl", [request("a", "Repeat: a"), request("b", "Repeat: b")])
    changed = write_lines(tmp_path / "changed.jsonl", [request("a", "Repeat: a"), request("b", "Repeat: c")])
    assert batch(source).returncode == 0
    done = out.read_text()
    for content, path, options in [
        (done, changed, {}),
        (done, source, {"model": model}),
        (done + "a note", source, {}),
        ("a note", source, {}),
        (source.read_text(), source, {}),
    ]:
        out.write_text(content)
        result = batch(path, **options)
        assert (result.returncode, "cannot resume" in result.stderr, out.read_text()) == (1, True, content)
    assert "the input itself" in batch(source, to=source).stderr
    with out.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "another batch" in batch(source).stderr


def test_a_full_disk_costs_only_the_row_that_did_not_fit(batch, tmp_path, out):
    source = write_lines(tmp_path / "in.jsonl", [request(str(n), "Repeat: a") for n in range(12)])
    result = batch(source, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)))
    assert (result.returncode, "cannot write" in result.stderr, out.stat().st_size) == (1, True, 4000)
    whole_lines = out.read_bytes().rpartition(b"\n")[0]
    assert batch(source).returncode == 0
    assert out.read_bytes().startswith(whole_lines)
    assert sorted(int(each["custom_id"]) for each in results(out)) == list(range(12))


def test_a_terminal_shows_progress_and_ctrl_c_leaves_no_half_answer(start, model, terminal, tmp_path, out):
    lines = [request(str(n), "Hi", max_tokens=50, ignore_eos=True) for n in range(3000)]
    source = write_lines(tmp_path / "in.jsonl", lines)
    process = start("batch", source, "-o", out, "-m", model, *QUICK, stderr=terminal.theirs)
    terminal.read_until("of 3000 rows, ")
    process.send_signal(signal.SIGINT)
    shown = terminal.read_until("the same command goes on")
    assert (process.wait(timeout=60), f"with {len(results(out))} of 3000 rows done" in shown) == (1, True)
    assert {each["response"]["body"]["usage"]["completion_tokens"] for each in results(out)} == {50}


def test_another_model_with_the_same_last_name_does_not_resume(gemlet, pytestconfig, tmp_path, out):
    source = write_lines(tmp_path / "in.jsonl", [request("a", "Repeat: one")])
    first, second = (shutil.copytree(pytestconfig.rootpath / "models/demo", tmp_path / run / "final") for run in "ab")
    assert gemlet("batch", source, "-o", out, "-m", first, *QUICK).returncode == 0
    assert gemlet("batch", source, "-o", out, "-m", "a/final", *QUICK, cwd=tmp_path).returncode == 0
    assert "another model" in gemlet("batch", source, "-o", out, "-m", second, *QUICK).stderr
    assert len(results(out)) == 1
