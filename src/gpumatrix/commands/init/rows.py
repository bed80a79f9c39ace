"""Chooses a project's starter rows from the results that ship with gpumatrix, within the project's version bounds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from packaging.specifiers import SpecifierSet

from gpumatrix.advise.recommend.choose import advise
from gpumatrix.conformance.common.names import holds_cuda_library, numbers, requirement_name
from gpumatrix.dependencies.manifest import pin_in
from gpumatrix.dependencies.selection import pythons_for
from gpumatrix.errors import InputError
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.markers import applies
from gpumatrix.model.platforms import Python
from gpumatrix.model.result import RowResult
from gpumatrix.model.row import Row
from gpumatrix.model.versions import has_prefix, minor_release
from gpumatrix.nvidia.machine import Machine
from gpumatrix.results.old_results import current_then_old
from gpumatrix.results.rows import frameworks_of, row_of, version_of
from gpumatrix.sources.rows.build_needs import build_needs
from gpumatrix.subjects.matrix.as_locked import as_locked
from gpumatrix.subjects.matrix.declared import Bounds, Declared
from gpumatrix.subjects.matrix.following import Following, allowed_releases
from gpumatrix.subjects.matrix.listing import question_of
from gpumatrix.subjects.matrix.ranges import VersionRange, parse_range
from gpumatrix.subjects.matrix.write import row_keys

Keys = dict[str, object]
_ALL = 10_000
_WITH_NVCC = SpecifierSet(">=12")


class Starter:
    """Chooses the rows that `gpumatrix init` writes for a project."""

    def __init__(self, declared: Declared, known: Sequence[RowResult]) -> None:
        self._declared, self._known = declared, known
        self._pythons = pythons_for(declared.manifest, declared.texts)
        self.has_project = bool(declared.manifest.build_requires or declared.manifest.entries)
        self._builds_cuda = bool(declared.manifest.build_requires) and build_needs(declared.tree, Row("")).has_cuda
        self.is_guess = False
        self.releases: dict[str, list[str]] = {}  # known releases, saved so that listing the rows needs no index

    def rows(self) -> list[Keys]:
        together = {python: limits for python in self._pythons if (limits := self._limits(python))}
        if together:
            rows = self._rows(together, "")
        else:  # a library that supports several frameworks often declares them as extras
            apart = {python: self._declared.optional_bounds(python) for python in self._pythons}
            names = [name for name in FRAMEWORKS if any(name in bounds for bounds in apart.values())]
            locked = self._locked_row(self._pythons[0]) if self.has_project else None
            self.is_guess = self.has_project and not (names or locked)
            names = names or list(locked.frameworks if locked else FRAMEWORKS)
            rows = []
            for name in names:
                alone = {python: {name: bounds.get(name, SpecifierSet())} for python, bounds in apart.items()}
                rows += self._rows(alone, f"{name}-" if len(names) > 1 else "")
        if not self.has_project:
            return list(map(row_keys, rows))
        locked = self._locked_row(rows[-1].python)
        return [*([_locked_keys(locked)] if locked else []), *map(self._following, rows)]

    def _limits(self, python: str) -> Bounds:
        limits = self._declared.bounds(python)
        for need in self._declared.requirements():
            if need.name not in FRAMEWORKS or not applies(need, Python(python)):
                continue
            if cuda := FRAMEWORKS[need.name].cuda_major_asked(need.extras):
                limits["cuda"] = SpecifierSet(f"=={cuda}.*")
        if self._builds_cuda and limits:  # conda-forge has no nvcc for an earlier CUDA
            limits.setdefault("cuda", _WITH_NVCC)
        return limits

    def _locked_row(self, python: str) -> Row | None:
        """Return a matrix row that installs the project's locked versions, or None if they include no framework."""
        row = as_locked(Row("as-locked", python), self._declared, self._in_atlas)
        return row if row.frameworks else None

    def _in_atlas(self, name: str, version_range: VersionRange, python: str) -> list[str]:
        """Return and record the newest patch of each minor release in the range, going by the bundled results."""
        alone = (r for r in self._known if frameworks_of(r) == (name,) and version_of(r, "python") == python)
        versions = sorted({version_of(r, name) or "" for r in alone if r.verdict != "conflict"}, key=numbers)
        found = list({minor_release(version): version for version in versions if version_range.holds(version)}.values())
        if found:
            self.releases[question_of(name, version_range, python)] = found
        return found

    def _following(self, row: Row) -> Keys:
        """Return a matrix row's YAML keys, with `oldest`, `middle` or `newest` in place of its framework versions.

        A version limit is added if the word alone would not select the release that is known to work.
        """
        keys = row_keys(row)
        end = row.name.rpartition("-")[2]
        for name, version in row.frameworks.items():
            allowed = allowed_releases(self._declared, name, row.python, self._in_atlas)
            following, series = Following(end), minor_release(version)
            if not any(has_prefix(release, series) for release in following.among(allowed)):
                is_oldest = end == "oldest"
                following = Following(
                    end if is_oldest else "newest", parse_range(f"{'>=' if is_oldest else '<='}{series}")
                )
            keys[name] = str(following) if allowed else keys[name]
        return keys

    def _rows(self, by_python: Mapping[str, Bounds], prefix: str) -> list[Row]:
        """Return the oldest, a middle and the newest working row, for the first Python version that has any.

        Old releases are chosen only if the project allows no current release on any of its Pythons.
        """
        for known, (python, limits) in product(current_then_old(self._known), by_python.items()):
            ranges = {name: VersionRange(str(specifier)) for name, specifier in limits.items()}
            found = advise(known, Machine(), {**ranges, "python": python}, _ALL)
            if offered := sorted(
                (offer for advice in found for offer in advice.offered), key=lambda offer: offer.newness
            ):
                names = {len(offered) // 2: "middle", 0: "oldest", len(offered) - 1: "newest"}
                return [replace(row_of(offered[at].result), name=prefix + names[at]) for at in sorted(names)]
        for python, limits in by_python.items():
            if row := self._pinned_row(f"{prefix}newest", python, limits):
                return [row]
        ordinary = {name for name, framework in FRAMEWORKS.items() if framework.is_plain_package_too}
        needed = {
            python: {k: v for k, v in limits.items() if k not in ordinary and v is not _WITH_NVCC}
            for python, limits in by_python.items()
        }
        if needed != by_python and all(limits.keys() & FRAMEWORKS for limits in needed.values()):
            return self._rows(needed, prefix)
        asked = " and ".join(f"{name}{limit}" for name, limit in next(iter(by_python.values())).items())
        raise InputError(
            f"asks for {asked}, and no such row is known to work",
            "Run `gpumatrix check` to see why. Or write matrix.yaml by hand, and find pins with `gpumatrix repair`.",
            where=str(self._declared.manifest.file.parent),
        )

    def _pinned_row(self, name: str, python: str, limits: Bounds) -> Row | None:
        """Return a matrix row with the project's pinned frameworks, if the bundled results cover each minor release."""
        versions = {}
        for framework in (framework for framework in FRAMEWORKS if framework in limits):
            pin = pin_in(limits[framework])
            alone = (r for r in self._known if version_of(r, "python") == python and r.verdict != "conflict")
            if not pin or not any(has_prefix(version_of(result, framework), minor_release(pin)) for result in alone):
                return None
            versions[framework] = pin
        return Row(name, python, frameworks=versions)


def _locked_keys(row: Row) -> Keys:
    """Return the YAML keys of the `as_locked` row. They include `expect` if its framework is installed without CUDA."""
    assert row.as_locked
    (name, *others), asked = row.frameworks, row.as_locked.requirements
    has_cuda = any(holds_cuda_library(requirement_name(text)) or text.startswith(f"{name}[") for text in asked)
    is_bare = FRAMEWORKS[name].cuda_extra and not (others or has_cuda)
    is_cpu_build = FRAMEWORKS[name].is_plain_package_too or f"{name}-cpu" in map(requirement_name, asked)
    expect = "cpu-only-build" if is_cpu_build else "library-not-found"
    return {"name": row.name, "as_locked": True, "python": row.python, **({"expect": expect} if is_bare else {})}
