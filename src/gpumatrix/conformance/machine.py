"""Which GPUs this process may use, according to the driver and not to any framework."""

from __future__ import annotations

import ctypes
import json
import os
import platform
import re
import subprocess
import sys
import uuid
from dataclasses import asdict, dataclass
from typing import Any, Sequence

from . import children

SURVEY_SECONDS = 120
COMPUTE_CAPABILITY_ATTRIBUTES = (75, 76)


class SurveyError(Exception):
    """The driver hung or crashed when asked for its GPUs."""


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    compute_capability: str | None


@dataclass(frozen=True)
class Machine:
    driver: str | None = None
    # The newest CUDA that the driver supports, which is not an installed toolkit.
    driver_cuda: str | None = None
    # Both lists honour CUDA_VISIBLE_DEVICES. Only CUDA's own knows its device order and MIG instances.
    cuda_gpus: tuple[Gpu, ...] = ()
    nvml_gpus: tuple[Gpu, ...] = ()
    nvml_uuids: tuple[str, ...] = ()
    apple_silicon: bool = False

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.cuda_gpus or self.nvml_gpus

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Machine:
        fields = json.loads(text)
        for key in ("cuda_gpus", "nvml_gpus"):
            fields[key] = tuple(Gpu(**gpu) for gpu in fields[key])
        fields["nvml_uuids"] = tuple(fields["nvml_uuids"])
        return cls(**fields)


def survey() -> Machine:
    """Ask in a child, so that this process stays free to fork and survives a broken driver."""
    with children.start("machine", "print_survey", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            output, errors = child.communicate(timeout=SURVEY_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            raise SurveyError(f"the NVIDIA driver did not list its GPUs in {SURVEY_SECONDS} s") from None
    if child.returncode:
        raise SurveyError(f"listing the GPUs {children.describe_exit(child.returncode)}: {errors[-1000:]}")
    return Machine.from_json(output.splitlines()[-1])


def print_survey() -> None:
    from .probe import nvml

    answer = nvml.query()
    present = [Gpu(gpu["name"], gpu["uuid"], gpu["compute_capability"]) for gpu in answer["gpus"]]
    driver_cuda, cuda_gpus = _ask_cuda_driver()
    machine = Machine(
        driver=answer["driver"],
        driver_cuda=driver_cuda or answer["cuda"],
        cuda_gpus=cuda_gpus,
        nvml_gpus=visible_among(present, os.environ.get("CUDA_VISIBLE_DEVICES")),
        nvml_uuids=tuple(gpu.uuid for gpu in present),
        apple_silicon=sys.platform == "darwin" and platform.machine() == "arm64",
    )
    print(machine.to_json())


def visible_among(present: Sequence[Gpu], setting: str | None) -> tuple[Gpu, ...]:
    """Apply CUDA_VISIBLE_DEVICES as CUDA does: stop at the first bad entry, and show none on a repeat."""
    if setting is None:
        return tuple(present)
    visible: list[Gpu] = []
    for entry in (entry.strip() for entry in setting.split(",")):
        index = re.match(r"\d+", entry)
        if index:
            matches = list(present[int(index.group()) :][:1])
        else:
            matches = [gpu for gpu in present if entry.startswith("GPU-") and gpu.uuid.startswith(entry)]
        if len(matches) != 1:
            break
        if matches[0] in visible:
            return ()
        visible += matches
    return tuple(visible)


def _ask_cuda_driver() -> tuple[str | None, tuple[Gpu, ...]]:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None, ()
    number, count = ctypes.c_int(), ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(number))
    version = f"{number.value // 1000}.{number.value % 1000 // 10}" if number.value else None
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return version, ()
    return version, tuple(_describe_gpu(cuda, ordinal) for ordinal in range(count.value))


def _describe_gpu(cuda: Any, ordinal: int) -> Gpu:
    handle, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    cuda.cuDeviceGet(ctypes.byref(handle), ordinal)
    cuda.cuDeviceGetName(name, len(name), handle)
    cuda.cuDeviceGetUuid(identity, handle)
    for part, attribute in zip((major, minor), COMPUTE_CAPABILITY_ATTRIBUTES):
        cuda.cuDeviceGetAttribute(ctypes.byref(part), attribute, handle)
    return Gpu(name.value.decode(), f"GPU-{uuid.UUID(bytes=identity.raw)}", f"{major.value}.{minor.value}")
