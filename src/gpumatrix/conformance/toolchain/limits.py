"""Read a CUDA toolkit's limits from its own files. These functions take text, so they also serve for packages."""

from __future__ import annotations

import re
from typing import Iterable, Iterator

from ..common.names import numbers
from ..common.toolchain_facts import Family, Nvcc, VersionRange

HOST_CONFIG = "crt/host_config.h"
MATH_FUNCTIONS = "crt/math_functions.h"
# One header from each of the packages into which NVIDIA divides the toolkit, with the family of its wheel.
HEADERS = {
    "cuda_runtime.h": "cuda-runtime",
    HOST_CONFIG: "cuda-crt",
    "nv/target": "cuda-cccl",
    "thrust/version.h": "cuda-cccl",
    "cublas_v2.h": "cublas",
    "cusparse.h": "cusparse",
    "cusolverDn.h": "cusolver",
    "curand_kernel.h": "curand",
    "cufft.h": "cufft",
    "nvrtc.h": "cuda-nvrtc",
}
# Named as on Linux, on every system.
LIBRARIES = ("libcudart.so", "libcudart_static.a", "libcudadevrt.a")
# torch's headers that include those of CUDA's libraries.
_INCLUDES_LIBRARIES = re.compile(
    r"ATen/cuda/(CUDA(Context|Blas|Device|Event|Sparse|Utils|ApplyUtils|GraphsUtils)|Exceptions|cub\.)"
)

_VERSION_MACROS: dict[Family, str] = {"gcc": "__GNUC__", "clang": "__clang_major__", "msvc": "_MSC_VER"}
# The errors for other compilers, such as "unsupported HOS clang version", test the same macros.
_REFUSALS: dict[Family, str] = {
    "gcc": "unsupported GNU version",
    "clang": "unsupported clang version",
    "msvc": "unsupported Microsoft Visual Studio version",
}
# A function that CUDA declares, and the glibc release that began to declare it too, as one that does not throw.
_LATER_IN_GLIBC = (("cospi", "2.41"), ("rsqrt", "2.42"))


def read_nvcc(program: bytes, host_config: str = "", math_functions: str = "") -> Nvcc:
    """Return the facts that a toolkit's files give. What an empty argument would have told is left unknown.

    `program` is the nvcc executable itself, or what it prints for `--version` and `--help`. The others are the texts of
    two of its headers.
    """
    nvcc: Nvcc = {}
    version = re.search(rb"Cuda compilation tools, release [\d.]+, V(\d+(?:\.\d+)+)", program)
    if version:
        nvcc["version"] = version[1].decode()
    # The program holds each value that an option allows as a string of its own, and its help has each in quotes.
    real = {name.decode() for name in re.findall(rb"sm_(\d{2,3}[a-z]?)['\0]", program)}
    virtual = {name.decode() for name in re.findall(rb"compute_(\d{2,3}[a-z]?)['\0]", program)}
    if real & virtual:
        nvcc["architectures"] = sorted_architectures(real & virtual)
    standards = re.search(rb"c\+\+03((?:'?,\s*'?c\+\+\d\d)+)", program)
    if standards:
        nvcc["standards"] = [int(year) for year in re.findall(rb"\d\d", standards[1])]
    if host_config:
        nvcc["hosts"] = read_host_limits(host_config)
    if math_functions:
        nvcc["glibc_below"] = read_glibc_limit(math_functions)
    return nvcc


def sorted_architectures(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=lambda name: (numbers(name), name))


def needed_files(source: str) -> list[str]:
    """Return those of `HEADERS` and `LIBRARIES` that a build needs, given some of its C++, CUDA and Python source."""
    included = " ".join(re.findall(r"""#\s*include\s*[<"]([^>"\n]+)""", source))
    needed = {"cuda_runtime.h", HOST_CONFIG, *(header for header in HEADERS if header in included)}
    if _INCLUDES_LIBRARIES.search(included):
        needed.update(("cublas_v2.h", "cusparse.h", "cusolverDn.h"))
    if "cpp_extension" in source:
        needed.update(("nv/target", "thrust/version.h"))
    if "cpp_extension" in source or "-lcudart" in source:
        needed.add("libcudart.so")
    return [name for name in (*HEADERS, *LIBRARIES) if name in needed]


def read_host_limits(host_config: str) -> dict[Family, VersionRange]:
    """Return the versions of gcc, clang and MSVC that a toolkit accepts, from the text of its crt/host_config.h."""
    limits: dict[Family, VersionRange] = {}
    for condition, message in guarded_errors(host_config):
        for family, refusal in _REFUSALS.items():
            if refusal in message and family not in limits:
                limits[family] = accepted_range(family, condition)
    return limits


def guarded_errors(header: str) -> Iterator[tuple[str, str]]:
    """Yield the condition and the message of each `#error` in a C header that directly follows an `#if` or `#elif`."""
    joined = re.sub(r"\\\r?\n", " ", header)
    for match in re.finditer(r"(?m)^[ \t]*#[ \t]*(?:el)?if\b(.*)\n\s*#[ \t]*error\b(.*)", joined):
        yield match[1], match[2]


def accepted_range(family: Family, refused: str) -> VersionRange:
    """Return the versions of a compiler that remain, given the preprocessor condition under which it is refused."""
    macro = _VERSION_MACROS[family]
    accepted: VersionRange = {"minimum": None, "below": None}
    for operator, number in re.findall(rf"{macro}\s*([<>]=?)\s*(\d{{1,6}})", refused):
        limit = int(number) + (operator in (">", "<="))
        version = f"{limit // 100}.{limit % 100}" if family == "msvc" else str(limit)
        accepted["minimum" if operator[0] == "<" else "below"] = version
    # As in `__GNUC__ == 4 && __GNUC_MINOR__ > 9`, which refines the limit on the major version.
    minor_test = rf"(?i){macro}\s*==\s*(\d{{1,6}})[\s)]*&&[\s(]*\w+_minor__\s*([<>]=?)\s*(\d{{1,6}})"
    for major, operator, number in re.findall(minor_test, refused):
        accepted["minimum" if operator[0] == "<" else "below"] = f"{major}.{int(number) + (operator in ('>', '<='))}"
    return accepted


def is_within(version: str, accepted: VersionRange) -> bool:
    """Return whether a range holds a version. A number that is left out counts as 0."""

    def padded(text: str) -> tuple[int, ...]:
        return (*numbers(text), 0, 0, 0)[:3]

    minimum, below = accepted["minimum"], accepted["below"]
    return (not minimum or padded(version) >= padded(minimum)) and (not below or padded(version) < padded(below))


def read_glibc_limit(math_functions: str) -> str | None:
    """Return the first glibc whose <math.h> conflicts with this text of crt/math_functions.h, or None if none does.

    Two declarations of a C++ function must agree on whether it throws.
    """
    for function, glibc in _LATER_IN_GLIBC:
        endings = re.findall(rf"\bdouble\s+{function}\(double x\)([^;\n]*);", math_functions)
        if endings and not any(ending.strip() for ending in endings):
            return glibc
    return None
