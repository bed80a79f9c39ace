from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli.options import AsJson


def merge(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Results of `run` or of `doctor --json`.")],
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Write results.json and the tables there.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Combine results from several runs and machines into one table."""
    from gpumatrix.report.folder import write_reports
    from gpumatrix.report.terminal import new_console, print_results
    from gpumatrix.results.merge import merge_results
    from gpumatrix.results.store import read_results, results_json

    merged = merge_results(map(read_results, files))
    if out:
        write_reports(out, merged)
    if as_json:
        print(results_json(merged), end="")
    else:
        print_results(new_console(), merged.rows)
