"""The results that ship with the package: the whole field predicted, its repairs, and the part that was measured."""

from pathlib import Path

from gpumatrix.results.model import Results
from gpumatrix.results.store import read_results

PREDICTIONS, REPAIRS, MEASURED = (
    Path(__file__).with_name(f"{name}.json") for name in ("predictions", "repairs", "measured")
)


def shipped(*files: Path) -> list[Results]:
    return [read_results(file) for file in files or (PREDICTIONS, REPAIRS, MEASURED)]
