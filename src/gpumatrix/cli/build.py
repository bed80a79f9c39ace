from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli import options
from gpumatrix.errors import ExitStatus, InputError


def build(
    context: typer.Context,
    matrix: options.MatrixFile = options.DEFAULT_MATRIX,
    only: options.Only = None,
    tag: options.Tags = None,
    shard: options.Shard = None,
    missing_from: options.MissingFrom = None,
    require_gpu: Annotated[
        bool,
        typer.Option("--require-gpu", help="With --missing-from, also build rows that were only checked on a CPU."),
    ] = False,
    backend: options.Backend = options.BackendName.docker,
    base_image: options.BaseImage = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each image to a self-contained file in this folder.")
    ] = None,
    push: Annotated[
        str | None,
        typer.Option(metavar="REPOSITORY", help="Push each image to this repository, using your Docker credentials."),
    ] = None,
    jobs: Annotated[
        int, typer.Option("--jobs", "-j", min=1, metavar="N", help="The number of rows to build at once.")
    ] = 3,
    gpu: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A GPU for which to build source packages, by name or compute capability."),
    ] = None,
    max_disk: options.MaxDisk = None,
    as_json: options.AsJson = False,
) -> None:
    """Build the rows without checking them, so that they can be run on a machine with no network.

    `gpumatrix run` then needs no package index, provided that it uses the same cache, or that --images-from names the
    saved or pushed images.
    """
    from gpumatrix.backends.docker.backend import DockerOptions
    from gpumatrix.backends.docker.transfer import Folder, ImageLocation, repository
    from gpumatrix.commands.build import build_rows
    from gpumatrix.commands.plan import Selection
    from gpumatrix.nvidia.fleet import parse_target
    from gpumatrix.subjects.matrix.listing import open_matrix
    from gpumatrix.subjects.matrix.locking import require_lockable
    from gpumatrix.system.progress import Progress

    if (save or push) and backend not in (options.BackendName.docker, options.BackendName.auto):
        raise InputError("--save and --push work only with the Docker backend", "Remove them, or use --backend docker.")
    target = parse_target(gpu, None)
    selection = Selection(only or (), tag or (), shard, missing_from, require_gpu)
    if not missing_from:
        options.say_unused(context, "without --missing-from", "require_gpu")
    loaded = open_matrix(
        matrix, record=True, before_recording=lambda found: require_lockable(found, selection.rows(found))
    )
    locations: list[ImageLocation] = [*([Folder(save)] if save else []), *([repository(push)] if push else [])]
    built, downloaded = build_rows(
        loaded,
        selection.rows(loaded),
        "docker" if save or push else backend.value,
        DockerOptions(base_image=options.checked_image(base_image, "--base-image"), indexes=loaded.indexes),
        locations,
        Progress(),
        jobs=jobs,
        max_disk=options.disk_limit(max_disk),
        gpus=target.gpus,
    )
    if as_json:
        options.print_rows([asdict(row) for row in built], downloaded_bytes=downloaded)
    else:
        for row in built:
            if row.image:
                is_cached = backend is not options.BackendName.docker and not row.copies
                outcome = f"in the cache as {row.image}" if is_cached else " ".join([row.image, *row.copies])
            elif row.failed:
                outcome = f"failed: {row.failed}"
            elif row.error:
                outcome = f"error: {row.error}"
            else:
                outcome = f"not built: {row.left}" if row.left else f"conflict: {row.conflict}"
            print(f"{row.name}: {outcome}")
    if any(row.error or row.left for row in built):
        raise typer.Exit(ExitStatus.MACHINE)
    expected = {row.name for row in loaded.rows if row.expect}
    if any(row.failed and row.name not in expected for row in built):
        raise typer.Exit(ExitStatus.FAULT)
