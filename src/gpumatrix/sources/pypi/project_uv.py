"""Resolves a project's requirements with uv. No package is built, so no package's code runs."""

import re
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

import tomlkit
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpumatrix.dependencies.entries import version_in
from gpumatrix.dependencies.manifest import Entry, Index, Manifest, Place, Role
from gpumatrix.dependencies.packages import NEWEST_GLIBC, of_pylock
from gpumatrix.dependencies.uv_settings import uv_variables
from gpumatrix.errors import NETWORK_ADVICE, InputError, MachineError
from gpumatrix.frameworks import BUILD_INDEX
from gpumatrix.frameworks.builds import BACKEND_SETTING, build_at
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.platforms import Python
from gpumatrix.sources.pypi.no_build import no_build_options, was_refused
from gpumatrix.sources.pypi.uv_messages import (
    UndatedIndex,
    Unsatisfiable,
    package_to_build,
    refused_setting,
    refuses_python,
    undated_file,
    unsatisfiable,
    without_project_name,
)
from gpumatrix.system import limits
from gpumatrix.system.documents import parse_toml
from gpumatrix.system.index_settings import credentials_for, login_in, users_default_index
from gpumatrix.system.secrets import redact
from gpumatrix.system.uv import builtin_index, is_offline, uv_environment
from gpumatrix.system.uv_process import folder_with, run_uv

Answer = TypeVar("Answer")
Metadata = Sequence[Mapping[str, Any]]  # uv's `dependency-metadata`

_ANSWER = "pylock.toml"
_OWN_NAME = "gpumatrix-check"
_AS_FLAGS = {"no-binary-package": "--no-binary", "no-build-package": "--only-binary"}


class NeedsBuild(Exception):
    """Raised when uv stops because it would have to build a source distribution to learn its requirements."""

    def __init__(self, name: str, version: str, address: str) -> None:
        self.name, self.version, self.address = name, version, address


def run_without_building(
    arguments: Sequence[str], folder: Path, env: Mapping[str, str], python: str, file: Path
) -> None:
    """Run uv without letting it build any package, and raise if it fails. An InputError names `file` as the cause."""
    done = run_uv([*arguments, *no_build_options(python)], folder, {**env, "PYTHONHOME": ""})
    if refused := refused_setting(done.output):
        raise InputError(
            f"uv does not accept its settings: {redact(refused)}",
            "Run `uv lock` to see where the error is.",
            where=str(file),
        )
    if not done.exit_code:
        return
    said = without_project_name(" ".join(redact(done.output).split()), _OWN_NAME)
    if source := package_to_build(done.output):
        name, _, address = source
        if address and not version_in(address) and not was_refused(done.output):  # a project on this disk
            cause = f"uv does not accept the project {name}: {said.rpartition('cause: ')[2]}"
            raise InputError(cause, "Run `uv lock` for details.", where=str(file))
        raise NeedsBuild(*source)
    if refuses_python(said):
        reason = f"the project or a member of its workspace does not allow Python {python.removesuffix('.99')}"
        raise Unsatisfiable(reason, reason, is_about_python=True)
    if (error := unsatisfiable(said)) and not (is_offline() and error.may_be_for_lack_of_network):
        raise error
    if undated := undated_file(said):
        raise UndatedIndex(undated)
    raise MachineError(f"the package index failed: {said}", NETWORK_ADVICE)


