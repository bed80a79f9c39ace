"""Says in plain words why a row does not resolve, and looks for a change that does."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from gpumatrix.conformance.common.names import wheel_family
from gpumatrix.errors import InputError
from gpumatrix.frameworks.nvidia import library_version
from gpumatrix.lock.pins import NEVER, own_pins, solve_row
from gpumatrix.lock.releases import Conflict
from gpumatrix.lock.uv import Pins, Resolver, Unsatisfiable
from gpumatrix.model.row import Row
from gpumatrix.model.versions import major, minor_release

_TENSORFLOW_RELEASES_TO_TRY = 6


def explain_conflict(resolver: Resolver, row: Row, releases: Pins, explanation: str) -> Conflict:
    return Conflict(
        conflict_words(releases, explanation), _fix(resolver, row, releases, explanation), _without_markers(explanation)
    )


def _without_markers(explanation: str) -> str:
    """They are all true for a row."""
    return re.sub(r"\{[^{}]*\}", "", explanation)


def conflict_words(releases: Pins, explanation: str) -> str:
    explanation = _without_markers(explanation)
    pins = re.findall(r"(\S+?)(?:\[[\w,-]+\])?[=<>]=(\S+) depends on ([\w.-]+)([=<>!~]\S*?),?(?: |$)", explanation)
    clashes = [(a, b) for a in pins for b in pins if a[2] == b[2] and a[0] < b[0]]
    if clashes:
        return " but ".join(
            f"{who} {releases.get(who, release)} needs {name}{pin}" for who, release, name, pin in clashes[0]
        )
    return explanation.removeprefix("Because ").partition(", we can conclude")[0]


def needless_extra(explanation: str) -> str | None:
    """An override that drops a package which has no wheel, and which only TensorFlow's CUDA extra asks for."""
    found = re.search(r"([\w-]+)==\S+ has no wheels.*? tensorflow\[and-cuda\]\S* depends on \1\b", explanation)
    return f"{found[1]}; {NEVER}" if found and not wheel_family(found[1]) else None


def _fix(resolver: Resolver, row: Row, releases: Pins, explanation: str) -> str:
    dropping = needless_extra(_without_markers(explanation))
    if dropping and _resolves(resolver, replace(row, overrides=(*row.overrides, dropping)), releases):
        return f"Add to the row: overrides: {json.dumps([dropping])}"
    bare = replace(row, packages=(), overrides=())
    if releases and bare != row and _resolves(resolver, bare, releases):
        return "Loosen the row's packages and overrides, without which it resolves."
    if len(releases) < 2:
        return "Try another Python or release, or list the unmet requirement under the row's overrides."
    for tensorflow in _tensorflow_releases(resolver, releases["tensorflow"]):
        candidate = {**releases, "tensorflow": tensorflow}
        shared = _shared_libraries(resolver, row, candidate)
        if shared and _resolves(resolver, replace(row, cuda=shared["cuda"], cudnn=shared["cudnn"]), candidate):
            moved = {} if candidate == releases else {"tensorflow": tensorflow}
            return "Set in the row: " + ", ".join(f"{key}: {value}" for key, value in {**moved, **shared}.items())
    return "Give torch and TensorFlow a row each: no nearby release shares one CUDA and cuDNN major with this torch."


def _tensorflow_releases(resolver: Resolver, release: str) -> Iterator[str]:
    following: str | None = release
    for _ in range(_TENSORFLOW_RELEASES_TO_TRY):
        if following is None:
            return
        yield following
        version = Version(following)
        following = resolver.version_of(f"tensorflow=={version.major}.{version.minor + 1}.*")


def _shared_libraries(resolver: Resolver, row: Row, releases: Pins) -> dict[str, str] | None:
    """The newer of the frameworks' CUDA and cuDNN, where both use the same majors and so can share them."""
    try:
        pins = own_pins(resolver, row, releases).values()
    except Unsatisfiable:
        return None
    shared = {}
    for key, name in (("cuda", "cuda-runtime"), ("cudnn", "cudnn")):
        versions = [version for own in pins if (version := library_version(own, name))]
        if len(versions) < len(pins) or len({major(version) for version in versions}) > 1:
            return None
        shared[key] = minor_release(max(versions, key=Version))
    return shared


def _resolves(resolver: Resolver, row: Row, releases: Pins) -> bool:
    try:
        solve_row(resolver, row, releases, {})
    except (Unsatisfiable, Conflict, InputError):
        return False
    return True
