"""A row's result for each way in which it can end without being checked."""

from datetime import datetime, timezone
from typing import Any

from gpumatrix.errors import MachineError
from gpumatrix.matrix.row import Row
from gpumatrix.network.settings import redact
from gpumatrix.resolve.lock import Lock
from gpumatrix.results.model import Finding, RowResult, Verdict


def row_result(row: Row, lock: Lock | None, verdict: Verdict, **measured: Any) -> RowResult:
    when = None if verdict == "untested" else datetime.now(timezone.utc).replace(microsecond=0)
    return RowResult.model_validate(
        {
            "name": row.name,
            **row.versions,
            "verdict": verdict,
            "expect": row.expect,
            "lock_digest": lock.digest if lock else None,
            "measured_at": when,
            **measured,
        }
    )


def error_result(row: Row, lock: Lock | None, error: MachineError) -> RowResult:
    finding = Finding(code="machine-error", message=redact(error.cause), fix=error.next_step)
    return row_result(row, lock, "error", findings=(finding,))
