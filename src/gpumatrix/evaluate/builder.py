"""Downloads each row's packages and builds its environment, within the limit on disk space."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

from gpumatrix.backends.choose import all_stores
from gpumatrix.backends.conda import link_packages
from gpumatrix.backends.protocol import Backend, Downloads, Job
from gpumatrix.conformance.common.names import numbers
from gpumatrix.errors import InputError, MachineError
from gpumatrix.evaluate.source_builds.sdists import SdistBuilder, built_key
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.frameworks.install_order import estimated_size
from gpumatrix.model.conda import CondaPackage
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.lock import Package, Wheel
from gpumatrix.model.row import Indexes, Row
from gpumatrix.model.versions import OLDEST_RUN_PYTHON
from gpumatrix.sources.conda.channels import Channels
from gpumatrix.sources.conda.store import CondaStore
from gpumatrix.sources.pypi.locked_files import locate_wheels
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.wheels.built import BuiltWheels
from gpumatrix.sources.wheels.repacking import is_sdist, repack
from gpumatrix.sources.wheels.store import WheelStore
from gpumatrix.system.leases import Lease, new_lease
from gpumatrix.system.processes import Say
from gpumatrix.system.progress import Progress
from gpumatrix.system.sizes import format_size
from gpumatrix.system.space import DiskNeed, Space


def platform_mismatch(backend: Backend, row: Row) -> str | None:
    """Return why this backend cannot build for the row's platform, or None if it can."""
    if row.platform == backend.platform:
        return None
    return f"it is for {row.platform.title}, but the {backend.name} backend builds for {backend.platform.title} here"


def require_buildable(rows: Sequence[Row]) -> None:
    """Raise InputError for a row whose Python or framework is too old for the conformance checks."""
    for row in rows:
        if numbers(row.python) < numbers(OLDEST_RUN_PYTHON):
            raise _too_old(row, "python", "Python", OLDEST_RUN_PYTHON)
        # Such a release has no build for a later Python, so locking the row reports a conflict instead.
        for name, release in row.frameworks.items() if row.python == OLDEST_RUN_PYTHON else ():
            if not FRAMEWORKS[name].can_run(release):
                raise _too_old(row, name, name, FRAMEWORKS[name].oldest_run)


def _too_old(row: Row, axis: str, title: str, oldest: str) -> InputError:
    return InputError(
        f"the row {row.name} has {title} {row.versions[axis]}, and gpumatrix can run only {title} {oldest} or later",
        f"`gpumatrix predict --only {row.name}` judges it without running it. Run the others with --only or --tag.",
        where=row.where(axis),
    )


