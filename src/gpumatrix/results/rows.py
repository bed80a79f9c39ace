"""Converts between matrix rows and their results."""

from collections import Counter
from typing import Any

from gpumatrix.errors import MachineError
from gpumatrix.frameworks import FRAMEWORKS, all_versions
from gpumatrix.frameworks.from_conda import frameworks_among
from gpumatrix.model.finding import Finding
from gpumatrix.model.lock import Lock
from gpumatrix.model.result import RowResult, Verdict, now
from gpumatrix.model.row import DEFAULT_PYTHON, Row
from gpumatrix.system.secrets import redact, setting_to_publish


def row_result(row: Row, lock: Lock | None, verdict: Verdict, **measured: Any) -> RowResult:
    if measured.get("base_image"):
        measured["base_image"] = redact(measured["base_image"])
    if lock and lock.tools:
        measured["installed"] = {**measured.get("installed", {}), **lock.tools}
    when = None if verdict == "untested" else now()
    return RowResult.model_validate(
        {
            "name": row.name,
            **all_versions(row),
            "platform": str(row.platform),
            "verdict": verdict,
            "torch_build": row.torch_build,
            "packages": row.packages,
            "conda": row.conda,
            "overrides": row.overrides,
            "env": {name: setting_to_publish(name, value) for name, value in row.env},
            "row_base_image": row.base_image,
            "as_locked": bool(row.as_locked),
            "expect": row.expect,
            "lock": lock.summary() if lock else None,
            "lock_digest": lock.digest if lock else None,
            "measured_at": when,
            **measured,
        }
    )


def version_of(result: RowResult, axis: str) -> str | None:
    """Return the version of Python (as `3.N`), of a framework (without a suffix like `+cu126`) or of a library."""
    version = result.exact_version(axis)
    if version and axis == "python":
        return ".".join(version.split(".")[:2])
    return version.partition("+")[0] if version and axis in FRAMEWORKS else version


def frameworks_of(result: RowResult) -> tuple[str, ...]:
    return tuple(name for name in FRAMEWORKS if result.exact_version(name))


def lacks_gpu_code(result: RowResult) -> bool:
    """Return whether any of a result's frameworks was built without CUDA."""
    return not result.builds.keys() >= set(frameworks_of(result))


def row_of(result: RowResult) -> Row:
    return Row(
        name=result.name,
        python=version_of(result, "python") or DEFAULT_PYTHON,
        cuda=result.cuda,
        cudnn=result.cudnn,
        frameworks={name: version for name in FRAMEWORKS if (version := result.asked_version(name))},
        torch_build=result.torch_build,
        packages=result.packages,
        conda=result.conda,
        conda_frameworks=frameworks_among(result.lock.conda if result.lock else ()),
        overrides=result.overrides,
        env=tuple(sorted(result.env.items())),
        base_image=result.row_base_image,
        platform=result.on,
        nvcc=result.nvcc,
        gcc=result.gcc,
    )


def error_result(row: Row, lock: Lock | None, error: MachineError, *, needs_gpu: bool = False) -> RowResult:
    finding = Finding(code=error.code, message=redact(error.cause), fix=redact(error.next_step))
    return row_result(row, lock, "error", findings=(finding,)).changed(needs_gpu=needs_gpu or error.withholds_gpu)


def describe_hardware(result: RowResult) -> str:
    counts = Counter(gpu.name for gpu in result.gpus)
    gpus = ", ".join(f"{count} x {name}" if count > 1 else name for name, count in counts.items())
    return (f"{gpus}, driver {result.driver}" if gpus and result.driver else gpus) or "no GPU"
