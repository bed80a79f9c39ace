"""Defines a finding (a problem that gpumatrix reports, with its fix) and lists the codes that identify findings."""

from typing import Any

from pydantic import Field

from gpumatrix.model.stored import Stored


def _optional() -> Any:
    return Field(default=None, exclude_if=lambda value: value is None)


class Move(Stored):
    """A package whose version a fix changes. `old` is None if the fix adds it, and `new` if the fix removes it."""

    name: str
    old: str | None
    new: str | None


class Finding(Stored):
    """One root cause of a failure, with its evidence and its fix."""

    code: str
    message: str
    fix: str  # as text: a command, a change to a row, or an edit of a project's files
    evidence: tuple[str, ...] = ()
    package: str | None = _optional()  # the distribution that is most to blame
    file: str | None = _optional()  # with `line`, where a project asks for that distribution
    line: int | None = _optional()
    change: dict[str, Any] | None = _optional()  # the fix as data; see `Change.declared`
    moves: tuple[Move, ...] | None = _optional()  # for an edit of a project's files, every package that it affects


FINDING_CODES: dict[str, str] = {
    "pin-conflict": "The requested versions cannot be installed together.",
    "install-refused": "The installer would reject the project's files, such as an out-of-date poetry.lock.",
    "file-collision": "Two packages install different files at one path, so one has overwritten the other.",
    "cudnn-too-old": "The cuDNN that loads is older than the one a framework was compiled against.",
    "library-not-found": "A library or tool that a framework or a package needs is missing from its search path.",
    "library-shadowed": "An incompatible copy of a CUDA library or of the C++ runtime loads instead of the right one.",
    "binary-mismatch": "A binary needs a symbol, or a symbol version, that its library lacks.",
    "import-crash": "An import of a framework or a package fails, crashes or hangs, alone or after another.",
    "numpy-abi": "A framework or a package was compiled for another major version of NumPy.",
    "cpu-only-build": "A framework, or a companion such as torchvision, was built without CUDA.",
    "version-mismatch": (
        "A loaded library is not the version that the row or a framework requires, or is for another major version of"
        " CUDA; or a framework's CUDA plug-in is from a different release."
    ),
    "gpu-unsupported": (
        "A framework, a CUDA library or a package has no code for the GPU's architecture, has a run-time compiler that"
        " is too old for it, or has a known defect on it."
    ),
    "toolchain-missing": (
        "A package compiles code when it is installed or run, and lacks a compiler, a header, a library or a setting."
    ),
    "toolchain-mismatch": (
        "A package compiles code, and nvcc, the host compiler, the framework and the GPU do not fit each other."
    ),
    "driver-too-old": "The NVIDIA driver is older than the CUDA build or the GPU needs.",
    "driver-unusable": "The machine has a GPU, but its driver does not start. The row is not at fault.",
    "peer-copy-failed": "A copy between two GPUs hangs or corrupts the data. The row is not at fault.",
    "build-failed": "A package that has no wheel could not be built from its source.",
    "check-failed": "A conformance check failed, crashed or timed out, and no other finding explains it.",
    "machine-error": "The network, the disk or the container engine failed. The row is not at fault.",
}

# Failures of the machine. They make the verdict `error`.
MACHINE_FAILURES = ("driver-unusable", "peer-copy-failed", "machine-error")
TOOLCHAIN_CODES = ("toolchain-missing", "toolchain-mismatch")
# Faults that an environment has only on certain GPUs or drivers.
MACHINE_CODES = ("gpu-unsupported", "driver-too-old")
