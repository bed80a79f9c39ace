"""Describes what installing a package from source would compile, and the conditions on which that depends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpumatrix.conformance.common.toolchain_facts import Compilation
from gpumatrix.model.platforms import Python
from gpumatrix.model.row import DEFAULT_PYTHON


@dataclass(frozen=True)
class BuildConditions:
    """What a build script would find when it runs. The defaults are a machine on which everything is present."""

    python: Python = field(default_factory=lambda: Python(DEFAULT_PYTHON))
    nvcc: str | None = "12.8"  # its release, or None if there is none
    has_gpu: bool = True
    has_torch: bool = True
    torch: str | None = None  # its version, if that is known
    torch_cuda: str | None = None  # None for a CPU build, if `torch` is known
    variables: Mapping[str, str] = field(default_factory=dict)
    arguments: Sequence[str] = ()  # the installer's --config-settings and --global-option


@dataclass(frozen=True)
class BuildPlan:
    """What a source tree would build under some conditions, as far as that can be told without running it."""

    compilation: Compilation | None = None  # None if it compiles nothing, and does not import a framework to build
    build_requires: Sequence[str] = ()  # those of [build-system], and `setup_requires`
    undeclared_imports: Sequence[str] = ()  # other packages' modules that setup.py imports, such as torch or numpy
    cuda_switch: str = (
        ""  # if it builds no CUDA code: the setting with which it would, such as CMAKE_ARGS=-DUSE_CUDA=ON
    )
    doubt: str = ""  # why it may build GPU code that `compilation` does not describe

    @property
    def has_cuda(self) -> bool:
        return bool(self.compilation and "nvcc" in self.compilation["tools"])
