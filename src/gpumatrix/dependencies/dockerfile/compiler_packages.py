"""Tells which compilers a distribution's packages install, such as build-essential, g++-12 or cuda-nvcc-12-4."""

import re
from dataclasses import replace

from gpumatrix.dependencies.dockerfile.stage import Stage
from gpumatrix.model.source_build import ABSENT, Compilers

_NVCC = re.compile(r"cuda-(?:(?:nvcc|compiler|toolkit|minimal-build)-)?(\d+)-(\d)")
_CXX = re.compile(r"build-essential|g\+\+|gcc-c\+\+|build-base")
_PYTHON_HEADERS = re.compile(r"(lib)?python3[\d.]*(-all)?-dev(el)?")
# These may bring a compiler, or put another one in its place.
_UNCLEAR = re.compile(r"clang.*|llvm.*|gfortran.*|(gcc-toolset|devtoolset)-.*|dkms|r-base.*|@.*|g(cc|\+\+)-\d+")


def with_package(stage: Stage, name: str, *, takes_recommended: bool) -> Compilers:
    """Return a stage's compilers after apt or dnf has installed a package."""
    compilers = stage.compilers
    has_gcc = compilers.gcc not in (None, ABSENT)
    gcc = compilers.gcc if has_gcc else stage.image.distribution_gcc
    is_pip = name == "python3-pip" and takes_recommended  # it recommends build-essential and python3-dev
    if nvcc := _NVCC.fullmatch(name):  # which depends on g++
        return replace(compilers, nvcc=f"{nvcc[1]}.{nvcc[2]}", gcc=gcc, has_cxx=True)
    if name in ("nvidia-cuda-toolkit", "cuda", "cuda-toolkit"):
        return replace(compilers, nvcc="", gcc=gcc, has_cxx=True)
    if _PYTHON_HEADERS.fullmatch(name) or is_pip:
        compilers = replace(compilers, has_python_h=True)
    if _CXX.fullmatch(name) or is_pip:
        return replace(compilers, gcc=gcc, has_cxx=True)
    if name == "gcc" or (name == "cmake" and takes_recommended):
        return compilers if has_gcc else replace(compilers, gcc=gcc, has_cxx=compilers.gcc is None)
    return replace(compilers, gcc=None) if _UNCLEAR.fullmatch(name) and not has_gcc else compilers


def without_package(compilers: Compilers, name: str) -> Compilers:
    """Return the compilers that are left once a package is removed. Others may still depend on one."""
    if name == "gcc":
        return replace(compilers, gcc=ABSENT)
    if _NVCC.fullmatch(name):
        return replace(compilers, nvcc=None)
    return replace(compilers, gcc=None) if _CXX.fullmatch(name) else compilers


def version_in_name(program: str) -> str:
    """Return the version in the name of a compiler such as /usr/bin/g++-12, or an empty string."""
    found = re.search(r"g(?:cc|\+\+)-(\d+)$", program)
    return found[1] if found else ""
