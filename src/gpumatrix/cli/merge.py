from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli import options


def merge(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Results of `run` or `doctor --json`, or folders of them.")
    ],
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Write results.json and the tables there.")
    ] = None,
    matrix: Annotated[
        Path | None,
        typer.Option("--matrix", metavar="FILE", help="Show its rows that have no result, and exit as `run` would."),
    ] = None,
    annotate: options.Annotate = False,
    as_json: options.AsJson = False,
) -> None:
    """Combine results from several runs and machines into one table."""
    from gpumatrix.commands.merge import for_matrix
    from gpumatrix.lock.listing import open_matrix
    from gpumatrix.report.annotations import result_annotations
    from gpumatrix.report.folder import write_reports
    from gpumatrix.report.terminal import new_console, print_results
    from gpumatrix.results.merge import merge_results
    from gpumatrix.results.store import read_all, results_json
    from gpumatrix.results.verdicts import exit_status

    given = read_all(files, may_be_empty=matrix is not None)
    merged = for_matrix(open_matrix(matrix), given) if matrix else merge_results([given])
    if out:
        write_reports(out, merged)
    if as_json:
        print(results_json(merged), end="")
    else:
        print_results(new_console(), merged.rows)
    for line in result_annotations(merged.rows) if annotate else ():
        typer.echo(line, err=True)
    if matrix:
        raise typer.Exit(exit_status(result for result in merged.rows if not result.stale))
