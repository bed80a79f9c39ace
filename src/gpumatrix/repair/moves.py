"""Compares the packages that a project installs before and after an edit."""

from packaging.utils import canonicalize_name

from gpumatrix.conformance.common.names import requirement_name
from gpumatrix.frameworks import WITH_BUILDS
from gpumatrix.model.change import Change
from gpumatrix.model.finding import Move
from gpumatrix.model.versions import FAR_APART
from gpumatrix.subjects.project.resolved import ResolvedProject


def moves_between(before: ResolvedProject, after: ResolvedProject) -> tuple[Move, ...] | None:
    """List every package that an edit adds, removes or changes. Return None if the project did not resolve before."""
    if before.conflict:
        return None
    old, new = _versions(before), _versions(after)
    direct = direct_requirements(after)
    names = sorted({*old, *new}, key=lambda name: (name not in direct, name))
    return tuple(
        Move(name=name, old=old.get(name), new=new.get(name)) for name in names if old.get(name) != new.get(name)
    )


def _versions(project: ResolvedProject) -> dict[str, str]:
    versions = {name: package.version for name, package in project.kept.items() if package.version}
    if project.conda:
        versions |= {package.name: f"{package.version}={package.build}" for package in project.conda.packages}
    versions |= project.pins
    if project.unread_build and WITH_BUILDS in project.pins:
        versions[WITH_BUILDS] = f"{versions[WITH_BUILDS].partition('+')[0]}+{project.unread_build}"
    return versions


def direct_requirements(project: ResolvedProject) -> set[str]:
    return {entry.name for entry in project.entries if entry.role == "requirement"}


def is_left_years_behind(before: ResolvedProject, after: ResolvedProject, change: Change) -> bool:
    """Return whether an edit drags a direct requirement back to a release years older than those that it asks for.

    To satisfy a limit, a resolver goes back to a release from before the package declared that dependency.
    """
    named = {canonicalize_name(requirement_name(text)) for text in change.require}
    asked = [package.released for package in after.packages if package.name in named and package.released]
    old = {package.name: package.released for package in before.packages}
    others = direct_requirements(after) - named
    return bool(asked) and any(
        package.released < min(*asked, earlier) - FAR_APART
        for package in after.packages
        if package.name in others and package.released and (earlier := old.get(package.name))
    )
