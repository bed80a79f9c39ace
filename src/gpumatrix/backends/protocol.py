"""The interface that every backend (Docker, Apptainer and venv) implements to build and run environments."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from gpumatrix.backends.hardware import Hardware
from gpumatrix.digests import digest_of
from gpumatrix.frameworks.from_conda import row_variables
from gpumatrix.frameworks.row_tools import needs_c_compiler
from gpumatrix.model.conda import CondaPackage
from gpumatrix.model.lock import Lock, LockedBuild, Package, Wheel, WheelPath
from gpumatrix.model.platforms import Platform
from gpumatrix.model.result import Gpu
from gpumatrix.model.row import DEFAULT_PYTHON, Row
from gpumatrix.nvidia.architectures import architectures_for
from gpumatrix.system.environment import Environment
from gpumatrix.system.leases import Lease
from gpumatrix.system.processes import Say
from gpumatrix.system.space import DiskNeed, Store

# Increase this when a code change makes the same source distribution build to a different wheel.
BUILD_RECIPE = 1


@dataclass(frozen=True)
class Job:
    """A matrix row (a set of versions to test) together with its lock file (the exact packages to install)."""

    row: Row
    lock: Lock
    gpus: tuple[Gpu, ...] = ()  # for which CUDA code is built

    def for_gpus(self, gpus: Sequence[Gpu]) -> "Job":
        return replace(self, gpus=tuple(gpus))

    @property
    def architectures(self) -> str:
        """Return what CUDA code is built for, as in TORCH_CUDA_ARCH_LIST."""
        return architectures_for(self.row, self.gpus, self.lock.architectures)

    def for_building(self, build: LockedBuild) -> "Job":
        """Return the job whose environment builds one of this job's source distributions."""
        return replace(self, lock=self.lock.for_building(build))

    @cached_property
    def wheels(self) -> tuple[Wheel, ...]:
        """Return the wheels to install. One that must be built has a digest of its inputs in place of its hash."""
        sources = self.lock.sources
        return tuple(self._as_built(wheel, sources[wheel]) if wheel in sources else wheel for wheel in self.lock.wheels)

    @cached_property
    def sdists(self) -> dict[Wheel, Wheel]:
        """Map each of `wheels` that must be built to its source distribution."""
        return {wheel: locked for wheel, locked in zip(self.wheels, self.lock.wheels, strict=True) if wheel != locked}

    @property
    def packages(self) -> tuple[Package, ...]:
        return (*self.lock.conda, *self.wheels)

    @property
    def digest(self) -> str:
        """Return a hash of what the job installs. Without source builds, it is the lock's."""
        built = [wheel.sha256 for wheel in self.sdists]
        return digest_of(self.lock.digest, built) if built else self.lock.digest

    @property
    def needs_c_compiler(self) -> bool:
        is_project_compiled = self.row.project_build and "gcc" not in self.lock.tools
        return bool(is_project_compiled) or needs_c_compiler(self.lock.distributions, self.lock.tools)

    def _as_built(self, sdist: Wheel, build: LockedBuild) -> Wheel:
        variables = row_variables(self.row, self.lock.summary())
        variables.pop("MAX_JOBS", None)  # it changes only how long the build takes
        architectures = (self.architectures, build.architecture_variable) if build.has_cuda else None
        inputs = BUILD_RECIPE, sdist.sha256, self.for_building(build).digest, variables, build.env, architectures
        return sdist.model_copy(update={"sha256": digest_of(*inputs)})

    @property
    def base_python(self) -> str:
        """Return the Python of the base image. Rows with conda packages bring their own, so they share one base."""
        return DEFAULT_PYTHON if self.lock.conda else self.row.python


# Waits for conda packages, and installs them into a folder. The last argument is the path at which they will run.
LinkConda = Callable[[Sequence[CondaPackage], Path, str], None]


@dataclass(frozen=True)
class Downloads:
    """Gives a backend the packages of a row, which may still be downloading."""

    wheel_path: WheelPath
    link_conda: LinkConda


@dataclass(frozen=True)
class Runtime:
    """The base image or Python interpreter on top of which a matrix row's wheels are installed."""

    identity: str
    image: str | None = None
    image_id: str | None = None


@dataclass(frozen=True)
class BuildCost:
    """The packages and the disk space that are still needed to build a matrix row's environment."""

    packages: tuple[Package, ...]
    need: DiskNeed


class Backend(Protocol):
    """Builds an environment for a matrix row and runs commands in it. A failure of the machine raises MachineError."""

    @property
    def name(self) -> str: ...

    @property
    def platform(self) -> Platform:
        """The operating system and CPU architecture for which this backend can build environments."""

    @property
    def store(self) -> Store: ...

    def hardware(self, job: Job) -> Hardware:
        """Return the GPUs that this backend can use. If detection needs a container, `job` supplies the image."""

    def runtime(self, job: Job) -> Runtime | None:
        """Find or create the job's base image or Python. Return None if a prebuilt image has yet to be fetched."""

    def key(self, job: Job) -> str:
        """Return the cache key of the job's built environment, such as a Docker image tag."""

    def parts(self, job: Job) -> dict[str, int]:
        """Estimate the bytes of each package or layer that the job lacks, keyed so that shared ones count once."""

    def build_cost(self, job: Job) -> BuildCost: ...

    def build(self, job: Job, downloads: Downloads, lease: Lease, say: Say) -> None:
        """Install the job's locked packages into an image or a local environment, unless that is already done."""

    def open(
        self, job: Job, gpus: Sequence[str], lease: Lease, *, offline: bool = False
    ) -> AbstractContextManager[Environment]:
        """Open the job's built environment to run commands in it, with access to the GPUs that have these UUIDs.

        A container never has a network. With `offline`, a local environment has none either.
        """
