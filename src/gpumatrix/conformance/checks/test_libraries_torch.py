"""Checks of torch's numerical libraries and compiler, forward and backward, against NumPy."""

from __future__ import annotations

import contextlib
import math
import re
from functools import partial
from typing import Any, Iterator

import pytest

from ..frameworks import ADAPTERS
from ..marks import check
from ..support import older_apis, references
from ..support.expect import expect_close, expect_on, mismatch
from ..support.older_apis import api
from ..support.operations import compare, convolution
from ..support.randomness import DRAWS, expect_normal
from ..support.refusals import not_run_if_triton_cannot_run


@check("libraries.torch-matmul", needs=("numpy",), frameworks=("torch",))
def test_torch_matmul(torch: Any, np: Any, device: str) -> None:
    """torch multiplies matrices correctly, forward and backward (cuBLAS on a GPU)."""
    compare(torch, device, "torch.matmul", torch.matmul, references.matmul(np))


@check("libraries.torch-convolution", needs=("numpy",), frameworks=("torch",))
def test_torch_convolution(torch: Any, np: Any, device: str) -> None:
    """torch convolves correctly, forward and backward (cuDNN on a GPU)."""
    compare(torch, device, "conv2d", convolution(torch), references.convolution(np))


@check("libraries.torch-fft", needs=("numpy",), frameworks=("torch",))
def test_torch_fft(torch: Any, np: Any, device: str) -> None:
    """torch's FFT is correct, forward and backward (cuFFT on a GPU)."""
    with _skipping_gaps_in_mps(device):
        compare(torch, device, "torch.fft.fft", partial(older_apis.fft, torch), references.fft(np))


@check("libraries.torch-solver", needs=("numpy",), frameworks=("torch",))
def test_torch_solver(torch: Any, np: Any, device: str) -> None:
    """torch solves linear systems correctly, forward and backward (cuSOLVER on a GPU)."""
    with _skipping_gaps_in_mps(device):
        compare(torch, device, "torch.linalg.solve", partial(older_apis.solve, torch), references.solve(np))


@check("libraries.torch-rnn", needs=("numpy",), frameworks=("torch",))
def test_torch_rnn(torch: Any, np: Any, device: str) -> None:
    """torch's LSTM is correct, forward and backward (cuDNN on a GPU)."""
    kernel, recurrent, bias = references.lstm_weights(np)
    layer = torch.nn.LSTM(len(kernel), references.HIDDEN, batch_first=True)
    weights = {"weight_ih": kernel.T, "weight_hh": recurrent.T, "bias_ih": bias, "bias_hh": 0 * bias}
    layer.load_state_dict({f"{name}_l0": torch.tensor(value.tolist()) for name, value in weights.items()})
    layer.to(device)
    compare(torch, device, "torch.nn.LSTM", lambda x: layer(x)[0], references.lstm(np))


@check("libraries.torch-rnn-in-cudnn", needs=("gpu",), frameworks=("torch",))
def test_torch_rnn_in_cudnn(torch: Any, device: str) -> None:
    """torch's LSTM runs in cuDNN, and does not fall back to its slow generic implementation."""
    output, _ = torch.nn.LSTM(4, 8).to(device)(torch.ones(5, 2, 4, device=device))
    step = output.grad_fn.name()
    if "CudnnRnn" not in step:
        mismatch("the last step of torch.nn.LSTM", step, "CudnnRnnBackward")


@check("libraries.torch-sparse", needs=("numpy",), frameworks=("torch",))
def test_torch_sparse(torch: Any, np: Any, device: str) -> None:
    """torch multiplies a sparse matrix by a dense one correctly (cuSPARSE on a GPU)."""
    sparse, dense = references.sparse_matrix(np), references.matmul(np).inputs[1][:12]
    with _skipping_gaps_in_mps(device):
        rows = older_apis.to_sparse(torch, torch.tensor(sparse.tolist())).to(device)
        with ADAPTERS["torch"].full_float32(torch):
            product = torch.mm(rows, torch.tensor(dense.tolist(), device=device))
    expect_on("torch.mm(sparse, dense)", product, device)
    expect_close("torch.mm(sparse, dense)", product, sparse @ dense, terms=12)


