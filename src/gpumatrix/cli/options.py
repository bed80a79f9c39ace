"""Options that several commands share."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from gpumatrix.errors import InputError

DEFAULT_MATRIX = Path("matrix.yaml")
DEFAULT_OUT = Path("gpumatrix-results")

MatrixFile = Annotated[Path, typer.Option("--matrix", metavar="FILE", help="The matrix file.")]
Only = Annotated[
    list[str] | None,
    typer.Option("--only", metavar="NAME_OR_GLOB", help="Take only these rows. May be repeated."),
]
Tags = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="TAG", help="Take only rows with this tag. May be repeated."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="Where to write results.json and the tables.")]
BaseImage = Annotated[
    str | None,
    typer.Option(metavar="NAME", envvar="GPUMATRIX_BASE_IMAGE", help="The base image for rows that name none."),
]
MaxDisk = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        envvar="GPUMATRIX_MAX_DISK",
        help="The most that wheels, images and environments may take, such as 40GB. By default, 80% of the room.",
    ),
]


def checked_image(name: str | None, option: str) -> str | None:
    from gpumatrix.matrix.keys import IMAGE_PATTERN

    if name and not re.fullmatch(IMAGE_PATTERN, name):
        raise InputError(f"{name!r} is not an image's name", "Name it as for `docker pull`.", where=option)
    return name


def print_rows(rows: list[dict[str, Any]], **more: object) -> None:
    from gpumatrix.results.model import FORMAT_VERSION

    print(json.dumps({"format_version": FORMAT_VERSION, "rows": rows, **more}, indent=1))
