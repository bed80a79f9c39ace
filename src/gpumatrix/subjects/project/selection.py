"""Chooses what `gpumatrix check` examines in a project: each dependency file, with each choice of extras."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from gpumatrix.dependencies.dockerfile.names import BuildOptions, dockerfiles_in, is_dockerfile
from gpumatrix.dependencies.files import KINDS, files_in, gpu_files_below, read_manifest, unread_files_in
from gpumatrix.dependencies.gpu_hints import names_gpu_software
from gpumatrix.dependencies.installers import Choice
from gpumatrix.dependencies.locks import is_lock
from gpumatrix.dependencies.manifest import Manifest, extra_name
from gpumatrix.dependencies.texts import Texts
from gpumatrix.dependencies.uv_tables import members_of
from gpumatrix.errors import InputError, suggest
from gpumatrix.model.distribution import Origin
from gpumatrix.model.platforms import LINUX, Platform
from gpumatrix.nvidia.machine import Machine

if TYPE_CHECKING:
    from gpumatrix.subjects.conda.requests import Target

# With more extras than this, only those that bring GPU software are checked by default.
_FEW_EXTRAS = 6


@dataclass(frozen=True)
class ProjectTarget:
    """One unit of work for `gpumatrix check`: a dependency file with a choice of extras, platform and Python."""

    file: Path
    extras: tuple[str, ...] = ()
    platform: Platform = LINUX
    python: str | None = None  # None for the project's own choice
    installer: Choice | None = None
    as_of: date | None = None  # later releases are ignored
    no_deps: bool = False
    no_build_isolation: bool = False
    machine: Machine = field(default_factory=Machine, compare=False)  # its driver decides which builds conda chooses
    environment: str = ""  # one of a pixi workspace's or an image's environments; empty for the default one
    build: BuildOptions = field(default_factory=BuildOptions)  # for a Dockerfile
    is_optional: bool = False  # one of several choices of extras that the user did not ask for
    is_secondary: bool = False  # it is checked only if it adds GPU software
    is_other_python: bool = False  # markers give it other requirements than the same subject on the usual Python
    unread_files: tuple[Path, ...] = ()  # files in the same folder whose format is not supported
    files_below: tuple[Path, ...] = ()  # files in subfolders that name GPU software, and are not checked

    def without_unread_files(self) -> "ProjectTarget":
        """Return a copy that lists no skipped files, so that only a project's first result warns about those files."""
        return replace(self, unread_files=(), files_below=())

    @property
    def for_conda(self) -> "Target":
        from gpumatrix.subjects.conda.requests import Target  # slow to import

        return Target(self.platform, self.machine, self.python, self.environment, self.as_of)

    @property
    def name(self) -> str:
        choice = self.environment or ",".join(self.extras)
        name = f"{self.file}[{choice}]" if choice else str(self.file)
        return f"{name} on Python {self.python}" if self.is_other_python else name


def find_targets(
    paths: Sequence[Path], extras: Sequence[str], texts: Texts, like: ProjectTarget
) -> list[ProjectTarget]:
    """List the dependency files in `paths` to check, once per choice of extras. `like` supplies other options."""
    files: dict[Path, ProjectTarget] = {}
    for path in paths:
        if not path.exists():
            raise InputError("this path does not exist", f"Name a project's folder, or its {KINDS}.", where=str(path))
        found = _in_folder(path, texts, like) if path.is_dir() else [replace(like, file=path)]
        files |= {subject.file: subject for subject in found}
    manifests = {
        file: read_manifest(file, texts, like.platform)
        for file, subject in files.items()
        if not (subject.is_secondary or is_dockerfile(file))
    }
    asked = [extra_name(name.strip()) for text in extras for name in text.split(",")]
    known = [name for manifest in manifests.values() for name in _choosable(manifest)]
    for name in asked if not any(map(_may_have_any_extra, manifests.values())) else ():
        if name not in known:
            advice = suggest(name, known, f"The project has {', '.join(known) or 'none'}.")
            raise InputError(f"the project has no extra, dependency group or environment {name!r}", advice)
    return [
        choice
        for file, subject in files.items()
        for choice in (_choices(subject, manifests[file], asked) if file in manifests else [subject])
    ]


def _choosable(manifest: Manifest) -> list[str]:
    return list(map(extra_name, manifest.environments) if manifest.conda else manifest.extras)


def _may_have_any_extra(manifest: Manifest) -> bool:
    if manifest.conda:
        return False
    return manifest.is_lock or any(entry.origin is Origin.COMPUTED_EXTRAS for entry in manifest.entries)


