"""Evaluates environment markers for a target Python and platform, whichever machine gpumatrix runs on."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpumatrix.model.platforms import NEWEST_PATCH, Python

_EVERYWHERE = {
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
    "platform_release": "0",
    "platform_version": "",
}


def allows(pythons: SpecifierSet, minor: str) -> bool:
    """Return whether a Requires-Python specifier includes any patch release of a minor version, such as 3.12."""
    return any(pythons.contains(f"{minor}.{patch}") for patch in (0, NEWEST_PATCH, *range(1, 30)))


def applies(requirement: Requirement, python: Python, extras: Collection[str] = ()) -> bool:
    """Return whether a requirement's marker holds. If Python's patch version is unknown, try the oldest and newest."""
    if not requirement.marker:
        return True
    patches = (0, NEWEST_PATCH) if python.patch is None else (python.patch,)
    return any(holds(str(requirement.marker), replace(python, patch=patch), extras) for patch in patches)


def holds(marker: str | None, python: Python, extras: Collection[str] = (), groups: Collection[str] = ()) -> bool:
    """Return whether an environment marker from a project's dependency files or lock file is true for `python`.

    As in Poetry and uv, `extra == "a"` tests whether `a` is among the chosen extras.
    """
    if not marker:
        return True
    values = {**_environment(python), "extras": frozenset(extras), "dependency_groups": frozenset(groups)}
    return _with_set_of_extras(marker).evaluate(values, context="lock_file")


def parse_if_applies(text: str, python: Python, extras: Collection[str] = ()) -> Requirement | None:
    """Parse a wheel's Requires-Dist line into a requirement with a normalised name and no marker.

    Return None if the marker is false, or if the line is invalid, as some in old wheels are. As pip does, this
    evaluates the marker for each extra in turn.
    """
    try:
        requirement = Requirement(text)
        marker = requirement.marker
        if marker and not any(marker.evaluate({**_environment(python), "extra": extra}) for extra in {"", *extras}):
            return None
    except ValueError:
        return None
    requirement.name, requirement.marker = canonicalize_name(requirement.name), None
    return requirement


@cache
def _with_set_of_extras(marker: str) -> Marker:
    def membership(found: re.Match[str]) -> str:
        return f"{found['name']} {'in' if found['sign'] == '==' else 'not in'} extras"

    text = re.sub(r'\bextra (?P<sign>[=!]=) (?P<name>"[^"]*")', membership, str(Marker(marker)))
    return Marker(re.sub(r'(?P<name>"[^"]*") (?P<sign>[=!]=) extra\b', membership, text))


@cache
def _environment(python: Python) -> dict[str, Any]:
    full = python.full_version
    versions = {"python_version": python.version, "python_full_version": full, "implementation_version": full}
    return _EVERYWHERE | python.platform.markers | versions


def with_marker(requirement: str, marker: str) -> str:
    name, _, existing = requirement.partition(";")
    return requirement if not marker else f"{name}; ({existing}) and {marker}" if existing else f"{name}; {marker}"
