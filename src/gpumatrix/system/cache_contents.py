"""Identifies the entries that gpumatrix created in the cache folder, which may also hold the user's files.

Nearly every entry is named by a digest, which shows that gpumatrix wrote it. Eviction and `gpumatrix clean` remove only
what `own_entries` lists, so every new kind of cache entry needs a pattern in this module.
"""

import os
import re
import shutil
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpumatrix.digests import digest_of
from gpumatrix.system import limits
from gpumatrix.system.cache import (
    BUILT_WHEELS,
    BYTECODE,
    CONDA_PACKAGES,
    CONDA_REPODATA,
    IMAGE_MARKS,
    INDEX_METADATA,
    INTERPRETERS,
    LEASES,
    PRINTED,
    PYTEST_COPIES,
    RESULTS,
    WHEEL_FACTS,
    cache_root,
    mutex_file,
)
from gpumatrix.system.files import without_length_limit


class _Entry(NamedTuple):
    """How to recognise one kind of cache entry: a regex for each path component, and an optional extra test."""

    parts: tuple[str, ...]
    confirms: Callable[[Path], bool] = lambda path: True


def _hex(length: int) -> str:
    return f"[0-9a-f]{{{length}}}"


def _starts_with(pattern: bytes) -> Callable[[Path], bool]:
    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern, file.read(4096), re.DOTALL))

    return lambda path: path.is_file() and matches(path)


def _is_environment(folder: Path) -> bool:
    """Return whether gpumatrix built this venv: it has gpumatrix's file list, or a mutex file if the build stopped."""
    return (folder / "gpumatrix-files.json").is_file() or mutex_file(folder.name).exists()


def _is_named_by_its_text(file: Path) -> bool:
    is_small = file.is_file() and file.stat().st_size <= limits.TEXT_BYTES
    return is_small and digest_of(file.read_bytes().decode(errors="replace")).startswith(file.stem)


def _is_interpreter(folder: Path) -> bool:
    minor = re.findall(r"3\.\d+", folder.name)[0]
    is_whole = not folder.name.startswith("conda") or (folder / "conda-meta").is_dir()
    return is_whole and mutex_file(f"interpreter {minor}").exists()


_UV_FILES = (_Entry((r"\.gitignore",), _starts_with(rb"\*\Z")), _Entry((r"\.lock",), _starts_with(rb"\Z")))
_UV_BUCKETS = "archive|binaries|builds|environments|flat-index|git|interpreter|osv|python|sdists|simple|wheels"
_LAYOUT = {
    "wheels": [_Entry((rf"{_hex(64)}-.+\.(whl|tar\.gz|tar\.bz2|zip)",), Path.is_file)],
    BUILT_WHEELS: [_Entry((rf"{_hex(64)}-.+\.(whl|log)",), Path.is_file)],
    CONDA_PACKAGES: [_Entry((rf"{_hex(64)}-.+",), Path.is_dir)],
    CONDA_REPODATA: [_Entry((_hex(16),), Path.is_dir)],
    "venvs": [_Entry((_hex(24),), _is_environment)],
    "apptainer/rows": [_Entry((rf"{_hex(24)}\.(json|sqsh)",))],
    "apptainer/bases": [_Entry((rf"{_hex(24)}\.(json|sqsh|sif)",))],
    IMAGE_MARKS: [_Entry((_hex(16), "gpumatrix.*"))],
    LEASES: [_Entry((f"lease-{_hex(32)}",))],
    RESULTS: [_Entry((rf"{_hex(64)}\.json",), _starts_with(rb'\{"name":"[^"]*","python":'))],
    f"{BYTECODE}/packs": [_Entry((_hex(32),), Path.is_file)],  # written only by earlier releases
    INDEX_METADATA: [
        *_UV_FILES,
        _Entry((r"CACHEDIR\.TAG",), _starts_with(rb"Signature: \w+\s*\Z")),
        _Entry((rf"({_UV_BUCKETS})-v\d+|\.tmp\w{{6}}",), lambda path: path.with_name("CACHEDIR.TAG").exists()),
        _Entry((r"[a-z-]+", rf"({_hex(16)}|{_hex(64)})(\.\w+)?")),
    ],
    WHEEL_FACTS: [_Entry((r"[\w-]+", rf"{_hex(64)}(\.\w+)*"), Path.is_file)],
    PYTEST_COPIES: [_Entry((r"pytest-(for|everywhere)-3\.\d+",), lambda path: any(path.glob("pytest/_pytest")))],
    PRINTED: [_Entry((rf"{_hex(12)}\.\w+",), _is_named_by_its_text)],
    INTERPRETERS: [*_UV_FILES, _Entry((r"conda-3\.\d+|cpython-3\.\d+[\w.+]*-\w+-\w+-\w+",), _is_interpreter)],
}
# Data that is cheap to recreate, and that running rows do not claim.
DERIVED = (
    BYTECODE,
    f"{BYTECODE}/packs",
    CONDA_REPODATA,
    INDEX_METADATA,
    WHEEL_FACTS,
    PYTEST_COPIES,
    PRINTED,
    INTERPRETERS,
)
STORES = ("wheels", BUILT_WHEELS, CONDA_PACKAGES, "venvs", "apptainer/rows", "apptainer/bases")