def _in_folder(folder: Path, texts: Texts, like: ProjectTarget) -> list[ProjectTarget]:
    usual, others = files_in(folder, texts, like.platform)
    named = [file for file in others if is_lock(file) or names_gpu_software(f"{file.name} {texts.of(file)}")]
    dockerfiles, in_images = dockerfiles_in(folder), set[Path]()
    if dockerfiles and (usual or others):
        from gpumatrix.dependencies.dockerfile.survey import choose_dockerfiles  # slow to import

        dockerfiles, in_images = choose_dockerfiles(dockerfiles, texts, like.build)
    usual, named, others = ([file for file in files if file not in in_images] for files in (usual, named, others))
    first, *rest = usual + named + dockerfiles or others or _no_file(folder)
    included = set(in_images)
    for file in (file for file in (first, *rest, *others) if not is_dockerfile(file)):
        with suppress(InputError):  # it is reported if the file is judged
            included |= set(read_manifest(file, texts, like.platform).included) - {file}
    secondary = [file for file in others if file not in (first, *rest, *included)]
    secondary += _other_members(folder / "pyproject.toml", texts)
    below = tuple(
        file for file in gpu_files_below(folder) if file not in (first, *rest, *included, *others, *secondary)
    )
    return [
        replace(like, file=first, unread_files=tuple(unread_files_in(folder)), files_below=below),
        *(replace(like, file=file) for file in rest),
        *(replace(like, file=file, is_secondary=True) for file in secondary),
    ]


def _other_members(root: Path, texts: Texts) -> list[Path]:
    if not (root.is_file() and (members := members_of(root, texts))):
        return []
    manifest = read_manifest(root, texts)
    required = {source.folder for sources in manifest.sources.values() for source in sources}
    return [member / root.name for member in members if member not in required] if manifest.name else []


def _no_file(folder: Path) -> list[Path]:
    if unread := unread_files_in(folder):
        advice = f"Use that file's own tool to export a requirements.txt. gpumatrix reads {KINDS}."
        raise InputError(
            f"the folder's only dependency file is {unread[0].name}, which gpumatrix cannot read",
            advice,
            where=str(folder),
        )
    raise InputError("the folder holds no dependency file", f"Name a folder with a {KINDS}.", where=str(folder))


def _choices(subject: ProjectTarget, manifest: Manifest, asked: Sequence[str]) -> Iterator[ProjectTarget]:
    """Yield the combinations of extras to check: those in `asked`, or else no extras and then each extra alone."""
    if manifest.conda:
        yield from _environments(subject, manifest, asked)
        return
    if both := next((sorted(names & {*asked}) for names in manifest.conflicts if len(names & {*asked}) > 1), None):
        cause = f"the project declares that {' and '.join(both)} conflict"
        raise InputError(cause, "Check each of those extras separately.", where=str(subject.file))
    if asked:
        yield replace(
            subject, extras=tuple(name for name in asked if name in manifest.extras or is_lock(manifest.file))
        )
        return
    optional = [name for name in manifest.extras if name not in manifest.default_groups]
    optional = [name for name in optional if manifest.extras[name] or is_lock(manifest.file) or _steers(name, manifest)]
    are_few = len({*optional} - manifest.groups) <= _FEW_EXTRAS
    yield replace(subject, is_optional=bool(optional))
    for name in optional:
        is_primary = is_lock(manifest.file) or _steers(name, manifest) or (are_few and name not in manifest.groups)
        yield replace(subject.without_unread_files(), extras=(name,), is_optional=True, is_secondary=not is_primary)


def _environments(subject: ProjectTarget, manifest: Manifest, asked: Sequence[str]) -> Iterator[ProjectTarget]:
    """Yield a pixi workspace's environments: those in `asked`, or else the first and any that has GPU software."""
    chosen = [name for name in manifest.environments if extra_name(name) in asked]
    names = chosen or sorted(manifest.environments, key=lambda name: name != "default") or ["default"]
    for at, name in enumerate(names):
        yield replace(
            subject.without_unread_files() if at else subject,
            environment="" if name == "default" else name,
            is_optional=not chosen and len(names) > 1,
            is_secondary=not chosen and at > 0,
        )


def _steers(extra: str, manifest: Manifest) -> bool:
    """Return whether an extra affects where a package comes from. Even an extra with no requirements can do that."""
    sources = (source for package_sources in manifest.sources.values() for source in package_sources)
    markers = (str(entry.requirement.marker) for entry in manifest.entries if entry.requirement)
    return any(source.only_for == extra or f'"{extra}"' in (source.marker or "") for source in sources) or any(
        f'extra == "{extra}"' in marker for marker in markers
    )
