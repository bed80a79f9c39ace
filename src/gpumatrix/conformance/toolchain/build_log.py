"""Finds the cause of a failed build in its output, which ends with the messages of ninja, setuptools and pip."""

from __future__ import annotations

import re
from typing import NamedTuple, Sequence

from ..common.exhaustion import EXHAUSTED

_LONGEST_LINE = 400
_PIP_TAKES_OVER = re.compile(r"error: (subprocess-exited-with-error|metadata-generation-failed)")
_COMPILER_ERROR = re.compile(
    r"\S.*:\d+(:\d+)?: (fatal )?error\b"  # gcc and clang
    r"|\S.*\(\d+\): (catastrophic |internal )?error\b"  # nvcc's front end
    r"|(nvcc|ptxas|nvlink|fatbinary)\b.*\b(fatal|error) +:"
    r"|(<command-line>|\S*(cc1|cc1plus|gcc|cc|g\+\+|c\+\+|clang)): (fatal |internal compiler )?error:"
    r"|\S*\bld(\.\w+)?: (cannot |error: )|.*: (undefined reference to|multiple definition of) "
    r"|\S+\.(pyx|pxd|pxi):\d+:\d+: (?!warning)"  # Cython
    r"|error\[E\d+\]"  # rustc
    r"|CMake Error\b|(\S*/)?meson\.build:\d+:\d+: ERROR"
    r"|(/bin/)?(ba)?sh: .*not found"
)
_EXCEPTION = re.compile(
    r"([\w.]+\.)?\w*(Error|Exception|Exit|NotFound|Unavailable)(:|$)|error(:| in .* setup command:) "
)
# What a builder says when a program that it ran has failed.
_RELAYED = re.compile(r"Error compiling objects|CalledProcessError|[Cc]ommand\b.*\b(failed|returned)")
# A build may try out the compiler on a file of its own making, and carry on if that fails.
_TRIAL = re.compile(r"CMakeTmp|TryCompile|conftest\.c|flagcheck|/tmp\w{8}[/.]|^\w*(test|probe|check)\w*\.c(pp)?:")
_KILLED = re.compile(
    r"Killed$|FAILED: \[code=137\]|.*(Killed signal terminated program|died due to signal 9|<Signals\.SIGKILL)"
    r"|.*(internal compiler error: Killed|virtual memory exhausted|out of memory allocating)"
)
_DISK_FULL = re.compile(r".*(No space left on device|Disk quota exceeded)")


class FirstError(NamedTuple):
    line: str
    context: tuple[str, ...] = ()  # the lines after it that belong to it


def first_error(output: str) -> FirstError:
    """Return the compiler's first error, or else the exception that ended the build script."""
    lines = _lines_of_build(output)
    raised = next((at for at in reversed(range(len(lines))) if _EXCEPTION.match(lines[at])), None)
    failed_step = next((at for at, line in enumerate(lines) if line.startswith("FAILED: ")), None)
    errors = (at for at in range(failed_step or 0, len(lines)) if _COMPILER_ERROR.match(lines[at]))
    compiled = next((at for at in errors if failed_step is not None or not _TRIAL.search(lines[at])), None)
    if compiled is not None:
        line, context = _with_context(lines, compiled)
        is_own = raised is not None and raised > compiled + 1 and not _RELAYED.search(lines[raised])
        return FirstError(line, (*context, lines[raised]) if raised and is_own else context)
    if raised is not None:
        return _with_context(lines, raised)
    return FirstError(next(filter(None, reversed(lines)), "the build printed nothing"))


def exhaustion(output: str) -> str | None:
    """Return the line which shows that a build ran out of memory or disk space, or None if it did not."""
    first = first_error(output).line
    # A compiler's message may quote a name such as CUDA_ERROR_OUT_OF_MEMORY.
    if EXHAUSTED.search(first) and not _COMPILER_ERROR.match(first):
        return first
    lines = (line.strip()[:_LONGEST_LINE] for line in output.splitlines())
    return next((line for line in lines if _KILLED.match(line) or _DISK_FULL.match(line)), None)


def _lines_of_build(output: str) -> list[str]:
    """Return the lines before pip's own report, with the folder in which pip unpacked the source left out."""
    lines = []
    for line in map(str.strip, output.splitlines()):
        if _PIP_TAKES_OVER.match(line):
            break
        shortened = re.sub(r"/\S*/tmp/(pip-req-build-\w+|project)/", "", line[: 4 * _LONGEST_LINE])
        lines.append(re.sub(r"/\S*/(?=site-packages/)", "", shortened)[:_LONGEST_LINE])
    return lines


def _with_context(lines: Sequence[str], at: int) -> FirstError:
    after = [line for line in lines[at + 1 : at + 4] if line]
    # These two put their message on the next line.
    if after and (lines[at].startswith("CMake Error at") or lines[at].endswith("Error:")):
        return FirstError(f"{lines[at]} {after[0]}", tuple(after[1:]))
    return FirstError(lines[at], tuple(line for line in after[:1] if _COMPILER_ERROR.match(lines[at])))
