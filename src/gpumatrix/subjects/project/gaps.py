"""Lists a project's gaps: the parts that gpumatrix could not check. Marks those that could stop the GPU working."""

from collections.abc import Iterator
from itertools import chain

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpumatrix.dependencies.gpu_hints import names_gpu_software
from gpumatrix.dependencies.locks import place_in_lock
from gpumatrix.dependencies.manifest import Entry, Index, Place
from gpumatrix.frameworks import FRAMEWORKS, provided_by
from gpumatrix.frameworks.builds import build_at
from gpumatrix.model.distribution import Distribution, Origin
from gpumatrix.model.gap import Gap
from gpumatrix.model.markers import applies, holds
from gpumatrix.sources.pypi.release_metadata import metadata_of
from gpumatrix.subjects.project.resolved import ResolvedProject, changed_packages
from gpumatrix.subjects.project.system_cuda import describe_system_cuda, on_system_cuda
from gpumatrix.system.secrets import redact

_INSTALL_IT = "Install the project and run `gpumatrix doctor`."
_UNCONDITIONAL = "Put every package that requires this package under the same extras, and run `poetry lock`."
_REACH_IT = "Run gpumatrix on a machine that can connect to the index."
_MIRROR_IT = "Run gpumatrix on a machine that can connect to the index, or set GPUMATRIX_TORCH_INDEX to a mirror."
_COMPUTED = ("computed-requirements", "List the requirements in pyproject.toml, or check the project's lock file.")
_UNREAD_FILE = ("unread-file", "Put a copy of the file in the project.")
# The code and the fix of the gap that each origin leaves.
_BY_ORIGIN = {
    Origin.REPOSITORY: ("direct-reference", f"Require a release from an index. Or: {_INSTALL_IT}"),
    Origin.URL: ("direct-reference", f"Make the file available on this machine. Or: {_INSTALL_IT}"),
    Origin.VARIANT_WHEELS: ("wheel-variant", _INSTALL_IT),
    Origin.AMBIGUOUS_LOCK: ("ambiguous-source", _UNCONDITIONAL),
    Origin.NO_BINARY: ("source-build", _INSTALL_IT),
    Origin.COMPUTED_REQUIREMENTS: _COMPUTED,
    Origin.COMPUTED_EXTRAS: _COMPUTED,
    Origin.UNAVAILABLE_INDEX: ("index-unavailable", _REACH_IT),
    Origin.UNSUPPORTED_TOOL: ("unread-file", "Export a requirements.txt with that tool, and check the exported file."),
    Origin.REMOTE_FILE: _UNREAD_FILE,
    Origin.MISSING_FILE: _UNREAD_FILE,
}


def gap_in(
    project: ResolvedProject,
    code: str,
    what: str,
    place: Place | None,
    why: str,
    fix: str = "",
    package: str | None = None,
) -> Gap:
    """Create a gap (something that could not be checked) for a project. Omit `fix` if it cannot affect the GPU."""
    place = place or Place(project.subject.file)
    return Gap(
        code=code,
        message=redact(f"{what}: {why}."),
        fix=fix,
        package=package,
        file=redact(str(place.file)),
        line=project.texts.line_of(place),
        is_decisive=bool(fix),
    )


def describe_gap(gap: Gap) -> str:
    """Format a gap (something that could not be checked) as one line of text, with its file and line if known."""
    return f"{gap.message.removesuffix('.')} ({gap.file}:{gap.line})" if gap.file else gap.message


def asked_at(name: str, project: ResolvedProject) -> Place | None:
    """Find the line in a project's dependency files or lock file that decides the version of the package `name`."""
    entries = [entry for entry in project.entries if entry.name == name]
    is_lock_named = project.lock and project.lock.file == project.subject.file
    if project.lock and project.is_locked and (is_lock_named or not entries) and name in project.lock.preferred:
        lock = project.lock
        return lock.places.get(name) or place_in_lock(lock.file, name, lock.preferred[name], project.texts)
    # Of several, the one that decides its version.
    entries.sort(key=lambda entry: (entry.role != "override", not entry.pin, entry.role != "requirement"))
    return entries[0].place if entries else None


def built_at(name: str, project: ResolvedProject) -> Place:
    """Find the line that asks for a package which is built, or else the file that is being checked."""
    return next(filter(None, (asked_at(name, part) for part in project.parts)), Place(project.subject.file))


def in_conda_part(name: str, project: ResolvedProject) -> Place | None:
    """Find the line that has conda install a package, unless pip replaces that package."""
    if not (conda := project.conda) or name in project.pins:
        return None
    package = name if conda.conflict else conda.package_of(name)
    is_lock_named = project.lock and project.lock.file == project.subject.file
    entry = conda.entry_that_brings(package) if package and not is_lock_named else None
    return entry.place if entry else conda.places.get(package or "")


