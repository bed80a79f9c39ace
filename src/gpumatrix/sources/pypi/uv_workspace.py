"""Runs `uv lock` on a copy of a uv project that has the project's requirements but none of its code."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import tomlkit

from gpumatrix.dependencies.manifest import Entry, Manifest, Source, table
from gpumatrix.dependencies.pyproject import read_project
from gpumatrix.dependencies.texts import Texts, beside
from gpumatrix.dependencies.uv_settings import uv_variables
from gpumatrix.dependencies.uv_tables import members_of, project_settings, workspace_root
from gpumatrix.digests import digest_of
from gpumatrix.errors import MachineError
from gpumatrix.model.platforms import LINUX, Python
from gpumatrix.sources.pypi.project_uv import Metadata, NeedsBuild, ProjectResolver, run_without_building
from gpumatrix.sources.pypi.uv_messages import Unsatisfiable
from gpumatrix.system.once import Once
from gpumatrix.system.uv import uv_environment

LOCK = "uv.lock"
_answers: Once[str] = Once()  # each extra of a project asks for the same lock


@dataclass(frozen=True)
class Workspace:
    """A uv project, with the rest of its workspace."""

    manifest: Manifest
    texts: Texts
    python: str  # a full version that the project allows
    mirrors: Mapping[str, str]  # by the address in the project's files
    as_of: date | None = None

    @property
    def root(self) -> Path:
        return workspace_root(self.manifest.file, self.texts)

    @property
    def has_members(self) -> bool:
        return bool(members_of(self.root, self.texts))

    @cached_property
    def projects(self) -> dict[Path, Manifest]:
        folders, found = [self.root.parent, *members_of(self.root, self.texts)], {}
        for folder in folders:
            if folder not in found:
                found[folder] = project = read_project(folder, self.texts)
                located: list[Entry | Source] = [
                    *project.all_entries,
                    *(source for package_sources in project.sources.values() for source in package_sources),
                ]
                folders += [item.folder for item in located if item.folder]
        return found

    def is_lock_current(self) -> bool:
        """Return whether `uv lock --check --offline` passes. It also fails if uv would need the network to tell."""
        with suppress(NeedsBuild, Unsatisfiable, MachineError):
            return bool(self._run(self._files(None), ["--check", "--offline"]))
        return False

    def new_lock(self, metadata: Metadata, left_out: Collection[str]) -> str:
        """Return the text of the lock that `uv lock` would write, or raise Unsatisfiable."""
        files = self._files({"dependency-metadata": metadata, "exclude-dependencies": sorted(left_out)})
        return self._run(files, self._date_flags())

    def _date_flags(self) -> list[str]:
        if not self.as_of:
            return []
        dated = ProjectResolver(self.manifest, Python.of(self.python, LINUX), self.manifest.indexes).as_of(self.as_of)
        exempt = dated.manifest.uv_settings.get("exclude-newer-package", {})
        flags = [f"--exclude-newer-package={name}=false" for name, limit in exempt.items() if limit is False]
        return [f"--exclude-newer={dated.manifest.uv_settings['exclude-newer']}", *flags]

    def _files(self, added: Mapping[str, Any] | None) -> dict[Path, str]:
        """Return the files for a copy of the workspace. `added` has extra uv settings, or is None for `--check`."""
        _, start = project_settings(self.root.parent, self.texts)
        documents = {start.file: self.texts.toml(start.file)} if start.file.is_file() else {}
        for folder, project in self.projects.items():
            file = beside(folder / "file", "pyproject.toml")
            documents[file] = _declaration(project, self.texts.toml(file) if file.is_file() else {}, added is not None)
        root_settings = documents[self.root].setdefault("tool", {}).setdefault("uv", {}) if added else {}
        # uv reads the metadata with its other settings, and the exclusions from the project.
        in_force = _settings_in(documents, start.file) if start.file in documents else root_settings
        for holder, key in (
            ((in_force, "dependency-metadata"), (root_settings, "exclude-dependencies")) if added else ()
        ):
            holder[key] = [*holder.get(key, ()), *(added or {})[key]]
        for file in documents:
            _settings_in(documents, file).pop("required-version", None)
        files = {file: tomlkit.dumps(document) for file, document in documents.items()}
        if (lock := self.root.with_name(LOCK)).is_file():
            files[lock] = self.texts.of(lock)
        for address, mirror in self.mirrors.items():
            files = {file: text.replace(address.rstrip("/"), mirror.rstrip("/")) for file, text in files.items()}
        return files

    def _run(self, files: Mapping[Path, str], flags: list[str]) -> str:
        # gpumatrix takes a default index from pip's settings too, and uv itself would not.
        has_default = "--check" in flags or any(index.kind == "default" for index in self.manifest.indexes)
        env = uv_environment()
        env = {key: value for key, value in env.items() if key != "UV_DEFAULT_INDEX" or not has_default}
        env = uv_variables({**os.environ, **env}, with_settings=True)
        if named := os.environ.get("UV_CONFIG_FILE"):
            env["UV_CONFIG_FILE"] = str(Path(named).absolute())

        def lock() -> str:
            with self._copied(files) as folder:
                run_without_building(["lock", *flags], folder, env, self.python, self.manifest.file)
                return (folder / LOCK).read_text(encoding="utf-8")

        return _answers.get(digest_of({str(file): text for file, text in files.items()}, flags, self.python), lock)

    @contextmanager
    def _copied(self, files: Mapping[Path, str]) -> Iterator[Path]:
        """Write the files to a temporary folder in their original layout, and yield the workspace's root there."""
        with tempfile.TemporaryDirectory(prefix="gpumatrix-") as name:

            def copy_of(path: Path) -> Path:
                copy = Path(name, "copy", *Path(os.path.abspath(path)).parts[1:])  # noqa: PTH100 - links stay
                copy.parent.mkdir(parents=True, exist_ok=True)
                return copy

            Path(name, "uv.toml").touch()  # uv looks no further up for settings
            for file, text in files.items():
                copy_of(file).write_text(text, encoding="utf-8", newline="")
            for archive in self._archives():
                if not (copy := copy_of(archive)).exists():
                    _link(copy, archive)
            yield copy_of(self.root).parent

    def _archives(self) -> Iterator[Path]:
        """Yield the local wheels and source distributions that the projects may refer to by path."""
        for project in (self.manifest, *self.projects.values()):
            folders = [Path(index.address) for index in project.indexes if "://" not in index.address]
            yield from (
                file for folder in folders for file in (*folder.glob("*"), *folder.glob("*/*")) if _is_listed(file)
            )
            sources = (source.archive for package_sources in project.sources.values() for source in package_sources)
            yield from (Path(url2pathname(urlsplit(url).path)) for url in sources if url.startswith("file:"))