@dataclass(frozen=True)
class ProjectResolver:
    """Runs `uv pip compile` with a project's indexes and settings, for one Python."""

    manifest: Manifest
    python: Python
    indexes: Sequence[Index]  # in the installer's own order
    oldest_python: str | None = None  # to resolve for every platform and for each Python from this one on

    def entry(self, text: str, role: Role = "requirement", index: str | None = None) -> Entry:
        return Entry(text, Place(self.manifest.file), Requirement(text), role, index)

    def with_settings(self, **settings: Any) -> "ProjectResolver":
        """Return a copy with some uv settings changed. Write their names with underscores instead of hyphens."""
        changed = self.manifest.uv_settings | {key.replace("_", "-"): value for key, value in settings.items()}
        return replace(self, manifest=replace(self.manifest, uv_settings=changed))

    def as_of(self, day: date) -> "ProjectResolver":
        """Return a copy that ignores files uploaded after `day`. An earlier date in the project's settings stays."""
        settings, end = self.manifest.uv_settings, f"{day}T23:59:59Z"
        own = str(settings.get("exclude-newer"))
        dated = self.with_settings(exclude_newer=min(own, end) if re.match(r"\d{4}-", own) else end)
        if not any(build_at(index.address) or BACKEND_SETTING in index.options for index in self.indexes):
            return dated
        exempt = dict.fromkeys(BUILD_INDEX.undated, False)
        return dated.with_settings(exclude_newer_package={**exempt, **settings.get("exclude-newer-package", {})})

    def solve(
        self, entries: Sequence[Entry], prefer: Mapping[str, str], left_out: Collection[str] = ()
    ) -> list[Distribution]:
        """Resolve requirements to releases, keeping the versions in `prefer` where possible, or raise Unsatisfiable."""
        flags = ["--no-deps"] if self.manifest.is_complete else []
        return self.reading_sdists(lambda metadata: self._packages(entries, flags, prefer, left_out, metadata), entries)

    def reading_sdists(self, resolve: Callable[[Metadata], Answer], entries: Sequence[Entry]) -> Answer:
        """Run uv through `resolve`. Whenever uv wants to build an sdist, read its requirements statically and retry."""
        metadata: list[dict[str, Any]] = []
        while True:
            try:
                return resolve(metadata)
            except NeedsBuild as stop:
                from gpumatrix.sources.pypi.sdists import read_sdist  # slow to import

                source = self._source(stop, entries)
                is_known = any((known["name"], known["version"]) == (stop.name, source.version) for known in metadata)
                if is_known or not source.version:
                    raise
                if len(metadata) >= limits.SDISTS:
                    cause = f"the resolver went through over {limits.SDISTS} source distributions, such as {stop.name}"
                    raise InputError(cause, f"Pin {stop.name}.", where=str(self.manifest.file)) from None
                metadata.append(dependency_metadata(stop.name, source.version, read_sdist(source).requires or []))

    def _source(self, stop: NeedsBuild, entries: Sequence[Entry]) -> Distribution:
        if stop.address:  # uv shows it without its login
            address = next((entry.archive for entry in entries if entry.name == stop.name and entry.archive), "")
            return Distribution(stop.name, version_in(address), sdist=address)
        index = next((entry.index for entry in entries if entry.name == stop.name), None)
        found = self.each_alone([self.entry(f"{stop.name}==={stop.version}", index=index)])
        return found[0] if found else Distribution(stop.name, stop.version)

    def each_alone(self, entries: Sequence[Entry]) -> list[Distribution]:
        """Find the newest release for each requirement, ignoring dependencies. Skip requirements that match nothing."""
        try:
            return replace(self, oldest_python=None)._packages(entries, ["--no-deps"]) if entries else []
        except Unsatisfiable:
            halves = (entries[::2], entries[1::2]) if len(entries) > 1 else ()
            return [package for half in halves for package in self.each_alone(half)]

    def hashes(self, entry: Entry) -> list[str]:
        """List the hash of every file of one release, for all Pythons and platforms."""
        text = self._compile([entry], ["--no-deps", "--generate-hashes"], output="hashed.txt")
        return sorted(set(re.findall(r"--hash=(\S+)", text)))

    def _packages(
        self,
        entries: Sequence[Entry],
        flags: Sequence[str],
        prefer: Mapping[str, str] | None = None,
        left_out: Collection[str] = (),
        metadata: Metadata = (),
    ) -> list[Distribution]:
        answer = parse_toml(self._compile(entries, flags, prefer, left_out, metadata))
        # Its paths are relative to a temporary folder, which is now gone.
        return list(of_pylock(answer, Path(tempfile.gettempdir(), "gone", _ANSWER), self.python))

    def _compile(
        self,
        entries: Sequence[Entry],
        flags: Sequence[str],
        prefer: Mapping[str, str] | None = None,
        left_out: Collection[str] = (),
        metadata: Metadata = (),
        output: str = _ANSWER,
    ) -> str:
        indexes, settings = self.search_order(), self._settings(entries, left_out, metadata)
        command = ["pip", "compile", "pyproject.toml", "--config-file=uv.toml", f"--output-file={output}", *flags]
        if self.oldest_python:
            command += ["--universal", f"--python-version={self.oldest_python}"]
        else:
            command += [f"--python-version={self.python.full_version}"]
            command += [f"--python-platform={self.python.platform.for_uv(NEWEST_GLIBC)}"]
        command += ["--only-binary=:all:"] if settings.pop("no-build", False) else []
        command += [f"{flag}={name}" for key, flag in _AS_FLAGS.items() for name in settings.pop(key, ())]
        command += [f"--torch-backend={build}" for index in indexes if (build := index.options.get(BACKEND_SETTING))]
        indexes = [index for index in indexes if BACKEND_SETTING not in index.options]
        tables = [_index_table(index) for index in indexes if index.kind != "links"]
        settings |= {"index": tables, "find-links": [index.address for index in indexes if index.kind == "links"]}
        names = {index.name.lower(): _plain(index.name) for index in indexes if index.name}
        pinned = {e.name: {"index": names[e.index.lower()]} for e in entries if e.index and e.index.lower() in names}
        project = {
            "project": {"name": _OWN_NAME, "version": "0", "dependencies": _texts(entries, "requirement", left_out)},
            "tool": {"uv": {"index": [index for index in tables if "name" in index], "sources": pinned}},
        }
        # uv keeps the versions that its output file already has, where they still fit.
        files = {output: _preferences(prefer)} if prefer else {}
        files |= {"pyproject.toml": tomlkit.dumps(project), "uv.toml": tomlkit.dumps(settings)}
        with folder_with(files) as folder:
            env = uv_variables(uv_environment(), with_settings=False) | _logins(indexes)
            run_without_building(command, folder, env, self.python.full_version, self.manifest.file)
            return (folder / output).read_text(encoding="utf-8")

    def _settings(self, entries: Sequence[Entry], left_out: Collection[str], metadata: Metadata) -> dict[str, Any]:
        added = {
            "constraint-dependencies": _texts(entries, "constraint", left_out),
            "override-dependencies": _texts(entries, "override", left_out),
            "exclude-dependencies": sorted(left_out),
            "dependency-metadata": metadata,
        }
        settings = self.manifest.uv_settings
        # pip and Poetry take the best release from any index, and uv takes the first index that has any.
        settings = (
            settings
            if self.manifest.installer.startswith("uv")
            else {"index-strategy": "unsafe-best-match", **settings}
        )
        if sum(
            index.kind != "explicit" for index in self.search_order()
        ) < 2 and not self.manifest.installer.startswith("uv"):
            del settings["index-strategy"]  # under any other, uv does not say that the index refused or lacks a package
        return {**settings, **{key: [*settings.get(key, ()), *more] for key, more in added.items()}}

    def search_order(self) -> list[Index]:
        """Order the indexes for uv, which prefers earlier ones, so that it picks what the project's installer would."""
        indexes, place = list(self.indexes), Place(self.manifest.file)
        mirror = users_default_index()
        default = Index(mirror.address, "default", place, mirror.name) if mirror else Index("", "default", place)
        if self.manifest.uv_settings.get("no-index"):
            return [index for index in indexes if index.is_flat]
        if self.manifest.installer == "poetry":
            indexes = [index if index.address else replace(index, address=default.address) for index in indexes]
        elif not any(index.kind == "default" or index.options.get("default") for index in indexes):
            indexes.insert(sum(index.kind == "links" for index in indexes), default)
        if self.manifest.installer.startswith("uv"):
            return [index for index in indexes if index.address]
        if self.manifest.installer == "pip":  # it prefers the later one
            indexes = [replace(i, kind="extra", options={"format": "flat"}) if i.is_flat else i for i in indexes][::-1]
        searched = [index for index in indexes if index.kind != "explicit"]
        if self.manifest.installer == "pip" and len(indexes) == 1 and not indexes[0].address:
            return []
        # uv's own default would come last, unless another takes its place.
        kinds = [replace(index, kind="default" if index is searched[-1] else "extra") for index in searched]
        explicit = [index for index in indexes if index.kind == "explicit"]
        return [replace(index, address=index.address or builtin_index()) for index in (*kinds, *explicit)]


