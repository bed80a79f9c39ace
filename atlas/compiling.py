"""Really compiles a torch extension with combinations of torch, nvcc and gcc, after recording each prediction."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import date
from itertools import product
from pathlib import Path

import toolchains
from storing import store_compilers

from gpumatrix.conformance.toolchain.build_log import exhaustion, first_error
from gpumatrix.results import atlas
from gpumatrix.results.compile_samples import Compile, CompileDraw, stratified

# The versions that a draw combines. Each torch takes about 5 GB of disk, and each compiler about 0.5 GB.
TORCH = ("2.0.1", "2.4.1", "2.8.0", "2.11.0", "2.16.0")
NVCC = ("11.8", "12.1", "12.4", "12.8", "13.0", "13.5")
GCC = ("9.5", "10.4", "11.4", "12.4", "13.4", "14.4", "15.3", "16.2")
ARCHITECTURES = ("37", "52", "61", "70", "75", "80", "86", "89", "90", "100", "107", "120")

EXTENSION = Path(__file__).with_name("extension")
SOURCES = {"c10/cuda/CUDAStream.h": "small.cu", "torch/extension.h": "full.cu"}
LOGS = toolchains.FOLDER / "logs"


def error_in(log: str) -> str:
    """Return a failed build's first error, without the folders of this machine."""
    return re.sub(r"(?<!\w)/\S*/", "", first_error(log).line)


def variables_for(cell: Compile) -> dict[str, str]:
    """Install the tools of a cell, and return the variables with which a build uses only those."""
    python, gcc = toolchains.torch_python(cell.torch), toolchains.gcc_folder(cell.gcc)
    return {
        "PATH": os.pathsep.join(map(str, [python.parent, gcc, os.defpath])),
        "CUDA_HOME": str(toolchains.cuda_home(cell.nvcc)),
        "CC": str(gcc / "gcc"),
        "CXX": str(gcc / "g++"),
        "TORCH_CUDA_ARCH_LIST": cell.capability,
    }


def compiled(cell: Compile) -> Compile:
    variables = variables_for(cell)
    command = ["python", EXTENSION / "build.py", EXTENSION / SOURCES[cell.header]]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
        built = any(Path(folder).glob("sample.*.so"))
    LOGS.mkdir(exist_ok=True)
    (log := LOGS / f"{cell.name}-{SOURCES[cell.header]}.log").write_text(done.stdout, encoding="utf-8")
    error = "" if built else error_in(done.stdout)
    if not built and (done.returncode <= 0 or exhaustion(done.stdout)):  # this says nothing about the tools
        raise SystemExit(f"{cell.name} was interrupted, or ran out of memory or disk. See {log}.")
    cell = cell.changed(built=built, error=error)
    outcome = f"predicted {', '.join(cell.predicted) or 'to build'}; {error or 'built'}"
    print(f"{'MISS ' * cell.is_miss}{cell.name}: {outcome}", flush=True)
    return cell


def compile_all(cells: Sequence[Compile], jobs: int) -> Iterator[Compile]:
    """Yield each cell with its outcome as soon as that is known."""
    for cell in cells:  # one at a time, so that no two threads install the same tool
        variables_for(cell)
    with ThreadPoolExecutor(jobs) as pool:
        try:
            yield from (future.result() for future in as_completed([pool.submit(compiled, cell) for cell in cells]))
        finally:
            pool.shutdown(cancel_futures=True)


def compile_draw(seed: int, count: int, jobs: int) -> None:
    """Draw a sample and compile it, or continue the sample that has this seed."""
    known = atlas.compilers()
    if not any(draw.seed == seed for draw in known.draws):
        combinations = product(TORCH, NVCC, GCC, ARCHITECTURES)
        cells = [Compile(torch=torch, nvcc=nvcc, gcc=gcc, architecture=sm) for torch, nvcc, gcc, sm in combinations]
        drawn = sorted(stratified(map(known.predict, cells), seed, count), key=lambda cell: cell.name)
        draw = CompileDraw(seed=seed, day=date.today(), population=len(cells), cells=tuple(drawn))
        store_compilers(known := known.changed(draws=(*known.draws, draw)))
    (draw,) = (draw for draw in known.draws if draw.seed == seed)
    for result in compile_all([cell for cell in draw.cells if cell.built is None], jobs):
        draw = draw.changed(cells=tuple(result if cell.name == result.name else cell for cell in draw.cells))
        store_compilers(known.changed(draws=tuple(draw if other.seed == seed else other for other in known.draws)))
    print(draw.describe())


def compile_chosen(names: Sequence[str], jobs: int) -> None:
    """Compile with <torch/extension.h> those of the named cells that are new, or whose prediction has changed."""
    known, cells = atlas.compilers(), []
    for name in names:
        parts = re.fullmatch(r"torch([\d.]+)-nvcc([\d.]+)-gcc([\d.]+)-sm(\d+)", name)
        if not parts or parts[1] not in known.torch:
            raise SystemExit(f"{name} is not a cell such as torch2.8.0-nvcc12.4-gcc13-sm86, with a torch of the atlas.")
        cell = Compile(torch=parts[1], nvcc=parts[2], gcc=parts[3], architecture=parts[4], header="torch/extension.h")
        cells.append(known.predict(cell))
    done = {(cell.name, cell.predicted) for cell in known.chosen}
    for result in compile_all([cell for cell in cells if (cell.name, cell.predicted) not in done], jobs):
        chosen = {cell.name: cell for cell in (*known.chosen, result)}
        store_compilers(known := known.changed(chosen=tuple(chosen[name] for name in sorted(chosen))))
