"""Which of a matrix's rows have no verdict yet."""

from collections.abc import Sequence

from gpumatrix.lock.files import current_lock
from gpumatrix.model.result import Results, RowResult
from gpumatrix.model.row import Matrix, Row
from gpumatrix.results.merge import by_name, merge_results
from gpumatrix.results.rows import is_current, row_result
from gpumatrix.results.verdicts import PREDICTED, UNJUDGED


def for_matrix(matrix: Matrix, results: Results) -> Results:
    """Merged and in the matrix's order, with `untested` for a row that has no result for its present lock."""
    groups = by_name(merge_results([results]).rows)
    rows = []
    for row in matrix.rows:
        lock = current_lock(matrix, row)
        own = groups.pop(row.name, [])
        if lock:
            own = [
                each.model_copy(update={"stale": bool(each.lock_digest) and not is_current(each, row, lock)})
                for each in own
            ]
        rows += own if any(not result.stale for result in own) else [row_result(row, lock, "untested"), *own]
    return Results(rows=(*rows, *(result for others in groups.values() for result in others)))


def missing_rows(matrix: Matrix, rows: Sequence[Row], results: Results) -> tuple[Row, ...]:
    def settles(result: RowResult) -> bool:
        # A prediction that names GPUs is a runner's refusal, which running again would repeat.
        return not (result.stale or result.verdict in UNJUDGED or (result.verdict in PREDICTED and not result.gpus))

    settled = {result.name for result in for_matrix(matrix, results).rows if settles(result)}
    return tuple(row for row in rows if row.name not in settled)
