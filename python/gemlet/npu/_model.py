"""gemlet's Model, over a folder of graphs."""

import atexit
import gc
import os
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path

import gemlet
from gemlet import _native
from gemlet._errors import ModelError, UsageError
from gemlet._model import log, options_of
from gemlet._work import Background, SharedEngine, note_collection
from gemlet.npu._axengine import AxEngine
from gemlet.npu._decoder import Decoder
from gemlet.npu._folder import LAYER, matching
from gemlet.npu._onnx import OnnxRuntime

gc.callbacks.append(note_collection)


def choose_runtime(
    folder: Path, provider: str | None, options: Mapping[str, str], threads: int
) -> AxEngine | OnnxRuntime:
    if not (provider.lower().startswith("ax") if provider else matching(folder, LAYER, AxEngine.suffix)):
        return OnnxRuntime(provider, options, threads)
    if options:
        raise UsageError("axengine takes no provider options")
    return AxEngine(provider)


def close_if_alive(reference: weakref.ref[SharedEngine]) -> None:
    if engine := reference():
        engine.close()


class Model(gemlet.Model):
    """A model whose layers are compiled graphs. It answers one request at a time, and others wait their turn.

    `provider` is an execution provider of ONNX Runtime or of axengine. Without one, .axmodel files run on the first
    that axengine finds, and .onnx files on the CPU.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        provider: str | None = None,
        provider_options: Mapping[str, str] | None = None,
        threads: int = 0,
        chat_template: str = "auto",
    ) -> None:
        self._folder = Path(folder).resolve()
        if not self._folder.is_dir():
            raise ModelError(f"{folder}: there is no such folder; give the one that holds the graphs")
        options = options_of({"threads": threads, "chat_template": chat_template})
        layout = _native.read_outside_layout(self._folder)
        decoder = Decoder(self._folder, layout, choose_runtime(self._folder, provider, provider_options or {}, threads))
        self._limits = decoder.limits
        engine = _native.open_outside(self._folder, decoder, self._limits, options)
        engine.for_each_note(log.warning)
        self._adopt(engine, parallel=1)
        atexit.register(close_if_alive, weakref.ref(self._engine))  # This runs before axengine shuts its driver down.

    def serve(
        self,
        host: str = "127.0.0.1",
        port: int = 8080,
        api_key: str | None = None,
        on_ready: Callable[[str, str], object] = lambda url, key: print(f"Serving at {url}", key and f"API key: {key}"),
    ) -> None:
        """Runs gemlet's server until Ctrl-C or `close`. `on_ready` gets its address, and any key that it has made.

        `api_key` is by default $GEMLET_API_KEY. Without either, a server that other machines can reach makes one.
        """
        given = (os.environ.get("GEMLET_API_KEY") or None) if api_key is None else api_key
        key = (given or "").removeprefix("\ufeff").strip()  # From a file, it may have a byte order mark and a line end.
        if given is not None and not key:
            name = "GEMLET_API_KEY" if api_key is None else "the API key"
            raise UsageError(f"{name} is empty; give a key, or leave it out")
        if not 0 <= port <= 65535:
            raise UsageError(f"a port is a number from 0 to 65535, not {port}")

        # It is a daemon's work, so a program that serves from a daemon thread of its own can exit.
        work: Background[tuple[int, str] | None] = Background()
        stop, results = work.stop, work.results

        def ready(bound: int, used: str) -> None:
            results.put((bound, used))

        def run() -> None:
            with self._engine.use(stop) as engine:
                _native.serve_outside(engine, self._limits, self._folder.name, host, port, key, stop, ready, log.info)

        try:
            work.start(run)
            while (result := results.get()) is not None:
                if isinstance(result, Exception):
                    raise result
                bound, used = result
                on_ready(f"http://{f'[{host}]' if ':' in host else host}:{bound}", "" if key else used)
        finally:
            work.end()
