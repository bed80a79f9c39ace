"""Stores unpacked conda packages by hash, so that each is downloaded and unpacked once for all rows and runs."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from gpumatrix.frameworks.install_order import estimated_size
from gpumatrix.model.conda import CondaAddress, CondaPackage
from gpumatrix.sources.conda.archives import unpack, unreadable
from gpumatrix.sources.conda.info import read_unpacked
from gpumatrix.sources.store import OnBytes, PackageStore
from gpumatrix.system.cache import CONDA_PACKAGES
from gpumatrix.system.cache_contents import file_sizes, own_entries
from gpumatrix.system.files import without_length_limit
from gpumatrix.system.leases import new_lease
from gpumatrix.system.progress import Progress
from gpumatrix.system.space import Contents, DiskNeed, Item, Space

# Holds the size of the unpacked files. It is written last and removed first, so a folder without it is incomplete.
_SIZE_FILE = "info/gpumatrix-size"


class CondaStore(PackageStore[CondaPackage]):
    """The folder of unpacked conda packages in the cache. Their archives are not kept.

    Environments may hard-link to these files, so nothing may write to them.
    """

    def __init__(self) -> None:
        super().__init__(CONDA_PACKAGES)

    def contents(self) -> Contents:
        items, size = [], 0
        for folder in own_entries(CONDA_PACKAGES):
            with contextlib.suppress(OSError):  # it has just been removed
                sha256, _, name = folder.name.partition("-")
                items.append(Item(sha256, name, folder.stat().st_mtime, partial(_remove, folder)))
                size += _recorded_size(folder) or _measured_size(folder)
        return Contents(items, size)

    def path(self, package: CondaPackage) -> Path:
        return self._folder / f"{package.sha256}-{package.name}-{package.version}"

    def has(self, package: CondaPackage) -> bool:
        return (self.path(package) / _SIZE_FILE).is_file()

    def need(self, packages: Sequence[CondaPackage]) -> DiskNeed:
        """Return the disk space that adding these packages to the store would take."""
        missing = self.missing(packages)
        return DiskNeed(self, estimated_size(missing), sum(package.size for package in missing))

    @contextlib.contextmanager
    def unpacked(self, package: CondaPackage, address: CondaAddress, on_bytes: OnBytes) -> Iterator[Path]:
        """Yield the folder of one package, and keep it from being evicted meanwhile. This is for use outside a row."""
        with new_lease() as lease:
            Space([self], None).admit(lease, {package.sha256}, lambda: [self.need([package])], Progress().say)
            folder = self.fetch(package, address, lease, on_bytes)
            lease.claim({package.sha256})
            yield folder

    def _is_intact(self, package: CondaPackage) -> bool:
        return _recorded_size(self.path(package)) == _measured_size(self.path(package))

    def _keep(self, package: CondaPackage, downloaded: Path) -> None:
        scratch = downloaded.with_suffix(".unpacking")
        _remove(scratch)  # left by an attempt that failed
        scratch.mkdir(parents=True)
        archive, folder = downloaded.replace(scratch / package.file), scratch / "files"
        unpack(archive, folder)
        archive.unlink()
        listed = [*read_unpacked(folder, package.file).files, _SIZE_FILE]
        _require_no_escaping_links(folder, listed, package.file)
        (folder / _SIZE_FILE).unlink(missing_ok=True)
        (folder / _SIZE_FILE).write_text(str(_measured_size(folder)))
        _remove(self.path(package))
        folder.rename(self.path(package))


def _require_no_escaping_links(folder: Path, paths: Sequence[str], file: str) -> None:
    """Raise MachineError if one of a package's paths goes through a symbolic link that leaves the package's folder."""
    root = folder.resolve()
    for parent in {Path(path).parent for path in paths}:
        if not (root / parent).resolve().is_relative_to(root):
            raise unreadable(file, f"its folder {parent.as_posix()!r} is a link to a place outside the package")


def _recorded_size(folder: Path) -> int | None:
    with contextlib.suppress(OSError, ValueError):
        return int((folder / _SIZE_FILE).read_text())
    return None


def _measured_size(folder: Path) -> int:
    return sum(file_sizes([folder]).values()) - sum(file_sizes([folder / _SIZE_FILE]).values())


def _remove(folder: Path) -> None:
    (folder / _SIZE_FILE).unlink(missing_ok=True)
    shutil.rmtree(without_length_limit(folder), ignore_errors=True)
