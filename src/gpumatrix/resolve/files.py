"""The files that are kept beside a matrix file: `environments/` and `dockerfiles/`."""

from dataclasses import dataclass
from pathlib import Path

from gpumatrix.files import has_text, read_stored, write_atomically
from gpumatrix.install.dockerfile import render_dockerfile
from gpumatrix.matrix.row import Row
from gpumatrix.resolve.lock import LOCK_FORMAT, Lock


@dataclass(frozen=True)
class RowFiles:
    folder: Path
    row: Row

    @property
    def lock_file(self) -> Path:
        return self.folder / "environments" / self.row.name / "lock.json"

    def read_lock(self) -> Lock | None:
        if not self.lock_file.exists():
            return None
        remedy = f"Restore it from version control, or run `gpumatrix lock --upgrade --only {self.row.name}`."
        return read_stored(self.lock_file, Lock, newest_format=LOCK_FORMAT, remedy=remedy)

    def write_lock(self, lock: Lock) -> None:
        write_atomically(self.lock_file, lock.model_dump_json(indent=1, exclude_none=True) + "\n")

    def outdated(self, lock: Lock) -> dict[Path, str | None]:
        """The files made from the lock that differ from it, with the right text; None for one to remove."""
        wanted = {
            self.lock_file.with_name("requirements.txt"): None if lock.conflict else lock.requirements(),
            self.folder / "dockerfiles" / f"{self.row.name}.Dockerfile": (
                None if lock.conflict else render_dockerfile(self.row, lock)
            ),
        }
        return {path: text for path, text in wanted.items() if (not has_text(path, text) if text else path.exists())}

    def refresh(self, lock: Lock) -> None:
        for path, text in self.outdated(lock).items():
            if text:
                write_atomically(path, text)
            else:
                path.unlink(missing_ok=True)
