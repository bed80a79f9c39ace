"""The shipped results agree with the matrix file, with each other and with what the docs say of them."""

import runpy
from pathlib import Path

from gpumatrix.lock.listing import open_matrix
from gpumatrix.report.site.grid import headline
from gpumatrix.report.site.standing import cells_of
from gpumatrix.results import atlas
from gpumatrix.results.merge import merge_results
from gpumatrix.results.verdicts import WORKING
from gpumatrix.wheels.binaries import shipped

ROOT = Path(__file__).parents[2]
PREDICTIONS, REPAIRS, MEASURED = atlas.shipped()


def test_every_cell_has_a_prediction_and_its_frameworks_deep_facts():
    rows = open_matrix(ROOT / "atlas/matrix.yaml", offline=True).rows
    assert {row.name for row in rows} == {result.name for result in PREDICTIONS.rows}
    lines = {line for result in PREDICTIONS.rows for line in result.lock.requirements}
    assert {line[-64:] for line in lines if line.startswith(("torch==", "tensorflow=="))} <= shipped().keys()


def test_no_cell_that_was_predicted_to_fail_works():
    failing = {result.name for result in PREDICTIONS.rows if result.verdict not in WORKING}
    measured = [result for result in MEASURED.rows if result.name in failing]
    assert measured
    assert [result.name for result in measured if result.verdict in WORKING] == []


def test_the_docs_figures_are_those_of_the_data():
    assert runpy.run_path(str(ROOT / "atlas/accuracy.py"))["accuracy"]() in (ROOT / "docs/atlas.md").read_text()
    assert headline(cells_of(merge_results([PREDICTIONS, REPAIRS, MEASURED]).rows)) in (ROOT / "README.md").read_text()
