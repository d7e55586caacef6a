"""Tab in the real shells, and what a mistyped word is told."""

import os
import shlex
import subprocess

import pytest

SHELLS = {
    "bash": (["bash", "--norc", "-i"], 'eval "$(gemlet completion bash)"'),
    "zsh": (["zsh", "-f", "-i"], 'autoload compinit; compinit -D -u; eval "$(gemlet completion zsh)"'),
}
CASES = {
    "transc": "transcribe",
    "run --max-t": "run --max-tokens",
    "run --device cu": "run --device cuda",
    "run --device=cu": "run --device=cuda",
    "chat -m dem": "chat -m demo",
    "pull embedd": "pull embeddinggemma",
    "transcribe --format verb": "transcribe --format verbose_json",
    "transcribe --language en my": "transcribe --language en my talk.wav",
    "batch a -o my": "batch a -o my talk.wav",
    "run -m someone/tuned-GGUF:Q": "run -m someone/tuned-GGUF:Q4_0",
    "run --system my": "run --system my",
}


@pytest.fixture
def shell_home(gemlet, tmp_path, cache, monkeypatch):
    """Its gemlet completes as the real one does, but otherwise only shows its arguments."""
    (tmp_path / "bin").mkdir()
    real = shlex.quote(str(gemlet.path))
    (tmp_path / "bin/gemlet").write_text(
        f'#!/bin/sh\ncase $1 in __complete | completion) exec {real} "$@" ;; esac\necho "got [$*] end"\n'
    )
    (tmp_path / "bin/gemlet").chmod(0o755)
    (tmp_path / "my talk.wav").touch()
    repository = cache / "models--someone--tuned-GGUF"
    for path, text in {f"snapshots/{'a' * 40}/tuned-Q4_0.gguf": "GGUF", "refs/main": "a" * 40}.items():
        (repository / path).parent.mkdir(parents=True)
        (repository / path).write_text(text)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_values_models_and_files(shell_home, terminal, shell):
    command, setup = SHELLS[shell]
    with subprocess.Popen(command, **terminal.streams, start_new_session=True) as process:
        try:
            terminal.type(f"{setup}; PS1=$(echo ready)'>'\n")
            for typed, expected in CASES.items():
                terminal.read_until("ready>")
                terminal.type(f"gemlet {typed}\t\n")
                assert f"got [{expected}] end" in terminal.read_until("] end")
        finally:
            process.kill()


def test_fish_offers_the_same(shell_home):
    script = "gemlet completion fish | source; for line in $argv; complete -C $line; echo =====; end"
    lines = [f"gemlet {typed}" for typed in CASES]
    output = subprocess.check_output(["fish", "--no-config", "-c", script, "--", *lines], text=True)
    for (typed, expected), offers in zip(CASES.items(), output.split("=====\n"), strict=False):
        before, space, word = typed.rpartition(" ")
        [found] = [offer.partition("\t")[0] for offer in offers.splitlines()] or [word]
        assert before + space + found == expected


def test_every_flag_of_the_help_is_offered(gemlet):
    def offered(*words):
        return {line.partition("\t")[0] for line in gemlet("__complete", *words).stdout.splitlines()}

    commands = offered("")
    assert {"run", "serve", "batch"} <= commands
    for command in commands:
        listed = [line.split()[0] for line in gemlet(command, "--help").stdout.splitlines() if line.startswith("  -")]
        assert {flag for names in listed for flag in names.split(",")} - {"-h"} == offered(command, "-")


@pytest.mark.parametrize(
    ("line", "guess"),
    [
        ("rnu Hi", "run"),
        ("Chat", "chat"),
        ("server", "serve"),
        ("tokenise", "tokenize"),
        ("ls", "list"),
        ("version", "--version"),
        ("--verison", "--version"),
        ("run Hi --temp 0", "--temperature"),
        ("run Hi --max_tokens=5", "--max-tokens"),
        ("run Hi --top 5", "--top-k or --top-p"),
        ("run Hi -think", "--think"),
        ("serve --ctx-size 8192", "--context"),
        ("batch in.csv --ouput out.csv", "--output"),
        ("frobnicate", None),
        ("run Hi --frobnicate", None),
    ],
)
def test_a_mistyped_word_gets_a_suggestion(gemlet, line, guess):
    result = gemlet(*line.split())
    assert result.returncode == 2
    assert result.stderr.endswith(f"; did you mean {guess}?\n") if guess else "--help" in result.stderr
