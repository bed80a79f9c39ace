"""`gpumatrix build` builds rows without checking them, for an offline run or to save or push their images."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from gpumatrix.backends.choose import choose_backend
from gpumatrix.backends.docker.backend import DockerBackend, DockerOptions
from gpumatrix.backends.docker.transfer import Folder, ImageLocation
from gpumatrix.backends.protocol import Backend, Job
from gpumatrix.errors import MachineError, machine_error
from gpumatrix.evaluate.borrowed_pytest import fetch_pytest
from gpumatrix.evaluate.builder import Builder, platform_mismatch, require_buildable
from gpumatrix.evaluate.screening import predicted_build_failure, prefetch_wheel_facts
from gpumatrix.evaluate.source_builds.failure import BuildFailed
from gpumatrix.model.lock import Lock
from gpumatrix.model.result import Gpu
from gpumatrix.model.row import Matrix, Row
from gpumatrix.subjects.matrix.locking import ensure_locks
from gpumatrix.system.file_kinds import SAVED_IMAGE
from gpumatrix.system.ownership import require_ours
from gpumatrix.system.progress import Progress
from gpumatrix.system.workers import as_they_finish

_EVICTED = (
    "the row was built, but then removed to make room for later rows\n"
    "Raise --max-disk, move the cache to a larger disk with GPUMATRIX_CACHE, or build fewer rows."
)


@dataclass(frozen=True)
class BuiltRow:
    """The outcome of building one row. The field names are the keys of `build --json`."""

    name: str
    image: str | None = None  # the image's tag, or the environment's key in the cache
    copies: tuple[str, ...] = ()
    conflict: str | None = None
    failed: str | None = None  # why one of its source distributions does not build
    error: str | None = None
    left: str | None = None  # why this machine cannot build the row


def build_rows(
    matrix: Matrix,
    rows: Sequence[Row],
    backend_name: str,
    options: DockerOptions,
    locations: Sequence[ImageLocation],
    progress: Progress,
    *,
    jobs: int,
    max_disk: int | None,
    gpus: Sequence[Gpu] = (),
) -> tuple[list[BuiltRow], int]:
    """Build each matrix row's environment. Return the rows' outcomes and the number of bytes downloaded.

    Each image is also saved or pushed to `locations`, which only the Docker backend supports. CUDA code is built
    for `gpus`. Without them it is built for this machine's, unless the images go elsewhere.
    """
    require_buildable(rows)
    locks = ensure_locks(matrix, rows, progress.say)
    # Pass no jobs, so that this machine's GPUs and driver do not affect the choice.
    backend, _ = choose_backend(backend_name, options, (), progress.say)
    tags = [
        backend.key(Job(row, lock))
        for row in (rows if locations else ())
        if isinstance(lock := locks[row.name], Lock) and not lock.conflict and not platform_mismatch(backend, row)
    ]
    require_ours(
        {location.file(tag): SAVED_IMAGE for location in locations if isinstance(location, Folder) for tag in tags}
    )
    gpus = gpus or (() if locations else _own_gpus(backend, rows, locks))
    ready: list[Job] = []
    builder = Builder(backend, matrix.indexes, max_disk, progress)

    def build(row: Row) -> BuiltRow:
        lock = locks[row.name]
        if isinstance(lock, MachineError):
            return BuiltRow(row.name, error=str(lock))
        if lock.conflict:
            return BuiltRow(row.name, conflict=lock.conflict.message)
        if reason := platform_mismatch(backend, row):
            return BuiltRow(row.name, left=reason)
        job = Job(row, lock).for_gpus(gpus)
        if mismatch := predicted_build_failure(job, matrix.indexes, gpus):
            return BuiltRow(row.name, failed=f"{mismatch.message}\nFix: {mismatch.fix}")
        try:
            with builder.built(job, lambda _: None):
                tag = backend.key(job)
                if locations and isinstance(backend, DockerBackend):
                    return BuiltRow(row.name, tag, tuple(location.put(backend.engine, tag) for location in locations))
                backend.runtime(job)
                fetch_pytest(row, lock)
                if not isinstance(backend, DockerBackend):  # Docker's images are not shared through the cache
                    prefetch_wheel_facts(job, matrix.indexes)
                ready.append(job)
                return BuiltRow(row.name, tag)
        except BuildFailed as error:
            return BuiltRow(row.name, failed=str(error))
        except MachineError as error:
            return BuiltRow(row.name, error=str(error))
        except OSError as error:
            return BuiltRow(row.name, error=str(machine_error(error)))

    built = {}
    with progress.shown(), closing(as_they_finish(build, rows, jobs)) as finished:
        for outcome in finished:
            built[outcome.name] = outcome
            progress.finish(outcome.name, "built" if outcome.image else "not built")
    built |= {job.row.name: BuiltRow(job.row.name, error=_EVICTED) for job in ready if backend.parts(job)}
    return [built[row.name] for row in rows], builder.downloaded_bytes


def _own_gpus(backend: Backend, rows: Sequence[Row], locks: Mapping[str, Lock | MachineError]) -> Sequence[Gpu]:
    """Return this machine's GPUs if a row builds CUDA code. A broken driver does not stop the build."""
    for row in rows:
        if isinstance(lock := locks[row.name], Lock) and any(build.has_cuda for build in lock.builds):
            with suppress(MachineError):
                return backend.hardware(Job(row, lock)).target.gpus
    return ()
