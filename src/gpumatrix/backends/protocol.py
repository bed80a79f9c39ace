"""What a run asks of a backend."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from gpumatrix.backends.hardware import Hardware
from gpumatrix.backends.place import Place
from gpumatrix.cache.leases import Lease
from gpumatrix.cache.space import Need, Shelf
from gpumatrix.cache.wheels import WheelPath
from gpumatrix.matrix.row import Row
from gpumatrix.resolve.lock import Lock, Wheel

Say = Callable[[str], None]


@dataclass(frozen=True)
class Job:
    row: Row
    lock: Lock


@dataclass(frozen=True)
class Foundation:
    """What a row's wheels are installed on: a base image, or an interpreter."""

    identity: str
    image: str | None = None
    image_id: str | None = None


@dataclass(frozen=True)
class Shortfall:
    """What building a row would take now."""

    wheels: tuple[Wheel, ...]
    need: Need


class Backend(Protocol):
    """Faults of the machine raise `MachineError` from any method."""

    @property
    def name(self) -> str: ...

    @property
    def shelf(self) -> Shelf: ...

    def hardware(self, job: Job) -> Hardware:
        """The GPUs that rows would get. `job` lends its base image where it takes a container to find out."""

    def foundation(self, job: Job) -> Foundation | None:
        """Finds or makes it. None until a row that is built elsewhere has been fetched."""

    def key(self, job: Job) -> str:
        """The key on the shelf of what `build` makes."""

    def parts(self, job: Job) -> dict[str, int]:
        """Estimated sizes by key, so that a plan counts once what rows share. Empty for a row that is built."""

    def shortfall(self, job: Job) -> Shortfall: ...

    def build(self, job: Job, wheel_path: WheelPath, lease: Lease, say: Say) -> None:
        """Does nothing for a row that is built."""

    def open(self, job: Job, gpus: Sequence[str], lease: Lease) -> AbstractContextManager[Place]:
        """`gpus` are UUIDs."""
