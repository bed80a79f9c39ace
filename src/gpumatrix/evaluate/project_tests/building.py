"""Builds the wheel of a project that has compiled code, as a row's source distributions are built."""

from dataclasses import dataclass
from pathlib import Path

from gpumatrix.backends.protocol import BUILD_RECIPE, Backend, Job
from gpumatrix.conformance.toolchain.build_log import first_error
from gpumatrix.digests import digest_of
from gpumatrix.evaluate.project_tests.snapshot import Snapshot
from gpumatrix.evaluate.source_builds.compiling import compile_wheel
from gpumatrix.evaluate.source_builds.sdists import built_key
from gpumatrix.frameworks.row_tools import build_variables
from gpumatrix.model.result import ProjectResult, StoredBuild
from gpumatrix.sources.wheels.built import BuiltWheels
from gpumatrix.system.environment import Environment
from gpumatrix.system.leases import exclusive, new_lease
from gpumatrix.system.processes import Say

_VERSION = "SETUPTOOLS_SCM_PRETEND_VERSION"  # the copy has no git history to take a version from


@dataclass(frozen=True)
class ProjectBuilder:
    job: Job
    backend: Backend

    def wheel(self, snapshot: Snapshot, environment: Environment, folder: Path, log: Say) -> ProjectResult | None:
        """Put the project's wheel in `folder`, building it unless the cache has it. Return the failure, if any."""
        has_cuda = "nvcc" in self.job.lock.tools
        variables = build_variables(self.job.row, StoredBuild(has_cuda=has_cuda), self.job.architectures)
        variables |= {} if _VERSION in dict(self.job.row.env) else {_VERSION: "0.0.0"}
        inputs = digest_of(BUILD_RECIPE, snapshot.digest, self.job.digest, self.job.row.env, variables)
        key, store = built_key(self.backend, self.job, inputs), BuiltWheels()
        with exclusive(key), new_lease() as lease:
            lease.claim({key})
            if not (wheel := store.wheel(key)):
                title = f"the project for {self.job.architectures}" if has_cuda else "the project"
                compiled = compile_wheel(environment, snapshot.folder / "source", title, variables, log)
                log(f"project, the build:\n{compiled.output}")
                if not compiled.wheel:
                    error = first_error(compiled.output)
                    return ProjectResult(
                        outcome="fail", detail="\n".join([f"the build failed: {error.line}", *error.context])
                    )
                wheel = store.keep(key, compiled.file, compiled.wheel, lease)
            (folder / wheel.name.partition("-")[2]).write_bytes(wheel.read_bytes())
        return None
