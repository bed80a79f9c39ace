"""Predicts the binaries of an installed environment with another release of a framework, without downloading it."""

from collections.abc import Mapping

from gpumatrix.conformance.common.facts import Inventory
from gpumatrix.errors import GpumatrixError
from gpumatrix.evaluate.predict import Prediction, Predictor
from gpumatrix.frameworks import WITH_BUILDS
from gpumatrix.model.change import Change
from gpumatrix.model.row import DEFAULT_MATRIX, Matrix, Row
from gpumatrix.nvidia.machine import Machine
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.system.progress import Progress


def moved_frameworks(facts: Inventory, change: Change) -> dict[str, str]:
    """Return the new version of each framework that `change` moves, by the framework's name."""
    pins = change.installed_versions
    return {name: pins[wheel] for name, found in facts["frameworks"].items() if (wheel := found["wheel"] or "") in pins}


class FrameworkTrial:
    """Tells whether another release of a framework suits the machine, and the binaries that link to the framework."""

    def __init__(self, facts: Inventory, machine: Machine, resolver: Resolver) -> None:
        self._facts, self._resolver = facts, resolver
        self._predictor = Predictor(Matrix(DEFAULT_MATRIX, (), resolver.indexes), machine, progress=Progress())

    def adds_no_fault(self, change: Change) -> bool:
        moved = moved_frameworks(self._facts, change)
        installed = {name: wheel["version"] for name, wheel in self._facts["wheels"].items()}
        linked = [
            wheel
            for wheel, package in self._facts["packages"].items()
            if package["binaries"] and not moved.keys().isdisjoint(package["leans_on"]) and wheel not in change.remove
        ]
        versions = {**installed, **change.installed_versions}
        try:
            after = self._predict(moved, {wheel: versions[wheel] for wheel in linked})
            if after.unread or after.result.verdict == "conflict":
                return False
            if not after.faults:
                return True
            current = {name: self._facts["frameworks"][name]["version"] or "" for name in moved}
            return _kinds(after) <= _kinds(self._predict(current, {wheel: installed[wheel] for wheel in linked}))
        except GpumatrixError:  # such as a linked package that is not on the index
            return False

    def _predict(self, frameworks: Mapping[str, str], packages: Mapping[str, str]) -> Prediction:
        row = Row(
            "candidate",
            self._resolver.python,
            frameworks={name: version.partition("+")[0] for name, version in frameworks.items()},
            torch_build=self._resolver.torch_build if WITH_BUILDS in frameworks else None,
            packages=tuple(f"{name}=={version.partition('+')[0]}" for name, version in packages.items()),
            platform=self._resolver.platform,
        )
        return self._predictor.predict(row)


def _kinds(prediction: Prediction) -> set[tuple[str, frozenset[str]]]:
    return {(fault.code, frozenset(fault.packages)) for fault in prediction.faults}
