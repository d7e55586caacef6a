"""mlx-vlm loads what `gemlet convert` writes, and computes the same logits from it."""

import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from tools.fixtures.cache import cached
from tools.fixtures.compare import compare
from tools.fixtures.variants import FAMILIES

pytestmark = pytest.mark.slow

VERSION = "0.8.6"
PROMPT = [2, *np.random.default_rng(0).integers(364, 1017, 23).tolist()]


@pytest.fixture(scope="module")
def load_model(fixture_cache):
    """mlx-vlm is kept apart and without its dependencies: loading a model needs none that the tests do not have."""

    def install(folder):
        command = [sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:", "--retries=1"]
        result = subprocess.run([*command, f"--target={folder}", f"mlx-vlm=={VERSION}"], capture_output=True, text=True)
        if result.returncode:
            pytest.skip(f"pip could not install mlx-vlm: {result.stderr.strip().splitlines()[-1]}")

    from transformers import AutoProcessor

    with pytest.MonkeyPatch.context() as patch:
        # mlx-vlm replaces this with its own, and the tests that follow need the original back.
        patch.setattr(AutoProcessor, "from_pretrained", vars(AutoProcessor)["from_pretrained"])
        patch.syspath_prepend(cached(fixture_cache.root / "downloads" / f"mlx-vlm-{VERSION}", install))
        from mlx_vlm.utils import load_model

        yield load_model


@pytest.mark.parametrize(("family", "bits"), [*((family, 4) for family in FAMILIES), ("edge", 3), ("moe", 8)])
def test_mlx_vlm_agrees(gemlet, tiny, load_model, tmp_path, family, bits):
    import mlx.core as mx

    out, trace = tmp_path / "out", tmp_path / "trace"
    source = tiny(family, unused_kv=family == "edge")
    assert gemlet("convert", "-m", source, "--bits", bits, "-o", out).returncode == 0
    assert gemlet("trace", "-m", out, "--exact", "--ids", ",".join(map(str, PROMPT)), "-o", trace).returncode == 0

    model = load_model(out)  # It is strict: every tensor must be there, in its shape, and no other.
    model.set_dtype(mx.float32)
    theirs = np.array(model.language_model(mx.array([PROMPT])).logits[0])
    found = compare(theirs, load_file(trace)["logits"])
    assert found["rel"] < 1e-3, found
    assert found["kl_max"] < 1e-3, found


@pytest.mark.parametrize("bits", [4, 8])
def test_mlx_vlm_embeds_alike(gemlet, tiny_embedding, reference, load_model, tmp_path, bits):
    import mlx.core as mx

    out, text = tmp_path / "out", "An assignment statement evaluates the expression list, and assigns the result."
    assert gemlet("convert", "-m", tiny_embedding, "--bits", bits, "-o", out).returncode == 0
    model = load_model(out)
    model.set_dtype(mx.float32)
    theirs = np.array(model(mx.array([reference(tiny_embedding).ids(text)])).text_embeds[0])
    assert theirs @ gemlet.json("embed", "-m", out, "--device", "cpu", text)["embeddings"][0] > 0.999
