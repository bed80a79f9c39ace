from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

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
    from gpumatrix.commands.report import gather_results, refresh_readme
    from gpumatrix.report.site.publish import publish

    results = gather_results(files or [], with_atlas=with_atlas)
    if readme:
        refresh_readme(readme, block.value, results)
        print(f"Refreshed the {block.value} in {readme}.")
    if out or not readme:
        publish(results, out or DEFAULT_SITE, title)
        print(f"Open {(out or DEFAULT_SITE) / 'index.html'}.")
