"""Finds the wheels of a lock that is stored in a result, and reads their requirements."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from gpumatrix.errors import MachineError
from gpumatrix.model.lock import Wheel
from gpumatrix.model.result import Locked
from gpumatrix.sources.pypi.locked_files import locate_wheels, locked_wheel
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.wheels.reader import WheelReader
from gpumatrix.system import stopping


@dataclass(frozen=True)
class LockContents:
    """The wheels of one lock file and the requirements of each wheel, both keyed by package name."""

    wheels: Mapping[str, Wheel]
    requires: Mapping[str, list[str]]


def hashes_of(lock: Locked) -> dict[str, str]:
    """Return the SHA-256 of each wheel in the lock, by package name."""
    return {line.partition("==")[0]: line.rpartition(":")[2] for line in lock.requirements}


def read_lock_contents(lock: Locked, resolver: Resolver, reader: WheelReader) -> LockContents:
    """Look up the lock's wheels on the package index by their hashes, and read their requirements."""
    offered, hashes = locate_wheels(resolver, lock.pins), hashes_of(lock)

    def find(name: str) -> tuple[Wheel, list[str]]:
        stopping.checkpoint()
        for remote in offered:
            may_be_it = remote.name == name and remote.sha256 in (None, hashes[name])
            if may_be_it and (wheel := locked_wheel(remote)).sha256 == hashes[name]:
                return wheel, requires(wheel, remote.address or "")
        raise MachineError(
            f"the package index has no wheel of {name} {lock.pins[name]} with the SHA-256 that the results record",
            "Use --matrix to name a matrix file that sets the index which the rows were locked with.",
        )

    def requires(wheel: Wheel, address: str) -> list[str]:
        return reader.facts(wheel, lambda _: address).contents.requires

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(find, hashes))
    return LockContents({wheel.name: wheel for wheel, _ in found}, {wheel.name: texts for wheel, texts in found})
