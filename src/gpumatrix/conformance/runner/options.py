"""The command-line options that `python path/to/conformance` and the standalone checker (gpumatrix.pyz) share."""

from __future__ import annotations

import argparse
from fnmatch import fnmatchcase
from typing import Sequence

from ..catalogue import CheckInfo, all_checks, area_of

# This is long enough for the driver to compile PTX for a GPU that is newer than the framework.
DEFAULT_TIMEOUT = 900.0


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", action="append", default=[], metavar="GLOB", help="run only checks whose id matches; may be repeated")
    add(
        "--timeout",
        type=seconds,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help="time limit per check (default: 900)",
    )


def seconds(text: str) -> float:
    value = float(text)
    if not value > 0:
        raise argparse.ArgumentTypeError("must be a number of seconds above zero")
    return value


def selected_checks(parser: argparse.ArgumentParser, globs: Sequence[str]) -> list[CheckInfo]:
    """Return the checks whose id or id prefix (such as `casts`) matches one of `globs`. With no globs, return all."""
    checks = all_checks()
    ids = [check.id for check in checks]
    selected = set() if globs else set(ids)
    for glob in globs:
        matching = [glob] if glob in ids else [name for name in ids if glob == area_of(name) or fnmatchcase(name, glob)]
        if not matching:
            areas = ", ".join(sorted({f"'{check.area}.*'" for check in checks}))
            parser.error(f"--only {glob} matches no check; try one of {areas}")
        selected.update(matching)
    return [check for check in checks if check.id in selected]