def find_gaps(project: ResolvedProject) -> list[Gap]:
    """List everything in a project that gpumatrix could not check, such as git dependencies."""
    finders = (
        _without_wheels,
        _of_conda,
        _with_other_hashes,
        _by_extra,
        _of_indexes,
        _of_files,
    )
    of_parts = chain.from_iterable(find(part) for part in project.parts for find in finders)
    return list(dict.fromkeys([*project.own_gaps, *of_parts, *_on_system_cuda(project), *_of_files(project)]))


def _without_wheels(project: ResolvedProject) -> Iterator[Gap]:
    resolved = {package.name for package in project.packages if package.file or package.is_sdist}
    entries = (
        project.availability.without_unavailable(entry) for entry in project.entries if entry.name not in resolved
    )
    outside = [entry for entry in entries if entry.outside and not entry.archive]
    for entry in outside:
        name = entry.name if entry.name and entry.name in canonicalize_name(entry.written) else entry.written
        (code, fix), why = _BY_ORIGIN[entry.origin], entry.origin.description
        if entry.repository and entry.name:
            why, is_decisive = _unknown_about_repository(entry, project)
            fix = fix if is_decisive else ""
        fix = "" if entry.has_substitute else fix
        yield gap_in(project, code, name, entry.place, why, fix, entry.name or None)
    for package in (package for package in project.packages if package.outside or package.has_variants):
        what, place = f"{package.name} {package.version}".strip(), asked_at(package.name, project)
        if package.is_sdist:
            yield from _of_sdist(project, package, what, place)
        elif package.outside and package.name not in [entry.name for entry in outside]:
            code, fix = _BY_ORIGIN[package.origin]
            yield gap_in(project, code, what, place, package.origin.description, fix, package.name)
        elif package.has_variants:
            why = "the package also has variant wheels, which were not inspected"
            yield gap_in(project, "wheel-variant", what, place, why, _INSTALL_IT, package.name)


def _unknown_about_repository(entry: Entry, project: ResolvedProject) -> tuple[str, bool]:
    """Return what could not be checked about a package from git, and whether that may affect the GPU."""
    from gpumatrix.sources.pypi.repositories import read_repository  # slow to import

    source, start = read_repository(entry.repository), "the package comes from a repository"
    if source.kind == "unknown":
        return f"{start}, and {source.reason}", True
    if provided_by(entry.name) or source.binary:
        return entry.origin.description, True
    if source.requires is None:
        return f"{start}, and its requirements are not known until it is built", True
    # The resolver is not told of the package, so its requirements count only if the others meet them.
    versions = {name: package.version for name, package in project.kept.items()} | project.pins
    extras = entry.requirement.extras if entry.requirement else ()
    unmet = [
        str(need)
        for need in map(Requirement, source.requires)
        if applies(need, project.interpreter, extras)
        and not ((version := versions.get(canonicalize_name(need.name))) and need.specifier.contains(version, True))
    ]
    if unmet:
        return f"{start}, and its requirement {unmet[0]} was not resolved", True
    return f"{start}, and only its requirements and its build were checked", False


def _of_sdist(project: ResolvedProject, package: Distribution, what: str, place: Place | None) -> Iterator[Gap]:
    from gpumatrix.sources.pypi.sdists import read_sdist  # slow to import

    sdist, start = read_sdist(package), "the package is a source distribution"
    if meant := next((name for name, known in FRAMEWORKS.items() if package.name in known.spellings), None):
        why = f"{start} that is not the framework, whose package is named {meant}"
        yield gap_in(project, "source-build", what, place, why, f"Require {meant} instead.", package.name)
    elif sdist.kind == "unknown" or (sdist.reason and not sdist.tree.sources and not sdist.at_run_time):
        yield gap_in(project, "source-build", what, place, f"{start}, and {sdist.reason}", _INSTALL_IT, package.name)
    elif sdist.binary:
        why = f"{start}, and it holds binaries that gpumatrix did not inspect, such as {sdist.binary}"
        yield gap_in(project, "source-build", what, place, why, _INSTALL_IT, package.name)
    elif sdist.requires is None:
        why = f"{start}, and its requirements are not known until it is built"
        yield gap_in(project, "source-build", what, place, why, _INSTALL_IT, package.name)
    elif sdist.kind == "native":
        why = f"{start} that compiles code for the CPU"
        yield gap_in(project, "source-build", what, place, why, package=package.name)


def _of_conda(project: ResolvedProject) -> Iterator[Gap]:
    if project.conda:
        from gpumatrix.subjects.conda.unread import unread_parts  # slow to import

        for part in unread_parts(project.conda, has_wheel_framework=any(map(provided_by, project.pins))):
            yield gap_in(project, *part)


