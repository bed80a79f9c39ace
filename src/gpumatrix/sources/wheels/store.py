"""Stores downloaded wheels by hash, so that each is downloaded once for all rows and runs."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from gpumatrix.errors import MachineError
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.lock import Wheel, WheelPath
from gpumatrix.sources.store import OnBytes, PackageStore
from gpumatrix.sources.store import check_hash as check_hash
from gpumatrix.system.cache_contents import own_entries
from gpumatrix.system.files import file_sha256
from gpumatrix.system.leases import Lease
from gpumatrix.system.space import Contents, Item

Locator = Callable[[Sequence[Wheel]], Sequence[Distribution]]


def address_among(offered: Sequence[Distribution], wheel: Wheel) -> str:
    """Find a locked wheel's URL among the files that the index offers. Raise MachineError if the wheel is absent."""
    if named := [remote for remote in offered if remote.file == wheel.file and remote.address]:
        # Two indexes may have different files of one name.
        return str(max(named, key=lambda remote: (remote.sha256 == wheel.sha256, not remote.sha256)).address)
    raise MachineError(
        f"the package index lacks {wheel.file}",
        "Check the index's address. If the wheel was withdrawn, run `gpumatrix lock --upgrade`.",
    )


def files_in(folder: str) -> Contents:
    """List a folder of the cache in which each file's name starts with its key."""
    items, size = [], 0
    for file in own_entries(folder):
        with contextlib.suppress(OSError):  # it has just gone, which NFS has an error of its own for
            status, (key, _, name) = file.stat(), file.name.partition("-")
            items.append(Item(key, name, status.st_mtime, partial(file.unlink, missing_ok=True)))
            size += status.st_size
    return Contents(items, size)


class WheelStore(PackageStore[Wheel]):
    """The folder of downloaded wheels in the cache."""

    def __init__(self) -> None:
        super().__init__("wheels")

    def contents(self) -> Contents:
        return files_in("wheels")

    def address(self, wheel: Wheel) -> str | None:
        return path.as_uri() if (path := self.path(wheel)).exists() else None

    def fetching(
        self, wheels: Sequence[Wheel], locate: Locator, lease: Lease, on_bytes: OnBytes
    ) -> contextlib.AbstractContextManager[WheelPath]:
        """Download wheels in the background. Yield a function that waits for a given wheel and returns its path."""
        offered: list[Distribution] = []
        asking = threading.Lock()

        def address(wheel: Wheel) -> str:
            with asking:
                if not any(remote.name == wheel.name for remote in offered):
                    offered.extend(locate(list(dict.fromkeys([wheel, *self.missing(wheels)]))))
            return address_among(offered, wheel)

        return self.downloading(wheels, address, lease, on_bytes)

    def path(self, package: Wheel) -> Path:
        return self._folder / f"{package.sha256}-{package.file}"

    def _is_intact(self, package: Wheel) -> bool:
        return file_sha256(self.path(package)) == package.sha256

    def _keep(self, package: Wheel, downloaded: Path) -> None:
        downloaded.replace(self.path(package))
