"""Run an operation forward and backward in a framework, and hold it to its reference."""

from __future__ import annotations

from typing import Any

from ..frameworks import ADAPTERS
from ..frameworks.adapter import Operation
from .expect import expect_close, expect_on, float32_precision
from .references import Reference


def compare(framework: Any, device: str, call: str, operation: Operation, reference: Reference) -> None:
    """`framework` is the imported module."""
    adapter, precision = ADAPTERS[framework.__name__], float32_precision(device)
    output, gradients = adapter.differentiate(framework, device, operation, reference.inputs, reference.upstream)
    expect_on(call, output, device)
    expect_close(call, output, reference.output, precision)
    for index, (gradient, expected) in enumerate(zip(gradients, reference.gradients)):
        expect_close(f"the gradient of {call} by argument {index}", gradient, expected, precision)


def convolution(framework: Any) -> Operation:
    return ADAPTERS[framework.__name__].convolution(framework)
