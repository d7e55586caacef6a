"""`tokenize`, `trace`, `bench` and `inspect`, and what makes a call wrong."""

import json
import signal
import time

import numpy as np
import pytest
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from tools.fixtures.media import write_image

TEXT = "The  sky\r\n\n\tis <|turn>blue: é 🦙 "


@pytest.mark.parametrize("variant", [{}, {"gguf": "Q4_0"}], ids=["folder", "gguf"])
def test_tokenize_agrees_with_tokenizers_and_goes_back(gemlet, tiny, model, variant):
    flags = ["tokenize", "-m", tiny("edge", **variant)]
    ids = Tokenizer.from_file(str(model / "tokenizer.json")).encode(TEXT).ids
    assert gemlet.json(*flags, input=TEXT) == {"ids": ids}
    printed = gemlet(*flags, input=TEXT).stdout
    assert printed == ",".join(map(str, ids)) + "\n"
    assert gemlet(*flags, "--decode", input=printed).stdout == TEXT
    assert gemlet.json(*flags, "--decode", input=json.dumps(ids)) == {"text": TEXT}
    assert gemlet.json(*flags, input="") == {"ids": []}


@pytest.mark.parametrize("unit", ["a", " ", "\n", "the ", "<|tur", "é"])
def test_tokenize_gets_through_megabytes_with_no_break_in_them(gemlet, model, unit):
    text = unit * (2_000_000 // len(unit))  # Hours of work, were the time quadratic.
    ids = gemlet("tokenize", "-m", model, input=text).stdout
    assert gemlet("tokenize", "-m", model, "--decode", input=ids).stdout == text


@pytest.mark.parametrize("word", ["x", "-1", "1.5", "1024", "99999999999"])
def test_decode_refuses_what_is_no_token(gemlet, model, word):
    result = gemlet("tokenize", "-m", model, "--decode", input=f"2 {word}")
    assert (result.returncode, result.stdout, word in result.stderr) == (2, "", True), result.stderr


def test_trace_writes_the_logits_that_run_samples_from(gemlet, model, tmp_path):
    output = tmp_path / "la trace é.safetensors"
    flags = ["-m", model, "Hello there, world", "--system", "Be brief.", "--prefill-chunk", 7]
    result = gemlet("trace", *flags, "-o", output)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    trace, reply = load_file(output), gemlet.json("run", *flags, "--temperature", 0, "--max-tokens", 1)
    assert trace["ids"].tolist() == reply["prompt_ids"]
    assert (trace["logits"].dtype, trace["logits"].shape) == (np.float32, (len(reply["prompt_ids"]), 1024))
    assert [trace["logits"][-1].argmax()] == reply["ids"]
    assert list(tmp_path.iterdir()) == [output]


def test_a_trace_that_fails_or_is_stopped_leaves_the_old_file(gemlet, start, model, tmp_path):
    output = tmp_path / "trace"
    output.write_text("old")
    assert gemlet("trace", "-m", model, "--ids", "2,3,4,5", "--context", 2, "-o", output).returncode == 1

    process = start("trace", "-m", model, "--raw", "1" * 50_000, "--prefill-chunk", 1, "-o", output)
    while not any(tmp_path.glob("*.partial")):
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=60) == 1
    assert (list(tmp_path.iterdir()), output.read_text()) == ([output], "old")


@pytest.mark.parametrize("name", [".", "missing/trace"])
def test_trace_refuses_a_place_that_it_cannot_write(gemlet, model, tmp_path, name):
    result = gemlet("trace", "-m", model, "Hi", "-o", tmp_path / name)
    assert (result.returncode, f"cannot write {tmp_path / name}" in result.stderr) == (1, True), result.stderr


def test_bench(gemlet, model):
    flags = ["bench", "-m", model, "--prefill", 20, "--decode", 5, "--depth", 40, "--device", "cpu", "--threads", 1]
    stats = gemlet.json(*flags, "--kv", 16, "--draft", "off")
    assert (stats["device"], stats["prompt_tokens"], stats["generated_tokens"]) == ("cpu", 20, 5)
    assert all(stats[key] > 0 for key in ["prefill_tps", "decode_tps", "peak_rss_bytes", "kv_bytes"])
    assert gemlet(*flags).stdout.startswith("prompt 20 tokens")


def test_bench_names_a_routing_trace_that_is_missing(gemlet, tiny, tmp_path):
    result = gemlet("bench", "-m", tiny("moe"), "--routing-trace", tmp_path / "none.csv")
    assert (result.returncode, "none.csv" in result.stderr) == (1, True)


