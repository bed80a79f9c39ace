"""Locks the build requirements of a row's source distributions."""

from collections.abc import Mapping, Sequence

from gpumatrix.frameworks import FRAMEWORKS, provided_by
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.lock import LockedBuild
from gpumatrix.model.row import NEVER, Row
from gpumatrix.sources.pypi.locked_files import best_files, locked_wheel
from gpumatrix.sources.pypi.on_conda import fixed_at
from gpumatrix.sources.pypi.releases import Conflict
from gpumatrix.sources.pypi.row_resolution import Resolution
from gpumatrix.sources.pypi.sdists import read_sdist
from gpumatrix.sources.pypi.uv import Pins
from gpumatrix.sources.pypi.uv_messages import Unsatisfiable
from gpumatrix.sources.pypi.without_wheels import must_be_built, solve_allowing_sdists
from gpumatrix.sources.rows.build_needs import BuildNeeds, build_needs
from gpumatrix.sources.rows.tools import setuptools_for_torch


def needed_builds(row: Row, files: Sequence[Distribution]) -> dict[str, BuildNeeds]:
    """Return what each of a row's files needs to be built, by name. Wheels and repacked sdists are left out."""
    # The requirements of an old framework are as old, and few of their optional extensions compile today.
    is_old = any(FRAMEWORKS[name].is_old(release) for name, release in row.frameworks.items())
    sdists = (file for file in files if must_be_built(file, skips_extensions=is_old or not row.may_build))
    read = {sdist.name: read_sdist(sdist) for sdist in sdists}
    return {name: build_needs(sdist.tree, row, is_unread=sdist.kind == "unknown") for name, sdist in read.items()}


def lock_builds(
    found: Resolution, needs: Mapping[str, BuildNeeds], kept: Sequence[LockedBuild]
) -> tuple[LockedBuild, ...]:
    """Resolve each build's requirements, preferring the versions in `kept` and then the row's own.

    Raise Conflict if they cannot be installed.
    """
    builds = []
    for name, build in sorted(needs.items()):
        earlier = {wheel.name: wheel.version for old in kept if old.name == name for wheel in old.requires}
        pins = _solve(found, name, build.requirements, {**found.pins, **earlier})
        added = {package: pin for package, pin in pins.items() if found.pins.get(package) != pin or package in needs}
        files = best_files(found.resolver.locate(added)) if added else []
        for file in files:
            if must_be_built(file, skips_extensions=True) and found.pins.get(file.name) != file.version:
                raise Conflict(
                    f"building {name} needs {file.name} {file.version}, which must be built from source too",
                    fix=f"add {file.name}=={file.version} to the row's `packages`",
                )
        requires = tuple(map(locked_wheel, files))
        builds.append(
            LockedBuild(
                name=name,
                has_cuda=build.has_cuda,
                env=build.env,
                architecture_variable=build.architecture_variable,
                architecture_choices=build.architecture_choices,
                requires=requires,
            )
        )
    return tuple(builds)


def _solve(found: Resolution, name: str, requirements: Sequence[str], prefer: Pins) -> Pins:
    provided = {package: installed.version for package, installed in found.conda.provided.items()}
    overrides = [f"{package}; {NEVER}" for package in found.pins if provided_by(package)]
    # Later releases lack pkg_resources, which many scripts import.
    older_setuptools = ["setuptools<81", *setuptools_for_torch(found)]
    with fixed_at(provided) as fixed:
        for constraints in ([*fixed, *older_setuptools], fixed):
            try:
                return solve_allowing_sdists(
                    found.resolver,
                    requirements,
                    overrides=overrides,
                    constraints=constraints,
                    prefer=prefer,
                    may_build=True,
                )[1]
            except Unsatisfiable as error:
                refusal = error
    raise Conflict(
        f"the build requirements of {name} {found.pins[name]} cannot be installed: {refusal.first_reason}",
        refusal.explanation,
        fix=f"choose another release of {name}, or another `python`",
        is_release_missing=refusal.is_release_missing,
    )
