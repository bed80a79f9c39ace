"""Brings the locks of a matrix file's rows up to date."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date

from gpumatrix import stopping
from gpumatrix.errors import InputError, MachineError
from gpumatrix.files import NewerFormatError
from gpumatrix.matrix.row import Matrix, Row
from gpumatrix.resolve.files import RowFiles
from gpumatrix.resolve.lock import Lock
from gpumatrix.resolve.locking import lock_row
from gpumatrix.resolve.uv import Answers


def current_lock(matrix: Matrix, row: Row) -> Lock | None:
    lock = RowFiles(matrix.file.parent, row).read_lock()
    return lock if lock and lock.row == row.resolver_input else None


def drift(matrix: Matrix, row: Row) -> list[str]:
    """What `ensure_locks` would change for this row, found with no network."""
    files = RowFiles(matrix.file.parent, row)
    if lock := current_lock(matrix, row):
        return [f"{path} does not match its row and lock" for path in files.outdated(lock)]
    state = "is for an earlier form of its row" if files.lock_file.exists() else "is missing"
    return [f"{files.lock_file} {state}"]


def ensure_locks(
    matrix: Matrix,
    rows: Sequence[Row],
    say: Callable[[str], None],
    *,
    upgrade: bool = False,
    as_of: date | None = None,
) -> dict[str, Lock | MachineError]:
    """Each row's lock by the row's name, or the fault of the machine that kept it from one."""
    answers = Answers()

    def ensure(row: Row) -> Lock | MachineError:
        stopping.checkpoint()
        files = RowFiles(matrix.file.parent, row)
        lock = _stored(files, forgive_damage=upgrade)
        if upgrade or lock is None or lock.row != row.resolver_input:
            say(f"{row.name}: locking")
            try:
                fresh = lock_row(row, matrix.indexes, as_of=as_of, previous=None if upgrade else lock, answers=answers)
            except MachineError as error:
                return error
            # An upgrade that finds nothing new leaves no change to commit.
            if lock is None or as_of or fresh.model_dump(exclude={"as_of"}) != lock.model_dump(exclude={"as_of"}):
                files.write_lock(lock := fresh)
        files.refresh(lock)
        return lock

    with ThreadPoolExecutor(4) as pool:
        try:
            return {row.name: lock for row, lock in zip(rows, pool.map(ensure, rows), strict=True)}
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _stored(files: RowFiles, *, forgive_damage: bool) -> Lock | None:
    try:
        return files.read_lock()
    except InputError as error:
        if forgive_damage and not isinstance(error, NewerFormatError):
            return None
        raise