@check("libraries.torch-random", frameworks=("torch",))
def test_torch_random(torch: Any, device: str) -> None:
    """torch's random numbers on the device repeat for the same seed, and have the right mean and variance."""

    def draw(seed: int) -> Any:
        torch.manual_seed(seed)
        drawn = torch.randn(DRAWS, device=device)
        expect_on("torch.randn", drawn, device)
        return drawn.tolist()

    expect_normal("torch.randn", draw)


@check("libraries.torch-runtime-kernel", frameworks=("torch",))
def test_torch_runtime_kernel(torch: Any, device: str) -> None:
    """An operation whose GPU kernel torch compiles on first use gives the correct result (NVRTC on a GPU)."""
    points = [0.25, 0.5, 1.0, 2.0]
    with _skipping_gaps_in_mps(device):
        result = api(torch, "special.erfcx")(torch.tensor(points, device=device))
    expect_on("torch.special.erfcx", result, device)
    expect_close("torch.special.erfcx", result, [math.exp(x * x) * math.erfc(x) for x in points])


@check("libraries.torch-outer-bmm", needs=("numpy",), frameworks=("torch",))
def test_torch_outer_bmm(torch: Any, np: Any, device: str) -> None:
    """A `bmm` of outer products, as in rotary embeddings, is correct. On a GPU, some releases need gcc for it."""
    compare(torch, device, "torch.bmm of (B, M, 1) and (B, 1, N)", torch.bmm, references.outer_products(np))


@check("libraries.torch-training-step", frameworks=("torch",))
def test_torch_training_step(torch: Any, device: str) -> None:
    """One step of SGD in torch moves the weights by the right amount."""
    layer = torch.nn.Linear(2, 1, bias=False).to(device)
    torch.nn.init.ones_(layer.weight)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.125)
    layer(torch.tensor([[1.0, 2.0]], device=device)).pow(2).sum().backward()
    optimizer.step()
    expect_close("weights [1, 1] after SGD(0.125) on (w . [1, 2]) ** 2", layer.weight, [[0.25, -0.5]])


@check("libraries.torch-compile-tracing", needs=("numpy",), frameworks=("torch",))
def test_torch_compile_tracing(torch: Any, np: Any, device: str) -> None:
    """`torch.compile` traces a function and its gradient (the aot_eager backend, which generates no code)."""
    _compare_compiled(torch, np, device, "aot_eager")


@check(
    "libraries.torch-compile-inductor",
    needs=("gpu", "compiler", "triton", "numpy", "spare-memory"),
    frameworks=("torch",),
)
def test_torch_compile_inductor(torch: Any, np: Any, device: str) -> None:
    """`torch.compile` generates correct GPU kernels through Inductor and Triton."""
    with not_run_if_triton_cannot_run(torch, device):
        _compare_compiled(torch, np, device, "inductor")


def _compare_compiled(torch: Any, np: Any, device: str, backend: str) -> None:
    sin, exp, compile_function = torch.sin, torch.exp, api(torch, "compile")
    try:
        compiled = compile_function(lambda a, b: sin(a @ b) + exp(a @ b / 8), backend=backend, fullgraph=True)
    except RuntimeError as error:
        # torch.compile raises on a Python version that it does not support yet.
        if not re.search(r"not (yet )?supported", str(error)):
            raise
        pytest.skip(str(error))
    try:
        # A change of precision would compile it all again.
        compare(torch, device, f"torch.compile(backend={backend!r})", compiled, references.fused(np), also_tf32=False)
    finally:
        torch._dynamo.reset()


@contextlib.contextmanager
def _skipping_gaps_in_mps(device: str) -> Iterator[None]:
    """Skip the check if Apple's mps device does not implement the operation."""
    try:
        yield
    except NotImplementedError as error:
        if device != "mps":
            raise
        pytest.skip(str(error))
