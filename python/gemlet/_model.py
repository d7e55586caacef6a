"""The engine works on other threads, without the GIL, while the caller's waits where Ctrl-C can reach it."""

import fnmatch
import logging
import os
import queue
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack, overload

import numpy as np
import numpy.typing as npt

from gemlet import _native
from gemlet._errors import Error, UsageError
from gemlet._reply import Delta, Reply, reply_from
from gemlet._requests import (
    Format,
    Prompt,
    Settings,
    assign,
    check_names,
    choose,
    embedding_request_of,
    prompt_of,
    request_of,
)

Result = TypeVar("Result")
Path = str | os.PathLike[str]

log = logging.getLogger("gemlet")


class Machine(TypedDict, total=False):
    device: str
    isa: str
    threads: int
    memory: int | str
    gpu_memory: int | str
    context: int
    prefill_chunk: int
    expert_slots: int
    parallel: int
    kv: int | Path
    draft: Path
    draft_depth: int
    cache_dir: Path
    cache_size: int | str
    media: Path
    vision_model: Path
    chat_template: str
    lora: Path


def options_of(machine: Machine) -> _native.Options:
    check_names(machine, Machine.__optional_keys__)
    options = _native.Options()
    options.parallel = 8
    for name, value in machine.items():
        if value is None:
            continue
        if name == "device":
            value = choose(_native.Device, value, "device")
        elif name in ("memory", "gpu_memory", "cache_size") and isinstance(value, str):
            value = _native.parse_bytes(value)
        elif name in ("kv", "draft"):
            value = str(value)
        assign(options, name, value)
    return options


@contextmanager
def workers(count: int) -> Iterator[tuple[ThreadPoolExecutor, _native.Stop]]:
    """However the block ends, the work has been stopped and has ended before the caller goes on."""
    pool, stop = ThreadPoolExecutor(count, "gemlet"), _native.Stop()
    try:
        yield pool, stop
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def interruptibly(work: Callable[[_native.Stop], Result]) -> Result:
    with workers(1) as (pool, stop):
        return pool.submit(work, stop).result()


def show_download(file: str, done: int, total: int) -> None:
    if sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules):
        end = "\n" if done == total else ""
        print(f"\r{file}: {done >> 20} of {total >> 20} MiB", end=end, file=sys.stderr, flush=True)


