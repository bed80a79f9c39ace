"""Installs the user's project in a matrix row's environment and runs the project's tests."""

import json
import re
import shlex
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpumatrix.backends.protocol import Job
from gpumatrix.conformance.common.exhaustion import was_killed
from gpumatrix.conformance.common.names import normalised, requirement_name
from gpumatrix.conformance.toolchain.build_log import first_error
from gpumatrix.errors import MachineError
from gpumatrix.evaluate.project_tests.snapshot import Snapshot
from gpumatrix.evaluate.source_builds.compiling import Compiled
from gpumatrix.frameworks import FRAMEWORKS, WITH_BUILDS, provided_by
from gpumatrix.model.markers import allows, applies, holds
from gpumatrix.model.result import ProjectOutcome, ProjectResult, now
from gpumatrix.model.row import Project
from gpumatrix.system.environment import Environment
from gpumatrix.system.processes import Say, plain_text
from gpumatrix.system.secrets import redact

_KEPT_LINES = 40
_GRACE_SECONDS = 120


def _locked_versions(job: Job) -> dict[str, str]:
    """Return the version of each distribution in the row's lock. A variant such as tensorflow-gpu has both names."""
    versions = job.lock.distributions
    return {provided_by(name) or name: version for name, version in versions.items()} | versions


def untestable_result(project: Project, job: Job) -> ProjectResult | None:
    """Return a `skip` or `conflict` result if the project's requirements rule out this row, or else None.

    Neither outcome counts as a fault of the row.
    """
    pins = _locked_versions(job)
    python = job.row.python
    if not allows(SpecifierSet(project.python), python):
        return ProjectResult(outcome="skip", detail=f"the project needs Python {project.python}")
    if job.row.as_locked:
        return None
    is_wheel = WITH_BUILDS not in job.row.conda_frameworks
    if job.row.torch_build and is_wheel and "+" not in pins[WITH_BUILDS]:  # the default index's build has no label
        pins[WITH_BUILDS] += f"+{job.row.torch_build}"
    for need in (Requirement(text) for text in project.frameworks if text not in job.row.project_packages):
        is_met = need.name in pins and need.specifier.contains(pins[need.name], prereleases=True)
        if not is_met and applies(need, job.row.interpreter):
            return ProjectResult(outcome="skip", detail=f"the project needs {need.name}{need.specifier}")
    if conflict := job.lock.project_conflict:
        return ProjectResult(
            outcome="conflict", detail=f"the project's requirements conflict with this row: {conflict}"
        )
    return None


def run_project_tests(
    snapshot: Snapshot, job: Job, compiled: Compiled | None, environment: Environment, log: Say
) -> ProjectResult:
    """Install the project in the row's environment, run its tests, and return how they ended."""
    result = untestable_result(snapshot.project, job) or ProjectTests(snapshot, compiled, environment, log).run(job)
    return result.changed(digest=snapshot.digest, measured_at=now())


def _unmet_requirements(requires: Sequence[str], project: Project, job: Job) -> ProjectResult | None:
    """Return a `skip` or `conflict` result if the row lacks something that the built project requires, or else None.

    This is for a project whose requirements are dynamic, and so are known only after it is built.
    """
    pins = _locked_versions(job)
    excused = {*project.left_out, *map(requirement_name, job.row.overrides)}
    unmet = []
    for need in map(Requirement, requires):
        name = provided_by(normalised(need.name)) or normalised(need.name)
        is_met = name in pins and need.specifier.contains(pins[name], prereleases=True)
        if not (is_met or name in excused or need.url) and holds(str(need.marker or ""), job.row.interpreter):
            unmet.append((name, f"{need.name}{need.specifier}"))
    if frameworks := [text for name, text in unmet if name in FRAMEWORKS]:
        return ProjectResult(outcome="skip", detail=f"the project needs {', '.join(frameworks)}")
    if not unmet:
        return None
    texts = ", ".join(text for _, text in unmet)
    detail = f"the built project requires {texts}, which the row lacks; add that to `packages` under `defaults`"
    return ProjectResult(outcome="conflict", detail=detail)


