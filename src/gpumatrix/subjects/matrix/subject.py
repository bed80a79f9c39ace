"""Adapts a matrix row to the Subject interface, so that gpumatrix can predict whether it works and repair it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gpumatrix.conformance.common.facts import Expected, Inventory
from gpumatrix.dependencies.builds.tree import SourcePackage
from gpumatrix.frameworks.from_conda import row_variables
from gpumatrix.frameworks.row_tools import needs_c_compiler
from gpumatrix.inventory.requested import Requested
from gpumatrix.model.change import Change
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.lock import Lock, Wheel
from gpumatrix.model.platforms import Python
from gpumatrix.model.result import Gpu
from gpumatrix.model.row import Row
from gpumatrix.model.source_build import Compilers
from gpumatrix.nvidia.architectures import architectures_for, variables_for_build
from gpumatrix.rules.fault import Fault
from gpumatrix.sources.pypi.locked_files import locate_wheels
from gpumatrix.sources.pypi.sdists import read_sdist
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.wheels.store import WheelStore, address_among
from gpumatrix.subjects.matrix.conda_specs import following_specs
from gpumatrix.subjects.subject import Contents
from gpumatrix.system.once import Once

# A row with this name has no committed lock, so equal rows share one lock and one prediction.
UNNAMED = "unnamed"


@dataclass(frozen=True)
class RowSubject:
    row: Row
    lock_of: Callable[[Row], Lock]
    resolver_for: Callable[[Python, str | None], Resolver]  # takes the row's Python and its build of torch
    gpus: Sequence[Gpu] = ()  # those that its source distributions would be built for

    def contents(self) -> Contents:
        lock = self.lock_of(self.row)
        if conflict := lock.conflict:
            fault = Fault(conflict.code, conflict.message, Change(advice=conflict.fix), conflict.evidence)
            return Contents(self.row, lock, conflict=fault)
        resolver = replace(self.resolver_for(self.row.interpreter, lock.torch_build), glibc=self.row.glibc)
        offered: Once[list[Distribution]] = Once()

        def address(wheel: Wheel) -> str:
            return address_among(offered.get(None, lambda: locate_wheels(resolver, lock.summary().pins)), wheel)

        has_gcc = needs_c_compiler(lock.distributions, lock.tools) and not self.row.base_image
        return Contents(
            self.row,
            lock,
            address,
            variables=row_variables(self.row, lock.summary()),
            sources=[self._source(sdist, lock, address) for sdist in lock.sources],
            compilers=Compilers(gcc="") if has_gcc else None,  # the default base image's
            builds_in_container=True,
        )

    def _source(self, sdist: Wheel, lock: Lock, address: Callable[[Wheel], str]) -> SourcePackage:
        build = lock.sources[sdist]
        location = WheelStore().address(sdist) or address(sdist)
        read = read_sdist(Distribution(sdist.name, sdist.version, sdist=location, sdist_sha256=sdist.sha256))
        return replace(
            read.as_package(sdist.name, sdist.version),
            added_requirements=[wheel.name for wheel in build.requires],
            variables=variables_for_build(
                self.row, build.summary(), architectures_for(self.row, self.gpus, lock.architectures)
            ),
        )

    def expected(self, facts: Inventory) -> Expected:
        return Requested.of_row(self.row).expected

    def changed(self, change: Change) -> "RowSubject":
        return replace(self, row=replace(following_specs(change.applied_to(self.row)), name=UNNAMED))
