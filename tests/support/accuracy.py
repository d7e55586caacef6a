"""How far a tiny model's logits may be from transformers'. docs/architecture.md has what each kind measures."""

import os
from typing import NamedTuple

from tools.fixtures.compare import compare


class Limits(NamedTuple):
    kl: float
    rel: float


FLOATS = Limits(1e-5, 1.5e-3)
ROUTED_FLOATS = Limits(5e-4, 0.01)  # Rounding may tip a near tie between experts.
INTEGERS = Limits(0.012, 0.05)  # The inputs of their products are rounded to 8 bits.
GPU = Limits(0.002, 0.025)  # The inputs of all products are rounded to bfloat16.


def limits_for(family, variant=None):
    if os.environ.get("GEMLET_DEVICE", "cpu") != "cpu":
        return GPU
    if variant and variant.get("gguf") not in ["F32", "F16", "BF16"] and variant.get("quantizer") != "fp8":
        return INTEGERS
    return ROUTED_FLOATS if family == "moe" else FLOATS


def assert_within(limits, expected, actual):
    found = compare(expected, actual)
    assert found["kl"] < limits.kl and found["rel"] < limits.rel, found
