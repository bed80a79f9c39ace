"""Describes the compilers in a row's environment, and how builders find them."""

from collections.abc import Collection

from gpumatrix.conformance.common.names import numbers, wheel_family
from gpumatrix.frameworks.nvidia import SHARED_BY_MAJORS
from gpumatrix.model.platforms import LINUX
from gpumatrix.model.result import Locked
from gpumatrix.model.row import CONDA_PREFIX, SITE_PACKAGES, Row

# The libraries whose headers nvcc's own packages lack. A framework's wheels bring them.
_WITH_HEADERS = ("cublas", "cuda-nvrtc", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl", "nvtx")
_TRITONS = ("triton", "pytorch-triton")
# What build scripts expect beside the compilers: `ar` and `make`, the stub of libcuda, and the profiler's header.
WITH_GCC, WITH_NVCC = ("binutils", "make"), ("cuda-driver-dev", "cuda-profiler-api")


def is_tool_package(name: str) -> bool:
    """Return whether a conda package is one of those that gpumatrix asks for when it adds compilers to a row."""
    return name in ("cuda-nvcc-impl", "gxx", *WITH_GCC, *WITH_NVCC) or name.startswith("sysroot_")


def needs_c_compiler(distributions: Collection[str], tools: Collection[str]) -> bool:
    """Return whether the base image must bring a C compiler. Triton builds a launcher for each of its kernels."""
    return "gcc" not in tools and any(name in distributions for name in _TRITONS)


def tool_variables(row: Row, lock: Locked) -> dict[str, str]:
    """Return the variables that lead builders to the compilers in a row's lock, with folders as placeholders."""
    variables: dict[str, str] = {}
    if "gcc" in lock.tools:
        variables |= {"CC": f"{CONDA_PREFIX}/bin/gcc", "CXX": f"{CONDA_PREFIX}/bin/g++"}
    if nvcc := lock.tools.get("nvcc"):
        # conda keeps the toolkit's headers and libraries in a folder that only nvcc itself searches.
        target = f"{CONDA_PREFIX}/targets/{'x86_64' if row.platform == LINUX else 'sbsa'}-linux"
        headers = [f"{target}/include", *([f"{target}/include/cccl"] if numbers(nvcc) >= (13,) else [])]
        headers += [f"{SITE_PACKAGES}/{folder}/include" for folder in _library_folders(lock)]
        variables |= {
            "CUDA_HOME": CONDA_PREFIX,
            "CPATH": ":".join(headers),
            "LIBRARY_PATH": f"{target}/lib:{target}/lib/stubs",
        }
    return variables


def _library_folders(lock: Locked) -> list[str]:
    """Return the folders under site-packages of the lock's NVIDIA wheels that hold a library's headers."""
    families = {name: family for name in lock.pins if (family := wheel_family(name)) in _WITH_HEADERS}
    runtime = next((pin for name, pin in lock.pins.items() if wheel_family(name) == "cuda-runtime"), "0")
    # From CUDA 13 on, the toolkit's wheels share one folder.
    shared = f"cu{numbers(runtime)[0]}" if numbers(runtime) >= (13,) else None
    folders = (shared if shared and family not in SHARED_BY_MAJORS else family for family in families.values())
    return sorted({f"nvidia/{folder.replace('-', '_')}" for folder in folders if folder})
