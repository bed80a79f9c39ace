"""Builds and checks repairs, and goes on to the next where one fails."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from gpumatrix.commands.repair.cases import Case
from gpumatrix.commands.run.matrix_run import RunOptions, run_matrix
from gpumatrix.lock.files import LockFile
from gpumatrix.matrix.write import row_yaml
from gpumatrix.model.row import Matrix
from gpumatrix.report.folder import add_to_reports
from gpumatrix.report.progress import Progress
from gpumatrix.system.files import write_atomically


def verify(cases: Sequence[Case], options: RunOptions, progress: Progress, *, attempts: int) -> None:
    """`options.out` gathers every attempt's result. Its folder `last` has the last matrix, with its locks and logs."""
    last = options.out / "last"
    waiting = list(cases)
    for attempts_left in reversed(range(attempts)):
        trials = [(case, case.cure) for case in waiting if case.cure]
        if not trials:
            return
        for _, cure in trials:
            LockFile(last, cure.row).write_lock(cure.lock)  # so that what is built is what was predicted
        matrix = Matrix(last / "matrix.yaml", tuple(cure.row for _, cure in trials), options.docker.indexes)
        write_atomically(matrix.file, "rows:\n" + textwrap.indent("\n".join(map(row_yaml, matrix.rows)), "  ") + "\n")
        measured = run_matrix(matrix, matrix.rows, replace(options, out=last), progress)
        for (case, cure), result in zip(trials, measured, strict=True):
            case.cure = replace(cure, result=result.model_copy(update={"repair": cure.result.repair}))
        add_to_reports(options.out, [case.result for case, _ in trials])
        waiting = [case for case, _ in trials if case.result.verdict == "broken" and attempts_left]
        for case in waiting:
            case.failed.append(case.result)
            case.advance()
