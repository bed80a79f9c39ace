"""Resolves a matrix row to its lock: the exact wheels and conda packages to install, with their hashes."""

from datetime import date, datetime, timezone
from typing import Any

from gpumatrix.errors import GpumatrixError
from gpumatrix.frameworks import AXES
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.lock import Lock
from gpumatrix.model.row import Indexes, Row
from gpumatrix.sources.conda.solver import CondaSolver
from gpumatrix.sources.pypi.locked_files import best_files, locate_wheels, locked_wheel
from gpumatrix.sources.pypi.releases import Conflict
from gpumatrix.sources.pypi.row_resolution import Resolution, resolve_row
from gpumatrix.sources.pypi.uv import Answers, Resolver
from gpumatrix.sources.rows.builds import lock_builds, needed_builds
from gpumatrix.sources.rows.tools import (
    accepted_architectures,
    installed_tools,
    needed_tools,
    tool_specs,
    with_builders,
)
from gpumatrix.system.uv import is_offline


def lock_row(
    row: Row,
    indexes: Indexes,
    *,
    as_of: date | None = None,
    previous: Lock | None = None,
    answers: Answers | None = None,
    solver: CondaSolver | None = None,
) -> Lock:
    """Resolve a matrix row to its lock: the exact packages to install, or the conflict that prevents installing.

    If only the row's `packages`, `conda`, `overrides` or compilers changed, keep the other versions of `previous`.
    """
    today = datetime.now(timezone.utc).date()
    day, is_backdated = as_of or today, bool(as_of and as_of < today) or None
    resolver = Resolver(
        row.python, indexes, as_of, platform=row.platform, answers=answers or Answers(), glibc=row.glibc
    )
    kept = previous if previous and _has_same_stack(row, previous) else None
    solver = solver or CondaSolver()
    try:
        found = resolve_row(resolver, row, kept, solver)
        files = _files_of(found)
        needs = needed_builds(row, files)
        # The compilers depend on the packages, and then conda's packages may move some of those.
        needed = needed_tools(row, files, needs)
        if specs := tool_specs(row, found, needed, solver):
            found = resolve_row(resolver, with_builders(row, found, needed), kept, solver, specs)
            files = _files_of(found)
            needs = needed_builds(row, files)
        builds = lock_builds(found, needs, kept.builds if kept else ())
    except Conflict as conflict:
        return lock_for(
            row,
            as_of=day,
            is_backdated=is_backdated,
            conflict=conflict.finding,
            is_release_missing=conflict.is_release_missing,
            needless_package=conflict.needless_package,
        )
    project_conflict = found.project_conflict
    return lock_for(
        row,
        as_of=day,
        is_backdated=is_backdated if project_conflict else None,
        torch_build=found.resolver.torch_build,
        project_conflict=project_conflict.finding.message if project_conflict else None,
        is_release_missing=project_conflict.is_release_missing if project_conflict else None,
        wheels=tuple(map(locked_wheel, files)),
        conda=found.conda.packages,
        conda_provides={name: provided.version for name, provided in sorted(found.conda.provided.items())},
        tools=installed_tools(found) if specs else {},
        architectures=accepted_architectures(row, found) if "nvcc" in needed else (),
        builds=builds,
    )


def lock_for(row: Row, **content: Any) -> Lock:
    return Lock(row=row.resolver_input, platform=row.platform.for_uv(row.glibc), **content)


def _files_of(found: Resolution) -> list[Distribution]:
    return best_files(locate_wheels(found.resolver, found.pins))


def _has_same_stack(row: Row, lock: Lock) -> bool:
    return all(lock.row.get(key) == row.resolver_input.get(key) for key in (*AXES, "torch_build", "platform"))


def retry_conflict(row: Row, lock: Lock, indexes: Indexes, answers: Answers) -> Lock:
    """Lock a matrix row again if a missing release made it fail before. Return the old lock if it still fails."""
    if is_offline() or not lock.is_release_missing:
        return lock
    day = lock.as_of if lock.is_backdated else None
    try:
        fresh = lock_row(row, indexes, as_of=day, previous=lock, answers=answers)
    except GpumatrixError:  # a lock must be usable when the index is unavailable
        return lock
    return lock if fresh.conflict or (fresh.project_conflict and not lock.conflict) else fresh
