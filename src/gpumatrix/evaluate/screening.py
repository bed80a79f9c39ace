"""Rejects rows that cannot work on this machine's GPUs or driver, or cannot be built, before any large download."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from gpumatrix.backends.hardware import Hardware
from gpumatrix.backends.protocol import Job
from gpumatrix.errors import MachineError
from gpumatrix.model.finding import MACHINE_CODES, Finding
from gpumatrix.model.result import Gpu, RowResult
from gpumatrix.model.row import DEFAULT_MATRIX, Indexes, Matrix
from gpumatrix.nvidia.machine import Machine

if TYPE_CHECKING:
    from gpumatrix.evaluate.predict import Predictor


def refusals(jobs: Sequence[Job], indexes: Indexes, hardware: Hardware) -> Iterator[RowResult]:
    """Yield a `predicted-broken` result for each row that does not support this machine's GPUs or driver, or whose
    compilers cannot build its source distributions.

    Only a few megabytes of each wheel are read. If the index does not allow that, the row is not rejected here, and the
    same rules apply after it is built.
    """
    if not (jobs := [job for job in jobs if hardware.devices or job.lock.builds]):
        return
    from gpumatrix.evaluate.predict import results_of  # slow to import

    predictor, locks = _predictor(indexes, hardware.target), {job.row.name: job.lock for job in jobs}
    rows = [job.row for job in jobs]
    with closing(results_of(lambda row: predictor.predict(predictor.subject(row, locks[row.name])), rows)) as predicted:
        for result in predicted:
            # A custom base image may have NVIDIA's forward-compatibility library, which only a build would show.
            codes = {*MACHINE_CODES} - ({"driver-too-old"} if result.row_base_image else set())
            if any(finding.code in codes for finding in result.findings) or _mismatch(result):
                yield result.changed(refused=True)


def predicted_build_failure(job: Job, indexes: Indexes, gpus: Sequence[Gpu]) -> Finding | None:
    """Return the mismatch between a row's compilers, framework and GPUs that would make a source build fail, if any."""
    if job.lock.builds:
        with suppress(MachineError):  # the build itself will tell
            predictor = _predictor(indexes, Machine(tuple(gpus)))
            return _mismatch(predictor.predict(predictor.subject(job.row, job.lock)).result)
    return None


def _mismatch(result: RowResult) -> Finding | None:
    # A missing tool is not enough, because a base image or the host may have it, and that build fails at once.
    mismatches = (finding for finding in result.findings if finding.code == "toolchain-mismatch")
    return next(mismatches, None) if result.lock and result.lock.builds else None


def prefetch_wheel_facts(job: Job, indexes: Indexes) -> None:
    """Cache the wheel data that the GPU and driver pre-check reads for this row, so that a later run works offline."""
    with suppress(MachineError):  # `refusals` skips a row that it cannot read
        predictor = _predictor(indexes, None)
        predictor.predict(predictor.subject(job.row, job.lock))


def _predictor(indexes: Indexes, machine: Machine | None) -> "Predictor":
    from gpumatrix.evaluate.predict import Predictor  # slow to import

    return Predictor(Matrix(DEFAULT_MATRIX, (), indexes), machine, whole_wheels=False)
