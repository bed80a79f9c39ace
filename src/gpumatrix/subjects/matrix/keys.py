"""Defines the keys of a matrix file and their alternative spellings, and parses their values."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from packaging.requirements import Requirement

from gpumatrix.errors import suggest
from gpumatrix.frameworks import FRAMEWORKS, ROW_AXES
from gpumatrix.model.finding import FINDING_CODES, MACHINE_FAILURES
from gpumatrix.model.platforms import parse_platform
from gpumatrix.subjects.matrix.conda_specs import read_spec
from gpumatrix.subjects.matrix.following import Following, parse_following
from gpumatrix.subjects.matrix.ranges import VersionRange, parse_range
from gpumatrix.subjects.matrix.tree import Items, Node, Pairs, Text, is_blank, is_nothing
from gpumatrix.subjects.matrix.versions import read_version

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
IMAGE_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._/:@-]{0,400}"
EXPECTABLE = ("broken", "conflict", *(code for code in FINDING_CODES if code not in MACHINE_FAILURES))
GRID_AXES = (*ROW_AXES, "platform")

OTHER_SPELLINGS = {
    **{spelling: name for name, framework in FRAMEWORKS.items() for spelling in framework.spellings},
    "py": "python",
    "locked": "as_locked",
    "g++": "gcc",
    "gxx": "gcc",
    "cu_dnn": "cudnn",
    "base": "base_image",
    "baseimage": "base_image",
    "image": "base_image",
}


def entries(node: Node, known: Collection[str], what: str) -> dict[str, Node]:
    """Turn a YAML mapping into a dict: normalise keys, apply `<<` merges and drop blank values. Reject unknown keys."""
    found: dict[str, Node] = {}
    for name, (key, value) in _pairs(node, what, _plain_key).items():
        if name in known:
            if not is_blank(value):
                found[name] = value
        elif not (key.text.startswith(("x-", ".")) and "rows" in known):
            raise key.error(f"{key.text!r} is not a key of {what}", _advice_on_key(key.text, name, known))
    return found


def listed(node: Node) -> Iterator[Node]:
    """Yield the items of a list, or a single value as if it were a list of one."""
    for item in node.items if isinstance(node, Items) else (node,):
        if not is_blank(item):
            yield item


def one_line(key: str, node: Node) -> Text:
    """Return `node` if it is a single line of printable text. Otherwise raise an InputError that names `key`."""
    if not isinstance(node, Text):
        is_axis_list = key in GRID_AXES and isinstance(node, Items)
        raise node.error(
            f"{key} takes one value here",
            "To try several versions, move this entry under `grids:`." if is_axis_list else "Write the value as text.",
        )
    if not node.text.strip().replace("\t", " ").isprintable():
        raise node.error(f"{key} has a line break or an invisible character", "Retype the value on one line.")
    return node


def read_value(key: str, node: Node) -> Any:
    """Parse the YAML value of a matrix row's key, such as `torch` or `packages`. Return None for `none`."""
    if is_nothing(node):
        return None
    if key in ROW_AXES:
        return (
            _following(key, one_line(key, node))
            or _range(key, one_line(key, node))
            or read_version(key, one_line(key, node))
        )
    return _READERS[key](key, node)


def _following(key: str, node: Text) -> Following | None:
    try:
        following = parse_following(node.text)
    except ValueError as error:
        advice = (
            'Write project, project-oldest, project-middle or project-newest, or one such as "project-oldest >=2.4".'
        )
        raise node.error(f"{node.text!r} is not a way to follow the project's versions", advice) from error
    if following and key not in FRAMEWORKS:
        raise node.error(
            f"only a framework can take its version from the project, and {key} is not a framework", "Name a version."
        )
    return following


def _range(key: str, node: Text) -> VersionRange | None:
    try:
        return parse_range(node.text)
    except ValueError as error:
        raise node.error(
            f"{node.text!r} is not a range of {key} versions", 'Write a range like ">=2.4,<2.9".'
        ) from error


def _plain_key(text: str) -> str:
    name = re.sub(r"[ -]+", "_", text.strip().lower())
    return OTHER_SPELLINGS.get(name, name)


