"""Resolves a matrix row to the exact version of every package that the row installs."""

from collections.abc import Mapping
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpumatrix.errors import InputError, MachineError
from gpumatrix.frameworks import BUILD_INDEX, FRAMEWORKS, WITH_BUILDS
from gpumatrix.frameworks.nvidia import library_version
from gpumatrix.model.platforms import LINUX
from gpumatrix.model.row import NEVER, AsLocked, Row
from gpumatrix.model.versions import build_of_cuda, cuda_of_build, has_prefix, major, minor_release, python_minors
from gpumatrix.sources.pypi import nvidia
from gpumatrix.sources.pypi.builds import TorchIndex
from gpumatrix.sources.pypi.old_releases import DatedVersions, dated_versions
from gpumatrix.sources.pypi.own_cuda import own_cuda
from gpumatrix.sources.pypi.releases import Conflict, find_release
from gpumatrix.sources.pypi.uv import Pins, Resolver
from gpumatrix.sources.pypi.uv_messages import Unsatisfiable, no_wheel
from gpumatrix.sources.pypi.without_wheels import requirements_of

SUITE_NEEDS = ("numpy", "pytest")


def find_frameworks(resolver: Resolver, row: Row) -> tuple[Resolver, Pins]:
    """Find the exact release of each framework in a matrix row. Also return a resolver set to the row's torch build."""
    releases = {
        name: find_release(resolver, name, version, label=name, where=row.where(name))
        for name, version in row.frameworks.items()
    }
    if (published := releases.get(WITH_BUILDS)) and (build := _other_build(resolver, row, published)):
        resolver = replace(resolver, torch_build=build)
        if not (built := resolver.version_of(f"{WITH_BUILDS}=={published}+{build}")):
            _check_builds_are_listed(resolver, build)
            raise Conflict(
                f"{BUILD_INDEX.owner} has no {build} build of {WITH_BUILDS} {published} for {resolver.python_title}"
            )
        releases[WITH_BUILDS] = built
    return resolver, releases


def solve_row(resolver: Resolver, row: Row, releases: Pins, prefer: Mapping[str, str]) -> Pins:
    """Resolve all of a row's packages, or raise Unsatisfiable if their requirements conflict."""
    asked = {name: _requirement(resolver, row, name, releases) for name in releases}
    requirements = list(asked.values())
    requirements += [text for name in releases for text in FRAMEWORKS[name].undeclared_requirements(releases[name])]
    overrides = list(row.overrides)
    dated = dated_versions(resolver, row, releases, asked)
    solver = dated or resolver
    if row.cudnn or (row.cuda and not all(_bundles_cuda(resolver, *framework) for framework in releases.items())):
        own_pins = {name: solver.solve([text], overrides=row.overrides) for name, text in asked.items()}
        libraries = nvidia.choose_libraries(resolver, row, own_pins)
        by_user = {canonicalize_name(Requirement(text).name) for text in row.overrides}
        forced = [f"{name}=={version}" for name, version in libraries.forced.items() if name not in by_user]
        requirements += forced
        overrides += [*forced, *(f"{name}; {NEVER}" for name in sorted(libraries.dropped - by_user))]
    requirements += [*row.packages, *row.overrides, *row.project_packages, *SUITE_NEEDS]
    if row.packages or row.overrides or row.project_packages:  # with no date, DatedVersions only accepts sdists
        solver = replace(dated or DatedVersions(resolver, overrides), may_build=row.may_build)
    return solver.solve(requirements, overrides=overrides, constraints=row.project_constraints, prefer=prefer)


def solve_as_locked(resolver: Resolver, row: Row, locked: AsLocked, prefer: Mapping[str, str]) -> Pins:
    """Resolve a matrix row that installs the project's locked versions. Add test and build tools, but move no pin."""
    added, overrides = (
        [*row.packages, *row.overrides, *row.project_packages, *SUITE_NEEDS],
        [*locked.overrides, *row.overrides],
    )
    is_old = any(FRAMEWORKS[name].is_old(release) for name, release in row.frameworks.items())
    solver = DatedVersions(resolver, overrides, may_build=row.may_build)
    if not locked.is_whole:
        return solver.solve(
            [*locked.requirements, *added], overrides=overrides, constraints=row.project_constraints, prefer=prefer
        )
    pins = {name: version for name, _, version in (text.partition("==") for text in locked.requirements)}
    for text in locked.requirements if not resolver.has_wheels(locked.requirements) else ():
        name, _, version = text.partition("==")
        if not resolver.has_wheels([text]) and not (is_old and requirements_of(resolver, name, version) is not None):
            raise no_wheel(name, version, f"{resolver.python_title}, but the project's lock pins it")
    return pins | solver.solve(added, overrides=overrides, constraints=locked.requirements, prefer=prefer)


def check_packages_exist(resolver: Resolver, row: Row, error: Unsatisfiable) -> None:
    """After resolving fails, rule out a misspelt package (InputError) or one that a mirror lacks (MachineError)."""
    pythons = [row.python, *(f"3.{minor}" for minor in python_minors())]
    for key, requirements in (("packages", row.packages), ("overrides", row.overrides)):
        for text in requirements:
            requirement = Requirement(text)
            others = (
                replace(resolver, python=python, platform=platform)
                for platform in {row.platform, LINUX}
                for python in pythons
            )
            if requirement.marker or any(other.version_of(text) for other in others):
                continue
            _check_sdist_exists(resolver, row, requirement, row.where(key))
    if absent := error.absent_package:
        raise MachineError(
            f"the package index lacks {absent}, which this row needs",
            "Check that the index's address is right and that it mirrors this package.",
        )


