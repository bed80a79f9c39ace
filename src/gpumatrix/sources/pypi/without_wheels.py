"""Resolves requirements of which some have only a source distribution. No code of such a package is run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from packaging.version import Version

from gpumatrix.frameworks import FRAMEWORKS, provided_by
from gpumatrix.model.distribution import Distribution
from gpumatrix.sources.pypi.locked_files import locked_wheel
from gpumatrix.sources.pypi.release_metadata import metadata_of
from gpumatrix.sources.pypi.sdists import read_sdist
from gpumatrix.sources.pypi.uv import Pins, Resolver
from gpumatrix.sources.pypi.uv_messages import Unsatisfiable
from gpumatrix.sources.wheels.reader import WheelReader
from gpumatrix.sources.wheels.repacking import CannotRepack, is_sdist

_MOST_ROUNDS = 40
# NVIDIA's source distributions hold only a script that downloads the wheel from its own index.
_DOWNLOADER_NAME, _DOWNLOADER_BACKEND = re.compile(r"nvidia-|tensorrt(-|$)"), re.compile(r"wheel.stub|nvidia.stub")


def solve_allowing_sdists(
    resolver: Resolver,
    requirements: Sequence[str],
    *,
    overrides: Sequence[str] = (),
    constraints: Sequence[str] = (),
    prefer: Mapping[str, str] | None = None,
    may_build: bool = False,
) -> tuple[Resolver, Pins]:
    """Resolve as `Resolver.solve` does, but accept a source distribution where no wheel fits.

    Unless `may_build` is set, it must be one that can be repacked as a wheel. Also return a resolver that accepts the
    same source distributions from the start.
    """
    refused: set[str] = set()
    before_previews: tuple[Resolver, Pins] | None = None
    for _ in range(_MOST_ROUNDS):
        try:
            pins = resolver.solve(requirements, overrides=overrides, constraints=constraints, prefer=prefer)
        except Unsatisfiable as error:
            if not (more := error.without_wheels - refused - resolver.from_source.keys()):
                if before_previews:
                    return before_previews
                raise
            resolver = resolver.with_sdists(more)
            continue
        sdists = (name for name in resolver.from_source if name in pins)
        read = {name: requirements_of(resolver, name, pins[name], may_build=may_build) for name in sdists}
        if read.items() <= resolver.from_source.items():
            # uv takes a pre-release if that is the only release with a wheel, where pip would build the final one.
            previews = {name for name, version in pins.items() if Version(version).is_prerelease}
            if before_previews or not previews:
                return resolver, pins
            before_previews = resolver, pins
            resolver = resolver.with_sdists(name for name in previews if _has_final_sdist(resolver, name, may_build))
            continue
        refused |= {name for name, requires in read.items() if requires is None}
        known = {**resolver.from_source, **read}
        resolver = replace(resolver, from_source={name: needs for name, needs in known.items() if needs is not None})
    resolver = replace(resolver, from_source={})
    return resolver, resolver.solve(requirements, overrides=overrides, constraints=constraints, prefer=prefer)


def _has_final_sdist(resolver: Resolver, name: str, may_build: bool) -> bool:
    release = resolver.with_sdists([name]).version_of(name)
    if not release or Version(release).is_prerelease:
        return False
    return requirements_of(resolver, name, release, may_build=may_build) is not None


def requirements_of(resolver: Resolver, name: str, version: str, *, may_build: bool = False) -> tuple[str, ...] | None:
    """Return what a release requires, or None if it has neither a wheel nor a source distribution that a row can use.

    If only building it would tell what it requires, it is taken to require nothing.
    """
    try:
        offered = resolver.locate({name: version})[0]
    except Unsatisfiable:
        return None
    if not is_sdist(offered.file or ""):
        return metadata_of(offered).requires_dist
    if (repacked := _repacked_requirements(offered)) is not None:
        return repacked
    return tuple(read_sdist(offered).requires or ()) if may_build and _is_buildable(offered) else None


def must_be_built(file: Distribution, *, skips_extensions: bool) -> bool:
    """Return whether a file is a source distribution that repacking does not turn into a wheel.

    With `skips_extensions`, one that works without its compiled modules is repacked without them.
    """
    if not is_sdist(file.file or ""):
        return False
    return _repacked_requirements(file) is None or (read_sdist(file).kind == "native" and not skips_extensions)


@cache
def _repacked_requirements(file: Distribution) -> tuple[str, ...] | None:
    sdist, name = read_sdist(file), file.name
    # A framework's name alone marks an sdist as GPU code, but TensorFlow 2.12 requires one of JAX, which has none.
    is_plain = sdist.kind in ("python", "native") or (name in FRAMEWORKS and FRAMEWORKS[name].is_pure_python)
    if sdist.is_placeholder or not is_plain:
        return None
    try:
        return tuple(WheelReader().facts(locked_wheel(file), lambda _: file.address or "").contents.requires)
    except CannotRepack:
        return None


def _is_buildable(file: Distribution) -> bool:
    sdist = read_sdist(file)
    settings = sdist.tree.texts.get("pyproject.toml", "")
    is_downloader = _DOWNLOADER_NAME.match(file.name) or _DOWNLOADER_BACKEND.search(settings)
    return not (sdist.is_placeholder or is_downloader or provided_by(file.name))
