"""Chooses as pip or Poetry would when the newest releases of two packages exclude each other.

A resolver gives the newest release to the package that it decides first, and pip, Poetry and uv each use a different
order. This module walks through uv's solution in pip's or Poetry's order. It resolves again wherever that installer
would try a newer release.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel

from gpumatrix.dependencies.manifest import Entry, extra_name, pin_in
from gpumatrix.digests import digest_of
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.markers import holds
from gpumatrix.model.platforms import Python
from gpumatrix.sources.pypi.project_uv import ProjectResolver
from gpumatrix.sources.pypi.release_metadata import metadata_of, parse_requirements
from gpumatrix.sources.pypi.uv_messages import Unsatisfiable
from gpumatrix.system.cache import INDEX_METADATA
from gpumatrix.system.code_version import code_version
from gpumatrix.system.uv import uv_environment
from gpumatrix.system.value_cache import ValueCache

Solve = Callable[[Sequence[Entry]], list[Distribution]]
_MOST_STEPS = 5  # for each package
_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']*)""")


class _Outcome(BaseModel):
    pins: list[str]


_OUTCOMES = ValueCache(f"{INDEX_METADATA}/decisions", _Outcome, expires_daily=True)


@dataclass
class _Need:
    """The combined requirements on one package from the project and from the packages decided so far."""

    limits: SpecifierSet = field(default_factory=SpecifierSet)
    extras: set[str] = field(default_factory=set)
    ranges: Sequence[str] = ()  # Poetry's alternatives, as in `^1.0 || ^3.0`; `limits` spans them all
    index: str | None = None
    position: float = float("inf")  # among the project's own requirements


