from contextlib import ExitStack

import pytest

from tests.server.running import Server
from tools.fixtures.media import write_image, write_wav


@pytest.fixture(scope="session")
def server(gemlet, tiny, tmp_path_factory):
    """Serves random weights, and is shared between the tests."""
    with Server(gemlet, tiny("edge"), ["--context", 8192], tmp_path_factory.mktemp("server") / "log") as running:
        yield running


@pytest.fixture(scope="session")
def demo(gemlet, tmp_path_factory):
    """Serves the trained miniature."""
    with Server(gemlet, "demo", [], tmp_path_factory.mktemp("demo") / "log") as running:
        yield running


@pytest.fixture(scope="session")
def pair(gemlet, tiny_embedding, tmp_path_factory):
    """Serves the miniature, and an embedding model named vectors."""
    flags = ["--add", f"vectors={tiny_embedding}", "--context", 4096]
    with Server(gemlet, "demo", flags, tmp_path_factory.mktemp("pair") / "log") as running:
        yield running


@pytest.fixture
def serve(gemlet, tiny, tmp_path_factory):
    """`serve(*flags)` is a server for this test alone. With `model=False` it gets no -m."""
    with ExitStack() as servers:
        yield lambda *flags, model=None, **options: servers.enter_context(
            Server(
                gemlet,
                tiny("edge") if model is None else model,
                flags,
                tmp_path_factory.mktemp("serve") / "log",
                **options,
            )
        )


@pytest.fixture
def picture(tmp_path):
    return write_image(tmp_path / "picture.png")


@pytest.fixture
def sound(tmp_path):
    return write_wav(tmp_path / "sound.wav", seconds=1)
