"""Recognise errors in which the machine denies a check a resource, such as a socket. The packages are not at fault."""

from __future__ import annotations

import contextlib
import re
from typing import Any, Iterator

from ..marks import not_run

# ncclSystemError: a socket, shared memory or NVML failed.
NCCL_REFUSED = re.compile(r"ncclSystemError|unhandled system error|[Nn]o socket interface found")
# Triton links a small C module with the driver's library, which needs the compiler's and the driver's own files.
_LINKING_REFUSED = re.compile(r"libcuda\.so cannot|CalledProcessError: Command .*-l:?(lib)?cuda")
_TRITON_FLOOR = (7, 0)


@contextlib.contextmanager
def not_run_on(refusal: re.Pattern[str], reason: str) -> Iterator[None]:
    """Return a context manager that ends the check as `not-run` if its block raises an error that matches `refusal`."""
    try:
        yield
    except Exception as error:
        found = refusal.search(f"{type(error).__name__}: {error}")
        if found:
            not_run(f"{reason} ({found[0][:100]})")
        raise


def not_run_if_nccl_is_refused() -> contextlib.AbstractContextManager[None]:
    return not_run_on(NCCL_REFUSED, "needs NCCL, which cannot use a socket, shared memory or NVML on this machine")


def not_run_if_triton_cannot_run(torch: Any, device: str) -> contextlib.AbstractContextManager[None]:
    if torch.cuda.get_device_capability(device) < _TRITON_FLOOR:
        not_run("Triton needs compute capability 7.0")
    return not_run_on(_LINKING_REFUSED, "needs a C compiler that can link with the driver's libcuda.so")
