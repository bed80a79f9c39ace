"""Run checks in worker processes, and record a worker's crash or hang as the outcome of the check it was running."""

from __future__ import annotations

import itertools
import json
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, Iterator, Sequence

from .. import children
from ..cases import CORE_AREAS, FAILURES, Case, Obstacle, cases_of, depends_on, expected, obstacle_to
from ..catalogue import CheckInfo, area_of
from ..common.exhaustion import EXHAUSTED, OUTSIDE_SIGNALS, describe_exit
from ..common.reading import read_log
from ..fact_checks.outcomes import CHECKS
from ..frameworks import NAMES
from ..machine import LEAST_MEMORY, DriverReport
from ..probe.survey import SURVEY_SECONDS, survey
from .budget import Budget
from .case_journal import CaseJournal, Entry

RESTART_STATUS = 75
MACHINE_FAULT = "machine-fault"
POLL_SECONDS = 0.05
STARTUP_SECONDS = 120.0
SHORTEST_USEFUL_RUN = 1.0  # seconds; pytest needs about half of it to start
LOG_TAIL = 1500
OUT_OF_TIME = "--budget ran out"


class HarnessError(Exception):
    """The checks could not finish because of the machine or gpumatrix itself, not because of the installed packages."""


def worker_groups(checks: Sequence[CheckInfo]) -> list[list[CheckInfo]]:
    """Split `checks` into one group for each worker process, and return the groups in running order.

    A group's checks all use the same frameworks. Each framework's most important checks run first. Its other checks
    follow, with the frameworks in reverse order, which saves restarting the last worker. Checks that combine frameworks
    run last, when any failed prerequisite is known.
    """

    def rank(check: CheckInfo) -> tuple[int, ...]:
        places = [NAMES.index(name) for name in check.frameworks]
        if check.id in CHECKS:  # these import no framework, and share facts that are slow to gather
            return 2, -1
        if len(places) > 1:
            return (3, *places)
        return (0, *places) if check.area in CORE_AREAS else (1, -sum(places) if places else 1)

    return [list(group) for _, group in itertools.groupby(sorted(checks, key=rank), key=rank)]


