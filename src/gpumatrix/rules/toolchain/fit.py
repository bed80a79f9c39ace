"""Decides whether nvcc, a host compiler, a release of torch and some GPU architectures fit each other.

Each limit comes from the facts, which were read from the tools' own files. A limit that is unknown is not applied.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from gpumatrix.conformance.common.names import numbers
from gpumatrix.conformance.common.toolchain_facts import Compiler, Family, Nvcc, Tools, TorchRules, VersionRange
from gpumatrix.conformance.toolchain.limits import HOST_CONFIG, MATH_FUNCTIONS, is_within
from gpumatrix.conformance.toolchain.torch_rules import BUILDER_FILE, PYBIND11_HEADER
from gpumatrix.model.versions import major, minor_release
from gpumatrix.nvidia.compilers import OLD_PYBIND11_GCC, OLD_PYBIND11_NVCC
from gpumatrix.rules.fault import listed

Reason = Literal[
    "cuda-version",  # torch or the package refuses this release of nvcc
    "host-compiler",  # nvcc refuses this compiler
    "torch-compiler",  # torch refuses this compiler
    "standard",  # nvcc or the compiler lacks the C++ standard that torch uses
    "pybind11",  # nvcc and the compiler together cannot compile torch's copy of pybind11
    "glibc",  # nvcc's headers conflict with the C library's
    "architecture",  # nvcc cannot compile for an architecture
    "torch-architecture",  # torch does not know an architecture
    "gpu",  # the architectures that the user chose do not serve a GPU
    "package-architectures",  # the package's own architectures do not serve a GPU
    "driver",  # the compiled code would not run with a driver
    "script",  # the package's own build script would stop
    "isolation",  # the build would use another torch than the environment's
]

# From the CUDA C++ Programming Guide, "C++ Language Support". No file of the toolkit has these.
# The guide also allows gcc 10 for C++20, but it sets __cplusplus to a draft's date, which torch's headers refuse.
_FIRST_WITH_STANDARD: dict[int, dict[Family, str]] = {
    17: {"gcc": "7", "clang": "8", "msvc": "19.10"},
    20: {"gcc": "11", "clang": "11", "msvc": "19.30"},
}
_TRUE = ("ON", "1", "YES", "TRUE", "Y")


@dataclass(frozen=True)
class Mismatch:
    """One reason for which the tools cannot build working code."""

    reason: Reason
    clause: str  # as in `nvcc 12.4 accepts gcc up to 13, not gcc 14.3.0`
    source: str  # where the limit comes from


def mismatches(
    tools: Tools,
    torch: TorchRules | None = None,
    architectures: Sequence[str] = (),
    *,
    is_setup: bool = True,
    variables: Mapping[str, str] | None = None,
) -> list[Mismatch]:
    """Return each reason for which these tools would fail to compile a file. A tool that is absent is not judged.

    Give `torch` if its cpp_extension runs the build. `is_setup` is false for a build at run time, of which torch checks
    less. `architectures` are written as `86` or `90a`. `variables` may turn off some of the tools' checks.
    """
    nvcc, host, cxx = tools.get("nvcc") or {}, tools.get("host") or {}, tools.get("cxx") or {}
    variables = variables or {}
    found: list[Mismatch] = []
    if torch and is_setup:
        found += _cuda_version(nvcc, torch)
    if not allows_any_compiler(variables):
        found += _host_version(nvcc, host)
    if torch:
        is_bounded = is_setup and variables.get("TORCH_DONT_CHECK_COMPILER_ABI") not in _TRUE
        # torch's table mostly repeats nvcc's limit.
        if is_bounded and not (host.get("version") == cxx.get("version") and _has(found, "host-compiler")):
            found += _torch_bounds(nvcc, cxx, torch)
        found += _language(nvcc, (host, cxx), torch)
        if not _has(found, "host-compiler"):
            found += _pybind11(nvcc, host, torch)
    found += _glibc(nvcc, host)
    found += _architectures(nvcc, torch, architectures)
    return list(dict.fromkeys(found))


def allows_any_compiler(variables: Mapping[str, str]) -> bool:
    flags = (variables.get(name, "") for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"))
    return any("-allow-unsupported-compiler" in text for text in flags)


def nvcc_title(nvcc: Nvcc) -> str:
    return f"nvcc {minor_release(nvcc.get('version', ''))}".strip()


def compiler_title(compiler: Compiler) -> str:
    return f"{_family_title(compiler['family'])} {compiler['version']}"


def describe_range(family: Family, accepted: VersionRange) -> str:
    """Describe a range of compilers, as in `gcc up to 13` or `gcc 9 to 13`."""
    name, first, below = _family_title(family), accepted["minimum"], accepted["below"]
    if not below:
        return f"{name} {first} or later" if first else name
    *start, end = numbers(below)
    last = ".".join(map(str, [*start, end - 1])) if end else f"before {below}"
    return f"{name} {first} to {last}" if first else f"{name} up to {last}"


def _family_title(family: Family) -> str:
    return "MSVC" if family == "msvc" else family


def _has(found: Sequence[Mismatch], reason: Reason) -> bool:
    return any(mismatch.reason == reason for mismatch in found)


def _cuda_version(nvcc: Nvcc, torch: TorchRules) -> Iterator[Mismatch]:
    version, cuda = nvcc.get("version"), torch["cuda"]
    if not (version and cuda):
        return
    is_other_major = major(version) != major(cuda)
    rule = torch["other_major"] if is_other_major else torch["other_minor"]
    if minor_release(version) != cuda and rule == "refuses":
        kind = "major" if is_other_major else "minor"
        clause = f"torch was built with CUDA {cuda}, and refuses {nvcc_title(nvcc)}, which is another {kind} version"
        yield Mismatch("cuda-version", clause, BUILDER_FILE)


def _host_version(nvcc: Nvcc, host: Compiler) -> Iterator[Mismatch]:
    accepted = nvcc.get("hosts", {}).get(host["family"]) if "version" in host else None
    if accepted and not is_within(host["version"], accepted):
        clause = f"{nvcc_title(nvcc)} accepts {describe_range(host['family'], accepted)}, not {compiler_title(host)}"
        yield Mismatch("host-compiler", clause, f"the toolkit's {HOST_CONFIG}")


def _torch_bounds(nvcc: Nvcc, cxx: Compiler, torch: TorchRules) -> Iterator[Mismatch]:
    if "version" not in cxx:
        return
    accepted = torch["bounds"].get(cxx["family"], {}).get(minor_release(nvcc.get("version", "")))
    if accepted and not is_within(cxx["version"], accepted):
        limits = describe_range(cxx["family"], accepted)
        clause = f"with {nvcc_title(nvcc)}, torch accepts {limits}, not {compiler_title(cxx)}"
        yield Mismatch("torch-compiler", clause, BUILDER_FILE)


def _language(nvcc: Nvcc, compilers: Sequence[Compiler], torch: TorchRules) -> Iterator[Mismatch]:
    """Yield a mismatch for each tool that is too old for torch's headers, or for the C++ standard that they use."""
    standard = torch["standard"]
    if standard not in nvcc.get("standards", [standard]):
        clause = f"torch compiles as C++{standard}, which {nvcc_title(nvcc)} does not support"
        yield Mismatch("standard", clause, f"{BUILDER_FILE}, and nvcc's options")
    for compiler in (compiler for compiler in compilers if "version" in compiler):
        family, version = compiler["family"], numbers(compiler["version"])
        of_headers, of_standard = torch["minimum"].get(family), _FIRST_WITH_STANDARD.get(standard, {}).get(family)
        if of_headers and version < numbers(of_headers):
            limits = describe_range(family, {"minimum": of_headers, "below": None})
            clause = f"torch's headers need {limits}, not {compiler_title(compiler)}"
            yield Mismatch("torch-compiler", clause, "torch's headers")
        elif of_standard and version < numbers(of_standard):
            limits = describe_range(family, {"minimum": of_standard, "below": None})
            clause = f"torch compiles as C++{standard}, which needs {limits}, not {compiler_title(compiler)}"
            yield Mismatch("standard", clause, f"{BUILDER_FILE}, and NVIDIA's programming guide")


