from gpumatrix.cli.options import DEFAULT_MATRIX, AsJson, MatrixFile, Only, Tags, print_rows


def plan(matrix: MatrixFile = DEFAULT_MATRIX, only: Only = None, tag: Tags = None, as_json: AsJson = False) -> None:
    """List the rows that a matrix file means. Needs no network."""
    from gpumatrix.matrix.load import load_matrix
    from gpumatrix.report.cells import HEADINGS
    from gpumatrix.report.terminal import new_console, print_table

    rows = load_matrix(matrix).select(only or (), tag or ())
    if as_json:
        print_rows(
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
