"""Describes what a container image holds, as read from its files or as its vendor states it."""

import re
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from gpumatrix.model.result import Build
from gpumatrix.model.source_build import Compilers
from gpumatrix.model.stored import Stored

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_OFFICIAL_FOLDERS = ("library", "amd64", "arm64v8")


@dataclass(frozen=True)
class ImageName:
    """The parts of a reference such as `example.org/mirror/nvidia/cuda:12.4.1-base-ubuntu22.04@sha256:...`."""

    repository: str  # with the registry, if one is written
    tag: str = ""
    digest: str = ""

    @classmethod
    def parse(cls, reference: str) -> "ImageName | None":
        found = re.fullmatch(r"((?:[\w.-]+:\d+/)?\w[\w./-]*)(?::(\w[\w.-]*))?(?:@(\w+:\w+))?", reference, re.A)
        return cls(found[1], found[2] or "", found[3] or "") if found else None

    def is_from(self, *paths: str) -> bool:
        """Return whether this is one of these repositories, such as `nvidia/cuda`, on any registry or mirror."""
        return any(f"/{self.repository}".endswith(f"/{path}") for path in paths)

    @property
    def official_name(self) -> str | None:
        """Return the name of one of Docker's official images, such as `python`, or None for an owner's image."""
        *folders, name = self.repository.split("/")
        is_official = (
            not folders or folders[-1] in _OFFICIAL_FOLDERS or bool(re.search(r"[.:]|^localhost$", folders[-1]))
        )
        return name if is_official else None


class ImagePackage(Stored):
    """A Python distribution that an image has installed."""

    name: str
    version: str  # empty, or with a wildcard, for the release that was current when the image was built
    requires: tuple[str, ...] = ()
    build: Build | None = None  # for a framework with CUDA that no package index has
    is_cpu_build: bool = False
    numpy_1_only: bool = False
    is_from_index: bool = False  # a package index has the same files, or a build of the same release


class ImagePython(Stored):
    """One Python installation or environment in an image."""

    prefix: str
    version: str | None
    is_conda: bool = False
    is_virtual: bool = False
    packages: tuple[ImagePackage, ...] = ()
    conda_packages: dict[str, str] = Field(default_factory=dict)  # name -> version


class BaseImage(Stored):
    """What a Dockerfile's FROM line provides."""

    reference: str
    source: Literal["files", "vendor", "unknown"]
    vendor: str = ""  # who states what the tag holds
    architecture: str | None = None  # as Docker names it
    variables: dict[str, str] = Field(default_factory=lambda: {"PATH": DEFAULT_PATH})
    variable_names: tuple[str, ...] | None = None  # all that it sets, if that is known; `variables` has only some
    workdir: str = "/"
    distribution_python: str | None = None  # the version that the distribution's python3 package has
    pythons: tuple[ImagePython, ...] = ()
    links: dict[str, str] = Field(default_factory=dict)  # from programs such as /usr/bin/pip3 towards a Python
    conda_root: str | None = None
    conda_channel: str = "defaults"  # where its conda looks if no channel is named
    libraries: dict[str, str] = Field(default_factory=dict)  # CUDA's: path -> version, or "" if that is unknown
    library_folders: tuple[str, ...] = ()  # those that the dynamic linker searches by default
    compat_cuda: str | None = None  # the CUDA version of NVIDIA's forward-compatibility driver, if it has that
    compilers: Compilers = Compilers()  # `has_python_h` is about the distribution's Python
    distribution_gcc: str = ""  # the version that the distribution's gcc package has, if that is known
    summary: str = ""  # such as "CUDA 12.4.1 and cuDNN 9.1.0"
    next_step: str = ""  # how to get an unknown image checked, if pulling it would not help
