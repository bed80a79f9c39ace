from typing import Annotated

import typer

from gpumatrix.cli import options


def plan(
    matrix: options.MatrixFile = options.DEFAULT_MATRIX,
    only: options.Only = None,
    tag: options.Tags = None,
    shard: options.Shard = None,
    missing_from: options.MissingFrom = None,
    busy_shards: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Print only which of N shards hold these rows, as in 1,3.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """List the rows that a matrix file means. Needs no network, except for a range that was never locked."""
    from gpumatrix.lock.listing import open_matrix
    from gpumatrix.matrix.shards import split
    from gpumatrix.report.cells import HEADINGS
    from gpumatrix.report.terminal import new_console, print_table

    loaded = open_matrix(matrix)
    rows = options.chosen_rows(loaded, only, tag, shard, missing_from)
    if busy_shards:
        shards = enumerate(split(loaded.select(only or (), tag or ()), busy_shards), 1)
        chosen = set(rows)
        print(",".join(str(number) for number, part in shards if chosen.intersection(part)))
        return
    if as_json:
        options.print_rows(
            [
                {
                    "name": row.name,
                    **row.versions,
                    "packages": row.packages,
                    "overrides": row.overrides,
                    "env": dict(row.env),
                    "base_image": row.base_image,
                    "tags": row.tags,
                    "expect": row.expect,
                }
                for row in rows
            ]
        )
        return
    lines = [[row.name, *(version or "-" for version in row.versions.values()), " ".join(row.expect)] for row in rows]
    print_table(new_console(), (*HEADINGS[:-1], "Expect"), lines)
