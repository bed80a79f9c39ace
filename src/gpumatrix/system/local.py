"""Runs commands with a Python interpreter on this machine."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpumatrix.conformance.probe.lifetime import STARTER
from gpumatrix.system.processes import Completed, run_attached, run_process


@dataclass(frozen=True)
class LocalEnvironment:
    interpreter: Path
    env: Mapping[str, str]
    scratch: str
    launcher: tuple[str, ...] = ()  # a program that starts the interpreter

    def copy_in(self, folder: Path) -> str:
        return str(folder)

    def python(self, args: Sequence[str], *, timeout: float, env: Mapping[str, str] | None = None) -> Completed:
        return run_process(
            [*self.launcher, self.interpreter, *args],
            timeout=timeout,
            env={**self.env, **(env or {}), STARTER: str(os.getpid())},
            cwd=Path(self.scratch),
        )

    def interact(self, command: Sequence[str]) -> int:
        # Windows would look the program up on our PATH, and not on this one.
        program = shutil.which(command[0], path=self.env.get("PATH")) or command[0]
        return run_attached([program, *command[1:]], env=self.env, cwd=Path(self.scratch))

    def read(self, path: str) -> bytes | None:
        try:
            return Path(path).read_bytes()
        except FileNotFoundError:
            return None


@contextmanager
def local_environment(interpreter: Path, env: Mapping[str, str] | None = None) -> Iterator[LocalEnvironment]:
    """Yield an Environment that runs this Python in a temporary folder. `env`, if given, replaces os.environ."""
    with tempfile.TemporaryDirectory(prefix="gpumatrix-", ignore_cleanup_errors=True) as scratch:
        yield LocalEnvironment(interpreter.absolute(), dict(os.environ if env is None else env), scratch)