class ProjectTests:
    """Copies a project into an environment, and installs and tests it there."""

    def __init__(self, snapshot: Snapshot, compiled: Compiled | None, environment: Environment, log: Say) -> None:
        self.script = f"{environment.copy_in(snapshot.folder)}/in_row.py"
        self._project = snapshot.project
        self._compiled = compiled  # how its build ended, if it has compiled code
        self._environment = environment
        self._log = log

    def install(self) -> ProjectResult | None:
        """Install the project and return the outcome, or None if the project is not an installable package."""
        if not (compiled := self._compiled):
            return self._step("install", "the installation", ".") if self._project.is_package else None
        if not compiled.wheel:
            error = first_error(compiled.output)
            return ProjectResult(outcome="fail", detail="\n".join([f"the build failed: {error.line}", *error.context]))
        with tempfile.TemporaryDirectory(prefix="gpumatrix-") as scratch:
            (folder := Path(scratch, "project-wheel")).mkdir()
            (folder / compiled.file).write_bytes(compiled.wheel)
            return self._step("install", "the installation", f"{self._environment.copy_in(folder)}/{compiled.file}")

    def run(self, job: Job) -> ProjectResult:
        project, locked, installed = self._project, job.row.as_locked, self.install()
        built = (
            self._environment.read(f"{self._environment.scratch}/project-requires.json") if project.computed else None
        )
        gaps = [*(locked.gaps if locked and locked.is_whole else project.gaps)]
        gaps += [project.computed] if project.computed and built is None else []
        failed = installed if installed and installed.outcome != "pass" else None
        result = failed or _unmet_requirements(json.loads(built or "[]"), project, job) or self._test(job)
        return result.changed(not_examined=tuple(gaps))

    def _test(self, job: Job) -> ProjectResult:
        command = self._project.command
        if job.row.platform.is_windows:
            # The default command is quoted for sh, but needs no shell once it is split.
            argv = shlex.split(command) if re.fullmatch(r"pytest( [\w@%+=:,./-]+| '[^']*')*", command) else [command]
            return self._step("test", "the test script" if "\n" in command else f"`{command}`", *argv)
        if "\n" in command:  # without -e, only a failure of the last line would be noticed
            return self._step("test", "the test script", "/bin/sh", "-ec", command)
        return self._step("test", f"`{command}`", "/bin/sh", "-c", command)

    def _step(self, step: str, doing: str, *command: str) -> ProjectResult:
        """Run one step of `in_row.py` in the environment. `doing` names the step in the log and in the result."""
        started, timeout = time.monotonic(), self._project.timeout
        done = self._environment.python([self.script, step, str(timeout), *command], timeout=timeout + _GRACE_SECONDS)
        output = redact(plain_text(done.output))  # redact first: truncating could leave part of a password
        self._log(f"project, {doing}:\n{output}")
        answer = self._environment.read(f"{self._environment.scratch}/project-{step}.json")
        if answer is None:
            raise MachineError(f"the project could not be started: {output[-500:]}", "Fix that error and run again.")
        status = json.loads(answer)
        if status is not None and was_killed(status):
            raise MachineError(
                f"the project's {step} step was killed by another process or for lack of memory",
                "Check the free memory and run again.",
            )
        outcome: ProjectOutcome = "timeout" if status is None else "fail" if status else "pass"
        ending = f"did not finish in {timeout} s" if status is None else f"exited with status {status}"
        copy = re.escape(self._environment.scratch) + r"[/\\]project"
        lines = re.sub(copy, "project", output).splitlines()[-_KEPT_LINES:]
        detail = "\n".join([f"{doing} {ending}", *(line[:300] for line in lines)]) if status != 0 else ""
        return ProjectResult(outcome=outcome, detail=redact(detail), seconds=round(time.monotonic() - started, 1))
