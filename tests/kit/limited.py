"""Runs the command in a fork that is set up first: with a cap on its memory or CPU time, or with other streams."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from kit import forks


def run_limited(project, line, *, spare_memory=None, cpu_seconds=None, stdin=os.devnull, closed=()):
    """`spare_memory` is the address space that it may add. `closed` names the streams whose reader has gone."""
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("out", "err")]
        given = line.split(), project.folder, project.variables, streams, spare_memory, cpu_seconds, stdin, closed
        process = forks._forks().Process(target=_command, args=given)
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(line, process.exitcode, *(file.read_text() for file in streams))


def _command(arguments, folder, env, streams, spare_memory, cpu_seconds, stdin, closed):
    import resource

    from gpumatrix import cli

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.stdin = Path(stdin).open()  # noqa: SIM115
    for number, file in enumerate(streams, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), number)
    for number in closed:
        reader, writer = os.pipe()
        os.close(reader)
        os.dup2(writer, number)
    if spare_memory:
        cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + spare_memory
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    if cpu_seconds:
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
    sys.argv = ["gpumatrix", *arguments]
    cli.main()
