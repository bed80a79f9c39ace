"""Reads uv's sources, indexes, overrides and constraints from pyproject.toml or uv.toml."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpumatrix.dependencies.entries import archive_at, entry_of, repository_in
from gpumatrix.dependencies.manifest import Index, IndexKind, Key, Manifest, Place, Role, Source, extra_name, table
from gpumatrix.dependencies.texts import Texts, beside
from gpumatrix.errors import suggest
from gpumatrix.model.distribution import Origin

_ROOT = ("tool", "uv")
OVERRIDES: Key = (*_ROOT, "override-dependencies")
ROLES: dict[str, Role] = {"override-dependencies": "override", "constraint-dependencies": "constraint"}
_LISTS: dict[str, IndexKind] = {"extra-index-url": "extra", "find-links": "links"}


def add_uv(manifest: Manifest, texts: Texts) -> None:
    """Add a project's `[tool.uv]` settings to its manifest. A workspace member also gets the root's settings."""
    root = workspace_root(manifest.file, texts)
    settings, start = project_settings(root.parent, texts)
    manifest.indexes += indexes_in(settings, start)
    for file in dict.fromkeys([root, manifest.file]):
        uv = table(texts.toml(file), *_ROOT)
        if file != start.file:  # its indexes are then used only by the sources that name them
            named = (index for index in indexes_in(uv, Place(file, key=_ROOT)) if index.name)
            manifest.indexes += [replace(index, kind="explicit") for index in named]
        for name, given in table(uv, "sources").items():
            sources = [
                _source(name, choice, file, root, texts) for choice in (given if isinstance(given, list) else [given])
            ]
            manifest.sources[canonicalize_name(name)] = sources
            known = [index.name for index in manifest.indexes]
            if unknown := next(
                (source.index for source in sources if source.index and source.index not in known), None
            ):
                advice = suggest(unknown, known, "Define it under [[tool.uv.index]].")
                raise texts.error(Place(file, key=(*_ROOT, "sources", name)), f"there is no index {unknown!r}", advice)
    add_overrides(manifest, table(texts.toml(root), *_ROOT), Place(root, key=_ROOT), texts)
    member_settings = table(texts.toml(manifest.file), *_ROOT)
    for at, text in enumerate(member_settings.get("dev-dependencies", ())):
        place = Place(manifest.file, key=(*_ROOT, "dev-dependencies", at))
        manifest.extras.setdefault("dev", []).append(entry_of(text, place, texts))
        manifest.groups.add("dev")
    manifest.conflicts = [
        frozenset(extra_name(member.get("extra") or member["group"]) for member in members if "package" not in member)
        for members in member_settings.get("conflicts", ())
    ]
    defaults = member_settings.get("default-groups", ["dev"])
    manifest.default_groups = sorted(
        manifest.groups if defaults == "all" else manifest.groups & {*map(extra_name, defaults)}
    )
    if member_settings.get("package") is False:
        manifest.build_requires = ()


def add_overrides(manifest: Manifest, settings: Mapping[str, Any], start: Place, texts: Texts) -> None:
    """Copy `override-dependencies` and `constraint-dependencies` from uv's settings into the manifest."""
    for key, role in ROLES.items():
        for at, text in enumerate(settings.get(key, ())):
            if isinstance(text, dict):  # it applies to the requirements of one package, and uv is given it as it is
                manifest.uv_settings.setdefault(key, []).append(text)
            else:
                manifest.entries.append(entry_of(text, Place(start.file, key=(*start.key, key, at)), texts, role))


def project_settings(folder: Path, texts: Texts) -> tuple[Mapping[str, Any], Place]:
    """Find uv's settings as uv does: in the nearest uv.toml, or else `[tool.uv]`, of this folder or one above it."""
    for depth in range(len(folder.resolve().parents) + 1):
        uv_file, project = (beside(folder / "file", "../" * depth + name) for name in ("uv.toml", "pyproject.toml"))
        in_project = table(texts.toml(project), "tool") if project.is_file() and "uv" in texts.of(project) else {}
        if uv_file.is_file():
            return texts.toml(uv_file), Place(uv_file)
        if "uv" in in_project:
            return in_project["uv"], Place(project, key=_ROOT)
    return {}, Place(folder / "uv.toml")


def workspace_root(file: Path, texts: Texts) -> Path:
    """Return the pyproject.toml of the workspace that has this project as a member, or else `file` itself."""
    for depth in range(1, len(file.resolve().parents)):
        above = beside(file, "../" * depth + "pyproject.toml")
        if above.is_file() and file.parent.resolve() in (member.resolve() for member in members_of(above, texts)):
            return above
    return file


def members_of(root: Path, texts: Texts) -> list[Path]:
    """List the folders of a uv workspace's members."""
    if "workspace" not in texts.of(root):
        return []
    workspace = table(texts.toml(root), *_ROOT, "workspace")
    found, left_out = (
        {folder for pattern in workspace.get(key, ()) if pattern.strip("./") for folder in root.parent.glob(pattern)}
        for key in ("members", "exclude")
    )
    return sorted(folder for folder in found - left_out if (folder / "pyproject.toml").is_file())


def _source(name: str, given: Mapping[str, Any], file: Path, root: Path, texts: Texts) -> Source:
    folder = beside(file, given["path"]) if "path" in given else None
    if given.get("workspace"):
        members = [root.parent, *members_of(root, texts)]
        names = [table(texts.toml(member / "pyproject.toml"), "project").get("name", "") for member in members]
        folder = dict(zip(map(canonicalize_name, names), members, strict=True)).get(canonicalize_name(name))
    folder = folder if folder and folder.is_dir() else None
    origin = Origin.WHEEL if "index" in given else Origin.REPOSITORY if "git" in given else Origin.URL
    if folder:
        origin = Origin.LOCAL_FOLDER
    location = given.get("url") or given.get("path") or ""
    archive = archive_at(location, beside(file, location))
    only_for = given.get("extra") or given.get("group")
    return Source(
        given.get("index"),
        origin,
        folder,
        given.get("marker"),
        only_for and extra_name(only_for),
        archive,
        repository_in(given),
    )


def indexes_in(settings: Mapping[str, Any], start: Place) -> Iterator[Index]:
    """List the indexes that a table of uv's settings names, in uv's order of priority."""

    def index(address: str, kind: IndexKind, key: Key, name: str = "") -> Index:
        address = address if "://" in address else str(beside(start.file, address).absolute())
        return Index(address, kind, Place(start.file, key=(*start.key, *key)), name)

    for at, given in enumerate(settings.get("index", ())):
        kind: IndexKind = "explicit" if given.get("explicit") else "default" if given.get("default") else "extra"
        options = {key: value for key, value in given.items() if key not in ("name", "url", "explicit")}
        yield replace(index(given["url"], kind, ("index", at, "url"), given.get("name", "")), options=options)
    for key, kind in _LISTS.items():
        yield from (index(address, kind, (key, at)) for at, address in enumerate(settings.get(key, ())))
    if "index-url" in settings:
        yield index(settings["index-url"], "default", ("index-url",))
