"""A package that would be installed, and where it comes from."""

from dataclasses import dataclass, field, replace
from datetime import date
from enum import Enum


class Origin(str, Enum):
    """Where a package or a requirement comes from. Every value but WHEEL says why gpumatrix has no wheel to inspect."""

    WHEEL = "wheel"
    SDIST = "sdist"
    REPOSITORY = "repository"
    URL = "url"
    LOCAL_FOLDER = "local-folder"
    CONDA = "conda"
    VARIANT_WHEELS = "variant-wheels"
    UNAVAILABLE_INDEX = "unavailable-index"
    PRIVATE_INDEX = "private-index"
    AMBIGUOUS_LOCK = "ambiguous-lock"
    # The rest describe a line of a dependency file that affects packages which it does not name.
    NO_BINARY = "no-binary"
    COMPUTED_REQUIREMENTS = "computed-requirements"
    COMPUTED_EXTRAS = "computed-extras"
    UNSUPPORTED_TOOL = "unsupported-tool"
    REMOTE_FILE = "remote-file"
    MISSING_FILE = "missing-file"

    @property
    def description(self) -> str:
        """Return an explanation of this origin, for a message to print after the name of the package or file."""
        return _DESCRIPTIONS[self]

    @property
    def is_outside(self) -> bool:
        """Return whether gpumatrix cannot inspect the package. It can inspect index wheels and local projects."""
        return self not in (Origin.WHEEL, Origin.LOCAL_FOLDER)


_COMPUTED = "the project's build script computes these requirements, and gpumatrix does not run that script"
_DESCRIPTIONS = {
    Origin.WHEEL: "the package is a wheel from a package index",
    Origin.SDIST: "the package is a source distribution, which has no wheel until it is built",
    Origin.REPOSITORY: "the package comes from a repository, and has no wheel until it is built",
    Origin.URL: "the package comes from a file or an address that could not be read",
    Origin.LOCAL_FOLDER: "the package is a local project, so only its requirements are installed",
    Origin.CONDA: "a row installs only the conda packages under its own `conda` key",
    Origin.VARIANT_WHEELS: "the package has variant wheels, and the installer picks one to suit the machine",
    Origin.UNAVAILABLE_INDEX: "the package's index did not answer",
    Origin.PRIVATE_INDEX: "the package comes from an index that only the project names; list it under `packages`",
    Origin.AMBIGUOUS_LOCK: "the lock file has several matching releases of the package, and Poetry may install any",
    Origin.NO_BINARY: "gpumatrix inspected wheels, but this option builds from source, so none is used",
    Origin.COMPUTED_REQUIREMENTS: _COMPUTED,
    Origin.COMPUTED_EXTRAS: _COMPUTED,
    Origin.UNSUPPORTED_TOOL: "gpumatrix does not read this packaging tool's settings or lock files",
    Origin.REMOTE_FILE: "the requirements file is at a remote address, and was not fetched",
    Origin.MISSING_FILE: "there is no such file",
}


@dataclass(frozen=True)
class Distribution:
    """One release of a package from any source, with the file that would be installed if that is known."""

    name: str
    version: str
    file: str | None = None  # the file name of the wheel for the target Python; empty if only the index knows it
    sha256: str | None = None
    size: int | None = None
    address: str | None = None  # the URL of `file`
    index: str | None = None
    origin: Origin = Origin.WHEEL
    sdist: str | None = None  # the URL of the source distribution
    sdist_sha256: str | None = None
    marker: str = ""  # the environments in which it is installed
    has_variants: bool = False
    released: date | None = field(default=None, compare=False)  # the day of its first upload, if the index says

    @property
    def outside(self) -> bool:
        return self.origin.is_outside

    @property
    def is_local(self) -> bool:
        return self.origin is Origin.LOCAL_FOLDER

    @property
    def is_sdist(self) -> bool:
        return self.origin is Origin.SDIST

    @property
    def from_source(self) -> "Distribution":
        """Return a copy of this release marked as a source distribution, for options such as `--no-binary`."""
        return replace(self, file=None, sha256=None, size=None, address=None, origin=Origin.SDIST)
