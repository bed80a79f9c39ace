"""Defines a matrix of version combinations to test, and its rows. Each row is one combination."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from gpumatrix.errors import InputError, suggest
from gpumatrix.model.platforms import LINUX, ROW_GLIBC, Platform, Python

if TYPE_CHECKING:
    from gpumatrix.model.result import StoredBuild

# With the frameworks, these are the versions that a row can name.
BASE_AXES = ("python", "cuda", "cudnn")
# The compilers that a row can name. Tables show them only where a row has one.
TOOL_AXES = ("nvcc", "gcc")
DEFAULT_MATRIX = Path("matrix.yaml")
DEFAULT_PYTHON = "3.11"
SITE_PACKAGES = "{site-packages}"
CONDA_PREFIX = "{conda-prefix}"
# An override with this marker, which is never true, takes a package out.
NEVER = "sys_platform == 'never'"


@dataclass(frozen=True)
class AsLocked:
    """The packages of a matrix row that installs the user's project at its own versions, adding no CUDA packages."""

    requirements: tuple[str, ...]
    overrides: tuple[str, ...] = ()
    is_whole: bool = False  # `requirements` are a lock's pins, so their dependencies are not resolved
    gaps: tuple[str, ...] = ()  # the locked packages that a row cannot install, each with the reason


@dataclass(frozen=True, slots=True)
class Row:
    """One combination of versions from a matrix file. A version may be a prefix such as 2.8, which locking resolves."""

    name: str
    python: str = DEFAULT_PYTHON
    cuda: str | None = None
    cudnn: str | None = None
    frameworks: Mapping[str, str] = field(default_factory=dict)  # versions by name, in the registry's order
    torch_build: str | None = None  # `cu126` or `cpu`, from a version such as `2.8.0+cu126`
    packages: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()  # match specs
    conda_frameworks: tuple[str, ...] = ()  # those from conda; one whose version is left open is not in `frameworks`
    overrides: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    base_image: str | None = None
    tags: tuple[str, ...] = ()
    expect: tuple[str, ...] = ()
    project_packages: tuple[str, ...] = ()
    project_constraints: tuple[str, ...] = ()
    as_locked: AsLocked | None = None
    platform: Platform = LINUX
    nvcc: str | None = None
    gcc: str | None = None
    project_build: "StoredBuild | None" = None  # if installing the user's project compiles code
    glibc: int = ROW_GLIBC  # the newest glibc 2.x that a wheel may need; only `recommend --with` raises it
    # The file and line of each of the row's keys, and of the row itself under "".
    places: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    def __hash__(self) -> int:
        return hash((self.name, frozenset(self.versions.items())))

    @property
    def versions(self) -> dict[str, str]:
        """Return the versions that the matrix row sets, such as `{"python": "3.11", "torch": "2.8"}`."""
        base = {axis: version for axis in BASE_AXES if (version := getattr(self, axis))}
        return {**base, **self.frameworks, **self.tools}

    @property
    def tools(self) -> dict[str, str]:
        """Return the versions of the compilers that the row names."""
        return {axis: version for axis in TOOL_AXES if (version := getattr(self, axis))}

    @property
    def framework_names(self) -> tuple[str, ...]:
        """Return every framework that the row installs, including any that conda chooses the version of."""
        return tuple(dict.fromkeys([*self.frameworks, *self.conda_frameworks]))

    @property
    def interpreter(self) -> Python:
        return Python(self.python, self.platform)

    def with_versions(self, versions: Mapping[str, str]) -> "Row":
        """Return a copy of the row with some of its versions replaced."""
        every = {**self.versions, **versions}
        frameworks = {name: version for name, version in every.items() if name not in (*BASE_AXES, *TOOL_AXES)}
        return replace(
            self,
            python=every["python"],
            cuda=every.get("cuda"),
            cudnn=every.get("cudnn"),
            frameworks=frameworks,
            nvcc=every.get("nvcc"),
            gcc=every.get("gcc"),
        )

    @property
    def resolver_input(self) -> dict[str, str | list[str]]:
        """Return every setting of the matrix row that affects dependency resolution, and so its lock file.

        Unset settings are omitted, so that old lock files stay valid when gpumatrix gains a new setting.
        """
        given = {
            **self.versions,
            "platform": str(self.platform) if self.platform != LINUX else None,
            "glibc": f"2.{self.glibc}" if self.glibc != ROW_GLIBC else None,
            "torch_build": self.torch_build,
            "packages": sorted(self.packages),
            "conda": sorted(self.conda),
            "overrides": sorted(self.overrides),
            "project": list(self.project_packages),
            "project_constraints": list(self.project_constraints),
            "project_builds": "cuda" if self.project_has_cuda else None,  # a base image has what other builds need
            "as_locked": list(self.as_locked.requirements) if self.as_locked else None,
            "project_overrides": list(self.as_locked.overrides) if self.as_locked else None,
        }
        return {key: value for key, value in given.items() if value}

    @property
    def project_has_cuda(self) -> bool:
        return bool(self.project_build and self.project_build.has_cuda)

    @property
    def may_build(self) -> bool:
        """Return whether the row may hold packages that are built from source. A framework's own needs never are."""
        return (
            bool(self.packages or self.overrides or self.project_packages or self.as_locked)
            and not self.platform.is_windows
        )

    @property
    def without_project(self) -> "Row":
        return replace(self, project_packages=(), project_constraints=(), as_locked=None, project_build=None)

    def where(self, key: str = "") -> str | None:
        """Return the file and line at which this matrix row sets `key`, or else at which the row starts."""
        return self.places.get(key) or self.places.get("")

    def environment(self, site_packages: str) -> dict[str, str]:
        """Return the row's environment variables, with the path of site-packages filled in."""
        return with_folders(dict(self.env), site_packages)


