"""How planning, merging and the tables grow with the number of rows. The rows are made up, and judge nothing."""

import gc
import io
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console

from gpumatrix.matrix.load import load_matrix
from gpumatrix.report.folder import write_reports
from gpumatrix.report.terminal import print_results
from gpumatrix.results.merge import merge_results
from gpumatrix.results.model import CheckResult, Finding, Results, RowResult
from gpumatrix.results.store import read_results, results_json

CHECKS = tuple(CheckResult(id=f"to.check-{number}", area="to", outcome="pass") for number in range(10))
FINDING = Finding(code="check-failed", message="made up", fix="none")


def steps(folder: Path, count: int) -> dict[str, Callable[[], object]]:
    matrix, stored = folder / f"{count}.yaml", folder / f"{count}.json"
    matrix.write_text("rows:\n" + "".join(f"  - {{torch: 2.{number}, tensorflow: 2.20}}\n" for number in range(count)))
    rows = [RowResult(name=f"r{n}", verdict="broken", checks=CHECKS, findings=(FINDING,)) for n in range(count)]
    results = Results(rows=tuple(rows))
    stored.write_text(results_json(results))

    def tables() -> None:
        write_reports(folder / "tables", results)
        print_results(Console(file=io.StringIO(), soft_wrap=True), results.rows)

    return {
        "plan": lambda: load_matrix(matrix),
        "merge": lambda: merge_results([read_results(stored), read_results(stored)]),
        "tables": tables,
    }


def best_of_three(step: Callable[[], object]) -> float:
    def once() -> float:
        gc.collect()
        started = time.process_time()
        step()
        return time.process_time() - started

    return min(once() for _ in range(3))


def measure(folder: Path) -> list[tuple[str, ...]]:
    small, large = ({name: best_of_three(step) for name, step in steps(folder, n).items()} for n in (1000, 10_000))
    return [
        (name, f"{small[name]:.2f} s", f"{large[name]:.2f} s", f"{large[name] / small[name]:.1f}") for name in small
    ]
