"""Decides whether a matrix row's CUDA and cuDNN come from NVIDIA's wheels or from conda-forge."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpumatrix.conformance.common.names import spec_name
from gpumatrix.frameworks import FRAMEWORKS, WITH_BUILDS, requirement_for
from gpumatrix.frameworks.nvidia import library_version
from gpumatrix.model.row import Row
from gpumatrix.model.versions import has_prefix, major, may_be_same, minor_release
from gpumatrix.sources.pypi.nvidia import check_recent_releases_exist, cudnn_wheel, other_cuda_of
from gpumatrix.sources.pypi.own_cuda import OwnCuda, own_cuda, system_cuda
from gpumatrix.sources.pypi.pins import find_frameworks
from gpumatrix.sources.pypi.releases import Conflict
from gpumatrix.sources.pypi.uv import Pins, Resolver

# The conda packages that bring a CUDA runtime.
_CONDA_TOOLKITS = frozenset(("cudatoolkit", "cuda", "cuda-toolkit", "cuda-runtime", "cuda-libraries", "cuda-cudart"))


@dataclass(frozen=True)
class CudaChoice:
    """The CUDA and cuDNN that conda must provide to a row, and the row that is left for wheels."""

    wheel_row: Row
    selects_build: str | None  # the CUDA that chooses torch's build, if any
    cuda: str | None = None
    cudnn: str | None = None  # if the row names no cuDNN, a later minor release will do
    # Whether NVIDIA's wheels of each are left out. They stay if conda's copy is only for another framework.
    replaces_toolkit: bool = False
    replaces_cudnn: bool = False


def choose_cuda(resolver: Resolver, row: Row) -> CudaChoice:
    """Choose where each library comes from: a wheel if NVIDIA has one, and otherwise conda-forge.

    A framework that uses the system's CUDA gets the versions that it was built for, unless the row names others.
    """
    frameworks = {name: version for name, version in row.frameworks.items() if name not in row.conda_frameworks}
    build = row.torch_build if WITH_BUILDS in frameworks else None
    wheel_row = replace(row, frameworks=frameworks, torch_build=build)
    releases = find_frameworks(resolver, replace(wheel_row, cuda=None, torch_build=None))[1]
    need = next(filter(None, (system_cuda(resolver, name, release) for name, release in releases.items())), None)
    if not (row.cuda or row.cudnn or row.conda or need):
        return CudaChoice(wheel_row, None)
    own = {name: own_cuda(resolver, name, release) for name, release in releases.items()}
    named = set(map(spec_name, row.conda))
    has_own_toolkit = bool(named & _CONDA_TOOLKITS)
    if not (row.conda_frameworks or has_own_toolkit) and all(_is_self_contained(row, *item) for item in own.items()):
        check_recent_releases_exist(resolver, row, None)
        _require_bundled_cudnn(row, releases, own)
        is_bundled = all(found.source == "bundled" for found in own.values())
        return CudaChoice(replace(wheel_row, cudnn=None) if is_bundled else wheel_row, row.cuda)

    # Beside another framework, the row's CUDA is for that one, and a torch with CUDA linked in stays as published.
    selects_build = None if WITH_BUILDS in own and own[WITH_BUILDS].source == "bundled" else row.cuda
    # A base image of the user's choice may hold the CUDA that they want to test.
    default = need if need and (row.cuda or not row.base_image) else OwnCuda("none")
    cuda = row.cuda or (None if has_own_toolkit else default.cuda)
    cudnn = row.cudnn or (None if "cudnn" in named else default.cudnn)
    if row.conda_frameworks or has_own_toolkit:
        return _from_conda(wheel_row, own, selects_build, cuda, cudnn)
    if not (cuda or cudnn):
        return CudaChoice(wheel_row, selects_build)

    runtimes = _pinned_runtimes(resolver, row, releases, own)
    if not (wanted := cuda or next(iter(runtimes), None)):
        return CudaChoice(wheel_row, selects_build)
    has_cuda_wheels = not need if not row.cuda else _has_cuda_wheels(resolver, row.cuda, [] if need else runtimes)
    # An open choice of cuDNN is left to conda when the toolkit comes from there, since conda knows which builds fit.
    wheel = cudnn_wheel(resolver, cudnn, major(wanted)) if cudnn and (row.cudnn or has_cuda_wheels) else None
    if has_cuda_wheels and (not cudnn or wheel or (not need and other_cuda_of(resolver, cudnn, major(wanted)))):
        return CudaChoice(replace(wheel_row, cudnn=cudnn), selects_build)
    if wheel:
        return _from_conda(replace(wheel_row, overrides=(*row.overrides, wheel)), own, selects_build, wanted, None)
    # conda's cuDNN depends on conda's toolkit, so both come from there.
    return _from_conda(wheel_row, own, selects_build, wanted, cudnn)


def _from_conda(
    row: Row, own: Mapping[str, OwnCuda], selects_build: str | None, cuda: str | None, cudnn: str | None
) -> CudaChoice:
    pins_wheels = any(found.source == "wheels" for found in own.values())
    # The major version still decides JAX's plug-in, and the libraries beyond the toolkit, such as NCCL.
    keeps_major = row.cuda and pins_wheels and int(major(row.cuda)) >= 11
    wheel_row = replace(row, cuda=major(row.cuda or "") if keeps_major else None, cudnn=None)
    replaces_toolkit = bool(row.cuda) or not pins_wheels
    return CudaChoice(wheel_row, selects_build, cuda, cudnn, replaces_toolkit, bool(row.cudnn and cudnn))


def _is_self_contained(row: Row, name: str, own: OwnCuda) -> bool:
    """Return whether a framework loads no CUDA but its own, so that a row's `cuda` can only choose its build."""
    has_own_dlls = row.platform.is_windows and FRAMEWORKS[name].bundles_cuda_dlls
    return has_own_dlls or own.source in ("bundled", "none")


def _require_bundled_cudnn(row: Row, releases: Pins, own: Mapping[str, OwnCuda]) -> None:
    """Raise Conflict if the row names a cuDNN other than the one that is linked into its framework."""
    for name, found in own.items():
        is_default_build = not row.cuda or has_prefix(found.cuda, minor_release(row.cuda))
        if found.source != "bundled" or not (row.cudnn and found.cudnn and is_default_build):
            continue
        if not may_be_same(found.cudnn, row.cudnn):
            raise Conflict(
                f"{name} {releases[name]} has cuDNN {found.cudnn} linked in, so it cannot use cuDNN {row.cudnn}",
                fix="cudnn: none",
                is_release_missing=False,
            )


def _pinned_runtimes(resolver: Resolver, row: Row, releases: Pins, own: Mapping[str, OwnCuda]) -> list[str]:
    """List the CUDA releases whose wheels the row's frameworks install by themselves."""
    asked = (
        FRAMEWORKS[name].requirement(release, platform=row.platform)
        for name, release in releases.items()
        if own[name].source == "wheels"
    )
    solved = (resolver.solve([text], overrides=row.overrides) for text in asked if resolver.resolves(text))
    return [minor_release(runtime) for pins in solved if (runtime := library_version(pins, "cuda-runtime"))]


def _has_cuda_wheels(resolver: Resolver, cuda: str, runtimes: list[str]) -> bool:
    """Return whether NVIDIA's cuda-toolkit package lists the wheels of a CUDA release, or a framework pins them."""
    is_pinned = any(has_prefix(runtime, minor_release(cuda)) for runtime in runtimes)
    return is_pinned or bool(resolver.version_of(requirement_for("cuda-toolkit", cuda)))
