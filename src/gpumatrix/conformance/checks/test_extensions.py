"""Checks that code can be compiled against the framework on this machine, and that it computes correctly."""

from __future__ import annotations

import importlib
from typing import Any, Callable

from ..machine import DriverReport
from ..marks import check
from ..support import extensions
from ..support.expect import expect_close
from ..support.refusals import not_run_if_triton_cannot_run

COUNT = 300  # more than two blocks of threads, and not a whole number of them


@check("extensions.torch-build", needs=("nvcc",), frameworks=("torch",))
def test_torch_build(torch: Any, machine: DriverReport) -> None:
    """`torch.utils.cpp_extension` compiles a CUDA extension, which loads and can call torch's C++ library."""
    _compare_extension(torch, machine, "cpu")


@check("extensions.torch-kernel", needs=("gpu", "nvcc"), frameworks=("torch",))
def test_torch_kernel(torch: Any, machine: DriverReport, device: str) -> None:
    """That extension's kernel computes correctly, on torch's current stream."""
    with torch.cuda.device(device):
        _compare_extension(torch, machine, device)


@check("extensions.triton-kernel", needs=("gpu", "compiler", "triton"), frameworks=("torch",))
def test_triton_kernel(torch: Any, device: str) -> None:
    """Triton compiles a kernel, which computes correctly on torch's tensors."""
    with not_run_if_triton_cannot_run(torch, device), torch.cuda.device(device):
        kernel = importlib.import_module("..support.triton_kernel", __package__)
        launch = kernel.combine[(-(-COUNT // kernel.BLOCK),)]
        _compare(torch, device, "a Triton kernel", lambda *tensors: launch(*tensors, COUNT))


def _compare_extension(torch: Any, machine: DriverReport, device: str) -> None:
    capabilities = tuple(sorted({gpu.compute_capability for gpu in machine.gpus if gpu.compute_capability}))
    combine = extensions.built_extension(torch, capabilities).combine
    _compare(torch, device, "the extension", lambda *tensors: combine(device, *(t.data_ptr() for t in tensors), COUNT))


def _compare(torch: Any, device: str, title: str, combine: Callable[..., object]) -> None:
    """Assert that `combine(x, y, out)` stores 2 * x + y in the first COUNT elements of `out`, and no further."""
    x = [index / 4 for index in range(COUNT)]
    y = [float(index % 7 - 3) for index in range(COUNT)]
    tensors = [torch.tensor(values, dtype=torch.float32).to(device) for values in (x, y, [-1.0] * (COUNT + 1))]
    combine(*tensors)
    expect_close(f"2 * x + y in {title}", tensors[2].cpu(), [*(2 * a + b for a, b in zip(x, y)), -1.0])
