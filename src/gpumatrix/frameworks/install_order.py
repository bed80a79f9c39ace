"""Sorts a lock file's packages into groups, so that the container images of different matrix rows share layers.

Two images share a layer only if they also share all the layers under it. So the packages that vary least between
rows come first, followed by each framework's. conda's packages go under all the wheels.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import groupby

from gpumatrix.conformance.common.names import conda_family, wheel_family
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.frameworks.nvidia import TOOLKIT_LIBRARIES
from gpumatrix.model.conda import CondaPackage
from gpumatrix.model.lock import Package, Wheel

_LARGE = 10_000_000
# Measured on torch and TensorFlow rows, which unpack to between 1.7 and 2.1 times their download.
_UNPACKED_PER_PACKED = 2.0
# conda's CUDA libraries unpack to between 1.7 and 2.6 times their download, and its frameworks to between 2.5 and 6.
_UNPACKED_PER_PACKED_CONDA = 3.0


def grouped(wheels: Sequence[Wheel]) -> list[tuple[Wheel, ...]]:
    """Group the wheels into image layers, in install order. If two wheels install one path, the later wheel wins."""
    ordered = sorted(wheels, key=lambda wheel: (_rank(wheel), wheel.name))
    return [tuple(group) for _, group in groupby(ordered, _rank)]


def grouped_conda(packages: Sequence[CondaPackage]) -> list[tuple[CondaPackage, ...]]:
    """Group conda packages into image layers. The last holds Python, and all that can be installed only with it."""
    ordered = sorted(packages, key=lambda package: (_conda_rank(package), package.name))
    return [tuple(group) for _, group in groupby(ordered, _conda_rank)]


def estimated_size(packages: Sequence[Package]) -> int:
    """Estimate how many bytes these packages take once installed."""
    wheels = sum(package.size for package in packages if isinstance(package, Wheel))
    conda = sum(package.size for package in packages) - wheels
    return round(wheels * _UNPACKED_PER_PACKED + conda * _UNPACKED_PER_PACKED_CONDA)


def _conda_rank(package: CondaPackage) -> int:
    # A noarch package's files go into the site-packages of whichever Python is installed with it.
    if package.name == "python" or package.subdir == "noarch" or package.size < _LARGE:
        return 4
    if family := conda_family(package.name):
        return 1 if family in ("cudnn", "cusparselt", "nccl") else 0
    is_framework = any(name in package.name for name in FRAMEWORKS)  # as in pytorch, libtorch and jaxlib
    return 3 if is_framework else 2


def _rank(wheel: Wheel) -> int:
    family = wheel_family(wheel.name)
    if family in TOOLKIT_LIBRARIES:
        return 0
    if family in ("cudnn", "cusparselt"):
        return 1
    for rank, (name, framework) in enumerate(FRAMEWORKS.items(), 2):
        if any(fnmatchcase(wheel.name, pattern) for pattern in (name, f"{name}-gpu", *framework.large_wheels)):
            return rank
    return 2 + len(FRAMEWORKS) + (wheel.size < _LARGE)
