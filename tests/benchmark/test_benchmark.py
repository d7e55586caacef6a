"""`python -m tools.benchmark`, with stand-ins for the peers."""

import json
import sys
from xml.etree import ElementTree

import pytest

from tools.benchmark import machine
from tools.benchmark.__main__ import main
from tools.fixtures.variants import assistant_folder

# It logs its flags, and prints the fields of llama-bench's JSON that are read, among the chatter that ik adds.
STAND_IN = """#!{python}
import json, sys
flags = dict(zip(sys.argv[1:], sys.argv[2:] + [""]))
with open(sys.argv[0] + ".log", "a") as log:
    print(json.dumps(flags), file=log)
decodes = flags["-n"] != "0" or "-gp" in flags
for generated, speed, asked in [(0, {speed} * 10, flags["-p"] != "0"), (4, {speed}, decodes)]:
    if asked:
        print("[ Repacked 3 tensors ]", json.dumps(dict(n_gen=generated, samples_ts=[speed] * int(flags["-r"]))))
"""


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results.jsonl"


@pytest.fixture
def benchmark(gemlet, results, monkeypatch, capsys):
    """`benchmark(command, ...)` is the tables, as {first heading: {first cell: {heading: cell}}}."""
    monkeypatch.setattr(machine, "memory_speed", lambda threads: 20e9)  # The real one takes a gibibyte.

    def run(*words):
        words = ["benchmark", *words, "--gemlet", gemlet.path, "--results", results]
        monkeypatch.setattr(sys, "argv", [str(word) for word in words])
        main()
        tables = {}
        for text in capsys.readouterr().out.split("\n\n")[1:]:
            header, _, *rows = [[cell.strip() for cell in line[1:-1].split("|")] for line in text.splitlines()]
            tables[header[0]] = {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}
        return tables

    return run


def stand_in(folder, speed):
    folder.mkdir()
    (folder / "llama-bench").write_text(STAND_IN.format(python=sys.executable, speed=speed))
    (folder / "llama-bench").chmod(0o755)
    return folder


def calls(folder):
    return [json.loads(line) for line in (folder / "llama-bench.log").read_text().splitlines()]


def write_samples(results, samples):
    keys = ["model", "round", "measure", "of", "value"]
    results.write_text("".join(json.dumps(dict(zip(keys, one, strict=True), machine="Z80")) + "\n" for one in samples))


def words_in(chart):
    return " ".join(ElementTree.parse(chart).getroot().itertext())


def test_a_race_adds_up_over_invocations(benchmark, tiny, tmp_path):
    llama, ik, newer = (stand_in(tmp_path / name, speed) for name, speed in [("llama", 2), ("ik", 3), ("newer", 5)])
    gguf, mlx = f"Q4={tiny('edge', gguf='Q4_0')}", f"MLX={tiny('edge', mlx_bits=4)}"
    flags = ["--llama", llama, "--ik", ik, "--rounds", 1, "--prefill", 16, "--decode", 4, "--depth", 40, "--threads", 1]
    benchmark("race", gguf, mlx, *flags, "--peer", f"newer={newer}")
    tables = benchmark("race", gguf, *flags, "--measures", "decode", "--chart", tmp_path / "race.svg")

    assert list(tables) == ["Prefill 16", "Decode", "Decode after 40"]
    assert [
        [table["Q4"][key] for key in ["llama.cpp", "ik_llama.cpp", "newer", "Rounds"]] for table in tables.values()
    ] == [
        ["20.0", "30.0", "50.0", "1"],
        ["2.00", "3.00", "5.00", "2"],
        ["2.00", "3.00", "5.00", "1"],
    ]
    assert tables["Decode"]["MLX"]["Lead"] == "" and tables["Decode"]["MLX"]["GB/s"] != ""
    assert all(word in words_in(tmp_path / "race.svg") for word in ["MLX", "newer", "Decode after 40", "1 thread"])

    # A prompt is read once, and so is a context.
    assert [(call["-d"], call["-r"], "--no-warmup" in call) for call in calls(llama)] == [
        ("0", "1", True),
        ("40", "3", False),
        ("0", "1", False),
    ]
    assert [(call.get("-gp"), call["-r"]) for call in calls(ik)] == [(None, "1"), ("40,12", "1"), (None, "1")]


