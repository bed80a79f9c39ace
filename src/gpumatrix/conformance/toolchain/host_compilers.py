"""Describe a C or C++ compiler for the CPU. gcc and clang are asked, and MSVC is known from where it is installed."""

from __future__ import annotations

import posixpath
import re
from pathlib import Path
from typing import Mapping, NamedTuple

from ..common.names import numbers, slashed
from ..common.reading import read_start
from ..common.toolchain_facts import Compiler
from .programs import glob_in, run_program

# A toolset's folder is named 14.38.33130 where its cl.exe is version 19.38.33130.
_TOOLSET = re.compile(r"(?i)/VC/Tools/MSVC/14(\.\d+\.\d+)/")
_MACROS = {
    "clang": ("__clang_major__", "__clang_minor__", "__clang_patchlevel__"),
    "gcc": ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"),
    "glibc": ("__GLIBC__", "__GLIBC_MINOR__"),
}
# Intel's and NVIDIA's own compilers define gcc's macros too.
_IMITATORS = ("__INTEL_COMPILER", "__INTEL_LLVM_COMPILER", "__NVCOMPILER")


class Description(NamedTuple):
    compiler: Compiler
    folders: list[str]  # in which it looks for headers and libraries


def describe_compiler(path: str, variables: Mapping[str, str]) -> Description:
    """Return a compiler's family, version and search path, from one run of its preprocessor."""
    if Path(path).stem.lower() == "cl":
        toolset = _TOOLSET.search(path)
        return Description({"family": "msvc", "version": f"19{toolset[1]}"} if toolset else {"family": "msvc"}, [])
    compiler: Compiler = {}
    for language in ("c++", "c"):
        # The header defines the C library's version, and shows whether the library's headers are installed.
        ran = run_program([path, "-v", "-dM", "-E", "-x", language, "-"], variables, "#include <stdlib.h>\n")
        if not ran.failure or not ran.errors:
            break
    if ran.failure:
        lacks_headers = re.search(r"stdlib\.h.*(No such file|not found)", ran.errors)
        return Description({"error": "has no headers for the C library" if lacks_headers else ran.failure}, [])
    defined = dict(re.findall(r"(?m)^#define (\w+) (\d+)$", ran.output))
    versions = {name: ".".join(defined.get(macro, "0") for macro in macros) for name, macros in _MACROS.items()}
    if defined.keys().isdisjoint(_IMITATORS):
        if "__clang_major__" in defined:
            compiler["family"], compiler["version"] = "clang", versions["clang"]
        elif "__GNUC__" in defined:
            compiler["family"], compiler["version"] = "gcc", versions["gcc"]
    if "__GLIBC__" in defined:
        compiler["glibc"] = versions["glibc"]
    compiler["compiles_cxx"] = language == "c++"
    headers = ran.errors.partition("#include <...> search starts here:")[2].partition("End of search list")[0]
    libraries = ":".join(re.findall(r"(?m)^LIBRARY_PATH=(.*)$", ran.errors)).split(":")
    folders = [posixpath.normpath(folder.strip()) for folder in (*headers.split("\n"), *libraries) if folder.strip()]
    return Description(compiler, folders)


def installed_msvc(variables: Mapping[str, str]) -> list[str]:
    """Return the paths of cl.exe in every Visual Studio, in the order in which setuptools would prefer them.

    That is the newest Visual Studio first, and within one its default toolset.
    """
    roots = {value for name, value in variables.items() if name.upper() in ("PROGRAMFILES", "PROGRAMFILES(X86)")}
    found = []
    for studio in (folder for root in roots for folder in glob_in(root, "Microsoft Visual Studio/*/*/VC")):
        default = read_start(studio / "Auxiliary/Build/Microsoft.VCToolsVersion.default.txt", 100).decode("latin-1")
        for program in glob_in(studio, "Tools/MSVC/*/bin/Host[xX]64/x64/cl.exe"):
            toolset = program.parents[3].name
            found.append((toolset == default.strip(), numbers(toolset), slashed(program)))
    return [path for _, _, path in sorted(found, reverse=True)]
