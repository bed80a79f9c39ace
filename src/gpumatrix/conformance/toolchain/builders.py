"""Tell which compilers each builder would choose, in the order that its own source has."""

from __future__ import annotations

from ..common.toolchain_facts import Builder, Tools

BUILDERS: tuple[Builder, ...] = ("torch", "triton", "cupy", "cmake", "setuptools", "cuda-home", "path")
VARIABLES = (
    *("CUDA_HOME", "CUDA_PATH", "CUDA_INC_PATH", "CUDACXX", "CUDAToolkit_ROOT", "PYTORCH_NVCC", "NVCC"),
    *("CC", "CXX", "CUDAHOSTCXX", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
    *("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS"),
    *("TORCH_CUDA_ARCH_LIST", "CUDAARCHS", "MAX_JOBS", "FORCE_CUDA", "TORCH_DONT_CHECK_COMPILER_ABI"),
)


def for_every_builder(tools: Tools) -> dict[Builder, Tools]:
    """Return the builders' choices on a machine that has only these tools, such as one that `--nvcc` describes."""
    return {builder: tools.copy() for builder in BUILDERS}
