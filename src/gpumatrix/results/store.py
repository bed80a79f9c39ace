"""Result files on disk."""

from pathlib import Path

from gpumatrix.files import read_stored
from gpumatrix.results.model import FORMAT_VERSION, Results

RESULTS_FILE = "results.json"


def read_results(path: Path) -> Results:
    remedy = "Name a results.json, or the --json output of `gpumatrix run` or `gpumatrix doctor`."
    return read_stored(path, Results, newest_format=FORMAT_VERSION, remedy=remedy)


def results_json(results: Results) -> str:
    return results.model_dump_json(indent=1) + "\n"
