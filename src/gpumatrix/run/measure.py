"""Measures one row, or recalls the result of an identical measurement."""

import time
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import gpumatrix
from gpumatrix.backends.hardware import Hardware, Team, free_team
from gpumatrix.backends.protocol import Foundation, Job, Say
from gpumatrix.cache.results import recall, remember
from gpumatrix.conformance.catalogue import suite_version
from gpumatrix.diagnose.examine import examine
from gpumatrix.diagnose.wanted import Wanted
from gpumatrix.files import digest_of, file_sha256
from gpumatrix.report.progress import Progress
from gpumatrix.results.model import RowResult
from gpumatrix.run.builder import Builder
from gpumatrix.run.outcomes import row_result


@dataclass(frozen=True)
class CheckSettings:
    """Those that can change a result."""

    check_timeout: float | None = None
    memory: int | None = None


class Measurer:
    def __init__(
        self, builder: Builder, hardware: Hardware, jobs: int, settings: CheckSettings, progress: Progress
    ) -> None:
        self.teams = hardware.teams(jobs)
        self._builder = builder
        self._backend = builder.backend
        self._driver = hardware.driver
        self._settings = settings
        self._progress = progress
        self._run_id = uuid.uuid4().hex

    def recalled(self, job: Job) -> RowResult | None:
        foundation = self._backend.foundation(job)
        for team in set(self.teams) if foundation else ():
            if result := recall(self._key(job, foundation, team)):
                return result.model_copy(update={"name": job.row.name, "expect": job.row.expect, "reused": True})
        return None

    def measure(self, job: Job, log: Say) -> RowResult:
        row = job.row
        with self._builder.built(job, log) as lease:
            self._progress.detail(row.name, "built, waiting for its turn")
            with free_team(self.teams, self._run_id) as team:
                self._progress.stage(row.name, "checking")
                wanted = Wanted(
                    cuda=row.cuda,
                    cudnn=row.cudnn,
                    frameworks=tuple(row.frameworks),
                    is_row=True,
                    cpu_build=row.torch_build == "cpu",
                    gpu_count=len(team),
                )
                started = time.monotonic()
                with self._backend.open(job, [device.uuid for device in team], lease) as place:
                    found = examine(place, wanted, full=True, log=log, check_timeout=self._settings.check_timeout)
                seconds = round(time.monotonic() - started, 1)
            foundation = self._backend.foundation(job)
        result = row_result(
            row,
            job.lock,
            found.verdict,
            findings=found.findings,
            checks=found.checks,
            installed=found.installed,
            suite_version=found.suite_version,
            gpus=found.gpus,
            driver=found.driver,
            backend=self._backend.name,
            base_image=foundation and foundation.image,
            base_image_id=foundation and foundation.image_id,
            seconds=seconds,
        )
        # A check that ran out of time may say more about the machine's load than about the row.
        if not any(check.outcome == "timeout" for check in result.checks):
            remember(self._key(job, foundation, team), result)
        return result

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


@cache
def _judge_version() -> str:
    """Changes with the suite, and with the rules that turn its facts into findings."""
    rules = sorted((Path(gpumatrix.__file__).parent / "diagnose").rglob("*"))
    hashes = [file_sha256(file) for file in rules if file.is_file() and file.suffix != ".pyc"]
    return digest_of(gpumatrix.__version__, suite_version(), hashes)
