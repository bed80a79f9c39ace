"""The failures that are reported in words, and the exit status of each."""

from enum import IntEnum


class ExitStatus(IntEnum):
    AS_EXPECTED = 0
    FAULT = 1
    BAD_INPUT = 2
    MACHINE = 3
    INTERRUPTED = 130


class GpumatrixError(Exception):
    """A cause and the next step to take, with the place in a file where there is one."""

    status: ExitStatus

    def __init__(self, cause: str, next_step: str, *, where: str | None = None) -> None:
        self.cause = f"{where}: {cause}" if where else cause
        self.next_step = next_step
        super().__init__(f"{self.cause}\n{next_step}")


class InputError(GpumatrixError):
    """A file or an argument is wrong."""

    status = ExitStatus.BAD_INPUT


class MachineError(GpumatrixError):
    """The network, disk or engine failed, which says nothing about any row."""

    status = ExitStatus.MACHINE
