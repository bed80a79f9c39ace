"""The file in which worker processes log each check's start and outcome, so that the results survive a crash."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..cases import FAILURES, Case, Obstacle
from ..common.journal import Journal, read_journal

DETAIL_LIMIT = 2000


@dataclass(frozen=True)
class Entry:
    """The logged state of one check on one device. `outcome` is None while the check is running."""

    case: Case
    outcome: str | None = None
    detail: str = ""
    seconds: float = 0.0
    left_out_by: str | None = None  # the option, --only or --budget, that excluded or stopped the case
    code: str | None = None  # a machine-readable reason why the case did not run
    behaviours: dict[str, str] = field(default_factory=dict)  # the answers that the check saw, by behaviour

    @classmethod
    def blocked(cls, case: Case, obstacle: Obstacle) -> Entry:
        return cls(case, obstacle.outcome, obstacle.reason, code=obstacle.code)


class CaseJournal(Journal):
    """An append-only log of the start and the outcome of each check on each device."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._parsed: list[Entry] = []

    def size(self) -> int:
        return self.path.stat().st_size

    def record(self, entry: Entry) -> None:
        self.write(**{**asdict(entry), "detail": entry.detail[:DETAIL_LIMIT]})

    def entries(self) -> list[Entry]:
        """Return the latest log entry for each check and device, in the order in which the checks started."""
        self._parsed += map(_parse, read_journal(self.path, start=len(self._parsed)))
        return list({entry.case.key: entry for entry in self._parsed}.values())

    def failed(self) -> list[Case]:
        """Return the checks that failed, each with its device.

        Mark a multi-GPU check that timed out as a prerequisite (a gate). That skips the other multi-GPU checks, which
        would hang too.
        """
        return [
            replace(entry.case, gate=True) if entry.outcome == "timeout" and entry.case.crosses_gpus else entry.case
            for entry in self.entries()
            if entry.outcome in FAILURES
        ]

    def unfinished(self) -> Entry | None:
        """Return the log entry of the check that has started but has no outcome yet, or None."""
        return next((entry for entry in self.entries() if entry.outcome is None), None)


def _parse(fields: dict[str, Any]) -> Entry:
    case = fields["case"]
    case.update(needs=tuple(case["needs"]), frameworks=tuple(case["frameworks"]))
    return Entry(**{**fields, "case": Case(**case)})
