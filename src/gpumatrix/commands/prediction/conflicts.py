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
        return with_cure(conflict, row, next((cured for cured, _ in search.cures(row)), None))
    return conflict


def with_cure(conflict: Finding, row: Row, cured: Row | None) -> Finding:
    return conflict.model_copy(
        update={"fix": row_change(Fix(edit=RowRewrite(row, cured) if cured else None, advice=NO_REPAIR))}
    )
