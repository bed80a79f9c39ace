"""Turns a matrix file into rows: applies defaults, expands grids, and names the rows."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from gpumatrix.dependencies.selection import pythons_for
from gpumatrix.errors import InputError
from gpumatrix.frameworks import AXES, FRAMEWORKS, ROW_AXES
from gpumatrix.frameworks.from_conda import conda_name
from gpumatrix.model.platforms import LINUX, Platform
from gpumatrix.model.row import DEFAULT_PYTHON, Indexes, Matrix, Row
from gpumatrix.model.versions import cuda_of_build, has_prefix, major
from gpumatrix.subjects.matrix.as_locked import as_locked
from gpumatrix.subjects.matrix.conda_specs import conda_frameworks, names_a_framework
from gpumatrix.subjects.matrix.declared import Declared
from gpumatrix.subjects.matrix.following import Following, allowed_releases
from gpumatrix.subjects.matrix.keys import GRID_AXES, ROW_KEYS, entries, listed, one_line, read_value
from gpumatrix.subjects.matrix.naming import Entry, derived_name, named
from gpumatrix.subjects.matrix.project import read_project, with_project
from gpumatrix.subjects.matrix.ranges import Releases, VersionRange, concrete, implied_python
from gpumatrix.subjects.matrix.size import Size
from gpumatrix.subjects.matrix.tree import Node, Pairs, Text, is_nothing, read_tree
from gpumatrix.subjects.matrix.versions import read_version
from gpumatrix.system.index_settings import login_in

_NOT_IN_THE_FILE = ""


@dataclass(frozen=True, slots=True)
class _Given:
    value: Any
    where: str


_Settings = dict[str, _Given]


@dataclass(frozen=True)
class _Sources:
    """Resolves values such as `latest` and `project-oldest`, from the package index and the project's requirements."""

    releases: Releases
    declared: Declared | None

    def project(self, given: _Given) -> Declared:
        if not self.declared:
            raise InputError(
                "this value takes its version from a project, but the matrix file names no project",
                "Add `project: .`.",
                where=given.where,
            )
        return self.declared


_SourcesOn = Callable[[Platform], _Sources]
ReleasesOn = Callable[[Indexes, Platform], Releases]


def _no_index(indexes: Indexes, platform: Platform) -> Releases:
    return lambda axis, version_range, python: ()


def load_matrix(file: Path, releases_on: ReleasesOn = _no_index, platform: Platform = LINUX) -> Matrix:
    """Read a matrix file into rows. `releases_on` expands version ranges. `platform` is for rows that name none."""
    root = read_tree(file)
    top = (
        {} if is_nothing(root) else entries(root, ("defaults", "rows", "grids", "indexes", "project"), "a matrix file")
    )
    top = {key: node for key, node in top.items() if not is_nothing(node)}
    default_keys = [key for key in ROW_KEYS if key not in ("name", "as_locked")]
    defaults = _read(entries(top["defaults"], default_keys, "defaults")) if "defaults" in top else {}
    indexes = _indexes(top["indexes"]) if "indexes" in top else Indexes()
    project, declared = read_project(top["project"], file.parent) if "project" in top else (None, None)
    defaults.setdefault("platform", _Given(platform, _NOT_IN_THE_FILE))

    @cache
    def sources(of_row: Platform) -> _Sources:
        return _Sources(releases_on(indexes, of_row), declared and replace(declared, platform=of_row))

    rows: list[Entry] = []
    size = Size()
    for node in _filled(top.get("rows")):
        for entry in _single(_over(defaults, _read(entries(node, ROW_KEYS, "a row"))), node, sources):
            rows.append(size.counted(entry, node))
    for node in _filled(top.get("grids")):
        rows.extend(_expand(node, defaults, size, sources))
    if not rows:
        raise root.error("the file has no rows", "Add a row, for example `rows: [{torch: 2.8.0}]`.")
    if not project or not declared:
        return Matrix(file, named(rows), indexes)
    return Matrix(file, tuple(with_project(row, project, declared) for row in named(rows)), indexes, project)


