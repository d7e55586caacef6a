"""Prompts with media against transformers, on tiny checkpoints, through `gemlet trace`."""

import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support.accuracy import ROUTED_FLOATS, assert_within, limits_for
from tools.fixtures.cache import load_reference
from tools.fixtures.compare import compare
from tools.fixtures.media import write_image, write_video, write_wav
from tools.fixtures.variants import FAMILIES

DEVICE = ["--device", os.environ.get("GEMLET_DEVICE", "cpu")]
PLAIN = ["--device", "cpu", "--isa", "plain"]
LIMITS = limits_for("moe")  # They also cover what the towers round.
PLAIN_LIMITS = ROUTED_FLOATS._replace(rel=2e-3)
KINDS = {".png": "image", ".jpg": "image", ".wav": "audio", ".mov": "video"}
HEARING = ["edge", "unified"]


def flags_for(files):
    return [word for file in files for word in (f"--{KINDS[file.suffix]}", file)]


def transformers_on(model, text, files, tokens=70, with_logits=True):
    reference = load_reference(model, "")
    by_kind = [[file for file in files if KINDS[file.suffix] == kind] for kind in ("image", "audio", "video")]
    prompt = reference.prompt(text, *by_kind, images_kwargs={"max_soft_tokens": tokens})
    return {"ids": prompt.ids, "logits": reference.logits(prompt) if with_logits else []}


def as_chat(family, text, files):
    slots = "".join(f"<|{KINDS[file.suffix]}|>" for file in files)
    return f"<bos><|turn>user\n{slots}{text}<turn|>\n<|turn>model\n" + "<|channel>thought\n<channel|>" * (
        family != "edge"
    )


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    return {
        "image": write_image(folder / "a.jpg", 640, 427),
        "tall": write_image(folder / "b.png", 40, 900, seed=1),
        "exact": write_image(folder / "c.png", seed=2),
        "audio": write_wav(folder / "a.wav", 1.7),
        "short": write_wav(folder / "b.wav", 0.33, seed=1),
        "video": write_video(folder / "a.mov"),
    }


@pytest.fixture
def trace(gemlet, tmp_path):
    def tensors(model, *arguments, **options):
        result = gemlet("trace", "-m", model, *arguments, "-o", tmp_path / "trace", **options)
        assert result.returncode == 0, result.stderr
        return {name: values.copy() for name, values in load_file(tmp_path / "trace").items()}

    return tensors


def assert_matches(expected, actual, limits=LIMITS):
    assert actual["ids"].tolist() == expected["ids"].tolist()
    assert_within(limits, expected["logits"], actual["logits"])


@pytest.mark.parametrize(
    ("family", "names"),
    [
        *((family, names) for family in FAMILIES for names in ("image", "video")),
        *((family, "audio") for family in HEARING),
        *((family, "short tall video audio image") for family in HEARING),
        ("moe", "tall tall image"),
        pytest.param("dense", "image video tall", marks=pytest.mark.slow),
    ],
)
def test_every_family_at_every_chunk(trace, tiny, remembered, files, family, names):
    """A picture here is four windows long."""
    model, given = tiny(family), [files[name] for name in names.split()]
    expected = remembered(transformers_on, model, as_chat(family, "What is this?", given), given)
    arguments = ["What is this?", *flags_for(given), "--prefill-chunk"]
    for chunk in [1, 50, 512] if len(given) == 1 else [100]:
        assert_matches(expected, trace(model, *arguments, chunk, *DEVICE))
    if names in ("image", "audio") or family == "unified":
        assert_matches(expected, trace(model, *arguments, 7, *PLAIN), PLAIN_LIMITS)


def test_generation_reads_media_as_a_trace_does(gemlet, tiny, remembered, files):
    for family, name in [("edge", "audio"), ("moe", "image")]:
        given = [files[name]]
        expected = remembered(transformers_on, tiny(family), as_chat(family, "What is this?", given), given)
        reply = gemlet.json(
            "run",
            "-m",
            tiny(family),
            "What is this?",
            *flags_for(given),
            "--temperature",
            0,
            "--max-tokens",
            1,
            "--prefill-chunk",
            9,
            *PLAIN,
        )
        assert reply["ids"] == [expected["logits"][-1].argmax()]


