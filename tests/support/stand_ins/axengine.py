"""Stands in for AXERA's pyaxengine 0.1.3, with what its source asks of a caller, on ONNX Runtime's arithmetic.

Here an .axmodel is JSON: "groups" lists an ONNX file for each shape group, "dtype" is that of its floats, and with
"numbered" the names in group N end in "_N".
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnxruntime

PROVIDERS = ["AxEngineExecutionProvider"]
TYPES = {"bfloat16": np.dtype(ml_dtypes.bfloat16), "float32": np.dtype(np.float32)}

print("[INFO] Available providers: ", PROVIDERS)


class NodeArg(NamedTuple):
    name: str
    dtype: np.dtype
    shape: list


@cache
def open_onnx(path):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, settings)


class InferenceSession:
    def __init__(self, path_or_bytes, sess_options=None, providers=None, provider_options=None):
        if providers is not None and providers not in PROVIDERS:
            raise ValueError(f"Selected provider: '{providers}' is not available.")
        print(f"[INFO] Using provider: {PROVIDERS[0]}")
        self._model = json.loads(Path(path_or_bytes).read_text())

    def _session(self, shape_group):
        if shape_group > len(self._model["groups"]):  # So the first that is out of range gives an IndexError.
            raise ValueError(f"Shape group '{shape_group}' is out of range")
        return open_onnx(self._model["groups"][shape_group])

    def _describe(self, nodes, shape_group):
        ending = f"_{shape_group}" if shape_group and self._model["numbered"] else ""
        types = {"tensor(uint32)": np.dtype(np.uint32), "tensor(float)": TYPES[self._model["dtype"]]}
        return [NodeArg(node.name + ending, types[node.type], node.shape) for node in nodes]

    def get_inputs(self, shape_group=0):
        return self._describe(self._session(shape_group).get_inputs(), shape_group)

    def get_outputs(self, shape_group=0):
        return self._describe(self._session(shape_group).get_outputs(), shape_group)

    def run(self, output_names, input_feed, run_options=None, shape_group=0):
        # It checks names against group 0's, and returns outputs in the graph's order whatever was asked for.
        if missing := [node.name for node in self.get_inputs() if node.name not in input_feed]:
            raise ValueError(f"Required inputs ({missing}) are missing")
        assert output_names is None

        session, feed = self._session(shape_group), {}
        for node, inner in zip(self.get_inputs(shape_group), session.get_inputs(), strict=True):
            given = input_feed[node.name]  # The real one would run on whatever was in the buffer.
            assert list(given.shape) == node.shape and given.dtype == node.dtype, node
            assert given.flags.c_contiguous  # It copies a column-major array's bytes as they are.
            feed[inner.name] = given if given.dtype == np.uint32 else given.astype(np.float32)
        results = session.run(None, feed)
        return [values.astype(node.dtype) for values, node in zip(results, self.get_outputs(shape_group), strict=True)]
