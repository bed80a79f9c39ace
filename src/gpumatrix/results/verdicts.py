"""Whether a result is what its row expects, and what a set of results means for the exit status."""

from collections.abc import Iterable

from gpumatrix.errors import ExitStatus
from gpumatrix.results.model import RowResult

WORKING = ("gpu-verified", "cpu-verified", "predicted-ok")
UNJUDGED = ("error", "untested")


def is_surprise(result: RowResult) -> bool:
    """A fault that the row does not expect, or an expected fault that is gone."""
    if result.verdict in UNJUDGED:
        return False
    if not result.expect:
        return result.verdict not in WORKING
    return not set(result.expect) <= {result.verdict, *(finding.code for finding in result.findings)}


def exit_status(results: Iterable[RowResult]) -> ExitStatus:
    def of_row(result: RowResult) -> ExitStatus:
        if result.verdict in UNJUDGED:
            return ExitStatus.MACHINE
        return ExitStatus.FAULT if is_surprise(result) else ExitStatus.AS_EXPECTED

    return max(map(of_row, results), default=ExitStatus.AS_EXPECTED)
