"""Runs the command in a fork of a process that has already done the imports, which are most of a short run.

A fork keeps what a new process gives a test: its own working folder, variables, caches and exit status.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from functools import cache
from multiprocessing.connection import wait
from pathlib import Path
from unittest import mock

# Starting a process polls every other one. If two threads poll a process as it ends, one of them gets status 255.
_POLLING = threading.Lock()
# These matter only to the processes that the command starts. The exception is rattler's detection of `__cuda`, which
# loads the driver itself, so a test of that needs `Project.start`.
_FOR_CHILDREN = ("LD_LIBRARY_PATH", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")


@cache
def _forks():
    if sys.platform == "win32":
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["kit.preloaded"])
    with mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[1])):
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def can_fork(env):
    """Return whether a fork would behave as a new process does. Python and the loader read variables only at start."""

    def read_at_start(variables):
        return {
            name: value
            for name, value in variables.items()
            if name.startswith(("PYTHON", "LD_", "LC_", "LANG", "TMP")) and name not in _FOR_CHILDREN
        }

    return read_at_start(env) == read_at_start(os.environ)


def run_forked(arguments, folder, env):
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("out", "err")]
        with _POLLING:
            process = _forks().Process(target=_command, args=(list(map(str, arguments)), folder, env, streams))
            process.start()
        try:
            wait([process.sentinel])
        except BaseException:
            process.kill()
            raise
        finally:
            with _POLLING:
                process.join()
        out, err = (file.read_bytes().decode() for file in streams)
    return subprocess.CompletedProcess(arguments, process.exitcode, out, err)


def _command(arguments, folder, env, streams):
    from gpumatrix import cli

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for number, file in enumerate(streams, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), number)
    sys.argv = ["gpumatrix", *arguments]
    cli.main()