def _advice_on_key(typed: str, name: str, known: Collection[str]) -> str:
    if ":" in typed:
        return "Put a space after the colon."
    if name in ROW_KEYS and "rows" in known:
        return "This key belongs to a row: indent it under `rows:` or `defaults:`."
    return suggest(name, list(known), f"The keys are {', '.join(known)}.")


def _pairs(node: Node, what: str, plain: Callable[[str], str]) -> dict[str, tuple[Text, Node]]:
    if not isinstance(node, Pairs):
        raise node.error(f"{what} needs keys and values", "Write `key: value`, with a space after the colon.")
    pairs: dict[str, tuple[Text, Node]] = {}
    for key, value in node.pairs:
        name = plain(key.text)
        if name in pairs:
            raise key.error(
                f"{name} is given twice, first on line {pairs[name][0].line}",
                "Remove the duplicate key, or start a new entry with `- `.",
            )
        pairs[name] = (key, value)
    for source in node.merged:
        pairs = {**_pairs(source, what, plain), **pairs}
    return pairs


def _matching(pattern: str, advice: str) -> Callable[[str, Node], str]:
    def read(key: str, node: Node) -> str:
        text = one_line(key, node).text.strip()
        if not re.fullmatch(pattern, text):
            raise node.error(f"{text!r} is not a valid {key}", advice)
        return text

    return read


def _each(read: Callable[[str, Text], str]) -> Callable[[str, Node], tuple[str, ...]]:
    def read_all(key: str, node: Node) -> tuple[str, ...]:
        texts = (one_line(key, item) for item in listed(node) if not is_nothing(item))
        return tuple(dict.fromkeys(read(key, text) for text in texts))

    return read_all


def _requirement(key: str, node: Text) -> str:
    try:
        requirement = Requirement(node.text.strip())
    except (ValueError, RecursionError) as error:
        raise node.error(
            f"{node.text!r} in {key} is not a requirement",
            'Write the requirement as for pip, in quotes if it has a comma or brackets: "numpy>=1.26,<2".',
        ) from error
    if requirement.url:
        raise node.error(
            f"{requirement.name} is given as a URL, which a row's lock file cannot hold",
            "Put the package's wheel on a package index, and require it by version.",
        )
    return str(requirement)


def _expectation(key: str, node: Text) -> str:
    code = re.sub(r"[ _]", "-", node.text.strip().lower())
    if code not in EXPECTABLE:
        choices = f"Leave out `expect` for a row that works, or use one of {', '.join(EXPECTABLE)}."
        raise node.error(f"{node.text!r} is not a fault that a row can {key}", suggest(code, EXPECTABLE, choices))
    return code


def _switch(key: str, node: Node) -> bool:
    text = one_line(key, node).text.strip().lower()
    if text not in ("true", "yes", "on", "false", "no", "off"):
        raise node.error(f"{key} must be true or false", f"Write `{key}: true`.")
    return text in ("true", "yes", "on")


def _variables(key: str, node: Node) -> tuple[tuple[str, str], ...]:
    variables = {}
    for name, (typed, value) in _pairs(node, key, str.strip).items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise typed.error(f"{name!r} is not a variable name", "Write `NAME: value`, in letters, digits and _.")
        variables[name] = one_line(name, value).text.strip("\n")
    return tuple(sorted(variables.items()))


_READERS: dict[str, Callable[[str, Node], Any]] = {
    "name": _matching(
        NAME_PATTERN, "The name is used for a folder and an image: use up to 100 letters, digits, . _ and -."
    ),
    "packages": _each(_requirement),
    "conda": _each(read_spec),
    "overrides": _each(_requirement),
    "env": _variables,
    "base_image": _matching(IMAGE_PATTERN, "Name the image as for `docker pull`, such as python:3.11-slim."),
    "tags": _each(lambda _, node: node.text.strip()),
    "expect": _each(_expectation),
    "as_locked": _switch,
    "platform": lambda key, node: parse_platform(one_line(key, node).text, node.where),
}
ROW_KEYS = (*ROW_AXES, *_READERS)
