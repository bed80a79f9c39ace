"""Makes uv choose the releases that pip or Poetry would. Running pip or Poetry itself would execute build scripts."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpumatrix.dependencies.manifest import Entry
from gpumatrix.errors import InputError
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.markers import applies, holds
from gpumatrix.model.platforms import NEWEST_PATCH, Python
from gpumatrix.sources.pypi.decision_order import DecisionOrder, Solve
from gpumatrix.sources.pypi.project_uv import ProjectResolver
from gpumatrix.sources.pypi.release_metadata import metadata_of
from gpumatrix.sources.pypi.uv_messages import Unsatisfiable
from gpumatrix.system import limits


class _Rejection(NamedTuple):
    """Why pip or Poetry would reject a release that uv chose."""

    reason: str
    is_about_python: bool = False


_PREVIEW = _Rejection("is a pre-release")
Objection = Callable[[Distribution], _Rejection | None]


def as_installer(
    resolver: ProjectResolver,
    entries: Sequence[Entry],
    prefer: Mapping[str, str],
    left_out: Collection[str],
    others: Sequence[Entry] = (),
) -> list[Distribution]:
    """Resolve requirements as the project's installer (pip, Poetry or uv) would, or raise Unsatisfiable.

    `others` are the requirements of unselected extras, groups and platforms, which a lock file must satisfy too.
    """
    if resolver.manifest.installer == "pip":
        return _as_pip(resolver, entries, prefer, left_out)
    if resolver.manifest.installer == "poetry":
        return _as_poetry(resolver, entries, prefer, left_out, others)
    return resolver.solve(entries, prefer, left_out)


def _as_pip(
    resolver: ProjectResolver, entries: Sequence[Entry], prefer: Mapping[str, str], left_out: Collection[str]
) -> list[Distribution]:
    def objection(package: Distribution) -> _Rejection | None:
        allowed = metadata_of(package).pythons
        return (
            None
            if resolver.python.full_version in allowed
            else _Rejection(f"requires Python {allowed}", is_about_python=True)
        )

    def solve(resolver: ProjectResolver) -> list[Distribution]:
        def once(asked: Sequence[Entry]) -> list[Distribution]:
            return _without_objections(
                resolver, lambda requirements: resolver.solve(requirements, prefer, left_out), asked, objection
            )

        # Only the search for an edit has preferences, and it judges the edited files afresh.
        return once(entries) if prefer else DecisionOrder(resolver, entries, once).applied_to(once(entries))

    resolver = _with_named_previews(resolver, entries)
    packages = solve(resolver)
    sources = [package.name for package in packages if package.is_sdist]
    for name in sources if "--prefer-binary" in resolver.manifest.switches else ():
        held = [*resolver.manifest.uv_settings.get("no-build-package", ()), name]
        with suppress(Unsatisfiable):
            packages = solve(resolver.with_settings(no_build_package=held))
            resolver = resolver.with_settings(no_build_package=held)
    return packages


def _with_named_previews(resolver: ProjectResolver, entries: Sequence[Entry]) -> ProjectResolver:
    """Allow pre-releases of each package whose requirement names a pre-release."""
    named = {entry.name: "allow" for entry in entries if entry.requirement and entry.requirement.specifier.prereleases}
    return resolver.with_settings(
        prerelease_package=named | resolver.manifest.uv_settings.get("prerelease-package", {})
    )


def _without_objections(
    resolver: ProjectResolver, solve: Solve, entries: Sequence[Entry], objection: Objection
) -> list[Distribution]:
    """Resolve repeatedly, each time excluding the releases that the installer would reject."""
    excluded: list[Entry] = []
    rejected: list[tuple[Distribution, _Rejection]] = []
    while len(excluded) <= limits.RELEASES_TURNED_DOWN:
        try:
            packages = solve([*entries, *excluded])
        except Unsatisfiable as error:
            if not rejected:
                raise
            raise _after_rejection(error, *rejected[0]) from error
        with ThreadPoolExecutor(8) as pool:
            objections = list(pool.map(objection, packages))
        refused = {package: why for package, why in zip(packages, objections, strict=True) if why}
        if not (refused := refused or dict.fromkeys(_unwanted_previews(resolver, entries, packages), _PREVIEW)):
            return packages
        excluded += [resolver.entry(f"{package.name}!={package.version}", "constraint") for package in refused]
        rejected += refused.items()
    cause = f"the installer would reject over {limits.RELEASES_TURNED_DOWN} releases: {_describe(*rejected[-1])}"
    raise InputError(
        cause, "Pin that package, or choose another version with --python.", where=str(resolver.manifest.file)
    )


def _describe(package: Distribution, rejection: _Rejection) -> str:
    return f"{package.name}=={package.version} {rejection.reason}"


def _after_rejection(error: Unsatisfiable, package: Distribution, rejection: _Rejection) -> Unsatisfiable:
    reason = _describe(package, rejection)
    return replace(
        error,
        explanation=f"{reason}. {error}",
        first_reason=f"{reason}, and no other release fits",
        packages=error.packages | {package.name},
        named=error.named | {package.name},
        is_first_release_missing=False,
        is_about_python=error.is_about_python or rejection.is_about_python,
    )


def _unwanted_previews(
    resolver: ProjectResolver, entries: Sequence[Entry], packages: list[Distribution]
) -> Iterator[Distribution]:
    """Yield the pre-releases that pip and Poetry would not choose.

    uv takes a pre-release to avoid a conflict. pip and Poetry take one only if no final release is in range.
    """
    settings = resolver.manifest.uv_settings
    for package in (package for package in packages if Version(package.version or "0").is_prerelease):
        if settings.get("prerelease-package", {}).get(package.name, settings.get("prerelease")) == "allow":
            continue
        direct = [entry for entry in entries if entry.name == package.name and entry.requirement and entry.written]
        declared = (need for other in packages for need in metadata_of(other).requirements_on(package.name))
        needs = [need for need in declared if applies(need, resolver.python)]
        needs += [entry.requirement for entry in direct if entry.requirement]
        allowed = reduce(and_, (need.specifier for need in needs), SpecifierSet())
        asked = resolver.entry(f"{package.name}{allowed}", index=next((e.index for e in direct if e.index), None))
        if not allowed.prereleases and resolver.with_settings(prerelease="disallow").each_alone([asked]):
            yield package


def _as_poetry(
    resolver: ProjectResolver,
    entries: Sequence[Entry],
    prefer: Mapping[str, str],
    left_out: Collection[str],
    others: Sequence[Entry],
) -> list[Distribution]:
    """Resolve as Poetry does: all extras and groups together, for every platform and every Python that is allowed."""
    pythons = _samples(resolver)
    everything = [*entries, *others]

    def objection(package: Distribution) -> _Rejection | None:
        requirements = (entry for entry in everything if entry.name == package.name and entry.ranges)
        if any(not any(package.version in SpecifierSet(part) for part in entry.ranges) for entry in requirements):
            return _Rejection("is outside every version range that the project allows")
        allowed = metadata_of(package).pythons
        fits = all(python.full_version in allowed for python in pythons if holds(package.marker, python))
        reason = f"requires Python {allowed}, but the project also allows other versions"
        return None if fits else _Rejection(reason, is_about_python=True)

    resolver = _with_named_previews(resolver, everything).with_settings(fork_strategy="fewest")
    universal = replace(resolver, oldest_python=pythons[0].full_version)

    def solve(asked: Sequence[Entry]) -> list[Distribution]:
        return _without_objections(
            resolver, lambda requirements: _by_priority(universal, requirements, prefer, left_out), asked, objection
        )

    locked = solve(everything)
    if not prefer:  # Poetry decides the locked packages first, as uv does
        locked = DecisionOrder(_in_order(resolver), everything, solve).applied_to(locked)
    if not others:
        return locked
    pins = [resolver.entry(f"{package.name}==={package.version}", "constraint") for package in locked]
    needed = {package.name for package in _by_priority(resolver, [*entries, *pins], {}, left_out, others)}
    return [package for package in locked if package.name in needed]


def _samples(resolver: ProjectResolver) -> list[Python]:
    """List the first and last patch release of each Python that the project allows, to test Requires-Python against."""
    allowed, platform = SpecifierSet(resolver.manifest.python), resolver.python.platform
    if not any(limit.operator not in ("<", "<=", "!=") for limit in allowed):
        return [resolver.python]
    samples = []
    for minor in (*(f"3.{number}" for number in range(6, 30)), "4.0"):
        patches = [patch for patch in range(NEWEST_PATCH + 1) if f"{minor}.{patch}" in allowed]
        samples += [Python(minor, platform, patch) for patch in (*patches[:1], *patches[-1:])]
    return samples or [resolver.python]


def _in_order(resolver: ProjectResolver) -> ProjectResolver:
    """Return a resolver that searches the indexes by Poetry's priorities, and so finds Poetry's first choice."""
    if sum(index.kind == "extra" for index in resolver.indexes) < 2:
        return resolver.with_settings(index_strategy="unsafe-first-match")
    explicit = [index if index.kind == "extra" else replace(index, kind="explicit") for index in resolver.indexes]
    return replace(resolver, indexes=explicit)


def _by_priority(
    resolver: ProjectResolver,
    entries: Sequence[Entry],
    prefer: Mapping[str, str],
    left_out: Collection[str],
    others: Sequence[Entry] = (),
) -> list[Distribution]:
    """Resolve with Poetry's source priorities: use a supplemental source only for packages that earlier ones lack."""
    # A source that one requirement names holds wherever else the package is needed.
    entries = [*entries, *(replace(entry, role="constraint") for entry in others if entry.index)]
    if not any(index.kind == "supplemental" for index in resolver.indexes):
        return resolver.solve(entries, prefer, left_out)
    in_order = resolver.with_settings(index_strategy="unsafe-first-match").solve(entries, prefer, left_out)
    primary = [index for index in resolver.indexes if index.kind == "extra"]
    if len(primary) < 2:
        return in_order
    # The primary sources are searched together, so only what none of them has is held to its supplemental source.
    pins = {package.name: resolver.entry(f"{package.name}==={package.version}", "constraint") for package in in_order}
    unnamed = {name: pin for name, pin in pins.items() if not any(e.name == name and e.index for e in entries)}
    for index in resolver.indexes:
        if index.kind != "explicit" and unnamed:
            alone = replace(resolver, indexes=[replace(index, kind="extra")])
            found = alone.each_alone([replace(pin, role="requirement") for pin in unnamed.values()])
            held = [resolver.entry(package.name, "constraint", index.name) for package in found]
            entries = [*entries, *held] if index.kind == "supplemental" else entries
            unnamed = {name: pin for name, pin in unnamed.items() if name not in {package.name for package in found}}
    return _in_order(resolver).solve(entries, prefer, left_out)
