"""Adapts a matrix row to the Subject interface, so that gpumatrix can predict whether it works and repair it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gpumatrix.conformance.common.facts import Expected, Inventory
from gpumatrix.frameworks.from_conda import row_variables
from gpumatrix.inventory.requested import Requested
from gpumatrix.model.change import Change
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.lock import Lock, Wheel
from gpumatrix.model.platforms import Python
from gpumatrix.model.row import Row
from gpumatrix.rules.fault import Fault
from gpumatrix.sources.pypi.locked_files import locate_wheels
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.wheels.store import address_among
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

    def contents(self) -> Contents:
        lock = self.lock_of(self.row)
        if conflict := lock.conflict:
            fault = Fault(conflict.code, conflict.message, Change(advice=conflict.fix), conflict.evidence)
            return Contents(self.row, lock, conflict=fault)
        resolver = self.resolver_for(self.row.interpreter, lock.torch_build)
        offered: Once[list[Distribution]] = Once()

        def address(wheel: Wheel) -> str:
            return address_among(offered.get(None, lambda: locate_wheels(resolver, lock.summary().pins)), wheel)

        return Contents(self.row, lock, address, variables=row_variables(self.row, lock.summary()))

    def expected(self, facts: Inventory) -> Expected:
        return Requested.of_row(self.row).expected

    def changed(self, change: Change) -> "RowSubject":
        return replace(self, row=replace(following_specs(change.applied_to(self.row)), name=UNNAMED))