class Stream:
    """An answer as it is written. Iterate for its `Delta`s; closing it, or dropping it, stops the work."""

    def __init__(self, engine: _native.Engine, request: _native.Request) -> None:
        items: queue.SimpleQueue[Delta | Reply | Exception] = queue.SimpleQueue()
        stop = _native.Stop()

        def work() -> None:
            try:
                on_text = lambda text, reasoning: items.put(Delta(text, reasoning))  # noqa: E731
                items.put(reply_from(engine.generate(request, stop, log.warning, on_text)))
            except Exception as error:
                items.put(error)

        def end() -> None:
            stop.set()
            if thread is not threading.current_thread():
                thread.join()

        # The thread knows nothing of this object, which can therefore be collected. Python's exit also runs `end`.
        thread = threading.Thread(target=work, name="gemlet", daemon=True)
        thread.start()
        self._items = items
        self._end = weakref.finalize(self, end)
        self._outcome: Reply | Exception | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Delta:
        try:
            item = self._outcome or self._items.get()
        except BaseException:
            self.close()
            raise
        if isinstance(item, Delta):
            return item
        self._outcome = item
        raise StopIteration if isinstance(item, Reply) else item

    @property
    def reply(self) -> Reply:
        """The whole answer, once it has ended. After `close` it is "cancelled", or an `Error` if it never began."""
        for _ in self:
            pass
        assert isinstance(self._outcome, Reply)
        return self._outcome

    def close(self) -> None:
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Model:
    """A Gemma 4 model. Any number of threads may use it at once, and their requests share its steps.

    `name` is a folder, a GGUF file, "owner/repo[:quant]", one of "e2b", "e4b", "12b", "26b", "31b" and
    "embeddinggemma", or "demo", which is a toy. The keywords are named after the command line's machine flags.
    """

    def __init__(self, name: Path = "e2b", **machine: Unpack[Machine]) -> None:
        options = options_of(machine)
        self._parallel = options.parallel
        self._engine = interruptibly(
            lambda stop: _native.open(os.fspath(name), options, stop, log.warning, show_download)
        )

    @property
    def context(self) -> int:
        """The most tokens of prompt and answer together."""
        return self._engine.context

    @property
    def hidden_size(self) -> int:
        return self._engine.hidden_size

    @property
    def embedding_size(self) -> int:
        """The length of a whole vector; 0 for a model that chats."""
        return self._engine.embedding_size

    def generate(self, prompt: Prompt, **settings: Unpack[Settings]) -> Reply:
        """Answers text, a list of text and media, a list of messages, or a list of token ids."""
        return interruptibly(lambda stop: self._answer(prompt, settings, stop))

    def chat(self, messages: Sequence[Mapping[str, Any]], **settings: Unpack[Settings]) -> Reply:
        """Answers a conversation: dictionaries with a "role" and a "content", as in the OpenAI API."""
        return self.generate(messages, **settings)

    def stream(self, prompt: Prompt, **settings: Unpack[Settings]) -> Stream:
        return Stream(self._engine, request_of(prompt, settings, self.hidden_size))

    @overload
    def batch(
        self, prompts: Iterable[Prompt], *, return_errors: Literal[False] = False, **settings: Unpack[Settings]
    ) -> list[Reply]: ...
    @overload
    def batch(
        self, prompts: Iterable[Prompt], *, return_errors: Literal[True], **settings: Unpack[Settings]
    ) -> list[Reply | Error]: ...
    def batch(
        self, prompts: Iterable[Prompt], *, return_errors: bool = False, **settings: Unpack[Settings]
    ) -> Sequence[Reply | Error]:
        """Answers each prompt, `parallel` at a time. With `return_errors`, an error takes its reply's place."""
        if isinstance(prompts, str):
            raise UsageError("a batch is a list of prompts")

        def answer(prompt: Prompt) -> Reply | Error:
            try:
                return self._answer(prompt, settings, stop)
            except Error as error:
                if return_errors:
                    return error
                raise

        with workers(self._parallel) as (pool, stop):
            return list(pool.map(answer, prompts))

    def embed(
        self, inputs: object, *, task: str | None = None, dimensions: int | None = None
    ) -> npt.NDArray[np.float32]:
        """Vectors of unit length: `[dimensions]` for a text or one of the media, and `[inputs, dimensions]` for a list.

        An item of the list is a text, one of the media, or a list of those that makes one vector. `task` names one of
        the model's prompts, such as "query" or "document".
        """
        if isinstance(inputs, bytes | Mapping):
            raise UsageError(f"an input is text, media or a list, not {type(inputs).__name__}")
        if isinstance(inputs, str) or not isinstance(inputs, Iterable):
            vector: npt.NDArray[np.float32] = self.embed([inputs], task=task, dimensions=dimensions)[0]
            return vector
        items = list(inputs)
        if not items and self.embedding_size:
            return np.empty((0, dimensions or self.embedding_size), np.float32)

        def work(stop: _native.Stop) -> bytearray:
            return self._engine.embed(embedding_request_of(items, task, dimensions, self.hidden_size), stop)

        return np.frombuffer(interruptibly(work), np.float32).reshape(len(items), -1)

    def tokenize(self, text: str) -> list[int]:
        """No <bos> is added, and a marker that the text spells out becomes its token."""
        return self._engine.tokenize(text)

    def detokenize(self, ids: Iterable[int]) -> str:
        return self._engine.detokenize([int(token) for token in ids])

    def trace(
        self, prompt: Prompt, stages: str | Sequence[str] = (), **form: Unpack[Format]
    ) -> dict[str, npt.NDArray[Any]]:
        """The prompt's "ids", its "logits", and the stages whose names match any of the patterns, such as "layers.4.*".

        Each but the ids is float32 `[rows, width]`.
        """
        return self._observe(prompt, [stages] if isinstance(stages, str) else stages, form, with_logits=True)

    def per_layer_inputs(self, prompt: Prompt, **form: Unpack[Format]) -> npt.NDArray[np.float32]:
        """What E2B and E4B feed each layer for each token, `[tokens, layers, width]`. This runs the whole model."""
        found = self._observe(prompt, ["per_layer_inputs"], form, with_logits=False)
        if "per_layer_inputs" not in found:
            raise UsageError("this model has no per-layer inputs; only E2B and E4B do")
        return found["per_layer_inputs"].reshape(len(found["ids"]), self._engine.layer_count, -1)

    def _answer(self, prompt: Prompt, settings: Settings, stop: _native.Stop) -> Reply:
        request = request_of(prompt, settings, self.hidden_size)
        return reply_from(self._engine.generate(request, stop, log.warning, None))

    def _observe(
        self, prompt: Prompt, patterns: Sequence[str], form: Format, *, with_logits: bool
    ) -> dict[str, npt.NDArray[Any]]:
        check_names(form, Format.__optional_keys__)
        native = prompt_of(prompt, form, self.hidden_size)
        pieces: dict[str, list[tuple[int, npt.NDArray[np.float32]]]] = defaultdict(list)
        logits = bytearray()

        def wants(name: str) -> bool:
            return any(fnmatch.fnmatchcase(name, start + pattern) for pattern in patterns for start in ("", "*."))

        def keep(name: str, first: int, width: int, floats: bytes) -> None:
            pieces[name].append((first, np.frombuffer(floats, np.float32).reshape(-1, width)))

        def work(stop: _native.Stop) -> list[int]:
            on_logits = logits.extend if with_logits else None
            return self._engine.trace(native, stop, on_logits, wants if patterns else None, keep)

        found: dict[str, npt.NDArray[Any]] = {"ids": np.array(interruptibly(work), np.int32)}
        if with_logits:
            found["logits"] = np.frombuffer(logits, np.float32).reshape(len(found["ids"]), -1)
        for name, rows in pieces.items():
            found[name] = np.concatenate([values for _, values in sorted(rows, key=lambda piece: piece[0])])
        return found
