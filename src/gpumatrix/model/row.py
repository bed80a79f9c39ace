"""One combination to test, and a file's worth of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.version import Version

from gpumatrix.errors import InputError, suggest

AXES = ("python", "cuda", "cudnn", "torch", "tensorflow")
FRAMEWORKS = ("torch", "tensorflow")
DEFAULT_PYTHON = "3.11"
SITE_PACKAGES = "{site-packages}"


@dataclass(frozen=True, slots=True)
class Row:
    name: str
    python: str = DEFAULT_PYTHON
    cuda: str | None = None
    cudnn: str | None = None
    torch: str | None = None
    tensorflow: str | None = None
    torch_build: str | None = None  # `cu126` or `cpu`, from a version such as `2.8.0+cu126`
    packages: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    base_image: str | None = None
    tags: tuple[str, ...] = ()
    expect: tuple[str, ...] = ()
    project_packages: tuple[str, ...] = ()
    # Where the row (under "") and each of its keys stand in the file.
    places: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def frameworks(self) -> dict[str, str]:
        return {name: version for name in FRAMEWORKS if (version := getattr(self, name))}

    @property
    def versions(self) -> dict[str, str | None]:
        return {axis: getattr(self, axis) for axis in AXES}

    @property
    def resolver_input(self) -> dict[str, str | list[str]]:
        """All that decides the lock. Unset keys are left out, so that a new key changes no stored lock."""
        given = {
            **self.versions,
            "torch_build": self.torch_build,
            "packages": sorted(self.packages),
            "overrides": sorted(self.overrides),
            "project": list(self.project_packages),
        }
        return {key: value for key, value in given.items() if value}

    def where(self, key: str = "") -> str | None:
        return self.places.get(key) or self.places.get("")

    def environment(self, site_packages: str) -> dict[str, str]:
        return {name: value.replace(SITE_PACKAGES, site_packages) for name, value in self.env}


@dataclass(frozen=True)
class Indexes:
    default: str | None = None
    torch: str | None = None


@dataclass(frozen=True)
class Project:
    path: Path
    is_package: bool
    command: str
    timeout: int
    python: str  # its requires-python
    packages: tuple[str, ...]  # all that it needs in order to be built and tested, but for the frameworks
    frameworks: tuple[str, ...]


@dataclass(frozen=True)
class Matrix:
    file: Path
    rows: tuple[Row, ...]
    indexes: Indexes = Indexes()
    project: Project | None = None

    def select(self, patterns: Sequence[str] = (), tags: Sequence[str] = ()) -> tuple[Row, ...]:
        """The rows that match any of the patterns and have any of the tags."""
        rows = self.rows
        if patterns:
            names = [row.name for row in rows]
            chosen: set[str] = set()
            for pattern in patterns:
                matching = [name for name in names if fnmatchcase(name, pattern)]
                if not matching:
                    raise self._nothing_matches(f"no row is named {pattern!r}", pattern, names)
                chosen.update(matching)
            rows = tuple(row for row in rows if row.name in chosen)
        known_tags = sorted({tag for row in rows for tag in row.tags})
        for tag in tags:
            if tag not in known_tags:
                raise self._nothing_matches(f"no chosen row has the tag {tag!r}", tag, known_tags)
        return tuple(row for row in rows if not tags or set(tags) & set(row.tags))

    def _nothing_matches(self, cause: str, word: str, known: Sequence[str]) -> InputError:
        return InputError(cause, suggest(word, known, "`gpumatrix plan` lists the rows."), where=str(self.file))


def requirement_for(package: str, version: str) -> str:
    """A framework's three-part version is exact. Anything shorter, and NVIDIA's versions, are prefixes."""
    parsed = Version(version)
    is_exact = version != parsed.base_version or (package in ("torch", "tensorflow") and len(parsed.release) > 2)
    return f"{package}=={version}" if is_exact else f"{package}=={version}.*"
