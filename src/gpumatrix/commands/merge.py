"""`merge`: one table from many runs, and which of a matrix's rows it lacks."""

from collections.abc import Sequence
from pathlib import Path

from gpumatrix.errors import ExitStatus
from gpumatrix.lock.files import current_lock
from gpumatrix.lock.listing import open_matrix
from gpumatrix.model.result import Results
from gpumatrix.model.row import Matrix
from gpumatrix.report.folder import write_reports
from gpumatrix.results.merge import by_name, merge_results
from gpumatrix.results.rows import row_result
from gpumatrix.results.staleness import marked
from gpumatrix.results.store import read_all
from gpumatrix.results.verdicts import exit_status


def merge_files(files: Sequence[Path], matrix: Path | None, out: Path | None) -> tuple[Results, ExitStatus]:
    """Only with a matrix file do the results decide the exit status."""
    given = read_all(files, may_be_empty=matrix is not None)
    merged = for_matrix(open_matrix(matrix), given) if matrix else merge_results([given])
    if out:
        write_reports(out, merged)
    return merged, exit_status(result for result in merged.rows if matrix and not result.stale)


def for_matrix(matrix: Matrix, results: Results) -> Results:
    """Merged and in the matrix's order, with `untested` for a row that has no result for its present lock."""
    groups = by_name(merge_results([results]).rows)
    rows = []
    for row in matrix.rows:
        present = row_result(row, current_lock(matrix, row), "untested")
        own = [marked(result, present) for result in groups.pop(row.name, [])]
        rows += own if any(not result.stale for result in own) else [present, *own]
    return Results(rows=(*rows, *(result for others in groups.values() for result in others)))
