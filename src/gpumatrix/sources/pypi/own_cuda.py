"""Finds out where a framework release gets its CUDA and cuDNN, and which versions those are."""

from functools import cache
from typing import NamedTuple

from gpumatrix.frameworks import FRAMEWORKS, CudaSource, cuda_source
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.result import Build
from gpumatrix.model.versions import minor_release
from gpumatrix.sources.pypi.locked_files import best_file, locked_wheel
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.wheels.reader import WheelReader


class OwnCuda(NamedTuple):
    """The source of a release's CUDA libraries. The versions are set only if the source is `bundled` or `system`."""

    source: CudaSource
    cuda: str | None = None  # such as 11.2
    cudnn: str | None = None


def own_cuda(resolver: Resolver, name: str, release: str) -> OwnCuda:
    """Return where an exact release of the framework `name` gets CUDA. Only an old release's wheel has to be read."""
    framework = FRAMEWORKS[name]
    package = framework.wheel_name(release)
    if not (framework.is_old(release) and framework.is_described_by(package)):
        return OwnCuda("wheels")
    source, build = read_cuda(best_file(resolver.locate({package: release})))
    if source == "wheels" or not build:
        return OwnCuda(source)
    return OwnCuda(source, build.cuda and minor_release(build.cuda), build.cudnn_compiled)


def system_cuda(resolver: Resolver, name: str, release: str) -> OwnCuda | None:
    """Return the CUDA that a release needs from the system, or None if it needs none."""
    if FRAMEWORKS[name].links_its_pins:
        return None
    own = own_cuda(resolver, name, release)
    return own if own.source == "system" else None


@cache
def read_cuda(wheel: Distribution) -> tuple[CudaSource, Build | None]:
    """Read where the framework in a wheel gets CUDA, and how it was built."""
    contents = WheelReader().facts(locked_wheel(wheel), lambda _: wheel.address or "").contents
    return cuda_source(contents), contents.framework.build if contents.framework else None