def with_folders(variables: Mapping[str, str], site_packages: str) -> dict[str, str]:
    """Replace the placeholders in these variables with the path of site-packages, and of the environment around it."""
    prefix = re.sub(r"[/\\](lib/python[\d.]+|Lib)[/\\]site-packages$", "", site_packages)
    return {
        name: value.replace(SITE_PACKAGES, site_packages).replace(CONDA_PREFIX, prefix)
        for name, value in variables.items()
    }


@dataclass(frozen=True)
class Indexes:
    """The package indexes that a matrix file names."""

    default: str | None = None
    torch: str | None = None


@dataclass(frozen=True)
class Project:
    """The user's own project, which gpumatrix installs and tests in the environment of each matrix row."""

    path: Path
    is_package: bool
    command: str
    timeout: int
    python: str  # its requires-python
    packages: tuple[str, ...]  # its build and test requirements, except the frameworks
    frameworks: tuple[str, ...]
    gaps: tuple[str, ...] = ()  # the requirements that a row cannot install, each with the reason
    left_out: tuple[str, ...] = ()  # the names of those requirements
    computed: str | None = None  # describes requirements that are known only once the project is built


@dataclass(frozen=True)
class Matrix:
    """The rows and settings of a matrix file."""

    file: Path
    rows: tuple[Row, ...]
    indexes: Indexes = Indexes()
    project: Project | None = None

    def select(self, patterns: Sequence[str] = (), tags: Sequence[str] = ()) -> tuple[Row, ...]:
        """Return the matrix rows whose name matches any of the glob patterns and that have any of the tags."""
        rows = self.rows
        if patterns:
            names = [row.name for row in rows]
            chosen: set[str] = set()
            for pattern in patterns:
                matching = [name for name in names if fnmatchcase(name, pattern)]
                # An option that chose a row's platform has added to the name that the file gives it.
                matching = matching or [row.name for row in rows if row.name == pattern + row.platform.name_suffix]
                if not matching:
                    raise self._nothing_matches(f"no row is named {pattern!r}", pattern, names)
                chosen.update(matching)
            rows = tuple(row for row in rows if row.name in chosen)
        known_tags = sorted({tag for row in rows for tag in row.tags})
        for tag in tags:
            if tag not in known_tags:
                raise self._nothing_matches(f"no selected row has the tag {tag!r}", tag, known_tags)
        return tuple(row for row in rows if not tags or set(tags) & set(row.tags))

    def _nothing_matches(self, cause: str, word: str, known: Sequence[str]) -> InputError:
        return InputError(cause, suggest(word, known, "`gpumatrix plan` lists the rows."), where=str(self.file))
