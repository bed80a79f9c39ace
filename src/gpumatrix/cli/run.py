from enum import Enum
from typing import Annotated

import typer

from gpumatrix.cli import options
from gpumatrix.errors import InputError
from gpumatrix.sizes import parse_size


class BackendName(str, Enum):
    auto = "auto"
    docker = "docker"
    venv = "venv"


def run(
    matrix: options.MatrixFile = options.DEFAULT_MATRIX,
    only: options.Only = None,
    tag: options.Tags = None,
    out: options.Out = options.DEFAULT_OUT,
    backend: Annotated[BackendName, typer.Option(help="Where rows run; auto prefers docker.")] = BackendName.auto,
    base_image: options.BaseImage = None,
    require_gpu: Annotated[bool, typer.Option("--require-gpu", help="Make a missing GPU an error.")] = False,
    jobs: Annotated[
        int,
        typer.Option("--jobs", "-j", min=1, metavar="N", help="Rows to check at once, each on GPUs of its own."),
    ] = 1,
    force: Annotated[bool, typer.Option("--force", help="Check again rows whose result could be reused.")] = False,
    max_disk: options.MaxDisk = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="A memory limit for each container.")] = None,
    check_timeout: Annotated[
        float | None, typer.Option(min=1, metavar="SECONDS", help="The longest that one check may take.")
    ] = None,
    images_from: Annotated[
        str | None,
        typer.Option(metavar="DIR_OR_REPOSITORY", help="Run what `gpumatrix build` saved or pushed; build nothing."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Lock, build and check the rows, and write the compatibility table."""
    from gpumatrix.backends.docker.backend import DockerOptions
    from gpumatrix.backends.docker.transfer import depot_at
    from gpumatrix.matrix.load import load_matrix
    from gpumatrix.report.progress import Progress
    from gpumatrix.report.terminal import new_console, print_results
    from gpumatrix.results.model import Results
    from gpumatrix.results.store import results_json
    from gpumatrix.results.verdicts import exit_status
    from gpumatrix.run.matrix_run import RunOptions, run_matrix
    from gpumatrix.run.measure import CheckSettings

    if backend is BackendName.venv and (images_from or memory):
        raise InputError("--images-from and --memory are for containers", "Leave them out, or use --backend docker.")
    loaded = load_matrix(matrix)
    memory_bytes = parse_size(memory, option="--memory") if memory else None
    docker = DockerOptions(
        base_image=options.checked_image(base_image, "--base-image"),
        memory=memory_bytes,
        images_from=depot_at(images_from) if images_from else None,
        indexes=loaded.indexes,
    )
    settings = RunOptions(
        out=out,
        backend=backend.value,
        docker=docker,
        checks=CheckSettings(check_timeout, memory_bytes),
        jobs=jobs,
        max_disk=parse_size(max_disk, option="--max-disk") if max_disk else None,
        force=force,
        require_gpu=require_gpu,
    )
    progress = Progress()
    results = run_matrix(loaded, loaded.select(only or (), tag or ()), settings, progress)
    print_results(progress.console if as_json else new_console(), results)
    progress.say(f"Results, tables and logs are in {out}.")
    if as_json:
        print(results_json(Results(rows=tuple(results))), end="")
    raise typer.Exit(exit_status(results))
