"""The command line of `python path/to/conformance`."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import tempfile
from collections import Counter
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

from .. import scratch
from ..cases import FAILURES, is_installed
from ..catalogue import CheckInfo, all_checks
from ..frameworks import NAMES
from ..machine import Machine, SurveyError, survey
from ..probe.lifetime import die_with_parent
from . import result_file
from .journal import Entry, Journal
from .supervisor import MACHINE_FAULT, HarnessError, Supervisor

# Long enough for the driver to compile a framework's PTX for a GPU newer than it.
DEFAULT_TIMEOUT = 900.0
EXCLUDABLE = [framework + suffix for framework in NAMES for suffix in ("", "-gpu")]


def main() -> int:
    die_with_parent(signal.SIGTERM)
    for stop in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    options, checks = _parse_arguments()
    try:
        with tempfile.TemporaryDirectory(prefix="conformance-") as folder:
            machine, entries, error = _run(options, checks, Path(folder))
    except (OSError, SurveyError) as failure:
        machine, entries, error = Machine(), [], str(failure)
    try:
        result_file.write(options.out, machine, entries, error)
    except OSError as failure:
        error = f"cannot write {options.out}: {failure.strerror}"
    counts = Counter(entry.outcome for entry in entries)
    summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    print(f"error: {error}" if error else summary, file=sys.stderr)
    return 3 if error else int(any(outcome in FAILURES for outcome in counts))


def _parse_arguments() -> tuple[argparse.Namespace, list[CheckInfo]]:
    parser = argparse.ArgumentParser(prog="conformance", description="Check this Python environment.")
    add = parser.add_argument
    add("--out", required=True, type=Path, metavar="FILE", help="where to write the result")
    add("--facts", type=Path, metavar="FILE", help="facts already gathered about this environment")
    add("--expect", type=Path, metavar="FILE", help="the versions that this environment should hold")
    add("--only", action="append", default=[], metavar="GLOB", help="run the checks whose id matches")
    add(
        "--without",
        action="append",
        default=[],
        type=_exclusion,
        metavar="PART=REASON",
        help=f"list the checks of {', '.join(EXCLUDABLE)} as not run",
    )
    add("--timeout", type=float, default=DEFAULT_TIMEOUT, metavar="SECONDS", help="the limit for one check")
    options = parser.parse_args()
    if not options.timeout > 0:
        parser.error("--timeout must be above zero")
    if options.out.is_dir() or not options.out.parent.is_dir():
        parser.error(f"--out {options.out} is not a file in an existing folder")
    checks = all_checks()
    for glob in options.only:
        if not any(fnmatchcase(check.id, glob) for check in checks):
            areas = ", ".join(sorted({f"'{check.area}.*'" for check in checks}))
            parser.error(f"--only {glob} matches no check; try one of {areas}")
    return options, [c for c in checks if any(fnmatchcase(c.id, glob) for glob in options.only or ["*"])]


def _exclusion(text: str) -> tuple[str, str]:
    part, _, reason = text.partition("=")
    if part not in EXCLUDABLE or not reason:
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(EXCLUDABLE)}, then =REASON")
    return part, reason


def _run(options: argparse.Namespace, checks: list[CheckInfo], folder: Path) -> tuple[Machine, list[Entry], str | None]:
    machine, journal, error = survey(), Journal(folder / "journal"), None
    shown: list[Entry] = []

    def show_progress() -> None:
        for entry in _ended(journal)[len(shown) :]:
            shown.append(entry)
            where = f" [{entry.case.device}]" if entry.case.device else ""
            why = ": " + entry.detail.splitlines()[0] if entry.detail else ""
            print(f"{entry.outcome:8}{entry.case.id}{where}{why}", file=sys.stderr, flush=True)

    variables = _worker_variables(options, folder)
    supervisor = Supervisor(journal, machine, dict(options.without), variables, folder, options.timeout, show_progress)
    try:
        if not is_installed("pytest"):
            raise HarnessError(f"the suite needs pytest, which {sys.executable} does not have")
        supervisor.run(checks)
    except HarnessError as failure:
        error = str(failure)
    return machine, _ended(journal), error


def _ended(journal: Journal) -> list[Entry]:
    return [entry for entry in journal.entries() if entry.outcome not in (None, MACHINE_FAULT)]


def _worker_variables(options: argparse.Namespace, folder: Path) -> dict[str, str]:
    # The user's pytest settings and plugins, and -O, which strips assertions, must not decide an outcome.
    ignored = ("PYTEST_", "PYTHONOPTIMIZE", "PYTHONWARNINGS")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(ignored)}
    variables.update(scratch.variables_for(folder), TMPDIR=str(folder), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    # Workers start in the scratch folder, where a relative entry would mean something else.
    for name in {"PYTHONPATH", "LD_LIBRARY_PATH"} & variables.keys():
        entries = variables[name].split(os.pathsep)
        variables[name] = os.pathsep.join(str(Path(entry).absolute()) for entry in entries if entry)
    for name, path in (("GPUMATRIX_FACTS", options.facts), ("GPUMATRIX_EXPECT", options.expect)):
        if path:
            variables[name] = str(path.resolve())
    if all(_has_bytecode(framework) for framework in NAMES if is_installed(framework)):
        variables["PYTHONDONTWRITEBYTECODE"] = "1"
    else:
        # Compile each module once for all our processes, without writing into the environment.
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        variables.setdefault("PYTHONPYCACHEPREFIX", str(folder / "bytecode"))
    return variables


def _has_bytecode(package: str) -> bool:
    spec = find_spec(package)
    return bool(spec and spec.cached and Path(spec.cached).exists())
