"""The folder that a run or a merge writes."""

from collections.abc import Sequence
from pathlib import Path

from gpumatrix.model.result import Results, RowResult
from gpumatrix.report.junit import junit_report
from gpumatrix.report.markdown import markdown_report
from gpumatrix.results.merge import merge_results
from gpumatrix.results.store import RESULTS_FILE, results_json, stored_results
from gpumatrix.system.files import write_atomically
from gpumatrix.system.leases import exclusive


def add_to_reports(folder: Path, results: Sequence[RowResult]) -> None:
    with exclusive(str(folder.resolve())):
        write_reports(folder, merge_results([Results(rows=(*stored_results(folder), *results))]))


def write_reports(folder: Path, results: Results) -> None:
    write_atomically(folder / RESULTS_FILE, results_json(results))
    write_atomically(folder / "results.md", markdown_report(results.rows))
    write_atomically(folder / "junit.xml", junit_report(results.rows))
