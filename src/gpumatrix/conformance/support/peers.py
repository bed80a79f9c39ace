"""Start a second process for a check that needs one, and read its answer."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from typing import IO, Any, Iterator

from .. import children
from ..common.exhaustion import EXHAUSTED, OUTSIDE_SIGNALS, describe_exit
from ..common.reading import read_end
from ..marks import MachineFault
from .peer_jobs import ANSWER_PREFIX

OUTPUT_TAIL = 1200  # characters of output to examine; an earlier warning is not why the process failed


@dataclass
class Peer:
    """A helper process that runs one function on behalf of a check."""

    job: str
    process: subprocess.Popen[str]
    output: IO[bytes]

    def answer(self) -> Any:
        """Wait for the helper process to exit, and return the value that it printed."""
        status = self.process.wait()
        text = read_end(self.output)
        expect_clean_exit(self.job, status, text)
        return json.loads(text.rpartition(ANSWER_PREFIX)[2].splitlines()[0])


@contextlib.contextmanager
def running(module: str, job: str, *arguments: str, **variables: str) -> Iterator[Peer]:
    """Run the function `job` from `module` of the `conformance` package in a new Python process."""
    with tempfile.TemporaryFile() as output:
        options = {"stdout": output, "stderr": subprocess.STDOUT, "env": {**os.environ, **variables}}
        with children.start("support.peer_jobs", "run", module, job, *arguments, **options) as process:
            try:
                yield Peer(job, process, output)
            finally:
                process.kill()


def expect_clean_exit(job: str, status: int, output: str = "") -> None:
    """Fail the check unless the process exited with status 0. Raise MachineFault if the machine was the cause."""
    ending = describe_exit(status)
    if -status in OUTSIDE_SIGNALS:
        raise MachineFault(f"the process for {job} {ending}, sent by another process or for lack of memory")
    exhausted = EXHAUSTED.search(output[-OUTPUT_TAIL:])
    if status and exhausted:
        raise MachineFault(f"the process for {job} failed for lack of memory, disk or a free GPU ({exhausted[0]})")
    if status:
        raise AssertionError(f"the process for {job} {ending}, expected status 0\n{output[-OUTPUT_TAIL:]}".strip())
