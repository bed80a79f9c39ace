"""Builds and checks locked rows. `run`, `repair --verify` and `diff --bisect` all call `measure`."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import partial

from gpumatrix.backends.choose import choose_backend
from gpumatrix.backends.hardware import Hardware
from gpumatrix.backends.protocol import Job
from gpumatrix.conformance.catalogue import all_checks
from gpumatrix.errors import MachineError
from gpumatrix.evaluate.builder import Builder, platform_mismatch
from gpumatrix.evaluate.hooks import Observer, Plan, RepairStep
from gpumatrix.evaluate.options import MeasureOptions
from gpumatrix.evaluate.project_tests.snapshot import Snapshot
from gpumatrix.evaluate.row_measurer import BUILDS_AT_ONCE, RowMeasurer
from gpumatrix.evaluate.screening import refusals
from gpumatrix.model.result import RowResult
from gpumatrix.results.rows import error_result, row_result
from gpumatrix.system.progress import Progress
from gpumatrix.system.workers import as_they_finish


def measure(
    jobs: Sequence[Job],
    options: MeasureOptions,
    observer: Observer,
    progress: Progress,
    *,
    repair: RepairStep,
    project: Snapshot | None = None,
    earlier: Mapping[str, Sequence[RowResult]] | None = None,
) -> list[RowResult]:
    """Build and check locked matrix rows, and return their results in the order of `jobs`. Writes only to the cache.

    If the machine fails, the affected rows get the verdict `error`. The tests of `project` run in each row after the
    checks. A cached result is not reused if one of the row's `earlier` results is newer and contradicts it.
    """
    rows = [job.row for job in jobs]
    results: dict[str, RowResult] = {}
    builder, hardware = _open_backend(jobs, results, options, progress) if jobs else (None, Hardware())
    if builder is None:
        observer.planned(Plan(rows, results))
        return [results[row.name] for row in rows]
    jobs = [job.for_gpus(hardware.target.gpus) for job in jobs]

    def unsettled() -> list[Job]:
        return [job for job in jobs if job.row.name not in results]

    measurer = RowMeasurer(builder, hardware, options, progress, repair, project, earlier or {})
    for job in unsettled():
        with suppress(MachineError):  # the row reports the error when it is built
            if cached := measurer.cached_result(job):
                results[job.row.name] = cached
    if not options.force and not options.docker.images_from:
        results.update((result.name, result) for result in refusals(unsettled(), options.docker.indexes, hardware))
    observer.planned(Plan(rows, dict(results), unsettled(), builder, hardware))
    if pending := unsettled():
        results |= _measure_in_parallel(pending, measurer, observer, progress)
    return [results[row.name] for row in rows]


def _open_backend(
    jobs: Sequence[Job], results: dict[str, RowResult], options: MeasureOptions, progress: Progress
) -> tuple[Builder | None, Hardware]:
    """Choose the backend and find the GPUs. Add a result to `results` for each row that this machine cannot build."""
    try:
        backend, hardware = choose_backend(options.backend, options.docker, jobs, progress.say)
        for job in jobs:
            if reason := platform_mismatch(backend, job.row):
                gap = f"the whole row, which is left for another runner: {reason}"
                results[job.row.name] = row_result(job.row, job.lock, "untested", not_examined=(gap,))
        if not (jobs := [job for job in jobs if job.row.name not in results]):
            return None, hardware
        if options.require_gpu and not hardware.devices:
            raise MachineError(
                "no GPU was found, but --require-gpu was given",
                " ".join(hardware.notes) or "Check that nvidia-smi lists a GPU on the machine that runs the rows.",
            )
        indexes = options.docker.indexes
        return Builder(backend, indexes, options.max_disk, progress, retries_failures=options.force), hardware
    except MachineError as error:
        for job in jobs:
            results[job.row.name] = error_result(job.row, job.lock, error, needs_gpu=options.require_gpu)
        return None, Hardware()


def _measure_in_parallel(
    jobs: Sequence[Job], measurer: RowMeasurer, observer: Observer, progress: Progress
) -> dict[str, RowResult]:
    def work(job: Job) -> RowResult:
        return observer.with_log(job.row.name, partial(measurer.measure, job))

    all_checks()  # parse the suite first: Python 3.11's parser can fail when two threads use it at once
    # A row that is being checked does not count as a build. A built row that waits for a GPU does, as it uses disk.
    at_once = len(measurer.allocations) + BUILDS_AT_ONCE
    results = {}
    with progress.shown(), closing(as_they_finish(work, jobs, at_once)) as finished:
        for result in finished:
            results[result.name] = result
            observer.finished(result)
    progress.say("")
    return results
