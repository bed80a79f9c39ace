"""Adds to an installed environment's facts what the user asks to assume: other compilers, and packages to build."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement

from gpumatrix.conformance.common.facts import Inventory
from gpumatrix.conformance.common.names import requirement_name
from gpumatrix.conformance.common.toolchain_facts import Compilation, Toolchain
from gpumatrix.conformance.toolchain.run_time import mark_optional
from gpumatrix.dependencies.builds.plan import plan_build
from gpumatrix.evaluate.predicted_builds import conditions_in, nvcc_in, remarks_on, weight
from gpumatrix.evaluate.predicted_toolchain import tools_of
from gpumatrix.frameworks import WITH_BUILDS
from gpumatrix.inventory.platform import platform_of
from gpumatrix.inventory.requirements import is_met
from gpumatrix.model.gap import Gap
from gpumatrix.model.markers import parse_if_applies
from gpumatrix.model.platforms import Python
from gpumatrix.model.row import Indexes
from gpumatrix.model.source_build import Compilers, build_variables
from gpumatrix.model.versions import minor_release
from gpumatrix.rules.fault import named
from gpumatrix.sources.pypi.requested import Request, prebuilt_for, read_request
from gpumatrix.sources.pypi.uv import Resolver

_USUAL_IMPORTS = ("numpy", "packaging", "wheel")


@dataclass
class Assumptions:
    """Completes one inventory, and collects the notes and gaps that this gives."""

    compilers: Compilers
    packages: Sequence[Requirement | Path | str]
    variables: Mapping[str, str]  # the shell's, of which the probe reports only the best known
    requirements: dict[str, str] = field(default_factory=dict)  # by package, what to give the installer
    notes: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    def added_to(self, facts: Inventory, has_gpu: bool) -> Inventory:
        """Return the facts with the assumptions. `has_gpu` says whether a build would see a GPU."""
        facts = {**facts, "toolchain": self._toolchain(facts["toolchain"]), "compiles": dict(facts["compiles"])}
        python = Python(minor_release(facts["python"]["version"]), platform_of(facts))
        resolver = Resolver(python.version, Indexes(), platform=python.platform)
        for asked in self.packages:
            request = self._prebuilt(facts, asked, python) or read_request(asked, resolver, "--build")
            package = request.package
            self.requirements[package.name] = request.requirement
            if compilation := self._compilation(facts, request, python, has_gpu):
                compilation.update({"requirement": request.requirement, "version": package.version})
                facts["compiles"][package.name] = compilation
            self._remark_on(facts, request, python)
        return facts

    def _prebuilt(self, facts: Inventory, asked: Requirement | Path | str, python: Python) -> Request | None:
        torch = facts["frameworks"].get(WITH_BUILDS)
        if not (isinstance(asked, Requirement) and not asked.url and torch and torch["version"] and torch["cuda"]):
            return None
        if request := prebuilt_for(asked, python, torch["version"], torch["cuda"]):
            self.notes.append(f"Your package index has {request.requirement}, a wheel that is labelled for this torch.")
        return request

    def _toolchain(self, measured: Toolchain) -> Toolchain:
        """Return the toolchain with the named compilers in place of the machine's own."""
        toolchain, tools = measured.copy(), tools_of(self.compilers)
        toolchain["variables"] = {**build_variables(self.variables), **measured.get("variables", {})}
        if "nvcc" in tools:
            tools["missing_files"], toolchain["toolkits"] = [], []
        if "cxx" in tools:
            toolchain["compilers"] = []
        toolchain["builders"] = {builder: found | tools for builder, found in measured.get("builders", {}).items()}
        return toolchain

    def _compilation(self, facts: Inventory, request: Request, python: Python, has_gpu: bool) -> Compilation | None:
        """Return the more demanding of what a package compiles when it is installed, and when it runs."""
        package = request.package
        requires = {name: wheel["requires"] for name, wheel in facts["wheels"].items()}
        at_run_time = package.at_run_time and mark_optional({package.name: package.at_run_time}, requires)[package.name]
        if request.is_wheel:
            return at_run_time
        conditions = conditions_in(facts, package, python, facts["toolchain"]["variables"], has_gpu)
        plan = plan_build(package.tree, conditions)
        if plan.compilation and (nvcc := nvcc_in(facts["toolchain"], plan.compilation)):
            plan = plan_build(package.tree, replace(conditions, nvcc=nvcc))
        notes, gaps = remarks_on(package, plan)
        self.notes += notes
        self.gaps += gaps
        if plan.compilation and weight(plan.compilation) >= weight(at_run_time):
            # What setup.py imports without declaring it. A module's name alone could lead to a stranger's package.
            known = {*map(requirement_name, package.requires), *_USUAL_IMPORTS}
            early = [module for module in plan.undeclared_imports if module in known]
            return plan.compilation | {"build_requires": [*plan.build_requires, *early]}
        return at_run_time

    def _remark_on(self, facts: Inventory, request: Request, python: Python) -> None:
        package = request.package
        needs = list(filter(None, (parse_if_applies(text, python) for text in package.requires)))
        for need in (need for need in needs if need.name in facts["frameworks"] and not is_met(facts, need)):
            message = f"{package.name} requires {need}, so installing it would replace {named(facts, need.name)}."
            fix = f"Choose another release of it, or install {need} first."
            self.gaps.append(Gap(code="source-build", package=package.name, message=message, fix=fix))
        if any(need.name not in facts["wheels"] for need in needs):
            message = f"the packages that {package.name} requires; `gpumatrix check` reads those too"
            self.gaps.append(Gap(code="source-build", package=package.name, message=message, fix="", is_decisive=False))
