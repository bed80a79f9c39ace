"""Defines the classes that hold what a dependency file declares, whatever the file's format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpumatrix.model.distribution import Origin
from gpumatrix.model.row import CONDA_PREFIX, SITE_PACKAGES
from gpumatrix.model.source_build import BuildSettings

Tool = Literal["pip", "uv", "poetry", "conda", "pixi"]
Installer = Literal["pip", "uv pip", "uv sync", "poetry"]
Role = Literal["requirement", "constraint", "override"]
IndexKind = Literal["default", "extra", "supplemental", "explicit", "links"]
Key = tuple[str | int, ...]


@dataclass(frozen=True)
class Place:
    """A position in a project's files: lines of a text file, or a key of a TOML file."""

    file: Path
    line: int = 0
    key: Key = ()
    last_line: int = 0  # for a requirement that continues over several lines


@dataclass(frozen=True)
class Entry:
    """One requirement, constraint or override in a dependency file."""

    written: str
    place: Place
    requirement: Requirement | None = None  # None if the file does not give the package's name
    role: Role = "requirement"
    index: str | None = None  # the name of the only index that it may come from
    origin: Origin = Origin.WHEEL
    folder: Path | None = None  # set for a local project
    archive: str = ""  # the address of the wheel or the source distribution that it names directly
    repository: str = ""  # its git address as pip writes it, with any revision and subdirectory
    has_substitute: bool = False  # setup.py computes it from requirements.txt, which was read instead
    ranges: tuple[str, ...] = ()  # Poetry's `||` alternatives; `requirement` has one range that covers them all
    hashes: frozenset[str] = frozenset()  # as in sha256:...

    @cached_property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name) if self.requirement else ""

    @property
    def pin(self) -> str | None:
        return pin_in(self.requirement.specifier) if self.requirement else None

    @property
    def is_from_index(self) -> bool:
        return self.origin is Origin.WHEEL

    @property
    def outside(self) -> bool:
        """Return whether the package comes from elsewhere than an index or a local project, such as from git."""
        return self.origin.is_outside


@dataclass(frozen=True)
class Index:
    """A package index, or a list of links, that the installer searches."""

    address: str
    kind: IndexKind
    place: Place
    name: str = ""
    setting: str = ""  # the user's variable or file that names it, if the project's files do not
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)  # uv's other keys for it

    @property
    def is_flat(self) -> bool:
        """Return whether the index is one list of files, as with --find-links, instead of a page for each package."""
        return self.kind == "links" or self.options.get("format") == "flat"


@dataclass(frozen=True)
class Refusal:
    """A reason why the installer would stop before it installs anything."""

    place: Place
    cause: str
    next_step: str


@dataclass(frozen=True)
class Source:
    """A setting that tells uv or Poetry where to get one package, and under which conditions."""

    index: str | None = None
    origin: Origin = Origin.WHEEL
    folder: Path | None = None
    marker: str | None = None
    only_for: str | None = None  # an extra or a group
    archive: str = ""
    repository: str = ""


@dataclass(frozen=True)
class CondaEntry:
    """One conda package that a file asks for. `match_specs.conda_entry` parses it."""

    written: str
    place: Place
    name: str
    version: str = ""  # in conda's syntax, such as `1.7.*` or `==1.7.0`
    build: str = ""  # a build string, or a pattern such as `cuda*`
    channel: str = ""  # the name or the URL of the only channel that it may come from
    is_source: bool = False  # pixi builds it from a folder or a repository
    is_constraint: bool = False  # it limits the package's version, but does not install the package

    @property
    def spec(self) -> str:
        """Return the match spec without its channel."""
        return " ".join([self.name, self.version or "*", self.build]).strip().removesuffix(" *")

    @property
    def full_spec(self) -> str:
        return f"{self.channel}::{self.spec}" if self.channel else self.spec


@dataclass(frozen=True)
class ChannelEntry:
    """A conda channel that a file names."""

    name: str  # or its URL
    place: Place


