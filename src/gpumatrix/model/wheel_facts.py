"""Defines the records of what gpumatrix reads from a wheel without installing it."""

from typing import Any

from pydantic import BaseModel

from gpumatrix.model.result import Build


class FrameworkContents(BaseModel):
    """The CUDA versions and GPUs that a framework's wheel was built for, and the libraries that it loads."""

    name: str
    build: Build | None  # None for a build without CUDA
    opens: list[str] = []  # libraries that it asks for by name


class WheelContents(BaseModel):
    """A wheel's file checksums, requirements and framework build details, from its file list and metadata."""

    files: dict[str, str]  # the checksum of each file that holds code
    requires: list[str] = []
    framework: FrameworkContents | None = None
    compiles: dict[str, Any] | None = None  # a Compilation: what it compiles at run time
    torch_rules: dict[str, Any] | None = None  # the TorchRules of torch's own wheel


class Binaries(BaseModel):
    """A framework's library search path and NumPy compatibility. Reading these from its large binaries is slow."""

    file: str
    search_path: list[str] = []  # folders under site-packages in which it looks for CUDA's libraries
    has_runpath: bool = True  # if it has none, it also searches the RPATH of conda's Python, and that comes first
    numpy_1_only: bool = False


class WheelFacts(BaseModel):
    contents: WheelContents
    binaries: Binaries | None = None
