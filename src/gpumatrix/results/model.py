"""The stored result format. Keys may be added; none is renamed or removed."""

from datetime import datetime
from typing import Final, Literal

from pydantic import BaseModel, ConfigDict

FORMAT_VERSION: Final = 1

Verdict = Literal[
    "gpu-verified",
    "cpu-verified",
    "broken",
    "conflict",
    "predicted-ok",
    "predicted-broken",
    "error",
    "untested",
]
# `skip`: the check does not apply to this environment. `not-run`: it applies, but something it needs is absent.
Outcome = Literal["pass", "fail", "crash", "timeout", "skip", "not-run"]


class Stored(BaseModel):
    # Keys from a later release survive being read and written again.
    model_config = ConfigDict(frozen=True, extra="allow")


class Finding(Stored):
    code: str
    message: str
    fix: str
    evidence: tuple[str, ...] = ()


class CheckResult(Stored):
    id: str
    area: str
    device: str | None = None
    outcome: Outcome
    detail: str = ""
    seconds: float = 0.0


class Gpu(Stored):
    name: str
    compute_capability: str | None = None


class RowResult(Stored):
    """One row as judged on one machine. The five versions are those that the row asked for."""

    name: str
    python: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    torch: str | None = None
    tensorflow: str | None = None
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    checks: tuple[CheckResult, ...] = ()
    # The exact versions present, under the same five names; two of one library are joined by " + ".
    installed: dict[str, str] = {}
    expect: tuple[str, ...] = ()
    lock_digest: str | None = None
    backend: str | None = None
    base_image: str | None = None
    base_image_id: str | None = None
    suite_version: str | None = None
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    measured_at: datetime | None = None
    seconds: float = 0.0
    reused: bool = False


class Results(Stored):
    format_version: int = FORMAT_VERSION
    rows: tuple[RowResult, ...]
