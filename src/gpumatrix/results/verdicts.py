"""Compares a result with the `expect` key of its matrix row, and derives the exit status."""

from gpumatrix.errors import ExitStatus
from gpumatrix.model.finding import FINDING_CODES, Finding
from gpumatrix.model.result import RowResult

WORKING = ("gpu-verified", "cpu-verified", "predicted-ok")
MEASURED = ("gpu-verified", "cpu-verified", "broken")
PREDICTED = ("predicted-ok", "predicted-broken")
UNJUDGED = ("error", "untested", "inconclusive")
PREDICTION_LIMITS = (
    "A prediction cannot detect an import that crashes, a faulty system library or a wrong result from a kernel."
)
CHECK_LIMITS = (
    "Imports are followed without running them, so a prediction can still miss an import that crashes. It cannot detect"
    " a faulty system library or a wrong result from a kernel."
)

_ONLY_MEASURED = {"import-crash", "library-shadowed", "check-failed"}


def status_of(result: RowResult) -> ExitStatus:
    if result.verdict == "inconclusive":
        return ExitStatus.FAULT if project_fails(result) else ExitStatus.INCONCLUSIVE
    if result.verdict in UNJUDGED:
        return ExitStatus.MACHINE
    return ExitStatus.FAULT if is_surprise(result) or project_fails(result) else ExitStatus.AS_EXPECTED


def is_surprise(result: RowResult) -> bool:
    """Return whether a result contradicts its matrix row's `expect` key, by an extra fault or by a missing one."""
    if result.verdict in UNJUDGED:
        return False
    if not result.expect:
        return result.verdict not in WORKING
    return bool(expected_and_absent(result) or unexpected(result))


def expected_and_absent(result: RowResult) -> list[str]:
    found = {_kind(result), *(finding.code for finding in result.findings)}
    unseen = _ONLY_MEASURED if result.verdict in PREDICTED else set()
    return [code for code in result.expect if code not in found | unseen]


def unexpected(result: RowResult) -> list[Finding]:
    """Return the faults that the matrix row's `expect` key omits. `broken` and `conflict` there accept any fault."""
    return [] if _kind(result) in result.expect else [f for f in result.findings if f.code not in result.expect]


def project_fails(result: RowResult) -> bool:
    """Return whether the user's project tests failed, and no fault in the installed frameworks explains the failure."""
    project = result.project
    return bool(project and not project.stale and project.outcome not in ("pass", "skip") and not _is_stopped(result))


def _is_stopped(result: RowResult) -> bool:
    devices = ("cpu", "cuda:0") if result.gpus else ("cpu",)
    return any(finding.code == "import-crash" for finding in result.findings) or any(
        check.device in devices and check.code in FINDING_CODES for check in result.checks
    )


def _kind(result: RowResult) -> str:
    return result.verdict.removeprefix("predicted-")
