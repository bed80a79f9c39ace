"""Locates the cache, where gpumatrix keeps wheels, environments and results between runs."""

import errno
import os
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from gpumatrix.digests import digest_of
from gpumatrix.errors import MachineError, machine_error

BUILT_WHEELS = "built-wheels"
BYTECODE = "bytecode"
INDEX_METADATA = "index-metadata"
CONDA_PACKAGES = "conda-packages"
CONDA_REPODATA = "conda-repodata"
WHEEL_FACTS = "wheel-facts"
PYTEST_COPIES = "pytest"
IMAGE_MARKS = "images"
INTERPRETERS = "interpreters"
LEASES = "leases"
RESULTS = "results"
PRINTED = "printed"  # files that suggested commands refer to


def cache_root() -> Path:
    named = os.environ.get("GPUMATRIX_CACHE")
    return Path(named).expanduser().absolute() if named else user_cache_path("gpumatrix", appauthor=False)


def require_writable_cache(folder: Path) -> None:
    """Raise MachineError if gpumatrix cannot write a file in this cache folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"test")
    except OSError as error:
        raise cache_error(folder, error) from error


def cache_file_in(error: OSError) -> Path | None:
    """Return the cache path that an OSError says is not writable, or None if the error is about something else."""
    is_refusal = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)
    file = Path(error.filename) if is_refusal and isinstance(error.filename, str) else None
    return file if file and file.is_relative_to(cache_root()) else None


def cache_error(path: Path, error: OSError) -> MachineError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return machine_error(error)
    return MachineError(
        f"the cache cannot be written: {path} ({error.strerror})", "Set GPUMATRIX_CACHE to a folder that you can write."
    )


def mutex_file(name: str) -> Path:
    """Return the path of the file that processes lock to get exclusive use of the named resource."""
    return cache_root() / "mutexes" / digest_of(name)[:32]
