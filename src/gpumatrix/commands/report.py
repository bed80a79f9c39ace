"""`report`: the results to publish, and the blocks of a README."""

from collections.abc import Sequence
from pathlib import Path

from gpumatrix.errors import InputError
from gpumatrix.model.result import Results
from gpumatrix.report.markdown import markdown_summary
from gpumatrix.report.readme import refresh_block
from gpumatrix.report.site.grid import headline, opening_grid
from gpumatrix.report.site.standing import cells_of
from gpumatrix.results import atlas
from gpumatrix.results.merge import merge_results
from gpumatrix.results.store import read_all


def gather_results(files: Sequence[Path], *, with_atlas: bool) -> Results:
    if not files and not with_atlas:
        raise InputError("there is nothing to report", "Name a results.json, or give --atlas.")
    given = read_all(files)
    merged = merge_results([given, *(atlas.shipped() if with_atlas else ())])
    # A table reads best in the order of its matrix file.
    order = {name: number for number, name in enumerate(dict.fromkeys(row.name for row in given.rows))}
    return Results(rows=tuple(sorted(merged.rows, key=lambda row: order.get(row.name, len(order)))))


def counts(results: Results) -> str:
    cells = cells_of(results.rows)
    return headline(cells, opening_grid(cells))


def refresh_readme(readme: Path, block: str, results: Results) -> None:
    refresh_block(readme, block, counts(results) if block == "counts" else markdown_summary(results.rows))
