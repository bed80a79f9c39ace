"""The results that ship with the package: the whole field predicted, its repairs, and the part that was measured."""

from collections.abc import Collection
from pathlib import Path

from gpumatrix.model.result import Gpu, Results
from gpumatrix.results.evidence import Measurements
from gpumatrix.results.store import read_results, stored_results

PREDICTIONS, REPAIRS, MEASURED = (
    Path(__file__).with_name(f"{name}.json") for name in ("predictions", "repairs", "measured")
)
REPAIRS_FOLDER = "repairs"  # in a user's output folder


def shipped(*files: Path) -> list[Results]:
    return [read_results(file) for file in files or (PREDICTIONS, REPAIRS, MEASURED)]


def known_measurements(out: Path, gpus: Collection[Gpu]) -> Measurements:
    """The shipped ones, and the user's own runs and verified repairs."""
    own = [*stored_results(out), *stored_results(out / REPAIRS_FOLDER)]
    return Measurements([*read_results(MEASURED).rows, *own], gpus)
