"""Describe an installed CUDA toolkit, in the layouts of NVIDIA's installer, conda, the wheels and Debian."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Iterable, Mapping

from ..common.names import slashed
from ..common.reading import LONGEST_SOURCE, read_start
from ..common.toolchain_facts import Nvcc
from .limits import HEADERS, HOST_CONFIG, LIBRARIES, MATH_FUNCTIONS, read_nvcc
from .programs import glob_in, run_program, which

_LONGEST_PROGRAM = 256 << 20
_ON_WINDOWS = {
    "libcudart.so": "cudart.lib",
    "libcudart_static.a": "cudart_static.lib",
    "libcudadevrt.a": "cudadevrt.lib",
}


def describe_nvcc(path: str, variables: Mapping[str, str]) -> Nvcc:
    """Return the version, the limits and the files of the toolkit whose nvcc is at `path`."""
    root = Path(path).parent.parent
    nvcc: Nvcc = {"path": path, "root": slashed(root)}
    if not os.access(path, os.F_OK):
        nvcc["error"] = "does not exist"
        return nvcc
    version = run_program([path, "--version"], variables)
    if version.failure:
        nvcc["error"] = version.failure
        return nvcc
    here = program_folder(path)
    files = find_files(toolkit_folders(here.parent, root))
    # Where nvcc only launches another, as in NVIDIA's HPC SDK, its files are elsewhere.
    if files or os.access(here / "nvcc.profile", os.F_OK):
        nvcc["files"] = files
    texts = (_text(files.get(HOST_CONFIG), header) for header in (HOST_CONFIG, MATH_FUNCTIONS))
    nvcc.update(read_nvcc((version.output + run_program([path, "--help"], variables).output).encode(), *texts))
    error = _incompleteness(path, here, variables)
    if error:
        nvcc["error"] = error
    return nvcc


def program_folder(path: str) -> Path:
    """Return the folder in which nvcc reads its nvcc.profile, and which it puts first on PATH.

    That is its own folder, unless it is a script that starts the real program, as Debian's is.
    """
    started = re.search(rb"\A#!.*?\nexec (/\S+)/nvcc\b", read_start(Path(path), 4096), re.DOTALL)
    return Path(os.fsdecode(started[1])) if started else Path(path).parent


def reads_variable(path: str, variable: str) -> bool:
    """Return whether this nvcc knows an environment variable. The old ones ignore NVCC_CCBIN."""
    return variable.encode() in read_start(program_folder(path) / Path(path).name, _LONGEST_PROGRAM)


def toolkit_folders(*roots: Path) -> list[str]:
    """Return the folders in which toolkits at these roots may keep their headers and libraries."""
    inside = ("include", "include/cccl", "lib64", "lib", "lib/x64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu")
    tops = [top for root in roots for top in (root, *glob_in(root, "targets/*-linux"))]
    return list(dict.fromkeys(slashed(top / folder) for top in tops for folder in inside))


def find_files(folders: Iterable[str]) -> dict[str, str]:
    """Return the first of `folders` that holds each of `HEADERS` and `LIBRARIES`, for those that are in any."""
    found: dict[str, str] = {}
    for folder in folders:
        for name in (*HEADERS, *LIBRARIES):
            if any(os.access(f"{folder}/{spelling}", os.F_OK) for spelling in {name, _ON_WINDOWS.get(name, name)}):
                found.setdefault(name, folder)
    return found


def runtime_major(include: str) -> int | None:
    """Return the major version of CUDA that a folder of headers belongs to, if it holds the runtime's."""
    defined = re.search(r"#define\s+CUDART_VERSION\s+(\d{4,5})\b", _text(include, "cuda_runtime_api.h"))
    return int(defined[1]) // 1000 if defined else None


def _text(folder: str | None, name: str) -> str:
    return read_start(Path(folder, name), LONGEST_SOURCE).decode(errors="replace") if folder else ""


def _incompleteness(path: str, here: Path, variables: Mapping[str, str]) -> str | None:
    """Return why an nvcc that starts could still not compile anything, or None."""
    has_profile, real = os.access(here / "nvcc.profile", os.F_OK), Path(os.path.realpath(path))
    if not has_profile and not os.access(real.with_name("nvcc.profile"), os.F_OK):
        return None
    if which("cicc", variables, map(str, [here, here.parent / "nvvm/bin"] if has_profile else [])):
        return None
    # nvcc looks for the rest of the toolkit beside the path by which it was started.
    return "lacks cicc, its compiler for device code" if has_profile else "is a link from outside its toolkit's folder"