def _over(defaults: _Settings, written: _Settings) -> _Settings:
    """Merge the matrix file's defaults into a row. An `as_locked` row inherits only Python's and the compilers'."""
    if not ("as_locked" in written and written["as_locked"].value):
        return {**defaults, **written}
    for key in (key for key in written if key in AXES and key != "python" and written[key].value):
        raise InputError(
            f"an as_locked row gets {key} from the project", f"Remove {key}, or as_locked.", where=written[key].where
        )
    if "conda" in written and names_a_framework(written["conda"].value or ()):
        raise InputError(
            "an as_locked row gets its frameworks from the project",
            "Remove the framework from conda, or remove as_locked.",
            where=written["conda"].where,
        )
    inherited = {key: given for key, given in defaults.items() if key == "python" or key not in AXES}
    if "conda" in inherited and names_a_framework(inherited["conda"].value or ()):
        del inherited["conda"]
    return {**inherited, **written}


def _filled(node: Node | None) -> Iterator[Node]:
    for item in listed(node) if node else ():
        has_only_blanks = isinstance(item, Pairs) and not item.pairs and not item.merged
        if not is_nothing(item) and not has_only_blanks:
            yield item


def _read(nodes: dict[str, Node]) -> _Settings:
    return {key: _Given(read_value(key, node), node.where) for key, node in nodes.items()}


def _single(settings: _Settings, node: Node, sources: _SourcesOn) -> list[Entry]:
    for key, given in settings.items():
        if (isinstance(given.value, VersionRange) and given.value.limits) or given.value == Following():
            raise InputError(
                f"{key} takes one value here", "To try a range, move this entry under `grids:`.", where=given.where
            )
    return _some(list(_entries(settings, node, sources)), node)


def _entries(settings: _Settings, node: Node, sources_on: _SourcesOn) -> Iterator[Entry]:
    sources = sources_on(settings["platform"].value or LINUX)
    following = {axis: given for axis, given in settings.items() if isinstance(given.value, Following)}
    versions = {axis: settings[axis].value for axis in ROW_AXES if axis in settings and axis not in following}
    for chosen in concrete(versions, sources.releases):
        python = chosen.get("python") or versions.get("python")
        choices = [_followed(axis, given, python or DEFAULT_PYTHON, sources) for axis, given in following.items()]
        for followed in itertools.product(*choices):
            values = chosen | dict(zip(following, followed, strict=True))
            exact = {**settings, **{axis: _Given(version, settings[axis].where) for axis, version in values.items()}}
            is_locked = "as_locked" in settings and settings["as_locked"].value
            row = _locked_row(exact, node, sources) if is_locked else _row(exact, node)
            # Its results must not be taken for those of the row as the file means it.
            is_moved = settings["platform"].where == _NOT_IN_THE_FILE and row.platform != LINUX
            if row.name and is_moved:
                row = replace(row, name=row.name + row.platform.name_suffix)
            yield Entry(row, bool(values) or is_moved)


def _followed(axis: str, given: _Given, python: str, sources: _Sources) -> list[str]:
    allowed = allowed_releases(sources.project(given), axis, python, sources.releases)
    file, _, line = given.where.rpartition(":")
    return [read_version(axis, Text(Path(file), int(line), release)) for release in given.value.among(allowed)]


def _locked_row(settings: _Settings, node: Node, sources: _Sources) -> Row:
    declared = sources.project(settings["as_locked"])
    values = {key: given.value for key, given in settings.items() if given.value and key != "as_locked"}
    python = values.get("python") or pythons_for(declared.manifest, declared.texts)[0]
    row = Row(**{"name": "", **values, "python": python}, places={"": node.where})
    if not (row := as_locked(row, declared, sources.releases)).frameworks:
        raise node.error(
            f"the project installs no framework on Python {python}, as far as its files say",
            "Add the extra that installs a framework to the project's `extras`, or remove this row.",
        )
    return row


def _some(found: list[Entry], node: Node) -> list[Entry]:
    if not found:
        raise node.error("the package index has no release that fits this entry", "Check the entry's versions.")
    return found


def _row(settings: _Settings, node: Node) -> Row:
    values = {key: given.value for key, given in settings.items() if given.value}
    places = {"": node.where, **{key: given.where for key, given in settings.items()}}
    frameworks = {}
    for name in (name for name in FRAMEWORKS if name in values):
        frameworks[name], _, build = values.pop(name).partition("+")
        if build:
            values["torch_build"] = build
        if build not in ("", "cpu") and major(values.setdefault("cuda", cuda_of_build(build))) != major(
            cuda_of_build(build)
        ):
            raise InputError(
                f"{name}'s {build} build cannot run on CUDA {values['cuda']}",
                f"Write `{name}: {frameworks[name]}`, which takes the build for the row's CUDA.",
                where=places[name],
            )
    if specs := values.get("conda"):
        from_conda = conda_frameworks(specs, frameworks, values.get("python"), places["conda"])
        versions = frameworks | from_conda.versions
        frameworks = {name: versions[name] for name in FRAMEWORKS if name in versions}
        values["conda_frameworks"] = from_conda.names
        if from_conda.python:
            values["python"] = from_conda.python
        if from_conda.is_cpu_torch:
            values["torch_build"] = "cpu"
    if not frameworks and not values.get("conda_frameworks"):
        first = next(iter(FRAMEWORKS.values()))
        raise node.error(
            f"this row has neither {' nor '.join(FRAMEWORKS)}",
            f"Add a framework, such as `{first.name}: {first.example}`"
            + (f", or add {conda_name(first.name)} to `conda`." if specs else "."),
        )
    return Row(**{"name": "", "python": implied_python(frameworks), **values}, frameworks=frameworks, places=places)


