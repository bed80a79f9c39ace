"""Describes the parts of an environment that have no package to read: what pins, a vendor or an image say of them."""

from dataclasses import dataclass
from typing import Literal

from gpumatrix.model.result import Build


@dataclass(frozen=True)
class DeclaredConda:
    """A conda package that is known only by its name, version and build string, as its channel did not respond."""

    name: str
    version: str = ""  # a release such as 1.7.1, a series such as 1.7, or empty if it is not pinned
    build: str = ""  # may contain `*`
    channel: str = ""  # its name, if it is known


@dataclass(frozen=True)
class DeclaredInImage:
    """A Python distribution that an image holds already. pip leaves it in place, and its files cannot be read."""

    name: str
    version: str
    stated_by: str  # completes "According to ...", as in "NVIDIA's release notes"
    build: Build | None = None  # for a framework's CUDA build, with as much as is known
    is_cpu_build: bool = False  # with no `build` and this unset, it is not known whether a framework uses CUDA
    numpy_1_only: bool = False


Declared = DeclaredConda | DeclaredInImage


@dataclass(frozen=True)
class SystemLibrary:
    path: str  # absolute, with the name by which it is loaded, as in /usr/local/cuda/lib64/libcudart.so.11.0
    version: str = ""


@dataclass(frozen=True)
class System:
    """All the CUDA libraries that an image has outside its Python environment. One that is not listed is absent."""

    libraries: tuple[SystemLibrary, ...] = ()
    folders: tuple[str, ...] = ()  # those that the dynamic linker searches by default, in order
    source: Literal["package", "vendor"] = "vendor"  # read from the image's files, or stated by its vendor
