"""Evaluates a change to an installed environment by reading the new wheels, without running any of their code."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from gpumatrix.conformance.common.facts import Inventory, PackageFacts
from gpumatrix.conformance.common.names import numbers
from gpumatrix.conformance.fact_checks.binaries import troubles
from gpumatrix.conformance.fact_checks.conditions import NUMPY_TROUBLE
from gpumatrix.conformance.frameworks import ADAPTERS
from gpumatrix.conformance.probe import link_facts
from gpumatrix.conformance.probe.conda_meta import CondaPrefix
from gpumatrix.conformance.probe.conda_packages import read_installed
from gpumatrix.conformance.probe.dependants import Dependant, find_dependants
from gpumatrix.conformance.probe.disk import linker_for
from gpumatrix.conformance.probe.numpy_extensions import needs_older_numpy
from gpumatrix.conformance.probe.overlay import link_nvidia_folders
from gpumatrix.conformance.probe.packages import untried_package
from gpumatrix.conformance.probe.wheels import Installed
from gpumatrix.model.change import Change
from gpumatrix.repair.framework_trial import FrameworkTrial, moved_frameworks
from gpumatrix.repair.import_trial import Breakage, ImportTrial
from gpumatrix.results.atlas import known_releases
from gpumatrix.rules.blame import provider_of
from gpumatrix.rules.examination import Examination
from gpumatrix.rules.fault import Fault
from gpumatrix.rules.findings import find_faults
from gpumatrix.sources.pypi.uv import Resolver


class StaticTrial:
    """Tests a candidate fix without running it, by resolving its binaries' symbols and following its Python imports.

    This is used only for faults that the same analysis also finds in the unchanged environment.
    """

    def __init__(self, found: Examination, resolver: Resolver, unpack: Callable[[Change], Path]) -> None:
        """`unpack` downloads the wheels of a change into a folder. It is called only if their imports look right."""
        self._found, self._facts, self._unpack = found, found.facts, unpack
        self._sites = found.facts["python"]["site_packages"]
        self._conda = CondaPrefix(found.facts["conda"]["prefix"]) if "conda" in found.facts else None
        self._imports = ImportTrial(found.facts, resolver)
        self._frameworks = FrameworkTrial(found.facts, found.machine, resolver)

    def limited(self, faults: Sequence[Fault]) -> list[Fault]:
        """Return the faults, with `suspects` cleared where static analysis cannot see the fault and so test a fix."""
        return [fault if self._can_see(fault) else replace(fault, suspects=None) for fault in faults]

    def breaks_no_import(self, change: Change) -> bool:
        return self._imports.after(change) <= self._imports.before

    def __call__(self, change: Change) -> list[Fault] | None:
        """Return the faults that there would be after `change`, or None if something would break."""
        failing = self._imports.after(change)
        if not failing <= self._imports.before:
            return None
        causes = {wheel: self._imports.causes(wheel) for wheel in self._facts["packages"]}
        cured = {wheel for wheel, found in causes.items() if found and found.isdisjoint(failing)}
        touched = {wheel for wheel, old in self._facts["packages"].items() if _is_touched(wheel, old, change)}
        if any(causes[wheel] for wheel in touched - cured - {*change.remove}):
            return None
        in_others = (cause for wheel in cured for cause in causes[wheel] if cause.package != wheel)
        if any(self._is_out_of_sight(cause, change) for cause in in_others):
            return None
        if moved_frameworks(self._facts, change):
            after = self._with_other_framework(change, cured)
        else:
            after = self._with_other_packages(change, cured, touched | cured)
        return after and self.limited(find_faults(after, self._found.expected, self._found.machine, known_releases))

    def _is_out_of_sight(self, cause: Breakage, change: Change) -> bool:
        """Return whether an error may only seem gone, because its package was rewritten for a later major release."""
        wheel, new = self._facts["wheels"].get(cause.package or ""), change.installed_versions.get(cause.package or "")
        return bool(cause.error and wheel and new and numbers(new)[:1] > numbers(wheel["version"])[:1])

    def _with_other_framework(self, change: Change, cured: set[str]) -> Inventory | None:
        """Return the facts without the `cured` failures, if the framework's other release adds no fault of its own."""
        if not (cured and self._frameworks.adds_no_fault(change)):
            return None
        after = deepcopy(self._facts)
        for wheel in cured:
            after["packages"][wheel].update({"failure": None, "trace": [], "lacking_wheel": None})
        return after

    def _with_other_packages(self, change: Change, cured: set[str], touched: set[str]) -> Inventory | None:
        """Return the facts after `change`, with the binaries of the `touched` packages linked again."""
        overlay = str(self._unpack(change))
        link_nvidia_folders(overlay, self._sites)
        installed, after = read_installed([overlay, *self._sites], self._conda), deepcopy(self._facts)
        after["wheels"] = {name: wheel for name, wheel in installed.wheels.items() if name not in change.remove}
        linker = linker_for(installed, after["python"])
        frameworks = {name: framework["wheel"] for name, framework in after["frameworks"].items()}
        named = {*change.required_versions, *filter(self._is_for_older_numpy, touched)}
        dependants, after["packages"] = find_dependants(installed, linker, frameworks, named), {}
        for wheel, dependant in dependants.items():
            if wheel in change.remove:
                continue
            old = self._facts["packages"].get(wheel)
            if _is_placeholder(old, dependant):
                return None
            if old and wheel not in touched:
                after["packages"][wheel] = old
                continue
            package = after["packages"][wheel] = untried_package(dependant)
            preloaded = link_facts.link_framework(linker, self._loaded_with(dependant.after))[2]
            package["binaries"] = link_facts.link_package(linker, dependant.binaries, preloaded)
            package["executable_stack"] = link_facts.asking_for_executable_stack(linker, wheel, dependant.binaries)
            if old and old["failure"] and wheel not in cured and not self._may_load(wheel, old, installed):
                return None
            if not old and needs_older_numpy(wheel, installed):
                return None
        for wheel, old in self._facts["packages"].items():
            if wheel in change.installed_versions and wheel not in dependants:
                return None
            if wheel not in change.remove:
                after["packages"].setdefault(wheel, old)  # an editable install is found only by its own Python
        after["gpu_code"] = link_facts.gpu_code(linker, after)
        return after

    def _can_see(self, fault: Fault) -> bool:
        if not fault.suspects:
            return False
        packages = self._facts["packages"]
        failing = [wheel for wheel in (fault.suspects.culprit, *fault.suspects.victims) if wheel in packages]
        if not any(packages[wheel]["failure"] for wheel in failing):
            return bool(failing)  # the static linker has found it
        tests = self._has_faulty_binaries, self._is_for_older_numpy, self._imports.causes
        return any(test(wheel) for test in tests for wheel in failing)

    def _has_faulty_binaries(self, wheel: str) -> bool:
        package = self._facts["packages"].get(wheel)
        return bool(package and troubles(self._facts, package, self._found.expected)._replace(refusals=[]).exist)

    def _is_for_older_numpy(self, wheel: str) -> bool:
        """Return whether NumPy refuses the wheel's import, and the wheel's own extensions show why."""
        package = self._facts["packages"].get(wheel)
        is_refused = package and package["failure"] and NUMPY_TROUBLE.search(package["failure"]["error"])
        return bool(is_refused and wheel in self._installed.wheels and needs_older_numpy(wheel, self._installed))

    @cached_property
    def _installed(self) -> Installed:
        return read_installed(self._sites, self._conda)

    def _may_load(self, wheel: str, old: PackageFacts, installed: Installed) -> bool:
        """Return whether a candidate may cure an import that failed in a binary. Symbols are rechecked elsewhere."""
        involved = {wheel, *old["trace"]}
        if refused := list(filter(self._is_for_older_numpy, involved)):
            return not any(needs_older_numpy(name, installed) for name in refused)
        return any(map(self._has_faulty_binaries, involved))

    def _loaded_with(self, name: str) -> list[str]:
        if not (framework := self._facts["frameworks"].get(name)):
            return []
        entry_points = [f"{self._sites[0]}/{path}" for path in ADAPTERS[name].entry_points]
        return [*entry_points, *(file["path"] for file in framework["loaded"])]


def _is_touched(wheel: str, old: PackageFacts, change: Change) -> bool:
    providers = (gap["provider_wheel"] for binary in old["binaries"] for gap in binary["gaps"])
    involved = {wheel, *old["trace"], old["lacking_wheel"], provider_of(old), *providers}
    return not involved.isdisjoint({*change.installed_versions, *change.remove})


def _is_placeholder(old: PackageFacts | None, new: Dependant) -> bool:
    """Return whether release `new` is an empty placeholder, without the binaries or framework that `old` had."""
    return bool(old and ((old["leans_on"] and not new.depends_on) or (old["binaries"] and not new.binaries)))
