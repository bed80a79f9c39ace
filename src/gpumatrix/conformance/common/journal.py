"""An append-only file of JSON lines, in which a child process records its progress before a step that may kill it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Iterable


class Journal:
    """Appends JSON lines to a progress file. The file stays open, so a process out of descriptors can still write."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._file = self.path.open("a", encoding="utf-8")

    def write(self, **entry: Any) -> None:
        self._file.write(json.dumps(entry) + "\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def read_journal(path: Path, start: int = 0) -> list[dict[str, Any]]:
    """Return a progress file's entries from number `start` on, ignoring a last line that is still being written."""
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n")[start:-1]]


def latest_values(entries: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Merge journal entries into one dictionary that has the latest value of each key."""
    return {key: value for entry in entries for key, value in entry.items()}
