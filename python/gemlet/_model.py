"""A model, and the ways of asking it."""

import fnmatch
import functools
import logging
import os
import sys
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, Literal, Self, TypedDict, Unpack, overload

import numpy as np
import numpy.typing as npt

from gemlet import _native
from gemlet._errors import Error, UsageError
from gemlet._reply import Delta, Reply, logprobs_from, reply_from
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
from gemlet._work import Background, SharedEngine, interruptibly, workers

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
    cpu_layers: int
    reproducible: bool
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


def show_download(file: str, done: int, total: int) -> None:
    if sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules):
        end = "\n" if done == total else ""
        print(f"\r{file}: {done >> 20} of {total >> 20} MiB", end=end, file=sys.stderr, flush=True)


class Stream:
    """An answer as it is written. Iterate for its `Delta`s; closing it, or dropping it, stops the work."""

    def __init__(self, shared: SharedEngine, request: _native.Request, settings: Settings) -> None:
        self._work: Background[Delta | Reply] = Background()
        stop, items = self._work.stop, self._work.results

        def on_text(text: str, reasoning: str, scored: list[_native.TokenLogprobs]) -> None:
            items.put(Delta(text, reasoning, logprobs_from(scored)))

        def answer() -> Reply:
            with shared.use(stop) as engine:
                return reply_from(engine.generate(request, stop, log.warning, on_text), settings)

        self._work.start(answer)
        self._outcome: Reply | Exception | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Delta:
        try:
            item = self._outcome or self._work.results.get()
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
        self._work.end()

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
        engine = interruptibly(lambda stop: _native.open(os.fspath(name), options, stop, log.warning, show_download))
        self._adopt(engine, options.parallel)

    def _adopt(self, engine: _native.Engine, parallel: int) -> None:
        self._parallel = parallel
        self._context, self._layer_count = engine.context, engine.layer_count
        self._hidden_size, self._embedding_size = engine.hidden_size, engine.embedding_size
        self._engine = SharedEngine(engine)

    def close(self) -> None:
        """Stops the answers in progress, and frees the model's memory. Later calls raise `UsageError`."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def context(self) -> int:
        """The most tokens of prompt and answer together."""
        return self._context

    @property
    def hidden_size(self) -> int:
        return self._hidden_size

    @property
    def embedding_size(self) -> int:
        """The length of a whole vector; 0 for a model that chats."""
        return self._embedding_size

    def generate(self, prompt: Prompt, **settings: Unpack[Settings]) -> Reply:
        """Answers text, a list of text and media, a list of messages, or a list of token ids."""
        return interruptibly(lambda stop: self._answer(prompt, settings, stop))

    def chat(self, messages: Sequence[Mapping[str, Any]], **settings: Unpack[Settings]) -> Reply:
        """Answers a conversation: dictionaries with a "role" and a "content", as in the OpenAI API."""
        return self.generate(messages, **settings)

    def stream(self, prompt: Prompt, **settings: Unpack[Settings]) -> Stream:
        self._engine.check_open()
        return Stream(self._engine, request_of(prompt, settings, self.hidden_size), settings)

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
        self._check_batch(prompts)
        with workers(self._parallel) as (pool, stop):
            return list(pool.map(lambda prompt: self._outcome(prompt, settings, stop, return_errors), prompts))

    @overload
    def as_completed(
        self, prompts: Iterable[Prompt], *, return_errors: Literal[False] = False, **settings: Unpack[Settings]
    ) -> Generator[tuple[int, Reply], None, None]: ...
    @overload
    def as_completed(
        self, prompts: Iterable[Prompt], *, return_errors: Literal[True], **settings: Unpack[Settings]
    ) -> Generator[tuple[int, Reply | Error], None, None]: ...
    def as_completed(
        self, prompts: Iterable[Prompt], *, return_errors: bool = False, **settings: Unpack[Settings]
    ) -> Generator[tuple[int, Reply | Error], None, None]:
        """Like `batch`, but yields each prompt's index and reply as soon as that has ended.

        A prompt is taken only when there is room for it. Closing the generator, or dropping it, stops the work.
        """
        self._check_batch(prompts)
        work: Background[tuple[int, Reply | Error]] = Background()
        stop = work.stop

        def answer(index: int, prompt: Prompt) -> tuple[int, Reply | Error]:
            return index, self._outcome(prompt, settings, stop, return_errors)

        def next_to_end() -> tuple[int, Reply | Error]:
            if isinstance(result := work.results.get(), Exception):
                raise result
            return result

        running = 0
        try:
            for index, prompt in enumerate(prompts):
                work.start(functools.partial(answer, index, prompt))
                running += 1
                while running == self._parallel or not work.results.empty():
                    running -= 1
                    yield next_to_end()
            for _ in range(running):
                yield next_to_end()
        finally:
            work.end()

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
            with self._engine.use(stop) as engine:
                return engine.embed(embedding_request_of(items, task, dimensions, self.hidden_size), stop)

        return np.frombuffer(interruptibly(work), np.float32).reshape(len(items), -1)

    def tokenize(self, text: str) -> list[int]:
        """No <bos> is added, and a marker that the text spells out becomes its token."""
        with self._engine.use(_native.Stop()) as engine:
            return engine.tokenize(text)

    def detokenize(self, ids: Iterable[int]) -> str:
        tokens = [int(token) for token in ids]
        with self._engine.use(_native.Stop()) as engine:
            return engine.detokenize(tokens)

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
        return found["per_layer_inputs"].reshape(len(found["ids"]), self._layer_count, -1)

    def _answer(self, prompt: Prompt, settings: Settings, stop: _native.Stop) -> Reply:
        request = request_of(prompt, settings, self.hidden_size)
        with self._engine.use(stop) as engine:
            return reply_from(engine.generate(request, stop, log.warning, None), settings)

    def _check_batch(self, prompts: Iterable[Prompt]) -> None:
        self._engine.check_open()
        if isinstance(prompts, str):
            raise UsageError("a batch is a list of prompts")

    def _outcome(self, prompt: Prompt, settings: Settings, stop: _native.Stop, return_errors: bool) -> Reply | Error:
        try:
            return self._answer(prompt, settings, stop)
        except Error as error:
            if return_errors:
                return error
            raise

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
            with self._engine.use(stop) as engine:
                return engine.trace(native, stop, on_logits, wants if patterns else None, keep)

        found: dict[str, npt.NDArray[Any]] = {"ids": np.array(interruptibly(work), np.int32)}
        if with_logits:
            found["logits"] = np.frombuffer(logits, np.float32).reshape(len(found["ids"]), -1)
        for name, rows in pieces.items():
            found[name] = np.concatenate([values for _, values in sorted(rows, key=lambda piece: piece[0])])
        return found
