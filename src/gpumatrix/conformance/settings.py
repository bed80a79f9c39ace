"""Set the environment variables for the checks, so that a user's own settings cannot change an outcome."""

from __future__ import annotations

import sys
from typing import MutableMapping

from .frameworks import driverless_variables

# Prefixes of the variables that are removed.
_IGNORED = (
    "PYTEST_",
    "PYTHONOPTIMIZE",  # strips assertions
    "PYTHONWARNINGS",
    # These change precision, or the rules for types and devices, on which the expected values depend.
    "NVIDIA_TF32_OVERRIDE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "TF_DETERMINISTIC_OPS",
    "JAX_DEBUG_",
    "JAX_DEFAULT_",
    "JAX_NUM_CPU_DEVICES",
    "JAX_NUMPY_",
    "JAX_TRANSFER_GUARD",
    # Some allocators cannot share memory between processes.
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    # These keep one package off the GPUs that the driver shows.
    "JAX_CUDA_VISIBLE_DEVICES",
    "JAX_PLATFORM",
    "NUMBA_DISABLE_",
    # With these, a check of a compiler would pass with nothing compiled.
    "JAX_DISABLE_JIT",
    "NUMBA_ENABLE_CUDASIM",
    "TORCH_COMPILE_DISABLE",
    "TORCHDYNAMO_DISABLE",
    "TORCHDYNAMO_SUPPRESS_ERRORS",
    "TRITON_INTERPRET",
)


def apply_settings(variables: MutableMapping[str, str]) -> None:
    """Remove the variables that must not affect a check, and add those that every framework needs."""
    for name in [name for name in variables if name.startswith(_IGNORED)]:
        del variables[name]
    # NCCL 2.24 to 2.26.4 want NUMA for their host buffers, which a container is usually denied.
    variables.setdefault("NCCL_CUMEM_HOST_ENABLE", "0")
    # Otherwise even tracing starts Inductor's pool of compilers, which imports torch again.
    variables.setdefault("TORCH_WARM_POOL", "0")
    # Idle OpenMP threads spin by default, and slow down the rows that are checked at the same time.
    variables.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # All ranks are on this machine, which may have no other interface and a host name that does not resolve.
    if sys.platform != "win32":
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        variables.update({"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback})
    variables.update(driverless_variables())
