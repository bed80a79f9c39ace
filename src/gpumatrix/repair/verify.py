"""Builds and checks repairs, and goes on to the next where one fails."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from gpumatrix.files import write_atomically
from gpumatrix.matrix.row import Matrix
from gpumatrix.matrix.write import row_yaml
from gpumatrix.repair.cases import Case
from gpumatrix.report.folder import write_reports
from gpumatrix.report.progress import Progress
from gpumatrix.resolve.files import RowFiles
from gpumatrix.results.merge import merge_results
from gpumatrix.results.model import Results
from gpumatrix.results.store import stored_results
from gpumatrix.run.matrix_run import RunOptions, run_matrix


def verify(cases: Sequence[Case], options: RunOptions, progress: Progress, *, attempts: int) -> None:
    """`options.out` becomes a matrix of the repaired rows, with their locks, results and logs."""
    earlier = stored_results(options.out)
    waiting = list(cases)
    for attempts_left in reversed(range(attempts)):
        trials = [(case, case.cure) for case in waiting if case.cure]
        if not trials:
            break
        for _, cure in trials:
            RowFiles(options.out, cure.row).write_lock(cure.lock)  # so that what is built is what was predicted
        rows = tuple(case.cure.row for case in cases if case.cure)
        matrix = Matrix(options.out / "matrix.yaml", rows, options.docker.indexes)
        write_atomically(matrix.file, "rows:\n" + "".join(textwrap.indent(row_yaml(row), "  ") + "\n" for row in rows))
        measured = run_matrix(matrix, [cure.row for _, cure in trials], options, progress)
        waiting = []
        for (case, cure), result in zip(trials, measured, strict=True):
            case.cure = replace(cure, result=result.model_copy(update={"repair": cure.result.repair}))
            if result.verdict == "broken" and attempts_left:
                case.failed.append(case.cure.result)
                case.advance()
                waiting.append(case)
    if found := [result for case in cases for result in (*case.failed, *([case.cure.result] if case.cure else ()))]:
        names = {result.name for result in found}
        others = [result for result in earlier if result.name not in names]
        write_reports(options.out, merge_results([Results(rows=(*others, *found))]))
