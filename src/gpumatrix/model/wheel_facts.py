"""What is learnt of a wheel without installing it."""

from pydantic import BaseModel

from gpumatrix.model.result import Build


class FrameworkContents(BaseModel):
    """What a framework's wheel was built for, and the libraries that it opens."""

    name: str
    build: Build | None  # None for a build without CUDA
    opens: list[str] = []  # libraries that it asks for by name


class WheelContents(BaseModel):
    files: dict[str, str]  # those that hold code, each with its checksum
    requires: list[str] = []
    framework: FrameworkContents | None = None


class Binaries(BaseModel):
    """What lies deep in a framework's binaries, and is dear to read."""

    file: str
    search_path: list[str] = []  # folders under site-packages in which it looks for CUDA's libraries
    numpy_1_only: bool = False


class WheelFacts(BaseModel):
    contents: WheelContents
    binaries: Binaries | None = None
