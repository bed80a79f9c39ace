"""How planning, merging and the tables grow with the number of rows. The rows are made up, and judge nothing."""

import gc
import io
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console

from gpumatrix.matrix.load import load_matrix
from gpumatrix.model.finding import Finding
from gpumatrix.model.result import CheckResult, Results, RowResult
from gpumatrix.report.folder import write_reports
from gpumatrix.report.terminal import print_results
from gpumatrix.results.merge import merge_results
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


def seconds_each(step: Callable[[], object], times: int) -> float:
    gc.collect()
    started = time.process_time()
    for _ in range(times):
        step()
    return (time.process_time() - started) / times


def measure(folder: Path) -> list[tuple[str, ...]]:
    few, many = steps(folder, 1000), steps(folder, 10_000)
    lines = []
    for name in few:
        # In turn and for equal spells, because a shared machine's speed drifts.
        rounds = [(seconds_each(few[name], 10), seconds_each(many[name], 1)) for _ in range(3)]
        small, large = map(statistics.median, zip(*rounds, strict=True))
        lines.append((name, f"{small:.2f} s", f"{large:.2f} s", f"{large / small:.1f}"))
    return lines
