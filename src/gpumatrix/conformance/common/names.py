"""Parse and classify the names of libraries, wheels, requirements and versions."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import Any

from .facts import InstalledDistribution

# A library's stem -> its family, which is its wheel's name without `nvidia-` and `-cu12`.
FAMILIES = {
    "cublas": "cublas",
    "cublasLt": "cublas",
    "cudart": "cuda-runtime",
    "cudnn": "cudnn",
    "cufft": "cufft",
    "cufile": "cufile",
    "cupti": "cuda-cupti",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparse": "cusparse",
    "cusparseLt": "cusparselt",
    "nccl": "nccl",
    "nvJitLink": "nvjitlink",
    "nvrtc": "cuda-nvrtc",
    "nvshmem_host": "nvshmem",
    "nvToolsExt": "nvtx",
}
# conda's packages of CUDA libraries -> the family of each. Until CUDA 11.8, cudatoolkit has all but cuDNN and NCCL.
CONDA_FAMILIES = {
    "cudatoolkit": "cuda-runtime",
    "cuda-cudart": "cuda-runtime",
    "cuda-cupti": "cuda-cupti",
    "cuda-nvrtc": "cuda-nvrtc",
    "cuda-nvtx": "nvtx",
    "cudnn": "cudnn",
    "libcudnn": "cudnn",
    "cusparselt": "cusparselt",
    "nccl": "nccl",
    "libnvshmem3": "nvshmem",
    **{f"lib{name}": name for name in ("cublas", "cufft", "cufile", "curand", "cusolver", "cusparse", "nvjitlink")},
}
# auditwheel adds a hash to the copies that it bundles: libcudart-d0da41ae.so.11.0.
_LIBRARY = re.compile(r"lib(\w+)(?:-[0-9a-f]{8})?\.so(?:\.(\d+))?[.\d]*")
_SYSTEM_LIBRARY = re.compile(
    r"(ld-linux.*|lib(c|m|mvec|dl|rt|util|pthread|resolv|nsl|anl|gcc_s|stdc\+\+|atomic|gomp|z))\.so\.\d+"
)
CXX_RUNTIME = "libstdc++.so.6"
_OPENMP = re.compile(r"lib(gomp|omp|iomp5(md)?|omp140\.x86_64)(-[0-9a-f]+)?\.(so[.\d]*|dll|dylib)")
_SHARED_OBJECT = re.compile(r"\.so(\.\d+)*$")
# Matches lower-case DLL names. Three digits are a major and a minor (cudart64_110.dll), and CUPTI's four are a year.
_DLL = re.compile(r"([a-z_]+?)(?:64)?_(?:\d{4}|(\d\d?)\d?)(?:[._]\d+)*(?:-[0-9a-f]{8,})?\.dll")
_STEMS = {name.lower(): name for name in FAMILIES}
_VISUAL_CPP = re.compile(r"(vcruntime|msvcp|vcomp|concrt|vcamp|vccorlib)140(_\w+)?\.dll")
_SYSTEM_DLL = re.compile(
    r"((api|ext)-ms-.*|python3\d*t?|ucrtbase|msvcrt|ntdll|kernelbase|(kernel|user|gdi|advapi|shell|ole|oleaut|ws2_"
    r"|wsock|crypt|secur|imm|comctl|comdlg|netapi|cfgmgr|opengl|wldap)32|bcrypt(primitives)?|ncrypt|dbghelp|imagehlp"
    r"|psapi|shlwapi|iphlpapi|userenv|version|winmm|rpcrt4|setupapi|mswsock|wintrust|powrprof|pdh|dxgi|d3d\d+"
    r"|winhttp|wininet|mf(plat|readwrite)?|dnsapi|dwmapi|dxcore|mpr|normaliz|uxtheme|wtsapi32|combase|propsys)\.dll"
)
_DRIVER_FILES = (
    *("libcuda.so", "libnvidia-", "libnvcuvid.", "libnvoptix."),
    *("nvcuda.dll", "nvml.dll", "nvcuvid.dll", "nvoptix.dll", "nvapi64.dll", "nvencodeapi64.dll", "nvofapi64.dll"),
)


def slashed(path: object) -> str:
    """Return a path with forward slashes. gpumatrix stores paths in that form on every system, including Windows."""
    return str(path).replace(os.sep, "/")


def file_name(path: str) -> str:
    return path.rpartition("/")[2]


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def is_shared_object(path: str) -> bool:
    return ".so" in path and bool(_SHARED_OBJECT.search(path))


def is_dll(path: str) -> bool:
    return path[-4:].lower() in (".dll", ".pyd")


def is_binary(path: str, *, on_windows: bool) -> bool:
    """Return whether a file is a native library for this platform. Wheels may ship another platform's as data."""
    return is_dll(path) if on_windows else is_shared_object(path)


def is_visual_cpp(library: str) -> bool:
    """Return whether a DLL belongs to the Visual C++ Redistributable, which a fresh Windows lacks."""
    return bool(_VISUAL_CPP.fullmatch(file_name(library).lower()))


