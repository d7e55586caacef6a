"""The host's part in running the layers: their caches, their masks, and the choice of shape group."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gemlet import _native
from gemlet._errors import ModelError
from gemlet.npu._graph import Array, Graph

Groups = Sequence[Callable[[], Graph]]  # Each loads one shape group of a file.

INPUTS = ["K_cache", "V_cache", "indices", "input", "mask", "per_layer_input"]
HIDDEN = np.float32(-65536)  # In a mask.


class Extent(NamedTuple):
    """What a shape group takes: so many tokens, beside so many rows of cache."""

    rows: int
    past: int


def extent_of(graph: Graph) -> Extent:
    graph.require_names(INPUTS)
    match graph.inputs["mask"].shape:
        case (1, int(rows), int(keys)) if 0 < rows <= keys:
            return Extent(rows, keys - rows)
        case shape:
            raise ModelError(f"{graph.label}: its mask must have a fixed shape [1, tokens, keys], not {list(shape)}")


def mask_of(extent: Extent, first: int, window: int) -> Array:
    """[rows, past + rows]. The cache's rows from `first` on are empty, and the step's own keys come after it."""
    queries = first + np.arange(extent.rows)
    keys = np.concatenate([np.arange(extent.past), queries])
    distance = queries[:, None] - keys
    seen = (distance >= 0) & (distance < (window or np.inf))
    seen[:, first : extent.past] = False
    return np.where(seen, np.float32(0), HIDDEN)


def padded(values: Array, rows: int) -> Array:
    return np.pad(values, [(0, rows - len(values))] + [(0, 0)] * (values.ndim - 1))


class Layers:
    def __init__(self, layout: _native.OutsideLayout, files: Sequence[tuple[Path, Groups]]) -> None:
        self._layout, self._layers, self._files = layout, layout.layers, files
        self._owners = 1 + max(layer.kv_donor for layer in self._layers)  # They come first.
        self._graphs = {(0, group): load() for group, load in enumerate(files[0][1])}
        self._extents = [extent_of(graph) for graph in self._graphs.values()]
        if self._extents[0].rows != 1:
            raise ModelError(f"{self._graphs[0, 0].label}: it must take one token, not {self._extents[0].rows}")
        self.context = self._extents[0].past + 1

        for path, groups in files:
            if len(groups) != len(self._extents):
                raise ModelError(f"{path}: it has {len(groups)} shape groups, but layer 0 has {len(self._extents)}")
        for group in range(len(self._extents)):
            self._check(0, group, self._graphs[0, group])
            # The layers that borrow keys read a slice only for its logits, which few requests ask for.
            for index in range(1, self._owners if group > 0 else len(files)):
                self._graph(index, group)

        rows = max(self.context, *(extent.past for extent in self._extents))
        self._caches = [  # [keys and values, rows, width]
            np.zeros((2, rows, layer.kv_width), self._graphs[index, 0].inputs["K_cache"].dtype)
            for index, layer in enumerate(self._layers[: self._owners])
        ]
        self._length = 0

    def _graph(self, index: int, group: int) -> Graph:
        if (index, group) not in self._graphs:
            self._graphs[index, group] = self._check(index, group, self._files[index][1][group]())
        return self._graphs[index, group]

    def _check(self, index: int, group: int, graph: Graph) -> Graph:
        graph.require_names(INPUTS)
        (rows, past), width, is_owner = self._extents[group], self._layers[index].kv_width, index < self._owners
        stream, new = (1, rows, self._layout.hidden_size), (1, rows, width)
        cached = past if is_owner else past + rows
        # No input can be empty, so the first slice takes a dummy of any shape.
        inputs = {name: (1, cached, width) if cached else graph.inputs[name].shape for name in ("K_cache", "V_cache")}
        inputs |= {"indices": (1, rows), "input": stream, "mask": (1, rows, past + rows)}
        inputs |= {"per_layer_input": (1, rows, self._layout.per_layer_width)}
        graph.require(inputs, {"output": stream} | ({"K_cache_out": new, "V_cache_out": new} if is_owner else {}))
        return graph

    def _slice_group(self, first: int) -> int:
        """The cheapest that has room for the cache; or past them all, the one that decodes.

        Positions and masks are inputs, so a slice can start anywhere, as it does after a part that was reused.
        """
        fitting = [(extent.past, group) for group, extent in enumerate(self._extents) if group and extent.past >= first]
        return min(fitting)[1] if fitting else 0

    def most_rows(self, first: int) -> int:
        return self._extents[self._slice_group(first)].rows

    def forward(self, first: int, embeddings: Array, per_layer_inputs: Array, needs_logits: bool) -> Array:
        """Takes [rows, hidden] and [rows, layers, width]. Returns the stream after the last layer that it ran."""
        count = len(embeddings)
        group = self._slice_group(first) if count > 1 else 0
        extent = self._extents[group]
        for cache in self._caches:
            cache[:, first : self._length] = 0  # No mask hides a NaN that a failed step has left.
        self._length = first + count

        indices = np.minimum(first + np.arange(extent.rows), self._length - 1)  # The padding may pass the context.
        masks = {window: mask_of(extent, first, window) for window in {layer.window for layer in self._layers}}
        stream, inputs = padded(embeddings, extent.rows), padded(per_layer_inputs, extent.rows)
        lent: dict[int, Array] = {}
        for index, layer in enumerate(self._layers if needs_logits else self._layers[: self._owners]):
            graph, cache = self._graph(index, group), self._caches[layer.kv_donor]
            if index < self._owners:
                keys, values = cache[:, : extent.past] if extent.past else dummies_for(graph)
            else:
                if layer.kv_donor not in lent:
                    lent[layer.kv_donor] = np.zeros((2, extent.past + extent.rows, layer.kv_width), cache.dtype)
                    lent[layer.kv_donor][:, :first] = cache[:, :first]
                    lent[layer.kv_donor][:, extent.past : extent.past + count] = cache[:, first : self._length]
                keys, values = lent[layer.kv_donor]
            results = graph.run(
                K_cache=keys,
                V_cache=values,
                indices=indices,
                input=stream,
                mask=masks[layer.window],
                per_layer_input=inputs[:, index],
            )
            stream = results["output"][0]
            if index < self._owners:
                cache[0, first : self._length] = results["K_cache_out"][0, :count]
                cache[1, first : self._length] = results["V_cache_out"][0, :count]
        return stream[:count]


def dummies_for(graph: Graph) -> tuple[Array, Array]:
    return np.zeros(graph.inputs["K_cache"].shape), np.zeros(graph.inputs["V_cache"].shape)
