"""Start, fork and end the processes that gather facts about an environment, and describe their exceptions."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any, NoReturn

from ..binaries.dlls import causes_of

CAN_FORK = sys.platform != "win32"


def probe_command(out: Path, *options: str) -> list[str]:
    """Return the command that gathers the facts about this interpreter's environment and writes them to `out`."""
    return [sys.executable, "-B", str(Path(__file__).parent), "--out", str(out), *options]


def chain_of(error: BaseException) -> list[BaseException]:
    """Return an exception and its causes, root cause first."""
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in chain:
        chain.insert(0, cause)
        cause = cause.__cause__ or cause.__context__
    return chain


def describe(error: BaseException) -> dict[str, Any]:
    """Describe an exception as JSON: its chain of causes as text, root cause first, and the files in two tracebacks.

    The key `files` is for the root cause's traceback, and `outer` for that of `error`. Both list the innermost first.
    """
    chain = chain_of(error)
    lines = [" ".join(f"{type(link).__name__}: {link}".split())[:400] for link in chain]
    if sys.platform == "win32":
        lines[:0] = dict.fromkeys(cause for link in chain for cause in causes_of(link))

    def files(link: BaseException) -> list[str]:
        return [frame.f_code.co_filename for frame, _ in traceback.walk_tb(link.__traceback__)][::-1]

    return {"error": "\n".join(lines), "files": files(chain[0]), "outer": files(error)}


def spawn(journal: Path, framework: str, part: str, *options: str, **streams: Any) -> subprocess.Popen[bytes]:
    """Start a process that imports `framework` afresh, then inspects it or loads the package `part`. Replaces fork."""
    command = probe_command(journal, "--part", part, *options, "--child", framework)
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, **streams)


def fork() -> int:
    """Fork this process, without Python's warning about running threads."""
    if sys.platform == "win32":
        raise NotImplementedError
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return os.fork()


def exit_status(status: int) -> int:
    """Convert a status from `os.waitpid` to a return code, which is negative for a signal."""
    if sys.platform == "win32":
        raise NotImplementedError
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def leave() -> NoReturn:
    """Flush the output and exit at once. A framework's normal shutdown takes a second and shows nothing."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(0)
