from datetime import datetime
from typing import Annotated

import typer

from gpumatrix.cli.options import DEFAULT_MATRIX, AsJson, MatrixFile, Only, Tags, print_rows
from gpumatrix.errors import ExitStatus, InputError, MachineError


def lock(
    matrix: MatrixFile = DEFAULT_MATRIX,
    only: Only = None,
    tag: Tags = None,
    check: Annotated[
        bool,
        typer.Option("--check", help="Change nothing, and exit 1 if a file is out of date. Needs no network."),
    ] = False,
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Lock again, even rows that have not changed.")] = False,
    as_of: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="Lock again, from what was published by then."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write each row's lock and Dockerfile beside the matrix file."""
    from gpumatrix.commands.lock import drift, ensure_locks
    from gpumatrix.lock.listing import Unrecorded, open_matrix
    from gpumatrix.report.progress import Progress
    from gpumatrix.system.sizes import format_size

    if check and (upgrade or as_of):
        raise InputError("--check changes nothing, so it cannot lock again", "Leave out --check, or the other option.")
    day = as_of.date() if as_of else None
    try:
        loaded = open_matrix(matrix, record=not check, upgrade=upgrade or bool(day), as_of=day, offline=check)
    except Unrecorded as gap:
        typer.echo(f"{gap}. Run `gpumatrix lock`.", err=as_json)
        raise typer.Exit(ExitStatus.FAULT) from gap
    rows = loaded.select(only or (), tag or ())
    status, states = ExitStatus.AS_EXPECTED, {}
    if check:
        for row in rows:
            problems = drift(loaded, row)
            states[row.name] = f"{'; '.join(problems)}. Run `gpumatrix lock`." if problems else "up to date"
            status = ExitStatus.FAULT if problems else status
    else:
        for name, locked in ensure_locks(loaded, rows, Progress().say, upgrade=upgrade or bool(day), as_of=day).items():
            if isinstance(locked, MachineError):
                states[name], status = f"error: {locked}", ExitStatus.MACHINE
            elif locked.conflict:
                states[name] = f"conflict: {locked.conflict.message}"
            else:
                size = format_size(sum(wheel.size for wheel in locked.wheels))
                states[name] = f"{len(locked.wheels)} wheels, {size}, as of {locked.as_of}"
    if as_json:
        print_rows([{"name": row.name, **row.versions, "state": states[row.name]} for row in rows])
    else:
        print("\n".join(f"{name}: {state}" for name, state in states.items()))
    raise typer.Exit(status)
