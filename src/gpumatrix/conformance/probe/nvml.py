"""Ask the NVIDIA driver what it has. Standalone: as a script it prints its answer as JSON."""

from __future__ import annotations

import ctypes
import json
from typing import Any

LIBRARY = "libnvidia-ml.so.1"
SUCCESS = 0
TEXT_BYTES = 256


def query() -> dict[str, Any]:
    """`cuda` is the newest CUDA that the driver supports, not an installed toolkit."""
    try:
        nvml = ctypes.CDLL(LIBRARY)
        started = nvml.nvmlInit_v2() == SUCCESS
    except (OSError, AttributeError):
        started = False
    if not started:
        return {"driver": None, "cuda": None, "gpus": []}
    try:
        return {
            "driver": _text(nvml.nvmlSystemGetDriverVersion),
            "cuda": _newest_cuda(nvml),
            "gpus": _gpus(nvml),
        }
    finally:
        nvml.nvmlShutdown()


def _text(function: Any, *leading: Any) -> str | None:
    buffer = ctypes.create_string_buffer(TEXT_BYTES)
    if function(*leading, buffer, ctypes.c_uint(TEXT_BYTES)) != SUCCESS:
        return None
    return buffer.value.decode(errors="replace")


def _newest_cuda(nvml: ctypes.CDLL) -> str | None:
    number = ctypes.c_int()
    function = getattr(nvml, "nvmlSystemGetCudaDriverVersion_v2", None)
    if function is None or function(ctypes.byref(number)) != SUCCESS:
        return None
    return f"{number.value // 1000}.{number.value % 1000 // 10}"


def _gpus(nvml: ctypes.CDLL) -> list[dict[str, str | None]]:
    count = ctypes.c_uint()
    if nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)) != SUCCESS:
        return []
    gpus = []
    for index in range(count.value):
        handle = ctypes.c_void_p()
        # A scheduler's cgroup leaves other jobs' GPUs counted but refuses their handles.
        if nvml.nvmlDeviceGetHandleByIndex_v2(ctypes.c_uint(index), ctypes.byref(handle)) != SUCCESS:
            continue
        gpus.append(
            {
                "name": _text(nvml.nvmlDeviceGetName, handle) or "NVIDIA GPU",
                "uuid": _text(nvml.nvmlDeviceGetUUID, handle),
                "compute_capability": _capability(nvml, handle),
            }
        )
    return gpus


def _capability(nvml: ctypes.CDLL, handle: ctypes.c_void_p) -> str | None:
    major, minor = ctypes.c_int(), ctypes.c_int()
    if nvml.nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(major), ctypes.byref(minor)) != SUCCESS:
        return None
    return f"{major.value}.{minor.value}"


if __name__ == "__main__":
    print(json.dumps(query()))
