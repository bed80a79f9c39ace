"""Tracks where the files in an image come from, so that a command's path leads to a file of the project."""

import os
import posixpath
from dataclasses import dataclass, replace
from pathlib import Path

from gpumatrix.dependencies.dockerfile.text import UNKNOWN_TEXT, Text
from gpumatrix.dependencies.manifest import Manifest, Place
from gpumatrix.dependencies.texts import Texts
from gpumatrix.model.source_build import BuildSettings


@dataclass(frozen=True)
class Download:
    """A file or a repository that the build fetches."""

    address: str


@dataclass(frozen=True)
class BuiltWheels:
    """A folder that `pip wheel` or `pip download` filled with the wheels for these requirements."""

    manifest: Manifest
    builds: BuildSettings | None = None  # how `pip wheel` built those that had no wheel
    instruction: Place | None = None  # the RUN that holds that command


# A file or folder of the build context, text that a command wrote, or one of the above.
Content = Path | Text | Download | BuiltWheels


def is_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def is_inside(file: Path, folder: Path) -> bool:
    """Return whether a file exists and is in a folder once its symbolic links are followed."""
    # Unlike Path's methods, these functions never raise OSError.
    return os.path.exists(file) and Path(os.path.realpath(file)).is_relative_to(os.path.realpath(folder))  # noqa: PTH110


def moved(path: str, old: str, new: str) -> str:
    """Return where `path` ends up when the folder `old` is copied to `new`."""
    return posixpath.normpath(posixpath.join(new, path.removeprefix(old).lstrip("/")))


@dataclass(frozen=True)
class ContainerFiles:
    """The files and folders that a stage has copied, written or downloaded, by absolute path and oldest first."""

    added: tuple[tuple[str, Content], ...] = ()

    def with_file(self, path: str, content: Content) -> "ContainerFiles":
        return replace(self, added=(*self.added, (path, content)))

    def with_copy(self, other: "ContainerFiles", source: str, destination: str) -> "ContainerFiles":
        """Add what `other` has at or under the path `source`."""
        below = [(moved(path, source, destination), found) for path, found in other.added if is_under(path, source)]
        above = ContainerFiles(tuple(pair for pair in other.added if not is_under(pair[0], source))).at(source)
        return replace(self, added=(*self.added, *([(destination, above)] if above else []), *below))

    def at(self, path: str) -> Content | None:
        """Return what is at a path, or None if that is not known. A path inside a download gives the download."""
        for folder, content in reversed(self.added):
            if not is_under(path, folder):
                continue
            if not isinstance(content, Path):
                if path == folder or not isinstance(content, Text):
                    return content
            elif is_inside(file := content / path.removeprefix(folder).lstrip("/"), content):
                return file
        return None

    def text_at(self, path: str, texts: Texts) -> Text:
        content = self.at(path) if Text.plain(path).is_known else None
        if isinstance(content, Path) and content.is_file():
            return Text.of_file(content, texts.of(content))
        return content if isinstance(content, Text) else UNKNOWN_TEXT