class Builder:
    """Builds rows with one backend, and removes the least recently used files when it needs disk space."""

    def __init__(
        self,
        backend: Backend,
        indexes: Indexes,
        max_disk: int | None,
        progress: Progress,
        *,
        retries_failures: bool = True,
    ) -> None:
        """Unless `retries_failures` is set, a source build that has failed is not run again with the same inputs."""
        self.backend = backend
        self._wheels, self._conda, self._built = WheelStore(), CondaStore(), BuiltWheels()
        self._retries_failures = retries_failures
        self.space = Space([self._wheels, self._conda, self._built, *all_stores(backend)], max_disk)
        self._indexes = indexes
        self._progress = progress

    @property
    def downloaded_bytes(self) -> int:
        return self._wheels.downloaded_bytes + self._conda.downloaded_bytes

    def missing(self, job: Job) -> list[Package]:
        """Return the packages that must be downloaded to build a row."""
        packages = self.backend.build_cost(job).packages
        wheels, conda = _downloadable(job, packages)
        for sdist in map(job.sdists.__getitem__, self.unbuilt(job)):
            wheels += [sdist, *job.lock.sources[sdist].requires]
        return [*self._conda.missing(conda), *self._wheels.missing(list(dict.fromkeys(wheels)))]

    def unbuilt(self, job: Job) -> list[Wheel]:
        """Return the wheels that must be built from source before the row can be."""
        needed = [wheel for wheel in self.backend.build_cost(job).packages if wheel in job.sdists] if job.sdists else []
        return [wheel for wheel in needed if not self._built.wheel(built_key(self.backend, job, wheel.sha256))]

    @contextmanager
    def built(self, job: Job, log: Say) -> Iterator[Lease]:
        """Build the row's environment, and yield a lease that keeps it in the cache until the `with` block ends.

        Raise BuildFailed if one of its source distributions does not build.
        """
        if reason := platform_mismatch(self.backend, job.row):
            raise MachineError(
                f"{job.row.name} cannot be built: {reason}", "Use a machine or container engine for that platform."
            )
        key = self.backend.key(job)

        def say(text: str) -> None:
            log(text)
            self._progress.stage(job.row.name, text)

        def download(wheel: Wheel, lease: Lease) -> Path:
            with self._wheels.fetching([], partial(self._locate, job), lease, lambda _: None) as downloaded:
                return downloaded(wheel)

        environment_of = partial(self.built, log=log)
        sources = SdistBuilder(
            job, self.backend, self._built, environment_of, download, log, say, self._retries_failures
        )
        # Each of these builds reserves disk space of its own, so they come before the row's reservation.
        sources.build_all(self.unbuilt(job))
        with new_lease() as lease:
            held = {key, *(package.sha256 for package in job.lock.packages)}
            held |= {built_key(self.backend, job, wheel.sha256) for wheel in job.sdists}
            self.space.admit(lease, held, partial(self._needs, job), say)
            wheels, conda = _downloadable(job, self.backend.build_cost(job).packages)
            total, done = _size([*self._wheels.missing(wheels), *self._conda.missing(conda)]), 0

            def on_bytes(count: int) -> None:
                nonlocal done
                done += count
                text = f"building, {format_size(done)} of {format_size(total)} downloaded"
                self._progress.detail(job.row.name, text if done < total else "downloaded, unpacking")

            if wheels or conda:
                say(f"building, {format_size(total)} to download" if total else "building")
            with (
                self._conda.downloading(conda, self._conda_address, lease, on_bytes) as conda_path,
                self._wheels.fetching(wheels, partial(self._locate, job), lease, on_bytes) as downloaded,
            ):

                def wheel_path(wheel: Wheel) -> Path:
                    if wheel in job.sdists:
                        return sources.path(wheel)
                    if not is_sdist(wheel.file):
                        return downloaded(wheel)
                    repack(downloaded(wheel), wheel.name, wheel.version, made := lease.scratch / f"{wheel.sha256}.whl")
                    return made

                def link_conda(packages: Sequence[CondaPackage], prefix: Path, runs_at: str) -> None:
                    folders = {package: conda_path(package) for package in packages}
                    link_packages(folders, prefix, runs_at, job.row.platform)

                self.backend.build(job, Downloads(wheel_path, link_conda), lease, say)
            lease.claim({key})
            yield lease

    def _needs(self, job: Job) -> list[DiskNeed]:
        build_cost = self.backend.build_cost(job)
        wheels, conda = _downloadable(job, build_cost.packages)
        return [DiskNeed(self._wheels, _size(self._wheels.missing(wheels))), self._conda.need(conda), build_cost.need]

    @cached_property
    def _channels(self) -> Channels:
        return Channels()

    def _conda_address(self, package: CondaPackage) -> str:
        return self._channels.address(package)

    def _locate(self, job: Job, wheels: Sequence[Wheel]) -> list[Distribution]:
        resolver = Resolver(job.row.python, self._indexes, torch_build=job.lock.torch_build, platform=job.row.platform)
        return locate_wheels(resolver, {wheel.name: wheel.version for wheel in wheels})


def cached_size(package: Package) -> int:
    """Return the bytes that a package takes in the cache, which keeps conda packages unpacked."""
    return estimated_size([package]) if isinstance(package, CondaPackage) else package.size


def _downloadable(job: Job, packages: Sequence[Package]) -> tuple[list[Wheel], list[CondaPackage]]:
    """Split some of a job's packages into wheels and conda packages. Leave out the wheels that must be built."""
    wheels = [package for package in packages if isinstance(package, Wheel) and package not in job.sdists]
    return wheels, [package for package in packages if isinstance(package, CondaPackage)]


def _size(packages: Sequence[Package]) -> int:
    return sum(package.size for package in packages)
