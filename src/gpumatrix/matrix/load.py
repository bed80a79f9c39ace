"""From a matrix file to its rows: defaults, grids, names and duplicates."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpumatrix.errors import InputError
from gpumatrix.files import digest_of
from gpumatrix.matrix.keys import ROW_KEYS, entries, listed, one_line, read_value
from gpumatrix.matrix.row import AXES, Indexes, Matrix, Row, has_prefix
from gpumatrix.matrix.tree import Node, Pairs, is_nothing, read_tree
from gpumatrix.matrix.versions import cuda_of_build

MAX_ROWS = 50_000
_SHORT_NAMES = {"python": "py", "torch": "torch", "tensorflow": "tf", "cuda": "cuda", "cudnn": "cudnn"}


@dataclass(frozen=True, slots=True)
class _Given:
    value: Any
    where: str


_Settings = dict[str, _Given]


def load_matrix(file: Path) -> Matrix:
    root = read_tree(file)
    top = {} if is_nothing(root) else entries(root, ("defaults", "rows", "grids", "indexes"), "a matrix file")
    top = {key: node for key, node in top.items() if not is_nothing(node)}
    default_keys = [key for key in ROW_KEYS if key != "name"]
    defaults = _read(entries(top["defaults"], default_keys, "defaults")) if "defaults" in top else {}
    rows: list[Row] = []
    for node in _filled(top.get("rows")):
        _check_count(len(rows) + 1, node)
        rows.append(_row(defaults, _read(entries(node, ROW_KEYS, "a row")), node))
    for node in _filled(top.get("grids")):
        rows.extend(_expand(node, defaults, len(rows)))
    if not rows:
        raise root.error("the file has no rows", "Add one, for example `rows: [{torch: 2.8.0}]`.")
    return Matrix(file, _named(rows), _indexes(top["indexes"]) if "indexes" in top else Indexes())


def _filled(node: Node | None) -> Iterator[Node]:
    for item in listed(node) if node else ():
        has_only_blanks = isinstance(item, Pairs) and not item.pairs and not item.merged
        if not is_nothing(item) and not has_only_blanks:
            yield item


def _read(nodes: dict[str, Node]) -> _Settings:
    return {key: _Given(read_value(key, node), node.where) for key, node in nodes.items()}


def _check_count(count: int, node: Node) -> None:
    if count > MAX_ROWS:
        raise node.error(f"the file means more than {MAX_ROWS:,} rows", "Shorten the lists, or split the file.")


def _row(defaults: _Settings, own: _Settings, node: Node) -> Row:
    settings = {**defaults, **own}
    values = {key: given.value for key, given in settings.items() if given.value}
    places = {"": node.where, **{key: given.where for key, given in settings.items()}}
    version, _, build = values.get("torch", "").partition("+")
    if build:
        values.update(torch=version, torch_build=build)
        if build != "cpu":
            cuda = values.setdefault("cuda", cuda_of_build(build))
            if cuda.split(".")[0] != cuda_of_build(build).split(".")[0]:
                raise InputError(
                    f"torch's {build} build cannot run on CUDA {cuda}",
                    f"Write `torch: {version}`, which takes the build for the row's CUDA.",
                    where=places["torch"],
                )
    row = Row(**{"name": "", **values}, places=places)
    if not row.frameworks:
        raise node.error("this row has neither torch nor tensorflow", "Add one, such as `torch: 2.8.0`.")
    return row


def _expand(grid: Node, defaults: _Settings, rows_so_far: int) -> Iterator[Row]:
    nodes = entries(grid, (*ROW_KEYS, "exclude"), "a grid")
    exclusions = [(node, _exclusion(node)) for node in _filled(nodes.pop("exclude", None))]
    axes = {
        axis: choices
        for axis in AXES
        if axis in nodes
        and (choices := [_Given(read_value(axis, item), item.where) for item in listed(nodes.pop(axis))])
    }
    common = _read(nodes)
    prefix = common.pop("name").value if "name" in common else None
    _check_count(rows_so_far + math.prod(map(len, axes.values())), grid)
    rows = []
    for combination in itertools.product(*axes.values()):
        own = {**common, **dict(zip(axes, combination, strict=True))}
        # With `none` in both frameworks' lists, one combination has nothing to test.
        if not all(axis in axes and own[axis].value is None for axis in ("torch", "tensorflow")):
            rows.append(_row(defaults, own, grid))
    excluded: set[Row] = set()
    for node, exclusion in exclusions:
        matching = {row for row in rows if _is_excluded(row, exclusion)}
        if not matching:
            raise node.error("this exclusion matches no row of its grid", "Check its versions, or remove it.")
        excluded |= matching
    for row in rows:
        if row not in excluded:
            yield replace(row, name=f"{prefix}-{_derived_name(row)}") if prefix else row


def _exclusion(node: Node) -> dict[str, list[str | None]]:
    exclusion = {
        axis: [read_value(axis, item) for item in listed(value)]
        for axis, value in entries(node, AXES, "an exclusion").items()
    }
    if not exclusion:
        raise node.error("this exclusion names no version", "Give it one, or remove it.")
    return exclusion


def _is_excluded(row: Row, exclusion: dict[str, list[str | None]]) -> bool:
    def matches(axis: str, wanted: str | None) -> bool:
        version, _, build = (wanted or "").partition("+")
        return has_prefix(getattr(row, axis), version or None) and build in ("", row.torch_build)

    return all(any(matches(axis, wanted) for wanted in choices) for axis, choices in exclusion.items())


def _derived_name(row: Row) -> str:
    parts = [f"{short}{version}" for axis, short in _SHORT_NAMES.items() if (version := getattr(row, axis))]
    return "-".join([*parts, "cpu"] if row.torch_build == "cpu" else parts)


def _named(rows: Iterable[Row]) -> tuple[Row, ...]:
    by_content: dict[str, Row] = {}
    by_name: dict[str, Row] = {}
    for row in rows:
        content = digest_of(row.resolver_input, row.env, row.base_image)
        if twin := by_content.get(content):
            raise InputError(
                f"the row {row.name or _derived_name(row)} repeats the one at {twin.where()}",
                "Remove one, or exclude it from its grid.",
                where=row.where(),
            )
        name = row.name or _derived_name(row)
        if not row.name and name.lower() in by_name:
            name = f"{name}-{content[:6]}"
        # Names that differ only in case would share a folder on some file systems.
        if twin := by_name.get(name.lower()):
            raise InputError(
                f"the name {name!r} is taken by the row at {twin.where()}",
                "Rename one.",
                where=row.where("name"),
            )
        by_content[content] = by_name[name.lower()] = replace(row, name=name)
    return tuple(by_name.values())


def _indexes(node: Node) -> Indexes:
    addresses = {}
    for key, value in entries(node, ("default", "torch"), "indexes").items():
        address = one_line(key, value).text.strip()
        if not address.startswith(("https://", "http://", "file://")):
            raise value.error(f"the {key} index is not an address", "Start it with https://, http:// or file://.")
        if "@" in address.split("/")[2]:
            raise value.error(
                "this address holds a credential, and a matrix file is meant to be shared",
                "Take it out, and put it in ~/.netrc.",
            )
        addresses[key] = address
    return Indexes(**addresses)
