import json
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
    assert all(command in result.stderr for command in ["/clear", "/think", "/system", "/exit", "/save", "/set"])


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


LINES = ["def f(x):\t# one", "\treturn x\t+ 1", "a\tb\té"]


@pytest.fixture
def typing(start, model, terminal, tmp_path):
    """`typing(keys, until)` types at the next prompt of a chat, and returns what is shown."""
    start("chat", "-m", model, *GREEDY, **terminal.streams, cwd=tmp_path)

    def type_keys(keys, until):
        terminal.read_until("\x1b[?2004h")  # It asks the terminal to mark pastes.
        terminal.read_until("> ")
        terminal.type(keys)
        return terminal.read_until(until)

    return type_keys


def saved(path):
    return [(message["role"], message["content"]) for message in json.loads(path.read_text())["messages"]]


@pytest.mark.parametrize("marks", [("\x1b[200~", "\x1b[201~"), ("", "")], ids=["bracketed", "plain"])
@pytest.mark.parametrize("ending", ["\r", "\n", "\r\n"], ids=["CR", "LF", "CRLF"])
def test_three_lines_with_tabs_are_pasted_as_one_message_unchanged(typing, once, tmp_path, marks, ending):
    shown = typing(ending.join(LINES).join(marks) + "\r", "peak memory")
    typing("/save talk.json\r", "Saved")
    text = "\n".join(LINES)
    expected = once(text)
    assert saved(tmp_path / "talk.json") == [("user", text), ("assistant", expected.stdout.removesuffix("\n"))]
    assert prompt_sizes(shown) == prompt_sizes(expected.stderr)


def test_a_paste_can_be_edited_and_is_never_obeyed(typing, tmp_path):
    typing("Read: \x1b[200~one\r\rtwo!\x1b[201~\x7f?\r", "peak memory")
    typing("\x1b[200~/exit\r/clear\x1b[201~\r", "peak memory")
    typing('"""\rone\r\ttwo\r"""\r', "peak memory")
    typing("/system \x1b[200~Be\rbrief.\x1b[201~\r", "are set")
    typing("/save talk.json\r", "Saved")
    messages = [text for role, text in saved(tmp_path / "talk.json") if role != "assistant"]
    assert messages == ["Be\nbrief.", "Read: one\n\ntwo?", "/exit\n/clear", "\none\n\ttwo"]


def test_tab_completes_commands_settings_and_paths(typing, terminal, tmp_path):
    (tmp_path / "my photos").mkdir()
    write_image(tmp_path / "my photos" / "café.png", 48, 48)
    write_image(tmp_path / "my photos" / "cafè.png", 48, 48)
    typing("/im\tm\t\t\t", "cafè.png  café.png")
    terminal.type("é\t\r")
    assert "my photos/café.png (" in terminal.read_until("goes with the next message")
    typing("/set temp\t0.5\r", "temperature is 0.5")


def test_a_saved_conversation_goes_on_as_if_it_had_never_stopped(chat, tmp_path):
    picture, path = write_image(tmp_path / "a.png"), tmp_path / "my talk.json"
    whole = chat(f"/system Be brief.\n/image {picture}\nHello\n/save {path}\nAgain\n", "--image-tokens", 70)
    picture.unlink()
    resumed = chat(f"/load '{path}'\nAgain\n/save\n", "--image-tokens", 70)
    assert (resumed.returncode, prompt_sizes(resumed.stderr)) == (0, prompt_sizes(whole.stderr)[1:])
    assert whole.stdout.endswith(resumed.stdout)
    assert [role for role, _ in saved(path)] == ["system", "user", "assistant", "user", "assistant"]
    assert path.stat().st_mode & 0o077 == 0


def test_neither_saving_nor_loading_loses_anything_unasked(chat, tmp_path):
    notes, talk = tmp_path / "notes", tmp_path / "talk"
    notes.write_text("my notes")
    result = chat(f"Hi\n/save {notes}\n/load {notes}\n/save {tmp_path}/no/talk\n/save {talk}\n/clear\n/save {talk}\n")
    assert [result.stderr.count(words) for words in ["--force", "not a saved", "cannot write"]] == [2, 1, 1]
    assert (result.returncode, notes.read_text(), len(saved(talk))) == (1, "my notes", 2)
    assert (chat(f"Hi\n/save --force {notes}\n").returncode, saved(notes)) == (0, saved(talk))
    result = chat(f"/save --force\n/save {talk} --force\n")
    assert ("/save needs the path" in result.stderr, saved(talk)) == (True, [])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes", "talk"]


def test_retry_replaces_the_answer_with_the_new_settings(chat, once, tmp_path):
    lines = [
        "/retry",
        "Hi",
        "/set temperature 2",
        "/set top_k 0",
        "/set seed 7",
        "/set top-p 5",
        "/set sed 1",
        "/retry",
    ]
    result = chat("\n".join([*lines, f"/save {tmp_path}/talk", "/set temperature", "/retry"]))
    greedy, sampled = once("Hi").stdout, once("Hi", "--temperature", 2, "--top-k", 0, "--seed", 8).stdout
    assert (result.stdout, greedy != sampled) == (greedy + sampled + greedy, True)
    assert saved(tmp_path / "talk") == [("user", "Hi"), ("assistant", sampled.removesuffix("\n"))]
    assert all(words in result.stderr for words in ["no message to answer", "from 0 to 1", "did you mean seed?"])


def test_trim_is_a_way_on_when_the_context_is_full(gemlet, tmp_path):
    words = [f"Repeat: {word}" for word in ["red apple", "green pear", "old plum", "ripe fig", "a sour green lime"]]
    lines = [*words, "/trim", f"/save {tmp_path}/talk", "x" * 200, "/trim", "Repeat: more"]
    result = gemlet("chat", "-m", "demo", "--context", 200, input="\n".join(lines))
    assert "/trim leaves out the oldest turns and sends the message again" in result.stderr
    assert ("no longer sees the first 6 of the 8" in result.stderr, "even alone" in result.stderr) == (True, True)
    assert result.stdout.splitlines() == [line.removeprefix("Repeat: ") for line in [*words, "Repeat: more"]]
    assert [text for role, text in saved(tmp_path / "talk") if role == "user"] == words
