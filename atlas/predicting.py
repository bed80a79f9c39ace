"""Predicts the atlas's cells and their repairs. Each function redoes the rows that it is given, and keeps the rest."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from storing import store

from gpumatrix.commands.predict import predict_rows
from gpumatrix.conformance.common.names import numbers
from gpumatrix.evaluate.predict import Predictor
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.result import Repair, RowResult
from gpumatrix.model.row import Matrix, Row
from gpumatrix.model.wheel_facts import Binaries
from gpumatrix.nvidia.gpu_names import parse_gpu
from gpumatrix.nvidia.machine import Machine
from gpumatrix.repair.row_repair import start_repairs
from gpumatrix.repair.rows import RowSearch
from gpumatrix.results import atlas
from gpumatrix.results.precedence import Measurements
from gpumatrix.results.verdicts import UNJUDGED, WORKING
from gpumatrix.rules.gpu_support import supported_gpus
from gpumatrix.sources.pypi.locked_files import locked_wheel
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.wheels import binaries
from gpumatrix.sources.wheels.reader import WheelReader
from gpumatrix.subjects.matrix.listing import open_matrix
from gpumatrix.subjects.matrix.write import changed_keys
from gpumatrix.system.files import write_atomically
from gpumatrix.system.progress import Progress

HERE = Path(__file__).parent


def extract_binaries(matrix: Matrix, new_rows: Sequence[Row]) -> None:
    """Store the facts about the binaries of the framework wheels in `new_rows` and the default matrix."""
    rows = (*new_rows, *open_matrix(HERE.parent / "matrix.yaml").rows)
    # Skip a framework whose build details are in another wheel, such as its plug-in.
    wanted = sorted(
        {
            (row.python, FRAMEWORKS[name].wheel_name(release), release)
            for row in rows
            for name, release in row.frameworks.items()
            if FRAMEWORKS[name].is_described_by(name)
        }
    )
    reader, known = WheelReader(trust_shipped=False), binaries.shipped()

    def extract(remote: Distribution) -> tuple[str, Binaries | None]:
        wheel = locked_wheel(remote)
        return wheel.sha256, known.get(wheel.sha256) or reader.read(wheel, remote.address).binaries

    with ThreadPoolExecutor(3) as pool:
        located = pool.map(lambda each: Resolver(each[0], matrix.indexes).locate({each[1]: each[2]}), wanted)
        found = known | dict(pool.map(extract, {remote for wheels in located for remote in wheels}))
    lines = [
        f'"{key}": {facts.model_dump_json()}' for key, facts in sorted(found.items(), key=lambda each: each[1].file)
    ]
    write_atomically(binaries.SHIPPED_FILE, "{\n" + ",\n".join(lines) + "\n}\n")


def search_for(matrix: Matrix, target: Machine) -> RowSearch:
    return RowSearch(Predictor(matrix, target, progress=Progress()), atlas.known_measurements(None, target.gpus))


def replaced(file: Path, matrix: Matrix, rows: Sequence[Row], new: Iterable[RowResult]) -> None:
    """Replace the results of `rows` in an atlas file, and drop those of rows that are no longer in the matrix."""
    others = {row.name for row in matrix.rows} - {row.name for row in rows}
    kept = (r for r in atlas.shipped(file)[0].rows if (r.repair.of if r.repair else r.name) in others)
    store(file, [*kept, *new])


def predict(matrix: Matrix, rows: Sequence[Row]) -> None:
    progress = Progress()
    found = predict_rows(rows, Predictor(matrix, progress=progress), atlas.known_measurements(None, ()), progress)
    replaced(atlas.PREDICTIONS, matrix, rows, found.results)


def repair(matrix: Matrix, rows: Sequence[Row]) -> None:
    search = search_for(matrix, Machine())
    row_repairs = start_repairs(rows, search)
    repairs = []
    for row_repair in row_repairs:
        if row_repair.candidate and row_repair.result.repair.keeps_versions:
            repairs.append(row_repair.result)
        elif row_repair.candidate or row_repair.result.verdict in UNJUDGED:
            # A repair to other versions only points to that cell, which has the lock and the checks.
            repairs.append(
                row_repair.result.model_copy(
                    update={"lock": None, "checks": (), "builds": {}, "other_builds": {}, "installed": {}}
                )
            )
    working = [
        (row_repair.candidate.row if row_repair.candidate else row_repair.row, row_repair.result)
        for row_repair in row_repairs
        if not row_repair.status
    ]
    replaced(atlas.REPAIRS, matrix, rows, [*repairs, *for_older_gpus(matrix, working)])
    print(search.untried or "")


def for_older_gpus(matrix: Matrix, working: Sequence[tuple[Row, RowResult]]) -> list[RowResult]:
    """Return repairs that pin an older cuDNN, for rows whose newest allowed cuDNN has dropped their oldest GPUs."""
    rows: dict[str, list[Row]] = {}
    for row, result in working:
        but_for_cudnn = {
            name: build.model_copy(update={"cudnn_loaded": build.cudnn_compiled})
            for name, build in result.all_builds.items()
        }
        lost = supported_gpus(but_for_cudnn, result.on).keys() - supported_gpus(result.all_builds, result.on).keys()
        if lost and (not result.repair or result.repair.keeps_versions):
            rows.setdefault(min(lost, key=numbers), []).append(replace(row, name=row.name.removesuffix("-repaired")))
    found = []
    for capability, its_rows in rows.items():
        for row_repair in start_repairs(its_rows, search_for(matrix, Machine((parse_gpu(capability),)))):
            if (
                row_repair.candidate
                and row_repair.result.repair.keeps_versions
                and row_repair.result.verdict in WORKING
            ):
                name = f"{row_repair.row.name}-cudnn{row_repair.result.cudnn}"
                # Compare with the row as published, which may itself have needed a repair.
                changes = changed_keys(matrix.select([row_repair.row.name], ())[0], row_repair.candidate.row)
                repair = row_repair.result.repair.model_copy(update={"changes": tuple(changes)})
                found.append(row_repair.result.model_copy(update={"name": name, "gpus": (), "repair": repair}))
    return found


def other_platforms(matrix: Matrix, rows: Sequence[Row]) -> None:
    """Predict the rows for other platforms, and their repairs that keep the versions. Fixes use the previous data."""
    progress = Progress()
    predictor, nothing = Predictor(matrix, progress=progress), Measurements(())
    results = predict_rows(rows, predictor, nothing, progress).results
    search, repairs = RowSearch(predictor, nothing), []
    for row, result in zip(rows, results, strict=True):
        if result.verdict not in WORKING and (found := search.with_fixes(row)):
            repair = Repair(of=row.name, changes=tuple(changed_keys(row, found[0])), keeps_versions=True)
            repairs.append(found[1].result.changed(name=f"{row.name}-repaired", repair=repair))
    replaced(atlas.OTHER_PLATFORMS, matrix, rows, [*results, *repairs])
