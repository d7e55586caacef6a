"""What a server that runs all day needs: defaults for requests, a config file, and times in the log."""

import configparser
import re
import shlex
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.server.running import CHAT, HELLO, THINKS, Server, likeliest

PACKAGING = Path(__file__).parents[2] / "cmake/debian"
SYSTEM = "Sei kurz. Größe 🙂"
SETTINGS = f'''# Saved on Windows.
model = "models/edge"
port = 1  # The command line wins.
context = 8192
system = """
{SYSTEM}"""
think = true
temperature = 1.7
top_k = 20
max-tokens = 5
allow-host = ["a.example", "b.example"]
no-api-key = true

[add]
"z.1" = "demo"
a = "~/edge"
'''


@pytest.fixture(scope="module")
def configured(gemlet, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("configured")
    shutil.copytree(tiny("edge"), folder / "models/edge")
    (folder / "serve.toml").write_text(SETTINGS, encoding="utf-8-sig", newline="\r\n")
    flags, variables = ["--config", folder / "serve.toml"], {"HOME": str(folder / "models"), "TZ": "XYZ-9"}
    with Server(gemlet, None, flags, folder / "log", variables) as running:
        yield running


def test_the_file_sets_flags(configured):
    assert [each.id for each in configured.openai.models.list()][:3] == ["edge", "z.1", "a"]
    statuses = [configured.send("/health", headers={"Host": f"{name}.example"}).status for name in "abc"]
    assert statuses == [200, 200, 403]


def test_paths_in_a_list_of_names_are_resolved_too(serve, tiny, tmp_path):
    shutil.copytree(tiny("edge"), tmp_path / "lr=3")
    (tmp_path / "serve.toml").write_text('add = ["beside=lr=3", "home=~/lr=3"]')
    server = serve("--config", tmp_path / "serve.toml", model="demo", variables={"HOME": str(tmp_path)})
    assert [each.id for each in server.openai.models.list()] == ["demo", "beside", "home"]


def test_defaults_act_as_if_the_request_had_given_them(configured, server):
    def text(answer):
        return answer["choices"][0]["message"]

    told = [{"role": "system", "content": SYSTEM}, *HELLO]
    spelled = server.post(CHAT, messages=told, reasoning_effort="high", temperature=1.7, top_k=20, max_tokens=5, seed=1)
    assert text(configured.post(CHAT, messages=HELLO, seed=1)) == text(spelled)

    tokens = spelled["usage"]["prompt_tokens"]
    assert configured.post("/v1/messages/count_tokens", messages=HELLO)["input_tokens"] == tokens
    assert configured.post("/v1/responses/input_tokens", input=HELLO)["input_tokens"] == tokens
    assert configured.ollama.chat("edge", HELLO).prompt_eval_count == tokens
    assert configured.ollama.generate("edge", "Hello").prompt_eval_count == tokens
    assert text(configured.post(CHAT, messages=HELLO, **THINKS))["reasoning_content"]


def test_an_answer_that_the_default_limit_ends_does_not_blame_the_context(configured):
    answer = configured.post("/v1/messages", messages=HELLO, ignore_eos=True)
    assert (answer["stop_reason"], answer["usage"]["output_tokens"]) == ("max_tokens", 5)


@pytest.mark.parametrize(
    "off", [{"reasoning_effort": "none"}, {"think": False}, {"thinking": {"type": "disabled"}}, {"thinking_budget": 0}]
)
def test_a_request_overrides_them(configured, server, off):
    messages = [{"role": "system", "content": "Mine."}, *HELLO]
    ours, plain = (each.chat(messages, max_tokens=1, top_logprobs=5, **off) for each in (configured, server))
    assert (ours["choices"][0]["message"], ours["usage"]["total_tokens"]) == (
        plain["choices"][0]["message"],
        plain["usage"]["total_tokens"],
    )
    assert likeliest(ours) == pytest.approx(likeliest(plain), abs=1e-3)


def test_each_line_of_the_log_has_its_time_in_utc(configured):
    before = datetime.now(UTC) - timedelta(seconds=1)
    configured.chat(HELLO)
    stamp, rest = configured.log.splitlines()[-1].split(" ", 1)
    assert before <= datetime.fromisoformat(stamp) <= datetime.now(UTC) and rest.startswith(f"200 {CHAT} by edge")


def test_a_key_on_the_command_line_beats_a_file_that_wants_none(serve, tmp_path):
    (tmp_path / "serve.toml").write_text("no-api-key = true")
    assert serve("--config", tmp_path / "serve.toml", "--api-key", "k").send("/v1/models").status == 401


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\nprot = 1", "line 2, at prot: there is no such setting"),
        ("port = 70000", "line 1, at port: --port takes a whole number"),
        ("memory = 8G", "line 1, is not TOML"),
        ('think = "yes"', "true or false"),
        ("host = [1]", "a string or a number"),
        ('api-key = "k"\nno-api-key = true', "line 2, at no-api-key: it excludes api-key"),
        ("top-k = 1\ntop_k = 2", "set twice"),
        ('[add]\na = "demo"\nport = 1', "other settings go above this table"),
        ("a = " + "[" * 100_000, "is not TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_the_file_is_named(gemlet, tmp_path, text, words):
    (tmp_path / "serve.toml").write_text(text)
    result = gemlet("serve", "-m", "demo", "--config", tmp_path / "serve.toml")
    assert (result.returncode, words in result.stderr, "serve.toml" in result.stderr) == (2, True, True), result.stderr


def test_the_packaged_unit_and_its_settings_start_a_server(gemlet, tiny_embedding, tmp_path):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(PACKAGING / "gemlet.service")
    program, command, flag, path = shlex.split(unit["Service"]["ExecStart"])
    assert (program, command, path) == ("/usr/bin/gemlet", "serve", (PACKAGING / "conffiles").read_text().strip())

    settings = re.sub(r"(?m)^# (?=\w+ = )", "", (PACKAGING / Path(path).name).read_text())
    (tmp_path / "serve.toml").write_text(settings.replace('= "embeddinggemma"', f'= "{tiny_embedding}"'))
    with Server(gemlet, "demo", [flag, tmp_path / "serve.toml", "--host", "127.0.0.1"], tmp_path / "log") as server:
        assert [each.id for each in server.openai.models.list()] == ["demo", "embeddinggemma"]