def _expand(grid: Node, defaults: _Settings, size: Size, sources: _SourcesOn) -> Iterator[Entry]:
    nodes = entries(grid, (*ROW_KEYS, "exclude"), "a grid")
    exclusions = [(node, _exclusion(node)) for node in _filled(nodes.pop("exclude", None))]
    axes = {
        axis: choices
        for axis in GRID_AXES
        if axis in nodes
        and (choices := [_Given(read_value(axis, item), item.where) for item in listed(nodes.pop(axis))])
    }
    common = _read(nodes)
    prefix = common.pop("name").value if "name" in common else None
    size.require_room(math.prod(map(len, axes.values())), grid)
    rows: list[Entry] = []
    for combination in itertools.product(*axes.values()):
        written = {**common, **dict(zip(axes, combination, strict=True))}
        settings = _over(defaults, written)
        # With `none` in each framework's list, one combination has nothing to test.
        is_empty = not any(settings[name].value for name in FRAMEWORKS if name in settings)
        is_empty = is_empty and not ("conda" in settings and names_a_framework(settings["conda"].value or ()))
        if not (is_empty and len(FRAMEWORKS.keys() & axes) > 1):
            rows += (size.counted(entry, grid) for entry in _entries(settings, grid, sources))
    excluded_versions = sum(len(choices) for _, exclusion in exclusions for choices in exclusion.values())
    size.compare(len(rows) * excluded_versions, grid)
    excluded: set[Row] = set()
    for node, exclusion in exclusions:
        matching = {row for row, _ in rows if _is_excluded(row, exclusion)}
        if not matching and not any(entry.is_derived for entry in rows):
            raise node.error("this exclusion matches no row of its grid", "Correct or remove the exclusion.")
        excluded |= matching
    for row, is_derived in _some(rows, grid):
        if row not in excluded:
            yield Entry(replace(row, name=f"{prefix}-{derived_name(row)}") if prefix else row, is_derived)


def _exclusion(node: Node) -> dict[str, list[str | VersionRange | Platform | None]]:
    exclusion = {
        axis: [read_value(axis, item) for item in listed(value)]
        for axis, value in entries(node, GRID_AXES, "an exclusion").items()
    }
    if not exclusion:
        raise node.error("this exclusion names no version", "Give the exclusion a version, or remove it.")
    for value in (value for choices in exclusion.values() for value in choices):
        if value == VersionRange() or isinstance(value, Following):
            raise node.error(f"an exclusion cannot say `{value}`", "Name a version or a range.")
    return exclusion


def _is_excluded(row: Row, exclusion: dict[str, list[str | VersionRange | Platform | None]]) -> bool:
    def matches(axis: str, wanted: str | VersionRange | Platform | None) -> bool:
        if isinstance(wanted, Platform):
            return row.platform == wanted
        if isinstance(wanted, VersionRange):
            return wanted.holds(row.versions.get(axis))
        version, _, build = (wanted or "").partition("+")
        return has_prefix(row.versions.get(axis), version or None) and build in ("", row.torch_build)

    return all(any(matches(axis, wanted) for wanted in choices) for axis, choices in exclusion.items())


def _indexes(node: Node) -> Indexes:
    addresses = {}
    for key, value in entries(node, ("default", "torch"), "indexes").items():
        address = one_line(key, value).text.strip()
        if not address.startswith(("https://", "http://", "file://")):
            raise value.error(f"the {key} index is not an address", "Start the URL with https://, http:// or file://.")
        if login_in(address):
            raise value.error(
                "this address holds a credential, and a matrix file is meant to be shared",
                "Remove the credential, and put it in ~/.netrc.",
            )
        addresses[key] = address
    return Indexes(**addresses)
