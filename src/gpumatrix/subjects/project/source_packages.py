"""Lists the packages of a project that are built when it is installed, with how its installer would build each."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import InvalidRequirement
from packaging.utils import canonicalize_name

from gpumatrix.conformance.common.names import requirement_name
from gpumatrix.dependencies.gpu_hints import BUILD_SCRIPTS
from gpumatrix.dependencies.texts import Texts
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.source_build import EVERY_PACKAGE, MATCHES_ENVIRONMENT, BuildSettings
from gpumatrix.subjects.project.resolved import ResolvedProject

# The other imports are inside the functions, since a project with nothing to build needs none of them.
if TYPE_CHECKING:
    from gpumatrix.dependencies.builds.tree import SourcePackage

OWN_NAME = "the project"
_MAY_COMPILE = re.compile(
    r"ext_modules|Extension|cmdclass|skbuild|subprocess|system\(|\*\*|(import|from) (" + "|".join(FRAMEWORKS) + ")"
)


def folders_to_build(project: ResolvedProject) -> dict[str, Path]:
    """Return the local projects whose builds may compile something, by name."""
    manifest = project.manifest
    folders = {entry.name: entry.folder for entry in project.entries if entry.folder}
    if manifest.build_requires:
        folders[canonicalize_name(manifest.name or "") or OWN_NAME] = manifest.file.parent
    return {name or OWN_NAME: folder for name, folder in folders.items() if _may_compile(folder, project.texts)}


def has_sources_outside_index(project: ResolvedProject) -> bool:
    """Return whether a project builds something that no hash identifies."""
    return any(folders_to_build(part) or any(entry.repository for entry in part.entries) for part in project.parts)


def source_packages(
    project: ResolvedProject, settings: BuildSettings | None = None, earlier: Collection[str] | None = None
) -> list["SourcePackage"]:
    """List what one install command builds.

    `earlier` names the packages that are installed before the command starts. None assumes that the user installs
    what the builds import first, as whoever turns off build isolation has to.
    """
    settings = settings or project.manifest.builds
    if project.subject.no_build_isolation:
        settings = replace(settings, unisolated=frozenset([EVERY_PACKAGE]))
    elif project.manifest.tool == "conda":
        earlier = project.kept
    return [_as_built(package, project, settings, earlier) for package in _packages(project)]


def _may_compile(folder: Path, texts: Texts) -> bool:
    script = folder / "setup.py"
    has_other_script = any((folder / name).is_file() for name in BUILD_SCRIPTS if name not in (script.name, "Makefile"))
    return has_other_script or (
        script.is_file() and bool(_MAY_COMPILE.search(replace(texts, is_lenient=True).of(script)))
    )


def _packages(project: ResolvedProject) -> Iterator["SourcePackage"]:
    sdists, folders = [package for package in project.packages if package.is_sdist], folders_to_build(project)
    repositories = {entry.name: entry.repository for entry in project.entries if entry.repository and entry.name}
    if not (sdists or folders or repositories):
        return
    from gpumatrix.dependencies.builds.tree import SourcePackage, tree_in_folder
    from gpumatrix.sources.pypi.repositories import read_repository
    from gpumatrix.sources.pypi.sdists import read_sdist

    for package in sdists:
        yield read_sdist(package).as_package(package.name, package.version)
    for name, address in repositories.items():
        yield read_repository(address).as_package(name, project.pins.get(name, ""))
    for name, folder in folders.items():
        yield SourcePackage(name, "", tree_in_folder(folder, project.texts), folder=folder)


def _as_built(
    package: "SourcePackage", project: ResolvedProject, settings: BuildSettings, earlier: Collection[str] | None
) -> "SourcePackage":
    name = package.name
    added = settings.requirements.get(name, ())
    built = replace(
        package,
        added_requirements=[text.removesuffix(MATCHES_ENVIRONMENT) for text in added],
        variables=settings.variables_for(name),
        arguments=settings.arguments_for(name),
        compilers=settings.compilers,
    )
    if settings.is_isolated(name):
        return replace(built, is_isolated=not _gets_same_frameworks(project, [*package.tree.build_requires, *added]))
    # uv and pixi install everything else before they build a package that is exempted by name.
    is_deferred = earlier is None or name in settings.unisolated
    return replace(built, not_yet_installed=() if is_deferred else sorted(project.pins.keys() - {*(earlier or ())}))


def _gets_same_frameworks(project: ResolvedProject, build_requires: Collection[str]) -> bool:
    """Return whether an isolated build would install the same release of a framework as the project does."""
    texts = [text for text in build_requires if requirement_name(text) in FRAMEWORKS]
    if any(text.endswith(MATCHES_ENVIRONMENT) for text in texts):
        return True
    try:
        chosen = project.resolver.each_alone(list(map(project.resolver.entry, texts)))
    except InvalidRequirement:
        return False
    pins = {**{name: package.version for name, package in project.kept.items()}, **project.pins}
    return bool(chosen) and all(pins.get(package.name) == package.version for package in chosen)
