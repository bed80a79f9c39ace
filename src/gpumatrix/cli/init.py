from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli import options
from gpumatrix.errors import InputError


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder.")] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Write over matrix.yaml. A noxfile is always kept.")] = False,
) -> None:
    """Write a first matrix.yaml and noxfile.py from a project's declared dependencies. Needs no network."""
    from gpumatrix.commands.init import NOXFILE, starter_matrix
    from gpumatrix.results import atlas
    from gpumatrix.results.merge import merge_results
    from gpumatrix.system.files import write_new_files

    if not folder.is_dir():
        raise InputError("is not a folder", "Name the project's folder, or run this in it.", where=str(folder))
    matrix, noxfile = folder / options.DEFAULT_MATRIX, folder / "noxfile.py"
    files = {matrix: starter_matrix(folder, merge_results(atlas.shipped()).rows)}
    if not noxfile.exists():
        files[noxfile] = NOXFILE
    write_new_files(files, overwrite=force)
    print(f"Wrote {' and '.join(map(str, files))}. `gpumatrix plan` lists the rows, and `gpumatrix run` runs them.")
    if noxfile not in files and "add_sessions" not in noxfile.read_text(errors="replace"):
        print(f"\n{noxfile} is left as it is. For `nox -s matrix`, add to it:\n{NOXFILE.partition(chr(10))[2]}", end="")