def not_found(library: str) -> str:
    """Return the message that gpumatrix records for a missing library, worded as the dynamic linker's error."""
    return f"{library}: {'not found' if is_dll(library) else 'cannot open shared object file'}"


def is_system_lib(library: str) -> bool:
    """Return whether a library belongs to the operating system or the compiler's runtime."""
    if is_dll(library):
        return is_visual_cpp(library) or bool(_SYSTEM_DLL.fullmatch(file_name(library).lower()))
    return bool(_SYSTEM_LIBRARY.fullmatch(file_name(library)))


def is_openmp(library: str) -> bool:
    """Return whether a library is GNU's, LLVM's or Intel's OpenMP runtime."""
    return bool(_OPENMP.fullmatch(file_name(library)))


def is_driver_lib(library: str) -> bool:
    """Return whether a library comes with the NVIDIA driver, and so is absent on machines without a GPU."""
    return file_name(library).lower().startswith(_DRIVER_FILES)


def identity(path: str) -> tuple[str, str] | None:
    """Return a library's stem and major version, such as ("cudnn", "9"). Files that share both are interchangeable."""
    if is_dll(path):
        match = _DLL.fullmatch(file_name(path).lower())
        return (_STEMS.get(match[1], match[1]), match[2] or "") if match else None
    match = _LIBRARY.fullmatch(file_name(path))
    return (match[1], match[2] or "") if match else None


def library_major(path: str) -> int | None:
    found = identity(path)
    return int(found[1]) if found and found[1] else None


def stem(path: str) -> str:
    """Return a library's name without prefix, suffix or version, such as `cudnn` for `libcudnn.so.9`."""
    return (identity(path) or ("", ""))[0]


def library_family(path: str) -> str | None:
    """Return the CUDA component that a file belongs to, such as `cublas`, or None if it is not a CUDA library."""
    name = stem(path)
    return "cudnn" if name.startswith("cudnn_") else FAMILIES.get(name)


def symbol_family(symbol: str) -> str | None:
    """Return the CUDA component that a symbol belongs to, judging by its prefix, or None."""
    prefixes = {**FAMILIES, "cuda": "cuda-runtime", "nvshmem": "nvshmem"}
    matching = [prefix for prefix in prefixes if symbol.lstrip("_").startswith(prefix)]
    return prefixes[max(matching, key=len)] if matching else None


@lru_cache(maxsize=1 << 12)
def wheel_family(wheel: str) -> str | None:
    """Return the component in an NVIDIA wheel's name, such as `cudnn` for `nvidia-cudnn-cu12`, or None."""
    match = re.fullmatch(r"nvidia-(.+?)(?:-cu\d+)?", wheel)
    return match[1] if match else None


def conda_family(package: str) -> str | None:
    """Return the CUDA component that a conda package holds, such as `cublas` for libcublas, or None."""
    # Since CUDA 12, the files of cuda-cudart are in cuda-cudart_linux-64, whose normalised name has a dash.
    return CONDA_FAMILIES.get(re.sub(r"[-_](linux|win)-\w+$", "", package))


def owner_family(owner: str | None) -> str | None:
    """Return the CUDA component that one of NVIDIA's wheels or conda packages holds, or None."""
    return wheel_family(owner or "") or conda_family(owner or "")


def holds_cuda_library(wheel: str) -> bool:
    return owner_family(wheel) in FAMILIES.values()


def spec_name(spec: str) -> str:
    """Return the package that a conda match spec names, such as `pytorch` for `conda-forge::pytorch 2.5.* cuda*`."""
    return re.split(r"[^\w.-]", spec.partition("[")[0].rpartition("::")[2].strip())[0].lower()


def normalised(wheel: str) -> str:
    return re.sub(r"[-_.]+", "-", wheel).lower()


@lru_cache(maxsize=1 << 12)
def numbers(version: str) -> tuple[int, ...]:
    """Return the leading numbers of a version, such as (2, 8, 0) for `2.8.0+cu128`."""
    match = re.match(r"\d+(?:\.\d+)*", version)
    return tuple(int(part) for part in match[0].split(".")) if match else ()


def cudnn_version(encoded: int) -> str:
    """Convert cuDNN's integer version to text: 8902 is 8.9.2 and, from cuDNN 9, 90100 is 9.1.0."""
    major, rest = divmod(encoded, 10000 if encoded >= 90000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def architectures(flags: list[str]) -> dict[str, Any]:
    """Split flags such as `sm_86` and `compute_90` into the architectures with cubins and those with PTX."""
    return {
        "cubins": [flag[3:] for flag in flags if flag.startswith("sm_")],
        "ptx": [flag[8:] for flag in flags if flag.startswith("compute_")],
    }


@lru_cache(maxsize=1 << 12)
def requirement_name(text: str) -> str:
    return normalised(re.split(r"[^\w.-]", text)[0])


def hard_requirements(wheel: InstalledDistribution) -> set[str]:
    """Return the names of a wheel's requirements that do not belong to an extra."""
    return {requirement_name(text) for text in wheel["requires"] if "extra" not in text.partition(";")[2]}
