"""From a row to the exact version of every package in it."""

import re
from collections.abc import Mapping
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpumatrix.errors import InputError, MachineError
from gpumatrix.frameworks.nvidia import library_version
from gpumatrix.lock import nvidia
from gpumatrix.lock.releases import Conflict, find_release
from gpumatrix.lock.uv import Pins, Resolver
from gpumatrix.model.row import Row
from gpumatrix.model.versions import cuda_of_build, major, minor_release, python_minors

_SUITE_NEEDS = ("numpy", "pytest")
# An override whose marker is never true takes a package out.
NEVER = "sys_platform == 'never'"


def framework_requirement(framework: str, release: str) -> str:
    return f"tensorflow[and-cuda]=={release}" if framework == "tensorflow" else f"{framework}=={release}"


def find_frameworks(resolver: Resolver, row: Row) -> tuple[Resolver, Pins]:
    """The exact release of each framework, and a resolver that takes torch from the right index."""
    if row.cuda:
        nvidia.check_cuda_exists(resolver, row, row.cuda)
    releases = {
        name: find_release(resolver, name, version, label=name, where=row.where(name))
        for name, version in row.frameworks.items()
    }
    if "torch" in releases and (build := _other_torch_build(resolver, row, releases["torch"])):
        published = releases["torch"]
        resolver = replace(resolver, torch_build=build)
        if not (built := resolver.version_of(f"torch=={published}+{build}")):
            raise Conflict(
                f"PyTorch has no {build} build of torch {published} for Python {row.python}",
                "Remove cuda and the build label from the row to take torch's default build, "
                "or name a CUDA that this release was built for.",
            )
        releases["torch"] = built
    return resolver, releases


def solve_row(resolver: Resolver, row: Row, releases: Pins, prefer: Mapping[str, str]) -> Pins:
    """Raises Unsatisfiable where the pins disagree."""
    requirements = [framework_requirement(name, release) for name, release in releases.items()]
    overrides = list(row.overrides)
    if row.cuda or row.cudnn:
        libraries = nvidia.choose_libraries(resolver, row, own_pins(resolver, row, releases))
        by_user = {canonicalize_name(Requirement(text).name) for text in row.overrides}
        forced = [f"{name}=={version}" for name, version in libraries.forced.items() if name not in by_user]
        requirements += forced
        overrides += [*forced, *(f"{name}; {NEVER}" for name in sorted(libraries.dropped - by_user))]
    requirements += [*row.packages, *row.overrides, *row.project_packages, *_SUITE_NEEDS]
    return resolver.solve(requirements, overrides=overrides, prefer=prefer)


def own_pins(resolver: Resolver, row: Row, releases: Pins) -> dict[str, Pins]:
    return {
        name: resolver.solve([framework_requirement(name, release)], overrides=row.overrides)
        for name, release in releases.items()
    }


def check_packages_exist(resolver: Resolver, row: Row, explanation: str) -> None:
    """A misspelt package or a gap in a mirror is not a conflict of the row's."""
    pythons = [row.python, *(f"3.{minor}" for minor in python_minors())]
    for key, requirements in (("packages", row.packages), ("overrides", row.overrides)):
        for text in requirements:
            requirement = Requirement(text)
            if requirement.marker or any(replace(resolver, python=python).version_of(text) for python in pythons):
                continue
            newest = resolver.version_of(requirement.name)
            raise InputError(
                f"no wheel on the package index fits {text!r}",
                f"The newest {requirement.name} for this Python is {newest}."
                if newest
                else "Check the name. A row takes wheels only, not source packages.",
                where=row.where(key),
            )
    if absent := re.search(r"(\S+) was not found in the (?:package registry|provided package)", explanation):
        raise MachineError(
            f"the package index lacks {absent[1]}, which this row needs",
            "Check that the index's address is right and that it mirrors this package.",
        )


def _other_torch_build(resolver: Resolver, row: Row, release: str) -> str | None:
    """The build to take from PyTorch's index, or None where the default index's build serves."""
    if row.torch_build == "cpu":
        return "cpu"
    if not row.cuda:
        return None
    pins = resolver.solve([f"torch=={release}"], overrides=row.overrides)
    runtime = library_version(pins, "cuda-runtime")
    if row.torch_build:
        is_default = runtime and minor_release(runtime) == cuda_of_build(row.torch_build)
        return None if is_default else row.torch_build
    if runtime and major(runtime) == major(row.cuda):
        return None
    if "." not in row.cuda:
        raise InputError(
            f"torch {release} is published for another CUDA, and PyTorch's own builds go by minor version",
            f"Name the minor version too, as in `cuda: {row.cuda}.8`.",
            where=row.where("cuda"),
        )
    return "cu" + minor_release(row.cuda).replace(".", "")
