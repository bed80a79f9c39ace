from pathlib import Path
from typing import Annotated

import typer


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder.")] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Write over matrix.yaml. A noxfile is always kept.")] = False,
) -> None:
    """Write a first matrix.yaml and noxfile.py from a project's declared dependencies. Needs no network."""
    from gpumatrix.commands.init import NOXFILE, start_project

    written, lacking = start_project(folder, overwrite=force)
    print(f"Wrote {' and '.join(map(str, written))}. `gpumatrix plan` lists the rows, and `gpumatrix run` runs them.")
    if lacking:
        print(f"\n{lacking} is left as it is. For `nox -s matrix`, add to it:\n{NOXFILE.partition(chr(10))[2]}", end="")
