"""What verdicts mean: for a row's expectation, for another machine, and for the exit status."""

from collections.abc import Collection, Iterable

from gpumatrix.errors import ExitStatus
from gpumatrix.files import digest_of
from gpumatrix.matrix.row import FRAMEWORKS
from gpumatrix.results.model import Gpu, RowResult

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


def identity(result: RowResult) -> str:
    """The same for results of one environment, whatever its rows are named."""
    return digest_of(result.lock_digest, result.env, result.cuda, result.cudnn)


def recipe(result: RowResult) -> str:
    """The same for one row on every Python."""
    versions = [(result.installed.get(name) or getattr(result, name) or "").partition("+")[0] for name in FRAMEWORKS]
    changes = result.torch_build, result.cuda, result.cudnn, result.packages, result.overrides, result.env
    return digest_of(versions, changes)


def applies_to(result: RowResult, gpus: Collection[Gpu]) -> bool:
    """A fault that was seen on one kind of GPU says nothing about another."""
    kinds = {gpu.compute_capability for gpu in gpus}
    return result.verdict in WORKING or not result.gpus or any(gpu.compute_capability in kinds for gpu in result.gpus)


def measurements(results: Iterable[RowResult], gpus: Collection[Gpu]) -> dict[str, RowResult]:
    """By `identity`. Of two for one environment, the later in the list stands."""
    return {identity(result): result for result in results if result.verdict in MEASURED and applies_to(result, gpus)}


def exit_status(results: Iterable[RowResult]) -> ExitStatus:
    def of_row(result: RowResult) -> ExitStatus:
        if result.verdict in UNJUDGED:
            return ExitStatus.MACHINE
        return ExitStatus.FAULT if is_surprise(result) or project_fails(result) else ExitStatus.AS_EXPECTED

    return max(map(of_row, results), default=ExitStatus.AS_EXPECTED)
