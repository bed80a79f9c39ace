"""Result files on disk."""

import gc
from collections.abc import Sequence
from pathlib import Path

from gpumatrix.errors import InputError
from gpumatrix.model.result import FORMAT_VERSION, Results, RowResult
from gpumatrix.system.files import read_stored

RESULTS_FILE = "results.json"


def read_results(path: Path) -> Results:
    remedy = "Name a results.json, or the --json output of `gpumatrix run` or `gpumatrix doctor`."
    # None of a large file's millions of objects is garbage, and looking would make reading it superlinear.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return read_stored(path, Results, newest_format=FORMAT_VERSION, remedy=remedy)
    finally:
        if was_collecting:
            gc.enable()


def read_all(paths: Sequence[Path], *, may_be_empty: bool = False) -> Results:
    """Files, and the results.json files at any depth in folders, one after another."""
    files = [file for path in paths for file in (sorted(path.rglob(RESULTS_FILE)) if path.is_dir() else [path])]
    if paths and not files and not may_be_empty:
        raise InputError(f"holds no {RESULTS_FILE}", "Name the folder that a run wrote.", where=str(paths[0]))
    return Results(rows=tuple(row for file in files for row in read_results(file).rows))


def stored_results(folder: Path) -> tuple[RowResult, ...]:
    """Those of an output folder, which need not exist."""
    return read_results(folder / RESULTS_FILE).rows if (folder / RESULTS_FILE).exists() else ()


def results_json(results: Results) -> str:
    return results.model_dump_json(indent=1) + "\n"
