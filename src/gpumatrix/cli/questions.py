"""The options of the commands that answer without installing."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpumatrix.cli.options import DEFAULT_MATRIX
from gpumatrix.errors import InputError

if TYPE_CHECKING:
    from gpumatrix.diagnose.hardware import Target
    from gpumatrix.matrix.ranges import VersionRange
    from gpumatrix.model.row import Matrix

MatrixFile = Annotated[
    Path | None, typer.Option("--matrix", metavar="FILE", help="The matrix file.  [default: matrix.yaml]")
]
Torch = Annotated[str | None, typer.Option(metavar="VERSION", help="A version, a range such as '>=2.4', or latest.")]
Tensorflow = Annotated[str | None, typer.Option("--tensorflow", "--tf", metavar="VERSION", help="The same.")]
Version = Annotated[str | None, typer.Option(metavar="VERSION", help="The same.")]
GpuName = Annotated[
    str | None, typer.Option("--gpu", metavar="NAME", help="For this GPU: a name such as T4, or a compute capability.")
]
Driver = Annotated[str | None, typer.Option(metavar="VERSION", help="For this NVIDIA driver, such as 550.")]
Refresh = Annotated[bool, typer.Option("--refresh", help="Resolve again the rows that were resolved earlier today.")]


def target(gpu: str | None, driver: str | None) -> "Target":
    from gpumatrix.diagnose.hardware import Target, parse_driver, parse_gpu

    return Target(() if gpu is None else (parse_gpu(gpu),), None if driver is None else parse_driver(driver))


def version_options(**typed: str | None) -> "dict[str, str | VersionRange]":
    from gpumatrix.matrix.keys import read_value
    from gpumatrix.matrix.tree import Text

    versions = {}
    for axis, text in typed.items():
        try:
            if text is not None and (value := read_value(axis, Text(Path(), 0, text))):
                versions[axis] = value
        except InputError as error:
            raise InputError(error.problem, error.next_step, where=f"--{axis}") from error
    return versions


def rows_asked(file: Path | None, **typed: str | None) -> "Matrix":
    """A matrix file's rows, or the grid that the version options spell."""
    from gpumatrix.lock.listing import open_matrix

    versions = version_options(**typed)
    if not versions:
        return open_matrix(file or DEFAULT_MATRIX)
    if file or not {"torch", "tensorflow"} & versions.keys():
        raise InputError(
            "version options make rows of their own, in place of a matrix file's",
            "Give --torch or --tensorflow, and no --matrix. To choose among a file's rows, use --only.",
        )
    with tempfile.TemporaryDirectory(prefix="gpumatrix-") as folder:
        made = Path(folder, "matrix.yaml")
        made.write_text(json.dumps({"grids": [{axis: str(version) for axis, version in versions.items()}]}))
        try:
            matrix = open_matrix(made)
        except InputError as error:
            raise InputError(error.problem, error.next_step) from error
    places = {axis: f"--{axis}" for axis in versions}
    return replace(matrix, rows=tuple(replace(row, places=places) for row in matrix.rows))
