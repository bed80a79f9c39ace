"""Decides whether a result is stale, meaning that its matrix row or lock file has changed since it was made."""

from collections.abc import Collection, Iterable
from datetime import date, datetime, timezone

from gpumatrix.errors import ExitStatus
from gpumatrix.frameworks import FRAMEWORKS, ROW_AXES
from gpumatrix.model.result import RowResult
from gpumatrix.results.verdicts import PREDICTED, status_of
from gpumatrix.system.secrets import setting_to_publish


def is_stale(result: RowResult, present: RowResult) -> bool:
    """Return whether the matrix row or lock file has changed since `result` was made.

    `present` stands for the row as it is defined today, and comes from the matrix file or from `present_among`. A
    result with no lock file, such as one from `doctor`, describes its own environment and is never stale.
    """
    if not result.lock_digest:
        return False
    if present.lock_digest:
        return setup_of(result) != setup_of(present)
    return request_of(result) != request_of(present)  # the row has no up-to-date lock


def marked(result: RowResult, present: RowResult) -> RowResult:
    """Return a copy of `result`, flagged stale if its setup differs from `present`, the row as defined today."""
    return result.changed(stale=is_stale(result, present))


def present_among(results: Collection[RowResult], stated: RowResult | None = None) -> RowResult:
    """Guess which result reflects a matrix row's current definition, for when the matrix file is not available.

    `stated` is the result that a matrix file last confirmed as current. Of `stated` and the results measured since, the
    one with the newest lock file wins. But if an older lock file was run later and failed, the row is assumed to have
    been reverted, and that failure wins.
    """
    if stated and (moment := stated.current_at):
        results = [stated, *(r for r in results if r.lock_digest and _last_tried(r) > moment)]
    latest = max(results, key=lambda r: (bool(r.lock_digest), _lock_day(r), r.when, setup_of(r)))
    last_tried = max(_last_tried(result) for result in results if setup_of(result) == setup_of(latest))
    later_failures = [
        result
        for result in results
        if result.lock_digest
        and _last_tried(result) > last_tried
        and _last_tried(result).date() >= _lock_day(latest)
        and is_measured_fault(result)
    ]
    return max(later_failures, key=lambda result: (_last_tried(result), setup_of(result)), default=latest)


def is_measured_fault(result: RowResult) -> bool:
    """Return whether running a matrix row found a fault that its `expect` key does not allow."""
    return (result.verdict not in PREDICTED or bool(result.refused)) and status_of(result) == ExitStatus.FAULT


def _last_tried(result: RowResult) -> datetime:
    moments = result.measured_at, result.project.measured_at if result.project else None
    return max(filter(None, moments), default=datetime.min.replace(tzinfo=timezone.utc))


def newest_lock(results: Iterable[RowResult]) -> date | None:
    """Return the date of the newest lock file in the results, which tells how recent the covered releases are.

    Predictions take priority, since a recent measurement may be of an old release.
    """
    days = [(result.verdict in PREDICTED, result.lock.as_of) for result in results if result.lock and not result.swept]
    return max(days)[1] if days else None


def setup_of(result: RowResult) -> str:
    """Return a key that identifies a result's environment: its lock file and settings, or its installed versions."""
    if not result.lock_digest:
        return f"{sorted(result.installed.items())} {result.platform}"
    # The checks compare the wheels with these requests, so the same wheels can pass under one and fail under another.
    asked = result.cuda, result.cudnn, result.torch_build == "cpu", [n for n in FRAMEWORKS if result.asked_version(n)]
    return f"{result.lock_digest} {_env(result)} {result.row_base_image} {asked}"


def request_of(result: RowResult) -> tuple[object, ...]:
    """Return the versions, packages and settings that a result's matrix row asked for, as a comparable tuple."""
    requirements = sorted(result.packages), sorted(result.overrides), sorted(result.conda)
    versions = *map(result.asked_version, ROW_AXES), result.torch_build
    return *versions, *requirements, _env(result), result.row_base_image, result.platform


def _env(result: RowResult) -> list[tuple[str, str]]:
    """Return a result's environment variables with secrets masked, so masked and unmasked copies compare equal."""
    return sorted((name, setting_to_publish(name, value)) for name, value in result.env.items())


def _lock_day(result: RowResult) -> date:
    if result.lock:
        return result.lock.as_of
    return result.measured_at.date() if result.measured_at else date.min
