"""The GPUs that a run may use, and their sharing out among rows."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from gpumatrix.conformance import machine
from gpumatrix.conformance.probe import nvml
from gpumatrix.model.result import Gpu
from gpumatrix.system import stopping
from gpumatrix.system.leases import exclusive_if_free


@dataclass(frozen=True)
class Device:
    """A GPU or a MIG instance, under the UUID by which it is passed to a row."""

    uuid: str
    gpu: Gpu


Allocation = tuple[Device, ...]


@dataclass(frozen=True)
class Hardware:
    """The GPUs and the driver that a run has."""

    devices: Allocation = ()
    driver: str | None = None

    @classmethod
    def from_nvml(cls, answer: Mapping[str, Any]) -> "Hardware":
        devices = tuple(
            Device(gpu["uuid"], Gpu(name=gpu["name"], compute_capability=gpu["compute_capability"]))
            for gpu in answer["gpus"]
        )
        return cls(devices, answer["driver"])

    def visible(self, setting: str | None) -> "Hardware":
        """Those that CUDA_VISIBLE_DEVICES leaves."""
        first = (setting or "").partition(",")[0].strip()
        if first.startswith("MIG-") and self.devices:
            return Hardware((Device(first, self.devices[0].gpu),), self.driver)
        by_uuid = {device.uuid: device for device in self.devices}
        left = machine.visible_among([machine.Gpu("", uuid, None) for uuid in by_uuid], setting)
        return Hardware(tuple(by_uuid[gpu.uuid] for gpu in left), self.driver)

    def allocations(self, jobs: int) -> list[Allocation]:
        """Split the GPUs among rows that run side by side. Without GPUs, every row gets an empty allocation."""
        if not self.devices:
            return [()] * jobs
        count = min(jobs, len(self.devices))
        return [self.devices[start::count] for start in range(count)]


def local_hardware() -> Hardware:
    return Hardware.from_nvml(nvml.query()).visible(os.environ.get("CUDA_VISIBLE_DEVICES"))


@contextmanager
def free_allocation(allocations: Sequence[Allocation], run_id: str) -> Iterator[Allocation]:
    """Wait for an allocation that no other row holds, in this run or in another that shares the cache."""
    while True:
        for index, allocation in enumerate(allocations):
            with ExitStack() as held:
                names = [device.uuid for device in allocation] or [f"{run_id} slot {index}"]
                if all(held.enter_context(exclusive_if_free(name)) for name in names):
                    yield allocation
                    return
        stopping.pause(0.1)
