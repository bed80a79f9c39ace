"""Brings the locks of a matrix file's rows up to date."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

from gpumatrix.errors import InputError, MachineError
from gpumatrix.model.lock import Lock
from gpumatrix.model.row import Matrix, Row
from gpumatrix.sources.conda.solver import CondaSolver
from gpumatrix.sources.pypi.uv import Answers
from gpumatrix.sources.rows.locking import lock_row, retry_conflict
from gpumatrix.subjects.matrix.lock_file import LockFile
from gpumatrix.subjects.matrix.lock_files import DerivedFiles
from gpumatrix.system import stopping
from gpumatrix.system.documents import NewerFormatError
from gpumatrix.system.file_kinds import LOCK
from gpumatrix.system.ownership import FileKind, require_ours
from gpumatrix.system.processes import Say


def require_lockable(matrix: Matrix, rows: Sequence[Row], *, upgrade: bool = False) -> None:
    """Raise InputError if writing the lock files for these rows could overwrite a file that the user wrote."""
    at_stake: dict[Path, FileKind] = {}
    for row in rows:
        files = LockFile(matrix.file.parent, row)
        stored = _stored(files, forgive_damage=upgrade)
        stays = stored and not upgrade and stored.row == row.resolver_input and not stored.conflict
        at_stake |= DerivedFiles(files, stored).to_write(stored if stays else None)
        if not stays:
            at_stake[files.path] = LOCK
    require_ours(at_stake)


def ensure_locks(
    matrix: Matrix,
    rows: Sequence[Row],
    say: Say,
    *,
    upgrade: bool = False,
    as_of: date | None = None,
) -> dict[str, Lock | MachineError]:
    """Create or update the lock files of these matrix rows. Map each row's name to its lock, or to a MachineError."""
    require_lockable(matrix, rows, upgrade=upgrade)
    answers, solver = Answers(), CondaSolver()

    def ensure(row: Row) -> Lock | MachineError:
        stopping.checkpoint()
        files = LockFile(matrix.file.parent, row)
        lock = _stored(files, forgive_damage=upgrade)
        derived = DerivedFiles(files, lock)
        if upgrade or lock is None or lock.row != row.resolver_input:
            say(f"{row.name}: locking")
            try:
                fresh = lock_row(
                    row, matrix.indexes, as_of=as_of, previous=None if upgrade else lock, answers=answers, solver=solver
                )
            except MachineError as error:
                return error
            # An upgrade that finds nothing new leaves no change to commit.
            if lock is None or as_of or fresh.model_dump(exclude={"as_of"}) != lock.model_dump(exclude={"as_of"}):
                files.write_lock(lock := fresh)
        elif (fresh := retry_conflict(row, lock, matrix.indexes, answers)) is not lock:
            say(f"{row.name}: locked again, because the index now has a release that was missing")
            files.write_lock(lock := fresh)
        derived.update(lock, say)
        return lock

    with ThreadPoolExecutor(4) as pool:
        try:
            return {row.name: lock for row, lock in zip(rows, pool.map(ensure, rows), strict=True)}
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _stored(files: LockFile, *, forgive_damage: bool) -> Lock | None:
    try:
        return files.read_lock()
    except InputError as error:
        if forgive_damage and not isinstance(error, NewerFormatError):
            return None
        raise
