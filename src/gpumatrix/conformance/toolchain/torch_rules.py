"""Read what a release of torch demands of the compilers that build an extension, from that release's own files."""

from __future__ import annotations

import re
from typing import Callable

from ..common.names import numbers
from ..common.toolchain_facts import Family, TorchRules, VersionRange
from .limits import accepted_range, guarded_errors, sorted_architectures

BUILDER_FILE = "torch/utils/cpp_extension.py"
_VERSION_FILE = "torch/version.py"
_MAIN_HEADER = "torch/include/ATen/ATen.h"
_GUARD_HEADER = "torch/include/c10/util/C++17.h"
PYBIND11_HEADER = "torch/include/pybind11/cast.h"
_BOUNDS: dict[Family, str] = {"gcc": "CUDA_GCC_VERSIONS", "clang": "CUDA_CLANG_VERSIONS"}
_VERSION = r"(\w+|\([\d, ]+\))"  # a constant's name, or a tuple


def read_torch_rules(read: Callable[[str], bytes]) -> TorchRules | None:
    """Return the rules of torch.utils.cpp_extension, or None if that module is absent. Nothing is imported.

    `read` takes a path under site-packages, and returns no bytes for a missing file. It is called five times.
    """
    source = read(BUILDER_FILE).decode(errors="replace")
    if not source:
        return None
    cuda = re.search(rb"""(?m)^cuda\b[^=\n]*= *['"](\d+\.\d+)""", read(_VERSION_FILE))
    refuses, warns = "raise RuntimeError(CUDA_MISMATCH_MESSAGE" in source, "(CUDA_MISMATCH_WARN" in source
    standard = re.search(r"""cpp_flag_prefix \+ ['"]c\+\+(\d\d)""", source) or re.search(r"-std=c\+\+(\d\d)", source)
    listed = re.search(r"supported_arches = \[([^\]]*)\]", source)
    names = re.findall(r"(\d+)\.(\d[a-z]?)", listed[1] if listed else "")
    rules: TorchRules = {
        "cuda": cuda[1].decode() if cuda else None,
        "other_major": "refuses" if refuses else "accepts",
        "other_minor": "warns" if warns else "refuses" if refuses else "accepts",
        "bounds": {family: _bounds(source, table) for family, table in _BOUNDS.items()},
        "minimum": _minimum_versions(read(_GUARD_HEADER).decode(errors="replace")),
        "standard": int(standard[1]) if standard else 11,
        "architectures": sorted_architectures(major + minor for major, minor in names),
        "named_architectures": dict(re.findall(r"""\(['"]([A-Z][\w+]+)['"], ['"](\d+\.\d[\w.;+]*)['"]\)""", source)),
    }
    if b"caster.operator typename make_caster" in read(PYBIND11_HEADER):
        rules["has_old_pybind11"] = True
    oldest = re.search(rb"__cplusplus < 20(\d\d)\d\dL\s+#error", read(_MAIN_HEADER))
    if oldest:
        rules["minimum_standard"] = int(oldest[1])
    if "from pkg_resources import packaging" in source:
        rules["setuptools_below"] = "70"
    return rules


def requested_architectures(arch_list: str, rules: TorchRules, *, with_ptx: bool = False) -> list[str]:
    """Return the architectures in a value of TORCH_CUDA_ARCH_LIST, written as nvcc's are, or only those `with_ptx`.

    An entry that is not a number, such as `sm_86` or `8.0,8.6`, is returned in quotes. No release of torch accepts it.
    """
    text = arch_list.replace(" ", ";")
    for name, value in rules["named_architectures"].items():
        text = text.replace(name, value)
    matches = [(entry, re.fullmatch(r"(\d+)\.(\d[a-z]?)(?:\+PTX)?", entry)) for entry in text.split(";")]
    matches = [(entry, match) for entry, match in matches if entry.endswith("+PTX") or not with_ptx]
    return list(dict.fromkeys(match[1] + match[2] if match else repr(entry) for entry, match in matches))


def _bounds(source: str, table: str) -> dict[str, VersionRange]:
    """Return one of torch's tables of compiler versions by CUDA release."""
    body = re.search(rf"(?m)^{table}\b[^=\n]*= \{{([^}}]*)\}}", source)
    includes_maximum = "max_excl_compiler_version" not in source  # as in torch 1.12

    def version(written: str) -> list[int]:
        constant = re.search(rf"(?m)^{re.escape(written)} = (\(.*\))", source)
        return [int(number) for number in re.findall(r"\d+", constant[1] if constant else written)]

    bounds: dict[str, VersionRange] = {}
    for cuda, first, last in re.findall(rf"""['"]([\d.]+)['"]: \({_VERSION}, {_VERSION}\)""", body[1] if body else ""):
        below = version(last)
        if below and includes_maximum:
            below[-1] += 1
        bounds[cuda] = {"minimum": _dotted(version(first)), "below": _dotted(below)}
    return bounds


def _dotted(parts: list[int]) -> str | None:
    return re.sub(r"(\.0)+$", "", ".".join(map(str, parts))) or None


def _minimum_versions(header: str) -> dict[Family, str]:
    """Return the oldest compilers that torch's headers accept. For one that is merely old, cpp_extension only warns."""
    minimum: dict[Family, str] = {}
    for condition, _ in guarded_errors(header):
        for family in _BOUNDS:
            version = accepted_range(family, condition)["minimum"]
            if version:
                minimum[family] = max(version, minimum.get(family, ""), key=numbers)
    return minimum
