"""Lists the releases of nvcc and gcc that can be installed."""

from datetime import date
from typing import Literal

from gpumatrix.conformance.common.names import numbers
from gpumatrix.model.conda import CONDA_FORGE
from gpumatrix.model.platforms import LINUX, Platform
from gpumatrix.nvidia.compilers import GCC_ON_CONDA, NVCC_ON_CONDA
from gpumatrix.sources.conda.solver import CondaSolver


def tool_releases(
    tool: Literal["nvcc", "gcc"],
    platform: Platform = LINUX,
    solver: CondaSolver | None = None,
    as_of: date | None = None,
) -> list[str]:
    """Return every version of a compiler that conda-forge has, such as 12.4.131 or 13.4.0, oldest first."""
    package = NVCC_ON_CONDA if tool == "nvcc" else GCC_ON_CONDA
    builds = (solver or CondaSolver()).builds(package, [CONDA_FORGE], platform, as_of)
    return sorted({build.version for build in builds}, key=numbers)
