"""Looks up the releases that a version range or `latest` covers on the index, and records them in releases.json."""

from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Annotated

from packaging.version import Version
from pydantic import BaseModel, Field

from gpumatrix.conformance.common.names import numbers
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.conda import CONDA_FORGE
from gpumatrix.model.platforms import LINUX, Platform
from gpumatrix.model.row import Indexes, Matrix
from gpumatrix.model.versions import major, minor_release, python_minors
from gpumatrix.sources.conda.solver import CondaSolver
from gpumatrix.sources.pypi.nvidia import FIRST_WHEELS
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.toolchains.releases import tool_releases
from gpumatrix.subjects.matrix.load import load_matrix
from gpumatrix.subjects.matrix.ranges import Releases, VersionRange
from gpumatrix.system import limits
from gpumatrix.system.documents import read_stored
from gpumatrix.system.file_kinds import RELEASES
from gpumatrix.system.files import has_text
from gpumatrix.system.ownership import write_ours
from gpumatrix.system.secrets import keep_private

RECORD_FORMAT = 1
_CONDA_NAMES = {"cuda": "cudatoolkit", "cudnn": "cudnn"}  # for the releases that have no wheels


class Record(BaseModel):
    """The contents of releases.json: the releases that each range in the matrix file stands for."""

    format_version: int = RECORD_FORMAT
    releases: dict[str, list[Annotated[str, Field(pattern=r"^\d[\da-z.]*$")]]] = {}


class Unrecorded(Exception):
    """Raised in offline mode when releases.json has no entry for a version range in the matrix file."""


def record_beside(matrix_file: Path) -> Path:
    return matrix_file.parent / "environments" / "releases.json"


def question_of(axis: str, version_range: VersionRange, python: str, platform: Platform = LINUX) -> str:
    """Return the key under which releases.json stores a version range. Existing files depend on this exact text."""
    question = f"{axis} {version_range} for Python {python}"
    return question if platform == LINUX else f"{question} on {platform}"


def record_text(releases: dict[str, list[str]]) -> str:
    return Record(releases=dict(sorted(releases.items()))).model_dump_json(indent=1) + "\n"


def _pythons_before(python: str) -> list[str]:
    return [f"3.{minor}" for minor in python_minors() if (3, minor) < numbers(python)[:2]]


def _had_ended(answers: list[list[str]]) -> bool:
    """Return whether a range's recorded releases, by Python from oldest to newest, stop before the last Python.

    A later Python had no releases then either, so the one that each new year brings needs no entry.
    """
    return any(answers) and not answers[-1]


def open_matrix(
    file: Path,
    *,
    record: bool = False,
    upgrade: bool = False,
    as_of: date | None = None,
    offline: bool = False,
    platform: Platform = LINUX,
    before_recording: Callable[[Matrix], None] = lambda matrix: None,
) -> Matrix:
    """Load a matrix file. Expand version ranges from releases.json, so a new release changes no row until `upgrade`.

    `before_recording` is called before releases.json is written, so that a command can still reject its input.
    """
    path = record_beside(file)
    remedy = "Restore the file from version control, or remove it and run `gpumatrix lock`."
    known = Record()
    if path.exists():
        known = read_stored(path, Record, newest_format=RECORD_FORMAT, remedy=remedy, limit=limits.LOCK_BYTES)
    used: dict[str, list[str]] = {}

    def releases_on(indexes: Indexes, of_row: Platform) -> Releases:
        def releases(axis: str, version_range: VersionRange, python: str) -> list[str]:
            question = question_of(axis, version_range, python, of_row)
            if question not in (used if upgrade else known.releases):
                earlier = (question_of(axis, version_range, older, of_row) for older in _pythons_before(python))
                if not upgrade and _had_ended([known.releases[key] for key in earlier if key in known.releases]):
                    return []
                if offline:
                    raise Unrecorded(f"{path} does not list the releases of {question}")
                resolver = Resolver(python, indexes, as_of, platform=of_row)
                known.releases[question] = list_releases(resolver, axis, version_range)
            return used.setdefault(question, known.releases[question])

        return releases

    matrix = load_matrix(file, releases_on, platform)
    keep_private(setting for row in matrix.rows for setting in row.env)
    if record and used:
        # Another matrix file in the same folder may need the answers that this one does not.
        text = record_text(known.releases)
        if not has_text(path, text):
            before_recording(matrix)
            write_ours(path, text, RELEASES)
    return matrix


def list_releases(resolver: Resolver, axis: str, version_range: VersionRange) -> list[str]:
    """List the newest release of each minor version in a range, oldest first. For gcc, list the major versions."""
    if axis == "nvcc" or axis == "gcc":
        series = minor_release if axis == "nvcc" else major
        known = tool_releases("nvcc" if axis == "nvcc" else "gcc", resolver.platform, as_of=resolver.as_of)
        fitting = list(dict.fromkeys(series(release) for release in known if version_range.holds(release)))
        return fitting if version_range.limits else fitting[-1:]
    if axis == "cudnn":
        newest_cuda = Version(resolver.version_of("cuda-toolkit") or "0").major
        packages = [f"nvidia-cudnn-cu{cuda}" for cuda in range(11, newest_cuda + 1)]
    else:
        packages = ["cuda-toolkit" if axis == "cuda" else axis]
    found = {release for package in packages for release in newest_of_each_minor(resolver, package, version_range)}
    if axis in FRAMEWORKS and FRAMEWORKS[axis].is_pure_python:
        found = {release for release in found if resolver.resolves(f"{axis}=={release}")}
    if axis in FIRST_WHEELS and version_range.reaches_before(FIRST_WHEELS[axis]):
        builds = CondaSolver().builds(_CONDA_NAMES[axis], [CONDA_FORGE], resolver.platform, resolver.as_of)
        found |= {build.version for build in builds if version_range.holds(build.version)}
    releases = sorted(set(map(minor_release, found)) if axis in ("cuda", "cudnn") else found, key=Version)
    return releases if version_range.limits else releases[-1:]


def newest_of_each_minor(resolver: Resolver, package: str, version_range: VersionRange) -> list[str]:
    found: list[str] = []
    limits = [version_range.limits] if version_range.limits else []
    while release := resolver.version_of(package + ",".join([*limits, *(f"<{minor_release(v)}" for v in found[-1:])])):
        # With no final release left, uv offers a preview.
        if Version(release).is_prerelease:
            break
        found.append(Version(release).public)
        if not version_range.limits:
            break
    return found