def test_raw_text_places_media_at_its_slot_markers(trace, tiny, remembered, files):
    text, given = "<bos>one <|image|> and<|video|>2<|audio|>", [files["tall"], files["video"], files["short"]]
    expected = remembered(transformers_on, tiny("unified"), text, given)
    assert_matches(expected, trace(tiny("unified"), "--raw", text, *flags_for(given), *DEVICE))


@pytest.mark.parametrize("family", ["unified", pytest.param("moe", marks=pytest.mark.slow)])
def test_a_picture_longer_than_the_chunk_after_long_text(trace, tiny, remembered, tmp_path, family):
    text, given = "<bos>" + "7" * 800 + "<|image|>?", [write_image(tmp_path / "a.png", 1920, 1080)]
    tokens = 1120 if family == "unified" else 280
    expected = remembered(transformers_on, tiny(family), text, given, tokens)
    assert len(expected["ids"]) == 804 + {1120: 1100, 280: 264}[tokens]
    flags = ["--image-tokens", tokens, "--prefill-chunk", 512 if family == "unified" else 128, *DEVICE]
    assert_matches(expected, trace(tiny(family), "--raw", text, *flags_for(given), *flags))


def prompt_ids(gemlet, model, *arguments):
    return gemlet.json("run", "-m", model, *arguments, "--max-tokens", 0)["prompt_ids"]


def test_a_longer_video_has_32_frames_and_their_times(gemlet, tiny, remembered, tmp_path):
    given = [write_video(tmp_path / "a.mov", 45, rate=0.5, width=64, height=48)]
    expected = remembered(transformers_on, tiny("unified"), as_chat("unified", "", given), given, 70, False)
    assert prompt_ids(gemlet, tiny("unified"), *flags_for(given)) == expected["ids"].tolist()


def test_slots_follow_the_flags_and_the_length_of_a_sound(gemlet, tiny, files, ffmpeg, tmp_path):
    def runs(*arguments):
        ids = np.array(prompt_ids(gemlet, tiny("edge"), "--raw", *arguments)[1:])
        starts = np.flatnonzero(np.diff(ids, prepend=-1, append=-1))
        return np.diff(starts)[1::3].tolist()

    assert runs("--image", write_image(tmp_path / "a.png", 64, 64), "--image-tokens", 280) == [256]
    assert runs("--image", files["image"], "--image-size", "96x144") == [6]
    assert runs("--audio", ffmpeg("24k.wav", "-i", write_wav(tmp_path / "a.wav", 2), "-ar", 24000)) == [50]
    long = runs("--audio", write_wav(tmp_path / "long.wav", 75))
    assert sum(long) == 75 * 25 and max(long) <= 750


@pytest.mark.parametrize("family", ["edge", "moe", "unified"])
def test_every_route_to_the_weights_gives_the_same_logits(trace, tiny, files, family):
    given = [files["image"], *[files["short"]][: family in HEARING]]
    arguments = ["Hm?", *flags_for(given), "--image-tokens", 70, *DEVICE]
    expected = trace(tiny(family), *arguments)
    other = trace(tiny(family), *(files["exact"] if word == given[0] else word for word in arguments))
    assert compare(expected["logits"][:60], other["logits"][:60])["rel"] > 0.3, "the picture must matter"
    routes = [[tiny(family, towers=place)] for place in ("optiq", "optiq-folder", "vision")]
    routes.append([tiny(family, towers="none"), "--media", tiny(family)])
    if family == "moe":
        routes.append([tiny(family, split_directory=True), "--media", tiny(family)])
        routes.append([tiny(family), "--expert-slots", 9, "--reproducible"])
    for route in routes:
        found = trace(*route, *arguments)
        # MLX's layout orders the kernels of the Conformer's convolutions differently, and so their sums.
        same = 60 if family == "edge" and "optiq" in route[0].parent.name else None
        np.testing.assert_array_equal(found["logits"][:same], expected["logits"][:same], err_msg=str(route))
        assert_matches(expected, found)
    # An mmproj reorders the patches' weights too.
    assert_matches(expected, trace(tiny(family, gguf="BF16", mmproj="BF16"), *arguments))


