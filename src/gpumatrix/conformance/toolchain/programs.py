"""Find and start the programs of a toolchain."""

from __future__ import annotations

import glob
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Iterable, Mapping, NamedTuple

from ..common.names import slashed

_LAUNCHERS = ("ccache", "sccache", "distcc")


class ProgramOutput(NamedTuple):
    output: str
    errors: str
    failure: str | None  # completes a sentence about the program


def which(name: str, variables: Mapping[str, str], first: Iterable[str] = ()) -> str | None:
    """Return the path of a program, searching the folders `first` and then the PATH in `variables`."""
    found = shutil.which(name, path=os.pathsep.join([*first, *filter(None, [variables.get("PATH")])]))
    return slashed(Path(found).absolute()) if found else None


def glob_in(folder: Path | str, pattern: str) -> list[Path]:
    """Return the paths under a folder that match a pattern, in order. A folder that may not be entered has none."""
    return sorted(map(Path, glob.glob(f"{glob.escape(str(folder))}/{pattern}")))  # noqa: PTH207 - Path.glob would raise


def program_in(command: str) -> str:
    """Return the compiler in a variable's value, such as `gcc` in `ccache gcc -pthread`."""
    if os.access(command, os.F_OK):  # its path may have spaces
        return command
    try:
        words = shlex.split(slashed(command))
    except ValueError:
        return command
    return next((word for word in words if Path(word).stem not in _LAUNCHERS), command)


def real_program(path: str) -> str:
    """Return the file that a program's path leads to, unless that is a launcher, which goes by the link's name."""
    real = os.path.realpath(path)
    return path if Path(real).stem in _LAUNCHERS else slashed(real)


def run_program(command: list[str], variables: Mapping[str, str], stdin: str = "", timeout: int = 20) -> ProgramOutput:
    """Run a program with `stdin` as its input, and return what it printed, in English."""
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={**variables, "LC_ALL": "C"},
            timeout=timeout,
            check=False,
        )
    except OSError as error:
        return ProgramOutput("", "", f"cannot be started ({error.strerror})")
    except subprocess.TimeoutExpired:
        return ProgramOutput("", "", f"does not respond within {timeout} seconds")
    return ProgramOutput(done.stdout, done.stderr, f"exits with status {done.returncode}" if done.returncode else None)
