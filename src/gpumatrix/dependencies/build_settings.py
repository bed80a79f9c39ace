"""Reads the settings with which pip, uv and pixi run builds: isolation, added requirements, variables and options."""

import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from packaging.utils import canonicalize_name

from gpumatrix.model.source_build import EVERY_PACKAGE, MATCHES_ENVIRONMENT, BuildSettings
from gpumatrix.system.user_settings import is_true

NO_ISOLATION = "no-build-isolation"


def pip_isolates(value: str) -> bool:
    """Return whether pip isolates builds, given its `no-build-isolation` setting. pip reads that value inverted."""
    return not value or is_true(value)


def of_pip(settings: Mapping[str, str]) -> BuildSettings:
    arguments: list[str] = []
    with suppress(ValueError):
        arguments = shlex.split(settings.get("config-settings", ""))
    unisolated = () if pip_isolates(settings.get(NO_ISOLATION, "")) else [EVERY_PACKAGE]
    return BuildSettings(frozenset(unisolated), arguments={EVERY_PACKAGE: arguments})


def of_uv(settings: Mapping[str, Any]) -> BuildSettings:
    listed = settings.get(f"{NO_ISOLATION}-package", ())
    names = listed.split() if isinstance(listed, str) else listed
    configured = {
        **_by_package(settings, "config-settings-package"),
        EVERY_PACKAGE: settings.get("config-settings", {}),
    }
    return BuildSettings(
        package_names([EVERY_PACKAGE] if is_true(settings.get(NO_ISOLATION, False)) else names),
        {
            name: list(map(_requirement, added))
            for name, added in _by_package(settings, "extra-build-dependencies").items()
        },
        {
            name: {variable: str(value) for variable, value in variables.items()}
            for name, variables in _by_package(settings, "extra-build-variables").items()
        },
        {name: [f"{key}={value}" for key, value in values.items()] for name, values in configured.items()},
    )


def package_names(names: Iterable[str] | bool) -> frozenset[str]:
    """Normalise a setting that lists packages, or is true for all of them."""
    if isinstance(names, bool):
        return frozenset([EVERY_PACKAGE] if names else ())
    return frozenset(name if name == EVERY_PACKAGE else canonicalize_name(name) for name in names)


def _by_package(settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in settings.get(key, {}).items()}


def _requirement(given: str | Mapping[str, Any]) -> str:
    if isinstance(given, str):
        return given
    return str(given["requirement"]) + (MATCHES_ENVIRONMENT if given.get("match-runtime") else "")
