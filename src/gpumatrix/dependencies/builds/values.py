"""The values with which setup.py is evaluated, and the operations on them. None has an effect outside its result."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from packaging.version import Version

_MOST_SIZE = 30_000  # items and characters in one value
_SCALARS = (str, int, float, type(None), Version, PurePosixPath, re.Match)
_METHODS = {
    str: "lower upper strip lstrip rstrip split rsplit splitlines startswith endswith join replace format find rfind "
    "index partition rpartition isdigit count removeprefix removesuffix",
    list: "index count",
    tuple: "index count",
    PurePosixPath: "joinpath relative_to with_suffix with_name as_posix",
    re.Match: "group groups",
}
_ATTRIBUTES = {Version: "major minor micro release base_version public", PurePosixPath: "parent name stem suffix parts"}
_WIDE_FIELD = re.compile(r"\{[^{}]*[.\[:!][^{}]*\}|\{[^{}]*\{|%[^sd%]")
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, holder: item in holder,
    ast.NotIn: lambda item, holder: item not in holder,
}


@dataclass(frozen=True, eq=False)
class Unknown:
    """A value that only running the script would tell."""

    text: str = ""  # the parts of it that are known, if it is a string


UNKNOWN = Unknown()


@dataclass(frozen=True)
class Imported:
    """A module from outside the tree or something in it, such as `os.path.join`. It may also be a built-in."""

    name: str


@dataclass(frozen=True, eq=False)
class Method:
    owner: Any
    name: str


@dataclass(eq=False)
class Scope:
    """The variables of a module, a class or a call."""

    file: str
    parent: "Scope | None" = None
    doubts: int = 0  # the number of undecided branches that were open when it began
    variables: dict[str, Any] = field(default_factory=dict)
    shared: set[str] = field(default_factory=set)  # declared `global` or `nonlocal`
    has_unseen_names: bool = False  # after `exec` or `import *`

    def chain(self) -> Iterator["Scope"]:
        yield self
        yield from self.parent.chain() if self.parent else ()


@dataclass(frozen=True, eq=False)
class Function:
    node: ast.FunctionDef | ast.Lambda
    scope: Scope


@dataclass(frozen=True, eq=False)
class Class:
    node: ast.ClassDef
    bases: Sequence[Any]

    def derives_from(self, suffix: str) -> bool:
        """Return whether the name of a base class from outside the tree ends with `suffix`."""
        return any(
            base.derives_from(suffix) if isinstance(base, Class) else getattr(base, "name", "").endswith(suffix)
            for base in self.bases
        )


@dataclass(frozen=True, eq=False)
class Extension:
    """An entry of `ext_modules`."""

    kind: str  # the name of the class or function that made it, such as CUDAExtension
    arguments: dict[str, Any]


@dataclass(frozen=True, eq=False)
class OpenFile:
    text: str | Unknown


class ScriptError(Exception):
    """An exception that the script would raise."""

    def __init__(self, kind: str, message: str = "") -> None:
        self.kind, self.message = kind, message
        self.place = ""  # its file and line


class TooComplex(Exception):
    """The script needs more steps, or larger values, than are allowed for reading it."""


def is_known(*values: Any) -> bool:
    """Return whether the values are small, and consist only of plain data."""
    waiting, size = list(values), 0
    while waiting and size < _MOST_SIZE:
        value = waiting.pop()
        if isinstance(value, list | tuple | dict):
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
        elif not isinstance(value, _SCALARS) or (isinstance(value, int) and abs(value) > 1 << 64):
            return False
        size += 1 + (len(value) if isinstance(value, list | tuple | dict) else len(str(value)) // 4)
    return size < _MOST_SIZE


def truth(value: Any) -> bool | None:
    """Return whether a value is true, or None if that is not known."""
    if isinstance(value, Unknown | Imported | Method):
        return None
    if isinstance(value, list | dict) and value and all(isinstance(item, Unknown) for item in value):
        return None  # what is added in an undecided branch may not be there
    return bool(value)


def items_of(value: Any) -> list[Any]:
    """Return what iterating over a value gives. An `Unknown` item stands for any number of items."""
    if isinstance(value, OpenFile) and isinstance(value.text, str):
        return value.text.splitlines(keepends=True)
    return bounded(list(value)) if isinstance(value, list | tuple | dict | str) else [UNKNOWN]


def bounded(items: list[Any]) -> list[Any]:
    if len(items) > _MOST_SIZE:
        raise TooComplex
    return items


def unknown_from(*values: Any) -> Unknown:
    """Return an unknown value that keeps the strings from which it was made."""
    parts = (value.text if isinstance(value, Unknown) else value for value in values)
    return Unknown(" ".join(part for part in parts if isinstance(part, str))[:200].strip())


def apply(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call a pure function on plain data. The result is unknown if an argument is, or if the call fails."""
    if not is_known(*arguments, keywords):
        return unknown_from(*arguments)
    try:
        result = function(*arguments, **keywords)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return UNKNOWN
    return result if is_known(result) else UNKNOWN


