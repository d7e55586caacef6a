"""`gemlet trace --stages`: against hooks on transformers, and its filters and summaries."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tools.fixtures.cache import cached, digest
from tools.fixtures.variants import FAMILIES

SCRIPT = Path(__file__).parents[3] / "tools" / "trace_transformers.py"
PROMPT = ",".join(map(str, [2, *np.random.default_rng(0).integers(364, 1017, 36)]))  # Over two windows.
IDS = ["--ids", PROMPT]


@pytest.fixture
def hooked(fixture_cache, tiny):
    """`hooked(family, dtype)` is the trace that the script makes of PROMPT."""

    def path(family, dtype="float32"):
        def fill(folder):
            from tools.trace_transformers import main

            main([str(tiny(family)), *IDS, "--dtype", dtype, "-o", str(folder / "trace")])

        name = digest(SCRIPT.read_bytes(), family, dtype, PROMPT)
        return cached(fixture_cache.generated / "traces" / name, fill) / "trace"

    return path


@pytest.mark.parametrize("chunk", [5, 512])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_stage_matches_a_hook_on_transformers(trace, tiny, hooked, family, chunk):
    ours = load_file(trace(tiny(family), *IDS, "--stages", "--exact", "--prefill-chunk", chunk))
    theirs = load_file(hooked(family))
    assert ours.keys() == {name for name in theirs if not name.endswith(".act_fn") or ".mlp." in name}
    for name, values in ours.items():
        assert values.shape == theirs[name].shape, name
        errors = np.linalg.norm(values - theirs[name], axis=-1) / np.linalg.norm(theirs[name], axis=-1)
        assert errors.max() < 1e-4, name


@pytest.mark.parametrize("only", [[], ["--stage", "layers.?"], ["--stage", "experts"], ["--positions", "last"], None])
@pytest.mark.parametrize("family", FAMILIES)
def test_bfloat16_raises_no_alarm(trace, diff, tiny, hooked, family, only):
    if only and "experts" in only and family != "moe":
        only = ["--stage", "mlp"]
    flags = [] if only is None else ["--stages", *only]
    verdict = diff(trace(tiny(family), *IDS, *flags), hooked(family, "bfloat16"))
    assert verdict["first_divergence"] is None, verdict
    assert verdict["stages"][-1]["median"] > 0.003


@pytest.mark.parametrize(("family", "flags"), [("edge", []), ("moe", []), ("moe", ["--expert-slots", 9])])
@pytest.mark.parametrize("chunk", [1, 600])
def test_watching_changes_no_bit(trace, tiny, family, flags, chunk):
    ids = ",".join(map(str, np.random.default_rng(1).integers(364, 1017, 20 if chunk == 1 else 300)))
    flags = [tiny(family, mlx_bits=4), "--ids", ids, "--prefill-chunk", chunk, "--positions", "0,17-19,last", *flags]
    np.testing.assert_array_equal(load_file(trace(*flags, "--stages"))["logits"], load_file(trace(*flags))["logits"])


def test_filters_keep_the_same_values(trace, tiny):
    flags = [tiny("moe"), *IDS, "--prefill-chunk", 7]
    whole = load_file(trace(*flags, "--stages"))
    part = load_file(
        trace(*flags, "--stage", "k_norm", "--stage", "router.top*", "--layers", "1,last", "--positions", "30,5-8,last")
    )
    parts = ["self_attn.k_norm", "router.top_k_index", "router.top_k_weights"]
    stages = [f"layers.{layer}.{name}" for layer in (1, 5) for name in parts]
    assert part.keys() == {"ids", "positions", "logits", *stages}
    assert (part["ids"].tolist(), part["positions"].tolist()) == (whole["ids"].tolist(), [5, 6, 7, 8, 30, 36])
    for name in [*stages, "logits"]:
        np.testing.assert_array_equal(part[name], whole[name][part["positions"]])


def test_the_summary_describes_the_same_stages_in_running_order(gemlet, trace, tiny):
    flags = [tiny("edge"), *IDS, "--stages", "--prefill-chunk", 7]
    whole, summary = load_file(trace(*flags)), gemlet.json("trace", "-m", *flags)["stages"]
    names = [stage["name"] for stage in summary]
    assert set(names) == whole.keys() - {"ids"}
    landmarks = ["embed_tokens", "per_layer_inputs", "layers.0.self_attn.q_rope", "layers.0", "layers.8", "logits"]
    assert [name for name in names if name in landmarks] == landmarks
    for stage in summary:
        values = whole[stage["name"]].astype(np.float64)
        assert (stage["shape"], stage["first_values"]) == (list(values.shape), values[0, :4].tolist())
        expected = [values.min(), values.max(), values.mean(), np.sqrt(np.mean(values**2))]
        assert [stage[key] for key in ["min", "max", "mean", "rms"]] == pytest.approx(expected)

    lines = gemlet("trace", "-m", *flags, "--stage", "layers.4.self_attn.k_norm").stdout.splitlines()
    assert [line.split()[:3] for line in lines] == [
        ["stage", "shape", "min"],
        ["layers.4.self_attn.k_norm", "[37,", "128]"],
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--stage", "k_nrom"], "no stage matches"),
        (["--layers", "9"], "from 0 to 8"),
        (["--positions", "37"], "from 0 to 36"),
        (["--positions", "5-3"], "backwards"),
        (["--positions", "1,,2"], "0,5-9,last"),
        (["--exact", "--device", "cuda"], "--exact"),
    ],
)
def test_a_wrong_filter_writes_nothing(gemlet, tiny, tmp_path, flags, words):
    result = gemlet("trace", "-m", tiny("edge"), *IDS, *flags, "-o", tmp_path / "trace")
    assert (result.returncode, words in result.stderr, list(tmp_path.iterdir())) == (2, True, []), result.stderr
