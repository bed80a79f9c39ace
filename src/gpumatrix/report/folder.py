"""The folder that a run or a merge writes."""

from pathlib import Path

from gpumatrix.files import write_atomically
from gpumatrix.report.junit import junit_report
from gpumatrix.report.markdown import markdown_report
from gpumatrix.results.model import Results
from gpumatrix.results.store import RESULTS_FILE, results_json


def write_reports(folder: Path, results: Results) -> None:
    write_atomically(folder / RESULTS_FILE, results_json(results))
    write_atomically(folder / "results.md", markdown_report(results.rows))
    write_atomically(folder / "junit.xml", junit_report(results.rows))
