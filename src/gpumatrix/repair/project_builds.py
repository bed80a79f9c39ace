"""Fixes a project whose packages cannot compile: with a prebuilt wheel, with edits, and with commands for the rest."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet

from gpumatrix.dependencies.build_settings import NO_ISOLATION
from gpumatrix.dependencies.edits import Unwritable
from gpumatrix.dependencies.texts import Texts
from gpumatrix.errors import InputError, MachineError
from gpumatrix.evaluate.powershell import shell_on
from gpumatrix.evaluate.predict import Predictor
from gpumatrix.frameworks import WITH_BUILDS
from gpumatrix.frameworks.builds import build_at, public_address
from gpumatrix.model.change import Change, RunCommand, Step
from gpumatrix.model.row import SITE_PACKAGES
from gpumatrix.repair.predicted_project import PredictedProject
from gpumatrix.rules.fault import Fault
from gpumatrix.rules.toolchain.problems import absences, mismatches_of
from gpumatrix.rules.toolchain.tasks import tasks_of
from gpumatrix.sources.pypi.fitting_wheels import FittingWheel, fitting_wheels
from gpumatrix.subjects.project.resolved import ResolvedProject
from gpumatrix.system.index_settings import without_login

_MOST_EDITS = 8
_PIP = ("python", "-m", "pip", "install")
_INSTALL = {"uv pip": ("uv", "pip", "install"), "poetry": ("poetry", "run", *_PIP)}
_WHY_BY_HAND = {
    "poetry": "Poetry always isolates builds, so build {} first, and `poetry install` will keep it",
    "conda": "The pip section cannot turn off build isolation, so take {} out of it and build it afterwards",
    "pip": "A requirements file cannot turn off build isolation, so build {} before you install the file",
}


@dataclass
class BuildRepair:
    """Makes edits, one on top of another, while each leaves less that keeps a package from compiling."""

    current: PredictedProject
    predictor: Predictor
    is_edited: bool = False
    wheels: dict[str, FittingWheel] = field(default_factory=dict)  # those that fit, and that no edit could select

    def run(self) -> None:
        for fault in self.current.build_faults:
            self._use_wheel(fault.packages[0])
        for _ in range(_MOST_EDITS):
            faults = self.current.build_faults if self.current.subject.project.is_editable else ()
            if not any(
                self._keep_if_better(self._predicted(texts))
                for fault in faults
                for texts in self.current.subject.build_edits(fault)
            ):
                return

    def rest_of_fix(self, first: Fault) -> str:
        """Return what the user still has to do about a fault after the edits, or an empty string."""
        package = first.packages[0]
        left = [fault for fault in self.current.build_faults if fault.packages[0] == package]
        fault = min(
            left,
            key=lambda fault: (fault.message != first.message, not fault.fix.steps, fault.code != first.code),
            default=None,
        )
        if not fault:
            return ""
        text = self.current.subject.advice(fault, self.current.prediction.facts) or _commands(fault, self.current)
        if wheel := self.wheels.get(package):
            return f"require `{package} @ {wheel.address}`, a wheel that is labelled for this {WITH_BUILDS}. Or {text}"
        return text

    def _use_wheel(self, package: str) -> None:
        project, facts = self.current.subject.project, self.current.prediction.facts
        torch = facts["frameworks"].get(WITH_BUILDS) if facts else None
        indexes = [index for part in project.parts for index in part.availability.available]
        if not (torch and torch["version"] and torch["cuda"] and indexes):
            return
        limits = SpecifierSet()
        for entry in project.entries:
            limits &= entry.requirement.specifier if entry.name == package and entry.requirement else SpecifierSet()
        wheels = fitting_wheels(package, indexes, project.interpreter, torch["version"], torch["cuda"])
        if wheel := next((wheel for wheel in wheels if limits.contains(wheel.version, prereleases=True)), None):
            after = None
            with suppress(Unwritable, InputError):
                after = self._predicted(
                    self.current.subject.rewritten(Change(require=(f"{package}=={wheel.version}",)))
                )
            if not after:  # the installer would not choose it, so it has to be named by its address
                self.wheels[package] = wheel
            self._keep_if_better(after)

    def _predicted(self, texts: Texts) -> PredictedProject | None:
        """Predict the edited project. Return None if nothing changed, or if it does not resolve."""
        if texts.edited == self.current.subject.project.texts.edited:
            return None
        with suppress(InputError, MachineError):
            subject = self.current.subject.with_texts(texts)
            return None if subject.project.conflict else PredictedProject(subject, self.predictor.predict(subject))
        return None

    def _keep_if_better(self, after: PredictedProject | None) -> bool:
        before = self.current
        if not after or not after.fault_keys <= before.fault_keys:
            return False
        (missing, unfit), (missing_before, unfit_before) = _problems(after), _problems(before)
        if unfit > unfit_before or missing + unfit >= missing_before + unfit_before:
            return False
        self.current, self.is_edited = after, True
        return True


def _problems(found: PredictedProject) -> tuple[int, int]:
    """Count what the project's builds lack, and the ways in which their tools do not fit."""
    facts, expected = found.prediction.facts, found.prediction.expected
    at_fault = {fault.packages[0] for fault in found.build_faults}
    tasks = tasks_of(facts, expected, found.subject.machine) if facts and expected else ()
    tasks = [task for task in tasks if task.package in at_fault]
    return sum(len(absences(task)) for task in tasks), sum(len(mismatches_of(task)) for task in tasks)


