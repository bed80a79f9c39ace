"""Compares the static linker's predictions with a real `dlopen`, for random pairs of a framework and an extension."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

from uv import find_uv_bin

from gpumatrix.evaluate.predicted_inventory import expected_facts
from gpumatrix.evaluate.symbol_reading import SymbolReading
from gpumatrix.model.row import SITE_PACKAGES, Indexes, Row
from gpumatrix.sources.pypi.locked_files import locate_wheels, locked_wheel
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.wheels.reader import WheelReader
from gpumatrix.sources.wheels.store import address_among
from gpumatrix.system.progress import Progress
from gpumatrix.system.uv import uv_environment

PYTHON, AS_OF = "3.11", date(2026, 12, 25)
EXTENSIONS = {
    "torch": [
        "autoawq-kernels",
        "tensordict",
        "torchao",
        "torchaudio",
        "torchrl",
        "torchtext",
        "torchvision",
        "xformers",
    ],
    "tensorflow": ["tensorflow-addons", "tensorflow-io-gcs-filesystem", "tensorflow-text"],
}
# Releases are drawn by date. An extension that is years apart from its framework would be too easy to predict.
FRAMEWORK_DAYS = {
    "torch": [date(2024, 4, 1), date(2024, 11, 15), date(2025, 2, 15), date(2025, 8, 20), date(2026, 2, 1)],
    "tensorflow": [date(2024, 1, 15), date(2025, 3, 1)],
}
DAYS_APART = 150


def release_on(day: date, name: str) -> str | None:
    return Resolver(PYTHON, Indexes(), min(day, AS_OF)).version_of(name)


def drawn(chance: random.Random, framework: str, day: date) -> Iterator[tuple[str, str]]:
    seen = set()
    for _ in range(60):
        name = chance.choice(EXTENSIONS[framework])
        version = release_on(day + timedelta(chance.randint(-DAYS_APART, DAYS_APART)), name)
        if version and (name, version) not in seen:
            seen.add((name, version))
            yield name, version


def predict_errors(reader: WheelReader, framework: str, pins: dict[str, str], name: str) -> dict[str, str]:
    """Return the predicted load error of each of the extension's binaries that links to a framework or CUDA.

    The error is an empty string for a binary that is predicted to load.
    """
    remotes = locate_wheels(Resolver(PYTHON, Indexes()), pins)

    def address(wheel):
        return address_among(remotes, wheel)

    wheels = {wheel: reader.facts(wheel, address) for wheel in map(locked_wheel, remotes)}
    facts = expected_facts(Row("pair", PYTHON, frameworks={framework: pins[framework]}), wheels)
    SymbolReading(reader, Progress(), None).link(facts, wheels, address)
    errors = {}
    for binary in facts["packages"][name]["binaries"] if name in facts["packages"] else ():
        lacks = [*binary["absent"], *(need for gap in binary["gaps"] for need in gap["versions"] or gap["symbols"])]
        errors[binary["path"].removeprefix(f"{SITE_PACKAGES}/")] = "".join(lacks[:1])
    return errors


def uv(*arguments: str | Path) -> None:
    subprocess.run([find_uv_bin(), "--quiet", *arguments], env=uv_environment(), check=True)


def compare(framework: str, day: date, chance: random.Random, count: int) -> Iterator[tuple[str, dict, dict]]:
    """Yield each pair's name with the predicted and the actual load error of each binary."""
    pins, reader = Resolver(PYTHON, Indexes(), day).solve([framework, "numpy<2"]), WheelReader()
    predicted = {}
    for name, version in drawn(chance, framework, day):
        if name not in pins and (binaries := predict_errors(reader, framework, {**pins, name: version}, name)):
            predicted[name, version] = binaries
        if len(predicted) == count:
            break
    with tempfile.TemporaryDirectory(prefix="gpumatrix-bench-") as folder:
        install = ["pip", "install", "--cache-dir", f"{folder}/cache", "--no-deps", "--python", f"{folder}/venv"]
        uv("venv", "--python", PYTHON, f"{folder}/venv")
        uv(*install, *(f"{name}=={version}" for name, version in pins.items()))
        for (name, version), binaries in predicted.items():
            uv(*install, f"{name}=={version}")
            opener = [
                f"{folder}/venv/bin/python",
                "-E",
                Path(__file__).with_name("linker_truth.py"),
                framework,
                *binaries,
            ]
            output = subprocess.run(opener, capture_output=True, text=True, check=True).stdout
            yield f"{name} {version} on {framework} {pins[framework]}", binaries, json.loads(output.splitlines()[-1])
            uv("pip", "uninstall", "--python", f"{folder}/venv", name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=20261226)
    parser.add_argument("--each", type=int, default=7, help="the number of pairs for each release of a framework")
    options = parser.parse_args()
    pairs, binaries = Counter(), Counter()
    for framework, days in FRAMEWORK_DAYS.items():
        for day in days:
            for pair, predicted, real in compare(framework, day, random.Random(f"{options.seed} {day}"), options.each):
                misses = [path for path in predicted if bool(predicted[path]) != bool(real[path])]
                kind = "missed" if misses else "fails" if any(real.values()) else "loads"
                pairs[kind] += 1
                binaries.update("missed" if path in misses else "agreed" for path in predicted)
                print(
                    f"{kind}: {pair}",
                    *(f"  {p}: predicted {predicted[p]!r}, got {real[p]!r}" for p in misses),
                    sep="\n",
                )
                sys.stdout.flush()
    print(f"seed {options.seed}: pairs {dict(pairs)}, binaries {dict(binaries)}")
    sys.exit(1 if pairs["missed"] else 0)


if __name__ == "__main__":
    main()
