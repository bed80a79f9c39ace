"""Stores the wheels that gpumatrix built from source, and the output of the builds that failed."""

import zipfile
from pathlib import Path

from gpumatrix.sources.wheels.repacking import DAMAGED
from gpumatrix.sources.wheels.store import files_in
from gpumatrix.system.cache import BUILT_WHEELS, cache_root
from gpumatrix.system.file_locks import refresh_nfs_cache
from gpumatrix.system.leases import Lease
from gpumatrix.system.space import Contents


class BuiltWheels:
    """The cache's folder of built wheels. A key is a digest of everything that a build was made from."""

    def __init__(self) -> None:
        self._folder = cache_root() / BUILT_WHEELS

    @property
    def disk(self) -> Path:
        return cache_root()

    def contents(self) -> Contents:
        return files_in(BUILT_WHEELS)

    def wheel(self, key: str) -> Path | None:
        """Return the wheel with this key and mark it as used. Return None if it is absent or damaged."""
        refresh_nfs_cache(self._folder.parent, self._folder)
        for file in self._folder.glob(f"{key}-*.whl"):
            if _is_intact(file):
                file.touch()
                return file
        return None

    def failure(self, key: str) -> Path | None:
        """Return the log of the build with this key, if it failed."""
        return next(self._folder.glob(f"{key}-*.log"), None)

    def keep(self, key: str, name: str, content: bytes, lease: Lease) -> Path:
        """Store a wheel or a log under its file name, in place of what an earlier build with this key left."""
        self._folder.mkdir(exist_ok=True)
        for earlier in self._folder.glob(f"{key}-*"):
            earlier.unlink(missing_ok=True)
        (lease.scratch / key).write_bytes(content)
        return (lease.scratch / key).replace(self._folder / f"{key}-{name}")


def _is_intact(wheel: Path) -> bool:
    try:
        with zipfile.ZipFile(wheel) as archive:
            return archive.testzip() is None
    except DAMAGED:
        return False
