"""Operations computed in float64 by NumPy alone, with gradients by finite differences."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

STEP = 1e-5
HIDDEN = 8


@dataclass(frozen=True)
class Reference:
    """An operation's inputs and output, and the gradients of `sum(output * upstream)` by its inputs."""

    inputs: list[Any]
    output: Any
    upstream: Any
    gradients: list[Any]


def matmul(np: Any) -> Reference:
    return _work_out(np, np.matmul, _random(np, (8, 16), (16, 24)))


def convolution(np: Any) -> Reference:
    """Images are NHWC and filters HWIO; there is no padding."""

    def convolve(images: Any, filters: Any) -> Any:
        return sum(images[:, i : i + 4, j : j + 4] @ filters[i, j] for i in range(3) for j in range(3))

    return _work_out(np, convolve, _random(np, (2, 6, 6, 4), (3, 3, 4, 8)))


def fft(np: Any) -> Reference:
    """The real part of the spectrum, stacked on the imaginary part."""

    def transform(real: Any, imaginary: Any) -> Any:
        spectrum = np.fft.fft(real + 1j * imaginary)
        return np.stack([spectrum.real, spectrum.imag])

    return _work_out(np, transform, _random(np, (3, 16), (3, 16)))


def solve(np: Any) -> Reference:
    matrix, sides = _random(np, (6, 6), (6, 2))
    return _work_out(np, np.linalg.solve, [matrix + 6 * np.eye(6), sides])


def fused(np: Any) -> Reference:
    """A matmul followed by work that a compiler fuses. On a GPU, `sin` and `exp` come from libdevice."""
    return _work_out(np, lambda a, b: np.sin(a @ b) + np.exp(a @ b / 8), _random(np, (8, 4), (4, 8)))


def lstm_weights(np: Any) -> list[Any]:
    """The input weights, recurrent weights and bias, with gates in the order that torch and Keras use."""
    return [part / 2 for part in _random(np, (4, 4 * HIDDEN), (HIDDEN, 4 * HIDDEN), (4 * HIDDEN,))]


def lstm(np: Any) -> Reference:
    """The state after every step, for sequences laid out as batch, time, feature."""
    kernel, recurrent, bias = lstm_weights(np)

    def sigmoid(x: Any) -> Any:
        return 1 / (1 + np.exp(-x))

    def unroll(sequences: Any) -> Any:
        state = cell = np.zeros((len(sequences), HIDDEN))
        states = []
        for step in sequences.swapaxes(0, 1):
            admit, keep, candidate, emit = np.split(step @ kernel + state @ recurrent + bias, 4, axis=1)
            cell = sigmoid(keep) * cell + sigmoid(admit) * np.tanh(candidate)
            state = sigmoid(emit) * np.tanh(cell)
            states.append(state)
        return np.stack(states, axis=1)

    return _work_out(np, unroll, _random(np, (2, 5, 4)))


def _random(np: Any, *shapes: tuple[int, ...]) -> list[Any]:
    generator = np.random.RandomState(len(shapes))
    return [generator.uniform(-1, 1, shape) for shape in shapes]


def _work_out(np: Any, operation: Callable[..., Any], inputs: list[Any]) -> Reference:
    output = operation(*inputs)
    upstream = np.random.RandomState(0).uniform(-1, 1, output.shape)

    def slope(array: Any, index: tuple[int, ...]) -> Any:
        centre, ends = array[index], []
        for value in (centre + STEP, centre - STEP):
            array[index] = value
            ends.append((operation(*inputs) * upstream).sum())
        array[index] = centre
        return (ends[0] - ends[1]) / (2 * STEP)

    gradients = [np.reshape([slope(x, index) for index in np.ndindex(x.shape)], x.shape) for x in inputs]
    return Reference(inputs, output, upstream, gradients)
