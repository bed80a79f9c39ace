"""`gpumatrix doctor`: diagnose an environment that already exists."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from gpumatrix.cli import questions
from gpumatrix.errors import ExitStatus, InputError
from gpumatrix.system.environment import Environment


def doctor(
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="An interpreter or an environment's folder. Default: the active one."),
    ] = None,
    image: Annotated[str | None, typer.Option(metavar="NAME", help="A Docker image to check instead.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Also run the whole conformance suite.")] = False,
    gpu: questions.GpuName = None,
    driver: questions.Driver = None,
    name: Annotated[str | None, typer.Option(help="The row's name in the result.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a results document, which merge reads.")] = False,
) -> None:
    """Say what is wrong with an existing environment and how to fix it. Changes nothing in it."""
    import time

    from gpumatrix.commands.doctor.summary import summarise
    from gpumatrix.diagnose.examine import examine
    from gpumatrix.diagnose.requested import Requested
    from gpumatrix.model.result import Results, RowResult, now

    if python is not None and image is not None:
        raise InputError("--python and --image name two environments", "Give one of them.")
    for option, value in (("--name", name), ("--image", image)):
        if value is not None and not (value.strip() and value.isprintable()):
            raise InputError(f"{option} is empty or holds a control character", "Give it some plain text.")
    named = questions.target(gpu, driver)
    imagined = named if named.is_known else None

    started = time.monotonic()
    with _environment(python, image) as (environment, default_name, image_id):
        found = examine(
            environment, Requested(), full=full, log=lambda line: typer.echo(line, err=True), imagined=imagined
        )
    row = RowResult(
        name=name or default_name,
        **found.installed,  # type: ignore[arg-type]
        **vars(found),
        backend="docker" if image else "local",
        base_image=image,
        base_image_id=image_id,
        measured_at=now(),
        seconds=round(time.monotonic() - started, 1),
    )
    if as_json:
        typer.echo(Results(rows=(row,)).model_dump_json(indent=2))
    else:
        typer.echo(summarise(row, imagined=imagined is not None, full=full))
    raise typer.Exit(ExitStatus.FAULT if row.findings else ExitStatus.AS_EXPECTED)


@contextmanager
def _environment(python: str | None, image: str | None) -> Iterator[tuple[Environment, str, str | None]]:
    """The environment to examine, a name for it, and its image's id."""
    if image is not None:
        from gpumatrix.backends.docker.foreign import image_environment

        with image_environment(image) as (container, image_id):
            yield container, image, image_id
        return

    import errno

    from gpumatrix.commands.doctor.interpreter import (
        HOW_TO_NAME,
        environment_name,
        find_interpreter,
        process_environment,
    )
    from gpumatrix.system.local import local_environment

    interpreter = find_interpreter(python)
    try:
        with local_environment(interpreter, process_environment()) as environment:
            yield environment, environment_name(interpreter), None
    except OSError as error:
        if error.errno not in (errno.ENOEXEC, errno.ENOENT, errno.EACCES):
            raise
        raise InputError(f"{interpreter} cannot be started ({error.strerror})", HOW_TO_NAME) from error
