"""Builds the wheel of a project that has compiled code, as a row's source distributions are built."""

from gpumatrix.backends.protocol import BUILD_RECIPE, Backend, Job
from gpumatrix.digests import digest_of
from gpumatrix.evaluate.project_tests.snapshot import Snapshot
from gpumatrix.evaluate.source_builds.compiling import Compiled, compile_wheel
from gpumatrix.evaluate.source_builds.sdists import built_key
from gpumatrix.nvidia.architectures import variables_for_build
from gpumatrix.sources.wheels.built import BuiltWheels
from gpumatrix.system.leases import exclusive, new_lease
from gpumatrix.system.processes import Say

_VERSION = "SETUPTOOLS_SCM_PRETEND_VERSION"  # the copy has no git history to take a version from


def build_project(snapshot: Snapshot, job: Job, backend: Backend, log: Say, say: Say) -> Compiled | None:
    """Build the project in the job's built environment, unless the cache has its wheel.

    Return None for a project that compiles nothing, which is installed from its folder.
    """
    if not (build := job.row.project_build):
        return None
    # Without an nvcc, a script that can do without CUDA must not be forced to use it.
    if "nvcc" not in job.lock.tools and not job.row.base_image:
        build = build.changed(has_cuda=False, env={})
    variables = variables_for_build(job.row, build.changed(env={**build.env, _VERSION: "0.0.0"}), job.architectures)
    settings = {**dict(job.row.env), **variables, "MAX_JOBS": None}
    key, store = built_key(backend, job, digest_of(BUILD_RECIPE, snapshot.digest, job.digest, settings)), BuiltWheels()
    with exclusive(key), new_lease() as lease:
        lease.claim({key})
        if wheel := store.wheel(key):
            return Compiled("", wheel.name.partition("-")[2], wheel.read_bytes())
        title = f"the project for {job.architectures}" if build.has_cuda else "the project"
        with backend.open(job, (), lease, offline=True) as environment:
            compiled = compile_wheel(environment, snapshot.folder / "source", title, variables, say)
        log(f"project, the build:\n{compiled.output}")
        if compiled.wheel:
            store.keep(key, compiled.file, compiled.wheel, lease)
        return compiled