class DecisionOrder:
    """Replays a resolution in the order in which pip or Poetry decides packages.

    `resolver` finds the release that the installer would try first, and `solve` resolves as the installer does.
    """

    def __init__(self, resolver: ProjectResolver, entries: Sequence[Entry], solve: Solve) -> None:
        self._resolver, self._entries, self._solve = resolver, entries, solve
        self._is_poetry = resolver.manifest.installer == "poetry"
        self._decided: dict[str, Distribution] = {}
        self._first: dict[str, Distribution | None] = {}  # by requirement
        self._constraints: dict[str, SpecifierSet] = {}
        for entry in entries:
            if entry.requirement and entry.role != "requirement":
                self._constraints[entry.name] = entry.requirement.specifier & self._constraints.get(entry.name, "")
        self._gather_needs()

    def applied_to(self, packages: list[Distribution]) -> list[Distribution]:
        """Given the package versions that uv chose, return the versions that pip or Poetry would choose.

        The replay runs uv several times, so its outcome is reused until midnight UTC while uv's choice stays the same.
        """
        key = self._cache_key(packages)
        if earlier := _OUTCOMES.get(key):
            if earlier == _outcome(packages):
                return packages
            pins = [self._resolver.entry(pin, "constraint") for pin in earlier.pins]
            with suppress(Unsatisfiable):
                if _outcome(pinned := self._solve([*self._entries, *pins])) == earlier:
                    return pinned
        chosen = self._replayed(packages)
        _OUTCOMES.put(key, _outcome(chosen))
        return chosen

    def _cache_key(self, packages: list[Distribution]) -> str:
        resolver, manifest = self._resolver, self._resolver.manifest
        asked = [(str(e.requirement), bool(e.written), e.role, e.index, e.archive, e.ranges) for e in self._entries]
        indexes = [(index.address, index.kind, index.name, index.options) for index in resolver.indexes]
        settings = manifest.installer, manifest.is_complete, manifest.python, manifest.uv_settings, resolver.python
        variables = {name: value for name, value in uv_environment().items() if name.startswith("UV_")}
        return digest_of(code_version(), asked, repr((indexes, settings, packages)), variables)

    def _replayed(self, packages: list[Distribution]) -> list[Distribution]:
        fixed = {entry.name for entry in self._entries if entry.pin or entry.archive}
        asked = [self._entry(package.name) for package in packages if package.name not in fixed]
        self._first = {package.name: package for package in self._resolver.each_alone(asked)}
        # Where following the installer leads nowhere, it goes back, and the last solution is the best guess.
        with suppress(Unsatisfiable):
            for _ in range(_MOST_STEPS * len(packages)):
                chosen = {package.name: package for package in packages}
                ready = [chosen[name] for name in self._needs if name in chosen and name not in self._decided]
                waiting = (package for package in packages if package.name not in self._decided)
                is_open = any(_is_newer(self._first.get(package.name), package) for package in waiting)
                if not ready or not (is_open or self._departs_from(packages)):
                    break
                package = min(ready, key=self._poetrys_rank(ready) if self._is_poetry else self._pips_rank)
                packages = self._with_newer(package, packages) or self._decide(package, packages)
            if self._departs_from(packages):
                return self._solve([*self._entries, *self._pins(self._decided)])
        return packages

    def _departs_from(self, packages: list[Distribution]) -> bool:
        chosen = {package.name: package.version for package in packages}
        return any(chosen.get(name, package.version) != package.version for name, package in self._decided.items())

    def _with_newer(self, package: Distribution, packages: list[Distribution]) -> list[Distribution] | None:
        """Resolve again with a newer release of `package`, or return None if the installer would not take one."""
        if not _is_newer(tried := self._tried(package), package):
            return None
        public = Version(package.version).public
        limit = f"==={tried.version}" if Version(tried.version).public == public else f">{public}"
        # Nobody wrote this requirement, so it is no reason to take a pre-release.
        newer = replace(self._entry(package.name, limit), written="")
        try:
            packages = self._solve([newer, *self._entries, *self._commitments(), *self._undisputed(tried, packages)])
        except Unsatisfiable:
            return None
        return packages if all(self._is_offered(found) for found in packages if found.name == package.name) else None

    def _undisputed(self, tried: Distribution, packages: list[Distribution]) -> list[Entry]:
        """Pin the releases chosen so far that only the project requires.

        pip goes back to its latest choice first, so it gives up `tried` before any of these. Without the pins, uv
        would make room for `tried` by taking an ever older release of what the user asked for.
        """
        needs = (need for package in (tried, *packages) for need in self._requirements(package))
        required = {canonicalize_name(need.name) for need in needs}
        return self._pins(name for name in self._decided if name not in required)

    def _is_offered(self, package: Distribution) -> bool:
        """Return whether Poetry sees this release. It skips supplemental sources if a primary source has a match."""
        if not any(index.kind == "supplemental" for index in self._resolver.indexes):
            return True
        offered = _releases(package.name, self._needs[package.name], self._resolver)
        return not offered or Version(package.version) in offered

    def _decide(self, package: Distribution, packages: list[Distribution]) -> list[Distribution]:
        """Commit to this release of `package`. Return `packages`, resolved again if they no longer fit."""
        self._decided[package.name] = package
        self._gather_needs()
        if unsettled := [name for name, earlier in self._decided.items() if not self._is_met(earlier)]:
            self._decided = {name: kept for name, kept in self._decided.items() if name not in unsettled}
            self._gather_needs()
        return packages if all(map(self._is_met, packages)) else self._solve([*self._entries, *self._commitments()])

    def _commitments(self) -> list[Entry]:
        """Return constraints that keep the next resolution consistent with the releases chosen so far.

        Poetry never changes a release that it has chosen. pip keeps only that release's requirements, and may choose
        again. The exception is a package required as `name[extra]`: pip treats that as a separate package which pins
        `name`, so the release stays.
        """
        if self._is_poetry:
            return self._pins(self._decided)
        limits = [self._resolver.entry(f"{name}{need.limits}", "constraint") for name, need in self._needs.items()]
        return [*limits, *self._pins(name for name, package in self._decided.items() if self._extras(package))]

    def _pins(self, names: Iterable[str]) -> list[Entry]:
        return [self._resolver.entry(f"{name}==={self._decided[name].version}", "constraint") for name in names]

    def _is_met(self, package: Distribution) -> bool:
        need = self._needs.get(package.name)
        return not (need and need.limits) or need.limits.contains(package.version, prereleases=True)

    def _entry(self, name: str, limits: object = "") -> Entry:
        return self._resolver.entry(f"{name}{limits}", index=self._needs.get(name, _Need()).index)

    def _gather_needs(self) -> None:
        self._needs: dict[str, _Need] = {}
        # Of two that rank the same, Poetry takes the one that it met first, and it reads each list from its end.
        step = -1 if self._is_poetry else 1
        for position, entry in enumerate(self._entries[::step]):
            if entry.requirement and entry.role == "requirement":
                need = self._ask(entry.requirement)
                need.ranges = need.ranges or entry.ranges
                need.index, need.position = entry.index or need.index, min(need.position, position)
        for package in self._decided.values() if not self._resolver.manifest.is_complete else ():
            counted = _counted(package, self._extras(package), self._resolver.python, is_poetry=self._is_poetry)
            for requirement in counted[::step]:
                self._ask(requirement)

    def _ask(self, requirement: Requirement) -> _Need:
        if (need := self._needs.get(name := canonicalize_name(requirement.name))) is None:
            need = self._needs[name] = _Need()
        if requirement.specifier:
            need.limits &= requirement.specifier
        need.extras |= set(map(extra_name, requirement.extras))
        return need

    def _extras(self, package: Distribution) -> frozenset[str]:
        return frozenset(need.extras if (need := self._needs.get(package.name)) else ())

    def _requirements(self, package: Distribution) -> list[Requirement]:
        return _requirements(package, self._extras(package))

    def _tried(self, package: Distribution) -> Distribution:
        """Return the release of a package that the installer would try first, given the requirements so far."""
        limits = self._limits(package.name)
        newest = self._first.get(package.name)
        if not newest or not _is_newer(newest, package) or pin_in(limits):
            return package
        if limits.contains(newest.version, prereleases=True):
            return newest
        if (key := f"{package.name}{limits}") not in self._first:
            self._find_first_releases(package.name)
        return self._first[key] or package

    def _limits(self, name: str) -> SpecifierSet:
        return self._needs[name].limits & self._constraints.get(name, "")

    def _find_first_releases(self, asked: str) -> None:
        """Find the newest allowed release of `asked`. In the same run of uv, do so for those that may be asked next."""
        entries = {}
        for name in (name for name in self._needs if name == asked or name not in self._decided):
            limits, newest = self._limits(name), self._first.get(name)
            is_held_back = newest and not pin_in(limits) and not limits.contains(newest.version, prereleases=True)
            if is_held_back and (key := f"{name}{limits}") not in self._first:
                entries[key] = self._entry(name, limits)
        found = {package.name: package for package in self._resolver.each_alone(list(entries.values()))}
        self._first |= {key: found.get(entry.name) for key, entry in entries.items()}

    def _pips_rank(self, package: Distribution) -> tuple[object, ...]:
        need = self._needs[package.name]
        return not pin_in(need.limits), not _has_upper_bound(need.limits), need.position, not need.limits, package.name

    def _poetrys_rank(self, ready: Sequence[Distribution]) -> Callable[[Distribution], tuple[object, ...]]:
        """Return the sort key by which Poetry picks its next package: single-release ones, then most upper bounds."""
        order_matters = any(_is_newer(self._tried(package), package) for package in ready)

        def rank(package: Distribution) -> tuple[object, ...]:
            requirements = self._requirements(self._tried(package))
            bounds = sum(_has_upper_bound(requirement.specifier) for requirement in requirements)
            releases = len(_releases(package.name, self._needs[package.name], self._resolver)) if order_matters else 2
            return releases > 1, -bounds, not requirements, -releases

        return rank


