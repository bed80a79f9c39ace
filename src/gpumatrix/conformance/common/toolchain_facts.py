"""Types for the facts about compilers, and about the packages that need them.

The probe measures these facts, and a prediction reads them from packages. In both cases a key that is left out means
"unknown", and a tool whose value is None is known to be absent.
"""

from __future__ import annotations

import sys

# Imported from typing where possible, because linters understand Literal only from there.
if sys.version_info < (3, 8):
    from .compat import Literal, TypedDict
else:
    from typing import Literal, TypedDict

Family = Literal["gcc", "clang", "msvc"]
Origin = Literal["wheel", "conda", "system"]
# What chooses the tools of a build. `toolchain/builders.py` has the order in which each one searches.
# torch: torch.utils.cpp_extension. cuda-home: a package's own code that follows CUDA_HOME. path: one that runs the
# nvcc on PATH. setuptools: a plain C or C++ extension. XLA runs no compiler but ptxas, which `xla_tools` describes.
Builder = Literal["torch", "triton", "cupy", "cmake", "setuptools", "cuda-home", "path"]
ToolName = Literal["nvcc", "c++", "cc", "Python.h", "ninja"]
Searcher = Literal["nvcc", "c++", "linker", "nvrtc"]  # a tool that has a search path


class VersionRange(TypedDict):
    """The versions from `minimum` up to, but not including, `below`. None is no limit. MSVC's are those of cl.exe."""

    minimum: str | None
    below: str | None


class _Program(TypedDict, total=False):
    path: str  # left out in a prediction
    origin: Origin
    owner: str  # the wheel or conda package that installed it, if it is in the environment
    chosen_by: str  # the variable that names it, or `PATH`, `sysconfig`, or `default` for a usual folder
    error: str  # why it cannot be used: a variable names a file that is not there, or it does not start


class Compiler(_Program, total=False):
    """A C or C++ compiler for the CPU. Its family and version are unknown if it has an `error`."""

    family: Family
    version: str  # as in 13.3.0, or 19.38.33130 for MSVC
    glibc: str  # the version of the C library's headers that it compiles against
    compiles_cxx: bool  # False for a gcc that was installed without g++


class Nvcc(_Program, total=False):
    """A CUDA compiler, with the toolkit around it."""

    root: str  # the value that CUDA_HOME needs to choose it
    version: str  # as in 12.4.131
    architectures: list[str]  # as in `sm_86` and `sm_90a`, without the prefix, oldest first
    standards: list[int]  # the C++ standards that it accepts, such as 17
    hosts: dict[Family, VersionRange]  # the compilers that its crt/host_config.h accepts
    glibc_below: str | None  # the first glibc whose <math.h> conflicts with its crt/math_functions.h
    files: dict[str, str]  # the folder of each of `limits.HEADERS` and `limits.LIBRARIES` that it has


class MissingFile(TypedDict):
    """One of `limits.HEADERS` or `limits.LIBRARIES` that is not on a tool's search path. A build may not need it."""

    name: str
    tool: Searcher
    # The same file for the same major version of CUDA, in a folder that is not searched. For libcudart.so, which
    # NVIDIA's wheels lack, this may be libcudart.so.13.
    copy: str | None


class Tools(TypedDict, total=False):
    """The tools that one builder would choose."""

    nvcc: Nvcc | None
    host: Compiler | None  # the compiler that nvcc runs, which need not be `cxx`
    cxx: Compiler | None
    cc: Compiler | None
    missing_files: list[MissingFile]


class _TorchDefects(TypedDict, total=False):
    has_old_pybind11: bool  # its cast.h has a call that nvcc before 12.2 rewrites wrongly for gcc 12 and later
    minimum_standard: int  # the oldest C++ standard that its headers accept
    setuptools_below: str  # the first setuptools with which it cannot be imported


class TorchRules(_TorchDefects):
    """What one release of torch.utils.cpp_extension demands of the tools."""

    cuda: str | None  # the CUDA release that torch was built with; None for a CPU build
    # The next three are checked only by a setup.py's BuildExtension, and not by `load` at run time.
    other_major: Literal["refuses", "accepts"]  # an nvcc of another major version
    other_minor: Literal["refuses", "warns", "accepts"]
    bounds: dict[Family, dict[str, VersionRange]]  # of the C++ compiler on Linux, by nvcc's release, such as 11.7
    minimum: dict[Family, str]  # the oldest compilers that its headers accept
    standard: int  # the C++ standard that it compiles with
    architectures: list[str]  # that TORCH_CUDA_ARCH_LIST may hold, written as nvcc's are: `86` for 8.6
    named_architectures: dict[str, str]  # as in {"Ampere": "8.0;8.6+PTX"}, in the order in which torch replaces them


class Toolchain(TypedDict, total=False):
    """The compilers and other build tools that an environment can reach."""

    builders: dict[Builder, Tools]
    toolkits: list[Nvcc]  # every nvcc that was found, whether or not a builder would choose it
    compilers: list[Compiler]  # every C++ compiler that was found
    python_h: str | None  # the file's path
    ninja: str | None  # the program's path
    torch: TorchRules | None  # None without torch
    variables: dict[str, str]  # those of `builders.VARIABLES` that are set
    memory: int  # in bytes, within the container's limit
    cores: int


class _OptionalCompilation(TypedDict, total=False):
    requirement: str  # what to give the installer, for a package that is not installed yet
    switch: str  # the setting that forces the compilation, such as FORCE_CUDA=1
    version: str  # of a package that is not installed yet
    toolchain: Toolchain  # replaces the environment's, if it is built elsewhere, as in one RUN of a Dockerfile
    is_too_early: bool  # the installer builds it before it installs the frameworks that the build imports
    imports: list[str]  # the frameworks that the build imports
    build_requires: list[str]
    is_isolated: bool  # the installer would hide the environment's packages from the build
    architectures: list[str]  # those that it always builds for, written as nvcc's are
    has_ptx: bool  # it also keeps PTX of those, which later GPUs can run
    architecture_variable: str  # the variable that chooses others, such as TORCH_CUDA_ARCH_LIST
    asks_gpu: bool  # without that variable it builds for the GPUs that it sees, and fails if there are none
    files: list[str]  # those of `limits.HEADERS` and `limits.LIBRARIES` that it needs
    cxx_files: list[str]  # those of `files` that its C++ sources include, which nvcc does not compile
    minimum_cuda: str
    standard: int  # the C++ standard that its own flags ask for
    refusal: str  # the error with which its own script would stop, given this nvcc, this torch and the GPU's presence
    checks_cuda_major: bool  # at run time, it refuses an nvcc of another major version than torch's
    interchangeable_cuda: list[str]  # it also refuses another minor version, unless both versions are among these
    downloads_wheel: bool  # it first tries to download a prebuilt wheel
    prebuilt: list[str]  # packages that hold its kernels ready-made, so that it need not compile them


class Compilation(_OptionalCompilation):
    """What a package compiles on the user's machine, and with which tools."""

    when: Literal["install", "import", "use"]
    # always. if-gpu: on a machine with a GPU. if-found: if it finds nvcc, and otherwise it silently does without CUDA.
    # optional: only for some features, or when the user asks for it.
    need: Literal["always", "if-gpu", "if-found", "optional"]
    builder: Builder
    tools: list[ToolName]
    evidence: str  # the file that shows it, as in `setup.py:12` or `deepspeed/ops/op_builder/builder.py:51`