def dependency_metadata(name: str, version: str, requires: list[str]) -> dict[str, Any]:
    """Return the entry of uv's `dependency-metadata` that spares it from building a package to learn what it needs."""
    extras = sorted(set(re.findall(r"extra *== *['\"]([\w.-]+)", " ".join(requires))))
    return {
        "name": name,
        "version": version,
        "requires-dist": requires,
        **({"provides-extra": extras} if extras else {}),
    }


def _texts(entries: Sequence[Entry], role: Role, left_out: Collection[str]) -> list[str]:
    return [_text(entry) for entry in entries if entry.role == role and entry.name not in left_out]


def _text(entry: Entry) -> str:
    assert entry.requirement
    requirement = Requirement(str(entry.requirement))
    requirement.url = entry.archive or None
    if entry.archive:
        requirement.specifier = SpecifierSet()
    if "extra" in str(requirement.marker):  # it held for the chosen extras, which uv does not know
        requirement.marker = None
    return str(requirement)


def _logins(indexes: Sequence[Index]) -> dict[str, str]:
    """Return the UV_INDEX_* variables that give uv the index credentials which the user set for Poetry."""
    env: dict[str, str] = {}
    for index in indexes:
        if index.name and not login_in(index.address) and (login := credentials_for(index.address)):
            prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', _plain(index.name).upper())}"
            env |= {f"{prefix}_USERNAME": login[0], f"{prefix}_PASSWORD": login[1]}
    return env


def _index_table(index: Index) -> dict[str, object]:
    kind: dict[str, object] = {index.kind: True} if index.kind in ("default", "explicit") else {}
    return {**({"name": _plain(index.name)} if index.name else {}), "url": index.address, **index.options, **kind}


def _plain(name: str) -> str:
    """Return an index's name with only the characters that uv allows. Poetry allows more."""
    return "".join(char if char.isascii() and (char.isalnum() or char in "._") else "-" for char in name)


def _preferences(prefer: Mapping[str, str]) -> str:
    packages = [{"name": name, "version": version} for name, version in prefer.items()]
    return tomlkit.dumps({"lock-version": "1.0", "created-by": "gpumatrix", "packages": packages})
