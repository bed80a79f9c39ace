"""Works out which packages a project would install, from its lock or by resolving its requirements with uv."""

from dataclasses import replace

from packaging.utils import canonicalize_name

from gpumatrix.dependencies.files import read_manifest
from gpumatrix.dependencies.installers import with_installer
from gpumatrix.dependencies.locks import ProjectLock, is_lock, lock_of, read_lock
from gpumatrix.dependencies.manifest import Manifest, Preinstalled
from gpumatrix.dependencies.selection import pythons_for, selected, with_neighbours_indexes
from gpumatrix.dependencies.texts import Texts
from gpumatrix.dependencies.uv_settings import network_settings
from gpumatrix.frameworks import WITH_BUILDS
from gpumatrix.model.distribution import Origin
from gpumatrix.model.platforms import Python
from gpumatrix.model.row import DEFAULT_PYTHON
from gpumatrix.sources.pypi.project_uv import NeedsBuild
from gpumatrix.sources.pypi.uv_messages import Unsatisfiable
from gpumatrix.sources.pypi.uv_workspace import LOCK, Workspace
from gpumatrix.subjects.project.existence import require_existence
from gpumatrix.subjects.project.index_availability import IndexAvailability, with_readable_archive
from gpumatrix.subjects.project.locked_wheels import locate
from gpumatrix.subjects.project.resolved import ResolvedProject, changed_packages, is_unavailable
from gpumatrix.subjects.project.selection import ProjectTarget


def resolve_project(subject: ProjectTarget, texts: Texts) -> ResolvedProject:
    """Work out which packages a project installs. If no Python was chosen, use the likeliest one that has wheels."""
    return resolve_manifest(subject, texts, manifest_of(subject, texts))


def resolve_manifest(subject: ProjectTarget, texts: Texts, manifest: Manifest) -> ResolvedProject:
    """Work out which packages a manifest installs, once it has been read and its installer is known."""
    if manifest.conda:
        return _with_conda(subject, texts, manifest)
    likeliest, *others = [subject.python] if subject.python else pythons_for(manifest, texts)
    first = resolved(unresolved(subject, texts, manifest, likeliest))
    if first.conflict and (first.conflict.is_release_missing or first.conflict.is_about_python):
        if not first.conflict.absent_package:
            for other in (resolved(unresolved(subject, texts, manifest, python)) for python in others):
                if not other.conflict or other.conflict.clash:
                    return replace(other, first_python=first.python)
        require_existence(first)
    return first


def _with_conda(subject: ProjectTarget, texts: Texts, manifest: Manifest) -> ResolvedProject:
    """Work out what conda installs, from its lock or by solving, and then what pip adds in that environment."""
    # These are slow to import.
    from gpumatrix.subjects.conda.environment import SolvedConda
    from gpumatrix.subjects.conda.locked import as_project_lock, find_lock, locked_environment
    from gpumatrix.subjects.conda.solving import requested_entries, solve_conda

    def inside(conda: SolvedConda) -> ResolvedProject:
        project = unresolved(subject, texts, manifest, conda.python(texts) or subject.python or DEFAULT_PYTHON)
        has_pip_part = project.entries or (lock and lock.pip)
        installed = {name: package for name, (package, _) in conda.distributions.items()} if has_pip_part else {}
        if conda.substitutes and manifest.tool == "pixi":  # a substitute's version must not cause a conflict
            pinned = {
                name for name, (_, package) in conda.distributions.items() if package not in conda.solution.depends
            }
            installed = {
                name: package if name in pinned else Preinstalled(name, "") for name, package in installed.items()
            }
        return replace(project, conda=conda, installed={**project.installed, **installed})

    assert manifest.conda
    lock = find_lock(subject.for_conda, manifest, texts)
    is_lock_named = manifest.is_lock or bool(lock and lock.file == subject.file)
    if refusal := manifest.conda.wrong_platform or (lock and is_lock_named and lock.wrong_platform):
        return replace(inside(SolvedConda(refusals=[refusal])), entries=())
    old, builds = None, SolvedConda().packages
    if lock and not lock.wrong_platform:
        entries = [] if manifest.is_lock else requested_entries(subject.for_conda, manifest, texts)
        project = inside(locked := locked_environment(lock, entries, subject.for_conda, texts))
        old, builds = as_project_lock(lock, locked, project.entries, manifest), locked.packages
        if is_lock_named or not old.stale:
            return _as_locked(replace(project, lock=old), old)
    conda = solve_conda(subject.for_conda, manifest, texts, builds)
    if conda.conflict:
        return replace(inside(conda), lock=old, conflict=conda.as_unsatisfiable())
    project = resolved(replace(inside(replace(conda, previous=builds)), lock=old))
    if project.conflict and (project.conflict.is_release_missing or project.conflict.is_about_python):
        for python in conda.other_pythons:
            other = resolved(inside(solve_conda(replace(subject, python=python).for_conda, manifest, texts)))
            if not other.conflict:
                return other
        require_existence(project)
    return project


