import json
import os
import signal
from pathlib import Path

import pytest
from tokenizers import Tokenizer

GREEDY = ["--temperature", 0, "--max-tokens", 12, "--ignore-eos"]
ENDLESS = ["--ids", 2, "--seed", 1, "--max-tokens", 100_000, "--ignore-eos"]


@pytest.fixture
def prompt_of(gemlet, model):
    """The text that the model was given, as `tokenizers` spells it."""
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))

    def run(*arguments, **options):
        ids = gemlet.json("run", "-m", model, "--max-tokens", 1, *arguments, **options)["prompt_ids"]
        return tokenizer.decode(ids, skip_special_tokens=False)

    return run


@pytest.fixture
def saying(gemlet, model, copy):
    """`saying(piece, *flags)` is a model that starts its answer with that piece: two tokens swap their ids."""

    def make(piece, *flags):
        reply = gemlet.json("run", "-m", model, *flags)
        first = reply["ids"][0]
        folder = copy(model)
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        vocabulary = tokenizer["model"]["vocab"]
        assert not {first, vocabulary[piece]} & set(reply["prompt_ids"])
        displaced = next(text for text, index in vocabulary.items() if index == first)
        vocabulary[displaced], vocabulary[piece] = vocabulary[piece], first
        for added in tokenizer["added_tokens"]:
            added["id"] = vocabulary[added["content"]]
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        return folder

    return make


def test_the_answer_goes_to_stdout_and_the_statistics_to_stderr(gemlet, model):
    reply = gemlet.json("run", "-m", model, "Hello", *GREEDY)
    assert (len(reply["ids"]), reply["finish_reason"], reply["reasoning"]) == (12, "length", "")
    stats = reply["stats"]
    assert (stats["prompt_tokens"], stats["generated_tokens"]) == (len(reply["prompt_ids"]), 12)
    assert all(stats[key] > 0 for key in ["prefill_tps", "decode_tps", "peak_rss_bytes", "kv_bytes"])
    assert "expert_hit_rate" not in stats

    plain = gemlet("run", "-m", model, "Hello", *GREEDY)
    assert (plain.returncode, plain.stdout) == (0, reply["text"].removesuffix("\n") + "\n")
    assert "answer 12 tokens" in plain.stderr
    assert "peak memory" in plain.stderr
    assert "\x1b" not in plain.stderr


def test_streaming_experts_adds_its_statistics(gemlet, tiny):
    flags = ["run", "-m", tiny("moe"), "Hello", *GREEDY, "--device", "cpu", "--expert-slots", 40]
    stats = gemlet.json(*flags)["stats"]
    assert (stats["device"], stats["expert_slots"]) == ("cpu", 40)
    assert 0 <= stats["expert_hit_rate"] < 1
    assert 0 < stats["decode_read_bytes"] < stats["disk_read_bytes"]
    assert "hit rate" in gemlet(*flags).stderr


def test_the_kinds_of_prompt(prompt_of):
    assert prompt_of("Hi").startswith("<bos><|turn>user\nHi<turn|>\n<|turn>model\n")
    assert prompt_of("Hi", "--system", "Be brief.", "--think").startswith("<bos><|turn>system\n<|think|>\nBe brief.")
    assert prompt_of("--raw", "<|turn> é ") == "<bos><|turn> é "
    assert prompt_of("--ids", "[105, 2,106]", input="ignored") == "<|turn><bos><turn|>"


@pytest.mark.parametrize("prompt", ["[1, 2]", "chat", "- a list", ""])
def test_a_prompt_is_taken_as_it_is(prompt_of, prompt):
    assert prompt_of("--raw", prompt) == "<bos>" + prompt


def test_stdin_alone_or_before_the_prompt(prompt_of):
    assert prompt_of("--raw", input="\ufeffone\r\ntwo") == "<bos>one\r\ntwo"
    assert prompt_of("--raw", "-", input="text") == "<bos>text"
    assert prompt_of("--raw", "Sum up.", input="text\n") == "<bos>text\n\nSum up."
    assert prompt_of("--raw", "Sum up.", "--stdin", input="text") == "<bos>text\n\nSum up."


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [(b" \n", 2, "empty"), (b"a" * (17 << 20), 1, "16 MiB")],
    ids=["blank", "huge"],
)
def test_stdin_that_is_no_prompt(gemlet, model, text, status, words):
    result = gemlet("run", "-m", model, input=text)
    assert (result.returncode, words in result.stderr) == (status, True), result.stderr