def _commands(fault: Fault, found: PredictedProject) -> str:
    """Return the command that provides a build's tools and, if no file can turn off isolation, runs the build."""
    project, fix, package = found.subject.project, fault.fix, fault.packages[0]
    facts = found.prediction.facts
    is_by_hand = fix.no_build_isolation or (facts and facts["compiles"][package].get("is_too_early"))
    steps = (*fix.steps, *(_build_steps(project, package, fix) if is_by_hand else ()))
    if not steps or (fix.require and not fix.steps and WITH_BUILDS not in project.framework_names):
        return fix.advice[:1].lower() + fix.advice[1:]
    shell = shell_on(project.platform)("python", SITE_PACKAGES, "uv" if "uv" in project.manifest.installer else None)
    text = f"run `{shell.command(Change(steps))}`" + (f" ({fix.remark})" if fix.remark else "")
    if not is_by_hand:
        return f"{text}. Then install and run the project in that shell"
    why = _WHY_BY_HAND.get(project.manifest.tool, _WHY_BY_HAND["pip"]).format(package)
    return f"{text}. {why}. Then give `check` the option --{NO_ISOLATION}, or the same setting"


def _build_steps(project: ResolvedProject, package: str, fix: Change) -> Iterator[Step]:
    install = _INSTALL.get(project.manifest.installer, _PIP)
    first = list(fix.require)
    if (version := project.pins.get(WITH_BUILDS)) and project.unread_build:
        first[:0] = [
            f"{WITH_BUILDS}=={version}+{project.unread_build}",
            "--extra-index-url",
            public_address(project.unread_build),
        ]
    elif version:
        first.insert(0, f"{WITH_BUILDS}=={version}")
    if first:
        yield RunCommand((*install, *first))
    entry = next((entry for entry in project.entries if entry.name == package and not entry.is_from_index), None)
    if entry:
        wanted = str(entry.folder.absolute()) if entry.folder else without_login(entry.repository or entry.archive)
    else:
        wanted = (
            f"{package}=={project.pins[package]}"
            if package in project.pins
            else str(project.manifest.file.parent.absolute())
        )
    yield RunCommand((*install, f"--{NO_ISOLATION}", *_index_options(project), wanted))


def _index_options(project: ResolvedProject) -> Iterator[str]:
    """Yield the options for the indexes that the project's own files name. The installer knows the user's."""
    for index in project.manifest.indexes:
        if index.address and not (index.setting or build_at(index.address)):
            yield from ("--find-links" if index.is_flat else "--extra-index-url", without_login(index.address))
