"""Defines a matrix row's lock file, which names the row's exact packages by file name and hash, never by URL."""

from collections.abc import Callable
from datetime import date
from functools import cached_property
from operator import not_
from pathlib import Path
from typing import Final

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gpumatrix.digests import digest_of
from gpumatrix.model.conda import CondaPackage
from gpumatrix.model.finding import Finding
from gpumatrix.model.platforms import LINUX, ROW_GLIBC
from gpumatrix.model.result import Architecture, BuildSwitches, Locked, StoredBuild, ToolVersions, VariableName

LOCK_FORMAT: Final = 1


class Wheel(BaseModel):
    """One wheel's entry in a lock file."""

    model_config = ConfigDict(frozen=True)

    # These values end up in file names and in requirements.txt, so they are restricted.
    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]*$")
    version: str = Field(pattern=r"^[0-9][0-9a-z.+!]*$")
    file: str = Field(pattern=r"^[\w.+!-]+\.(whl|tar\.gz|tar\.bz2|zip)$")  # an sdist is repacked, or else built
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    size: int = Field(ge=0)

    @property
    def requirement(self) -> str:
        """Return the line of a requirements.txt that installs exactly this file."""
        return f"{self.name}=={self.version} --hash=sha256:{self.sha256}"


class LockedBuild(BaseModel):
    """How one of a lock file's source distributions is built."""

    model_config = ConfigDict(frozen=True)

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]*$")
    has_cuda: bool = False  # if so, the wheel depends on the GPU architectures that it is built for
    # The variables that make its script compile, and not skip CUDA or download a wheel.
    env: BuildSwitches = {}
    architecture_variable: VariableName | None = None  # if its script has its own
    architecture_choices: tuple[Architecture, ...] = Field(default=(), exclude_if=not_)  # if it ignores all others
    # The build sees the row's other wheels and these, which replace any of the same name.
    requires: tuple[Wheel, ...] = ()

    def summary(self) -> StoredBuild:
        lines = tuple(wheel.requirement for wheel in self.requires)
        return StoredBuild(
            has_cuda=self.has_cuda,
            env=self.env,
            architecture_variable=self.architecture_variable,
            architecture_choices=self.architecture_choices,
            requirements=lines,
        )


Package = CondaPackage | Wheel
WheelPath = Callable[[Wheel], Path]  # waits until the wheel is on this machine


class Lock(BaseModel):
    """The contents of a matrix row's lock.json: the packages to install, or the conflict that prevents it."""

    model_config = ConfigDict(frozen=True)

    format_version: int = LOCK_FORMAT
    row: dict[str, str | list[str]]
    platform: str = LINUX.for_uv(ROW_GLIBC)
    as_of: date
    is_backdated: bool | None = None  # for a conflict: `as_of` was asked for, so later releases may not end it
    torch_build: str | None = Field(default=None, pattern=r"^(cpu|cu\d+)$")  # set if not from the default index
    conflict: Finding | None = None
    project_conflict: str | None = None  # why the project's requirements were left out
    # Set with either kind of conflict: whether the index lacked something, so that a new release could end it.
    is_release_missing: bool | None = None
    needless_package: str | None = None  # has no wheel and causes `conflict`, but only an extra asks for it
    wheels: tuple[Wheel, ...] = ()
    conda: tuple[CondaPackage, ...] = Field(default=(), exclude_if=not_)  # installed first, with Python among them
    # The Python distributions that those conda packages install, with their versions.
    conda_provides: dict[str, str] = Field(default={}, exclude_if=not_)
    tools: ToolVersions = Field(default={}, exclude_if=not_)  # the compilers that gpumatrix added to `conda`
    # Those that the row's nvcc and torch both accept, if it compiles CUDA code.
    architectures: tuple[Architecture, ...] = Field(default=(), exclude_if=not_)
    builds: tuple[LockedBuild, ...] = Field(default=(), exclude_if=not_)  # for those of `wheels` that must be built

    @model_validator(mode="after")
    def _builds_have_sources(self) -> "Lock":
        if unlisted := {build.name for build in self.builds} - {wheel.name for wheel in self.wheels}:
            raise ValueError(f"`builds` names {min(unlisted)}, which is not among the `wheels`")
        return self

    @property
    def sources(self) -> dict[Wheel, LockedBuild]:
        """Return the source distributions that must be built, each with its build."""
        builds = {build.name: build for build in self.builds}
        return {wheel: builds[wheel.name] for wheel in self.wheels if wheel.name in builds}

    @property
    def ready_wheels(self) -> tuple[Wheel, ...]:
        """Return the wheels that can be read and installed without a build."""
        sources = self.sources
        return tuple(wheel for wheel in self.wheels if wheel not in sources)

    def for_building(self, build: LockedBuild) -> "Lock":
        """Return the lock of the environment in which one of this lock's source distributions is built."""
        wheels = {wheel.name: wheel for wheel in (*self.ready_wheels, *build.requires)}
        needed = [other for wheel, other in self.sources.items() if wheel in build.requires and other != build]
        changes = {"wheels": tuple(wheels[name] for name in sorted(wheels)), "builds": tuple(needed)}
        return Lock(**{**{name: getattr(self, name) for name in Lock.model_fields}, **changes})

    @property
    def packages(self) -> tuple[Package, ...]:
        return (*self.conda, *self.wheels)

    @property
    def distributions(self) -> dict[str, str]:
        """Return the version of every Python distribution that the lock installs, from a wheel or from conda."""
        return {**self.conda_provides, **{wheel.name: wheel.version for wheel in self.wheels}}

    @cached_property
    def digest(self) -> str:
        """Return a hash of what the lock file installs. Lock files with the same packages have the same hash."""
        content = self.row if self.conflict else sorted(package.sha256 for package in self.packages)
        builds = [(build.name, sorted(wheel.sha256 for wheel in build.requires)) for build in self.builds]
        return f"sha256:{digest_of(self.row.get('python'), self.platform, content, *builds)}"

    def requirements(self) -> str:
        """Return the locked wheels as the text of a requirements.txt."""
        lines = [f"# Made by `gpumatrix lock` from lock.json, as of {self.as_of}. Install with --no-deps."]
        if self.conda:
            lines.append("# These go on top of the conda packages that lock.json lists.")
        if self.builds:
            names = ", ".join(build.name for build in self.builds)
            lines.append(f"# Install these last, with --no-build-isolation, as they are built from source: {names}.")
        return "\n".join([*lines, *self.summary().requirements]) + "\n"

    def summary(self) -> Locked:
        """Return the lock file's date, PyTorch build and pinned requirements, for storing in a result."""
        return Locked(
            as_of=self.as_of,
            torch_build=self.torch_build,
            requirements=tuple(wheel.requirement for wheel in self.wheels),
            conda=self.conda,
            has_sdists=any(not wheel.file.endswith(".whl") for wheel in self.wheels),
            tools=self.tools,
            architectures=self.architectures,
            builds={build.name: build.summary() for build in self.builds},
        )