def own_entries(*folders: str) -> list[Path]:
    """Return the files and folders that gpumatrix put in these folders of the cache."""
    found: list[Path] = []
    for folder in folders:
        if folder == BYTECODE:
            found += _compiled_files(cache_root() / folder)
        for entry in _LAYOUT.get(folder, ()):
            for path in _matching(cache_root() / folder, entry.parts):
                with suppress(OSError):  # it was just removed, or belongs to another user
                    if entry.confirms(path):
                        found.append(path)
    return found


def remove_entries(paths: Iterable[Path]) -> None:
    """Delete these files and folders from the cache, along with any parent folders that become empty."""
    parents = set()
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(without_length_limit(path), ignore_errors=True)
        else:
            with suppress(OSError):
                path.unlink()
        parents |= {cache_root() / folder for folder in path.relative_to(cache_root()).parents[:-1]}
    for folder in sorted(parents - {cache_root() / RESULTS}, reverse=True):  # a live run may be writing there
        with suppress(OSError):
            folder.rmdir()


def file_sizes(paths: Iterable[Path]) -> dict[tuple[int, int], int]:
    """Return the size of each file under these paths, keyed by device and inode so that hard links count once."""
    sizes = {}
    for path in paths:
        is_folder = path.is_dir() and not path.is_symlink()
        walked = os.walk(without_length_limit(path)) if is_folder else [(str(path.parent), [], [path.name])]
        for folder, _, names in walked:
            for name in names:
                with suppress(OSError):
                    state = os.lstat(f"{folder}{os.sep}{name}")
                    sizes[state.st_dev, state.st_ino] = state.st_size
    return sizes


def _matching(folder: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            if re.fullmatch(parts[0], path.name):
                yield from _matching(path, parts[1:]) if parts[1:] else [path]


def _compiled_files(prefix: Path) -> Iterator[Path]:
    """Yield the .pyc files that `gpumatrix doctor` cached under `prefix`, in a tree that mirrors the source paths."""
    for folder, _, names in os.walk(prefix):
        for file in (Path(folder, name) for name in names if name.endswith(".pyc")):
            source = os.fsencode(os.sep / file.relative_to(prefix).with_name(f"{file.name.partition('.')[0]}.py"))
            # Bytecode contains its source's path, preceded by a length of one or four bytes, or by a Windows drive.
            lengths = (struct.pack("<I", len(source)), bytes([len(source) % 256]), b":")
            with suppress(OSError):
                data = file.read_bytes() if file.is_file() else b""
                if any(length + source in data for length in lengths):
                    yield file
