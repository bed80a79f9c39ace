"""Tell where each builder looks for its compilers, in the order that its own source has."""

from __future__ import annotations

import re
from typing import Mapping, NamedTuple

from ..common.toolchain_facts import Builder, Tools


class Order(NamedTuple):
    """Where a builder looks. A word in capitals is a variable, which decides if it is set, even to something wrong."""

    nvcc: tuple[str, ...] = ()  # `default` is the folder in which NVIDIA's installer puts a toolkit
    ccbin: str | None = None  # the variable whose value it passes to nvcc as the host compiler
    cxx: tuple[str, ...] = ()  # `sysconfig` is the compiler that built Python
    cc: tuple[str, ...] = ()


_CUDA_HOME = ("CUDA_HOME", "CUDA_PATH", "PATH", "default")
ORDERS: dict[Builder, Order] = {
    # _find_cuda_home and get_cxx_compiler in torch/utils/cpp_extension.py
    "torch": Order(_CUDA_HOME, "CC", ("CXX", "c++"), ("CC", "sysconfig")),
    # triton/runtime/build.py. Triton brings its own ptxas.
    "triton": Order(cc=("CC", "gcc", "clang")),
    # _get_nvcc_path in cupy/_environment.py. CuPy runs nvcc only on request, and otherwise uses NVRTC.
    "cupy": Order(("NVCC", "CUDA_PATH", "PATH", "default")),
    # CMakeDetermineCUDACompiler.cmake, then FindCUDAToolkit.cmake, which many projects call first
    "cmake": Order(
        ("CUDACXX", "PATH", "CUDAToolkit_ROOT", "CUDA_PATH", "default"),
        "CUDAHOSTCXX",
        ("CXX", "c++", "g++", "clang++"),
        ("CC", "cc", "gcc", "clang"),
    ),
    "setuptools": Order(_CUDA_HOME, None, ("CXX", "sysconfig"), ("CC", "sysconfig")),
    "cuda-home": Order(_CUDA_HOME, None, ("CXX", "c++"), ("CC", "sysconfig")),
    "path": Order(("PATH",), None, ("CXX", "c++"), ("CC", "sysconfig")),
}
BUILDERS = tuple(ORDERS)
NAMES_PROGRAM = ("CUDACXX", "NVCC")  # the other variables for nvcc name a toolkit's folder
VARIABLES = (
    *("CUDA_HOME", "CUDA_PATH", "CUDA_INC_PATH", "CUDACXX", "CUDAToolkit_ROOT", "NVCC"),
    *("CC", "CXX", "CUDAHOSTCXX", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
    *("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS"),
    *("TORCH_CUDA_ARCH_LIST", "CUDAARCHS", "MAX_JOBS", "FORCE_CUDA", "TORCH_DONT_CHECK_COMPILER_ABI"),
)
_CCBIN = re.compile(r"""(?:^|\s)(?:-ccbin|--compiler-bindir)[=\s]+(?:"([^"]+)"|'([^']+)'|(\S+))""")


def for_every_builder(tools: Tools) -> dict[Builder, Tools]:
    """Return the builders' choices on a machine that has only these tools, such as one that `--nvcc` describes."""
    return {builder: tools.copy() for builder in BUILDERS}


def named_host(builder: Builder, variables: Mapping[str, str]) -> tuple[str, str] | None:
    """Return the variable that gives nvcc its host compiler under a builder, with the compiler or its folder.

    nvcc takes the last `-ccbin` among NVCC_PREPEND_FLAGS, the builder's arguments and NVCC_APPEND_FLAGS. Only without
    any does it read NVCC_CCBIN.
    """
    for variable in filter(None, ("NVCC_APPEND_FLAGS", ORDERS[builder].ccbin, "NVCC_PREPEND_FLAGS", "NVCC_CCBIN")):
        value = variables.get(variable, "")
        if variable.endswith("_FLAGS"):
            value = "".join(next(reversed(_CCBIN.findall(value)), ()))
        if value:
            return variable, value
    return None
