"""Measures one row, or recalls the result of an identical measurement."""

import time
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import gpumatrix
from gpumatrix.backends.hardware import Team, free_team
from gpumatrix.backends.place import Place
from gpumatrix.backends.protocol import Foundation, Job, Say
from gpumatrix.cache.results import recall, remember
from gpumatrix.conformance.catalogue import all_checks, suite_version
from gpumatrix.diagnose.examine import examine
from gpumatrix.diagnose.wanted import Wanted
from gpumatrix.files import digest_of, file_sha256
from gpumatrix.project.snapshot import Snapshot
from gpumatrix.project.trial import Trial, obstacle
from gpumatrix.report.progress import Progress
from gpumatrix.results.model import RowResult
from gpumatrix.results.rows import now, row_result
from gpumatrix.run.builder import Builder


@dataclass(frozen=True)
class CheckSettings:
    """Those that can change a result."""

    check_timeout: float | None = None
    memory: int | None = None


class Measurer:
    def __init__(
        self,
        builder: Builder,
        teams: list[Team],
        driver: str | None,
        settings: CheckSettings,
        progress: Progress,
        snapshot: Snapshot | None,
        *,
        force: bool,
    ) -> None:
        self.teams = teams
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
        foundation = None if self._force else self._backend.foundation(job)
        for team in set(self.teams) if foundation else ():
            if result := self._recall(job, self._with_project(self._key(job, foundation, team))):
                return result
        return None

    def measure(self, job: Job, log: Say) -> RowResult:
        with self._builder.built(job, log) as lease:
            self._progress.detail(job.row.name, "built, waiting for its turn")
            foundation = self._backend.foundation(job)
            with (
                free_team(self.teams, self._run_id) as team,
                self._backend.open(job, [device.uuid for device in team], lease) as place,
            ):
                key = self._key(job, foundation, team)
                # When only the project has changed, the stack's verdict stands.
                result = self._recall(job, key) if self._snapshot and not self._force else None
                if result is None:
                    result = self._check(job, place, team, foundation, log)
                    _remember(key, result)
                if self._snapshot:
                    self._progress.stage(job.row.name, "testing the project")
                    tried = obstacle(self._snapshot.project, job) or Trial(self._snapshot, place, log).run()
                    result = result.model_copy(update={"project": tried, "reused": False, "measured_at": now()})
                    _remember(self._with_project(key), result)
        return result

    def _check(self, job: Job, place: Place, team: Team, foundation: Foundation | None, log: Say) -> RowResult:
        self._progress.stage(job.row.name, "checking")
        started = time.monotonic()
        wanted = Wanted.of_row(job.row, tuple(device.uuid for device in team))
        found = examine(place, wanted, full=True, log=log, check_timeout=self._settings.check_timeout)
        return row_result(
            job.row,
            job.lock,
            **vars(found),
            backend=self._backend.name,
            base_image=foundation and foundation.image,
            base_image_id=foundation and foundation.image_id,
            seconds=round(time.monotonic() - started, 1),
        )

    def _recall(self, job: Job, key: str) -> RowResult | None:
        result = recall(key)
        outside_the_key = {"name": job.row.name, "expect": job.row.expect, "row_base_image": job.row.base_image}
        return result and result.model_copy(update={**outside_the_key, "reused": True})

    def _with_project(self, key: str) -> str:
        return digest_of(key, self._snapshot.digest) if self._snapshot else key

    def _key(self, job: Job, foundation: Foundation | None, team: Team) -> str:
        return digest_of(
            job.lock.digest,
            job.row.resolver_input,
            job.row.env,
            self._backend.name,
            foundation and foundation.identity,
            _judge_version(),
            vars(self._settings),
            [device.gpu.model_dump() for device in team],
            self._driver,
        )


def _remember(key: str, result: RowResult) -> None:
    # Running out of time may say more about the machine's load than about the row.
    if not any(part and part.outcome == "timeout" for part in (*result.checks, result.project)):
        remember(key, result)


@cache
def _judge_version() -> str:
    """Changes with the suite, and with the rules that turn its facts into findings."""
    rules = sorted((Path(gpumatrix.__file__).parent / "diagnose").rglob("*"))
    hashes = [file_sha256(file) for file in rules if file.is_file() and file.suffix != ".pyc"]
    return digest_of(gpumatrix.__version__, suite_version(), hashes)
