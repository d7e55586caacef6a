"""E2B and E4B as one compiled graph for each layer, on an NPU or through ONNX Runtime. See docs/npu.md."""

from gemlet.npu._model import Model

__all__ = ["Model"]
