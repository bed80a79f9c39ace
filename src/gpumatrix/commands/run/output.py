"""A run's output folder, which is whole at every moment."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpumatrix.errors import InputError
from gpumatrix.lock.files import current_lock
from gpumatrix.model.result import Results, RowResult
from gpumatrix.model.row import Matrix, Row
from gpumatrix.report.cells import verdict_words
from gpumatrix.report.folder import write_reports
from gpumatrix.results.merge import by_name, machine_of
from gpumatrix.results.rows import row_result
from gpumatrix.results.staleness import marked
from gpumatrix.results.store import RESULTS_FILE, stored_results
from gpumatrix.system.files import NewerFormatError
from gpumatrix.system.index_settings import redact
from gpumatrix.system.leases import exclusive
from gpumatrix.system.processes import Say


class Output:
    def __init__(self, folder: Path, matrix: Matrix, say: Say) -> None:
        self._folder = folder
        self._matrix = matrix
        self._say = say
        try:
            (folder / "logs").mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(
                f"cannot be a folder of results ({error.strerror})",
                "Name another with --out.",
                where=str(folder),
            ) from error

    def record(self, results: Iterable[RowResult]) -> None:
        """Other rows keep their earlier results while those are current, and what a GPU gave is never dropped."""
        with exclusive(str(self._folder.resolve())):
            stored = by_name(self._stored())
            fresh = {result.name: result for result in results}
            rows = []
            for row in self._matrix.rows:
                rows += self._updated(row, fresh.get(row.name), stored.pop(row.name, []))
            rows += (result for others in stored.values() for result in others if result.gpus)
            write_reports(self._folder, Results(rows=tuple(rows)))

    def _updated(self, row: Row, fresh: RowResult | None, earlier: list[RowResult]) -> list[RowResult]:
        if not earlier:
            return [fresh] if fresh else []
        present = row_result(row, current_lock(self._matrix, row), "untested")
        updated = (marked(result, present).model_copy(update={"expect": row.expect}) for result in earlier)
        kept = [result for result in updated if result.gpus or not result.stale]
        if fresh is None or (fresh.verdict == "untested" and any(not result.stale for result in kept)):
            return kept
        return [fresh, *(result for result in kept if result.gpus and machine_of(result) != machine_of(fresh))]

    @contextmanager
    def log(self, name: str) -> Iterator[Say]:
        with self._log_file(name).open("w", encoding="utf-8", errors="replace", buffering=1) as file:

            def write(text: str) -> None:
                file.write(f"{time.strftime('%H:%M:%S')} {redact(text).rstrip()}\n")

            yield write

    def log_unmeasured(self, result: RowResult) -> None:
        """For a conflict, an error or a reused result. The log of the measurement itself is worth more."""
        if not (result.reused and self._log_file(result.name).exists()):
            with self.log(result.name) as log:
                log(summary(result))

    def _log_file(self, name: str) -> Path:
        return self._folder / "logs" / f"{name}.log"

    def _stored(self) -> tuple[RowResult, ...]:
        file = self._folder / RESULTS_FILE
        try:
            return stored_results(self._folder)
        except NewerFormatError:
            raise
        except InputError as error:
            aside = file.replace(file.with_name(f"results.damaged-{time.strftime('%Y%m%d-%H%M%S')}.json"))
            self._say(f"{error.cause}; it is kept as {aside.name}.")
            return ()


def summary(result: RowResult) -> str:
    lines = [f"verdict: {verdict_words(result)}"]
    for finding in result.findings:
        lines += [f"{finding.code}: {finding.message}", *(f"  {line}" for line in finding.evidence)]
        lines.append(f"  Fix: {finding.fix}")
    if result.project:
        lines.append(f"project: {result.project.outcome} {result.project.detail.partition(chr(10))[0]}")
    return "\n".join(lines)
