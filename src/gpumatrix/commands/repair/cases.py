"""A row's repair from its first diagnosis to its last result."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from gpumatrix.commands.prediction.predictor import ROWS_AT_ONCE, Prediction
from gpumatrix.commands.prediction.search import Search
from gpumatrix.errors import ExitStatus, MachineError
from gpumatrix.matrix.write import key_line, row_keys, row_yaml
from gpumatrix.model.lock import Lock
from gpumatrix.model.result import Repair, RowResult
from gpumatrix.model.row import Row
from gpumatrix.results.rows import error_result
from gpumatrix.results.verdicts import UNJUDGED, WORKING
from gpumatrix.system.workers import as_they_finish

_SUFFIX = "-repaired"
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Cure:
    row: Row
    lock: Lock
    result: RowResult


@dataclass
class Case:
    row: Row
    before: RowResult
    for_gpu: str | None = None
    cure: Cure | None = None
    # Cures that were built, and did not work.
    failed: list[RowResult] = field(default_factory=list)
    _untried: Iterator[tuple[Row, Prediction]] = field(default_factory=lambda: iter(()))

    @property
    def result(self) -> RowResult:
        return self.cure.result if self.cure else self.before

    @property
    def matrix_row(self) -> str:
        """With `none` for what the repair takes out, which the file's defaults might otherwise put back."""
        row = self.cure.row if self.cure else self.row
        return "\n  ".join([row_yaml(row), *_dropped(self.row, row)])

    @property
    def status(self) -> ExitStatus:
        if self.result.verdict in UNJUDGED:
            return ExitStatus.MACHINE
        return ExitStatus.AS_EXPECTED if self.result.verdict in WORKING else ExitStatus.FAULT

    def advance(self) -> None:
        """Take the next cure, if there is one."""
        self.cure = None
        if found := next(self._untried, None):
            row = replace(
                found[0], name=self.row.name[: _LONGEST_NAME - len(_SUFFIX)] + _SUFFIX, expect=(), project_packages=()
            )
            repair = Repair(
                of=self.row.name,
                changes=_changes(self.row, row),
                keeps_versions=row.frameworks == self.row.frameworks,
                for_gpu=self.for_gpu,
            )
            result = found[1].result.model_copy(update={"name": row.name, "expect": (), "repair": repair})
            self.cure = Cure(row, found[1].lock, result)


def open_cases(rows: Sequence[Row], search: Search) -> list[Case]:
    def open_case(row: Row) -> Case:
        try:
            before = search.judge(row, as_locked=True).result.model_copy(
                update={"name": row.name, "expect": (), "repair": None}
            )
            case = Case(
                row,
                before,
                next((gpu.compute_capability for gpu in search.target.gpus), None),
                _untried=search.cures(row),
            )
            if before.verdict not in WORKING:
                case.advance()
        except MachineError as error:
            return Case(row, error_result(row, None, error))
        return case

    with closing(as_they_finish(open_case, rows, ROWS_AT_ONCE)) as finished:
        cases = {case.row.name: case for case in finished}
    return [cases[row.name] for row in rows]


def _changes(before: Row, after: Row) -> tuple[str, ...]:
    old, new = row_keys(replace(before, name="")), row_keys(replace(after, name=""))
    changed = [key_line(key, value) for key, value in new.items() if old.get(key) != value]
    return (*changed, *_dropped(before, after))


def _dropped(before: Row, after: Row) -> list[str]:
    return [f"{key}: none" for key in row_keys(before) if key not in row_keys(after)]
