"""Adds to a predicted inventory what its packages would compile, when they are installed and when they run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from gpumatrix.conformance.common.facts import Inventory
from gpumatrix.conformance.common.names import requirement_name
from gpumatrix.conformance.common.toolchain_facts import Compilation, Toolchain, TorchRules
from gpumatrix.conformance.toolchain.run_time import mark_optional
from gpumatrix.dependencies.builds.tree import SourcePackage
from gpumatrix.evaluate.predicted_toolchain import BuildMachine
from gpumatrix.frameworks import WITH_BUILDS
from gpumatrix.model.gap import Gap
from gpumatrix.model.platforms import Python
from gpumatrix.model.source_build import BuildConditions, BuildPlan, build_variables
from gpumatrix.model.versions import minor_release
from gpumatrix.rules.fault import listed, named
from gpumatrix.sources.toolchains.facts import find_nvcc

_INSTALL_IT = "Install it, and run `gpumatrix doctor`."


@dataclass
class Builds:
    """Completes one inventory, and collects the notes and gaps that this gives."""

    facts: Inventory
    machine: BuildMachine
    torch_rules: Callable[[str], TorchRules | None]  # of a release of torch
    notes: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    def add(self, in_wheels: Mapping[str, Compilation]) -> None:
        """Add the facts. `in_wheels` has what the wheels compile at run time."""
        facts, machine, contents = self.facts, self.machine, self.machine.contents
        requires = {name: wheel["requires"] for name, wheel in facts["wheels"].items()}
        requires |= {package.name: list(package.requires) for package in contents.sources}
        in_sources = {package.name: package.at_run_time for package in contents.sources if package.at_run_time}
        compiles = mark_optional({**in_wheels, **in_sources}, requires)
        is_needed = any(map(self._is_needed, compiles.values()))
        facts["toolchain"] = machine.toolchain(contents.compilers, machine.variables, may_borrow=is_needed)
        facts["sources"]["toolchain"] = "package"
        for package in contents.sources:
            at_install, at_run_time = self._at_install(package), compiles.get(package.name)
            if at_install and weight(at_install) >= weight(at_run_time):
                compiles[package.name] = at_install
            if package.name in compiles:
                compiles[package.name]["version"] = package.version
        facts["compiles"] = compiles
        with_torch = [name for name, found in compiles.items() if self._is_needed(found) and _uses_torch(found)]
        if with_torch or contents.row.nvcc or machine.named.nvcc:
            self._add_torch_rules(with_torch)
        if (nvcc := machine.named.nvcc or "").isdecimal():
            self.notes.append(f"nvcc {nvcc} was taken to be its newest release, {find_nvcc(nvcc).minor}.")
        used = {"nvcc" if tool == "nvcc" else "gcc" for found in compiles.values() for tool in found["tools"]}
        if machine.target.is_known and (borrowed := sorted(machine.borrowed & used, reverse=True)):
            options = listed(f"--{tool}" for tool in borrowed)
            self.notes.append(
                f"This machine's {listed(borrowed)} stood in for the target's. Name others with {options}."
            )

    @property
    def uses_this_machine(self) -> bool:
        """Return whether this machine's compilers or variables could change the answer."""
        compiles = self.facts["compiles"].values()
        has_sources = any(package.tree.sources for package in self.machine.contents.sources)
        return has_sources or any(found["need"] != "optional" or "switch" in found for found in compiles)

    def _is_needed(self, compilation: Compilation) -> bool:
        name, _, value = compilation.get("switch", "").partition("=")
        return compilation["need"] != "optional" or self.machine.variables.get(name) == value

    def _at_install(self, package: SourcePackage) -> Compilation | None:
        from gpumatrix.dependencies.builds.plan import plan_build  # slow to import

        # A command in a Dockerfile does not see the variables that are set after it.
        machine, shared = self.machine, {} if package.compilers else self.machine.variables
        variables = {**shared, **build_variables(package.variables)}
        conditions = conditions_in(self.facts, package, machine.contents.row.interpreter, variables, machine.has_gpu)
        plan = plan_build(package.tree, conditions)
        image = package.compilers or machine.contents.compilers
        may_borrow = bool(plan.compilation and plan.compilation["need"] != "optional" and plan.compilation["tools"])
        toolchain = machine.toolchain(image, variables, may_borrow=may_borrow)
        if plan.compilation and (nvcc := nvcc_in(toolchain, plan.compilation)) and nvcc != conditions.nvcc:
            plan = plan_build(package.tree, replace(conditions, nvcc=nvcc))
        notes, gaps = remarks_on(package, plan)
        self.notes += notes
        self.gaps += gaps
        if not (compilation := plan.compilation):
            return None
        compilation["toolchain"] = toolchain
        compilation["build_requires"] = [*plan.build_requires, *package.added_requirements]
        compilation["is_isolated"] = package.is_isolated
        if {*compilation.get("imports", ())} & {*package.not_yet_installed}:
            compilation["is_too_early"] = True
        return compilation

    def _add_torch_rules(self, users: list[str]) -> None:
        torch = self.facts["frameworks"].get(WITH_BUILDS)
        rules = self.torch_rules(torch["version"]) if torch and torch["version"] else None
        if torch and rules and torch["cuda"]:  # the rules may come from another build of the same release
            rules = {**rules, "cuda": minor_release(torch["cuda"])}
        elif torch and rules and torch["cuda_build"] is False:
            rules = {**rules, "cuda": None}
        elif torch:
            message = f"It is not known which compilers {named(self.facts, WITH_BUILDS)} accepts."
            self.gaps += [
                Gap(code="unknown-toolchain", package=name, message=message, fix=_INSTALL_IT) for name in users
            ]
        of_builds = (found["toolchain"] for found in self.facts["compiles"].values() if "toolchain" in found)
        for toolchain in (self.facts["toolchain"], *of_builds):
            toolchain["torch"] = rules


