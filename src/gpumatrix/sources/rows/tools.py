"""Chooses the compilers of a matrix row: those that it names, and those that its builds need."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

from gpumatrix.conformance.common.names import numbers
from gpumatrix.conformance.common.toolchain_facts import TorchRules
from gpumatrix.conformance.toolchain.limits import is_within
from gpumatrix.errors import InputError
from gpumatrix.frameworks import provided_by
from gpumatrix.frameworks.nvidia import library_version
from gpumatrix.frameworks.row_tools import WITH_GCC, WITH_NVCC
from gpumatrix.model.conda import CONDA_FORGE
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.result import ToolVersions
from gpumatrix.model.row import Row
from gpumatrix.model.versions import cuda_of_build, has_prefix, is_before, major, minor_release
from gpumatrix.nvidia import hardware
from gpumatrix.nvidia.compilers import (
    OLD_PYBIND11_GCC,
    OLD_PYBIND11_NVCC,
    conda_specs,
    gcc_releases,
    is_on_conda_forge,
    nvcc_release,
)
from gpumatrix.sources.conda.solver import CondaSolver
from gpumatrix.sources.pypi.own_cuda import own_cuda
from gpumatrix.sources.pypi.row_resolution import Resolution
from gpumatrix.sources.pypi.torch_rules import torch_rules_of
from gpumatrix.sources.rows.build_needs import BuildNeeds
from gpumatrix.sources.rows.run_time import needs_nvcc_at_run_time
from gpumatrix.sources.toolchains.facts import conda_tools
from gpumatrix.sources.toolchains.releases import tool_releases
from gpumatrix.sources.wheels.reader import WheelReader

# The newest gcc that only warns of the implicit declarations and pointer conversions that older C code is full of.
_USUAL_GCC = 13
# conda keeps the headers of these in separate packages, where NVIDIA's wheels include them.
_WITH_HEADERS = ("cuda-nvrtc", "libcublas", "libcufft", "libcurand", "libcusolver", "libcusparse")


def needed_tools(row: Row, files: Sequence[Distribution], builds: Mapping[str, BuildNeeds]) -> set[str]:
    """Return which of `nvcc` and `gcc` a row needs for its packages and for the user's project."""
    if row.project_has_cuda or any(build.has_cuda for build in builds.values()):
        return {"nvcc", "gcc"}
    # A base image of the user's choice may hold the nvcc that they want to test.
    if (row.tools or not row.base_image) and needs_nvcc_at_run_time(row, files):
        return {"nvcc", "gcc"}
    return {"gcc"} if any(build.compiles for build in builds.values()) else set()


def tool_specs(row: Row, found: Resolution, needed: Collection[str], solver: CondaSolver) -> list[str]:
    """Return the match specs of a row's compilers. `found` is the row resolved without them.

    `needed` has `nvcc` and `gcc` if the row's packages need them. Raise InputError for a release that does not exist.
    """
    if not (row.tools or needed):
        return []
    if row.tools and row.platform.is_windows:
        raise InputError(
            f"a row for Windows cannot have {' or '.join(row.tools)}, as nvcc works there only with MSVC",
            "Remove the key, or exclude Windows from the grid. `gpumatrix doctor` examines a Windows machine's tools.",
            where=row.where(next(iter(row.tools))),
        )
    as_of = found.resolver.as_of
    releases_of = partial(tool_releases, platform=row.platform, solver=solver, as_of=as_of)
    present = conda_tools(found.conda.packages)
    cuda = row.nvcc or (present.nvcc or _cuda_of(row, found) if "nvcc" in needed else None)
    nvcc = row.nvcc or (_nearest_nvcc(cuda, releases_of("nvcc")) if cuda and is_on_conda_forge(cuda) else None)
    specs = conda_specs(nvcc, row.gcc or present.gcc or gcc_for(nvcc or cuda), row.platform)
    if row.nvcc:
        _require_release("nvcc", specs[0].partition("=")[2], releases_of("nvcc"), row, as_of)
    if row.gcc:
        _require_release("gcc", row.gcc, releases_of("gcc"), row, as_of)
    libraries = [f"{package.name}-dev" for package in found.conda.packages if package.name in _WITH_HEADERS]
    return [*specs, *WITH_GCC, *((*WITH_NVCC, *libraries) if nvcc else ())]


