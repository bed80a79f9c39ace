"""What the checks need from wherever they run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from gpumatrix.system.processes import Completed


class Environment(Protocol):
    """A Python environment, on this machine or in a container. Its own failures raise `MachineError`."""

    @property
    def scratch(self) -> str:
        """A writable folder there, which is the working directory and goes away with the environment."""

    def copy_in(self, folder: Path) -> str:
        """Make a local folder readable there under its own name, and return its path there."""

    def python(self, args: Sequence[str], *, timeout: float, env: Mapping[str, str] | None = None) -> Completed:
        """Run the environment's interpreter."""

    def interact(self, command: Sequence[str]) -> int:
        """Run a command on this process's own input and output, and return its exit status."""

    def read(self, path: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
