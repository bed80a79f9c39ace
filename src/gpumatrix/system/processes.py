"""Runs child processes, and kills them with their descendants on a timeout or an interrupt."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpumatrix.errors import MachineError
from gpumatrix.system import stopping
from gpumatrix.system.cache import cache_error, cache_root, require_writable_cache

Say = Callable[[str], None]  # prints one progress message


@dataclass(frozen=True)
class Completed:
    exit_code: int
    output: str  # standard output and standard error, interleaved


def plain_text(output: str) -> str:
    """Remove terminal colour codes and redrawn lines from a program's output."""
    if "\x1b" not in output and "\r" not in output:
        return output
    from rich.text import Text  # slow to import, and seldom needed

    return Text.from_ansi(output.replace("\r\n", "\n")).plain


def run_attached(command: Sequence[str], *, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> int:
    """Run a command on the user's terminal and return its exit status. Ctrl-C interrupts only the command."""
    variables = None if env is None else {"TERM": os.environ.get("TERM", "dumb"), **env}
    previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = subprocess.call(command, env=variables, cwd=cwd)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    return 128 - status if status < 0 else status


def _end_with_its_children(process: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":  # it has no process groups
        import psutil

        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ():
                with contextlib.suppress(psutil.Error):
                    child.kill()
        process.kill()
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def run_process(
    command: Sequence[str | Path],
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Completed:
    """Run a command and capture its output. Raise MachineError if it takes longer than `timeout` seconds."""
    deadline = time.monotonic() + timeout
    # Output goes to a file, because a grandchild could hold a pipe open forever.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
        try:
            # With a timeout, `process.wait` would poll, and notice the exit up to 50 ms late.
            waiter = threading.Thread(target=process.wait, daemon=True)
            waiter.start()
            while waiter.is_alive():
                stopping.checkpoint()
                if time.monotonic() > deadline:
                    raise MachineError(
                        f"{Path(command[0]).name} did not finish in {timeout:.0f} s",
                        "Check that the machine is not overloaded and that its network works, then run again.",
                    )
                waiter.join(0.2)
        finally:
            _end_with_its_children(process)
            process.wait()
        output.seek(0)
        done = Completed(process.returncode, output.read().decode(errors="replace"))
    if done.exit_code and env and (uv_cache := env.get("UV_CACHE_DIR")) and Path(uv_cache).is_relative_to(cache_root()):
        _raise_for_cache_failure(Path(uv_cache), done.output)
    return done


def _raise_for_cache_failure(folder: Path, output: str) -> None:
    """Raise MachineError if uv's output shows that its cache is unwritable. Callers would blame the package index."""
    compact = "".join(output.split())  # uv wraps its lines
    if "oserror" in compact:
        require_writable_cache(folder)
    # Part of the cache may belong to another user.
    if folder.name in compact and (refusal := re.search(r"oserror(13|28|30|122)\)", compact)):
        raise cache_error(folder, OSError(number := int(refusal[1]), os.strerror(number)))
