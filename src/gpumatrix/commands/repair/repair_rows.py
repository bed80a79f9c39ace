"""`repair` from its rows to their cases."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpumatrix.commands.prediction.predictor import UNSEEN, Predictor
from gpumatrix.commands.prediction.search import Search
from gpumatrix.commands.repair.cases import Case, open_cases
from gpumatrix.commands.repair.verify import verify
from gpumatrix.commands.run.matrix_run import RunOptions
from gpumatrix.model.row import Row
from gpumatrix.report.commands import install_command
from gpumatrix.report.progress import Progress
from gpumatrix.results.atlas import REPAIRS_FOLDER, known_measurements


def repair_rows(
    rows: Sequence[Row], predictor: Predictor, options: RunOptions, *, builds: int
) -> tuple[list[Case], list[str]]:
    """`builds` is the most cures to build and check for a row. Also returns what the answer leaves unexamined."""
    search, progress = Search(predictor, known_measurements(options.out, predictor.target.gpus)), Progress()
    with progress.shown():
        progress.detail("repair", "searching")
        cases = open_cases(rows, search)
    verify(cases, replace(options, out=options.out / REPAIRS_FOLDER), Progress(), attempts=builds)
    limits = [search.untried] if search.untried else []
    if any(case.cure and case.result.verdict == "predicted-ok" for case in cases):
        limits.append(f"{UNSEEN} --verify builds and checks a repair.")
    return cases, limits


def case_json(case: Case) -> dict[str, Any]:
    return {
        **case.result.model_dump(mode="json"),
        "before": case.before.model_dump(mode="json", include={"name", "verdict", "findings"}),
        "matrix_row": case.matrix_row,
        "install": None if case.status else install_command(case.result),
    }
