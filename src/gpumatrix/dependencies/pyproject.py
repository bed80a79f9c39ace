"""Reads a project's pyproject.toml, and the files from which its build backend takes requirements."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpumatrix.dependencies.entries import entry_of
from gpumatrix.dependencies.manifest import Entry, Manifest, Place, extra_name, table
from gpumatrix.dependencies.poetry import add_poetry
from gpumatrix.dependencies.requirements import Reader
from gpumatrix.dependencies.setup_files import REQUIREMENTS, USUAL_LIST, add_setup_files, computed_extras
from gpumatrix.dependencies.texts import Texts, beside
from gpumatrix.dependencies.uv_tables import add_uv, workspace_root
from gpumatrix.errors import InputError
from gpumatrix.model.distribution import Origin
from gpumatrix.system import limits

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_UNREAD_TABLES = (("tool", "pdm", "source"), ("tool", "rye", "sources"))
DEFAULT_BUILD = ("setuptools", "wheel")


def read_project(folder: Path, texts: Texts, name: str = PROJECT_FILES[0]) -> Manifest:
    """Read the project in a folder from its pyproject.toml, setup.py or setup.cfg."""
    try:
        manifest = _read(folder, texts, folder / name)
        SpecifierSet(manifest.python)
    except InvalidSpecifier as error:
        cause = f"the project asks for Python {manifest.python!r}, which is not a valid specifier"
        raise InputError(cause, "Write the Python range as in >=3.10.", where=str(manifest.file)) from error
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            "the project's name or requirements are malformed and cannot be read",
            "Check pyproject.toml and the setup files: `pip install --dry-run .` says what is wrong.",
            where=str(folder / name),
        ) from error
    return manifest


def _read(folder: Path, texts: Texts, file: Path) -> Manifest:
    document = texts.toml(file) if file.is_file() else {}
    project, poetry = table(document, "project"), table(document, "tool", "poetry")
    manifest = Manifest(file, "pip", project.get("name"), project.get("requires-python", ""))
    dynamic = project.get("dynamic", ())
    _require_within_limits(document, file)
    if {"dependencies", "optional-dependencies"} & {*dynamic} or not (project or poetry):
        add_setup_files(manifest, folder, texts)
    if project and "dependencies" not in dynamic:
        manifest.entries = [entry for entry in manifest.entries if entry.role != "requirement"]
    if not (project or poetry):
        manifest.file = next(
            (folder / setup_file for setup_file in PROJECT_FILES[1:] if (folder / setup_file).is_file()), file
        )
    if project or poetry or manifest.name or "build-system" in document or (folder / "setup.py").is_file():
        manifest.build_requires = tuple(table(document, "build-system").get("requires", DEFAULT_BUILD))
    if project and "dependencies" not in dynamic:
        manifest.end = Place(file, key=("project", "dependencies"))
    manifest.entries += _listed(project.get("dependencies", []), Place(file, key=("project", "dependencies")), texts)
    for extra, listed in table(project, "optional-dependencies").items():
        place = Place(file, key=("project", "optional-dependencies", extra))
        manifest.extras[extra_name(extra)] = _listed(listed, place, texts)
    groups = table(document, "dependency-groups")
    for group, entries in _groups(groups, file, texts).items():
        manifest.groups |= {group} - manifest.extras.keys()
        manifest.extras.setdefault(group, []).extend(entries)
    _add_dynamic(manifest, document, texts)
    has_extras = manifest.extras.keys() - manifest.groups or any(entry.outside for entry in manifest.entries)
    if "optional-dependencies" in dynamic and not (has_extras or poetry):
        manifest.entries.append(computed_extras(Place(file, key=("project", "dynamic"))))
    # A project that uv has locked may use Poetry only to build itself.
    if (folder / "poetry.lock").is_file() or (poetry and not (project and (folder / "uv.lock").is_file())):
        manifest.tool = "poetry"
        add_poetry(manifest, poetry, texts, has_requirements="dependencies" in project)
    elif document and _uses_uv(file, document, texts):
        manifest.tool, manifest.file = "uv", file
        add_uv(manifest, texts)
    if "dependencies" in dynamic and not manifest.requirements and not poetry:
        manifest.entries.append(
            Entry(REQUIREMENTS, Place(file, key=("project", "dynamic")), origin=Origin.COMPUTED_REQUIREMENTS)
        )
    _read_the_usual_list(manifest, folder, texts)
    manifest.entries += _of_other_tools(document, file)
    return manifest


def _of_other_tools(document: Mapping[str, Any], file: Path) -> Iterator[Entry]:
    """Yield a placeholder for each PDM or Rye setting or lock file, and for a pixi workspace's conda packages."""
    if table(document, "tool", "pixi"):
        yield Entry("tool.pixi", Place(file, key=("tool", "pixi")), origin=Origin.CONDA)
    for key in _UNREAD_TABLES:
        if table(document, *key):
            yield Entry(".".join(key), Place(file, key=key), origin=Origin.UNSUPPORTED_TOOL)
    if (lock := file.with_name("pdm.lock")).is_file():
        yield Entry(lock.name, Place(lock), origin=Origin.UNSUPPORTED_TOOL)


