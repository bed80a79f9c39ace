from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.errors import InputError

DEFAULT_SITE = Path("gpumatrix-site")


class Block(str, Enum):
    table = "table"
    counts = "counts"


def report(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE...", help="Results files, or folders of them.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Where to write the site.  [default: gpumatrix-site]")
    ] = None,
    with_atlas: Annotated[bool, typer.Option("--atlas", help="Add the results that ship with gpumatrix.")] = False,
    title: Annotated[str, typer.Option(metavar="TEXT", help="The site's title.")] = "GPU compatibility matrix",
    readme: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Refresh the marked block in this file; without --out, write no site."),
    ] = None,
    block: Annotated[Block, typer.Option(help="Which marked block --readme refreshes.")] = Block.table,
) -> None:
    """Turn results into a static site, or refresh a table in a README."""
    from gpumatrix.model.result import Results
    from gpumatrix.report.markdown import markdown_summary
    from gpumatrix.report.readme import refresh_block
    from gpumatrix.report.site.grid import headline
    from gpumatrix.report.site.publish import publish
    from gpumatrix.report.site.standing import cells_of
    from gpumatrix.results import atlas
    from gpumatrix.results.merge import merge_results
    from gpumatrix.results.store import read_all

    if not files and not with_atlas:
        raise InputError("there is nothing to report", "Name a results.json, or give --atlas.")
    given = read_all(files or [])
    merged = merge_results([given, *(atlas.shipped() if with_atlas else ())])
    # A table reads best in the order of its matrix file.
    places = {name: place for place, name in enumerate(dict.fromkeys(row.name for row in given.rows))}
    results = Results(rows=tuple(sorted(merged.rows, key=lambda row: places.get(row.name, len(places)))))
    if readme:
        text = markdown_summary(results.rows) if block is Block.table else headline(cells_of(results.rows))
        refresh_block(readme, block.value, text)
        print(f"Refreshed the {block.value} in {readme}.")
    if out or not readme:
        publish(results, out or DEFAULT_SITE, title)
        print(f"Open {(out or DEFAULT_SITE) / 'index.html'}.")
