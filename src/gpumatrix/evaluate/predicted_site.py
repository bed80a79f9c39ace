"""Presents the wheels that a project would install as a site-packages folder, in which imports can be looked up."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gpumatrix.conformance.common.facts import Inventory
from gpumatrix.conformance.common.names import holds_cuda_library
from gpumatrix.errors import MachineError
from gpumatrix.frameworks.install_order import grouped
from gpumatrix.imports.site import Site, SitePackage
from gpumatrix.model.lock import Wheel
from gpumatrix.sources.wheels.python_sources import Listing, WheelSources
from gpumatrix.subjects.subject import Usage

_WHEELS_AT_ONCE = 8


class PredictedSite:
    """The code of one predicted environment. A wheel that cannot be read is recorded in `errors`."""

    def __init__(
        self, wheels: Sequence[Wheel], address: Callable[[Wheel], str], sources: WheelSources, facts: Inventory
    ) -> None:
        self.wheels = {wheel.name: wheel for group in grouped(wheels) for wheel in group}
        self.errors: dict[str, MachineError] = {}
        self._address, self._sources, self._facts = address, sources, facts
        with ThreadPoolExecutor(_WHEELS_AT_ONCE) as pool:
            listings = zip(self.wheels, pool.map(self._listing, self.wheels), strict=True)
            self.listings = {name: listing for name, listing in listings if listing}

    def site(self, usage: Usage, variables: Mapping[str, str]) -> Site:
        installed = self._facts["wheels"]
        packages = [SitePackage(name, version, (), {}, lambda _: {}) for name, version in usage.own.items()]
        for name, listing in self.listings.items():
            wheel, requires = self.wheels[name], installed[name]["requires"] if name in installed else ()
            files, read = listing.checksums, partial(self.read, name)
            packages.append(SitePackage(name, wheel.version, requires, files, read, wheel.sha256, listing.description))
        others = {**{name: found["version"] for name, found in installed.items()}, **usage.without_wheels}
        known = {package.name for package in packages}
        return Site(usage.python, packages, {name: others[name] for name in others if name not in known}, variables)

    def read(self, package: str, paths: Sequence[str]) -> dict[str, bytes]:
        try:
            return self._sources.read(self.wheels[package], self._address, paths)
        except MachineError as error:
            self.errors[package] = error
            return {}

    def _listing(self, package: str) -> Listing | None:
        if holds_cuda_library(package):
            return Listing(members={})
        try:
            return self._sources.listing(self.wheels[package], self._address)
        except MachineError as error:
            self.errors[package] = error
            return None
