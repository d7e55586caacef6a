"""Exports E2B or E4B as one ONNX graph for each layer, with fixed shapes. See docs/npu.md."""
