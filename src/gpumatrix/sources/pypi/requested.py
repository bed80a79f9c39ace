"""Reads one package that the user names on the command line: a requirement, a project's folder or a git address."""

import os
import re
from pathlib import Path
from typing import NamedTuple, cast

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from gpumatrix.conformance.common.names import normalised
from gpumatrix.conformance.common.toolchain_facts import Compilation
from gpumatrix.dependencies.builds.tree import SourcePackage, SourceTree, tree_in_folder
from gpumatrix.dependencies.texts import Texts
from gpumatrix.errors import InputError
from gpumatrix.model.platforms import Python
from gpumatrix.sources.pypi.fitting_wheels import fitting_wheels
from gpumatrix.sources.pypi.locked_files import locked_wheel
from gpumatrix.sources.pypi.repositories import read_repository
from gpumatrix.sources.pypi.sdists import Sdist, read_sdist
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.wheels.reader import WheelReader
from gpumatrix.system.index_settings import user_addresses
from gpumatrix.system.secrets import redact

_FORMS = "Give a requirement such as flash-attn==2.8.3, a project's folder such as ./ops, or a git+https:// address."
_PROJECT_FILES = ("setup.py", "pyproject.toml")


class Request(NamedTuple):
    package: SourcePackage  # for a wheel, its tree is empty
    requirement: str  # what to give the installer
    is_wheel: bool = False


def parse_request(text: str, where: str) -> Requirement | Path | str:
    """Return the requirement, the folder or the git address that a text names. Nothing is downloaded."""
    text = text.strip()
    if text.isprintable() and text.startswith("git+"):
        return text
    # As for pip, a bare name is a package even if a folder has that name.
    if text.isprintable() and " @" not in text and "@git+" not in text and re.search(r"^[.~]|[/\\]", text):
        folder = Path(os.path.expanduser(text))  # noqa: PTH111 - Path's method raises for an unknown user
        if not any(os.access(folder / name, os.R_OK) for name in _PROJECT_FILES):
            raise InputError(
                f"{redact(text)[:200]!r} is not a folder with setup.py or pyproject.toml", _FORMS, where=where
            )
        return folder.resolve()
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise InputError(f"{redact(text)[:200]!r} is not a requirement", _FORMS, where=where) from error
    if requirement.url and not requirement.url.startswith("git+"):
        raise InputError(f"{requirement.name} has an address that is not a git repository's", _FORMS, where=where)
    return requirement


def read_request(asked: Requirement | Path | str, resolver: Resolver, where: str) -> Request:
    """Fetch and read a package without running any of it. Raise InputError if it cannot be had."""
    if isinstance(asked, Path):
        tree = tree_in_folder(asked, Texts())
        return Request(SourcePackage(_name_of(tree, asked.name), "", tree, folder=asked), asked.as_posix())
    if address := asked if isinstance(asked, str) else asked.url:
        source = _readable(read_repository(address), redact(address), where)
        last = re.split(r"\.git\b|[@#]", address.partition("#")[0].rstrip("/").rpartition("/")[2])[0]
        name = _name_of(source.tree, last) if isinstance(asked, str) else normalised(asked.name)
        return Request(source.as_package(name, ""), redact(str(asked)))
    assert isinstance(asked, Requirement)
    return _from_index(asked, resolver, where)


def prebuilt_for(asked: Requirement, python: Python, torch: str, cuda: str) -> Request | None:
    """Return a wheel on one of the user's own indexes that is labelled for this torch, or None."""
    name, indexes = normalised(asked.name), [index for index in user_addresses() if index.address]
    for wheel in fitting_wheels(name, list(dict.fromkeys(indexes)), python, torch, cuda):
        if asked.specifier.contains(wheel.version, prereleases=True):
            package = SourcePackage(name, str(wheel.version), SourceTree())
            return Request(package, f"{name}=={wheel.version}", is_wheel=True)
    return None


def _from_index(asked: Requirement, resolver: Resolver, where: str) -> Request:
    name = normalised(asked.name)
    newest = (each.version_of(f"{name}{asked.specifier}") for each in (resolver, resolver.with_sdists([name])))
    if not (version := max(filter(None, newest), key=Version, default=None)):
        advice = "Check its name and version. For a project's folder, start with `./`."
        raise InputError(f"the package index has no {asked} for {resolver.python_title}", advice, where=where)
    file = resolver.locate({name: version})[0]
    extras = f"[{','.join(sorted(asked.extras))}]" if asked.extras else ""
    pin = f"{name}{extras}=={version}"
    if file.sdist:
        return Request(_readable(read_sdist(file), pin, where).as_package(name, version), pin)
    contents = WheelReader().facts(locked_wheel(file), lambda _: file.address or "").contents
    at_run_time = cast(Compilation | None, contents.compiles)
    return Request(SourcePackage(name, version, SourceTree(), contents.requires, at_run_time), pin, is_wheel=True)


def _readable(source: Sdist, title: str, where: str) -> Sdist:
    if source.kind == "unknown":
        advice = "Unpack or clone it, and name its folder."
        raise InputError(f"{title} cannot be read: {source.reason}", advice, where=where)
    return source


def _name_of(tree: SourceTree, default: str) -> str:
    in_script = re.search(r"""(?s)\bsetup\(\s*name\s*=\s*["']([\w.-]+)["']""", tree.texts.get("setup.py", ""))
    name = tree.settings("project").get("name") or (in_script[1] if in_script else default)
    return normalised(re.sub(r"[^\w.-]", "-", str(name))) or "project"
