"""Tells which packages provide a version of nvcc or gcc, and what the known releases of nvcc accept.

`nox -s atlas -- compilers` writes compilers.json from the files in NVIDIA's and conda-forge's packages.
"""

from functools import cache
from pathlib import Path
from typing import Any, cast

from gpumatrix.conformance.common.names import numbers
from gpumatrix.conformance.common.toolchain_facts import Nvcc
from gpumatrix.model.conda import SUBDIRS
from gpumatrix.model.platforms import LINUX, ROW_GLIBC, Platform
from gpumatrix.model.stored import Stored
from gpumatrix.model.versions import has_prefix, minor_release

SHIPPED_FILE = Path(__file__).with_suffix(".json")
NVCC_ON_CONDA, GCC_ON_CONDA = "cuda-nvcc-impl", "gxx"  # neither needs its environment to be activated
NVCC_ON_PYPI = "nvidia-cuda-nvcc"
# An older copy of pybind11 compiles only with an nvcc of at least this release, or a gcc of at most this one.
# This was measured with nvcc 12.1 and 12.2, and with gcc 11 and 12. No file of either tool shows it.
OLD_PYBIND11_NVCC, OLD_PYBIND11_GCC = "12.2", 11
_FIRST_ON_CONDA, _FIRST_ON_PYPI = 12, 13  # major versions of CUDA
_LAST_TOOLKIT_UPDATE = 9  # 12.4.1 is an update of the toolkit, and 12.4.131 is the nvcc in it


class NvccRelease(Stored):
    """A minor release of nvcc, with the limits of its newest patch on Linux on x86-64."""

    limits: dict[str, Any]
    packages: dict[str, str] = {}  # noqa: RUF012 - the SHA-256 of each package that was read, by its file name
    stated: tuple[str, ...] = ()  # the keys of `facts` that come from NVIDIA's documentation, and not from a package

    @property
    def facts(self) -> Nvcc:
        return cast("Nvcc", dict(self.limits))

    @property
    def minor(self) -> str:
        return minor_release(self.facts["version"])


class KnownCompilers(Stored):
    nvcc: tuple[NvccRelease, ...]
    gcc: tuple[str, ...]


@cache
def _shipped() -> KnownCompilers:
    return KnownCompilers.model_validate_json(SHIPPED_FILE.read_bytes())


def nvcc_releases() -> list[NvccRelease]:
    """Return the releases of nvcc whose limits ship with gpumatrix, oldest first."""
    return list(_shipped().nvcc)


def nvcc_release(version: str) -> NvccRelease | None:
    """Return the shipped release that a version such as 12.4 or 12.4.131 belongs to. 12 stands for the newest 12.x."""
    wanted = minor_release(version)
    return next((release for release in reversed(_shipped().nvcc) if has_prefix(release.minor, wanted)), None)


def gcc_releases() -> list[str]:
    """Return the newest version of each major release of gcc on conda-forge, oldest first."""
    return list(_shipped().gcc)


def is_on_conda_forge(nvcc: str) -> bool:
    return numbers(nvcc)[0] >= _FIRST_ON_CONDA


def is_on_pypi(nvcc: str) -> bool:
    """Return whether NVIDIA's wheels of this release hold nvcc. Earlier ones have only ptxas and the headers."""
    return numbers(nvcc)[0] >= _FIRST_ON_PYPI


def conda_specs(nvcc: str | None, gcc: str | None, platform: Platform = LINUX) -> list[str]:
    """Return the conda-forge match specs that put these compilers in an environment's `bin` folder.

    On Windows nvcc works only with MSVC, which no package provides, so `gcc` is ignored there.
    """
    specs = [f"{NVCC_ON_CONDA}={_package_version(nvcc)}"] if nvcc else []
    if gcc and not platform.is_windows:
        # With a newer sysroot, what is built would not load everywhere that the frameworks' wheels do.
        specs += [f"{GCC_ON_CONDA}={gcc}", f"sysroot_{SUBDIRS[platform]}=2.{ROW_GLIBC}"]
    return specs


def pypi_requirements(nvcc: str) -> list[str]:
    """Return the requirements that provide this nvcc with its headers, or an empty list if no wheel has it."""
    if not is_on_pypi(nvcc):
        return []
    # nvcc's wheel does not pin its other parts, and it cannot assemble the output of a newer NVVM.
    parts = [f"{name}=={_package_version(nvcc)}.*" for name in (NVCC_ON_PYPI, "nvidia-nvvm", "nvidia-cuda-crt")]
    # CCCL refuses runtime headers of another minor release than nvcc's. Its own versions stop following at 13.3.
    cuda_major, *rest = numbers(nvcc)
    below = f"{cuda_major}.{rest[0] + 1}" if rest else cuda_major + 1
    return [*parts, f"nvidia-cuda-runtime=={minor_release(nvcc)}.*", f"nvidia-cuda-cccl>={cuda_major},<{below}"]


def _package_version(nvcc: str) -> str:
    """Return the prefix that selects nvcc's own packages, given the version of nvcc or of the whole toolkit."""
    parts = numbers(nvcc)
    return nvcc if len(parts) > 2 and parts[2] > _LAST_TOOLKIT_UPDATE else minor_release(nvcc)
