"""`gpumatrix shell` opens a shell in a row's environment, for debugging."""

from collections.abc import Sequence
from contextlib import ExitStack

from gpumatrix.backends.choose import choose_backend
from gpumatrix.backends.docker.backend import DockerOptions
from gpumatrix.backends.hardware import Hardware, all_gpus
from gpumatrix.backends.protocol import Job
from gpumatrix.errors import InputError, MachineError
from gpumatrix.evaluate.builder import Builder, require_buildable
from gpumatrix.evaluate.project_tests.building import build_project
from gpumatrix.evaluate.project_tests.snapshot import snapshot_of
from gpumatrix.evaluate.project_tests.testing import ProjectTests, untestable_result
from gpumatrix.evaluate.screening import predicted_build_failure
from gpumatrix.evaluate.source_builds.failure import BuildFailed
from gpumatrix.model.row import Matrix
from gpumatrix.subjects.matrix.locking import ensure_locks
from gpumatrix.system.progress import Progress

_SHELL = ("/bin/sh", "-c", "if command -v bash > /dev/null; then exec bash --norc; else exec sh; fi")


def open_shell(matrix: Matrix, name: str, command: Sequence[str], backend_name: str, options: DockerOptions) -> int:
    """Build the named row, run `command` or an interactive shell in it, and return the exit status."""
    row, *others = matrix.select([name])
    if others:
        raise InputError(f"{name!r} matches {len(others) + 1} rows", f"Name a single row, such as {row.name}.")
    require_buildable([row])
    progress = Progress()
    lock = ensure_locks(matrix, [row], progress.say)[row.name]
    if isinstance(lock, MachineError):
        raise lock
    if lock.conflict:
        raise InputError(
            f"{row.name} cannot be installed: {lock.conflict.message}", lock.conflict.fix, where=row.where()
        )
    job = Job(row, lock)
    backend, hardware = choose_backend(backend_name, options, [job], progress.say)
    builder = Builder(backend, matrix.indexes, None, progress, retries_failures=False)
    with ExitStack() as stack:
        with progress.shown():
            job = _buildable(job.for_gpus(hardware.target.gpus), builder, matrix, hardware, progress)
            lease = stack.enter_context(builder.built(job, lambda _: None))
        snapshot = stack.enter_context(snapshot_of(matrix))
        untestable = untestable_result(snapshot.project, job) if snapshot else None
        compiled = (
            build_project(snapshot, job, backend, lambda _: None, progress.say) if snapshot and not untestable else None
        )
        devices = stack.enter_context(all_gpus(hardware, progress.say))
        environment = stack.enter_context(backend.open(job, [device.uuid for device in devices], lease))
        is_windows = row.platform.is_windows
        argv = list(command or (["cmd", "/d", "/k", "prompt", f"[{row.name}]", "$P$G"] if is_windows else _SHELL))
        if snapshot:
            tests = ProjectTests(snapshot, compiled, environment, lambda _: None)
            if (installed := untestable or tests.install()) and installed.outcome != "pass":
                progress.say(f"The project was not installed: {installed.detail}")
            argv = ["python", tests.script, "shell", "0", *argv]
        if not command:
            progress.say(f"You are in row {row.name} ({backend.name}). Files in this folder are deleted when you exit.")
        return environment.interact(argv if is_windows else ["env", f"PS1=({row.name}) $ ", *argv])


def _buildable(job: Job, builder: Builder, matrix: Matrix, hardware: Hardware, progress: Progress) -> Job:
    """Return the job, or if one of its source builds fails, the job of the environment in which that build runs."""
    if not job.lock.builds:
        return job
    if mismatch := predicted_build_failure(job, matrix.indexes, hardware.target.gpus):
        cause, build = mismatch.message, job.lock.builds[0]
    else:
        try:
            with builder.built(job, lambda _: None):
                return job
        except BuildFailed as error:
            failure = error.failures[0]
            cause, build = error.cause, job.lock.sources[failure.sdist]
    progress.say(f"{cause}\nOpening the environment in which {build.name} is built, without the row's source packages.")
    return job.for_building(build)
