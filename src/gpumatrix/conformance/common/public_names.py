"""Chooses the names of a package that its users would import, so that `doctor` and `check` test the same ones.

Many packages load most of their code only when a name is first used, so a bare `import` shows little. Loading every
name would take minutes for some of them, and would fail on parts that few users need.
"""

from __future__ import annotations

import keyword
import re
from typing import Iterable, Iterator, Sequence

MOST_NAMES = 40
_LONGEST_DESCRIPTION = 200_000

_PROMPT = re.compile(r"^[ \t|]*(?:>>>|\.\.\.)?[ \t]*", re.MULTILINE)
_COMMENT = re.compile(r"#.*")
_FROM_IMPORT = re.compile(r"^from +([\w.]+) +import +(?:\(([\w\s,]*)\)|([\w ,*]+)$)", re.MULTILINE)
_IMPORT = re.compile(r"^import +([\w., ]+)$", re.MULTILINE)
_IMPORTED = re.compile(r"([\w.*]+)(?: +as +(\w+))?")
_CALL = re.compile(r"(?<![\w./])(\w+)\.(\w+)[\w.]*\(")


def description_of(metadata: str) -> str:
    """Return the long description in the text of a METADATA file, which is usually the package's README."""
    return metadata.replace("\r\n", "\n").partition("\n\n")[2]


def example_names(modules: Sequence[str], description: str) -> list[str]:
    """Return the dotted names within `modules` that the examples in a package's description import or call.

    Each is a submodule or a name in a module. Examples can be out of date, so a name that does not exist is no fault.
    """
    prefixes = tuple(f"{module}." for module in modules)
    names = (name for name in _names_in(description[:_LONGEST_DESCRIPTION]) if name.startswith(prefixes))
    return list(dict.fromkeys(filter(_is_public, names)))[:MOST_NAMES]


def public_names(module: str, exported: Iterable[str], examples: Iterable[str]) -> list[str]:
    """Return the dotted names to import after the top-level `module` itself.

    These are the `examples` within it, from example_names(), and its `exported` names if there are few. A module
    exports the names in its `__all__`.
    """
    own = sorted(filter(_is_public, {f"{module}.{name}" for name in exported}))
    shown = [name for name in examples if name.startswith(f"{module}.")]
    return list(dict.fromkeys([*shown, *(own if len(own) <= MOST_NAMES else ())]))


def _names_in(description: str) -> Iterator[str]:
    lines = (_COMMENT.sub("", line).rstrip() for line in _PROMPT.sub("", description).splitlines())
    code = "\n".join(lines)
    for module, in_brackets, in_line in _FROM_IMPORT.findall(code):
        for name, _ in _imported(in_brackets or in_line):
            yield module if name == "*" else f"{module}.{name}"
    bound = {}
    for statement in _IMPORT.findall(code):
        for name, alias in _imported(statement):
            yield name
            top = name.partition(".")[0]
            bound[alias or top] = name if alias else top
    yield from (f"{bound[variable]}.{name}" for variable, name in _CALL.findall(code) if variable in bound)


def _imported(names: str) -> list[tuple[str, str]]:
    """Split `a as b, c` into names and their aliases. Return nothing for a sentence that only starts like an import."""
    matches = [_IMPORTED.fullmatch(name.strip()) for name in names.split(",") if name.strip()]
    return [(match[1], match[2] or "") for match in matches if match] if all(matches) else []


def _is_public(name: str) -> bool:
    return all(part.isidentifier() and part[0] != "_" and not keyword.iskeyword(part) for part in name.split("."))
