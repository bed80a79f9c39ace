"""Measures one row, or recalls the result of an identical measurement."""

import time
import uuid
from dataclasses import dataclass

from gpumatrix.backends.hardware import Allocation, free_allocation
from gpumatrix.backends.protocol import Job, Runtime
from gpumatrix.commands.judging import judge_version, result_fields
from gpumatrix.commands.project.snapshot import Snapshot
from gpumatrix.commands.project.testing import ProjectTests, obstacle
from gpumatrix.commands.run.builder import Builder
from gpumatrix.conformance.catalogue import all_checks
from gpumatrix.diagnose.examine import examine
from gpumatrix.diagnose.requested import Requested
from gpumatrix.digests import digest_of
from gpumatrix.model.result import RowResult, now
from gpumatrix.report.progress import Progress
from gpumatrix.results.atlas import known_releases
from gpumatrix.results.cache import recall, remember
from gpumatrix.results.rows import row_result
from gpumatrix.system.environment import Environment
from gpumatrix.system.processes import Say


@dataclass(frozen=True)
class CheckSettings:
    """Those that can change a result."""

    check_timeout: float | None = None
    memory: int | None = None


class Measurer:
    """Builds and checks rows, each on an allocation of GPUs that no other row holds."""

    def __init__(
        self,
        builder: Builder,
        allocations: list[Allocation],
        driver: str | None,
        settings: CheckSettings,
        progress: Progress,
        snapshot: Snapshot | None,
        *,
        force: bool,
    ) -> None:
        self.allocations = allocations
        self._builder = builder
        self._backend = builder.backend
        self._driver = driver
        self._settings = settings
        self._progress = progress
        self._snapshot = snapshot
        self._force = force
        self._run_id = uuid.uuid4().hex
        all_checks()  # read here, because Python 3.11's parser can fail when two threads are in it

    def recalled(self, job: Job) -> RowResult | None:
        runtime = None if self._force else self._backend.runtime(job)
        for allocation in set(self.allocations) if runtime else ():
            if result := self._recall(job, self._with_project(self._key(job, runtime, allocation))):
                return result
        return None

    def measure(self, job: Job, log: Say) -> RowResult:
        with self._builder.built(job, log) as lease:
            self._progress.detail(job.row.name, "built, waiting for its turn")
            runtime = self._backend.runtime(job)
            with (
                free_allocation(self.allocations, self._run_id) as allocation,
                self._backend.open(job, [device.uuid for device in allocation], lease) as environment,
            ):
                key = self._key(job, runtime, allocation)
                # When only the project has changed, the stack's verdict stands.
                result = self._recall(job, key) if self._snapshot and not self._force else None
                if result is None:
                    result = self._check(job, environment, allocation, runtime, log)
                    _remember(key, result)
                if self._snapshot:
                    self._progress.stage(job.row.name, "testing the project")
                    tried = (
                        obstacle(self._snapshot.project, job) or ProjectTests(self._snapshot, environment, log).run()
                    )
                    result = result.model_copy(update={"project": tried, "reused": False, "measured_at": now()})
                    _remember(self._with_project(key), result)
        return result

    def _check(
        self, job: Job, environment: Environment, allocation: Allocation, runtime: Runtime | None, log: Say
    ) -> RowResult:
        self._progress.stage(job.row.name, "checking")
        started = time.monotonic()
        wanted = Requested.of_row(job.row, tuple(device.uuid for device in allocation))
        found = examine(
            environment, wanted, full=True, releases=known_releases, log=log, check_timeout=self._settings.check_timeout
        )
        return row_result(
            job.row,
            job.lock,
            **result_fields(found),
            backend=self._backend.name,
            base_image=runtime and runtime.image,
            base_image_id=runtime and runtime.image_id,
            seconds=round(time.monotonic() - started, 1),
        )

    def _recall(self, job: Job, key: str) -> RowResult | None:
        result = recall(key)
        outside_the_key = {"name": job.row.name, "expect": job.row.expect, "row_base_image": job.row.base_image}
        return result and result.model_copy(update={**outside_the_key, "reused": True})

    def _with_project(self, key: str) -> str:
        return digest_of(key, self._snapshot.digest) if self._snapshot else key

    def _key(self, job: Job, runtime: Runtime | None, allocation: Allocation) -> str:
        return digest_of(
            job.lock.digest,
            job.row.resolver_input,
            job.row.env,
            self._backend.name,
            runtime and runtime.identity,
            judge_version(),
            vars(self._settings),
            [device.gpu.model_dump() for device in allocation],
            self._driver,
        )


def _remember(key: str, result: RowResult) -> None:
    # Running out of time may say more about the machine's load than about the row.
    if not any(part and part.outcome == "timeout" for part in (*result.checks, result.project)):
        remember(key, result)
