"""Reads the packages in a pylock.toml, which is also the format in which uv returns its resolutions."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from gpumatrix.dependencies.manifest import table
from gpumatrix.dependencies.texts import beside
from gpumatrix.model.distribution import Distribution, Origin
from gpumatrix.model.markers import holds
from gpumatrix.model.platforms import ROW_GLIBC, Python
from gpumatrix.model.tags import best_wheel

# Most machines have a newer glibc than a row does, so a project may use wheels for any glibc up to this one.
NEWEST_GLIBC = 40


def of_pylock(
    document: Mapping[str, Any], file: Path, python: Python, extras: Collection[str] = ()
) -> Iterator[Distribution]:
    """Yield the packages that a pylock.toml installs for this Python and these extras."""
    groups = [*extras, *document.get("default-groups", ())]
    if not document["lock-version"].startswith("1."):
        raise ValueError(f"its lock-version is {document['lock-version']}, but gpumatrix reads only version 1")
    for package in document.get("packages", ()):
        if holds(package.get("marker"), python, extras, groups):
            yield _package(package, file, python)


def _package(given: Mapping[str, Any], lock: Path, python: Python) -> Distribution:
    def address(archive: Mapping[str, Any]) -> str:
        return str(archive.get("url") or beside(lock, archive["path"]).resolve().as_uri())

    archives = [*given.get("wheels", ()), *(given[key] for key in ("archive", "sdist") if key in given)]
    wheels = {_file_name(archive): archive for archive in archives if _file_name(archive).endswith(".whl")}
    sdist = next((archive for archive in archives if _file_name(archive) not in wheels), None)
    times = [archive.get("upload-time") for archive in archives]
    package = Distribution(
        canonicalize_name(given["name"], validate=True),
        given.get("version", ""),
        index=given.get("index"),
        origin=Origin.LOCAL_FOLDER if "directory" in given else Origin.WHEEL,
        sdist=address(sdist) if sdist else None,
        sdist_sha256=table(sdist or {}, "hashes").get("sha256"),
        marker=given.get("marker", ""),
        has_variants=not all(map(_is_plain_wheel, wheels)),
        released=min((time.date() for time in times if isinstance(time, datetime)), default=None),
    )
    if best := wheel_for(wheels, python):
        wheel, version = wheels[best], str(Version(package.version or best.split("-")[1]))
        sha256, size = table(wheel, "hashes").get("sha256"), wheel.get("size")
        return replace(package, version=version, file=best, sha256=sha256, size=size, address=address(wheel))
    if "vcs" in given or package.has_variants:
        return replace(package, origin=Origin.REPOSITORY if "vcs" in given else Origin.VARIANT_WHEELS)
    return replace(package, origin=Origin.SDIST if sdist else Origin.URL if "archive" in given else package.origin)


@cache
def _is_plain_wheel(file: str) -> bool:
    """Return False for a wheel variant, whose file name has a label after the platform tag."""
    try:
        return bool(parse_wheel_filename(file))
    except InvalidWheelFilename:
        parse_wheel_filename(f"{file.rpartition('-')[0]}.whl")  # raises if the name is not a variant's either
        return False


def wheel_for(files: Iterable[str], python: Python) -> str | None:
    """Choose the best wheel for this Python. Prefer wheels that run on ROW_GLIBC, the glibc of test environments."""
    listed, row_tag = sorted(filter(_is_plain_wheel, files), reverse=True), f"manylinux_2_{ROW_GLIBC}"
    as_if_older = {re.sub(r"manylinux_2_\d+", row_tag, file): file for file in listed}
    return best_wheel(listed, python) or as_if_older.get(best_wheel(as_if_older, python) or "")


def newer_glibc(package: Distribution, python: Python) -> str | None:
    """Return the glibc version that a package's wheel needs, or None if ROW_GLIBC (the baseline) is new enough."""
    if not package.file or best_wheel([package.file], python):
        return None
    return f"2.{min(map(int, re.findall(r'manylinux_2_([0-9]+)', package.file)))}"


def _file_name(archive: Mapping[str, Any]) -> str:
    return str(archive.get("name") or unquote(urlsplit(archive.get("url") or archive["path"]).path.rpartition("/")[2]))
