"""gpumatrix beside a Dockerfile a row with pip, on the same four rows and the same checks, in one run."""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import baseline
import docker
import scaling

import gpumatrix
from gpumatrix.backends.docker.base import Base, Bases
from gpumatrix.backends.docker.engine import connect
from gpumatrix.backends.docker.images import ImageStore
from gpumatrix.system.sizes import format_size

ROWS = [
    {"name": "bench-a", "torch": "2.8.0"},
    {"name": "bench-b", "torch": "2.9.1"},
    {"name": "bench-c", "torch": "2.8.0", "tensorflow": "2.20.0"},
    {"name": "bench-d", "torch": "2.9.1", "tensorflow": "2.20.0"},
]
# The smallest row, which the baseline rebuilds soonest, with one small package more.
CHANGED = {**ROWS[0], "name": "bench-changed", "packages": ["tqdm"]}
FOUR = ["--only", "bench-?"]
AS_OF = "2026-12-25"


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_memory: int
    output: str


def command(folder: Path, *arguments: str, **env: str) -> Finished:
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "gpumatrix", *arguments],
            cwd=folder,
            env={**os.environ, "GPUMATRIX_CACHE": str(folder / "cache"), **env},
            stdout=output,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        if status:
            raise SystemExit(f"gpumatrix {' '.join(arguments)} failed:\n{output.read()}")
        return Finished(seconds, usage.ru_maxrss * 1024, output.read())


def stored_layers() -> int:
    return docker.from_env(timeout=600).df()["LayersSize"]


def our_images() -> set[str]:
    return set(docker.from_env().api.images("gpumatrix:bench-*", quiet=True))


def measure_ours(folder: Path) -> dict[str, float]:
    empty_engine = stored_layers()
    build = command(folder, "build", *FOUR, "--json")
    figures = {
        "build": build.seconds,
        "downloaded": json.loads(build.output)["downloaded_bytes"],
        "images": stored_layers() - empty_engine,
        "cache": sum(file.stat().st_size for file in (folder / "cache").rglob("*") if file.is_file()),
        "change": command(folder, "build", "--only", CHANGED["name"]).seconds,
    }
    command(folder, "clean")
    run = ["run", "--backend", "docker"]
    cold = command(folder, *run, *FOUR, "--jobs", "2")
    figures["run"], figures["memory"] = cold.seconds, max(build.peak_memory, cold.peak_memory)
    figures["unchanged"] = statistics.median(command(folder, *run, *FOUR).seconds for _ in range(5))

    edited = shutil.copytree(Path(gpumatrix.__file__).parent, folder / "edited/gpumatrix")
    with (edited / "conformance/checks/test_to.py").open("a") as file:
        file.write("# edited\n")
    before = our_images()
    again = command(folder, *run, "--only", ROWS[0]["name"], "--json", PYTHONPATH=str(edited.parent))
    if json.loads(again.output)["rows"][0]["reused"]:
        raise SystemExit("the edited suite was not run")
    figures["rebuilt"] = len(our_images() - before)
    return figures


@contextlib.contextmanager
def base_image(owner: Path) -> Iterator[Base]:
    """Made by a cache of its own, so that it outlasts the cleaning between the measures."""
    owner.mkdir()
    os.environ["GPUMATRIX_CACHE"] = str(owner / "cache")
    engine = connect()
    try:
        yield Bases(engine, ImageStore(engine), print).get(None, "3.11")
    finally:
        command(owner, "clean")


def compare(folder: Path, base: Base) -> list[tuple[str, ...]]:
    (folder / "matrix.yaml").write_text(json.dumps({"rows": [*ROWS, CHANGED]}))
    # Both sides start with the locks and the base image in place.
    command(folder, "lock", "--as-of", AS_OF)
    locks = [folder / "environments" / row["name"] for row in ROWS]
    wheels = [wheel for lock in locks for wheel in json.loads((lock / "lock.json").read_text())["wheels"]]
    distinct = sum({wheel["sha256"]: wheel["size"] for wheel in wheels}.values())
    try:
        command(folder, "clean")
        ours = measure_ours(folder)
    finally:
        command(folder, "clean")
    print(ours, file=sys.stderr)
    if ours["downloaded"] < distinct:
        raise SystemExit("the engine already had some of the layers: run `gpumatrix clean` first")
    theirs = [baseline.measure(lock, base) for lock in locks]
    change = baseline.measure(folder / "environments" / CHANGED["name"], base, with_checks=False).build
    build, checks = sum(row.build for row in theirs), sum(row.checks for row in theirs)
    storage = sum(row.size for row in theirs)

    def timed(name: str, seconds: float, against: float, target: int | float) -> tuple[str, ...]:
        return name, f"{against:.0f} s", f"{seconds:.1f} s", f"{against / seconds:.1f}x faster", f"{target}x"

    def stored(name: str, size: float, target: str) -> tuple[str, ...]:
        return name, format_size(storage), format_size(int(size)), f"{size / storage:.0%}", target

    downloaded = format_size(int(ours["downloaded"]))
    return [
        timed("Images built from an empty cache", ours["build"], build, 6),
        timed("The whole cold run, checks included", ours["run"], build + checks, 2.5),
        ("Bytes downloaded", "", downloaded, f"{ours['downloaded'] / distinct:.2f} of the distinct wheels", "1.05"),
        stored("Image storage", ours["images"], "50%"),
        stored("Image storage with the cache", ours["images"] + ours["cache"], "70%"),
        timed("A row gains one small package", ours["change"], change, 20),
        ("The suite changes", "", f"{ours['rebuilt']} images rebuilt", "", "0"),
        ("Nothing changed", "", f"{ours['unchanged']:.2f} s", "", "2 s"),
        ("Peak memory of gpumatrix", "", format_size(int(ours["memory"])), "", "300 MB"),
    ]


def print_table(*rows: tuple[str, ...]) -> None:
    for row in (rows[0], ("---",) * len(rows[0]), *rows[1:]):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scaling-only", action="store_true", help="leave out the images, which take 40 minutes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="gpumatrix-bench-") as name:
        if not arguments.scaling_only:
            with base_image(Path(name, "base")) as base:
                print_table(("Measure", "Baseline", "gpumatrix", "Ratio", "Target"), *compare(Path(name), base))
        # Last, because a child's peak memory starts at its parent's.
        print_table(("Step", "1,000 rows", "10,000 rows", "Ratio (linear is 10)"), *scaling.measure(Path(name)))


if __name__ == "__main__":
    main()
