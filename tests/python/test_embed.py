import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tools.fixtures.media import read_wav, write_image, write_wav

TEXTS = ["An assignment binds a name to a value.", "Größe 🙂", ""]


@pytest.fixture(scope="module")
def embedder(package, tiny_embedding):
    return package.Model(tiny_embedding, device="cpu", threads=1, context=512)


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
    assert (actual * expected).sum(-1) == pytest.approx(1, abs=1e-3)


def test_a_text_gives_a_vector_and_a_list_a_matrix(embedder, reference, tiny_embedding):
    expected = reference(tiny_embedding).embed(TEXTS)
    assert_same(embedder.embed(TEXTS[0]), expected[0])
    assert_same(embedder.embed(TEXTS[:1]), expected[:1])
    assert_same(embedder.embed(text for text in TEXTS), expected)
    short = embedder.embed(np.array(TEXTS), task="document", dimensions=32)
    assert_same(short, reference(tiny_embedding).embed(TEXTS, "document", 32))
    assert short.flags.writeable
    assert embedder.embed([]).shape == (0, embedder.embedding_size) == (0, 192)


def test_media_alone_and_mixed(package, embedder, reference, tiny_embedding, tmp_path):
    image, sound = write_image(tmp_path / "a.png"), write_wav(tmp_path / "a.wav", seconds=0.5)
    expected = reference(tiny_embedding).embed([image, ["Größe ", sound, " and ", image]])
    assert_same(embedder.embed(Image.open(image)), expected[0])
    mixture = ["Größe ", package.Audio(read_wav(sound)), " and ", package.Image(image.read_bytes())]
    assert_same(embedder.embed([package.Image(image), mixture]), expected)


def test_errors(package, embedder, toy):
    for call, kind, words in [
        (lambda: embedder.embed(["a", "1" * 600]), package.ContextError, "input 2 of 2"),
        (lambda: embedder.embed(["a", None]), package.UsageError, "index 1"),
        (lambda: embedder.embed([2, 400]), package.UsageError, "not int"),
        (lambda: embedder.embed(b"a"), package.UsageError, "not bytes"),
        (lambda: embedder.embed("a", task="search"), package.UsageError, "document, query"),
        (lambda: embedder.embed("a", dimensions=0), package.UsageError, "dimensions"),
        (lambda: embedder.embed("a", dimensions="8"), package.UsageError, "dimensions"),
        (lambda: embedder.embed(package.Image(b"not a picture")), package.MediaError, ""),
        (lambda: embedder.generate("a"), package.UsageError, "e2b"),
        (lambda: toy.embed("a"), package.UsageError, "embeddinggemma"),
    ]:
        with pytest.raises(kind) as raised:
            call()
        assert words in str(raised.value)
    assert (embedder.embed("a").shape, toy.embedding_size) == ((192,), 0)


def test_ctrl_c_stops_the_work_and_leaves_the_model_usable(environment, tiny_embedding):
    # The timer's thread can print only if the engine has let go of the GIL.
    script = """
import sys, threading, gemlet
model = gemlet.Model(sys.argv[1], device="cpu", threads=1)
threading.Timer(0.5, lambda: print("working", flush=True)).start()
try:
    model.embed(["1" * 4000] * 1000)
except KeyboardInterrupt:
    print(len(model.embed("a")))
"""
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  A background job inherits SIG_IGN.
    command = [sys.executable, "-c", script, tiny_embedding]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, preexec_fn=restore) as process:
        assert process.stdout.readline() == "working\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "192\n"
    assert process.returncode == 0