def test_simulated_drafts_are_set_against_a_peers_plain_speed(benchmark, tiny, tmp_path):
    flags = ["--llama", stand_in(tmp_path / "llama", 2), "--rounds", 1, "--decode", 4, "--measures", "decode"]
    assistant = assistant_folder(tiny("edge", assistant=True))
    tables = benchmark("race", f"m={tiny('edge', gguf='Q4_0')}", "--assistant", assistant, *flags)
    row = tables["Decode with simulated drafts"]["m"]
    assert row["llama.cpp"] == "2.00"
    assert float(row["Lead"].rstrip("x")) == pytest.approx(float(row["gemlet"].replace(",", "")) / 2, rel=0.01)


def test_a_lead_is_the_median_of_the_rounds_ratios_to_the_faster_peer(benchmark, results):
    rounds = {
        "gemlet": [10, 30, 24, 90],  # No peer ran in the last.
        "llama.cpp": [2, 2, 2],
        "ik_llama.cpp": [5, 20, 6],
        "newer": [20],
        "(reached)": [10, 30, 24, 90],
        "(dense)": [12, 32, 28, 95],
        "(limit)": [20, 40, 32, 100],
    }
    write_samples(results, [("m", str(i), "Decode", of, x) for of in rounds for i, x in enumerate(rounds[of])])
    row = benchmark("race")["Decode"]["m"]
    assert [row[key] for key in ["gemlet", "Lead", "Lead over newer", "Of the limit", "Rounds"]] == [
        "27.0",
        "2.00x",
        "0.50x",
        "75%",
        "3",
    ]
    assert row["Its dense matmuls"] == "84%"


def test_a_curve_expects_growth_from_full_attention_alone(benchmark, results, tiny, tmp_path):
    flags = ["--lengths", 64, 32, "--rounds", 1, "--chart", tmp_path / "curve.svg"]
    assert list(benchmark("curve", f"m={tiny('edge')}", *flags)["m, tokens"]) == ["32", "64"]
    assert "m, measured" in words_in(tmp_path / "curve.svg")

    names = ["seconds", "full seconds", "full operations", "peak bytes", "kv bytes"]
    points = {"100": [11, 1, 5, 50 << 20, 2 << 20], "300": [45, 12, 45, 60 << 20, 5 << 20]}
    write_samples(results, [("m", "0", n, *pair) for n in points for pair in zip(names, points[n], strict=True)])
    row = benchmark("curve")["m, tokens"]["300"]
    assert [row["Expected seconds"], row["Expected MiB"], row["The rest, ms a token"]] == ["39.0", "53", "110"]


def test_drafts_are_timed_beside_plain_decoding(benchmark):
    flags = ["--rows", 4, "--depth", 20, "--draft", "demo", "--prompt", "Why is the sky blue?", "--decode", 16]
    rows = benchmark("drafts", "m=models/demo", *flags, "--rounds", 2)["m"]
    assert {name: row["Rounds"] for name, row in rows.items()} == {"4 rows after 20": "2", "--draft demo": "2"}
    assert int(rows["--draft demo"]["Drafted"]) > 0


def test_a_step_costs_its_rows_over_the_median_of_the_rounds_ratios(benchmark, results):
    rounds = {"plain": [10, 20, 8], "timed": [50, 128, 64]}
    write_samples(results, [("m", str(i), "8 rows", of, x) for of in rounds for i, x in enumerate(rounds[of])])
    row = benchmark("drafts")["m"]["8 rows"]
    assert [row["Ratio"], row["Cost of a step"], row["Drafted"]] == ["6.400", "1.25", ""]


def test_what_would_spoil_the_results_is_refused(benchmark, results, tiny, tmp_path):
    with pytest.raises(SystemExit, match="no race yet"):
        benchmark("race")
    with pytest.raises(SystemExit, match="has no llama-bench"):
        benchmark("race", tiny("edge"), "--ik", tmp_path)
    write_samples(results, [("m", "0", "Decode", "gemlet", 1)])
    with pytest.raises(SystemExit, match="is from Z80"):
        benchmark("race", tiny("edge"))
    results.write_text("| a table |\n")
    with pytest.raises(SystemExit, match="line 1 of"):
        benchmark("race")
