"""gemlet as a stage of Ray Data. It needs the extra: `pip install "gemlet[ray]"`."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from gemlet._errors import Error, UsageError
from gemlet._model import Machine, Model, Path, options_of
from gemlet._reply import Reply
from gemlet._requests import Prompt, Settings, request_of

try:
    import pyarrow as pa  # type: ignore[import-untyped]
    import ray.data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('gemlet.ray needs Ray: pip install "gemlet[ray]"', name=error.name) from error

__all__ = ["generate"]

Row = Mapping[str, Any]


class Worker:
    """One model, in one actor."""

    def __init__(
        self, model: Path, machine: Machine, prompt: str | Callable[[Row], Prompt], output: str, settings: Settings
    ) -> None:
        self.model = Model(model, **machine)
        self.prompt, self.output, self.settings = prompt, output, settings

    def __call__(self, table: pa.Table) -> pa.Table:
        outcomes: dict[int, Reply | Exception] = {}
        prompts: dict[int, Prompt] = {}
        rows = (table.select([self.prompt]) if isinstance(self.prompt, str) else table).to_pylist()
        for index, row in enumerate(rows):
            try:
                prompts[index] = row[self.prompt] if isinstance(self.prompt, str) else self.prompt(row)
                if prompts[index] is None:
                    raise UsageError("the row has no prompt")
            except Exception as error:  # The caller's own function may raise anything.
                prompts.pop(index, None)
                outcomes[index] = error
        answers: list[Reply | Error] = self.model.batch(prompts.values(), return_errors=True, **self.settings)
        outcomes.update(zip(prompts, answers, strict=True))

        in_order = [outcomes[index] for index in range(len(rows))]
        columns = {
            self.output: [each.text if isinstance(each, Reply) else None for each in in_order],
            "finish_reason": [each.finish_reason if isinstance(each, Reply) else None for each in in_order],
            "error": [None if isinstance(each, Reply) else f"{type(each).__name__}: {each}" for each in in_order],
        }
        table = table.drop_columns([name for name in columns if name in table.column_names])
        for name, values in columns.items():
            table = table.append_column(name, pa.array(values, pa.string()))
        return table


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
    least, most = (workers, workers) if isinstance(workers, int) else workers
    cores, memory = fair_share(most)
    cpus = cpus or cores
    machine = {"threads": cpus, "memory": memory, "device": "cuda" if gpus else "cpu", **(machine or {})}

    # A wrong argument is better met here than in every worker.
    options_of(machine)
    request_of("", settings, 0)
    return dataset.map_batches(
        Worker,
        fn_constructor_args=(os.fspath(model), machine, prompt, output, settings),
        compute=ray.data.ActorPoolStrategy(min_size=least, max_size=most),
        batch_size=batch_size,
        batch_format="pyarrow",
        num_cpus=cpus,
        num_gpus=gpus,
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
