"""From a row to its predicted result."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial

from pydantic import ValidationError

from gpumatrix import __version__
from gpumatrix.diagnose.faults.fault import Fault
from gpumatrix.diagnose.findings import find_faults
from gpumatrix.diagnose.hardware import Target
from gpumatrix.diagnose.local_paths import without_local_paths
from gpumatrix.diagnose.remedy import Remedy
from gpumatrix.diagnose.requested import Requested
from gpumatrix.diagnose.stack import builds_of, installed_versions
from gpumatrix.digests import digest_of
from gpumatrix.errors import MachineError
from gpumatrix.lock.files import current_lock
from gpumatrix.lock.locking import locate_wheels, lock_row
from gpumatrix.lock.uv import Answers, Resolver
from gpumatrix.model.lock import Lock, RemoteWheel, Wheel
from gpumatrix.model.result import RowResult
from gpumatrix.model.row import Indexes, Matrix, Row
from gpumatrix.results.rows import error_result, row_result
from gpumatrix.system import index_settings as settings
from gpumatrix.system.cache import INDEX_METADATA, cache_root
from gpumatrix.system.files import write_atomically
from gpumatrix.system.once import Once
from gpumatrix.system.workers import as_they_finish
from gpumatrix.wheels.expected import expected_facts
from gpumatrix.wheels.reader import WheelFacts, WheelReader
from gpumatrix.wheels.store import address_among

UNSEEN = (
    "A prediction cannot see an import that crashes, a symbol that a library lacks, "
    "the system's own libraries, or a wrong answer from a kernel."
)
ROWS_AT_ONCE = 4
_WHEELS_AT_ONCE = 4


@dataclass(frozen=True)
class Prediction:
    result: RowResult
    lock: Lock
    faults: tuple[Fault, ...] = ()


class Predictor:
    def __init__(
        self, matrix: Matrix, target: Target | None = None, *, refresh: bool = False, whole_wheels: bool = True
    ) -> None:
        self.reader = WheelReader(whole_wheels=whole_wheels)
        self.target = target or Target()
        self._matrix = matrix
        self._refresh = refresh
        self._answers = Answers()
        self._locks: Once[Lock] = Once()
        self._pool = ThreadPoolExecutor(_WHEELS_AT_ONCE)

    def resolver(self, python: str, torch_build: str | None = None) -> Resolver:
        return Resolver(python, self._matrix.indexes, torch_build=torch_build, answers=self._answers)

    def results(self, rows: Sequence[Row]) -> Generator[RowResult, None, None]:
        """As they finish. A fault of the machine is its row's `error`."""

        def result(row: Row) -> RowResult:
            try:
                return self.predict(row).result
            except MachineError as error:
                return error_result(row, None, error)

        with closing(as_they_finish(result, rows, ROWS_AT_ONCE)) as finished:
            yield from finished

    def predict(self, row: Row) -> Prediction:
        lock = self._lock(row)
        if lock.conflict:
            return Prediction(row_result(row, lock, "conflict", findings=(lock.conflict,)), lock)
        facts = expected_facts(row, self._read(row, lock))
        faults = find_faults(facts, Requested.of_row(row).expected, self.target, Remedy(facts, is_row=True))
        findings = [fault.finding for fault in faults]
        result = row_result(
            row,
            lock,
            "predicted-broken" if faults else "predicted-ok",
            # Evidence reads as in a measured result, while a fix keeps its {site-packages}.
            findings=[
                short.model_copy(update={"fix": finding.fix})
                for finding, short in zip(findings, without_local_paths(findings, facts, "-", "-"), strict=True)
            ],
            installed={**installed_versions(facts), "python": row.python},
            builds=builds_of(facts),
            gpus=self.target.gpus,
            driver=self.target.driver,
        )
        return Prediction(result, lock, tuple(faults))

    def _read(self, row: Row, lock: Lock) -> dict[Wheel, WheelFacts]:
        resolver = self.resolver(row.python, lock.torch_build)

        offered: Once[list[RemoteWheel]] = Once()

        def address(wheel: Wheel) -> str:
            return address_among(offered.get(None, lambda: locate_wheels(resolver, lock.summary().pins)), wheel)

        read = self._pool.map(partial(self.reader.facts, address=address), lock.wheels)
        return dict(zip(lock.wheels, read, strict=True))

    def _lock(self, row: Row) -> Lock:
        """The committed one, or one that is made for the day and kept in the cache."""
        if committed := current_lock(self._matrix, row):
            return committed
        key = digest_of(__version__, row.resolver_input, _index_identity(self._matrix.indexes))
        return self._locks.get(key, partial(self._todays_lock, row, key))

    def _todays_lock(self, row: Row, key: str) -> Lock:
        file = cache_root() / INDEX_METADATA / "locks" / f"{key}.json"
        with suppress(OSError, ValidationError):
            lock = Lock.model_validate_json(file.read_bytes())
            if lock.as_of == datetime.now(timezone.utc).date() and not self._refresh:
                return lock
        lock = lock_row(row, self._matrix.indexes, answers=self._answers)
        write_atomically(file, lock.model_dump_json(), durable=False)
        return lock


def _index_identity(indexes: Indexes) -> list[str | None]:
    return [
        settings.default_index(indexes.default),
        settings.torch_index(indexes.torch, ""),
        *settings.index_variables(),
    ]