def _pybind11(nvcc: Nvcc, host: Compiler, torch: TorchRules) -> Iterator[Mismatch]:
    if not (torch.get("has_old_pybind11") and "version" in nvcc and "version" in host and host["family"] == "gcc"):
        return
    if numbers(nvcc["version"]) < numbers(OLD_PYBIND11_NVCC) and numbers(host["version"])[0] > OLD_PYBIND11_GCC:
        clause = f"{nvcc_title(nvcc)} with {compiler_title(host)} cannot compile this torch's copy of pybind11"
        yield Mismatch(
            "pybind11", clause, f"{PYBIND11_HEADER}, which needs nvcc {OLD_PYBIND11_NVCC} or gcc {OLD_PYBIND11_GCC}"
        )


def _glibc(nvcc: Nvcc, host: Compiler) -> Iterator[Mismatch]:
    below, glibc = nvcc.get("glibc_below"), host.get("glibc")
    if below and glibc and numbers(glibc) >= numbers(below):
        clause = f"the headers of {nvcc_title(nvcc)} conflict with those of glibc {glibc}, which the compiler uses"
        yield Mismatch("glibc", clause, f"the toolkit's {MATH_FUNCTIONS}, which needs a glibc before {below}")


def _architectures(nvcc: Nvcc, torch: TorchRules | None, wanted: Sequence[str]) -> Iterator[Mismatch]:
    known = nvcc.get("architectures")
    if known and (refused := [name for name in wanted if numbers(name) and name not in known]):
        side = f"nothing after sm_{numbers(known[-1])[0]}" if numbers(refused[0]) > numbers(known[-1]) else ""
        side = f"nothing before sm_{known[0]}" if numbers(refused[0]) < numbers(known[0]) else side
        clause = f"{nvcc_title(nvcc)} cannot compile for {_named(refused)}{f' (it has {side})' if side else ''}"
        yield Mismatch("architecture", clause, "nvcc's list of architectures")
    known = torch["architectures"] if torch else None
    if known and (refused := [name for name in wanted if name not in known]):
        yield Mismatch("torch-architecture", f"torch's builder does not accept {_named(refused)}", BUILDER_FILE)


def _named(architectures: Sequence[str]) -> str:
    return listed(f"sm_{name}" if numbers(name) else name for name in architectures)