def exported_tower(model):
    import io

    import torch

    class Tower(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = load_reference(model, "").model.model

        def forward(self, pixel_values):
            places = torch.cartesian_prod(torch.arange(21), torch.arange(30)).flip(-1)[None]
            pooled = self.model.vision_tower(pixel_values, places).last_hidden_state
            return pooled, self.model.embed_vision(pooled)[None]

    file = io.BytesIO()
    torch.onnx.export(Tower().eval(), (torch.rand(1, 630, 768),), file, input_names=["pixel_values"], dynamo=False)
    return {"onnx": np.frombuffer(file.getvalue(), np.uint8)}


@pytest.fixture
def onnx_runtime():
    package = importlib.util.find_spec("onnxruntime")
    libraries = sorted(Path(package.origin).parent.glob("capi/libonnxruntime.*")) if package else []
    library = os.environ.get("GEMLET_ONNXRUNTIME") or next(iter(libraries), None)
    if not library:
        pytest.skip("needs ONNX Runtime's library, from the onnxruntime package or in GEMLET_ONNXRUNTIME")
    return {"GEMLET_ONNXRUNTIME": library}


@pytest.mark.filterwarnings("ignore")  # Tracing warns of every branch.
def test_an_exported_tower(gemlet, trace, tiny, remembered, files, onnx_runtime, tmp_path):
    onnx, blind, given = tmp_path / "gemma4_vision_h336_w480_t70.onnx", tiny("moe", towers="none"), [files["exact"]]
    onnx.write_bytes(remembered(exported_tower, tiny("moe"))["onnx"].tobytes())
    expected = remembered(transformers_on, tiny("moe"), as_chat("moe", "Hm?", given), given)
    assert_matches(
        expected, trace(blind, "Hm?", *flags_for(given), "--vision-model", onnx, *PLAIN, env=onnx_runtime), PLAIN_LIMITS
    )

    tall = ["Hm?", "--image", files["tall"], *DEVICE]
    squashed = trace(tiny("moe"), *tall, "--image-size", "336x480")
    assert_matches(squashed, trace(blind, *tall, "--vision-model", onnx, env=onnx_runtime))

    def error(path, env=onnx_runtime):
        result = gemlet("run", "-m", blind, *tall, "--vision-model", path, env=env)
        assert result.returncode in (1, 2)
        return result.stderr

    assert "needs ONNX Runtime" in error(onnx, {"GEMLET_ONNXRUNTIME": tmp_path / "absent.so"})
    onnx = onnx.rename(tmp_path / "tower_h480_w672_t140.onnx")
    assert "pixel_values" in error(onnx)
    onnx.write_bytes(b"not a model")
    assert "cannot run the vision model" in error(onnx)
    assert "--image-size" in error(onnx.rename(tmp_path / "tower.onnx"))


def test_chat_attaches_files_to_the_next_message(gemlet, tiny, files, tmp_path):
    spaced = write_image(tmp_path / "my photo.png")
    flags = ["-m", tiny("edge"), "--max-tokens", 8, "--temperature", 0]
    expected = gemlet.json("run", *flags, "Hm?", "--image", spaced, "--audio", files["short"])["text"]
    for typed in [spaced, f"'{spaced}'", str(spaced).replace(" ", "\\ ")]:
        result = gemlet("chat", *flags, input=f"/image {typed}\n/audio {files['short']}\nHm?\nAnd?\n")
        assert result.returncode == 0, result.stderr
        assert result.stdout.startswith(expected)
    result = gemlet("chat", *flags, input=f"/image {files['short']}\nHm?\n")
    assert "is a sound (WAV)" in result.stderr
    assert result.stdout.startswith(gemlet.json("run", *flags, "Hm?")["text"])