def test_every_sampling_flag_has_its_effect(gemlet, model):
    def ids(*flags):
        return gemlet.json("run", "-m", model, "Hello", "--max-tokens", 40, "--ignore-eos", *flags)["ids"]

    greedy, hot = ids("--temperature", 0), ["--temperature", 5]
    assert ids(*hot, "--seed", 1) == ids(*hot, "--seed", 1) != ids(*hot, "--seed", 2) != greedy
    for narrowing in [["--top-k", 1], ["--top-p", 1e-6], ["--min-p", 1]]:
        assert ids(*hot, *narrowing) == greedy
    encouraged = ["--temperature", 0, "--repeat-penalty", 0.01]
    assert ids(*encouraged) != greedy
    assert ids(*encouraged, "--repeat-window", 0) == greedy


def test_stop_strings(gemlet, model):
    flags = ["run", "-m", model, "--seed", 1, "--max-tokens", 40]
    text = gemlet.json(*flags, "Hello")["text"]
    stop = next(letter for letter in reversed(text) if letter.isascii() and letter.isalpha())
    reply = gemlet.json(*flags, "--stop", stop, "--stop", "[never, said]", "Hello")
    assert (reply["text"], reply["finish_reason"]) == (text[: text.index(stop)], "stop")


def test_a_full_context_ends_the_answer_and_says_so(gemlet, model):
    result = gemlet("run", "-m", model, "--ids", "2,400", "--temperature", 0, "--context", 8)
    assert (result.returncode, "context of 8 tokens is full" in result.stderr) == (0, True), result.stderr


def test_the_model_cannot_send_escape_sequences_to_a_terminal(gemlet, start, saying, terminal):
    flags = ["--ids", "2,400", *GREEDY]
    folder = saying("<0x1B>", *flags)
    assert gemlet("run", "-m", folder, *flags).stdout.startswith("\x1b")
    assert start("run", "-m", folder, *flags, stdout=terminal.theirs).wait(timeout=60) == 0
    os.write(terminal.theirs, b"END")
    shown = terminal.read_until("END")
    assert (shown[0], "\x1b" in shown) == ("\ufffd", False)


def test_reasoning_goes_dimmed_to_stderr(gemlet, start, saying, terminal):
    flags = ["Hello", "--think", *GREEDY]
    folder = saying("<|channel>", *flags)
    reply = gemlet.json("run", "-m", folder, *flags)
    assert (bool(reply["reasoning"]), reply["text"]) == (True, "")
    plain = gemlet("run", "-m", folder, *flags)
    assert (plain.stdout, reply["reasoning"] in plain.stderr) == ("", True)
    start("run", "-m", folder, *flags, stderr=terminal.theirs)
    assert terminal.read_until("peak memory").startswith("\x1b[2m")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_a_message(start, model, number):
    process = start("run", "-m", model, *ENDLESS)
    assert process.stdout.read(1)
    process.send_signal(number)
    assert process.communicate(timeout=60)[1].endswith(b"gemlet: interrupted\n")
    assert process.returncode == 1


def test_a_closed_pipe_ends_it_quietly(start, model):
    process = start("run", "-m", model, *ENDLESS, "--device", "cpu")
    assert process.stdout.read(1)
    process.stdout.close()
    assert (process.wait(timeout=60), process.stderr.read()) == (0, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_a_failure(start, model):
    with Path("/dev/full").open("w") as full:
        process = start("run", "-m", model, "Hi", *GREEDY, stdout=full)
    assert (process.wait(timeout=60), b"cannot write to stdout" in process.stderr.read()) == (1, True)


@pytest.mark.parametrize(("family", "flags"), [("dense", []), ("moe", ["--expert-slots", 40])])
def test_a_file_that_shrinks_in_mid_run(start, tiny, copy, family, flags):
    folder = copy(tiny(family))
    process = start("run", "-m", folder, *ENDLESS, "--device", "cpu", *flags)
    assert process.stdout.read(1)
    os.truncate(folder / "model.safetensors", 0)
    message = process.communicate(timeout=60)[1].decode()
    assert (process.returncode, message.count("gemlet:")) == (1, 1), message
    assert all(words in message for words in [str(folder), "cut short", "download it again"])
