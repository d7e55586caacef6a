"""gemlet as stages of Ray Data. It needs the extra: `pip install "gemlet[ray]"`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, Unpack

import numpy as np
import numpy.typing as npt

from gemlet._errors import ContextError, DeviceError, Error, MediaError, ModelError, UsageError
from gemlet._model import Machine, Model, Path, options_of
from gemlet._reply import Reply
from gemlet._requests import Prompt, Settings, embedding_request_of, request_of

try:
    import pyarrow as pa  # type: ignore[import-untyped]
    import ray.data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('gemlet.ray needs Ray: pip install "gemlet[ray]"', name=error.name) from error

__all__ = ["embed", "generate"]

Row = Mapping[str, Any]
Source = str | Callable[[Row], Any]  # A column's name, or a function of the row.
Result = TypeVar("Result")

# Of a task whose worker dies or whose model fails. A model that can never load must not be tried for ever.
RETRIES = 10


def outcomes_of(
    table: pa.Table, source: Source, noun: str, run: Callable[[list[Any]], Sequence[Result | Exception]]
) -> list[Result | Exception]:
    """For each row, what `run` made of its value, or why it has none."""
    outcomes: dict[int, Result | Exception] = {}
    values: dict[int, Any] = {}
    rows = (table.select([source]) if isinstance(source, str) else table).to_pylist()
    for index, row in enumerate(rows):
        try:
            value = row[source] if isinstance(source, str) else source(row)
            if value is None:
                raise UsageError(f"the row has no {noun}")
            values[index] = value
        except Exception as error:  # The caller's own function may raise anything.
            outcomes[index] = error
    outcomes.update(zip(values, run(list(values.values())), strict=True))
    return [outcomes[index] for index in range(len(rows))]


def with_columns(table: pa.Table, columns: Mapping[str, pa.Array], outcomes: Sequence[object]) -> pa.Table:
    errors = [f"{type(each).__name__}: {each}" if isinstance(each, Exception) else None for each in outcomes]
    columns = {**columns, "error": pa.array(errors, pa.string())}
    table = table.drop_columns([name for name in columns if name in table.column_names])
    for name, values in columns.items():
        table = table.append_column(name, values)
    return table


class Worker(ABC):
    """One model, in one actor. A fault of the model fails the task, and the model is loaded afresh for the retry."""

    def __init__(self, name: Path, machine: Machine) -> None:
        self.name, self.machine = name, machine
        self.model: Model | None = None

    @abstractmethod
    def try_out(self, model: Model) -> None:
        """Raises what would otherwise fail every row."""

    @abstractmethod
    def add_columns(self, model: Model, table: pa.Table) -> pa.Table: ...

    def raise_own_faults(self, model: Model, outcomes: Sequence[object]) -> None:
        errors = [each for each in outcomes if isinstance(each, Error)]
        for error in errors:
            if isinstance(error, ModelError | DeviceError):
                raise error
        # A file that cannot be read, or memory that is short, may be the row's or the model's.
        if not all(isinstance(error, UsageError | ContextError | MediaError) for error in errors):
            self.try_out(model)

    def __call__(self, table: pa.Table) -> pa.Table:
        model, self.model = self.model, None
        if model is None:
            model = Model(self.name, **self.machine)
            self.try_out(model)
        table = self.add_columns(model, table)
        self.model = model
        return table


class ChatWorker(Worker):
    def __init__(self, name: Path, machine: Machine, prompt: Source, output: str, settings: Settings) -> None:
        super().__init__(name, machine)
        self.prompt, self.output, self.settings = prompt, output, settings

    def try_out(self, model: Model) -> None:
        settings: Settings = {"schema": self.settings["schema"]} if "schema" in self.settings else {}
        settings["max_tokens"] = 1
        model.generate([2], **settings)  # <bos>, which needs no chat template.

    def add_columns(self, model: Model, table: pa.Table) -> pa.Table:
        def answer(prompts: list[Prompt]) -> Sequence[Reply | Exception]:
            outcomes = model.batch(prompts, return_errors=True, **self.settings)
            self.raise_own_faults(model, outcomes)
            return outcomes

        outcomes = outcomes_of(table, self.prompt, "prompt", answer)
        replies = [each if isinstance(each, Reply) else None for each in outcomes]
        columns = {
            self.output: pa.array([reply.text if reply else None for reply in replies], pa.string()),
            "finish_reason": pa.array([reply.finish_reason if reply else None for reply in replies], pa.string()),
        }
        return with_columns(table, columns, outcomes)


class EmbeddingWorker(Worker):
    def __init__(
        self, name: Path, machine: Machine, source: Source, output: str, task: str | None, dimensions: int | None
    ) -> None:
        super().__init__(name, machine)
        self.source, self.output, self.task, self.dimensions = source, output, task, dimensions

    def try_out(self, model: Model) -> None:
        model.embed("", task=self.task, dimensions=self.dimensions)

    def vectors(self, model: Model, inputs: list[Any]) -> Sequence[npt.NDArray[np.float32] | Exception]:
        """One bad input fails its whole call, so a batch is halved until that one is alone."""
        try:
            return list(model.embed(inputs, task=self.task, dimensions=self.dimensions))
        except Error as error:
            self.raise_own_faults(model, [error])
            half = len(inputs) // 2
            return [*self.vectors(model, inputs[:half]), *self.vectors(model, inputs[half:])] if half else [error]

    def add_columns(self, model: Model, table: pa.Table) -> pa.Table:
        outcomes = outcomes_of(table, self.source, "input", lambda inputs: self.vectors(model, inputs))
        vectors = [None if isinstance(each, Exception) else each for each in outcomes]
        return with_columns(table, {self.output: pa.array(vectors, pa.list_(pa.float32()))}, outcomes)


def generate(
    dataset: ray.data.Dataset,
    model: Path = "e2b",
    *,
    prompt: str | Callable[[Row], Prompt] = "prompt",
    output: str = "response",
    workers: int | tuple[int, int] = 1,
    cpus: int | None = None,
    gpus: float = 0,
    batch_size: int = 64,
    machine: Machine | None = None,
    **settings: Unpack[Settings],
) -> ray.data.Dataset:
    """Adds the columns `output`, "finish_reason" and "error". A row that fails has only the last.

    `prompt` is a column's name, or a function of the row. Each of the `workers`, a count or a range, holds one model,
    `cpus` cores and `gpus` cards. `machine` holds the keywords of `Model`, and the rest are those of `Model.generate`.
    """
    request_of("", settings, 0)  # A wrong argument is better met here than in every worker.
    return stage(dataset, ChatWorker, model, (prompt, output, settings), workers, cpus, gpus, batch_size, machine)


def embed(
    dataset: ray.data.Dataset,
    model: Path = "embeddinggemma",
    *,
    input: Source = "text",
    output: str = "embedding",
    task: str | None = None,
    dimensions: int | None = None,
    workers: int | tuple[int, int] = 1,
    cpus: int | None = None,
    gpus: float = 0,
    batch_size: int = 256,
    machine: Machine | None = None,
) -> ray.data.Dataset:
    """Adds the columns `output`, a list of float32, and "error". A row that fails has only the last.

    `input` is a column's name, or a function from the row to a text, one of the media, or a list of those. `task` and
    `dimensions` are those of `Model.embed`, and the rest are those of `generate`.
    """
    embedding_request_of([], task, dimensions, 0)
    arguments = (input, output, task, dimensions)
    return stage(dataset, EmbeddingWorker, model, arguments, workers, cpus, gpus, batch_size, machine)


def stage(
    dataset: ray.data.Dataset,
    worker: type[Worker],
    model: Path,
    arguments: tuple[object, ...],
    workers: int | tuple[int, int],
    cpus: int | None,
    gpus: float,
    batch_size: int,
    machine: Machine | None,
) -> ray.data.Dataset:
    least, most = (workers, workers) if isinstance(workers, int) else workers
    cores, memory = fair_share(most)
    cpus = cpus or cores
    machine = {"threads": cpus, "memory": memory, "device": "cuda" if gpus else "cpu", **(machine or {})}
    options_of(machine)
    return dataset.map_batches(
        worker,
        fn_constructor_args=(os.fspath(model), machine, *arguments),
        compute=ray.data.ActorPoolStrategy(min_size=least, max_size=most),
        batch_size=batch_size,
        batch_format="pyarrow",
        num_cpus=cpus,
        num_gpus=gpus,
        retry_exceptions=True,
        max_task_retries=RETRIES,
    )


def fair_share(workers: int) -> tuple[int, int]:
    """Cores and bytes for each worker on the smallest node, with one core left for reading and writing."""
    if not ray.is_initialized():
        ray.init()
    cluster = ray.nodes()  # type: ignore[no-untyped-call]
    nodes = [node["Resources"] for node in cluster if node["Alive"] and node["Resources"].get("CPU")]
    if not nodes:  # The cluster has yet to scale up.
        return 1, 0
    sharing = -(-workers // len(nodes))
    cores, memory = (int(min(node.get(name, 0) for node in nodes)) for name in ("CPU", "memory"))
    return max(1, (cores - 1) // sharing), memory // sharing if sharing > 1 else 0
