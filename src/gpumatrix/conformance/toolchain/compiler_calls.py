"""Find where a Python file starts a compiler, and under which conditions, without importing or parsing it.

The file may be written for another Python than this one, so its blocks are told apart by their indentation alone.
"""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

from ..common.toolchain_facts import Builder, ToolName

_LOADERS = r"(?:load|load_inline|_jit_compile)"
_STARTS_PROGRAM = re.compile(r"\bsubprocess\b|\bcall_capture_output\b|\bos\.system\(")
_NAMES_NVCC = re.compile(r"""["'/]nvcc(?:\.exe)?["' ]""")
_FINDS_TOOLKIT = re.compile(r"\bCUDA_HOME\b|\bCUDA_PATH\b|" + _NAMES_NVCC.pattern)
_READS_VARIABLE = re.compile(r"""\b(?:environ(?:\.get)?|getenv)[(\[]\s*["'](\w+)["'](?:,\s*["']?(\w*))?""")
_STRING_OR_COMMENT = re.compile(
    r'''("""[\s\S]*?"""|\'\'\'[\s\S]*?\'\'\'|#.*)|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*\''''
)
_HAS_GPU = re.compile(r"(el)?if (?!not\b).*\bcuda\.is_available\(\)")
_OTHER_DEVICE = re.compile(
    r"(?i)(el)?if (not .*cuda\.is_available\(\)|(?!not\b|.* is None)\S*(?<![a-z])(hip|rocm|xpu|mps)\b)"
)
_MOST_CALLS = 20


class CompilerCall(NamedTuple):
    """A place in a Python file that compiles code."""

    builder: Builder
    tools: list[ToolName]
    line: int
    runs_at_import: bool = False
    switch: str | None = None  # the setting without which it does not run, such as USE_CUDA=1
    needs_gpu: bool = False  # it runs only if torch sees a GPU
    is_optional: bool = False  # a failure is caught, or it runs only without an NVIDIA GPU
    instead_of: tuple[str, ...] = ()  # it runs only if one of these top-level modules fails to import
    seeks_toolkit: bool = False  # the file looks for a CUDA toolkit itself


def find_call(source: str) -> CompilerCall | None:
    """Return the call of a compiler in a Python file that is the most certain to run, or None if it has none."""
    if not any(word in source for word in ("cpp_extension", "nvcc", "nvrtc", "CC")):
        return None
    code = _without_prose(source)
    nvrtc = re.search(r"\bnvrtc\.(?:nvrtcC|c)ompileProgram\(", code)
    if nvrtc:
        return CompilerCall("cupy", [], _line_of(nvrtc))
    seeks_toolkit = bool(_FINDS_TOOLKIT.search(code))
    loads = list(_loads(code))
    if loads:
        call = min(loads, key=lambda call: (bool(call.switch), call.is_optional, not call.runs_at_import))
        return call._replace(seeks_toolkit=seeks_toolkit)
    if not _STARTS_PROGRAM.search(code):
        return None
    nvcc = _NAMES_NVCC.search(code)
    # Many packages run nvcc only to report its version.
    if nvcc and re.search(r"""["' ]-(?:o|c|arch|gencode|-?cubin|-?ptx|-?shared)["' =]""", code):
        tools: list[ToolName] = ["nvcc", "c++", "ninja"] if re.search(r"""["']ninja["']""", code) else ["nvcc", "c++"]
        builder: Builder = "cuda-home" if "CUDA_HOME" in code else "path"
        return CompilerCall(builder, tools, _line_of(nvcc), seeks_toolkit=True)
    compiler = re.search(r"""(?:environ\.get|getenv)\(["']CC["']""", code)
    if compiler and "-shared" in code and re.search(r"get_paths?\(", code):
        return CompilerCall("triton", ["cc", "Python.h"], _line_of(compiler))
    return None


def _without_prose(source: str) -> str:
    """Remove the comments and the triple-quoted strings, and keep every line's number."""
    return _STRING_OR_COMMENT.sub(lambda match: "\n" * match[1].count("\n") if match[1] else match[0], source)


def _line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1


