"""Gives a conflict the fix that `repair` finds for its row."""

from contextlib import suppress

from gpumatrix.commands.prediction.search import Search
from gpumatrix.errors import MachineError
from gpumatrix.model.finding import Finding
from gpumatrix.model.fix import Fix, RowRewrite
from gpumatrix.model.row import Row
from gpumatrix.report.fixes import row_change

NO_REPAIR = "No repair was found, for these versions or for those near them."


def with_repair(conflict: Finding, row: Row, search: Search) -> Finding:
    """Where the index fails during the search, the conflict still stands, and its fix points to `repair`."""
    with suppress(MachineError):
        return with_rewrite(conflict, row, next((repaired for repaired, _ in search.candidates(row)), None))
    return conflict


def with_rewrite(conflict: Finding, row: Row, repaired: Row | None) -> Finding:
    """The conflict, with the change from `row` to `repaired` as its fix."""
    return conflict.model_copy(
        update={"fix": row_change(Fix(edit=RowRewrite(row, repaired) if repaired else None, advice=NO_REPAIR))}
    )
