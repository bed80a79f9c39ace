"""Measures the time to `check`'s verdict against `uv pip compile`, and the bytes that it reads, on ten large projects.

Name some of the projects as arguments to measure only those.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from uv import find_uv_bin

from gpumatrix.model.platforms import LINUX, ROW_GLIBC
from gpumatrix.system.uv import uv_environment

PROJECTS = {
    "fine-tuning": "transformers peft trl",
    "diffusers": "diffusers[torch] transformers",
    "ultralytics": "ultralytics",
    "pyannote": "pyannote.audio",
    "tensorflow": "tensorflow[and-cuda] keras-hub",
    "lightning": "lightning timm torchmetrics pandas scikit-learn",
    "embeddings": "sentence-transformers datasets faiss-cpu",
    "jax": "jax[cuda12] flax optax",
    "vllm": "vllm",
    "sglang": "sglang",
}
CHECK = ["check", "--gpu", "RTX 4090", "--driver", "580", "--python", "3.11", "--budget", "0", "--json"]
UV = [find_uv_bin(), "pip", "compile", "--quiet", "requirements.txt", "--python", sys.executable]
UV += ["--python-version", "3.11", "--python-platform", LINUX.for_uv(ROW_GLIBC)]
# Runs gpumatrix, and records the bytes of the responses that it reads and each wheel's size. uv's are not counted.
COUNTING = """
import atexit, json, pathlib, requests
from gpumatrix.cli import main
from gpumatrix.sources.wheels.reader import WheelReader

iter_content, facts, received, sizes = requests.Response.iter_content, WheelReader.facts, [], {}

def counted(*arguments, **options):
    for chunk in iter_content(*arguments, **options):
        received.append(len(chunk))
        yield chunk

def sized(reader, wheel, address):
    sizes[wheel.sha256] = wheel.size
    return facts(reader, wheel, address)

requests.Response.iter_content, WheelReader.facts = counted, sized
atexit.register(lambda: pathlib.Path("counts.json").write_text(json.dumps([sum(received), sizes])))
main()
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    output: str


class Measured(NamedTuple):
    verdict: str
    uv_cold: Run
    uv_warm: Run
    cold: Run
    warm: Run
    read: int
    size: int


ROWS = {
    "Time to the verdict with empty caches, against uv with an empty cache": (
        lambda m: m.cold.seconds / m.uv_cold.seconds,
        "{:.1f} times",
        5,
    ),
    "The same with warm caches, against uv with a warm cache": (
        lambda m: m.warm.seconds / m.uv_warm.seconds,
        "{:.1f} times",
        2,
    ),
    "The same with warm caches, against uv with an empty cache": (
        lambda m: m.warm.seconds / m.uv_cold.seconds,
        "{:.1f} times",
        2,
    ),
    "Bytes read, against the wheels' size": (lambda m: 100 * m.read / m.size, "{:.1f}%", 5),
}


def run(command: list[str], folder: Path, cache: str) -> Run:
    os.environ["GPUMATRIX_CACHE"] = str(folder / cache)
    env = uv_environment()
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed gpumatrix has bytecode
    started, cpu_before = time.perf_counter(), cpu_of_children()
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    if done.returncode and (command == UV or done.returncode not in (1, 4)):
        sys.exit(f"{folder.name} failed with status {done.returncode}:\n{done.stderr or done.stdout}")
    return Run(time.perf_counter() - started, cpu_of_children() - cpu_before, done.stdout)


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(requirements: str, folder: Path) -> Measured:
    folder.mkdir()
    (folder / "requirements.txt").write_text(requirements.replace(" ", "\n"))
    uv_cold = run(UV, folder, "uv-cache")
    cold = run([sys.executable, "-c", COUNTING, *CHECK], folder, "cache")
    uv_warm = run(UV, folder, "uv-cache")
    warm = run([sys.executable, "-m", "gpumatrix", *CHECK], folder, "cache")
    [row] = json.loads(cold.output)["rows"]
    read, sizes = json.loads((folder / "counts.json").read_text())
    size = sum(sizes.get(wheel["sha256"], 0) for wheel in row["would_install"])
    return Measured(row["verdict"], uv_cold, uv_warm, cold, warm, read, size)


def main() -> None:
    names = sys.argv[1:] or list(PROJECTS)
    if unknown := [name for name in names if name not in PROJECTS]:
        sys.exit(f"There is no project {unknown[0]}. Choose from {', '.join(PROJECTS)}.")
    results = []
    with tempfile.TemporaryDirectory(prefix="gpumatrix-bench-") as root:
        measure("packaging", Path(root, "bytecode"))
        print("| Project | Verdict | uv, cold | `check`, cold | uv, warm | `check`, warm | Read | Wheels |")
        print("|---|---|---|---|---|---|---|---|")
        for name in names:
            results.append(m := measure(PROJECTS[name], Path(root, name)))
            runs = (m.uv_cold, m.cold, m.uv_warm, m.warm)
            times = " | ".join(f"{timing.seconds:.1f} s ({timing.cpu_seconds:.1f})" for timing in runs)
            print(f"| {name} | {m.verdict} | {times} | {m.read / 1e6:.0f} MB | {m.size / 1e9:.1f} GB |", flush=True)
    print(f"\nCPU seconds are in parentheses.\n\n| Median over {len(results)} projects | Measured | Range | Target |")
    print("|---|---|---|---|")
    for title, (ratio, unit, target) in ROWS.items():
        ratios = sorted(map(ratio, results))
        median, goal = unit.format(statistics.median(ratios)), unit.format(target).replace(".0", "")
        print(f"| {title} | {median} | {ratios[0]:.1f} to {ratios[-1]:.1f} | {goal} |")


if __name__ == "__main__":
    main()
