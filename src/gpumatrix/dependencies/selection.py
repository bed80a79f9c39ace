"""Selects the requirements that apply for one choice of extras and one Python."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpumatrix.dependencies.manifest import Entry, Manifest, extra_name, table
from gpumatrix.dependencies.pyproject import PROJECT_FILES, read_project
from gpumatrix.dependencies.texts import Texts
from gpumatrix.errors import InputError
from gpumatrix.model.distribution import Origin
from gpumatrix.model.markers import allows, applies, holds
from gpumatrix.model.platforms import NEWEST_PATCH, Python
from gpumatrix.model.row import DEFAULT_PYTHON
from gpumatrix.model.versions import minor_release, pythons_nearest
from gpumatrix.system import limits


def selected(manifest: Manifest, extras: Collection[str], python: Python | None, texts: Texts) -> list[Entry]:
    """List a project's requirements for these extras and this Python. If `python` is None, ignore markers.

    A requirement on a local project, or on one of the project's own extras, is expanded into what it requires.
    """
    return list(dict.fromkeys(_selected(manifest, extras, python, texts, set())))


def _selected(
    manifest: Manifest,
    extras: Collection[str],
    python: Python | None,
    texts: Texts,
    seen: set[tuple[Path, str]],
    depth: int = 0,
) -> Iterator[Entry]:
    if len(seen) > limits.EXTRAS:
        cause = f"the project refers to over {limits.EXTRAS} extras and other projects"
        raise InputError(cause, "Check that this is the right file.", where=str(manifest.file))
    if depth > limits.NESTING:
        cause = f"extras and projects refer to each other more than {limits.NESTING} levels deep"
        raise InputError(
            cause, "Shorten the chain of references between extras and projects.", where=str(manifest.file)
        )
    for part in ("", *extras):
        if (manifest.file.resolve(), part) in seen:
            continue
        seen.add((manifest.file.resolve(), part))
        for entry in manifest.extras.get(part, ()) if part else manifest.entries:
            if entry.requirement and python and not applies(entry.requirement, python, extras):
                continue
            entry = _with_source(entry, manifest, extras, python or Python(DEFAULT_PYTHON))
            wanted = sorted(map(extra_name, entry.requirement.extras)) if entry.requirement else []
            if manifest.name and entry.name == canonicalize_name(manifest.name):
                yield from _selected(manifest, [*wanted, *extras], python, texts, seen, depth + 1)
            elif not entry.folder:
                yield entry
            elif any((entry.folder / name).is_file() for name in PROJECT_FILES):
                other = read_project(entry.folder, texts)
                if other.name:
                    # Other packages that require this name must get the local project, not the index's.
                    yield replace(entry, requirement=Requirement(other.name))
                theirs = _selected(other, wanted, python, texts, seen, depth + 1)
                yield from (
                    item
                    for item in theirs
                    if item.role == "requirement" or (wanted and item.origin is Origin.COMPUTED_EXTRAS)
                )
            else:
                cause = f"`{entry.written}` installs {entry.folder}, which has no pyproject.toml or setup.py"
                raise texts.error(entry.place, cause, "Check the path, or remove the line.")


def locked_together(manifest: Manifest, extras: Collection[str], python: Python, texts: Texts) -> list[Entry]:
    """List the requirements of the unselected extras, groups and platforms. A lock file must satisfy those too."""
    rivals = {name for names in manifest.conflicts for name in names} - {*extras}
    chosen = selected(manifest, extras, python, texts)
    by_extra = [selected(manifest, [name], None, texts) for name in ("", *manifest.extras) if name not in rivals]
    others = {entry.place: entry for entries in by_extra for entry in entries if entry.requirement}
    for entry in chosen:
        others.pop(entry.place, None)
    everything = [*chosen, *others.values()]

    def is_alternative(entry: Entry) -> bool:
        """Return whether Poetry resolves this requirement separately, as it does when markers differ."""
        has_marker = entry.requirement and entry.requirement.marker
        is_repeated = sum(other.name == entry.name for other in everything) > 1
        return bool(has_marker and is_repeated) or "extra" in str(has_marker) or entry.name in manifest.sources

    return [entry for entry in others.values() if not is_alternative(entry)]


def _with_source(entry: Entry, manifest: Manifest, extras: Collection[str], python: Python) -> Entry:
    """Return the requirement with the index, folder or URL that its first applicable uv or Poetry source names."""
    is_plain = entry.role != "constraint" and entry.is_from_index
    for source in manifest.sources.get(entry.name, ()) if is_plain else ():
        if source.only_for in (None, *extras) and holds(source.marker, python, frozenset(extras)):
            return replace(
                entry,
                index=source.index,
                origin=source.origin,
                folder=source.folder,
                archive=source.archive,
                repository=source.repository,
            )
    return entry


def pythons_for(manifest: Manifest, texts: Texts) -> list[str]:
    """List the Python versions that a project allows, likeliest first. A valid .python-version is listed alone."""
    folder, allowed = manifest.file.parent, manifest.python
    if not allowed and manifest.tool == "pip" and (folder / PROJECT_FILES[0]).is_file():
        allowed = _required_python(folder / PROJECT_FILES[0], texts)
    pythons = [python for python in pythons_nearest(DEFAULT_PYTHON) if allows(SpecifierSet(allowed), python)]
    if not pythons:
        advice = "Choose a version with --python."
        raise InputError(
            f"the project asks for Python {allowed}, which gpumatrix does not support", advice, where=str(manifest.file)
        )
    file = folder / ".python-version"
    named = re.search(r"^[a-z@-]*(3\.\d+(\.\d+)?)", texts.of(file), re.M) if file.is_file() else None
    if named and minor_release(named[1]) in pythons:
        return [named[1]]
    return [_with_patch(python, SpecifierSet(allowed)) for python in pythons]


def _with_patch(minor: str, allowed: SpecifierSet) -> str:
    """Return `minor`, such as 3.12. If `allowed` caps the patch release, add the highest allowed, as in 3.12.4."""
    versions = (f"{minor}.{patch}" for patch in range(NEWEST_PATCH, -1, -1))
    return next(filter(allowed.contains, versions), minor).removesuffix(f".{NEWEST_PATCH}")


def _required_python(file: Path, texts: Texts) -> str:
    """Return a pyproject.toml's requires-python. Ignore an invalid value, since another file is being checked."""
    try:
        return str(SpecifierSet(table(texts.toml(file), "project").get("requires-python", "")))
    except (AttributeError, InvalidSpecifier, TypeError):
        return ""


def with_neighbours_indexes(manifest: Manifest, entries: Sequence[Entry], texts: Texts) -> Manifest:
    """Return a copy of the manifest that also has the indexes which its local dependencies take packages from."""
    indexes = {index.name: index for index in manifest.indexes}
    for entry in entries:
        if entry.index and entry.index not in indexes:
            theirs = read_project(entry.place.file.parent, texts).indexes
            indexes |= {index.name: replace(index, kind="explicit") for index in theirs if index.name == entry.index}
    return replace(manifest, indexes=list(dict.fromkeys([*manifest.indexes, *indexes.values()])))
