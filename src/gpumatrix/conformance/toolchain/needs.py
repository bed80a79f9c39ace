"""Tell whether this environment has the tools that a check of the suite needs to compile something."""

from __future__ import annotations

import os
import sys

from ..common.toolchain_facts import Builder, Compiler, Nvcc, Tools
from ..frameworks import origin_of
from .discovery import find_toolchain, python_header
from .limits import needed_files

# The needs that a check can declare, each with its description for the docs.
TOOL_NEEDS = {"compiler": "a C compiler", "nvcc": "nvcc, a C++ compiler and ninja"}


def tools_of(builder: Builder) -> tuple[Tools, str | None]:
    """Return the tools that a builder would choose in this environment, and the path of ninja."""
    toolchain = find_toolchain(os.environ, list(filter(None, sys.path)), sys.prefix)
    return toolchain["builders"][builder], toolchain["ninja"]


def lacking_tool(need: str) -> str | None:
    """Return why this environment cannot meet one of `TOOL_NEEDS`. Return None if it can, or for any other need."""
    if need == "compiler":
        tools = tools_of("triton")[0]
        is_met = python_header() and not ("cc" in tools and _unusable("", tools["cc"]))
        return None if is_met else "needs a C compiler and Python's headers"
    return _lacking_for_torch() if need == "nvcc" else None


def _lacking_for_torch() -> str | None:
    tools, ninja = tools_of("torch")
    compilers = (_unusable("a C++ compiler", compiler) for compiler in (tools.get("host"), tools.get("cxx")))
    reason = _unusable("nvcc", tools["nvcc"]) or next(filter(None, compilers), None)
    if reason:
        return reason
    needed = needed_files("cpp_extension")
    lacking = [
        # The extension has only a CUDA file, so the C++ compiler needs no header.
        *(file["name"] for file in tools["missing_files"] if file["tool"] != "c++" and file["name"] in needed),
        *(() if python_header() else ["Python.h"]),
        *(() if ninja else ["ninja"]),
        *(() if origin_of("setuptools") else ["setuptools"]),
    ]
    return f"needs {', '.join(lacking)}" if lacking else None


def _unusable(title: str, program: Compiler | Nvcc | None) -> str | None:
    if program is None:
        return f"needs {title}"
    if program.get("family") == "msvc" and program["chosen_by"] != "PATH":
        return "needs cl.exe on PATH"
    return f"needs {title}, but {program['path']} {program['error']}" if "error" in program else None
