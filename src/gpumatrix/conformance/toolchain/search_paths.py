"""Tell which of CUDA's headers and link libraries the tools would not find. Nothing here reads the disk."""

from __future__ import annotations

import os
import posixpath
import re
from typing import Iterable, Mapping, Sequence

from ..common.names import numbers, slashed
from ..common.toolchain_facts import MissingFile, Nvcc, Searcher
from .limits import HEADERS, LIBRARIES

_DEVICE_ONLY = ("thrust/version.h",)  # torch includes it only when nvcc compiles
_SINCE_CUDA_12 = ("nv/target",)  # no earlier header includes it, and the oldest toolkits lack it
_LINKED_BY_NVCC = ("libcudart_static.a", "libcudadevrt.a")


def missing_files(
    nvcc: Nvcc, variables: Mapping[str, str], copies: Mapping[str, Sequence[str]], built_in: Iterable[str] = ()
) -> list[MissingFile]:
    """Return the files that nvcc, the C++ compiler and the linker would each not find, with `nvcc` as CUDA_HOME.

    `copies` maps a file's name to the paths of its copies outside the toolkit, for the same major version of CUDA.
    `built_in` are the folders that the host compiler searches by itself. The list is empty if the toolkit's files are
    unknown.
    """
    if "files" not in nvcc:
        return []
    own, root = nvcc["files"], nvcc.get("root", "")
    listed = named_folders(variables)
    # A toolkit whose place is unknown is taken to have the usual layout.
    usual = [f"{root}/{folder}" for folder in ("include", "lib64", "lib", "lib/x64")] if root else own.values()
    folders = {
        "nvcc": {*built_in, *listed["nvcc"], *listed["c++"], *usual, *own.values()},
        "c++": {*built_in, *listed["c++"], *listed["c++ flags"], *usual},
        "linker": {*built_in, *listed["linker"], *usual},
    }
    missing: list[MissingFile] = []
    is_early = (0,) < numbers(nvcc.get("version", "")) < (12,)
    for name in (name for name in (*HEADERS, *LIBRARIES) if not (is_early and name in _SINCE_CUDA_12)):
        paths = [*([f"{own[name]}/{name}"] if name in own else []), *copies.get(name, ())]
        holders = {posixpath.normpath(path[: -len(name)]) for path in paths if path.endswith(f"/{name}")}
        for tool in _searchers(name):
            searched = {*folders[tool], *(own.values() if name in _LINKED_BY_NVCC else ())}
            if holders.isdisjoint(map(posixpath.normpath, searched)):
                missing.append({"name": name, "tool": tool, "copy": next(iter(paths), None)})
    return missing


def _searchers(name: str) -> tuple[Searcher, ...]:
    if name in LIBRARIES:
        return ("linker",)
    return ("nvcc",) if name in _DEVICE_ONLY else ("nvcc", "c++")


def named_folders(variables: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the folders that environment variables add to the search path of each tool."""

    def entries(*names: str) -> list[str]:
        return [slashed(entry) for name in names for entry in variables.get(name, "").split(os.pathsep) if entry]

    def options(option: str, *names: str) -> list[str]:
        flags = " ".join(variables.get(name, "") for name in names)
        found = re.findall(rf"""(?:^|\s)(?:{option})[=\s]*(?:"([^"]+)"|'([^']+)'|(\S+))""", flags)
        return [slashed("".join(spellings)) for spellings in found]

    return {
        "nvcc": options("-I|-isystem|--include-path", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
        "c++": entries("CPATH", "CPLUS_INCLUDE_PATH", "CUDA_INC_PATH", "INCLUDE"),  # nvcc's preprocessor too
        "c++ flags": options("-I|-isystem", "CFLAGS", "CXXFLAGS", "CPPFLAGS"),
        "linker": [*entries("LIBRARY_PATH", "LIB"), *options("-L", "LDFLAGS")],
    }
