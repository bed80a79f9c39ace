"""`check`: predicts what a project's dependency files would install, and searches for an edit that fixes them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

from gpumatrix.dependencies.texts import Texts
from gpumatrix.errors import MachineError
from gpumatrix.evaluate.project_cache import cache_key
from gpumatrix.evaluate.project_result import Checked, completed
from gpumatrix.model.result import RowResult
from gpumatrix.model.row import DEFAULT_MATRIX, DEFAULT_PYTHON, Matrix, Row
from gpumatrix.model.versions import minor_release
from gpumatrix.results.cache import RESULT_CACHE
from gpumatrix.results.rows import error_result
from gpumatrix.subjects.project.relevance import SkipReason, reason_to_skip
from gpumatrix.subjects.project.resolved import ResolvedProject
from gpumatrix.subjects.project.selection import ProjectTarget
from gpumatrix.subjects.project.settings import Settings
from gpumatrix.subjects.targets import further_targets, resolve_target, subject_type
from gpumatrix.subjects.waivers import Waived, Waiver
from gpumatrix.system.user_settings import require_readable_settings

# The rules and the linker take longer to import than uv takes to resolve, and a cached result needs neither.
if TYPE_CHECKING:
    from gpumatrix.evaluate.predict import Predictor
    from gpumatrix.repair.project import OtherTargets
    from gpumatrix.system.progress import Progress

Resolved = dict[ProjectTarget, ResolvedProject | MachineError]


class ProjectChecker:
    """Checks the dependency files of one project, with that project's settings."""

    def __init__(self, settings: Settings, read_limit: int | None) -> None:
        self._settings, self._read_limit = settings, read_limit
        self.downloaded_bytes = 0

    def check(
        self, targets: Sequence[ProjectTarget], texts: Texts, around: Callable[[], list[ProjectTarget]]
    ) -> list[Checked]:
        """Check each target (a dependency file with a choice of extras), and propose file edits that fix its faults.

        Each edit includes the earlier edits. `around` lists the project's other targets, which an edit must not break.
        """
        require_readable_settings()
        resolved, passed_over = _resolve(targets, texts)
        with_cuda = [
            target for target, found in resolved.items() if isinstance(found, ResolvedProject) and found.has_cuda
        ]

        def may_be_cpu(target: ProjectTarget) -> bool:
            # Where one extra installs CUDA, the others are meant for the CPU.
            has_gpu_extra = any(other.file == target.file for other in with_cuda)
            return not self._settings.target.is_known or (
                target.is_optional and has_gpu_extra and target not in with_cuda
            )

        @cache
        def other_targets() -> Mapping[ProjectTarget, bool]:
            names = {target.name for target in resolved}
            unasked = {target: True for target in around() if target.name not in names}
            return {target: may_be_cpu(target) for target in resolved} | unasked

        found: list[Checked] = []
        for target, project in resolved.items():
            try:
                if isinstance(project, MachineError):
                    raise project
                so_far = next((checked.edited for checked in reversed(found) if checked.edited), None)
                result, waived, edited = self._predict(project, may_be_cpu(target), so_far, other_targets)
                checked = completed(project, result, self._settings.waivers, waived, {} if found else passed_over)
                found.append(replace(checked, edited=edited))
            except MachineError as error:
                row = Row(target.name, minor_release(target.python or DEFAULT_PYTHON), platform=target.platform)
                found.append(Checked(target, error_result(row, None, error)))
        return found

    def _predict(
        self, project: ResolvedProject, may_be_cpu: bool, so_far: Texts | None, other_targets: "OtherTargets"
    ) -> tuple[RowResult, Sequence[Waived], Texts | None]:
        settings = self._settings
        key = cache_key(project, settings, may_be_cpu=may_be_cpu)
        if key and (known := RESULT_CACHE.get(key)):
            return known, (), None
        subject = subject_type(project)(project, settings.target, settings.env, settings.waivers, may_be_cpu)
        with self._progress.shown():
            prediction = self._predictor.predict(subject)
            result, edited = prediction.result, None
            if prediction.faults:
                from gpumatrix.repair.project import PredictedProject
                from gpumatrix.repair.project_findings import findings_and_edit

                found = PredictedProject(subject, prediction)
                findings, edited = findings_and_edit(found, self._predictor, so_far, other_targets)
                result = result.changed(findings=findings)
        self.downloaded_bytes = self._predictor.reader.traffic.downloaded
        if key and not (prediction.faults or prediction.waived or prediction.unread or prediction.uses_this_machine):
            RESULT_CACHE.put(key, result)
        return result, prediction.waived, edited

    @cached_property
    def _progress(self) -> "Progress":
        from gpumatrix.system.progress import Progress

        return Progress()

    @cached_property
    def _predictor(self) -> "Predictor":
        from gpumatrix.evaluate.predict import Predictor

        matrix = Matrix(DEFAULT_MATRIX, ())
        return Predictor(
            matrix,
            self._settings.target,
            progress=self._progress,
            read_limit=self._read_limit,
            compilers=self._settings.compilers,
        )


def _resolve(targets: Sequence[ProjectTarget], texts: Texts) -> tuple[Resolved, dict[ProjectTarget, SkipReason]]:
    """Resolve each dependency file that can affect GPU use. Also return why each other file was skipped."""
    resolved: Resolved = {}
    passed_over: dict[ProjectTarget, SkipReason] = {}

    def add(target: ProjectTarget) -> None:
        try:
            resolved[target] = project = resolve_target(target, texts)
            for other in further_targets(project):
                add(other)
        except MachineError as error:
            resolved[target] = error

    for target in targets:
        if target.is_secondary and (reason := reason_to_skip(target, texts)):
            passed_over[target] = reason
        else:
            add(target)
    return resolved, passed_over


def unused_waivers(found: Sequence[Checked], waivers: Sequence[Waiver]) -> list[Waiver]:
    used = {waived.waiver for checked in found for waived in checked.waived}
    return [waiver for waiver in waivers if waiver not in used]
