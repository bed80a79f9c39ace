"""Applies the user's settings for pip, together with a requirements file's own options, as pip does."""

import os
from dataclasses import replace
from pathlib import Path

from gpumatrix.dependencies import build_settings
from gpumatrix.dependencies.manifest import Index, IndexKind, Manifest, Place
from gpumatrix.dependencies.requirements import Reader, set_by_package
from gpumatrix.dependencies.texts import Texts
from gpumatrix.system.user_settings import Setting, is_true, pip_settings, variables

_BY_PACKAGE = ("no-binary", "only-binary", "all-releases", "only-final")
_SWITCHES = ("pre", "no-index", "prefer-binary", "require-hashes", "no-require-hashes", "no-deps", "no-dependencies")
_APPLIED = (*_BY_PACKAGE, *_SWITCHES, "extra-index-url", "find-links", "constraint", "uploaded-prior-to")
# These decide how pip connects, builds, installs and logs, and not which packages it chooses.
_HARMLESS = frozenset(
    """break-system-packages build-constraint cache-dir cert check-build-dependencies client-cert compile config-file
    config-settings debug default-timeout disable-pip-version-check dry-run exists-action force-reinstall format
    ignore-installed index index-url keyring-provider log log-file no-build-isolation no-cache no-cache-dir no-clean
    no-color no-compile no-input no-proxy-env no-python-version-warning no-warn-conflicts no-warn-script-location prefix
    progress-bar proxy quiet refresh-package report require-venv require-virtualenv respect-virtualenv resume-retries
    retries root root-user-action src target timeout trusted-host upgrade upgrade-strategy use-feature use-pep517 user
    verbose version""".split()  # noqa: SIM905
)


def steers_pip() -> bool:
    """Return whether the user's pip settings change which packages pip chooses."""
    settings = pip_settings()
    has_links = bool(_indexes(settings, "find-links", "links", Place(Path())))
    return has_links or bool(settings.keys() - _HARMLESS - {"find-links"})


def apply_pip_settings(manifest: Manifest, texts: Texts) -> None:
    settings, place = pip_settings(), Place(manifest.file)
    manifest.unknown_settings += [settings[key].origin for key in settings.keys() - _HARMLESS - {*_APPLIED}]
    manifest.switches |= {f"--{key}" for key in _SWITCHES if key in settings and is_true(settings[key].value)}
    for key in filter(settings.__contains__, _BY_PACKAGE):
        for value in settings[key].value.split():
            manifest.entries += set_by_package(manifest, f"--{key}", value, place)
    for name in settings["constraint"].value.split() if "constraint" in settings else ():
        if not Path(name).is_file():
            manifest.unknown_settings.append(settings["constraint"].origin)
            continue
        Reader(manifest, texts).file(Path(name), "constraint")
        manifest.users_files.append(Path(name))
    if "uploaded-prior-to" in settings:
        manifest.uv_settings["exclude-newer"] = settings["uploaded-prior-to"].value
    if "trusted-host" in settings:
        manifest.uv_settings.setdefault("allow-insecure-host", []).extend(settings["trusted-host"].value.split())
    if "--pre" in manifest.switches:
        manifest.uv_settings["prerelease"] = "allow"
    if "--no-index" in manifest.switches:
        manifest.uv_settings["no-index"] = True
    manifest.is_complete |= bool(manifest.switches & {"--no-deps", "--no-dependencies"})
    manifest.builds = build_settings.of_pip({key: setting.value for key, setting in settings.items()})
    manifest.indexes = _searched(manifest, settings, place)


def _searched(manifest: Manifest, settings: dict[str, Setting], place: Place) -> list[Index]:
    """List the indexes that pip would search, in order. A file's --index-url replaces all indexes named before it."""
    in_files = [index for index in manifest.indexes if index.kind != "links"]
    links = [*_indexes(settings, "find-links", "links", place), *(i for i in manifest.indexes if i.kind == "links")]
    links = [index for index in links if _exists(index.address)]
    if manifest.uv_settings.get("no-index"):
        return links
    if default := next((index for index in in_files if index.kind == "default"), None):
        on_its_line = [index for index in in_files if index.place == default.place]
        return [*links, *dict.fromkeys([default, *on_its_line, *in_files[in_files.index(default) :]])]
    # Without the variable, the default index is the mirror that every gpumatrix command uses.
    named = _indexes(variables("PIP_"), "index-url", "default", place)
    return [*links, *named, *_indexes(settings, "extra-index-url", "extra", place), *in_files]


def _indexes(settings: dict[str, Setting], key: str, kind: IndexKind, place: Place) -> list[Index]:
    value, origin = settings.get(key, Setting("", ""))
    indexes = [Index(address, kind, place, setting=origin) for address in value.split() if _exists(address)]
    return [index if "://" in index.address else replace(index, address=_absolute(index)) for index in indexes]


def _absolute(index: Index) -> str:
    return str(Path(index.address).expanduser().absolute())


def _exists(address: str) -> bool:
    """Return whether an index is a URL or an existing folder. pip ignores a folder that does not exist."""
    return "://" in address or os.path.exists(os.path.expanduser(address))  # noqa: PTH110, PTH111 - these never raise