@dataclass
class CondaPart:
    """What a file has conda, mamba or pixi install. pip's requirements are installed afterwards, in the same prefix."""

    entries: list[CondaEntry] = field(default_factory=list)  # Python too, if the file names it
    channels: list[ChannelEntry] = field(default_factory=list)  # highest priority first
    adds_users_channels: bool = True  # False for `nodefaults` and `--override-channels`
    virtual_packages: dict[str, str] = field(default_factory=dict)  # such as `__cuda`; these override the machine's
    unexpanded: list[str] = field(default_factory=list)  # folders under `variables:` that refer to another variable
    wrong_platform: Refusal | None = None  # set if the file is only for other platforms


@dataclass(frozen=True)
class Preinstalled:
    """A Python distribution that is in the environment before pip runs. pip keeps it if it meets the requirements."""

    name: str  # normalised
    version: str
    requires: tuple[str, ...] = ()  # its Requires-Dist lines


@dataclass
class Manifest:
    """Everything that a dependency file declares, together with the files that it includes."""

    file: Path
    tool: Tool
    name: str | None = None
    python: str = ""  # a specifier
    entries: list[Entry] = field(default_factory=list)
    extras: dict[str, list[Entry]] = field(default_factory=dict)  # dependency groups too
    groups: set[str] = field(default_factory=set)  # the keys of `extras` that are dependency groups
    default_groups: Sequence[str] = ()
    conflicts: Sequence[frozenset[str]] = ()  # sets of extras and groups that exclude each other
    sources: dict[str, list[Source]] = field(default_factory=dict)
    indexes: list[Index] = field(default_factory=list)
    uv_settings: dict[str, Any] = field(default_factory=dict)  # other resolver settings, under uv's names
    build_requires: Sequence[str] = ()  # empty if the project is not built as a package
    end: Place | None = None  # the list to which a requirement is added
    is_complete: bool = False  # it is meant to be installed with --no-deps
    included: list[Path] = field(default_factory=list)
    switches: set[str] = field(default_factory=set)  # pip's options that take no value, such as --require-hashes
    refusals: list[Refusal] = field(default_factory=list)
    is_lock: bool = False  # the file is a lock, which was read without the file that it was made from
    conda: CondaPart | None = None
    environments: Sequence[str] = ()  # those that a pixi workspace has for this platform; the rest describes one
    installed: list[Preinstalled] = field(
        default_factory=list
    )  # by something other than the file, such as a base image
    variables: dict[str, str] = field(default_factory=dict)  # the environment variables that the file sets
    builds: BuildSettings = field(default_factory=BuildSettings)
    # `installers.with_installer` fills in the rest, along with the user's own settings.
    installer: Installer = "pip"
    is_installer_unsure: bool = False
    users_files: list[Path] = field(default_factory=list)  # constraint files from the user's settings; never edited
    unknown_settings: list[str] = field(default_factory=list)  # these may affect the resolver, and are not applied

    @property
    def requirements(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.role == "requirement"]

    @property
    def all_entries(self) -> list[Entry]:
        return [*self.entries, *(entry for entries in self.extras.values() for entry in entries)]


def extra_name(text: str) -> str:
    """Return the normalised name of an extra or a dependency group."""
    return canonicalize_name(text)


def table(value: Mapping[str, Any], *key: str) -> Mapping[str, Any]:
    """Return the nested TOML table under these keys, or an empty one."""
    for part in key:
        value = value.get(part, {})
    return value


def without_placeholders(value: str) -> str:
    """Remove gpumatrix's own placeholders from a variable that a file sets, since nothing would expand them."""
    return value.replace(SITE_PACKAGES, "site-packages").replace(CONDA_PREFIX, "conda-prefix")


def pin_in(limits: SpecifierSet) -> str | None:
    """Return the exact version that a specifier pins, if it pins one."""
    return next(
        (limit.version for limit in limits if limit.operator in ("==", "===") and "*" not in limit.version), None
    )
