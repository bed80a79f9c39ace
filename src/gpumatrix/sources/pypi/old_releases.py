"""Resolves a row that has an old framework release, keeping other packages at the versions of that release's date.

Such a release sets few upper bounds, and later releases of protobuf, NumPy or h5py break it.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path

from packaging.version import Version

from gpumatrix.conformance.common.names import numbers, requirement_name
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.row import Row
from gpumatrix.sources.pypi.uv import Pins, Resolver
from gpumatrix.sources.pypi.uv_messages import UndatedIndex, Unsatisfiable
from gpumatrix.sources.pypi.without_wheels import solve_allowing_sdists

# A requirement, or its wheel for this Python, is sometimes published after the framework.
_DAYS_LATER = (0, 7, 60, 365)
# By framework and minor release: the versions of its fragile dependencies in the atlas, which writes this file.
RECORDED_FILE = Path(__file__).with_name("dated_versions.json")


@dataclass(frozen=True)
class DatedVersions:
    """The versions that a row's packages had when its old frameworks were released."""

    resolver: Resolver
    overrides: Sequence[str]
    preferred: Pins = field(default_factory=dict)
    # The old frameworks' dependencies. They stay within their major version unless a requirement rules that out.
    held: Pins = field(default_factory=dict)
    may_build: bool = False  # whether to accept source distributions that cannot be repacked

    def solve(
        self,
        requirements: Sequence[str],
        *,
        overrides: Sequence[str] = (),
        constraints: Sequence[str] = (),
        prefer: Mapping[str, str] | None = None,
    ) -> Pins:
        """Resolve requirements as `Resolver.solve` does, but move away from the dated versions only where they must."""
        dated = replace(self, overrides=overrides, preferred={**self.preferred, **(prefer or {})})
        return dated._solve(requirements, constraints, self.resolver.as_of)[1]

    def with_requirements(self, requirements: Sequence[str], day: date, *, hold: bool) -> "DatedVersions":
        """Add the versions to which `requirements` resolve on `day` or soon after. Add nothing if they do not."""
        for later in (day + timedelta(days) for days in _DAYS_LATER):
            with suppress(Unsatisfiable, UndatedIndex):
                resolver, pins = self._solve(requirements, (), min(later, self.resolver.as_of or later))
                pins.pop("pytest", None)  # the suite needs a recent one
                resolver = replace(resolver, as_of=self.resolver.as_of)
                return replace(self, resolver=resolver, preferred=pins, held=pins if hold else self.held)
        return self

    def _solve(
        self, requirements: Sequence[str], constraints: Sequence[str], day: date | None
    ) -> tuple[Resolver, Pins]:
        limits = {name: f"{name}<{Version(version).major + 1}" for name, version in self.held.items()}
        while True:
            try:
                return solve_allowing_sdists(
                    replace(self.resolver, as_of=day),
                    requirements,
                    overrides=self.overrides,
                    constraints=[*constraints, *limits.values()],
                    prefer=self.preferred,
                    may_build=self.may_build,
                )
            except Unsatisfiable as error:
                if error.named.isdisjoint(limits):
                    raise
                limits = {name: limit for name, limit in limits.items() if name not in error.named}


def dated_versions(resolver: Resolver, row: Row, releases: Pins, asked: Mapping[str, str]) -> DatedVersions | None:
    """Find the versions that suit a row's old frameworks, oldest framework first. Return None if none is old.

    `asked` has each framework's requirement. If the index gives no upload dates, the atlas's versions are used.
    """
    old = {name: release for name, release in releases.items() if FRAMEWORKS[name].is_old(release)}
    if not old:
        return None
    default_index = replace(resolver, torch_build=None)  # PyTorch's own index gives no dates
    days = sorted(
        (day, name)
        for name, release in old.items()
        if (day := default_index.upload_date(FRAMEWORKS[name].wheel_name(release), Version(release).public))
    )
    versions = DatedVersions(resolver, row.overrides)
    requirements = ["numpy"]  # a framework is compiled against it, even if it does not require it
    for day, name in days:
        requirements += [asked[name], *FRAMEWORKS[name].undeclared_requirements(old[name])]
        versions = versions.with_requirements(requirements, day, hold=True)
    if not versions.held:
        recorded = _recorded_versions(old)
        return replace(versions, preferred=recorded, held=recorded)
    if old.keys() == releases.keys():
        last_day = days[-1][0]
        if packages := [text for text in row.packages if _existed(default_index, text, last_day)]:
            versions = versions.with_requirements([*requirements, *packages], last_day, hold=False)
    return versions


def _recorded_versions(releases: Pins) -> Pins:
    """Return the versions recorded for these releases, or for the next release that has some. The lowest wins."""
    tables, lowest = json.loads(RECORDED_FILE.read_bytes()), Pins()
    for name, release in releases.items():
        later = (pins for minor, pins in tables.get(name, {}).items() if numbers(minor) >= numbers(release)[:2])
        for package, version in next(later, Pins()).items():
            lowest[package] = min(version, lowest.get(package, version), key=Version)
    return lowest


def _existed(resolver: Resolver, requirement: str, day: date) -> bool:
    """Return whether a release that meets the requirement had been published as a wheel by `day`."""
    with suppress(UndatedIndex):
        return requirement_name(requirement) != "pytest" and bool(replace(resolver, as_of=day).version_of(requirement))
    return False
