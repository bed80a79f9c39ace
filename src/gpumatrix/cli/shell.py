from typing import Annotated

import typer

from gpumatrix.cli import options
from gpumatrix.errors import InputError


def shell(
    row: Annotated[str, typer.Argument(metavar="ROW")],
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="In place of a shell.")] = None,
    matrix: options.MatrixFile = options.DEFAULT_MATRIX,
    backend: options.Backend = options.BackendName.auto,
    base_image: options.BaseImage = None,
) -> None:
    """Open a shell in a row, with the GPUs and a copy of the project. Exits as the shell does."""
    from gpumatrix.backends.docker.backend import DockerOptions
    from gpumatrix.commands.shell import open_shell
    from gpumatrix.lock.listing import open_matrix

    loaded = open_matrix(matrix, record=True)
    first, *others = loaded.select([row])
    if others:
        raise InputError(f"{row!r} matches {len(others) + 1} rows", f"Name one, such as {first.name}.")
    docker = DockerOptions(base_image=options.checked_image(base_image, "--base-image"), indexes=loaded.indexes)
    raise typer.Exit(open_shell(loaded, first, command or (), backend.value, docker))