def test_inspect_describes_the_model_and_its_plan(gemlet, tiny):
    folder = tiny("moe")
    config = json.loads((folder / "config.json").read_text())["text_config"]
    flags = ["inspect", "-m", folder, "--device", "cpu", "--memory", "1G", "--context", 100, "--expert-slots", 40]
    report = gemlet.json(*flags)
    expected = {
        "container": "safetensors",
        "layers": config["num_hidden_layers"],
        "experts": config["num_experts"],
        "hidden_size": config["hidden_size"],
        "budget_bytes": 1 << 30,
        "context": 100,
        "expert_slots": 40,
    }
    assert {key: report[key] for key in expected} == expected
    assert 0 < sum(item["bytes"] for item in report["items"]) <= 1 << 30
    text = gemlet(*flags).stdout
    assert all(words in text for words in ["1.00 GiB (--memory)", "40 slots", *(x["name"] for x in report["items"])])


def test_inspect_gives_the_refusal_that_run_would(gemlet, model):
    flags = ["-m", model, "--device", "cpu", "--memory", "1M"]
    refusal = gemlet("run", "Hi", *flags)
    plain, as_json = gemlet("inspect", *flags), gemlet("inspect", *flags, "--json")
    assert (refusal.returncode, plain.returncode, as_json.returncode) == (1, 1, 1)
    assert "smallest budget" in plain.stdout
    assert refusal.stderr == plain.stderr == f"gemlet: {json.loads(as_json.stdout)['refusal']}\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "Commands"),
        ("ran", "'ran' is not a command"),
        ("run why so blue", "'so blue' was not expected; put the prompt in quotes"),
        ("run --temp 0 Hi", "there is no flag --temp; did"),
        ("-m demo run Hi", "flags go after its name"),
        ('run Hi --schema {"type":"string"}', "save the schema"),
        ("run Hi --image https://localhost/a.png", "download it"),
        ("run Hi --colour", "--colour"),
        ("run Hi --threads 0", "--threads"),
        ("run Hi --context 8kb", "such as 8192 or 8k"),
        ("run Hi --context 4194305k", "--context"),
        ("run Hi --context k", "--context"),
        ("run Hi --max-tokens 1e3", "--max-tokens"),
        ("run Hi --seed -1", "--seed"),
        ("run Hi --temperature nan", "--temperature"),
        ("run Hi --top-p 1.5", "--top-p"),
        ("run Hi --memory lots", "2G"),
        ("run Hi --device tpu", "auto|cpu|cuda|vulkan"),
        ("run Hi --image-size 480", "336x480"),
        ("run Hi --image-tokens 100", "70|140|280"),
        ("run Hi --raw --think", "--raw"),
        ("run Hi --ids 2", "--ids"),
        ("run --ids 2,x", "'x'"),
        ("run --ids ,", "--ids"),
        ("trace Hi --layers first", "--layers"),
        ("pull e2b e4b", "e4b"),
    ],
)
def test_a_wrong_call_exits_2_before_any_model_is_sought(gemlet, line, words):
    result = gemlet(*line.split())
    assert (result.returncode, result.stdout, words in result.stderr) == (2, "", True), result.stderr


@pytest.mark.parametrize(("given", "tokens"), [("8k", 8192), ("2K", 2048), ("8000", 8000)])
def test_a_context_may_be_given_in_k(gemlet, given, tokens):
    assert gemlet.json("inspect", "-m", "demo", "--context", given)["context"] == tokens


def test_a_picture_on_stdin_is_not_taken_for_text(gemlet, model, tmp_path):
    picture = write_image(tmp_path / "a.png", 48, 48).read_bytes()
    result = gemlet("run", "What is this?", "-m", model, "--max-tokens", 1, input=picture)
    assert (result.returncode, "--image" in result.stderr) == (2, True), result.stderr


def test_an_empty_schema_file_is_not_taken_for_no_schema(gemlet, model, tmp_path):
    (tmp_path / "schema.json").write_text("")
    result = gemlet("run", "Hi", "-m", model, "--max-tokens", 1, "--schema", tmp_path / "schema.json")
    assert (result.returncode, "schema.json is empty" in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("line", ["--help", "--version", "run --help", "rm -h"])
def test_help_goes_to_stdout(gemlet, line):
    result = gemlet(*line.split())
    assert (result.returncode, "gemlet" in result.stdout, result.stderr) == (0, True, "")