def _loads(code: str) -> Iterator[CompilerCall]:
    """Yield the calls of torch.utils.cpp_extension's functions that compile and load an extension."""
    modules = ["cpp_extension", *re.findall(r"\bcpp_extension as (\w+)", code)]
    names = [rf"{module}\.{_LOADERS}" for module in modules]
    for imported in re.findall(r"from torch\.utils\.cpp_extension import (\([^)]*\)|.*)", code):
        names += [
            rf"(?<![\w.]){alias or name}" for name, alias in re.findall(rf"\b({_LOADERS})\b(?: as (\w+))?", imported)
        ]
    call = re.compile(rf"(?<!def )(?:{'|'.join(names)}) *[(\\]")
    lines = code.split("\n")
    for number in [number for number, line in enumerate(lines) if call.search(line)][:_MOST_CALLS]:
        found = CompilerCall("torch", ["nvcc", "c++", "Python.h", "ninja"], number + 1, runs_at_import=True)
        for header in _enclosing(lines, number):
            found = _inside(found, lines, header, call)
        yield found


def _inside(found: CompilerCall, lines: list[str], header: int, call: re.Pattern[str]) -> CompilerCall:
    """Return a call with the conditions that one block around it adds. The block starts at line `header`."""
    text = lines[header].strip()
    function = re.match(r"(?:async )?def (\w+)", text)
    if function:
        is_called = any(re.match(rf"([\w.]+ = )?{function[1]}\(", line) for line in lines)
        return found._replace(runs_at_import=found.runs_at_import and is_called)
    if text == "try:":
        return found._replace(is_optional=found.is_optional or _is_handled(lines, header, call))
    if text.startswith("except"):
        tried = "\n".join(lines[_statement_start(lines, header) : header])
        return found._replace(instead_of=(*found.instead_of, *re.findall(r"(?m)^\s*(?:from|import) (\w+)", tried)))
    if text.startswith("else"):
        is_elsewhere = bool(_HAS_GPU.match(lines[_statement_start(lines, header)].strip()))
        return found._replace(runs_at_import=False, is_optional=found.is_optional or is_elsewhere)
    if not text.startswith(("if ", "elif ")):
        return found
    if _HAS_GPU.match(text):
        return found._replace(needs_gpu=True)
    switch = _switch_in(text, "\n".join(lines))
    if switch or _READS_VARIABLE.search(text):  # a variable that is no switch only turns it off
        return found._replace(switch=found.switch or switch)
    return found._replace(runs_at_import=False, is_optional=found.is_optional or bool(_OTHER_DEVICE.match(text)))


def _statement_start(lines: list[str], clause: int) -> int:
    """Return the line of the `if` or `try` that an `else` or `except` belongs to."""
    starts = (at for at in range(clause, -1, -1) if _indent(lines[at]) == _indent(lines[clause]))
    return next((at for at in starts if re.match(r"\s*(if|try|for|while)\b", lines[at])), clause)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _enclosing(lines: list[str], number: int) -> Iterator[int]:
    """Yield the number of the first line of each block around a line, innermost first."""
    indent = _indent(lines[number])
    for earlier in range(number - 1, -1, -1):
        text = lines[earlier].strip()
        # A line that starts with a bracket ends a header that began further up.
        if text and text[0] not in ")]" and _indent(lines[earlier]) < indent:
            indent = _indent(lines[earlier])
            yield earlier


def _switch_in(condition: str, code: str) -> str | None:
    """Return the setting without which a condition is false, such as `USE_CUDA=1`, if there is one."""
    if re.search(r"\bnot\b|!=|\bor\b|\bis None\b", condition):
        return None
    for name in re.findall(r"\w+", condition)[1:4]:
        assigned = re.search(rf"(?m)^[ \t]*{name} = (.*)", code)
        condition += f" {assigned[1]}" if assigned else ""
    read, compared = _READS_VARIABLE.search(condition), re.search(r"""== *["']?(\w+)""", condition)
    if not read:
        return None
    wanted, default = compared[1] if compared else "1", read[2] or ""
    is_on_by_default = default == wanted if compared else default.lower() not in ("", "0", "false", "none")
    return None if is_on_by_default else f"{read[1]}={wanted}"


def _is_handled(lines: list[str], start: int, call: re.Pattern[str]) -> bool:
    """Return whether the `try` at line `start` catches a failed build, and then neither raises nor compiles again."""
    handlers: list[str] = []
    for line in filter(str.strip, lines[start + 1 :]):
        is_clause = _indent(line) <= _indent(lines[start])
        if is_clause and not line.lstrip().startswith("except"):
            break
        if is_clause or handlers:
            handlers.append(line)
    catches = any(re.match(r"\s*except(\s*:|.*(Exception|RuntimeError)\b)", line) for line in handlers)
    return catches and not any(re.search(r"\braise\b", line) or call.search(line) for line in handlers)
