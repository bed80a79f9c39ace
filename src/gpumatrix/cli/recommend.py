from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli import options, questions
from gpumatrix.errors import ExitStatus


def recommend(
    gpu: questions.GpuName = None,
    driver: questions.Driver = None,
    torch: questions.Torch = None,
    tensorflow: questions.Tensorflow = None,
    python: questions.Version = None,
    cuda: questions.Version = None,
    results: Annotated[
        list[Path] | None,
        typer.Option("--results", metavar="PATH", help="Results of your own to add. May be repeated."),
    ] = None,
    count: Annotated[int, typer.Option(min=1, metavar="N", help="How many to offer of each kind.")] = 3,
    as_json: options.AsJson = False,
) -> None:
    """Say what to install, on this machine or on the one named. Needs no network.

    Naming one framework asks for it alone, and naming both for a pair. `latest` is the newest that works.
    """
    from gpumatrix.backends.hardware import local_hardware
    from gpumatrix.commands.recommend.choose import advise
    from gpumatrix.commands.recommend.summary import describe
    from gpumatrix.diagnose.hardware import Target
    from gpumatrix.model.versions import cuda_of_build
    from gpumatrix.report.cells import printable
    from gpumatrix.report.commands import install_command
    from gpumatrix.results import atlas
    from gpumatrix.results.merge import merge_results
    from gpumatrix.results.store import read_all

    limits = questions.version_options(torch=torch, tensorflow=tensorflow, python=python, cuda=cuda)
    version, _, build = str(limits.get("torch", "")).partition("+")
    if build:
        limits |= {"torch": version, "cuda": limits.get("cuda", cuda_of_build(build))}
    target = questions.target(gpu, driver)
    if gpu is None:
        here = local_hardware()
        target = Target(tuple(dict.fromkeys(device.gpu for device in here.devices)), target.driver or here.driver)
    known = merge_results([*atlas.shipped(), read_all(results or ())])
    advice = advise(known.rows, target, limits, count)
    gpus = ", ".join(each.name for each in target.gpus) or "any GPU (none was found here; --gpu names one)"
    typer.echo(
        printable(f"For {gpus}, with {f'driver {target.driver}' if target.driver else 'any driver'}."), err=as_json
    )
    if as_json:
        offered = sorted((option for part in advice for option in part.offered), key=lambda option: option.strength)
        options.print_rows(
            [
                {
                    **each.result.model_dump(mode="json"),
                    "install": install_command(each.result),
                    "only_by_ptx": each.only_by_ptx,
                }
                for each in offered
            ],
            ruled_out=[
                {
                    **each.result.model_dump(mode="json", include={"name", "python", "torch", "tensorflow"}),
                    "findings": [finding.model_dump(mode="json") for finding in each.obstacles],
                }
                for part in advice
                for each in part.refused
            ],
        )
    else:
        print(printable("".join(f"\n{describe(part)}\n" for part in advice)), end="")
    if not advice:
        typer.echo("No known result is within these limits. `gpumatrix predict` judges any versions.", err=True)
    raise typer.Exit(ExitStatus.AS_EXPECTED if any(part.offered for part in advice) else ExitStatus.FAULT)
