"""Reads a project's requirements for use in the rows of a matrix."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpumatrix.dependencies.builds.tree import SourceTree, tree_in_folder
from gpumatrix.dependencies.manifest import Entry, Manifest, Role
from gpumatrix.dependencies.pyproject import read_project
from gpumatrix.dependencies.requirements import Reader
from gpumatrix.dependencies.selection import selected
from gpumatrix.dependencies.texts import Texts
from gpumatrix.frameworks import FRAMEWORKS, provided_by
from gpumatrix.frameworks.builds import build_at
from gpumatrix.model.distribution import Origin
from gpumatrix.model.markers import applies
from gpumatrix.model.platforms import LINUX, Platform, Python
from gpumatrix.system.secrets import redact

Bounds = dict[str, SpecifierSet]  # by framework


@dataclass(frozen=True)
class Declared:
    """A project's requirements with a choice of extras, for one platform."""

    manifest: Manifest
    texts: Texts = field(repr=False)
    extras: Sequence[str] = ()
    platform: Platform = LINUX

    @classmethod
    def read(cls, folder: Path) -> "Declared":
        texts = Texts(is_lenient=True)
        manifest = read_project(folder, texts)
        if not manifest.requirements and (folder / "requirements.txt").is_file():
            Reader(manifest, texts).file(folder / "requirements.txt")
        return cls(manifest, texts)

    def with_extras(self, extras: Sequence[str]) -> "Declared":
        return replace(self, extras=extras)

    @cached_property
    def tree(self) -> SourceTree:
        return tree_in_folder(self.manifest.file.parent, self.texts)

    @cached_property
    def entries(self) -> list[Entry]:
        # The default index may have an unrelated package of the same name.
        private_indexes = {
            index.name
            for index in self.manifest.indexes
            if index.name and index.kind != "default" and not build_at(index.address)
        }
        entries = selected(self.manifest, self.extras, None, self.texts)
        return [
            replace(entry, origin=Origin.PRIVATE_INDEX)
            if entry.index in private_indexes and not provided_by(entry.name)
            else entry
            for entry in entries
        ]

    def requirements(self, role: Role = "requirement") -> list[Requirement]:
        """List the project's requirements (or constraints or overrides, by `role`) that come from a package index."""
        plain = (entry for entry in self.entries if entry.role == role and entry.is_from_index)
        return [Requirement(str(entry.requirement)) for entry in plain if entry.requirement]

    @property
    def outside(self) -> list[Entry]:
        """List the requirements that a matrix row cannot install because they are not on an index, such as git URLs."""
        return [entry for entry in self.entries if not entry.is_from_index and entry.role == "requirement"]

    def gap(self, entry: Entry) -> str:
        """Return one line that names a requirement which a matrix row cannot install, its file, and the reason."""
        file = entry.place.file.name
        return redact(f"{entry.name or entry.written} ({file}): {entry.origin.description}")

    def bounds(self, python: str) -> Bounds:
        """Return the project's version limits for each framework that it requires on this Python."""
        needed = _bounds(self.requirements(), Python(python, self.platform), loosely=False)
        constraints = _bounds(self.requirements("constraint"), Python(python, self.platform), loosely=False)
        return {name: limits & constraints.get(name, SpecifierSet()) for name, limits in needed.items()}

    def optional_bounds(self, python: str) -> Bounds:
        """Return the version limits that the project's extras put on each framework. The last extra wins.

        Extras are alternatives, so their limits are not combined.
        """
        return _bounds(
            self.with_extras(list(self.manifest.extras)).requirements(), Python(python, self.platform), loosely=True
        )


def _bounds(requirements: Iterable[Requirement], python: Python, *, loosely: bool) -> Bounds:
    bounds: Bounds = {}
    for requirement in (requirement for requirement in requirements if applies(requirement, python)):
        wheel = canonicalize_name(requirement.name)
        if name := provided_by(wheel):
            bounds[name] = requirement.specifier & (SpecifierSet() if loosely else bounds.get(name, SpecifierSet()))
        for name in (name for name, framework in FRAMEWORKS.items() if wheel in framework.dependants):
            bounds.setdefault(name, SpecifierSet())
    return bounds
