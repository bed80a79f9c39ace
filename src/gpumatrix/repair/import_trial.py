"""Follows the imports of an installed environment's packages, as they are and with other releases in their place."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from gpumatrix.conformance.common.facts import Inventory
from gpumatrix.conformance.common.names import holds_cuda_library
from gpumatrix.imports.follow import follow_imports
from gpumatrix.imports.installed import installed_packages
from gpumatrix.imports.site import Site, SitePackage
from gpumatrix.imports.trace import EntryPoints
from gpumatrix.inventory.platform import platform_of
from gpumatrix.model.change import Change
from gpumatrix.model.platforms import Python
from gpumatrix.sources.pypi.locked_files import best_files, locate_wheels, locked_wheel
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.wheels.python_sources import WheelSources
from gpumatrix.sources.wheels.reader import WheelReader
from gpumatrix.system.cache import WHEEL_FACTS, cache_root


class Breakage(NamedTuple):
    """A failing import, without the line numbers that change from one release to the next."""

    package: str | None  # where it fails
    missing: str  # the dotted name that is missing, if that is the cause
    error: str  # the type of the error that the package raises, if no name is missing


class ImportTrial:
    """Finds the imports that are certain to fail. Of other releases, it fetches only the files that would run."""

    def __init__(self, facts: Inventory, resolver: Resolver) -> None:
        self._facts, self._resolver = facts, resolver
        self._sources = WheelSources(WheelReader())

    @cached_property
    def before(self) -> set[Breakage]:
        return self._follow(list(self._installed.values()))

    def after(self, change: Change) -> set[Breakage]:
        leaving = {*change.installed_versions, *change.remove}
        staying = [package for name, package in self._installed.items() if name not in leaving]
        return self._follow([*staying, *self._releases(change)])

    def causes(self, wheel: str) -> set[Breakage]:
        """Return the failures found in the sources that match the error with which `wheel` really fails to import."""
        package = self._facts["packages"].get(wheel)
        if not (package and (failure := package["failure"])):
            return set()
        words = set(re.findall(r"\w+", failure["error"]))
        return {
            breakage
            for breakage in self.before
            if breakage.package in (wheel, *package["trace"])
            and (breakage.missing.rpartition(".")[2] or breakage.error) in words
        }

    @cached_property
    def _installed(self) -> dict[str, SitePackage]:
        """Return the packages by name. Those of a folder that is earlier on the import path come later, and count."""
        folders = reversed(self._facts["python"]["site_packages"])
        return {package.name: package for folder in folders for package in installed_packages(Path(folder))}

    def _releases(self, change: Change) -> Iterator[SitePackage]:
        pins = change.installed_versions
        with_code = {name: version for name, version in pins.items() if not holds_cuda_library(name)}
        for file in best_files(locate_wheels(self._resolver, with_code)):
            wheel, old = locked_wheel(file), self._installed.get(file.name)
            address = {wheel: file.address or ""}.__getitem__
            yield SitePackage(
                file.name,
                wheel.version,
                old.requires if old else (),
                self._sources.listing(wheel, address).checksums,
                partial(self._sources.read, wheel, address),
                wheel.sha256,
                old.description if old else "",  # the user's code follows the examples of the installed release
            )
        yield from (SitePackage(name, pins[name], (), {}, lambda _: {}) for name in pins.keys() - with_code)

    def _follow(self, packages: Sequence[SitePackage]) -> set[Breakage]:
        python = Python.of(self._facts["python"]["version"], platform_of(self._facts))
        entry_points = EntryPoints(packages=tuple(self._facts["packages"]))
        trace = follow_imports(Site(python, packages), entry_points, cache_root() / WHEEL_FACTS / "imports")
        return {
            Breakage(found.stack[-1].package, found.missing, "" if found.missing else found.error.partition(":")[0])
            for found in trace.failures
        }
