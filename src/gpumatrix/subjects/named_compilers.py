"""Parses the compilers that the user names with --nvcc and --gcc, or in a project's settings."""

import re

from gpumatrix.errors import InputError
from gpumatrix.model.source_build import ABSENT, Compilers

_EXAMPLES = {"nvcc": "12.8", "gcc": "13"}
_GCC_MAJORS = range(4, 30)


def named_compilers(nvcc: str | None, gcc: str | None, saved: Compilers | None = None) -> Compilers:
    """Return the compilers that the options name. For an option that is not given, take the one in `saved`."""
    saved = saved or Compilers()
    return Compilers(
        saved.nvcc if nvcc is None else read_compiler("nvcc", nvcc, "--nvcc"),
        saved.gcc if gcc is None else read_compiler("gcc", gcc, "--gcc"),
    )


def read_compiler(tool: str, text: str, where: str) -> str:
    """Return the version of nvcc or gcc in a text, or `ABSENT`. Raise InputError if there is no such release."""
    if (text := text.strip().lower()) == ABSENT:
        return ABSENT
    found = re.fullmatch(r"(?:(?:nvcc|cuda|gcc|g\+\+)[ -]?|v)?((\d{1,2})(\.\d{1,3}){0,2})", text, re.ASCII)
    if not found or (tool == "gcc" and int(found[2]) not in _GCC_MAJORS):
        advice = f"Write the version that `{tool} --version` prints, as in {_EXAMPLES[tool]}, or {ABSENT}."
        raise InputError(f"{text[:40]!r} is not a version of {tool}", advice, where=where)
    if tool == "nvcc":
        from gpumatrix.sources.toolchains.facts import find_nvcc  # slow to import

        find_nvcc(found[1], where=where)
    return found[1]
