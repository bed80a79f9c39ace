"""Finds the CUDA and cuDNN versions that work with both of two framework releases."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from gpumatrix.conformance.frameworks import TITLES
from gpumatrix.frameworks import BUILD_INDEX, WITH_BUILDS
from gpumatrix.model.platforms import LINUX
from gpumatrix.model.versions import major
from gpumatrix.results.ranges import LIBRARIES, Sweep
from gpumatrix.results.vendor import listed_builds
from gpumatrix.rules.fault import listed


@dataclass(frozen=True)
class Overlap:
    """The comparison of two framework releases' working CUDA and cuDNN versions."""

    first: Sweep
    second: Sweep

    def shared(self, library: str) -> list[str]:
        theirs = set(self.second.working(library))
        return [version for version in self.first.working(library) if version in theirs]

    @property
    def exists(self) -> bool:
        return all(map(self.shared, LIBRARIES))

    @cached_property
    def obstacle(self) -> str | None:
        """Return `cuda` or `cudnn` if no version of that library can work for both frameworks, or else None."""

        def is_ruled_out(version: str, sweep: Sweep, library: str) -> bool:
            outcomes = {step.version: step.works for step in sweep.steps[library]}
            return not outcomes.get(version, major(version) in map(major, sweep.working(library)))

        for library in LIBRARIES:
            sides = (self.first, self.second), (self.second, self.first)
            if all(is_ruled_out(version, other, library) for this, other in sides for version in this.working(library)):
                return library
        return None

    @property
    def unread_builds(self) -> list[str]:
        """Return the unchecked builds on PyTorch's index that match the other framework's major CUDA and cuDNN."""
        return [
            name
            for this, other in ((self.first, self.second), (self.second, self.first))
            if this.framework == WITH_BUILDS
            for name, build in listed_builds(this.release, LINUX).items()
            if major(build.cuda or "") == other.cuda_major
            and major(build.cudnn_compiled or "") in map(major, other.working("cudnn"))
        ]

    def describe(self) -> str:
        if self.exists:
            both = (f"{TITLES[name]} {self.first.format_range(name, self.shared(name))}" for name in LIBRARIES)
            return f"Both work with {', and '.join(both)}."
        library = self.obstacle or next(library for library in LIBRARIES if not self.shared(library))
        title, sweeps = TITLES[library], (self.first, self.second)
        ranges = ", and ".join(f"{sweep.title} works with {sweep.format_range(library)}" for sweep in sweeps)
        text = f"No {title} version suits both: {ranges}."
        if not self.obstacle:
            text = f"No common {title} version was found, but not every version was tried with both: {ranges}."
        if builds := self.unread_builds:
            text += f" {BUILD_INDEX.owner}'s {listed(builds)} build may work; it was not checked."
        return text


def overlap_of(sweeps: Sequence[Sweep], releases: dict[str, str]) -> Overlap | None:
    """Compare the CUDA and cuDNN versions that two framework releases work with, using their most compatible builds.

    `releases` maps each framework to its version. Returns None unless `sweeps` has the tested ranges of both releases.
    """
    builds = [[sweep for sweep in sweeps if (sweep.framework, sweep.release) == item] for item in releases.items()]
    overlaps = [Overlap(*pair) for pair in product(*builds)] if len(builds) == 2 else []
    return max(overlaps, key=lambda pair: (not pair.obstacle, *map(bool, map(pair.shared, LIBRARIES))), default=None)
