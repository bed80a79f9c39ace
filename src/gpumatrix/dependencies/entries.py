"""Parses one requirement, in any form that pip accepts, into an Entry."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement

from gpumatrix.dependencies.manifest import Entry, Place, Role
from gpumatrix.dependencies.texts import Texts, beside
from gpumatrix.model.distribution import Origin
from gpumatrix.model.markers import applies
from gpumatrix.model.platforms import Python
from gpumatrix.model.row import DEFAULT_PYTHON
from gpumatrix.system import limits
from gpumatrix.system.secrets import expand_variables

_UNNAMED = "unnamed"
_ARCHIVE = re.compile(r"([\w.-]+?)-(\d[\w.+!]*?)(-[^/\\]*\.whl|\.zip|\.tar\.gz|\.tgz)")
_LOCATION = re.compile(r"[\w+]+:(?=//|[.\\/])|\.{0,2}[/\\]|\.{1,2}($|[\[; ])|[\w.-]+[/\\]|\S+\.(whl|zip|tar\.gz|tgz)$")


def entry_of(text: object, place: Place, texts: Texts, role: Role = "requirement") -> Entry:
    """Parse a PEP 508 requirement. Raise InputError with its file and line if it is invalid."""
    if not isinstance(text, str):
        raise texts.error(
            place, f"{text!r} is not a requirement", 'Write the requirement as a string, as in "numpy>=2".'
        )
    if len(text) > limits.REQUIREMENT_CHARACTERS or text.count("(") > limits.NESTING:
        cause = f"this requirement has over {limits.REQUIREMENT_CHARACTERS:,} characters or {limits.NESTING} brackets"
        raise texts.error(place, cause, "Shorten it.")
    try:
        requirement = Requirement(text.strip())
        applies(requirement, Python(DEFAULT_PYTHON))
    except InvalidRequirement as error:
        raise texts.error(place, f"{_shown(text)!r} is not a requirement", _advice(text)) from error
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError) as error:
        cause = f"the marker of {_shown(text)!r} cannot be evaluated"
        raise texts.error(place, cause, "Write the marker as in sys_platform == 'linux'.") from error
    entry = Entry(text.strip(), place, requirement, role)
    if not requirement.url:
        return entry
    path = re.sub(r"^(file:(//)?)?(\$\{PROJECT_ROOT\}/|/\$\{PROJECT_ROOT\}/|\{root:uri\}/)?", "", requirement.url)
    return _located(entry, requirement.url, beside(place.file, path))


def entry_or_location(text: str, place: Place, texts: Texts, role: Role, start: Path) -> Entry:
    """Parse a requirement, or a bare path or URL. A relative path is resolved from the folder that holds `start`."""
    if not _LOCATION.match(text) or re.match(r"[\w.\[\],-]+ *@", text):
        return entry_of(text, place, texts, role)
    location, _, marker = (part.strip() for part in text.partition("; " if "://" in text else ";"))
    extras = found[0] if (found := re.search(r"\[[^]]*\]$", location)) else ""
    folder = first_existing(re.sub(r"^file:(//)?", "", location.removesuffix(extras)).replace("\\", "/"), start)
    name = _name_in(location)
    entry = entry_of(f"{name or _UNNAMED}{extras}" + (f"; {marker}" if marker else ""), place, texts, role)
    entry = _located(replace(entry, written=text), location.removesuffix(extras), folder)
    return entry if name or entry.folder or marker else replace(entry, requirement=None)


def first_existing(path: str, *neighbours: Path) -> Path:
    """Return where a relative path first exists: beside one of the files `neighbours`, or in the working folder."""
    candidates = [beside(file, path) for file in (*neighbours, Path("file"))]
    return next(filter(os.path.exists, candidates), candidates[0])


def _name_in(location: str) -> str | None:
    patterns = (r"[#&]egg=([\w.-]+)", r"([\w.]+)-\d[^/]*\.whl", r"^git\+.*?/([\w.-]+?)(\.git)?/?(@[^/]*|\.git@.*)?$")
    matches = (*(re.search(pattern, unquote(location), re.A) for pattern in patterns), _archive_name(location))
    return next((match[1].strip("._-") for match in matches if match), None)


def _archive_name(location: str) -> re.Match[str] | None:
    return _ARCHIVE.fullmatch(unquote(re.split("[#?]", location)[0]).rpartition("/")[2])


def version_in(address: str) -> str:
    """Return the version in the file name of a wheel or a source distribution, or an empty string."""
    found = _archive_name(address)
    return found[2] if found else ""


def archive_at(location: str, file: Path) -> str:
    """Return a URL for `location` if it names a wheel or sdist, else "". `file` is the same location as a path."""
    if not _archive_name(location):
        return ""
    if re.match(r"https?://", location):
        return expand_variables(location)
    return file.absolute().as_uri() if _is_path(location) and file.is_file() else ""


def repository_in(given: Mapping[str, Any]) -> str:
    """Return, as pip writes it, the git address in a table of uv, Poetry or pixi. It is empty if there is none."""
    if "git" not in given:
        return ""
    address = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", str(given["git"]).removeprefix("git+"))
    revision = next((f"@{given[key]}" for key in ("rev", "tag", "branch") if key in given), "")
    return f"git+{address}{revision}" + (f"#subdirectory={given['subdirectory']}" if "subdirectory" in given else "")


def _is_path(location: str) -> bool:
    return "://" not in location.removeprefix("file://") and len(location) < 250 and "\0" not in location


def _located(entry: Entry, location: str, path: Path) -> Entry:
    if _is_path(location) and path.is_dir():
        return replace(entry, origin=Origin.LOCAL_FOLDER, folder=path)
    if re.match(r"(git|hg|svn|bzr)[+:]", location):
        return replace(entry, origin=Origin.REPOSITORY, repository=location if location.startswith("git") else "")
    return replace(entry, origin=Origin.URL, archive=archive_at(location, path))


def _shown(text: str) -> str:
    return text if len(text) <= 120 else f"{text[:120]}..."


def _advice(text: str) -> str:
    if odd := next((char for char in text if not char.isascii() or not (char.isprintable() or char == "\t")), None):
        return f"The line contains the character U+{ord(odd):04X}, which pip rejects too. Type the line again."
    if re.match(r"(<{7}|={7}|>{7})", text):
        return "Finish the merge that left this conflict marker."
    if re.fullmatch(r"[\w.-]+ *= *[^=\s]+(=\S+)?", text):
        return "pip needs == where conda has =. Packages from conda belong in an environment.yml."
    return "Write the requirement as for pip, as in numpy==2.1.0."