def _check_sdist_exists(resolver: Resolver, row: Row, requirement: Requirement, where: str | None) -> None:
    """Raise InputError unless a requirement that no wheel fits has a source distribution which the row can use."""
    name = canonicalize_name(requirement.name)
    from_source = resolver.with_sdists([name])
    if not (release := from_source.version_of(str(requirement))):
        newest = max(filter(None, [resolver.version_of(name), from_source.version_of(name)]), key=Version, default=None)
        raise InputError(
            f"no release on the package index fits {str(requirement)!r}",
            f"The newest release of {requirement.name} for this Python is {newest}." if newest else "Check the name.",
            where=where,
        )
    if requirements_of(resolver, name, release, may_build=row.may_build) is None:
        reason = "it only downloads or refuses to install" if row.may_build else "a row for Windows builds none"
        raise InputError(
            f"{name} {release} has only a source distribution, and {reason}",
            f"Choose a release of {name} that has a wheel, or put your own wheel of it on a package index.",
            where=where,
        )


def _check_builds_are_listed(resolver: Resolver, build: str) -> None:
    """Raise MachineError if PyTorch's index lists no torch builds at all, which suggests a firewall.

    That index answers 403 for a missing page, so uv mistakes a firewall's 403 for a missing page too.
    """

    def is_listed() -> str:
        return "yes" if resolver.lists(WITH_BUILDS) or TorchIndex(resolver.indexes).responds else ""

    if not resolver.answers.get((resolver.indexes.torch, build), is_listed):
        raise MachineError(
            f"{BUILD_INDEX.owner}'s index shows no {WITH_BUILDS} for {build} or for any other CUDA,"
            " so either the index is refusing this machine or its address is wrong",
            "Check the firewall and the proxy. Or set GPUMATRIX_TORCH_INDEX to a mirror of that index.",
        )


def _bundles_cuda(resolver: Resolver, name: str, release: str) -> bool:
    if resolver.platform.is_windows:
        return FRAMEWORKS[name].bundles_cuda_dlls
    return own_cuda(resolver, name, release).source == "bundled"


def _requirement(resolver: Resolver, row: Row, name: str, releases: Pins) -> str:
    """Return a framework's pip requirement. If its CUDA extra has no wheels for the platform, omit the extra."""
    framework, release = FRAMEWORKS[name], releases[name]
    if row.platform != LINUX and framework.has_cuda_extra(release):
        with_extra = framework.requirement(release, major(row.cuda or ""), row.platform)
        if row.platform.is_windows or not resolver.resolves(with_extra):
            return f"{name}=={release}"
    return framework.requirement(release, _cuda_major(resolver, row, name, releases))


def _cuda_major(resolver: Resolver, row: Row, name: str, releases: Pins) -> str | None:
    """Choose the CUDA major version for a framework, such as JAX, that supports several.

    Prefer the matrix row's `cuda`, then the version that its other frameworks use, then the framework's default.
    """
    framework = FRAMEWORKS[name]
    if not framework.cuda_majors:
        return None
    if advice := framework.cuda_advice(releases[name]):
        fix = f"{advice}. A row can use {name} {framework.first_with_cuda_extra} or later"
        raise Conflict(f"{name} {releases[name]} has no CUDA build on the package index", fix=fix)

    def pins_of(other: str, cuda: str | None = None) -> Pins:
        asked = (
            FRAMEWORKS[other].requirement(releases[other], cuda)
            if cuda
            else _requirement(resolver, row, other, releases)
        )
        return resolver.solve([asked], overrides=row.overrides)

    def is_offered(cuda: str) -> bool:
        # uv only warns of an extra that a release lacks.
        return framework.cuda_major_in(pins_of(name, cuda)) == cuda

    if row.cuda:
        if not is_offered(major(row.cuda)):
            raise Conflict(f"{name} {releases[name]} has no build for CUDA {major(row.cuda)}")
        return major(row.cuda)
    beside = (
        library_version(pins_of(other), "cuda-runtime")
        for other, release in releases.items()
        if not FRAMEWORKS[other].cuda_majors and own_cuda(resolver, other, release).source == "wheels"
    )
    chosen = next(filter(is_offered, [*map(major, filter(None, beside)), *framework.cuda_majors]), None)
    if not chosen and not row.overrides:
        raise Conflict(f"{name} {releases[name]} has no CUDA build on the package index")
    return chosen


def _other_build(resolver: Resolver, row: Row, release: str) -> str | None:
    """Return the torch build (such as cu118) to get from PyTorch's index, or None if the default build will do."""
    if row.torch_build == "cpu":
        return "cpu"
    if not row.cuda:
        return row.torch_build
    own = own_cuda(resolver, WITH_BUILDS, release)
    runtime = own.cuda
    if own.source == "wheels":
        pins = resolver.solve([FRAMEWORKS[WITH_BUILDS].requirement(release)], overrides=row.overrides)
        runtime = library_version(pins, "cuda-runtime")
    if row.torch_build:
        is_default = runtime and minor_release(runtime) == cuda_of_build(row.torch_build)
        return None if is_default else row.torch_build
    # NVIDIA's wheels can be replaced with any of the same major version, and a bundled CUDA cannot.
    if has_prefix(runtime, minor_release(row.cuda) if own.source == "bundled" else major(row.cuda)):
        return None
    if "." not in row.cuda:
        raise InputError(
            f"{WITH_BUILDS} {release} is published for another CUDA,"
            f" and {BUILD_INDEX.owner}'s own builds are each for one minor version of CUDA",
            f"Name the minor version too, as in `cuda: {row.cuda}.8`.",
            where=row.where("cuda"),
        )
    return build_of_cuda(row.cuda)
