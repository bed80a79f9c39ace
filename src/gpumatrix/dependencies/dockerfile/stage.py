"""Defines the state of an image at some point in its build: its Python environments, CUDA libraries and variables."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpumatrix.dependencies.dockerfile.container_files import ContainerFiles, is_under
from gpumatrix.dependencies.dockerfile.instructions import Instruction
from gpumatrix.dependencies.dockerfile.text import Text, Word
from gpumatrix.dependencies.manifest import Manifest, Place, Refusal
from gpumatrix.model.image import BaseImage, ImagePython
from gpumatrix.model.source_build import ABSENT, BuildSettings, Compilers
from gpumatrix.system import limits


@dataclass(frozen=True)
class PipInstall:
    """One `pip install` or `uv pip install`."""

    place: Place
    manifest: Manifest
    upgraded: frozenset[str] = frozenset()  # the packages whose installed release is not preferred
    replaces_all: bool = False  # no installed release is preferred, as with --force-reinstall
    removes_others: bool = False  # as `uv pip sync` does
    folder: str | None = None  # where --user puts the packages
    may_fail: bool = False  # the build goes on if it fails, as with `|| true`
    builds: BuildSettings = field(default_factory=BuildSettings)
    instruction: Place | None = None  # the RUN that holds it
    is_prebuilt: bool = False  # it installs what `pip wheel` built, and `builds` describes that command


@dataclass(frozen=True)
class CondaStep:
    place: Place
    manifest: Manifest
    builds: BuildSettings = field(default_factory=BuildSettings)
    instruction: Place | None = None  # the RUN that holds it


@dataclass(frozen=True)
class ProjectInstall:
    """A command that installs a whole project with its own settings and lock file, such as `uv sync`."""

    place: Place
    file: Path
    extras: tuple[str, ...] = ()
    removes_others: bool = False
    environment: str = ""  # one of a pixi workspace's
    builds: BuildSettings = field(default_factory=BuildSettings)  # besides those in the project's files
    instruction: Place | None = None  # the RUN that holds it


@dataclass(frozen=True)
class Uninstall:
    place: Place
    names: frozenset[str]
    by_conda: bool = False


Step = PipInstall | CondaStep | ProjectInstall | Uninstall


@dataclass(frozen=True)
class Environment:
    """A Python installation, a virtual environment or a conda environment, and the commands that changed it."""

    prefix: str
    python: str | None  # None if the Dockerfile does not tell
    place: Place  # the line that made it
    is_conda: bool = False
    is_virtual: bool = False
    has_python: bool = True  # False if conda's solver chooses its Python
    stage_place: Place | None = None  # the FROM line of the stage that first installed something in it
    copied_at: Place | None = None  # the COPY that brought it, if it needs a Python of the same version in this stage
    installed: ImagePython | None = None  # what it starts with, if it comes from an image
    image: BaseImage | None = None  # that image
    steps: tuple[Step, ...] = ()

    @property
    def executable(self) -> str:
        """Return the path of its Python, which identifies it. Several versions may share the prefix /usr."""
        has_own_prefix = self.is_conda or self.is_virtual or not self.python
        return f"{self.prefix}/bin/python" if has_own_prefix else f"{self.prefix}/bin/python{self.python}"


@dataclass(frozen=True)
class UnreadLine:
    """A command that gpumatrix could not follow, and that may change the GPU software in the image."""

    place: Place
    command: str
    reason: str
    next_step: str = ""


@dataclass
class Stage:
    """What one stage of a Dockerfile has built so far. Its fields are replaced, never changed, so a copy is cheap."""

    image: BaseImage
    reference: Word  # how FROM names that image
    place: Place
    end: Place  # its last instruction that can install something
    variables: Mapping[str, Text] = field(default_factory=dict)
    variable_places: Mapping[str, Place] = field(default_factory=dict)  # the last ENV of each
    workdir: str = "/"
    user: str = "root"
    shell: tuple[Word, ...] = ()  # empty for /bin/sh -c
    startup: Mapping[str, Instruction] = field(default_factory=dict)  # by ENTRYPOINT and CMD
    files: ContainerFiles = field(default_factory=ContainerFiles)
    links: Mapping[str, str] = field(default_factory=dict)  # symbolic links, and scripts such as pip, to a Python
    environments: Mapping[str, Environment] = field(default_factory=dict)  # by executable, the last changed last
    conda_root: str | None = None
    conda_channel: str = "defaults"  # where its conda looks if no channel is named
    settings: Mapping[str, tuple[Word, ...]] = field(default_factory=dict)  # from `pip config` and `conda config`
    libraries: Mapping[str, str] = field(default_factory=dict)  # the system's CUDA libraries: path -> version
    library_folders: tuple[str, ...] = ()  # those that the dynamic linker searches by default
    compat_cuda: str | None = None  # the CUDA version of NVIDIA's forward-compatibility driver, if that is installed
    compilers: Compilers = field(default_factory=Compilers)  # `has_python_h` is about the distribution's Python
    missing_files: int = 0  # the sources of COPY that the build context lacks
    unread: tuple[UnreadLine, ...] = ()
    refusals: tuple[Refusal, ...] = ()

    @classmethod
    def on(cls, image: BaseImage, reference: Word, place: Place) -> "Stage":
        """Return a stage that has only what its base image has."""
        variables = {name: Text.plain(value) for name, value in image.variables.items()}
        stage = cls(image, reference, place, place, variables, workdir=image.workdir, links=image.links)
        stage.conda_root, stage.conda_channel = image.conda_root, image.conda_channel
        stage.libraries, stage.library_folders = image.libraries, image.library_folders
        stage.compat_cuda, stage.compilers = image.compat_cuda, image.compilers
        for python in image.pythons:
            environment = Environment(python.prefix, python.version, place, python.is_conda, python.is_virtual)
            programs = [
                name for name in programs_of(python.version) if f"{python.prefix}/bin/{name}" not in stage.links
            ]
            stage.add_environment(replace(environment, image=image, installed=python), *programs)
        return stage

    @property
    def values(self) -> dict[str, str]:
        """Return the variables whose values are known."""
        return {name: text.value for name, text in self.variables.items() if text.is_known}

    @property
    def known_compilers(self) -> Compilers:
        """Return the compilers that a build would find. After a line that was not read, none is known to be absent."""
        compilers = self.compilers
        if any(other.prefix != "/usr" and not other.is_virtual for other in self.environments.values()):
            compilers = replace(compilers, has_python_h=None)
        if not self.unread:
            return compilers
        nvcc, gcc = (None if version == ABSENT else version for version in (compilers.nvcc, compilers.gcc))
        return Compilers(nvcc, gcc)

    def has_folder(self, path: str) -> bool:
        """Return whether a path is known to be a folder."""
        content = self.files.at(path)
        is_usual = path in ("/", "/tmp", "/opt", "/root", "/home", "/etc", "/usr/bin", "/usr/local/bin", "/workspace")
        return is_usual or is_under(self.workdir, path) or (isinstance(content, Path) and content.is_dir())

    def add_environment(self, environment: Environment, *programs: str) -> Environment:
        """Add or replace an environment, with links to its Python under these names in its `bin` folder."""
        key = environment.executable
        self.environments = {**{k: v for k, v in self.environments.items() if k != key}, key: environment}
        for name in programs:
            self.link(f"{environment.prefix}/bin/{name}", key)
        return environment

    def add_step(self, environment: Environment, step: Step) -> None:
        current = self.environments.get(environment.executable, environment)
        self.add_environment(
            replace(current, steps=(*current.steps, step), stage_place=current.stage_place or self.place)
        )

    def link(self, path: str, target: str) -> None:
        if path != target:
            self.links = {**self.links, path: target}

    def environment_at(self, path: str) -> Environment | None:
        """Return the environment that a program such as /usr/bin/pip3 belongs to."""
        for _ in range(limits.NESTING):
            if path not in self.links:
                break
            path = self.links[path]
        return self.environments.get(path)

    def which(self, program: str, search_path: str) -> str | None:
        """Return the path of a Python, pip or conda program that is on a search path."""
        paths = (posixpath.join(folder, program) for folder in search_path.split(":") if folder)
        return next((path for path in paths if self.environment_at(path)), None)

    def distribution_python(self, version: str | None = None) -> Environment:
        """Return the environment of a Python from the distribution's packages, which is added if it is absent."""
        new = Environment("/usr", version or self.image.distribution_python, self.place)
        if new.python == self.image.distribution_python and "/usr/bin/python3" not in self.links:
            self.link("/usr/bin/python3", new.executable)
        return self.environments.get(new.executable) or self.add_environment(new)


def programs_of(python: str | None) -> list[str]:
    """List the names under which an environment offers its Python and pip."""
    return [f"{name}{version}" for name in ("python", "pip") for version in ("", "3", python or "3")]
