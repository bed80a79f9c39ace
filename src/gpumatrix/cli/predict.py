from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli import options, questions


def predict(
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
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Add the predictions to the results there.")
    ] = None,
    refresh: questions.Refresh = False,
    as_json: options.AsJson = False,
) -> None:
    """Judge rows from their wheels, without installing them."""
    from gpumatrix.commands.prediction.predictor import UNSEEN, Predictor
    from gpumatrix.diagnose.serving import served
    from gpumatrix.report.cells import verdict_words
    from gpumatrix.report.folder import add_to_reports
    from gpumatrix.report.progress import Progress
    from gpumatrix.report.terminal import new_console, print_reach, print_results
    from gpumatrix.results.atlas import known_measurements
    from gpumatrix.results.verdicts import exit_status
    from gpumatrix.system.sizes import format_size

    target = questions.target(gpu, driver)
    loaded = questions.rows_asked(matrix, python=python, cuda=cuda, cudnn=cudnn, torch=torch, tensorflow=tensorflow)
    rows = loaded.select(only or (), tag or ())
    predictor, progress = Predictor(loaded, target, refresh=refresh), Progress()
    found = {}
    with progress.shown():
        for result in predictor.results(rows):
            found[result.name] = result
            progress.detail("predict", f"{len(found)} of {len(rows)} rows")
    results = [found[row.name] for row in rows]
    if out:
        add_to_reports(out, results)
    known = known_measurements(out or options.DEFAULT_OUT, target.gpus)
    measured = {result.name: other for result in results if (other := known.overriding(result))}
    traffic = predictor.reader.traffic
    if as_json:
        documents = [
            {
                **result.model_dump(mode="json"),
                "serves": served(result.builds),
                "measured": (other := measured.get(result.name)) and other.verdict,
            }
            for result in results
        ]
        options.print_rows(
            documents, cannot_see=UNSEEN, downloaded_bytes=traffic.downloaded, wheel_bytes=traffic.wheels
        )
    else:
        print_results(new_console(), results)
        print_reach(new_console(), results)
    for name, other in measured.items():
        faults = "".join(f" {finding.code}: {finding.message}" for finding in other.findings)
        progress.say(f"{name} was measured, which overrides its prediction: {verdict_words(other)}.{faults}")
    if traffic.wheels:
        progress.say(f"\nRead {format_size(traffic.downloaded)} of {format_size(traffic.wheels)} of wheels. {UNSEEN}")
    faulty = [
        other.model_copy(update={"expect": found[name].expect}) for name, other in measured.items() if other.findings
    ]
    raise typer.Exit(exit_status([*results, *faulty]))
