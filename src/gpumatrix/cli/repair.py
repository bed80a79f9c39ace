from typing import Annotated

import typer

from gpumatrix.cli import options, questions


def repair(
    matrix: questions.MatrixFile = None,
    only: options.Only = None,
    tag: options.Tags = None,
    torch: questions.Torch = None,
    tensorflow: questions.Tensorflow = None,
    python: questions.Version = None,
    cuda: questions.Version = None,
    cudnn: questions.Version = None,
    gpu: questions.GpuName = None,
    driver: questions.Driver = None,
    verify: Annotated[bool, typer.Option("--verify", help="Build and check each repair.")] = False,
    attempts: Annotated[int, typer.Option(min=1, metavar="N", help="The most repairs to build for one row.")] = 3,
    out: options.Out = options.DEFAULT_OUT,
    backend: options.Backend = options.BackendName.auto,
    jobs: options.Jobs = 1,
    max_disk: options.MaxDisk = None,
    refresh: questions.Refresh = False,
    as_json: options.AsJson = False,
) -> None:
    """Find the smallest change that makes a conflicting or broken row work.

    What `run` measured in --out overrides a prediction, and --verify writes to its folder `repairs`.
    """
    from gpumatrix.backends.docker.backend import DockerOptions
    from gpumatrix.commands.prediction.predictor import UNSEEN, Predictor
    from gpumatrix.commands.prediction.search import Search
    from gpumatrix.commands.repair import verify as verifying
    from gpumatrix.commands.repair.cases import open_cases
    from gpumatrix.commands.repair.summary import describe
    from gpumatrix.commands.run.matrix_run import RunOptions
    from gpumatrix.report.cells import printable
    from gpumatrix.report.commands import install_command
    from gpumatrix.report.progress import Progress
    from gpumatrix.results.atlas import REPAIRS_FOLDER, known_measurements

    target, room = questions.target(gpu, driver), options.disk_limit(max_disk)
    loaded = questions.rows_asked(matrix, python=python, cuda=cuda, cudnn=cudnn, torch=torch, tensorflow=tensorflow)
    search = Search(Predictor(loaded, target, refresh=refresh), known_measurements(out, target.gpus))
    progress = Progress()
    with progress.shown():
        progress.detail("repair", "searching")
        cases = open_cases(loaded.select(only or (), tag or ()), search)
    if verify:
        docker = DockerOptions(indexes=loaded.indexes)
        settings = RunOptions(out / REPAIRS_FOLDER, backend.value, docker, jobs=jobs, max_disk=room)
        verifying.verify(cases, settings, Progress(), attempts=attempts)
    if as_json:
        options.print_rows(
            [
                {
                    **case.result.model_dump(mode="json"),
                    "before": case.before.model_dump(mode="json", include={"name", "verdict", "findings"}),
                    "matrix_row": case.matrix_row,
                    "install": None if case.status else install_command(case.result),
                }
                for case in cases
            ]
        )
    else:
        print(printable("\n\n".join(map(describe, cases))))
    if search.untried:
        progress.say(f"\n{search.untried}")
    if any(case.cure and case.result.verdict == "predicted-ok" for case in cases):
        progress.say(f"\n{UNSEEN} --verify builds and checks a repair.")
    raise typer.Exit(max(case.status for case in cases))
