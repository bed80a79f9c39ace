"""Reads the user's pip, uv and Poetry settings that apply outside any project."""

import configparser
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import site_config_path, user_config_path

from gpumatrix.errors import InputError
from gpumatrix.system import limits
from gpumatrix.system.documents import parse_toml
from gpumatrix.system.text import read_text

_Stamp = tuple[Path, int, int, int, int]  # a file, with the numbers that change when it is written


class Setting(NamedTuple):
    value: str
    origin: str  # a variable's name, or a description such as "index-url in pip's settings"


def is_true(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on", "y", "t")


def variables(prefix: str) -> dict[str, Setting]:
    """Return the environment variables with a prefix such as PIP_, by setting name (index-url for PIP_INDEX_URL)."""
    return {
        name.removeprefix(prefix).lower().replace("_", "-"): Setting(os.environ[name], name)
        for name in sorted(os.environ)
        if name.startswith(prefix) and os.environ[name]
    }


def require_readable_settings() -> None:
    """Raise InputError if a pip or uv settings file is invalid. The rest of this module silently skips such a file."""
    for file in _pip_files():
        _read_pip_file(file, configparser.RawConfigParser(strict=False))
    for file in _uv_files():
        _read_uv_file(file)


def settings_version() -> tuple[object, ...]:
    """Return a value that changes when a pip or uv settings file is created, edited or removed. No file is read."""
    return _stamps([*_pip_files(), *_uv_files()])


def _stamps(files: Iterable[Path]) -> tuple[_Stamp, ...]:
    stamps = []
    for file in files:
        with suppress(OSError):
            state = file.stat()
            stamps.append((file, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns))
    return tuple(stamps)


def pip_settings() -> dict[str, Setting]:
    """Return the settings that apply to `pip install`, from pip's files and environment variables."""
    settings = _pip_file_settings(_stamps(_pip_files())) | variables("PIP_")
    return {name: setting for name, setting in settings.items() if setting.value}


@lru_cache(maxsize=1)
def _pip_file_settings(stamps: tuple[_Stamp, ...]) -> dict[str, Setting]:
    parser = configparser.RawConfigParser(strict=False)
    for file, *_ in stamps:
        with suppress(InputError):
            _read_pip_file(file, parser)
    settings = {}
    for section in filter(parser.has_section, ("global", "install")):
        for key, value in parser.items(section):
            name = key.replace("_", "-").removeprefix("--")
            settings[name] = Setting(value, f"{name} in pip's settings")
    return settings


def _pip_files() -> list[Path]:
    """Return pip's existing settings files, from the lowest priority to the highest."""
    if (named := os.environ.get("PIP_CONFIG_FILE")) == os.devnull:
        return []
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    system = [site_config_path("pip", appauthor=False) / name, Path("/etc", name)]
    user = [Path.home() / ("pip" if sys.platform == "win32" else ".pip") / name, _config_home() / "pip" / name]
    if sys.platform == "darwin":
        user.append(user_config_path("pip") / name)
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    files = system + ([] if named and Path(named).is_file() else user) + ([Path(active, name)] if active else [])
    return [file for file in (*files, Path(named or "")) if file.is_file()]


def uv_reads_projects() -> bool:
    """Return whether uv looks for settings in a project's folder."""
    return not (os.environ.get("UV_CONFIG_FILE") or is_true(os.environ.get("UV_NO_CONFIG")))


def uv_files() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the path and the parsed settings of the user's uv.toml, then of the system's, which has lower priority."""
    for file in _uv_files():
        with suppress(InputError):
            yield file.absolute(), _read_uv_file(file)


def _uv_files() -> list[Path]:
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    files = [_config_home() / "uv/uv.toml"] if uv_reads_projects() else []
    if files and not is_true(os.environ.get("UV_NO_SYSTEM_CONFIG")):
        system = [site_config_path("uv", appauthor=False) / "uv.toml", Path("/etc/uv/uv.toml")]
        files += [file for file in system if file.is_file()][:1]
    return [file for file in files if file.is_file()]


def combined(layers: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Merge uv settings from several sources. Lists and tables are joined; for any other value, the first one wins."""
    settings: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, list) and isinstance(settings.get(key), list):
                settings[key] = [*settings[key], *value]
            elif isinstance(value, dict) and isinstance(settings.get(key), dict):
                settings[key] = combined([settings[key], value])
            else:
                settings.setdefault(key, value)
    return settings


def _read_pip_file(file: Path, parser: configparser.RawConfigParser) -> None:
    try:
        parser.read_string(_text(file))
    except configparser.Error as error:  # its own message would quote the line, which may hold a login
        raise InputError(
            "is not a valid pip configuration file", "Run `pip config list` to see the error.", where=str(file)
        ) from error


def _read_uv_file(file: Path) -> dict[str, Any]:
    try:
        return parse_toml(_text(file))
    except ValueError as error:
        raise InputError(f"is not valid TOML: {error}", "Correct the file, and run again.", where=str(file)) from error


def _text(file: Path) -> str:
    return read_text(file, "Check that this is the right file.", "replace", limit=limits.SETTINGS_BYTES)


def poetry_file() -> Path:
    named = os.environ.get("POETRY_CONFIG_DIR")
    return (Path(named) if named else user_config_path("pypoetry", appauthor=False, roaming=True)) / "config.toml"


def _config_home() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("APPDATA") or user_config_path(roaming=True))
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
