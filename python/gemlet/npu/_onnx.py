"""Graphs in ONNX, through ONNX Runtime. Shape group 0 is NAME.onnx, and group N after it is NAME.gN.onnx."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gemlet._errors import DeviceError, ModelError
from gemlet.npu._graph import Graph, Port

CPU = "CPUExecutionProvider"
TYPES = {"tensor(float)": "float32", "tensor(uint32)": "uint32", "tensor(int32)": "int32", "tensor(int64)": "int64"}


class OnnxRuntime:
    suffix = ".onnx"

    def __init__(self, provider: str | None, options: Mapping[str, str], threads: int) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise DeviceError(".onnx files need ONNX Runtime, which `pip install onnxruntime` adds") from error
        self._ort, self._options, self._threads = onnxruntime, dict(options), threads
        self.device = provider or CPU
        if self.device not in (known := onnxruntime.get_available_providers()):
            raise DeviceError(f"ONNX Runtime has no provider {self.device} here, only {', '.join(known)}")

    def open(self, path: Path) -> list[Callable[[], Graph]]:
        paths = [path]
        while (following := path.with_suffix(f".g{len(paths)}.onnx")).exists():
            paths.append(following)
        return [partial(self._load, each, group) for group, each in enumerate(paths)]

    def _load(self, path: Path, group: int) -> Graph:
        settings = self._ort.SessionOptions()
        settings.intra_op_num_threads = self._threads
        # There are hundreds of sessions, each with threads and memory of its own. A layer's groups map one file of
        # weights, of which each would otherwise pack a copy.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        settings.add_session_config_entry("session.disable_prepacking", "1")
        settings.enable_cpu_mem_arena = False
        try:
            session = self._ort.InferenceSession(path, settings, [(self.device, self._options)], enable_fallback=0)
        except Exception as error:
            raise ModelError(f"{path}: {self.device} cannot load it: {error}") from error
        if self.device not in session.get_providers():  # It would go on with the CPU's.
            raise DeviceError(f"{self.device} did not start; ONNX Runtime's log has the cause")

        def ports(nodes: Sequence[Any]) -> list[Port]:
            return [Port(node.name, tuple(node.shape), np.dtype(TYPES.get(node.type, "void"))) for node in nodes]

        inputs, outputs = ports(session.get_inputs()), ports(session.get_outputs())
        return Graph(str(path), group, inputs, outputs, partial(session.run, None))
