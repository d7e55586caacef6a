"""`gemlet diff`, on traces that are rounded, reshaped or spoilt in known ways."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parents[3]
IDS = ["--ids", ",".join(map(str, [2, *np.random.default_rng(0).integers(364, 1017, 39)]))]
ATTENTION = "layers.1.self_attn"


@pytest.fixture(scope="module")
def original(gemlet, tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("diff") / "original.safetensors"
    assert gemlet("trace", "-m", tiny("moe"), *IDS, "--stages", "--exact", "-o", path).returncode == 0
    return path


@pytest.fixture
def stages(original):
    return {name: values.copy() for name, values in load_file(original).items()}


@pytest.fixture
def folder(tmp_path):
    def save(arrays):
        (tmp_path / "dump").mkdir(exist_ok=True)
        for name, values in arrays.items():
            np.save(tmp_path / "dump" / f"{name}.npy", values)
        return tmp_path / "dump"

    return save


def heads(values):
    return values.reshape(len(values), -1, 64)


def test_a_trace_agrees_with_itself(gemlet, diff, original, stages):
    verdict = diff(original, original, "--tolerance", 0)
    assert (verdict["first_divergence"], len(verdict["stages"])) == (None, len(stages))
    assert f"agree, within rounding, at all {len(stages)} stages" in gemlet("diff", original, original).stdout


@pytest.mark.parametrize("only", [["--stages"], ["--stage", "layers.?"], ["--layers", "3"], []], ids=str)
@pytest.mark.parametrize(
    ("family", "variant"), [("edge", {"mlx_bits": 4}), ("moe", {"mlx_bits": 4}), ("dense", {"gguf": "Q4_K"})], ids=str
)
def test_inputs_rounded_to_8_bits_raise_no_alarm(trace, diff, tiny, family, variant, only):
    flags = [tiny(family, **variant), *IDS, *only]
    exact, fast = trace(*flags, "--exact"), trace(*flags)
    assert diff(exact, fast)["first_divergence"] is None
    assert diff(exact, fast, "--tolerance", 0.0001)["first_divergence"] is not None


def test_inputs_rounded_to_8_bits_raise_no_alarm_on_trained_weights(trace, diff, trained_model):
    flags = [trained_model, "--raw", "The capital of France is Paris, and of Italy", "--stages"]
    assert diff(trace(*flags, "--exact"), trace(*flags))["first_divergence"] is None


@pytest.mark.parametrize(
    ("stage", "spoil", "words"),
    [
        ("embed_tokens", lambda x: x / 16, "factor of 0.0625, one over the square root of the width"),
        (f"{ATTENTION}.q_proj", lambda x: x * 1.015, "factor of 1.015"),
        ("layers.3", lambda x: -x, "factor of -1"),
        (f"{ATTENTION}.k_proj", lambda x: heads(x)[:, [0, 2, 1, 3]], "blocks of 64 values, B has A's 0, 2, 1, 3"),
        (f"{ATTENTION}.q_proj", lambda x: x.reshape(40, 8, 2, 32).swapaxes(2, 3), "B interleaves the two halves"),
        (f"{ATTENTION}.v_norm", lambda x: heads(x) * np.random.default_rng(0).uniform(1, 3, (40, 4, 1)), "Each head"),
        ("layers.2.post_attention_layernorm", lambda x: x * np.linspace(2, 5, 40)[:, None], "Each row"),
        ("layers.2.input_layernorm", lambda x: x * np.random.default_rng(0).uniform(1, 3, 256), "Each column"),
        ("layers.4.mlp", lambda x: np.where(x == x.max(), np.inf, x), "B has infinities"),
        ("layers.4.mlp", lambda x: x[:-1], "[40, 256] in A, and [39, 256] in B"),
        ("layers.4.mlp", lambda x: x[:, :200], "shapes differ"),
        ("logits", lambda x: 30 * np.arctanh(x / 30), "B lacks the soft cap"),
        ("ids", lambda x: np.insert(x, 1, 2), "at position 1"),
        ("layers.2.router.top_k_index", lambda x: (x + 1) % 32, None),
        ("layers.5.experts", lambda x: np.random.default_rng(0).normal(0, x.std(), x.shape), None),
    ],
)
def test_a_spoilt_stage_is_found_and_explained(diff, original, stages, tmp_path, stage, spoil, words):
    stages[stage] = np.ascontiguousarray(spoil(stages[stage]))
    if stage != "logits":
        stages["logits"] *= 3
    save_file(stages, tmp_path / "spoilt")
    verdict = diff(original, tmp_path / "spoilt")
    assert verdict["first_divergence"] == stage
    assert words in verdict["cause"] if words else verdict["cause"] is None, verdict["cause"]
    assert diff(tmp_path / "spoilt", original)["first_divergence"] == stage


def test_one_wrong_value_is_shown_wherever_it_is(gemlet, diff, original, stages, folder):
    rng = np.random.default_rng(0)
    folder({name: values for name, values in stages.items() if "top_k_index" in name})
    for name in rng.choice([name for name in stages if name != "ids" and "top_k" not in name], 12):
        values = stages[name].copy()
        row, column = (int(rng.integers(size)) for size in values.shape)
        values[row, column] += np.linalg.norm(values[row])
        dump = folder({name: values})
        verdict = diff(original, dump)
        assert (verdict["first_divergence"], verdict["positions"]) == (name, [row])
        assert verdict["worst"] == {
            "position": row,
            "column": column,
            "a": stages[name][row, column],
            "b": values[row, column],
        }
        assert f"The worst is {row}, where column {column} is" in gemlet("diff", original, dump).stdout
        (dump / f"{name}.npy").unlink()


def test_running_order_is_not_the_order_of_the_names(diff, tmp_path):
    order = [
        "pixel_values",
        "vision_tower.encoder.layers.1",
        "embed_vision",
        "embed_tokens",
        "layers.2.self_attn.q_proj",
    ]
    order += ["layers.2.mlp", "layers.2.mine", "layers.2", "layers.10.input_layernorm", "norm", "logits", "anything"]
    save_file({name: np.ones((2, 4), "f4") for name in order}, tmp_path / "a")
    assert [stage["name"] for stage in diff(tmp_path / "a", tmp_path / "a")["stages"]] == order


@pytest.mark.parametrize(
    "save_as",
    [
        lambda x: x[None],
        lambda x: x.ravel(),
        lambda x: heads(x)[None],
        lambda x: heads(x).swapaxes(0, 1)[None],
        lambda x: np.asfortranarray(heads(x)),
        lambda x: x[-1],
        lambda x: x.astype("f8"),
        lambda x: x.astype("f2"),
        lambda x: (x.view("u4") >> 16).astype("u2").view("V2"),
    ],
    ids=["batch", "flat", "heads", "heads first", "fortran", "last position", "float64", "float16", "bfloat16"],
)
def test_the_ways_that_other_engines_save_a_stage(diff, original, stages, folder, save_as):
    name = f"{ATTENTION}.q_rope"
    for factor, expected in [(1, None), (2, name)]:
        dump = folder(
            {
                f"model.language_model.{name}": save_as(stages[name] * factor),
                "input_ids": stages["ids"][None].astype("i8"),
            }
        )
        for pair in [(original, dump), (dump, original)]:
            assert diff(*pair)["first_divergence"] == expected


def test_some_positions_against_all(trace, diff, tiny, original, stages, folder):
    some = trace(tiny("moe"), *IDS, "--stages", "--exact", "--positions", "7,20-22")
    assert diff(some, original, "--tolerance", 1e-6)["first_divergence"] is None
    stages["layers.2"][[6, 21]] *= 2
    assert diff(folder({"layers.2": stages["layers.2"]}), some)["positions"] == [21]


def test_another_expert_is_excused_only_by_a_near_tie(diff, stages, tmp_path):
    layer = "layers.0"
    scores, chosen = stages[f"{layer}.router.proj"], stages[f"{layer}.router.top_k_index"]
    ranked = np.argsort(-scores[9])
    scores[9, ranked[8]] = scores[9, ranked[7]] - 1e-4
    save_file(stages, tmp_path / "a")
    stages[f"{layer}.experts"][9] *= 1.3
    for expert, expected in [
        (ranked[8], None),
        (ranked[-1], f"{layer}.router.top_k_index"),
        (ranked[7], f"{layer}.experts"),
    ]:
        chosen[9, 7] = expert
        save_file(stages, tmp_path / "b")
        assert diff(tmp_path / "a", tmp_path / "b")["first_divergence"] == expected


def test_what_cannot_be_compared_is_an_error(gemlet, original, stages, folder, tmp_path):
    def refusal(other):
        result = gemlet("diff", original, other, "--json")
        assert (result.returncode, result.stdout) == (1, "")
        return result.stderr

    assert "cannot open" in refusal(tmp_path / "absent")
    assert "no .npy files" in refusal(tmp_path)
    (tmp_path / "text").write_text("These are not the stages.")
    assert "gemlet trace -o" in refusal(tmp_path / "text")
    assert "no stage in common" in refusal(folder({"hidden_0": stages["layers.0"], "ids": stages["ids"]}))
    assert "of type" in refusal(folder({"norm": stages["norm"].astype(">f4")}))
    assert "of type" in refusal(folder({"norm": np.array([{}], dtype=object)}))
    assert "0 bytes" in refusal(folder({"norm": np.zeros((0, 256), "f4")}))
    os.truncate(folder({"norm": stages["norm"]}) / "norm.npy", 1000)
    assert "cut short" in refusal(tmp_path / "dump")


def test_the_walk_through_in_the_manual(gemlet, tiny, tmp_path):
    """Runs each command of its console blocks. The manual quotes some lines of each output, whose decimals may vary."""
    section = (ROOT / "docs" / "tracing.md").read_text().split("## Finding a porting bug")[1].split("\n## ")[0]
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", section, re.MULTILINE)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "gemlet").symlink_to(gemlet.path)
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    path = os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])

    def shape(line):
        return re.sub(r"-?\d+\.\d+", "#", " ".join(line.split()))

    statuses = []
    for command, quoted in steps:
        variables = os.environ | {"PATH": path, "MODEL": str(tiny("dense"))}
        result = subprocess.run(
            command, shell=True, cwd=tmp_path, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        printed = [shape(line) for line in (result.stdout + result.stderr).splitlines()]
        assert [line for line in quoted.splitlines() if shape(line) not in printed] == [], result
        statuses.append(result.returncode)
    assert statuses == [0, 0, 1, 0, 0, 0]
