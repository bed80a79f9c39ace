import os
from typing import Annotated

import typer

from gpumatrix.cli import options, questions
from gpumatrix.errors import InputError


def doctor(
    python: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="The interpreter or environment folder to check. Default: the active environment."
        ),
    ] = None,
    image: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A Docker image to check, instead of an environment on this machine."),
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Also run the whole conformance suite.")] = False,
    search: Annotated[
        bool, typer.Option(help="If a package is faulty, download its other releases and inspect them to find a fix.")
    ] = True,
    verify: Annotated[
        bool,
        typer.Option(
            "--verify",
            help="Confirm a fix by importing the other releases from a temporary folder. This runs their code.",
        ),
    ] = False,
    gpu: questions.GpuName = None,
    driver: questions.Driver = None,
    machines: questions.Machines = None,
    platform: questions.PlatformName = None,
    build: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PACKAGE",
            help="Say whether a package would compile here, and how to install it: a requirement, a folder or a git"
            " address. May be repeated.",
        ),
    ] = None,
    nvcc: questions.Nvcc = None,
    gcc: questions.Gcc = None,
    name: Annotated[
        str | None, typer.Option(help="The environment's name in the result. Default: its folder's name.")
    ] = None,
    verbose: options.Verbose = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result as JSON, which `gpumatrix merge` can read.")
    ] = False,
) -> None:
    """Find what is wrong with an existing environment and how to fix it. The environment is not modified."""
    from gpumatrix.commands.doctor import diagnose
    from gpumatrix.model.result import Results
    from gpumatrix.nvidia.fleet import parse_target, platform_asked
    from gpumatrix.report.doctor import summarise
    from gpumatrix.results.verdicts import status_of

    if python is not None and image is not None:
        raise InputError("--python and --image cannot be used together", "Give one of them, not both.")
    if verify and not search:
        raise InputError(
            "--verify needs to download other releases, which --no-search forbids", "Give one of them, not both."
        )
    for option, value in (("--name", name), ("--image", image)):
        if value is not None and not (value.strip() and value.isprintable()):
            raise InputError(
                f"{option} is empty or contains a control character", "Give it a value of printable characters."
            )
    named = parse_target(gpu, driver, machines)
    imagined, asked = named if named.is_known else None, platform_asked(platform, named)
    assumptions = None
    if build or nvcc is not None or gcc is not None:
        from gpumatrix.evaluate.assumptions import Assumptions
        from gpumatrix.sources.pypi.requested import parse_request
        from gpumatrix.subjects.named_compilers import named_compilers

        packages = [parse_request(text, "--build") for text in build or ()]
        assumptions = Assumptions(named_compilers(nvcc, gcc), packages, os.environ if image is None else {})

    row = diagnose(
        python,
        image,
        name=name,
        full=full,
        search=search,
        verify=verify,
        imagined=imagined,
        say=options.say,
        assumptions=assumptions,
    )
    if asked and asked != row.on:
        if assumptions:
            raise InputError(
                f"--build, --nvcc and --gcc need an environment for {asked.title}, and this one is for {row.on.title}",
                "List the packages in a file for `gpumatrix check --platform`.",
            )
        from gpumatrix.evaluate.other_platform import predicted_on

        row, imagined, full = predicted_on(asked, row, named), named, False
    if as_json:
        options.print_json(Results(rows=(row,)).model_dump_json(indent=2))
    else:
        typer.echo(summarise(row, imagined=imagined, full=full, verbose=verbose))
    raise typer.Exit(status_of(row))