def _on_system_cuda(project: ResolvedProject) -> Iterator[Gap]:
    for package, build in on_system_cuda(project).items():
        why, fix = describe_system_cuda(package, build, project)
        yield gap_in(project, "system-cuda", package.name, asked_at(package.name, project), why, fix, package.name)


def _with_other_hashes(project: ResolvedProject) -> Iterator[Gap]:
    digests = {package.name: package.sha256 if package.file else package.sdist_sha256 for package in project.packages}
    for entry in project.entries:
        if entry.hashes and digests.get(entry.name) and f"sha256:{digests[entry.name]}" not in entry.hashes:
            why = (
                "the wheel that was inspected matches none of the listed hashes, so pip will take another file or fail"
            )
            fix = "Compile the requirements file again for this platform and index."
            yield gap_in(project, "hash-mismatch", entry.name, entry.place, why, fix, entry.name)


def _by_extra(project: ResolvedProject) -> Iterator[Gap]:
    """Report each package whose Poetry source depends on an extra, if another package needs it without that extra."""
    sources = project.manifest.sources if project.manifest.installer == "poetry" and not project.is_locked else {}
    names = {
        name
        for name, package_sources in sources.items()
        if any("extra" in (source.marker or "") for source in package_sources)
    }
    for package in (package for package in project.packages if names and package.name not in names):
        needs = (
            need for need in metadata_of(package).requirements if holds(str(need.marker or ""), project.interpreter)
        )
        for name in sorted(names & {canonicalize_name(need.name) for need in needs}):
            why = f"its Poetry source depends on the chosen extras, but {package.name} requires it whichever are chosen"
            yield gap_in(project, "ambiguous-source", name, asked_at(name, project), why, _UNCONDITIONAL, name)


def _of_indexes(project: ResolvedProject) -> Iterator[Gap]:
    def is_used(index: Index) -> bool:
        if project.is_locked:
            return bool(project.lock and index.place.file == project.lock.file)
        return index.kind != "explicit" or index.name in [entry.index for entry in project.entries]

    def described(index: Index, why: str, fix: str) -> Gap:
        what, place = (f"the index from {index.setting}", None) if index.setting else (index.address, index.place)
        return gap_in(project, "index-unavailable", what, place, why, fix)

    for index in filter(is_used, project.availability.unavailable):
        may_have_mirror = build_at(index.address) and index.address not in project.availability.mirrors.values()
        yield described(index, "the index did not answer", _MIRROR_IT if may_have_mirror else _REACH_IT)
    for index in project.availability.unauthorised if not project.is_locked else ():
        yield described(
            index,
            "the index refused the request, so gpumatrix may have missed its releases",
            "Check the index's credentials.",
        )


def _of_files(project: ResolvedProject) -> Iterator[Gap]:
    for setting in sorted(project.manifest.unknown_settings) if not project.is_locked else ():
        fix = "Remove the setting, or lock the project and check the lock."
        why = "this setting may change what is installed, and gpumatrix did not apply it"
        yield gap_in(project, "unknown-setting", setting, None, why, fix)
    if project.manifest.is_installer_unsure:
        why = "pip and uv each have settings that change what this file installs, and uv's were applied"
        fix = "Name the installer with --installer."
        yield gap_in(project, "unknown-setting", str(project.subject.file), None, why, fix)
    for file in project.subject.unread_files:
        why = "this file installs packages too, but gpumatrix cannot read its format"
        fix = "List the packages in a requirements file. Or name the one file to check on the command line."
        yield gap_in(project, "unread-file", file.name, Place(file), why, fix)
    if below := [file for file in project.subject.files_below if file not in project.manifest.included]:
        # Beside a framework that was judged, these are most often for examples or documentation.
        is_all = not (project.subject.is_optional or project.conflict or project.framework_names)
        what = str(below[0]) + (f" and {len(below) - 1} more in subfolders" if len(below) > 1 else "")
        fix = "Name the files to check, on the command line or under `files` in the settings." if is_all else ""
        why = "GPU software is listed there, but subfolders are not checked"
        yield gap_in(project, "unread-file", what, Place(below[0]), why, fix)
    if (lock := project.lock) and lock.stale and not lock.refusal:
        judged = "the lock as it is" if project.is_locked else f"what `{lock.relock}` would choose"
        # `uv sync --frozen` would install the lock as it is.
        changed = changed_packages(lock.packages, project.packages)
        if project.conda:
            changed += [package.name for package in project.conda.packages if package not in project.conda.previous]
        matters = not project.is_locked and any(map(names_gpu_software, changed))
        what = f"{lock.file} is out of date for {lock.stale}"
        fix = f"Run `{lock.relock}`." if matters else ""
        yield gap_in(project, "stale-lock", what, None, f"{judged} was judged", fix)
