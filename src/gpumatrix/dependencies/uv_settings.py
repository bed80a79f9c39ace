"""Combines uv's settings from the environment, the project, the user and the system, as uv does."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpumatrix.dependencies import build_settings
from gpumatrix.dependencies.manifest import Index, Manifest, Place, Role
from gpumatrix.dependencies.requirements import Reader, set_by_package
from gpumatrix.dependencies.texts import Texts
from gpumatrix.dependencies.uv_tables import ROLES, add_overrides, indexes_in, project_settings, workspace_root
from gpumatrix.frameworks.builds import BACKEND_SETTING, public_address
from gpumatrix.system.user_settings import combined, is_true, uv_files, uv_reads_projects, variables


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These two kinds are handed to uv as they are.
_STEERING = _names(
    """dependency-metadata exclude-dependencies exclude-newer exclude-newer-package fork-strategy index-strategy
    no-binary-package no-build no-build-package no-index prerelease prerelease-package proxy-index resolution"""
)
_NETWORK = _names(
    """allow-insecure-host http-proxy https-proxy keyring-provider native-tls no-proxy offline preview preview-features
    system-certs tls-ca-store"""
)
_INDEXES = _names("default-index extra-index-url find-links index index-url")
_APPLIED = _names(
    """conflicts constraint constraint-dependencies default-groups dependency-groups dev-dependencies environments
    no-binary no-deps no-sources no-sources-package only-binary override override-dependencies package pip
    require-hashes required-environments sources torch-backend workspace"""
)
# Variables with no key in a settings file, which say how to connect to an index and log in to it.
_CONNECTION = re.compile(
    r"(http|request)-.*|index-.*-(username|password)|insecure-host|credentials-dir|.*-(token|endpoint-url)"
    r"|concurrent-.*|lock-timeout|stack-size|api-key"
)
# These decide how uv builds, installs, publishes and logs, and not which packages it chooses.
_HARMLESS = re.compile(
    r"(no-)?(cache|build-[a-z]|compile-bytecode|config|emit|env-file|annotat|header|strip-|install|managed|progress"
    r"|editable|sync|dev$|system|verify-hashes|wrap|modify-path|github).*|(extra-build|python-(?!version|platform)"
    r"|pypy|publish|tool|venv|init|internal|run-|reinstall|audit|malware|log|unmanaged).*"
    r"|add-bounds|allow-empty-requirements|break-system-packages|check-url|custom-compile-command|frozen"
    r"|generate-hashes|hide-build-output|link-mode|locked|output-file|prefix|project-environment|python"
    r"|require-build-hashes|required-version|strict|target|trusted-publishing|universal|version"
)
_LISTED = _names(
    "constraint extra-index-url no-binary-package no-build-package no-sources-package override preview-features"
)
_SWITCHES = _names("no-binary no-build no-sources require-hashes")
_USERS_FILE = "the user's uv.toml"
_FILES: dict[str, Role] = {"constraint": "constraint", "override": "override"}


@dataclass(frozen=True)
class _Layer:
    settings: Mapping[str, Any]
    start: Place
    is_users: bool = False  # the settings are the user's own, and not the project's
    is_environment: bool = False

    def name_of(self, key: str) -> str:
        if self.is_environment:
            return f"UV_{key.upper().replace('-', '_')}"
        return f"{key} in {_USERS_FILE if self.is_users else self.start.file}"


def steers_uv(folder: Path, texts: Texts) -> tuple[bool, bool]:
    """Return whether settings change the packages that `uv pip install` chooses, as a pair: (project's, user's)."""
    project = user = False
    for layer in _layers(folder, texts, for_pip=True):
        keys = {key for key in layer.settings if not (key in _NETWORK | {"pip"} or _is_harmless(key))}
        keys -= {"conflicts", "default-groups", "dev-dependencies", "package", "sources", "workspace"} | _INDEXES
        kinds = {index.kind for index in indexes_in(layer.settings, layer.start)} - {"explicit"}
        if layer.is_users:  # a default index there is a mirror, which is used whatever the installer
            user |= bool(keys or kinds - {"default"})
        else:
            project |= bool(keys or kinds)
    return project, user


def has_pip_settings(folder: Path, texts: Texts) -> bool:
    """Return whether the project has a setting that only `uv pip` reads."""
    settings, _ = project_settings(folder, texts)
    return BACKEND_SETTING in settings or not all(map(_is_harmless, settings.get("pip", ())))


def network_settings(folder: Path, texts: Texts) -> dict[str, Any]:
    """Return the network settings, such as proxies, from uv's configuration files (not from UV_* variables)."""
    layers = [layer for layer in _layers(folder, texts, for_pip=True) if not layer.is_environment]
    return {key: value for key, value in _combined(layers).items() if key in _NETWORK}


def uv_variables(env: Mapping[str, str], *, with_settings: bool) -> dict[str, str]:
    """Drop the UV_* variables from `env`, except network ones. `with_settings` keeps those for `uv lock` too."""
    kept = _NETWORK | {"cache-dir"}
    if with_settings:
        kept |= _STEERING | _INDEXES | {"no-sources", "no-sources-package", "no-config", "no-system-config"}

    def is_kept(name: str) -> bool:
        key = name.removeprefix("UV_").lower().replace("_", "-")
        return not name.startswith("UV_") or key in kept or bool(_CONNECTION.fullmatch(key))

    return {name: value for name, value in env.items() if is_kept(name)}