def _is_listed(file: Path) -> bool:
    return file.suffix in (".whl", ".gz", ".zip", ".html") and file.is_file()


def _link(copy: Path, original: Path) -> None:
    try:
        copy.symlink_to(original.absolute())
    except OSError:  # Windows lets few users make links
        shutil.copyfile(original, copy)


def _settings_in(documents: Mapping[Path, dict[str, Any]], file: Path) -> MutableMapping[str, Any]:
    settings: MutableMapping[str, Any] = documents[file]
    return settings if file.name == "uv.toml" else settings.get("tool", {}).get("uv", {})


def _declaration(project: Manifest, document: dict[str, Any], is_for_locking: bool) -> dict[str, Any]:
    """Reduce a pyproject.toml to what uv needs for resolving, with its dynamic requirements written out."""
    kept: dict[str, Any] = {key: document[key] for key in ("project", "dependency-groups") if key in document}
    if "uv" in table(document, "tool"):
        kept["tool"] = {"uv": document["tool"]["uv"]}
    if "build-system" in document or "project" not in document:
        kept["build-system"] = {"requires": []}
    if "project" not in document and project.name:
        kept["project"] = {"name": project.name, "dynamic": ["version", "dependencies", "optional-dependencies"]}
    dynamic = table(kept, "project").get("dynamic", [])
    if "dependencies" in dynamic:
        kept["project"]["dependencies"] = [
            str(entry.requirement) for entry in project.requirements if entry.requirement
        ]
    if "optional-dependencies" in dynamic:
        extras = {name: entries for name, entries in project.extras.items() if name not in project.groups}
        kept["project"]["optional-dependencies"] = {
            name: [str(entry.requirement) for entry in entries if entry.requirement] for name, entries in extras.items()
        }
    if dynamic:
        stays = "version" in dynamic and not is_for_locking
        kept["project"] |= (
            {"dynamic": ["version"]} if stays else {"dynamic": [], "version": kept["project"].get("version", "0")}
        )
    return kept