def _uses_uv(file: Path, document: Mapping[str, Any], texts: Texts) -> bool:
    has_files = any(file.with_name(name).is_file() for name in ("uv.lock", "uv.toml"))
    return has_files or "uv" in table(document, "tool") or workspace_root(file, texts) != file


def _listed(listed: object, place: Place, texts: Texts) -> list[Entry]:
    if not isinstance(listed, list):
        raise texts.error(place, f"{place.key[-1]} is not a list", 'Write the list as in ["numpy>=2", "torch"].')
    return [entry_of(text, Place(place.file, key=(*place.key, at)), texts) for at, text in enumerate(listed)]


def _require_within_limits(document: Mapping[str, Any], file: Path) -> None:
    poetry = table(document, "tool", "poetry")
    lists = [*table(document, "project", "optional-dependencies").values(), *table(poetry, "extras").values()]
    lists += table(document, "dependency-groups").values()
    lists += [table(group, "dependencies") for group in table(poetry, "group").values()]
    main = [table(document, "project", "dependencies"), table(poetry, "dependencies")]
    if len(lists) > limits.EXTRAS or sum(map(len, lists + main)) > limits.REQUIREMENTS:
        cause = f"the project has over {limits.EXTRAS} extras and groups, or over {limits.REQUIREMENTS:,} requirements"
        raise InputError(cause, "Check that this is the right file.", where=str(file))


def _groups(groups: Mapping[str, Any], file: Path, texts: Texts) -> dict[str, list[Entry]]:
    """Read `[dependency-groups]`, and expand each `include-group`. A group that is included twice is expanded once."""
    items: dict[str, list[Entry | str]] = {extra_name(name): [] for name in groups}
    for name, listed in groups.items():
        for at, item in enumerate(listed):
            place = Place(file, key=("dependency-groups", name, at))
            if not isinstance(item, dict):
                items[extra_name(name)].append(entry_of(item, place, texts))
            elif (other := extra_name(item["include-group"])) in items:
                items[extra_name(name)].append(other)
            else:
                raise texts.error(place, f"there is no group {item['include-group']!r}", "Define that group.")

    def expanded(name: str) -> Iterator[Entry]:
        waiting: list[Entry | str] = [name]
        seen = set()
        while waiting:
            if isinstance(item := waiting.pop(), Entry):
                yield item
            elif item not in seen:
                seen.add(item)
                waiting += reversed(items[item])

    return {name: list(expanded(name)) for name in items}


def _add_dynamic(manifest: Manifest, document: Mapping[str, Any], texts: Texts) -> None:
    """Add the requirements from the files that setuptools or Hatch is configured to read."""
    setuptools = table(document, "tool", "setuptools", "dynamic")
    hatch = table(document, "tool", "hatch", "metadata", "hooks", "requirements_txt")
    main = table(setuptools, "dependencies").get("file") or hatch.get("files") or hatch.get("filename")
    extras = {name: given["file"] for name, given in table(setuptools, "optional-dependencies").items()}
    extras |= table(hatch, "optional-dependencies")
    lists = [(main or [], manifest.entries)]
    lists += [(names, manifest.extras.setdefault(extra_name(extra), [])) for extra, names in extras.items()]
    for names, entries in lists:
        for name in [names] if isinstance(names, str) else names:
            Reader(manifest, texts, entries).file(file := beside(manifest.file, name))
            manifest.end = Place(file) if entries is manifest.entries else manifest.end


def _read_the_usual_list(manifest: Manifest, folder: Path, texts: Texts) -> None:
    """If setup.py computes its requirements at run time, read requirements.txt as the best guess at them.

    Most such scripts read that file. Some do not, so gpumatrix still reports their requirements as not checked.
    """
    usual = folder / USUAL_LIST
    if usual.is_file() and {entry.origin for entry in manifest.requirements} == {Origin.COMPUTED_REQUIREMENTS}:
        Reader(manifest, texts).file(usual)
        manifest.end = Place(usual)
