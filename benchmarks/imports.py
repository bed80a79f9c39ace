"""Compares `check` with real imports, on environments drawn at random, and installs each fix that it offers."""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import tomllib
from uv import find_uv_bin

POOL = tomllib.loads(Path(__file__).with_name("import_pool.toml").read_text())
PYTHON = "3.11"
DAYS = 3 * 365
IMPORT_CODES = {"import-crash", "numpy-abi", "binary-mismatch"}
UV = [find_uv_bin(), "--quiet"]
FOR_PYTHON = ["--python", PYTHON, "--only-binary", ":all:"]


def run(*command: object, folder: Path | None = None, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, check=False, **options)


def resolve(requirements: list[str], *options: str) -> list[str]:
    """Return the pins that the requirements resolve to, or none if they conflict."""
    compile_ = [*UV, "pip", "compile", "-", *FOR_PYTHON, "--no-header", "--no-annotate", *options]
    return run(*compile_, input="\n".join(requirements)).stdout.split()


def draw(seed: int, number: int, today: date) -> dict[str, Any]:
    """Draw two or three packages that can be installed together, each at its release of a random day."""
    generator = random.Random(f"{seed}/{number}")
    while True:
        names = generator.sample(sorted(POOL), generator.choice((2, 3)))
        days = [today - timedelta(generator.randrange(DAYS)) for _ in names]
        pins = [
            pin
            for name, day in zip(names, days, strict=True)
            for pin in resolve([name], "--no-deps", f"--exclude-newer={day}")
        ]
        requirements = pins + sorted({POOL[name]["with"] for name in names if "with" in POOL[name]})
        if len(pins) == len(names) and resolve(requirements):
            code = "".join(POOL[name]["code"] + "\n" for name in names)
            return {"requirements": requirements, "code": code, "has_code": number % 2 == 0}


def real_error(requirements: Path, code: str, work: Path) -> str | None:
    """Install the requirements in a new environment and run the code. Return the error, if either fails."""
    # Every environment has the same path, so that they can share their bytecode.
    environment = work / "venv"
    run(*UV, "venv", "--clear", "--python", PYTHON, environment).check_returncode()
    done = run(*UV, "pip", "install", "--python", environment, "--only-binary", ":all:", "-r", requirements)
    if done.returncode == 0:
        variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        variables |= {"PYTHONPYCACHEPREFIX": str(work / "bytecode"), "HF_HUB_OFFLINE": "1"}
        done = run(environment / "bin" / "python", "-c", code, folder=environment, env=variables)
    shutil.rmtree(environment)
    if done.returncode == 0:
        return None
    lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
    return next((line for line in reversed(lines) if line.split(":")[0].endswith(("Error", "Exception"))), lines[-1])


def write_project(case: dict[str, Any], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    if case["has_code"]:
        (folder / "main.py").write_text(case["code"])
    requirements = folder / "requirements.txt"
    requirements.write_text("\n".join(case["requirements"]) + "\n")
    return requirements


def compare(case: dict[str, Any], requirements: Path, work: Path, *, with_fixes: bool) -> dict[str, Any]:
    """Run `check` on the project. If it edits the requirements, install them and import again."""
    before = requirements.read_text()
    options = ["--fix"] if with_fixes else ["--budget", "0"]
    check = [sys.executable, "-m", "gpumatrix", "check", "--python", PYTHON, "--installer", "uv", "--json", *options]
    done = run(*check, folder=requirements.parent)
    (row,) = json.loads(done.stdout)["rows"]
    findings = [finding["message"] for finding in row["findings"] if finding["code"] in IMPORT_CODES]
    outcome = ("found" if findings else "missed") if case["error"] else ("false alarm" if findings else "passed")
    result = {"outcome": outcome, "findings": findings}
    if (after := requirements.read_text()) != before:
        result |= {"fixed": after.split(), "error_after_fix": real_error(requirements, case["code"], work)}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--work", type=Path, default=Path(".nox/imports"), help="keeps each result for later runs")
    parser.add_argument("--until", choices=("imports", "verdicts", "fixes"), default="fixes", help="the last step")
    options = parser.parse_args()
    work = options.work.resolve()
    counts: Counter[str] = Counter()
    for number in range(options.count):
        folder = work / f"{options.seed}-{number:02}"
        saved = folder.with_suffix(".json")
        case = json.loads(saved.read_text()) if saved.exists() else draw(options.seed, number, date.today())
        requirements = write_project(case, folder)
        if "error" not in case:
            case["error"] = real_error(requirements, case["code"], work)
        if options.until != "imports":
            case["check"] = result = compare(case, requirements, work, with_fixes=options.until == "fixes")
            counts[result["outcome"]] += 1
            if "fixed" in result:
                counts["fixes that fail" if result["error_after_fix"] else "fixes that work"] += 1
        saved.write_text(json.dumps(case, indent=1))
        print(number, *case["requirements"], "|", case["error"] or "imports", "|", case.get("check", ""), flush=True)
    print(", ".join(f"{name}: {count}" for name, count in sorted(counts.items())))


if __name__ == "__main__":
    main()