def operate(symbol: ast.AST, left: Any, right: Any) -> Any:
    """Return the result of a binary operator or a comparison."""
    if isinstance(symbol, ast.Add):
        if isinstance(left, list) or isinstance(right, list):
            return bounded(items_of(left) + items_of(right))
        if left is None and isinstance(right, str):
            raise ScriptError("TypeError", "unsupported operand type(s) for +: 'NoneType' and 'str'")
    if isinstance(symbol, ast.Is | ast.IsNot) and right is None and not isinstance(left, Unknown | Imported | Method):
        return OPERATORS[type(symbol)](left, None)
    if isinstance(symbol, ast.In | ast.NotIn) and isinstance(right, dict):
        right = list(right)
    is_numeric = isinstance(left, int | float) and isinstance(right, int | float)
    may_be_huge = isinstance(symbol, ast.Mult) or (isinstance(symbol, ast.Mod) and _is_wide(left, right))
    if type(symbol) not in OPERATORS or (may_be_huge and not is_numeric):
        return unknown_from(left, right)
    return apply(OPERATORS[type(symbol)], left, right)


def attribute_of(value: Any, name: str) -> Any:
    if isinstance(value, Unknown):
        return UNKNOWN
    return getattr(value, name) if name in _ATTRIBUTES.get(type(value), "").split() else Method(value, name)


def call_method(method: Method, arguments: list[Any], keywords: dict[str, Any], *, is_certain: bool) -> Any:
    """Call a method of a string, a list or the like. Unless the call `is_certain`, what it stores is unknown."""
    owner, name = method.owner, method.name
    if isinstance(owner, list) and name not in _METHODS[list].split():
        return _call_on_list(owner, name, arguments, is_certain=is_certain)
    if isinstance(owner, dict):
        return _call_on_dict(owner, name, arguments, keywords, is_certain=is_certain)
    if isinstance(owner, OpenFile):
        return owner.text if name == "read" else items_of(owner) if name == "readlines" else UNKNOWN
    if name in ("decode", "encode", "resolve", "absolute") and isinstance(owner, str | PurePosixPath):
        return owner
    is_too_wide = name in ("format", "join", "replace") and _is_wide(owner, *arguments, *keywords.values())
    if name not in _METHODS.get(type(owner), "").split() or is_too_wide:
        return unknown_from(owner, *arguments)
    return apply(getattr(type(owner), name), owner, *arguments, **keywords)


def store(holder: dict[Any, Any], key: Any, value: Any, *, is_certain: bool) -> None:
    key = key if isinstance(key, str | int) else UNKNOWN
    holder[key] = value if is_certain or key not in holder else either(holder[key], value)


def either(first: Any, second: Any) -> Any:
    """Return a value that stands for one of two."""
    if first is second or ((is_known(first, second) or isinstance(first, Imported)) and first == second):
        return first
    if isinstance(first, list) and isinstance(second, list):
        shared = next((at for at, pair in enumerate(zip(first, second, strict=False)) if pair[0] is not pair[1]), None)
        shared = min(len(first), len(second)) if shared is None else shared
        return [*first[:shared], *map(unknown_from, first[shared:] + second[shared:])]
    return unknown_from(first, second)


def _is_wide(template: Any, *values: Any) -> bool:
    """Return whether filling a string with values might need much memory, or reach into their attributes."""
    if not (isinstance(template, str) and is_known(*values)):
        return True
    return bool(_WIDE_FIELD.search(template)) or len(template) * len(str(values)) > 100 * _MOST_SIZE


def _call_on_list(items: list[Any], name: str, arguments: list[Any], *, is_certain: bool) -> Any:
    if name in ("append", "add", "insert", "extend", "update") and arguments:
        added = items_of(arguments[-1]) if name in ("extend", "update") else arguments[-1:]
        items[:] = bounded(items + (added if is_certain else list(map(unknown_from, added))))
    elif name == "remove" and is_known(*arguments):
        kept = [item for item in items if item not in arguments]
        items[:] = kept if is_certain else either(items, kept)
    elif name == "copy":
        return list(items)
    elif name not in ("sort", "reverse"):
        items[:] = map(unknown_from, items)
    return UNKNOWN


def _call_on_dict(
    holder: dict[Any, Any], name: str, arguments: list[Any], keywords: dict[str, Any], *, is_certain: bool
) -> Any:
    if name in ("items", "keys", "values"):
        return list(getattr(holder, name)())
    if name == "copy":
        return dict(holder)
    if name == "update":
        for source in (*arguments, keywords):
            for key, value in source.items() if isinstance(source, dict) else [(UNKNOWN, UNKNOWN)]:
                store(holder, key, value if is_certain else unknown_from(value), is_certain=is_certain)
    elif name in ("get", "pop", "setdefault") and arguments and isinstance(key := arguments[0], str | int):
        default = [*arguments, None][1]
        are_both_false = truth(default) is truth(holder.get(UNKNOWN)) is False
        value = holder.get(key, default if UNKNOWN not in holder or are_both_false else UNKNOWN)
        if name == "setdefault":
            store(holder, key, value, is_certain=is_certain)
        return value
    return UNKNOWN
