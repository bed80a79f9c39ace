"""Run an operation forward and backward in a framework, and hold it to its reference."""

from __future__ import annotations

from typing import Any, Callable, Sequence

from .expect import expect_close, expect_on, float32_precision
from .frameworks import tensorflow_name
from .references import Reference

Operation = Callable[..., Any]


def compare_torch(torch: Any, device: str, call: str, operation: Operation, reference: Reference) -> None:
    # Through lists, so that a broken bridge to NumPy fails its own check and not these.
    inputs = [torch.tensor(x.tolist(), device=device, requires_grad=True) for x in reference.inputs]
    output = operation(*inputs)
    (output * torch.tensor(reference.upstream.tolist(), device=device)).sum().backward()
    _compare(device, call, output, [x.grad for x in inputs], reference)


def compare_tensorflow(tf: Any, device: str, call: str, operation: Operation, reference: Reference) -> None:
    with tf.device(tensorflow_name(device)):
        inputs = [tf.constant(x, tf.float32) for x in reference.inputs]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = operation(*inputs)
        gradients = tape.gradient(output, inputs, tf.constant(reference.upstream, tf.float32))
    _compare(device, call, output, gradients, reference)


def torch_convolution(torch: Any) -> Operation:
    """`conv2d` in the reference's layout."""

    def convolve(images: Any, filters: Any) -> Any:
        images, filters = images.permute(0, 3, 1, 2).contiguous(), filters.permute(3, 2, 0, 1).contiguous()
        return torch.nn.functional.conv2d(images, filters).permute(0, 2, 3, 1)

    return convolve


def tensorflow_convolution(tf: Any) -> Operation:
    return lambda images, filters: tf.nn.conv2d(images, filters, strides=1, padding="VALID")


def _compare(device: str, call: str, output: Any, gradients: Sequence[Any], reference: Reference) -> None:
    precision = float32_precision(device)
    expect_on(call, output, device)
    expect_close(call, output, reference.output, precision)
    for index, (gradient, expected) in enumerate(zip(gradients, reference.gradients)):
        expect_close(f"the gradient of {call} by argument {index}", gradient, expected, precision)