def apply_uv_settings(manifest: Manifest, texts: Texts) -> None:
    for_pip = manifest.installer == "uv pip"
    root = workspace_root(manifest.file, texts) if manifest.tool == "uv" else manifest.file
    layers = _layers(root.parent, texts, for_pip=for_pip)
    settings, place = _combined(layers), Place(manifest.file)
    for layer in layers:
        unknown = layer.settings.keys() - _STEERING - _NETWORK - _INDEXES - _APPLIED
        manifest.unknown_settings += [layer.name_of(key) for key in sorted(unknown) if not _is_harmless(key)]
    scoped = {} if for_pip else {key: manifest.uv_settings[key] for key in ROLES if key in manifest.uv_settings}
    unscoped = {key: value for key, value in manifest.uv_settings.items() if key not in ROLES}
    manifest.uv_settings = unscoped | {key: value for key, value in settings.items() if key in _STEERING} | scoped
    if settings.get("no-sources"):
        manifest.sources = {}
    for name in settings.get("no-sources-package", ()):
        manifest.sources.pop(canonicalize_name(name), None)
    for key in ("no-binary", "only-binary"):
        names = settings.get(key) or ()
        for name in [":all:"] if names is True else names:
            manifest.entries += set_by_package(manifest, f"--{key}", name, place)
    manifest.indexes, manifest.builds = _indexes(manifest, layers), build_settings.of_uv(settings)
    if for_pip:
        _apply_to_pip(manifest, layers, settings, texts)


def _apply_to_pip(manifest: Manifest, layers: list[_Layer], settings: Mapping[str, Any], texts: Texts) -> None:
    # `uv lock` takes these from pyproject.toml alone, and `uv pip` from wherever its other settings are.
    manifest.entries = [entry for entry in manifest.entries if entry.role == "requirement" or not entry.place.key]
    for layer in layers:
        add_overrides(manifest, layer.settings, layer.start, texts)
        if layer.is_users:
            manifest.users_files.append(layer.start.file)
    for key, role in _FILES.items():
        for file in map(Path, settings.get(key, ())):
            Reader(manifest, texts).file(file, role)
            manifest.users_files.append(file)
    manifest.is_complete |= bool(settings.get("no-deps"))
    manifest.switches = {"--require-hashes"} if settings.get("require-hashes") else {"--no-require-hashes"}
    if layer_with_backend := next((layer for layer in layers if BACKEND_SETTING in layer.settings), None):
        build, setting = str(settings[BACKEND_SETTING]), layer_with_backend.name_of(BACKEND_SETTING)
        if build == "auto":  # it follows the driver of the machine that installs
            manifest.unknown_settings.append(f"{setting}, which is auto")
        else:
            options = {BACKEND_SETTING: build}
            manifest.indexes.insert(
                0, Index(public_address(build), "extra", Place(manifest.file), "", setting, options)
            )


def _indexes(manifest: Manifest, layers: list[_Layer]) -> list[Index]:
    """List uv's package indexes by priority. Keep only the first default index, and the first index of each name."""
    found = []
    listed = [(layer, index) for layer in layers for index in indexes_in(layer.settings, layer.start)]
    # After the variables come the `index` tables of all files, and then their older keys.
    listed.sort(key=lambda pair: (not pair[0].is_environment, "index" not in pair[1].place.key))
    for layer, index in listed:
        if layer.is_users:
            key = "default-index" if layer.is_environment and index.kind == "default" else None
            setting = layer.name_of(key or str(index.place.key[len(layer.start.key)]))
            index = replace(index, place=Place(manifest.file), setting=setting)
        found.append(index)
    # A requirements file's own come last. A project's are among the layers, or else are used only by its sources.
    for index in manifest.indexes:
        if not index.place.key:
            found.append(index)
        elif index.name:
            found.append(replace(index, kind="explicit"))
    kept: list[Index] = []
    for index in found:
        is_second_default = index.kind == "default" and any(other.kind == "default" for other in kept)
        if not (index.name and any(other.name == index.name for other in kept)):
            if not is_second_default:
                kept.append(index)
            elif index.name:
                kept.append(replace(index, kind="explicit"))
    return kept


def _layers(folder: Path, texts: Texts, *, for_pip: bool) -> list[_Layer]:
    """List uv's settings from the environment and from each configuration file, highest priority first."""
    files = [_Layer(*project_settings(folder, texts))] if uv_reads_projects() else []
    files += [_Layer(settings, Place(file), is_users=True) for file, settings in uv_files()]
    tables = [
        replace(layer, settings=layer.settings["pip"], start=replace(layer.start, key=(*layer.start.key, "pip")))
        for layer in files
        if for_pip and "pip" in layer.settings
    ]
    return [_Layer(dict(_from_variables()), Place(Path("file")), is_users=True, is_environment=True), *tables, *files]


def _from_variables() -> Iterator[tuple[str, Any]]:
    given = {key: setting.value for key, setting in variables("UV_").items()}
    default = given.pop("default-index", "").strip()
    indexes = [{**_index_table(default), "default": True}] if default else []
    if indexes := indexes + list(map(_index_table, given.pop("index", "").split())):
        yield "index", indexes
    for key, value in given.items():
        if key == "find-links":
            yield key, [part for part in value.split(",") if "://" in part or os.path.exists(part)]  # noqa: PTH110
        elif key in _SWITCHES:
            yield key, is_true(value)
        else:
            yield key, value.split() if key in _LISTED else value


def _index_table(text: str) -> dict[str, Any]:
    named = re.fullmatch(r"([\w.-]+)=(.*)", text)
    return {"name": named[1], "url": named[2]} if named else {"url": text}


def _combined(layers: list[_Layer]) -> dict[str, Any]:
    return combined(layer.settings for layer in layers)


def _is_harmless(key: str) -> bool:
    return key not in _STEERING and bool(_HARMLESS.fullmatch(key) or _CONNECTION.fullmatch(key))
