import re
import signal

import pytest

from tools.fixtures.media import write_image

GREEDY = ["--temperature", 0, "--max-tokens", 6, "--ignore-eos"]


def prompt_sizes(text):
    return [int(size) for size in re.findall(r"prompt (\d+) tokens", text)]


@pytest.fixture
def chat(gemlet, model):
    return lambda lines, *flags: gemlet("chat", "-m", model, *GREEDY, *flags, input=lines)


@pytest.fixture
def once(gemlet, model):
    """What `run` does with one message: the first turn of a chat must be the same."""
    return lambda *flags: gemlet("run", "-m", model, *GREEDY, *flags)


def test_it_remembers_until_told_to_forget(chat, once):
    result = chat("\ufeffHello\r\n\nHello\n/clear\nHello")
    first, second, third = prompt_sizes(result.stderr)
    assert (result.returncode, third) == (0, first)
    assert second > 2 * first
    answer = once("Hello").stdout
    assert result.stdout.startswith(answer)
    assert result.stdout.endswith(answer)


@pytest.mark.parametrize(
    ("lines", "chat_flags", "run_flags"),
    [
        ("/system Be brief.\n/think\nHi\n", [], ["Hi", "--system", "Be brief.", "--think"]),
        ("Hi\n", ["--system", "Be brief.", "--think"], ["Hi", "--system", "Be brief.", "--think"]),
        ("/system\n/think off\nHi\n/exit\nunread\n", ["--system", "Be brief.", "--think"], ["Hi"]),
        ('"""\n/clear\n\ntwo\n"""\n', [], ["/clear\n\ntwo"]),
        ("/etc/hosts is empty\n", [], ["/etc/hosts is empty"]),
    ],
)
def test_commands_and_messages(chat, once, lines, chat_flags, run_flags):
    result, expected = chat(lines, *chat_flags), once(*run_flags)
    assert (result.returncode, result.stdout) == (0, expected.stdout)
    assert prompt_sizes(result.stderr) == prompt_sizes(expected.stderr)


def test_help_names_every_command(chat):
    result = chat("/help\n")
    assert all(command in result.stderr for command in ["/clear", "/think", "/system", "/exit"])


@pytest.mark.parametrize(("line", "words"), [("word " * 200, "/clear"), ("/hepl", "/help")], ids=["context", "command"])
def test_it_survives_an_error_and_forgets_the_line(chat, once, line, words):
    result = chat(f"{line}\nHello\n", "--context", 64)
    assert (result.returncode, result.stdout, words in result.stderr) == (1, once("Hello").stdout, True)


@pytest.mark.parametrize(("tokens", "status"), [(2, 1), (40, 0)])
def test_an_answer_that_is_cut_off_under_a_schema_is_a_failure(gemlet, tmp_path, tokens, status):
    (tmp_path / "schema.json").write_text('{"const": [1, 2, 3, 4]}')
    result = gemlet("chat", "-m", "demo", "--schema", tmp_path / "schema.json", "--max-tokens", tokens, input="Hi\n")
    assert (result.returncode, "may not fit the schema" in result.stderr) == (status, status == 1), result.stderr


def test_a_turn_that_fails_keeps_its_attachments(chat, once, tmp_path):
    picture, flags = write_image(tmp_path / "a.png"), ["--image-tokens", 70, "--context", 160]
    result = chat(f"/image {picture}\n{'word ' * 200}\nHello\nAgain\n", *flags)
    expected = once("Hello", "--image", picture, *flags)
    first, second = prompt_sizes(result.stderr)
    assert ([first], "still goes with" in result.stderr) == (prompt_sizes(expected.stderr), True)
    assert second < first + 60  # A turn that succeeds uses them up.


def test_a_damaged_file_among_the_flags_is_refused_at_once(chat, tmp_path):
    (tmp_path / "a.png").write_text("no picture")
    result = chat("", "--image", tmp_path / "a.png")
    assert (result.returncode, "a.png" in result.stderr) == (1, True)


def test_a_terminal_has_editing_and_history(start, model, once, terminal, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    process = start("chat", "-m", model, *GREEDY, **terminal.streams)
    expected = prompt_sizes(once("héllo").stderr)
    up, left = "\x1b[A", "\x1b[D"
    for keys in [f"hélo{left}l\r", up + up + "\r"]:
        terminal.read_until("> ")
        terminal.type(keys)
        assert prompt_sizes(terminal.read_until("peak memory")) == expected
        terminal.read_until("> ")
        terminal.type("/clear\r")
        terminal.read_until("forgotten")
    terminal.read_until("> ")
    terminal.type("/exit\r")
    assert process.wait(timeout=60) == 0


def test_ctrl_c_stops_the_answer_alone(start, model, terminal):
    flags = ["--seed", 1, "--max-tokens", 100_000, "--ignore-eos"]
    process = start("chat", "-m", model, *flags, stdin=terminal.theirs, stderr=terminal.theirs)
    terminal.read_until("> ")
    terminal.type("Hello\r")
    assert process.stdout.read(1)
    process.send_signal(signal.SIGINT)
    terminal.read_until("Stopped.")
    terminal.read_until("> ")
    terminal.type("/exit\r")
    assert process.wait(timeout=60) == 0
