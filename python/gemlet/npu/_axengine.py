"""Graphs for AXERA's NPUs, through pyaxengine. The comments give what its source, at 0.1.3, asks of a caller."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gemlet._errors import DeviceError, ModelError
from gemlet.npu._graph import Array, Graph, Port


class AxEngine:
    suffix = ".axmodel"
    device = "axengine"

    def __init__(self, provider: str | None) -> None:
        try:
            import axengine  # It also raises ImportError if it finds none of the vendor's libraries.
        except ImportError as error:
            raise DeviceError(f".axmodel files need AXERA's pyaxengine and its driver: {error}") from error
        self._open_session = partial(axengine.InferenceSession, providers=provider)

    def open(self, path: Path) -> list[Callable[[], Graph]]:
        try:
            session = self._open_session(str(path))
        except Exception as error:
            raise ModelError(f"{path}: axengine cannot load it: {error}") from error
        return [partial(graph_of, session, path, group) for group in range(count_groups(session))]


def count_groups(session: Any) -> int:
    """No method says. Its check of the range is off by one, so the first group too many gives an IndexError."""
    groups = itertools.count(1)
    try:
        while True:
            session.get_inputs(group := next(groups))
    except (IndexError, ValueError):
        return group


def graph_of(session: Any, path: Path, group: int) -> Graph:
    def ports(nodes: Sequence[Any]) -> list[Port]:
        return [Port(node.name, tuple(node.shape), node.dtype) for node in nodes]

    def run(feed: dict[str, Array]) -> Any:
        # Names are checked against group 0's whatever the group. So the outputs go unnamed, and an input that ends in
        # "_GROUP" is also given under its plain name, which is then ignored.
        plain = {name.removesuffix(f"_{group}"): value for name, value in feed.items()}
        return session.run(None, plain | feed, shape_group=group)

    label = f"{path}, shape group {group}"
    return Graph(label, group, ports(session.get_inputs(group)), ports(session.get_outputs(group)), run)
