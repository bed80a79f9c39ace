"""Installs the user's project in a temporary folder and runs a command there. Runs in a row's Python, 3.7 or newer."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from email import message_from_string
from pathlib import Path
from typing import Sequence


def resolve_program(command: Sequence[str]) -> list[str]:
    """Look up the command's program on PATH. Windows would otherwise prefer a program beside the base interpreter."""
    return [shutil.which(command[0]) or command[0], *command[1:]]


def for_cmd(text: str) -> str:
    """Return a command line for cmd.exe. Text of several lines becomes a script that stops at the first failure."""
    if "\n" not in text:
        return text
    script, stop = Path("project-test.cmd").absolute(), "if %errorlevel% neq 0 exit /b %errorlevel%"
    script.write_text("@echo off\n" + "".join(f"{line}\n{stop}\n" for line in text.splitlines()), "oem", "replace")
    return f'"{script}"'


def run(command: list[str], folder: Path, timeout: float) -> int | None:
    """Run the command, copy its output to stdout, and return its exit status, or None if it timed out."""
    # Use a file, because a child process that outlives the command could hold a pipe open forever.
    with tempfile.TemporaryFile() as output:
        try:
            is_line = len(command) == 1  # a whole line for cmd.exe, whose quoting a list of arguments cannot express
            line = for_cmd(command[0]) if is_line else resolve_program(command)
            return subprocess.call(line, shell=is_line, cwd=folder, stdout=output, stderr=output, timeout=timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            output.seek(0)
            shutil.copyfileobj(output, sys.stdout.buffer)


def copy_extensions(site: Path, source: Path) -> None:
    """Copy the compiled modules into the project's own packages, which tests that run in its folder may import."""
    for module in site.glob("*/**/*.so"):
        beside = source / module.relative_to(site)
        if beside.parent.is_dir() and not beside.exists():
            shutil.copy(module, beside)


def main(step: str, timeout: str, *command: str) -> None:
    """Install the project, test it or open a shell in it, as `step` says. The first two save their exit status.

    For `install`, `command` is the project's folder or wheel.
    """
    source, site = Path("project").absolute(), Path("project-site").absolute()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    os.environ["PATH"] = f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}"
    if not hasattr(sys, "pycache_prefix"):  # Python 3.7 would write bytecode into files that rows share
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    if not source.exists():
        shutil.copytree(Path(__file__).with_name("source"), source)
    if step == "shell":
        os.chdir(source)
        if sys.platform == "win32":
            sys.exit(
                subprocess.call(resolve_program(command)) if shutil.which(command[0]) else f"{command[0]}: not found"
            )
        # Go through the shell, so that a missing command gets the usual error message.
        os.execv("/bin/sh", ["sh", "-c", 'exec "$@"', "gpumatrix", *command])
    if step == "install":
        # The copy has no git history to take a version from.
        os.environ.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", "0.0.0")
        options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
        command = (sys.executable, "-m", "pip", "--isolated", "install", *options, "--target", str(site), *command)
    Path(f"project-{step}.json").write_text(json.dumps(run(list(command), source, float(timeout))))
    if step == "install":
        copy_extensions(site, source)
    for metadata in site.glob("*.dist-info/METADATA") if step == "install" else ():
        requires = message_from_string(metadata.read_text("utf-8", "replace")).get_all("Requires-Dist", [])
        Path("project-requires.json").write_text(json.dumps(requires))


if __name__ == "__main__":
    main(*sys.argv[1:])
