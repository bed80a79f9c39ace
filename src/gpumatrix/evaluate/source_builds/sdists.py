"""Builds a row's source distributions, unless the cache has a wheel that was built from the same inputs."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from gpumatrix.backends.protocol import Backend, Job
from gpumatrix.conformance.common.facts import Inventory
from gpumatrix.digests import digest_of
from gpumatrix.evaluate.source_builds.compiling import Compiled, compile_wheel
from gpumatrix.evaluate.source_builds.failure import BuildFailed, Failure
from gpumatrix.model.lock import Wheel
from gpumatrix.nvidia.architectures import variables_for_build
from gpumatrix.sources.wheels.built import BuiltWheels
from gpumatrix.system.leases import Lease, exclusive, new_lease
from gpumatrix.system.processes import Say


def built_key(backend: Backend, job: Job, inputs: str) -> str:
    """Return the cache key of a built wheel. It adds the base image, or the host, to a digest of the other inputs."""
    runtime = backend.runtime(job)
    return digest_of(inputs, backend.name, runtime and runtime.identity)


def build_notes(job: Job, facts: Inventory) -> Iterator[str]:
    """Say of each package that was built with CUDA in mind whether it has GPU code. A script may leave that out."""
    for sdist, build in job.lock.sources.items():
        if code := facts["gpu_code"].get(sdist.name):
            targets = [*(f"sm_{number}" for number in code["cubins"]), *(f"compute_{number}" for number in code["ptx"])]
            yield f"{sdist.name} {sdist.version} was built from source, for {', '.join(targets)}."
        elif build.has_cuda and sdist.name not in facts["compiles"]:
            yield f"{sdist.name} {sdist.version} was built from source, and its build script left out any GPU code."


@dataclass(frozen=True)
class SdistBuilder:
    """Provides the wheels of one job's source distributions."""

    job: Job
    backend: Backend
    store: BuiltWheels
    environment_of: Callable[[Job], AbstractContextManager[Lease]]  # builds a job's environment
    download: Callable[[Wheel, Lease], Path]
    log: Say  # writes to the row's log
    say: Say  # also shows the text as the row's progress
    retries_failures: bool  # otherwise a build that has failed with the same inputs is not run again

    def build_all(self, wheels: Sequence[Wheel]) -> None:
        """Make sure that the cache has these wheels. Try them all, and then raise BuildFailed if any did not build."""
        failures: dict[Path, Failure] = {}
        for wheel in wheels:
            try:
                self.path(wheel)
            except BuildFailed as error:
                failures |= {failure.log: failure for failure in error.failures}
        if failures:
            raise BuildFailed(list(failures.values()))

    def path(self, wheel: Wheel) -> Path:
        """Return the path of a built wheel in the cache. Build it first if it is not there."""
        key, sdist = built_key(self.backend, self.job, wheel.sha256), self.job.sdists[wheel]
        with exclusive(key), new_lease() as lease:
            if path := self.store.wheel(key):
                return path
            if not self.retries_failures and (log := self.store.failure(key)):
                output = log.read_text("utf-8", "replace")
                self.log(f"{sdist.file} failed to build in an earlier run; --force tries again:\n{output}")
                raise BuildFailed([Failure(self.job, sdist, log, output)])
            compiled = self._compile(sdist, lease)
            self.log(compiled.output)
            if compiled.wheel:
                return self.store.keep(key, compiled.file, compiled.wheel, lease)
            log = self.store.keep(key, f"{sdist.name}-{sdist.version}.log", compiled.output.encode(), lease)
            raise BuildFailed([Failure(self.job, sdist, log, compiled.output)])

    def _compile(self, sdist: Wheel, lease: Lease) -> Compiled:
        build = self.job.lock.sources[sdist]
        source = Path(shutil.copyfile(self.download(sdist, lease), lease.scratch / sdist.file))
        title = f"{sdist.name} {sdist.version} from source" + (
            f" for {self.job.architectures}" if build.has_cuda else ""
        )
        variables = variables_for_build(self.job.row, build.summary(), self.job.architectures)
        job = self.job.for_building(build)
        with self.environment_of(job) as held, self.backend.open(job, (), held, offline=True) as environment:
            return compile_wheel(environment, source, title, variables, self.say)