@dataclass
class Supervisor:
    """Starts and watches the worker processes, and restarts them until every check has an outcome on every device."""

    journal: CaseJournal
    machine: DriverReport
    without: dict[str, str]
    variables: dict[str, str]
    scratch: Path
    timeout: float
    on_progress: Callable[[], None]
    budget: Budget

    def run(self, checks: Sequence[CheckInfo], unselected: Sequence[CheckInfo] = ()) -> None:
        """Run `checks`, and list the `unselected` ones as not run."""
        self._leave_out(self._pending(unselected), "--only", "left out by --only")
        runnable = [group for group in worker_groups(checks) if not self._record_if_none_can_run(group)]
        self.on_progress()
        for _, related in itertools.groupby(runnable, key=lambda group: group[0].frameworks):
            group = [check for part in related for check in part]
            while self._pending(group):
                if self.budget.left < SHORTEST_USEFUL_RUN:
                    self._leave_out(self._pending(checks), "--budget", OUT_OF_TIME)
                elif self._run_worker(group, checks):
                    break
        missing = {case.id for case in self._pending(checks)}
        if missing:
            raise HarnessError(f"pytest did not run {', '.join(sorted(missing))}")

    def _pending(self, checks: Sequence[CheckInfo]) -> list[Case]:
        """Return the (check, device) cases of `checks` that have not started yet, with prerequisite checks first."""
        done = {entry.case.key for entry in self.journal.entries()}
        cases = (
            case for info in sorted(checks, key=lambda info: not info.gate) for case in cases_of(info, self.machine)
        )
        return [case for case in cases if case.key not in done]

    def _obstacles(self, cases: Sequence[Case], failed: Sequence[Case]) -> Iterator[Obstacle | None]:
        asked = expected(self.variables).get("frameworks", ())
        return (obstacle_to(case, self.machine, self.without, failed, asked) for case in cases)

    def _leave_out(self, cases: Sequence[Case], option: str, reason: str) -> None:
        """Log `cases` as not run because of `option`, such as --only. If a case cannot run anyway, log that reason."""
        for case, obstacle in zip(cases, self._obstacles(cases, self.journal.failed())):
            self.journal.record(
                Entry.blocked(case, obstacle) if obstacle else Entry(case, "not-run", reason, 0.0, option)
            )

    def _record_if_none_can_run(self, group: Sequence[CheckInfo]) -> bool:
        """If no check in `group` can run, log the reasons and return True. That saves the second that pytest takes."""
        cases = self._pending(group)
        obstacles = list(filter(None, itertools.takewhile(bool, self._obstacles(cases, ()))))
        if len(obstacles) < len(cases):
            return False
        for case, obstacle in zip(cases, obstacles):
            self.journal.record(Entry.blocked(case, obstacle))
        return True

    def _run_worker(self, group: Sequence[CheckInfo], checks: Sequence[CheckInfo]) -> bool:
        """Run the checks in `group` in one worker process, and return whether the worker finished them all."""
        log = self.scratch / "worker.log"
        worker = self._start(group, log)
        try:
            status, silence, is_over_share = self._watch(worker)
        finally:
            children.stop(worker, min(self.budget.share, STARTUP_SECONDS))
        output = read_log(log)
        culprit = self.journal.unfinished()
        self._raise_on_machine_fault(status, culprit, output)
        ending = f"timed out after {silence:.0f} s" if status is None else describe_exit(status)
        if is_over_share:
            self._give_up(culprit, silence, group, checks)
        elif culprit:
            outcome = "timeout" if status is None else "crash"
            detail = f"the check {ending}\n{_output_tail(output)}".strip()
            self.journal.record(replace(culprit, outcome=outcome, detail=detail, seconds=silence))
        elif status not in (0, RESTART_STATUS):
            raise HarnessError(f"pytest {ending} outside any check:\n{output[-LOG_TAIL:]}")
        self._raise_if_gpu_was_taken()
        self.on_progress()
        return status == 0 and culprit is None

    def _give_up(
        self, culprit: Entry | None, seconds: float, group: Sequence[CheckInfo], checks: Sequence[CheckInfo]
    ) -> None:
        """Log as not run the check `culprit`, which took too much of --budget, and the checks that would be as slow.

        The check has not failed. It may only be slow, as when the driver compiles PTX.
        """
        if culprit is None:
            self._leave_out(self._pending(group), "--budget", OUT_OF_TIME)
            return
        stopped, detail = (
            culprit.case,
            f"stopped after {seconds:.1f} s, because one check may use only part of --budget",
        )
        self.journal.record(Entry(stopped, "not-run", detail, seconds, "--budget"))
        holds_up_others = stopped.gate or stopped.crosses_gpus
        related = [
            c for c in self._pending(checks) if c.id == stopped.id or (holds_up_others and depends_on(c, stopped))
        ]
        self._leave_out(related, "--budget", f"{stopped.id} took too much of --budget, and this check would too")

    def _start(self, group: Sequence[CheckInfo], log: Path) -> subprocess.Popen[str]:
        orders = {
            "journal": str(self.journal.path),
            "survey": self.machine.survey,
            "without": self.without,
            "checks": [check.id for check in group],
            "modules": sorted({check.module for check in group}),
        }
        with log.open("wb") as output:
            return children.start(
                "runner.worker",
                "main",
                json.dumps(orders),
                stdout=output,
                stderr=subprocess.STDOUT,
                env=self.variables,
                cwd=self.scratch,
                start_new_session=True,
            )

    def _watch(self, worker: subprocess.Popen[str]) -> tuple[int | None, float, bool]:
        """Wait until the worker process exits or makes no progress for too long.

        Return three values: the exit status (None if the worker is still running), the seconds since its last progress,
        and whether --budget was the limit that it exceeded.
        """
        between_checks = max(self.timeout, STARTUP_SECONDS)
        size, heard, limit, share = self.journal.size(), time.monotonic(), between_checks, self.budget.share
        while worker.poll() is None:
            time.sleep(POLL_SECONDS)
            if self.journal.size() != size and self.budget.left:
                size, heard, share = self.journal.size(), time.monotonic(), self.budget.share
                entry = self.journal.unfinished()
                limit = entry.case.time_limit(self.machine, self.timeout) if entry else between_checks
                self.on_progress()
            elif share < limit and time.monotonic() - heard > share:
                return None, share, True
            elif time.monotonic() - heard > limit:
                if sys.platform != "win32":
                    worker.send_signal(signal.SIGUSR1)  # makes the worker print its stack
                    time.sleep(4 * POLL_SECONDS)
                return None, limit, False
        return worker.returncode, time.monotonic() - heard, False

    def _raise_on_machine_fault(self, status: int | None, culprit: Entry | None, output: str) -> None:
        """Raise HarnessError if the worker was killed from outside or lacked memory, disk space or a free GPU."""
        during = f" during {culprit.case.id}" if culprit else ""
        if status and -status in OUTSIDE_SIGNALS:
            name = OUTSIDE_SIGNALS[-status]
            raise HarnessError(f"a test process was killed by {name}{during}, by another process or for lack of memory")
        # Native code aborts when it runs out of memory. That is the machine's fault, except in the memory checks.
        if status and culprit and area_of(culprit.case.id) != "memory":
            last_lines = output.rpartition("Fatal Python error")[0].strip().splitlines()[-3:]
            exhausted = EXHAUSTED.search("\n".join(last_lines))
            if exhausted:
                raise HarnessError(
                    f"a test process died{during} for lack of memory, disk or a free GPU ({exhausted[0]})"
                )
        for entry in self.journal.entries():
            if entry.outcome == MACHINE_FAULT:
                raise HarnessError(f"{entry.case.id}: {entry.detail}")

    def _raise_if_gpu_was_taken(self) -> None:
        """Raise HarnessError if the last check failed on a GPU that has since filled up, or whose driver has failed.

        A framework's own error names neither cause, so query the driver again.
        """
        last = self.journal.entries()[-1:]
        if not (last and last[0].outcome in FAILURES and last[0].case.gpus_needed):
            return
        seconds = min(SURVEY_SECONDS, self.budget.share)
        answer = survey(seconds)
        if "failure" in answer and seconds < SURVEY_SECONDS:
            return  # the shortened time limit may be why the driver did not answer
        reason = DriverReport.of(answer).unavailable(2 * LEAST_MEMORY)
        if reason:
            self.journal.record(replace(last[0], outcome=MACHINE_FAULT))
            raise HarnessError(f"{last[0].case.id} failed, possibly because of the machine: {reason}")


def _output_tail(output: str) -> str:
    """Return the end of a worker's output, keeping only the innermost frames of a stack dump."""
    before, heading, frames = output.rpartition("(most recent call first):\n")
    if not heading:
        return output[-LOG_TAIL:]
    check_frames = frames.partition("_pytest")[0].splitlines()[:-1] or frames.splitlines()
    return before[-LOG_TAIL // 3 :] + heading + "\n".join(check_frames[:6])
