from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli import options, questions


@questions.with_version_options("python", "cuda", "cudnn")
def predict(
    versions: questions.Versions,
    conda: questions.CondaSpecs = None,
    matrix: questions.MatrixFile = None,
    only: options.Only = None,
    tag: options.Tags = None,
    gpu: questions.GpuName = None,
    driver: questions.Driver = None,
    machines: questions.Machines = None,
    platform: questions.PlatformName = None,
    nvcc: questions.Nvcc = None,
    gcc: questions.Gcc = None,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Add the predictions to the results in this folder.")
    ] = None,
    refresh: questions.Refresh = False,
    read_limit: questions.ReadLimit = None,
    verbose: options.Verbose = False,
    as_json: options.AsJson = False,
) -> None:
    """Predict whether versions work together, by reading their wheels without installing them."""
    from gpumatrix.commands.predict import predict_rows
    from gpumatrix.evaluate.predict import Predictor
    from gpumatrix.nvidia.fleet import parse_target, platform_asked
    from gpumatrix.report.cells import format_verdict
    from gpumatrix.report.terminal import print_results
    from gpumatrix.results.atlas import known_measurements
    from gpumatrix.results.verdicts import PREDICTION_LIMITS
    from gpumatrix.subjects.matrix.from_options import rows_asked
    from gpumatrix.subjects.named_compilers import named_compilers
    from gpumatrix.system.console import new_console
    from gpumatrix.system.progress import Progress
    from gpumatrix.system.sizes import format_size

    target, compilers = parse_target(gpu, driver, machines), named_compilers(nvcc, gcc)
    loaded = rows_asked(matrix, versions, platform_asked(platform, target), conda or ())
    progress, limit = Progress(), questions.read_limit(read_limit)
    predictor = Predictor(loaded, target, refresh=refresh, progress=progress, read_limit=limit, compilers=compilers)
    known = known_measurements(out or options.DEFAULT_OUT, target.gpus)
    found = predict_rows(loaded.select(only or (), tag or ()), predictor, known, progress, out)
    traffic = predictor.reader.traffic
    if as_json:
        options.print_rows(
            found.json_rows(),
            cannot_see=PREDICTION_LIMITS,
            downloaded_bytes=traffic.downloaded,
            wheel_bytes=traffic.wheels,
        )
    else:
        print_results(new_console(), found.results, verbose=verbose, with_gpu_support=True)
        if verbose:
            print(PREDICTION_LIMITS)
    for name, other in found.overridden.items():
        faults = "".join(f" {finding.code}: {finding.message}" for finding in other.findings)
        progress.say(
            f"{name} has been measured, and that result overrides the prediction: {format_verdict(other)}.{faults}"
        )
    if traffic.wheels:
        progress.say(
            f"Downloaded {format_size(traffic.downloaded)} to inspect {format_size(traffic.wheels)} of packages."
        )
    raise typer.Exit(found.status)