def manifest_of(subject: ProjectTarget, texts: Texts) -> Manifest:
    """Read the dependency file that is being checked, and apply the settings of the tool that would install it."""
    manifest = read_manifest(subject.file, texts, subject.platform, subject.environment)
    manifest = with_installer(manifest, texts, subject.installer)
    manifest.is_complete |= subject.no_deps and manifest.installer in ("pip", "uv pip")
    return manifest


def unresolved(subject: ProjectTarget, texts: Texts, manifest: Manifest, python: str) -> ResolvedProject:
    """Collect a project's requirements, indexes and lock file for one Python version, ready to be resolved."""
    rivals = {name for names in manifest.conflicts if names & {*subject.extras} for name in names}
    groups = () if manifest.installer == "uv pip" else manifest.default_groups
    extras = (*subject.extras, *(name for name in groups if name not in rivals))
    interpreter = Python.of(python, subject.platform)
    entries = list(map(with_readable_archive, selected(manifest, extras, interpreter, texts)))
    entries = [entry for entry in entries if entry.origin is not Origin.CONDA]  # `manifest.conda` has those
    manifest = with_neighbours_indexes(manifest, entries, texts)
    file = subject.file if is_lock(subject.file) else lock_of(manifest, texts)
    lock = read_lock(file, manifest, entries, extras, interpreter, texts) if file and not manifest.conda else None
    # An override whose marker does not hold takes its package out.
    entries += [entry for entry in manifest.entries if entry.role == "override" and entry not in entries]
    availability, installed = IndexAvailability.of(manifest.indexes), {p.name: p for p in manifest.installed}
    return ResolvedProject(
        subject, texts, manifest, interpreter, extras, entries, availability, lock, installed=installed
    )


def resolved(project: ResolvedProject) -> ResolvedProject:
    """Return a copy of the project with its resolved packages filled in, or else with the conflict that was found."""
    lock, manifest = project.lock, project.manifest
    try:
        if lock and (is_lock(project.subject.file) or _is_current(lock, project)):
            return _as_locked(project, lock)
        if new := _new_uv_lock(project):
            return _after_relocking(project, new)
        is_needed = project.entries or not project.conda
        packages = project.solve(project.entries, lock.preferred if lock else {}) if is_needed else []
    except Unsatisfiable as error:
        return replace(project, conflict=error)
    release = next(
        (package.version for package in packages if package.name == WITH_BUILDS and "+" not in package.version), None
    )
    build = release and (
        project.availability.certain_build(manifest, project.entries)
        or project.availability.likely_build(release, project.platform)
    )
    return replace(project, packages=packages, unread_build=build or None)


def _workspace(project: ResolvedProject) -> Workspace:
    # With a lock, a new date would make uv discard the locked versions.
    as_of = None if project.lock else project.subject.as_of
    python = project.interpreter.full_version
    return Workspace(project.manifest, project.texts, python, project.availability.mirrors, as_of)


def _is_current(lock: ProjectLock, project: ResolvedProject) -> bool:
    if project.manifest.installer == "uv sync":
        return _workspace(project).is_lock_current()
    return not (lock.stale or lock.refusal)


def _new_uv_lock(project: ResolvedProject) -> ProjectLock | None:
    """Run `uv lock` on a copy of the project.

    Return None if the project does not use uv, an index is unavailable, or its requirements cannot be read.
    """
    if project.manifest.installer != "uv sync" or project.availability.unavailable:
        return None
    workspace, texts = _workspace(project), project.texts
    if "project" not in texts.toml(project.manifest.file) and not project.manifest.name and not workspace.has_members:
        return None
    declared = [
        with_readable_archive(entry)
        for member in workspace.projects.values()
        for extra in ("", *member.extras)
        for entry in selected(member, [extra], None, texts)
    ]
    left_out = {entry.name for entry in declared if entry.name and is_unavailable(entry) and not entry.folder}
    try:
        text = project.resolver.reading_sdists(
            lambda metadata: workspace.new_lock(metadata, left_out), [*project.entries, *declared]
        )
    except NeedsBuild:
        return None
    file = workspace.root.with_name(LOCK)
    return read_lock(file, project.manifest, (), project.extras, project.interpreter, texts.with_text(file, text))


def _after_relocking(project: ResolvedProject, new: ProjectLock) -> ResolvedProject:
    """Take the project's packages from the `new` lock, unless its existing lock file is current and agrees."""
    old = project.lock
    changed = changed_packages(old.packages, new.packages) if old else []
    if old and not (changed or old.stale):
        return _as_locked(project, old)
    lock = old and replace(old, stale=old.stale or changed[0], refusal=new.refusal)
    return replace(_as_locked(project, new), lock=lock, is_locked=False, refusal=new.refusal)


def _as_locked(project: ResolvedProject, lock: ProjectLock) -> ResolvedProject:
    located = locate(lock, project.interpreter, network_settings(lock.file.parent, project.texts))
    availability = replace(project.availability, unavailable=[*project.availability.unavailable, *located.unavailable])
    built = set(map(canonicalize_name, project.manifest.uv_settings.get("no-binary-package", ())))
    packages = [package.from_source if package.name in built else package for package in located.packages]
    return replace(
        project,
        is_locked=True,
        packages=packages,
        availability=availability,
        unread_build=located.unread_build,
        refusal=lock.refusal,
    )
