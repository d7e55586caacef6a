"""One graph of fixed shapes, whichever runtime has it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from gemlet._errors import DeviceError, ModelError

Array = npt.NDArray[Any]
Shape = tuple[int, ...]

FLOATS = ("float32", "bfloat16")  # This family overflows float16.
INTEGERS = ("uint32", "int32", "int64")


class Port(NamedTuple):
    name: str  # As the runtime knows it.
    shape: Shape
    dtype: np.dtype[Any]


def without_leading_ones(shape: Shape) -> Shape:
    return tuple(itertools.dropwhile(lambda size: size == 1, shape))


class Graph:
    """Its inputs and outputs go by their names less any "_GROUP". `run` returns the outputs in their order."""

    def __init__(
        self,
        label: str,
        group: int,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        run: Callable[[dict[str, Array]], Sequence[Array]],
    ) -> None:
        self.label, self._run = label, run
        self.inputs = {port.name.removesuffix(f"_{group}"): port for port in inputs}
        self.outputs = {port.name.removesuffix(f"_{group}"): port for port in outputs}

    def require_names(self, names: Sequence[str]) -> None:
        if self.inputs.keys() != set(names):
            raise ModelError(f"{self.label}: its inputs are {', '.join(self.inputs)}, but must be {', '.join(names)}")

    def require(self, inputs: Mapping[str, Shape], outputs: Mapping[str, Shape]) -> None:
        """It must have just these inputs, and at least these outputs."""
        self.require_names(list(inputs))
        for kind, ports, shapes in [("input", self.inputs, inputs), ("output", self.outputs, outputs)]:
            for name, shape in shapes.items():
                if (port := ports.get(name)) is None:
                    raise ModelError(f"{self.label}: it has no output {name}, only {', '.join(ports)}")
                if port.shape != shape:
                    raise ModelError(
                        f"{self.label}: its {kind} {name} has the shape {list(port.shape)}, where config.json and the "
                        f"other graphs call for {list(shape)}"
                    )
                if port.dtype.name not in (types := INTEGERS if name == "indices" else FLOATS):
                    raise ModelError(f"{self.label}: its {kind} {name} must be {' or '.join(types)}")

    def find_output(self, shape: Shape) -> str:
        """The name of the first output that has floats of this shape, with or without a batch of one."""
        for name, port in self.outputs.items():
            if without_leading_ones(port.shape) == without_leading_ones(shape) and port.dtype.name in FLOATS:
                return name
        raise ModelError(f"{self.label}: it has no output of {list(shape)} floats, which config.json calls for")

    def run(self, **values: Array) -> dict[str, Array]:
        """Each value is given its input's type and shape."""
        try:
            feed = {
                port.name: np.ascontiguousarray(values[name], port.dtype).reshape(port.shape)
                for name, port in self.inputs.items()
            }
            return dict(zip(self.outputs, self._run(feed), strict=True))
        except Exception as error:  # The runtimes' exceptions have no other base in common.
            raise DeviceError(f"running a graph failed: {error} ({self.label})") from error


def float_bytes(values: Array) -> bytes:
    return values.astype(np.float32).tobytes()
