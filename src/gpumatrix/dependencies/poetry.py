"""Reads the `[tool.poetry]` tables in pyproject.toml."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpumatrix.dependencies.entries import archive_at, entry_of, repository_in
from gpumatrix.dependencies.manifest import Entry, Index, IndexKind, Key, Manifest, Place, Source, extra_name, table
from gpumatrix.dependencies.texts import Texts, beside
from gpumatrix.errors import suggest
from gpumatrix.model.distribution import Origin
from gpumatrix.system import limits

_ROOT = ("tool", "poetry")
SOURCE_KINDS: dict[str, IndexKind] = {
    "primary": "extra",
    "default": "extra",
    "supplemental": "supplemental",
    "secondary": "supplemental",
    "explicit": "explicit",
}
_LOCATIONS = ("git", "url", "path", "file")


def add_poetry(manifest: Manifest, poetry: Mapping[str, Any], texts: Texts, *, has_requirements: bool) -> None:
    """Add Poetry's requirements, groups and sources to a manifest.

    If `[project]` lists requirements, Poetry's main table only narrows them and says where to get them.
    """
    manifest.name = manifest.name or poetry.get("name")
    _add_indexes(manifest, poetry, texts)
    main = dict(table(poetry, "dependencies"))
    if python := main.pop("python", None):
        place = Place(manifest.file, key=(*_ROOT, "dependencies", "python"))
        allowed = next(_entries("python", python, place, texts))[0].requirement
        manifest.python = str(allowed.specifier if allowed else "")
    declared = list(_table(manifest, main, (*_ROOT, "dependencies"), texts))
    if has_requirements:
        for entry, _ in declared:
            marker = entry.requirement and entry.requirement.marker
            source = Source(entry.index, entry.origin, entry.folder, str(marker or ""), archive=entry.archive)
            manifest.sources.setdefault(entry.name, []).append(source)
            if entry.is_from_index:
                manifest.entries.append(replace(entry, role="constraint"))
    else:
        manifest.entries += [entry for entry, is_optional in declared if not is_optional]
        manifest.end = Place(manifest.file, key=(*_ROOT, "dependencies"))
        for extra, names in table(poetry, "extras").items():
            members = set(map(canonicalize_name, names))
            manifest.extras[extra_name(extra)] = [entry for entry, _ in declared if entry.name in members]
    groups = {name: ("group", name, "dependencies") for name in table(poetry, "group")}
    legacy_group = [("dev", ("dev-dependencies",))] if "dev-dependencies" in poetry else []
    for name, key in [*groups.items(), *legacy_group]:
        entries = _table(manifest, table(poetry, *key), (*_ROOT, *key), texts)
        manifest.extras.setdefault(extra_name(name), []).extend(entry for entry, _ in entries)
        manifest.groups.add(extra_name(name))
    direct = {name: list(entries) for name, entries in manifest.extras.items()}
    for name in groups:
        included = _included(table(poetry, "group"), name)
        manifest.extras[extra_name(name)] += [entry for other in included for entry in direct.get(other, ())]
    optional = {extra_name(name) for name, group in table(poetry, "group").items() if group.get("optional")}
    manifest.default_groups = sorted(manifest.groups - optional)
    if poetry.get("package-mode") is False:
        manifest.build_requires = ()


def _included(groups: Mapping[str, Any], name: str) -> list[str]:
    found, seen = [name], {name}
    for group in found:
        found += sorted(new := {*table(groups, group).get("include-groups", ())} - seen)
        seen |= new
    return list(map(extra_name, found[1:]))


def _add_indexes(manifest: Manifest, poetry: Mapping[str, Any], texts: Texts) -> None:
    sources = poetry.get("source", [])
    names_default = any(source["name"].lower() == "pypi" for source in sources)
    for at, source in enumerate(sources):
        priority = source.get("priority", "secondary" if source.get("secondary") else "primary")
        if not (kind := SOURCE_KINDS.get(priority.lower())):
            place = Place(manifest.file, key=(*_ROOT, "source", at, "priority"))
            raise texts.error(
                place,
                f"{priority!r} is not a priority that a Poetry source can have",
                "Write primary, supplemental or explicit.",
            )
        if "url" in source:
            place = Place(manifest.file, key=(*_ROOT, "source", at, "url"))
            manifest.indexes.append(Index(source["url"], kind, place, source["name"]))
    # A primary source turns the default index off, unless that is listed too.
    if not names_default and (primary := [index for index in manifest.indexes if index.kind == "extra"]):
        manifest.indexes[manifest.indexes.index(primary[-1])] = replace(primary[-1], kind="default")


def _table(manifest: Manifest, listed: Mapping[str, Any], key: Key, texts: Texts) -> Iterator[tuple[Entry, bool]]:
    for name, value in listed.items():
        if isinstance(value, dict) and "allow-prereleases" in value:
            mode = "allow" if value["allow-prereleases"] else "disallow"
            manifest.uv_settings.setdefault("prerelease-package", {})[canonicalize_name(name)] = mode
        for entry, is_optional in _entries(name, value, Place(manifest.file, key=(*key, name)), texts):
            known = ["pypi", *(index.name.lower() for index in manifest.indexes)]
            if entry.index and entry.index.lower() not in known:
                advice = suggest(entry.index, known, "Define it under [[tool.poetry.source]].")
                raise texts.error(entry.place, f"the project defines no Poetry source named {entry.index!r}", advice)
            yield entry, is_optional


def _entries(name: str, value: Any, place: Place, texts: Texts) -> Iterator[tuple[Entry, bool]]:
    """Parse one Poetry dependency, which may list several alternatives. Yield (requirement, is_optional) pairs."""
    if isinstance(value, list):
        for at, choice in enumerate(value):
            yield from _entries(name, choice, replace(place, key=(*place.key, at)), texts)
        return
    given = value if isinstance(value, dict) else {"version": value}
    try:
        text = as_requirement(name, given)
    except (AttributeError, TypeError, ValueError) as error:
        cause = f"{given.get('version', given)!r:.120} is not a version of {name} that Poetry takes"
        raise texts.error(place, cause, 'Write the version in quotes, as in "^2.1" or ">=2.1,<3".') from error
    entry = replace(entry_of(text, place, texts), index=given.get("source"), ranges=_alternatives(name, given))
    if "path" in given and (folder := beside(place.file, given["path"])).is_dir():
        entry = replace(entry, origin=Origin.LOCAL_FOLDER, folder=folder)
    elif given.keys() & _LOCATIONS:
        location = given.get("url") or given.get("path") or given.get("file") or ""
        archive = archive_at(location, beside(place.file, location))
        entry = replace(
            entry,
            origin=Origin.REPOSITORY if "git" in given else Origin.URL,
            archive=archive,
            repository=repository_in(given),
        )
    yield entry, bool(given.get("optional"))


def _alternatives(name: str, given: Mapping[str, Any]) -> tuple[str, ...]:
    parts = str(given.get("version", "")).replace("||", "|").split("|")
    if len(parts) == 1:
        return ()
    return tuple(str(Requirement(as_requirement(name, {"version": part.strip()})).specifier) for part in parts)


def as_requirement(name: str, given: Mapping[str, Any]) -> str:
    """Convert a Poetry dependency to a PEP 508 string. Version ranges joined by `||` are widened into one range."""
    from poetry.core.factory import Factory  # slow to import

    if len(str(given)) > limits.REQUIREMENT_CHARACTERS or str(given).count("(") > limits.NESTING:
        raise ValueError("too long")
    kept = {key: given[key] for key in ("version", "extras", "python", "platform", "markers") if key in given}
    dependency = Factory.create_dependency(name, {"version": "*", **kept})
    if " || " in str(dependency.constraint) and (ranges := dependency.constraint.flatten()):
        low, high = ranges[0], ranges[-1]
        ends = [f"{'>=' if low.include_min else '>'}{low.min}"] if low.min else []
        if high.max:
            ends.append(f"{'<=' if high.include_max else '<'}{high.max}")
        dependency = Factory.create_dependency(name, {**kept, "version": ",".join(ends) or "*"})
    return dependency.to_pep_508()