def conditions_in(
    facts: Inventory, package: SourcePackage, python: Python, variables: Mapping[str, str], has_gpu: bool
) -> BuildConditions:
    """Return what a package's build script would find in an environment, with the nvcc that suits its torch."""
    torch = facts["frameworks"].get(WITH_BUILDS)
    cuda = minor_release(torch["cuda"]) if torch and torch["cuda"] else None
    declared = map(requirement_name, [*package.tree.build_requires, *package.added_requirements])
    return BuildConditions(
        python,
        nvcc=cuda or BuildConditions.nvcc,
        has_gpu=has_gpu,
        has_torch=WITH_BUILDS in declared or bool(torch and not package.is_isolated),
        torch=torch["version"] if torch else None,
        torch_cuda=cuda,
        variables=variables,
        arguments=[word for text in package.arguments for word in (text, *text.partition("=")[2].split())],
    )


def remarks_on(package: SourcePackage, plan: BuildPlan) -> tuple[list[str], list[Gap]]:
    """Return notes on what a build leaves out, and gaps for what could not be told about it."""
    notes, gaps = [], []
    title, doubt = f"{package.name} {package.version}".strip(), plan.doubt
    is_explained = plan.has_cuda or plan.cuda_switch or package.at_run_time or package.folder
    if not (doubt or is_explained) and (source := package.tree.gpu_source):
        doubt = f"it holds GPU code, such as {source}, and it is not known when that is compiled"
    if doubt:
        message = f"{title} is built from source, and {doubt}."
        gaps.append(Gap(code="source-build", package=package.name, message=message, fix=_INSTALL_IT))
    elif plan.has_cuda or (plan.compilation and plan.compilation.get("imports")):
        message = f"{title} was not built: its compilers and settings were checked, but not its own code."
        gaps.append(Gap(code="source-build", package=package.name, message=message, fix="", is_decisive=False))
    if plan.cuda_switch and not package.at_run_time:
        notes.append(f"{title} is built without its CUDA code, unless {plan.cuda_switch} is set.")
    return notes, gaps


def weight(compilation: Compilation | None) -> tuple[bool, bool]:
    """Rank what one package compiles at different times. An inventory holds only the most demanding."""
    is_required = bool(compilation and compilation["need"] != "optional")
    return is_required, bool(is_required and compilation and "nvcc" in compilation["tools"])


def _uses_torch(compilation: Compilation) -> bool:
    return compilation["builder"] == "torch" or bool(compilation.get("checks_cuda_major"))


def nvcc_in(toolchain: Toolchain, compilation: Compilation) -> str | None:
    version = (toolchain["builders"].get(compilation["builder"], {}).get("nvcc") or {}).get("version")
    return version and minor_release(version)