@cache
def _requirements(package: Distribution, extras: frozenset[str]) -> list[Requirement]:
    """List a release's requirements for all platforms. Include those of an extra only if it is in `extras`."""

    def is_wanted(line: str) -> bool:
        needed_extras = set(map(extra_name, _EXTRA.findall(line)))
        return not needed_extras or bool(needed_extras & extras)

    return list(parse_requirements(filter(is_wanted, metadata_of(package).requires_dist)))


@cache
def _counted(package: Distribution, extras: frozenset[str], python: Python, *, is_poetry: bool) -> list[Requirement]:
    """List the requirements of a release that the installer takes into account."""
    requirements = _requirements(package, extras)
    names = Counter(requirement.name for requirement in requirements)

    def counts(requirement: Requirement) -> bool:
        marker = str(requirement.marker or "")
        # For Poetry one for another platform counts too, unless it is one of several alternatives.
        return (is_poetry and names[requirement.name] == 1 and "python" not in marker) or holds(marker, python, extras)

    return list(filter(counts, requirements))


def _outcome(packages: Iterable[Distribution]) -> _Outcome:
    return _Outcome(pins=sorted(f"{package.name}==={package.version}" for package in packages if package.version))


def _is_newer(other: Distribution | None, package: Distribution) -> bool:
    return bool(other and Version(other.version) > Version(package.version))


def _has_upper_bound(limits: SpecifierSet) -> bool:
    return any(limit.operator in ("<", "<=", "~=", "==", "===") for limit in limits)


def _releases(name: str, need: _Need, resolver: ProjectResolver) -> list[Version]:
    """List the releases of a package that meet the requirements, on the indexes that Poetry would search."""
    found: list[Version] = []
    for index in resolver.search_order():
        is_asked = index.name.lower() == need.index.lower() if need.index else index.kind != "explicit"
        is_supplemental = any(
            configured.name == index.name and configured.kind == "supplemental" for configured in resolver.indexes
        )
        if is_asked and not (found and is_supplemental):
            listed = need.limits.filter(_listed(index.address, name))
            found += [version for version in listed if any(version in SpecifierSet(r) for r in need.ranges or [""])]
    return found


@cache
def _listed(address: str, name: str) -> list[Version]:
    from gpumatrix.system.download import read_page  # slow to import

    page = unquote(read_page(f"{address.rstrip('/')}/{name}/") or "")
    spellings = name.replace("-", "[-_.]")
    versions = set()
    for text in set(re.findall(rf"\b{spellings}-(\d[\w.+!]*?)(?:-[\w.-]+\.whl|\.tar\.gz|\.zip)", page, re.I)):
        with suppress(InvalidVersion):
            versions.add(Version(text))
    return sorted(versions)
