"""The trained toy, from the command line to its answer."""

import json
import string
from pathlib import Path

import pytest

from tools.demo import design, exam
from tools.demo.transcript import encode

FOLDER = Path(__file__).resolve().parents[2] / "models" / "demo"


@pytest.fixture
def ask(gemlet):
    return lambda *arguments: gemlet.json("run", "-m", "demo", *arguments)


# Choosing among several tools is beyond the toy, as docs/demo.md says.
@pytest.mark.parametrize("task", [task for task in exam.TASKS if task != "choice"])
def test_nine_answers_in_ten_are_right(ask, tmp_path, task):
    replies = [(case, ask(*case.arguments())) for case in exam.make_cases(task, 20, tmp_path)]
    wrong = [(case, reply["text"]) for case, reply in replies if not case.is_answered_by(reply["ids"])]
    assert len(wrong) <= 2, wrong


@pytest.mark.slow
def test_answers_equal_those_of_transformers(ask, tmp_path):
    from tools.fixtures.reference import Reference

    reference = Reference(FOLDER)
    for task in exam.TASKS:
        for case in exam.make_cases(task, 3, tmp_path):
            assert exam.transformers_agrees(reference, case, ask(*case.arguments())), case


def test_a_reply_ends_with_its_turn(ask):
    reply = ask("Repeat: that is all")
    assert (reply["text"], reply["reasoning"], reply["finish_reason"]) == ("that is all", "", "stop")


def test_a_reply_ends_at_a_stop_string_or_a_length(ask):
    stopped, cut = ask("--stop", "two", "Repeat: one two three"), ask("--max-tokens", 5, "Repeat: one two three")
    assert (stopped["text"], stopped["finish_reason"]) == ("one ", "stop")
    assert (cut["text"], cut["finish_reason"]) == ("one t", "length")


def test_ignore_eos_writes_past_the_end_of_the_turn(ask):
    reply = ask("--ignore-eos", "--max-tokens", 30, "Repeat: short")
    assert (reply["ids"][:5], len(reply["ids"])) == (encode("short"), 30)


def test_reasoning_is_kept_apart_from_the_answer(gemlet, ask):
    reply = ask("--think", "Repeat: after some thought")
    assert (reply["reasoning"].strip(), reply["text"]) == ("I will repeat the text.", "after some thought")
    streamed = gemlet("run", "-m", "demo", "--think", "Repeat: after some thought")
    assert streamed.stdout == "after some thought\n"
    assert "I will repeat the text." in streamed.stderr


def test_a_picture_and_a_tone_are_told_in_one_message(ask, tmp_path):
    pictures, tones = exam.make_cases("picture", 3, tmp_path), exam.make_cases("tone", 3, tmp_path)
    for picture, tone in zip(pictures, tones, strict=True):
        reply = ask("--image", picture.image, "--audio", tone.wav, "What is this?")
        assert reply["text"] == f"{picture.reply} {tone.reply}"


def test_a_chat_recalls_a_word_from_beyond_the_window(gemlet):
    questions = ["Remember the word walnut.", "Why is the sky blue?", "Who are you?", "What was the word?"]
    assert len(exam.TOY_ANSWER) * 2 > design.WINDOW
    answers = gemlet("chat", "-m", "demo", input="\n".join(questions) + "\n").stdout.splitlines()
    assert [line for line in answers if line] == ["OK.", exam.TOY_ANSWER, exam.TOY_ANSWER, "The word is walnut."]


@pytest.mark.parametrize("task", ["repeat", "picture", "recall"])
def test_streamed_experts_give_the_same_answer(ask, tmp_path, task):
    (case,) = exam.make_cases(task, 1, tmp_path)
    streamed = ask("--expert-slots", 16, *case.arguments())
    assert case.is_answered_by(streamed["ids"])
    assert streamed["stats"]["expert_hit_rate"] < 1
    assert streamed["stats"]["disk_read_bytes"] > 0


def test_the_committed_files_are_those_that_the_script_writes():
    for name, content in design.settings_files().items():
        assert json.loads((FOLDER / name).read_bytes()) == content, name
    assert sum(file.stat().st_size for file in FOLDER.rglob("*") if file.is_file()) <= 8_000_000


def test_training_encodes_text_as_gemlet_does(ask):
    text = f"a{string.printable}é日本🦙"
    expected = encode(f"<bos><|turn>user\n{text}<turn|>\n<|turn>model\n")
    assert ask("--max-tokens", 1, text)["prompt_ids"] == expected
