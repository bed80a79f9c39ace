"""A copy of a project's files as they were when a run began, so that every row tests the same code."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpumatrix.digests import digest_of
from gpumatrix.errors import InputError
from gpumatrix.model.row import Matrix, Project
from gpumatrix.system.cache import cache_root
from gpumatrix.system.files import file_sha256
from gpumatrix.system.sizes import format_size

_LARGEST = 200 * 10**6
_NEVER_COPIED = {"__pycache__", "gpumatrix-results", "gpumatrix-site", "node_modules"}


@dataclass(frozen=True)
class Snapshot:
    project: Project
    folder: Path  # holds `source`, and the script that installs and tests it
    digest: str


@contextmanager
def snapshot_of(matrix: Matrix, out: Path | None = None) -> Iterator[Snapshot | None]:
    if not (project := matrix.project):
        yield None
        return
    ours = [matrix.file.parent / name for name in ("environments", "dockerfiles")] + [
        cache_root(),
        *filter(None, [out]),
    ]
    files = _files(project.path, {path.resolve() for path in ours} - {project.path})
    if (size := sum(file.stat().st_size for file in files)) > _LARGEST:
        raise InputError(
            f"holds {format_size(size)}, and {format_size(_LARGEST)} at most is copied into a row",
            f"Have git ignore large files, such as {max(files, key=lambda file: file.stat().st_size)}.",
            where=str(project.path),
        )
    with tempfile.TemporaryDirectory(prefix="gpumatrix-project-") as name:
        folder = Path(name, "project")
        (folder / "source").mkdir(parents=True)
        hashes = {}
        for file in files:
            relative = file.relative_to(project.path)
            (folder / "source" / relative).parent.mkdir(parents=True, exist_ok=True)
            hashes[str(relative)] = file_sha256(Path(shutil.copy(file, folder / "source" / relative)))
        script = Path(shutil.copy(Path(__file__).with_name("in_row.py"), folder))
        yield Snapshot(project, folder, digest_of(hashes, file_sha256(script), project.command, project.timeout))


def _files(root: Path, ours: Collection[Path]) -> list[Path]:
    def is_wanted(file: Path) -> bool:
        is_ours = _NEVER_COPIED.intersection(file.relative_to(root).parts) or any(map(file.is_relative_to, ours))
        return not is_ours and file.is_file()

    return sorted(filter(is_wanted, _known_to_git(root) or _walked(root)))


def _known_to_git(root: Path) -> list[Path]:
    """Tracked or not, but not ignored."""
    if not shutil.which("git"):
        return []
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(command, cwd=root, capture_output=True, check=False).stdout
    paths = [root / os.fsdecode(name) for name in dict.fromkeys(listed.split(b"\0")) if name]
    # git lists a submodule as one entry.
    return [file for path in paths for file in (_walked(path) if path.is_dir() else [path])]


def _walked(root: Path) -> list[Path]:
    files = []
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name[0] != "." and not Path(folder, name, "pyvenv.cfg").exists()]
        files += [Path(folder, name) for name in names if name != ".env"]
    return files
