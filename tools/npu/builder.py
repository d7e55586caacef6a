"""Writing ONNX graphs node by node."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tools.fixtures.tensors import Array, Shape

OPSET, IR_VERSION = 17, 8  # Old enough for NPU compilers.
PAGE = 4096


class WeightFile:
    """External data that several graphs share. Each tensor starts on a page, so that a runtime can map it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._written: dict[str, TensorProto] = {}

    def tensor(self, name: str, values: Array) -> TensorProto:
        if name not in self._written:
            with self._path.open("ab") as file:
                file.write(bytes(-file.tell() % PAGE))
                place = {"location": self._path.name, "offset": file.tell(), "length": 4 * values.size}
                file.write(np.ascontiguousarray(values, "<f4").data)
            tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=values.shape)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            self._written[name] = tensor
        return self._written[name]


class Builder:
    """Values are known by their names."""

    def __init__(self, weights: WeightFile) -> None:
        self._weights = weights
        self._graph = onnx.GraphProto()
        self._constants: dict[str, TensorProto] = {}

    def input(self, name: str, shape: Shape, dtype: int = TensorProto.FLOAT) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, name: str, value: str, shape: Shape) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name], name))
        self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def weight(self, name: str, values: Array) -> str:
        self._constants[name] = self._weights.tensor(name, values)
        return name

    def op(self, kind: str, *inputs: str | float | Shape, **attributes: Any) -> str:
        """A number becomes a float32 constant, and a tuple one of int64."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        name = f"{kind}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def _constant(self, value: float | Shape) -> str:
        name = f"constant_{len(self._constants)}"
        values = np.array(value, np.int64 if isinstance(value, tuple) else np.float32)
        self._constants[name] = numpy_helper.from_array(values, name)
        return name

    def save(self, path: Path) -> None:
        self._graph.name = path.stem
        self._graph.initializer.extend(self._constants.values())
        model = helper.make_model(self._graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
        onnx.save(model, path)