def with_builders(row: Row, found: Resolution, needed: Collection[str]) -> Row:
    """Add the packages without which torch cannot use a row's nvcc at run time."""
    if not ((row.nvcc or "nvcc" in needed) and "torch" in found.versions):
        return row
    limits = () if row.as_locked else setuptools_for_torch(found)  # the project's own pin must stay
    return replace(row, packages=(*row.packages, "ninja", "setuptools", *limits))


def setuptools_for_torch(found: Resolution) -> list[str]:
    """Return the limit on setuptools without which the row's torch cannot build anything, if it has one."""
    rules = _torch_rules(found)
    return [f"setuptools<{rules['setuptools_below']}"] if rules and "setuptools_below" in rules else []


def accepted_architectures(row: Row, found: Resolution) -> tuple[str, ...]:
    """Return the architectures that a row's nvcc and torch both accept. Return none if its nvcc is unknown.

    Where conda has no nvcc, that of the base image is taken to be for the framework's CUDA.
    """
    nvcc = conda_tools(found.conda.packages).nvcc or _cuda_of(row, found)
    if not nvcc:
        return ()
    release, rules = nvcc_release(nvcc), _torch_rules(found)
    known = release.facts.get("architectures", ()) if release else hardware.compiler_targets(nvcc)
    return tuple(name for name in known if name.isdecimal() and (not rules or name in rules["architectures"]))


def _torch_rules(found: Resolution) -> TorchRules | None:
    version = found.versions.get("torch")
    return torch_rules_of(version, found.resolver, WheelReader()) if version else None


def installed_tools(found: Resolution) -> ToolVersions:
    nvcc, gcc = conda_tools(found.conda.packages)
    versions: ToolVersions = {"nvcc": nvcc or "", "gcc": gcc or ""}
    return {tool: version for tool, version in versions.items() if version}


def _cuda_of(row: Row, found: Resolution) -> str | None:
    """Return the release of CUDA that a row's frameworks run on, or None if they have none."""
    in_conda = {package.name: package.version for package in found.conda.packages}
    known = in_conda.get("cuda-version") or in_conda.get("cudatoolkit") or library_version(found.pins, "cuda-runtime")
    if known or row.torch_build == "cpu":
        return known
    if build := found.resolver.torch_build:
        return cuda_of_build(build)
    releases = ((provided_by(package), pin) for package, pin in found.pins.items())
    return next(filter(None, (own_cuda(found.resolver, name, pin).cuda for name, pin in releases if name)), row.cuda)


def _nearest_nvcc(cuda: str, releases: Sequence[str]) -> str | None:
    """Return this release of CUDA if conda-forge has its nvcc, or else the nearest of the same major version."""
    minors = [minor_release(release) for release in releases if major(release) == major(cuda)]
    # An older nvcc comes first, because its code needs nothing that the row's CUDA runtime lacks.
    older = [minor for minor in minors if numbers(minor) <= numbers(cuda)]
    return next(iter(older[-1:] or minors), None)


def gcc_for(nvcc: str | None) -> str:
    """Return the major version of gcc that is nearest to the usual one, among those that this nvcc accepts."""
    release = nvcc_release(nvcc) if nvcc else None
    accepted = release.facts.get("hosts", {}).get("gcc") if release else None
    fitting = [int(major(gcc)) for gcc in gcc_releases() if not accepted or is_within(gcc, accepted)]
    # Whatever the row's torch has, a package may bring an old pybind11 of its own.
    usual = OLD_PYBIND11_GCC if nvcc and is_before(nvcc, OLD_PYBIND11_NVCC) else _USUAL_GCC
    return str(min(fitting, key=lambda gcc: abs(gcc - usual), default=usual))


def _require_release(tool: str, version: str, releases: Sequence[str], row: Row, as_of: date | None) -> None:
    if any(has_prefix(release, version) for release in releases):
        return
    older = [release for release in releases if numbers(release) < numbers(version)]
    nearest = dict.fromkeys(map(minor_release, [*older[-1:], *releases[len(older) :][:1]]))
    advice = f"Did you mean {' or '.join(nearest)}?" if nearest else "Check conda's channel settings."
    if tool == "nvcc" and not is_on_conda_forge(version):
        advice = "It has none before CUDA 12. Remove the key, and name a `base_image` that has this nvcc."
    raise InputError(
        f"{CONDA_FORGE} has no {tool} {row.tools[tool]} for {row.platform.title}{f' as of {as_of}' if as_of else ''}",
        advice,
        where=row.where(tool),
    )
