"""Describes what installing a package from source would compile, and the conditions on which that depends."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpumatrix.conformance.common.toolchain_facts import Compilation
from gpumatrix.model.platforms import Python
from gpumatrix.model.row import DEFAULT_PYTHON

ABSENT = "none"  # in place of a compiler's version
EVERY_PACKAGE = ":all:"
MATCHES_ENVIRONMENT = " (as installed)"  # after a build requirement that uv pins to the environment's release
_STEERS = re.compile(
    r"CUDA|NVCC|(^|_)(GPUS?|BUILD|CMAKE|ARCH(S|ITECTURES)?|CAPABILIT(Y|IES)|FORCE|JOBS|EXT|OPS)(_|$)|FLAGS$"
    r"|^(CC|CXX|CPATH|LIBRARY_PATH)$"
)
_SWITCH_VALUES = ("0", "1", "true", "false", "on", "off")
_PRIVATE = re.compile(r"TOKEN|KEY|SECRET|PASS|PWD|CRED|AUTH|URL|^(PIP|UV)_")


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


@dataclass(frozen=True)
class Compilers:
    """The versions of the compilers on a machine or in an image.

    None is not known, `ABSENT` is not there, and an empty version is there but not known.
    """

    nvcc: str | None = None
    gcc: str | None = None
    has_cxx: bool = True  # False if gcc was installed without g++
    has_python_h: bool | None = None


@dataclass(frozen=True)
class BuildSettings:
    """How an installer would run builds. The mappings are by package, and `EVERY_PACKAGE` stands for all of them."""

    unisolated: frozenset[str] = frozenset()  # the packages whose builds see the environment
    requirements: Mapping[str, Sequence[str]] = field(default_factory=dict)  # added to isolated builds
    variables: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    arguments: Mapping[str, Sequence[str]] = field(default_factory=dict)  # config settings, as in `--build-option=-j4`
    compilers: Compilers | None = None  # those of the image at that point of a Dockerfile

    def is_isolated(self, package: str) -> bool:
        return self.unisolated.isdisjoint({package, EVERY_PACKAGE})

    def variables_for(self, package: str) -> dict[str, str]:
        return {**self.variables.get(EVERY_PACKAGE, {}), **self.variables.get(package, {})}

    def arguments_for(self, package: str) -> list[str]:
        return [*self.arguments.get(EVERY_PACKAGE, ()), *self.arguments.get(package, ())]


def build_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables that may steer a build. Others may be secrets, and no script is shown them."""
    return {
        name: value
        for name, value in variables.items()
        if (_STEERS.search(name) or value.lower() in _SWITCH_VALUES) and not _PRIVATE.search(name)
    }
