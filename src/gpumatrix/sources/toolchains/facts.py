"""Gives the facts that the probe would measure, for an nvcc or a gcc that is known only by its version."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpumatrix.conformance.common.names import numbers
from gpumatrix.conformance.common.toolchain_facts import Compiler, Nvcc
from gpumatrix.digests import digest_of
from gpumatrix.errors import InputError
from gpumatrix.model.conda import CondaPackage
from gpumatrix.model.declared import DeclaredConda
from gpumatrix.model.row import DEFAULT_PYTHON, Indexes
from gpumatrix.model.versions import has_prefix, minor_release
from gpumatrix.nvidia import hardware
from gpumatrix.nvidia.compilers import NVCC_ON_PYPI, NvccRelease, nvcc_release, nvcc_releases
from gpumatrix.sources.conda.solver import CondaSolver
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.toolchains.packages import nvcc_wheel, read_release
from gpumatrix.system.cache import WHEEL_FACTS
from gpumatrix.system.code_version import code_version
from gpumatrix.system.value_cache import ValueCache

# Each list starts with the package that holds the program. The others depend on it, and stand for it where only the
# requested packages are known.
_CONDA_NVCC = ("cuda-nvcc-tools", "cuda-nvcc-impl", "cuda-nvcc", "cuda-compiler", "cuda-toolkit", "cuda")
_CONDA_GCC = ("gxx_impl", "gxx")
_SUBDIR_SUFFIX = re.compile(r"_(linux-64|linux-aarch64|win-64)$")


class ToolVersions(NamedTuple):
    """The compilers that some packages install. None is absent, and an empty version is unknown."""

    nvcc: str | None
    gcc: str | None


def find_nvcc(version: str, resolver: Resolver | None = None, *, where: str | None = None) -> NvccRelease:
    """Return the release of nvcc that a version belongs to. Raise InputError, naming `where`, if there is none.

    Only a release that is newer than gpumatrix's own data is looked up, on the index of `resolver`.
    """
    if release := nvcc_release(version) or _stated_release(version):
        return release
    known = sorted({*hardware.cuda_releases(), *(release.minor for release in nvcc_releases())}, key=numbers)
    if numbers(minor_release(version)) > numbers(nvcc_releases()[-1].minor):
        release = _newer_release(minor_release(version), resolver or Resolver(DEFAULT_PYTHON, Indexes()))
    if not release:
        older = [minor for minor in known if numbers(minor) < numbers(version)]
        nearest = [*older[-1:], *known[len(older) :][:1]]
        raise InputError(
            f"there is no nvcc {version}",
            f"Did you mean {' or '.join(nearest)}? `nvcc --version` prints the version after the word `release`.",
            where=where,
        )
    return release


def nvcc_facts(version: str, resolver: Resolver | None = None, *, where: str | None = None) -> Nvcc:
    """Return the limits of an nvcc, as `find_nvcc` finds them. Its version is at least as exact as the one given."""
    release = find_nvcc(version, resolver, where=where)
    return {**release.facts, "version": max(version, release.minor, key=lambda text: len(numbers(text)))}


def gcc_facts(version: str, glibc: str | None = None) -> Compiler:
    compiler: Compiler = {"family": "gcc", "version": version, "compiles_cxx": True}
    return {**compiler, "glibc": glibc} if glibc else compiler


def conda_tools(packages: Iterable[CondaPackage | DeclaredConda]) -> ToolVersions:
    """Return the versions of nvcc and g++ in a conda environment."""
    versions = {_SUBDIR_SUFFIX.sub("", package.name): package.version for package in packages}
    nvcc, gcc = (
        max((versions[name] for name in names if name in versions), key=bool, default=None)
        for names in (_CONDA_NVCC, _CONDA_GCC)
    )
    return ToolVersions(nvcc, gcc)


def wheel_tools(pins: Mapping[str, str]) -> ToolVersions:
    """Return the version of nvcc among some wheels, given their versions by name. No wheel provides gcc."""
    version = pins.get(NVCC_ON_PYPI)
    return ToolVersions(version and ".".join(map(str, numbers(version)[:3])), None)


def _stated_release(version: str) -> NvccRelease | None:
    """Describe a release that is too old to have a package with its limits. Which compilers it accepts is unknown."""
    oldest_read = numbers(nvcc_releases()[0].minor)
    older = (minor for minor in hardware.cuda_releases() if numbers(minor) < oldest_read)
    minor = max((minor for minor in older if has_prefix(minor, minor_release(version))), key=numbers, default=None)
    if not minor:
        return None
    limits = {"architectures": list(hardware.compiler_targets(minor)), "standards": hardware.nvcc_standards(minor)}
    stated = {key: value for key, value in limits.items() if value}
    return NvccRelease(limits={"version": minor, **stated}, stated=tuple(stated))


def _newer_release(version: str, resolver: Resolver) -> NvccRelease | None:
    """Read a release from its packages, or from the cache if that was done before."""
    cache, key = ValueCache(f"{WHEEL_FACTS}/nvcc", NvccRelease), digest_of(version, code_version())
    if release := cache.get(key):
        return release
    newest = resolver.version_of(f"{nvcc_wheel(version)}=={version}.*")
    if release := read_release(minor_release(newest), resolver, CondaSolver()) if newest else None:
        cache.put(key, release)
    return release
