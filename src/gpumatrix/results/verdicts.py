"""What verdicts mean: for a row's expectation, and for the exit status."""

from collections.abc import Iterable

from gpumatrix.errors import ExitStatus
from gpumatrix.model.result import RowResult

WORKING = ("gpu-verified", "cpu-verified", "predicted-ok")
MEASURED = ("gpu-verified", "cpu-verified", "broken")
PREDICTED = ("predicted-ok", "predicted-broken")
UNJUDGED = ("error", "untested")
_ONLY_MEASURED = {"import-crash", "library-shadowed", "check-failed"}


def is_surprise(result: RowResult) -> bool:
    """A fault that the row does not expect, or an expected fault that is gone."""
    if result.verdict in UNJUDGED:
        return False
    if not result.expect:
        return result.verdict not in WORKING
    expected = set(result.expect) - (_ONLY_MEASURED if result.verdict in PREDICTED else set())
    return not expected <= {result.verdict.removeprefix("predicted-"), *(finding.code for finding in result.findings)}


def project_fails(result: RowResult) -> bool:
    """Only on a stack that works, since anywhere else the project is not to blame."""
    return result.verdict in WORKING and result.project is not None and result.project.outcome not in ("pass", "skip")


def exit_status(results: Iterable[RowResult]) -> ExitStatus:
    def of_row(result: RowResult) -> ExitStatus:
        if result.verdict in UNJUDGED:
            return ExitStatus.MACHINE
        return ExitStatus.FAULT if is_surprise(result) or project_fails(result) else ExitStatus.AS_EXPECTED

    return max(map(of_row, results), default=ExitStatus.AS_EXPECTED)
