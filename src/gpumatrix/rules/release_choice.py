"""Orders the known releases of a framework for a fix that replaces the installed one."""

from collections.abc import Collection, Sequence

from gpumatrix.conformance.common.names import numbers
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.result import KnownRelease


def for_python(releases: Sequence[KnownRelease], name: str, python: str) -> list[KnownRelease]:
    """Return the releases that work on this Python. An old one also works on those between two known Pythons."""
    on_earlier = {known.version for known in releases if numbers(known.python) < numbers(python)}
    on_later = {known.version for known in releases if numbers(known.python) > numbers(python)}
    spanned = set(filter(FRAMEWORKS[name].is_old, on_earlier & on_later))
    return [known for known in releases if known.python == python or known.version in spanned]


def best_first(releases: Sequence[KnownRelease], name: str, installed: str) -> list[KnownRelease]:
    """Sort the releases that could replace version `installed` of a framework. They are given newest first.

    Code for an old release rarely runs on the newest, so there the nearest later release comes first.
    """
    if not FRAMEWORKS[name].is_old(installed):
        return list(releases)
    later = [known for known in releases if numbers(known.version)[:2] >= numbers(installed)[:2]]
    return [*sorted(later, key=lambda known: numbers(known.version)[:2]), *releases[len(later) :]]


def nearest_first(series: Collection[tuple[int, ...]], present: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Sort minor versions by how many others lie between each and `present`. Of two that tie, the later is first."""
    later = enumerate(sorted(other for other in series if other >= present))
    earlier = enumerate(sorted((other for other in series if other < present), reverse=True))
    return [one for _, one in sorted([*later, *earlier], key=lambda pair: pair[0])]
