"""When a result no longer speaks for its row."""

from gpumatrix.frameworks import AXES
from gpumatrix.model.result import RowResult


def is_stale(result: RowResult, present: RowResult) -> bool:
    """Whether `result` is for another lock, `env` or base image than `present`, which stands for the row as it is now.

    That is the matrix file's row where there is a file, and else the result with the latest lock. A result with no
    lock, as from `doctor`, is never stale.
    """
    if not result.lock_digest:
        return False
    if present.lock_digest:
        return setup_of(result) != setup_of(present)
    return _request(result) != _request(present)  # the row is not locked as it stands


def marked(result: RowResult, present: RowResult) -> RowResult:
    """`result`, flagged as stale or not against the row's `present` one."""
    stale = is_stale(result, present)
    return result if stale == result.stale else result.model_copy(update={"stale": stale})


def setup_of(result: RowResult) -> str:
    """Names what was judged. With no lock, the versions that were found tell environments apart."""
    if not result.lock_digest:
        return str(sorted(result.installed.items()))
    return f"{result.lock_digest} {sorted(result.env.items())} {result.row_base_image}"


def _request(result: RowResult) -> tuple[object, ...]:
    requirements = sorted(result.packages), sorted(result.overrides)
    return *map(result.asked_version, AXES), result.torch_build, *requirements, result.env, result.row_base_image
