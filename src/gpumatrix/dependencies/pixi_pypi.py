"""Reads the `pypi-dependencies` and `pypi-options` tables of a pixi workspace."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpumatrix.dependencies.build_settings import NO_ISOLATION, package_names
from gpumatrix.dependencies.entries import archive_at, entry_of, repository_in
from gpumatrix.dependencies.manifest import Entry, Index, IndexKind, Manifest, Place, Role, table
from gpumatrix.dependencies.requirements import set_by_package
from gpumatrix.dependencies.texts import Texts, beside
from gpumatrix.model.distribution import Origin

_AS_UV_SETTINGS = {"index-strategy": "index-strategy", "prerelease-mode": "prerelease"}
_AS_PIP_OPTIONS = {"no-build": "--only-binary", "no-binary": "--no-binary"}
_LISTS: dict[str, IndexKind] = {"extra-index-urls": "extra", "find-links": "links"}
_OTHER_OPTIONS = ("index-url", "dependency-overrides", NO_ISOLATION, "skip-wheel-filename-check")


def add_pypi_dependencies(
    manifest: Manifest, places: Sequence[Place], texts: Texts, role: Role = "requirement"
) -> None:
    """Add the requirements at these keys, such as `torch = { version = "==2.8.0", index = "..." }`."""
    for place in places:
        given = _value_at(place, texts)
        given = given if isinstance(given, dict) else {"version": given}
        entry = _entry(str(place.key[-1]), given, place, texts)
        if "index" in given:
            name = f"index-{len(manifest.indexes)}"
            manifest.indexes.append(Index(given["index"], "explicit", _below(place, "index"), name))
            entry = replace(entry, index=name)
        manifest.entries.append(replace(entry, role=role))


def _entry(name: str, given: Mapping[str, Any], place: Place, texts: Texts) -> Entry:
    version = given.get("version", "*")
    if not isinstance(version, str) or version[:1].isdigit():
        raise texts.error(place, f"the version of {name} has no operator", f'Write it as in "=={version}".')
    extras = f"[{','.join(given['extras'])}]" if given.get("extras") else ""
    marker = f"; {given['env-markers']}" if "env-markers" in given else ""
    entry = entry_of(f"{name}{extras}{'' if version.strip() == '*' else version}{marker}", place, texts)
    if "git" in given:
        return replace(entry, origin=Origin.REPOSITORY, repository=repository_in(given))
    if "path" in given and (folder := beside(place.file, given["path"])).is_dir():
        return replace(entry, origin=Origin.LOCAL_FOLDER, folder=folder)
    if location := given.get("url") or given.get("path"):
        return replace(entry, origin=Origin.URL, archive=archive_at(location, beside(place.file, location)))
    return entry


def add_pypi_options(manifest: Manifest, place: Place, texts: Texts) -> None:
    """Apply the `pypi-options` table at `place`, if there is one."""
    options = _value_at(place, texts)
    if "index-url" in options:
        manifest.indexes = [index for index in manifest.indexes if index.kind != "default"]
        manifest.indexes.append(Index(options["index-url"], "default", _below(place, "index-url")))
    for key, kind in _LISTS.items():
        for at, given in enumerate(options.get(key, ())):
            address = given if isinstance(given, str) else given.get("url") or given["path"]
            address = address if "://" in address else str(beside(place.file, address).absolute())
            manifest.indexes.append(Index(address, kind, _below(place, key, at)))
    manifest.uv_settings |= {setting: options[key] for key, setting in _AS_UV_SETTINGS.items() if key in options}
    for key, option in _AS_PIP_OPTIONS.items():
        names = options.get(key) or ()
        for name in [":all:"] if names is True else names:
            manifest.entries += set_by_package(manifest, option, name, _below(place, key))
    unisolated = manifest.builds.unisolated | package_names(options.get(NO_ISOLATION, False))
    manifest.builds = replace(manifest.builds, unisolated=unisolated)
    overrides = [_below(place, "dependency-overrides", name) for name in options.get("dependency-overrides", ())]
    add_pypi_dependencies(manifest, overrides, texts, "override")
    unknown = options.keys() - {*_AS_UV_SETTINGS, *_AS_PIP_OPTIONS, *_LISTS, *_OTHER_OPTIONS}
    manifest.unknown_settings += [f"{key} in {place.file}" for key in sorted(unknown)]


def _value_at(place: Place, texts: Texts) -> Any:
    return table(texts.toml(place.file), *map(str, place.key))


def _below(place: Place, *key: str | int) -> Place:
    return Place(place.file, key=(*place.key, *key))
