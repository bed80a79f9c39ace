"""Summarises source files in other processes before they are needed, so that parsing uses more than one core."""

import gc
import marshal
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import gpumatrix
from gpumatrix.imports.summary import summarise

# A process waits between files for its thread to get the interpreter lock, so two of them fill about one core.
_PROCESSES = 2 if (os.cpu_count() or 1) > 1 else 0
_WORTH_STARTING = 100  # files
_IMPORT = re.compile(rb"\n(?:from (\.*)([\w.]*) import (\([^)]*|.*)|import ([\w.]+))")
# Isolated mode keeps the project's folder, and so its code, off the search path.
_SERVER = "import sys; sys.path.append(sys.argv[1]); from gpumatrix.imports.background import serve; serve()"


def packed_summary(source: bytes) -> bytes:
    summary = summarise(source)
    return marshal.dumps(tuple(summary) if summary else None)


def likely_imports(path: str, source: bytes) -> Iterator[str]:
    """Guess the paths of the files that a file imports at module level. Many of the paths do not exist."""
    for dots, module, names, plain in _IMPORT.findall(b"\n" + source):
        parents = path.split("/")[: -len(dots)] if dots else []
        stem = "/".join([*parents, *filter(None, (module or plain).decode().split("."))])
        for candidate in (stem, *(f"{stem}/{name.decode()}" for name in re.findall(rb"\w+", names))):
            yield from (f"{candidate}.py", f"{candidate}/__init__.py")


class Summariser:
    """Summarises files for one thread. A file that no other process has started on is summarised in this one."""

    def __init__(self) -> None:
        self._count = 0
        self._expected: dict[bytes, Future[bytes | None]] = {}
        self._threads: ThreadPoolExecutor | None = None
        self._processes: dict[int, subprocess.Popen[bytes]] = {}  # by thread

    def expect(self, sources: Iterator[bytes]) -> None:
        """Start on files that will probably be needed in this order. The last go first, as there is time for them."""
        if _PROCESSES and self._count >= _WORTH_STARTING:
            self._threads = self._threads or ThreadPoolExecutor(_PROCESSES)
            for source in reversed(list(sources)):
                if source not in self._expected:
                    self._expected[source] = self._threads.submit(self._in_process, source)

    def packed(self, source: bytes) -> bytes:
        self._count += 1
        future = self._expected.pop(source, None)
        return (future.result() if future and not future.cancel() else None) or packed_summary(source)

    def close(self) -> None:
        """End the other processes. They start again if more files are expected."""
        if self._threads:
            self._threads.shutdown(cancel_futures=True)
        for process in self._processes.values():
            process.communicate()
        self._count, self._expected, self._threads, self._processes = 0, {}, None, {}

    def _in_process(self, source: bytes) -> bytes | None:
        with suppress(OSError, EOFError, ValueError):
            if not (process := self._processes.get(thread := threading.get_ident())):
                root, limit = Path(gpumatrix.__path__[0]).parent, str(sys.getrecursionlimit())
                process = self._processes[thread] = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-B", "-c", _SERVER, root, limit],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )
            assert process.stdin
            assert process.stdout
            marshal.dump(source, process.stdin)
            process.stdin.flush()
            return bytes(marshal.load(process.stdout))
        return None


def serve() -> None:
    """Answer each source on standard input with its summary, until the input ends."""
    gc.set_threshold(50_000)  # syntax trees have many objects but no cycles
    sys.setrecursionlimit(int(sys.argv[2]))
    with suppress(EOFError):
        while True:
            marshal.dump(packed_summary(marshal.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
