"""Holds the parts of a source tree that decide its build, whether it is an archive, a folder or a git checkout."""

import operator
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from gpumatrix.conformance.common.toolchain_facts import Compilation
from gpumatrix.dependencies.builds.includes import headers_by_source
from gpumatrix.dependencies.gpu_hints import BUILD_SCRIPTS, GPU_SOURCE
from gpumatrix.dependencies.pyproject import DEFAULT_BUILD
from gpumatrix.dependencies.texts import Texts
from gpumatrix.model.source_build import Compilers
from gpumatrix.system import limits
from gpumatrix.system.documents import parse_toml

COMPILED_SOURCE = re.compile(r"\.(c|cc|cpp|cxx|cu|pyx)$")
_SETTINGS = re.compile(
    r"pyproject\.toml|setup\.cfg|([^/]+/)?[^/]*requirements[^/]*\.(txt|in)|requirements/[^/]+\.(txt|in)"
    r"|([^/]+/){0,5}(CMakeLists\.txt|[^/]+\.cmake)|([^/]+/){0,2}(meson\.build|Cargo\.toml)"
)
_MODULE = re.compile(r"([^/]+/){0,2}[^/]+\.py")
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]{1,2000}|.+)", re.M)
_NOT_SOURCES = {"build", "dist", "node_modules", "site-packages", "__pycache__"}
_OWN_CUDA_SOURCE = re.compile(
    r"(?!(.*/)?(third.?party|3rdparty|vendor|cutlass|composable_kernel|tests?|examples?)/).*\.(cuh?|cpp|cc|h|hpp)"
)
_MOST_MODULES, _MOST_SOURCES = 60, 3000
_MOST_FILES_IN_FOLDER = 20_000


class SourceTree(BaseModel):
    """A project's build scripts and the names of its sources. Paths are relative, with forward slashes."""

    sources: list[str] = []  # the files that a compiler would take
    includes: dict[str, list[str]] = {}  # the headers of CUDA's libraries that each of its own sources needs
    packages: list[str] = []  # its own packages and modules
    texts: dict[str, str] = {}  # settings, requirements, build scripts, and the modules that setup.py imports

    @classmethod
    def of(cls, paths: Iterable[str], read: Callable[[str], str]) -> "SourceTree":
        """Collect a tree. `read` is called only with paths for which `may_be_read` is true."""
        paths = sorted(paths)
        texts = {path: read(path) for path in paths if path in BUILD_SCRIPTS or _SETTINGS.fullmatch(path)}
        modules, scripts = set(filter(_MODULE.fullmatch, paths)), ["setup.py"] if "setup.py" in texts else []
        for script in scripts:
            for path in sorted(modules.intersection(_imported_files(script, texts[script])) - texts.keys()):
                if len(scripts) < _MOST_MODULES:
                    texts[path] = read(path)
                    scripts.append(path)
        sources = [path for path in paths if COMPILED_SOURCE.search(path) or GPU_SOURCE.search(path)]
        packages = {path.removeprefix("src/").partition("/")[0].removesuffix(".py") for path in modules}
        own = list(filter(_OWN_CUDA_SOURCE.fullmatch, paths)) if any(map(GPU_SOURCE.search, sources)) else []
        includes = headers_by_source(own[:_MOST_SOURCES], read)
        return cls(sources=sources, includes=includes, packages=sorted(packages), texts=texts)

    @property
    def gpu_source(self) -> str | None:
        return next(filter(GPU_SOURCE.search, self.sources), None)

    @property
    def build_requires(self) -> list[str]:
        listed = self.settings("build-system").get("requires")
        return list(map(str, listed if isinstance(listed, list) else DEFAULT_BUILD))

    @property
    def has_valid_settings(self) -> bool:
        try:
            parse_toml(self.texts.get("pyproject.toml", ""))
        except ValueError:
            return False
        return True

    def settings(self, *key: str) -> Mapping[str, Any]:
        """Return a table of pyproject.toml. It is empty if it is absent or malformed."""
        found: Any = None
        with suppress(ValueError, LookupError, TypeError):
            found = reduce(operator.getitem, key, parse_toml(self.texts.get("pyproject.toml", "")))
        return found if isinstance(found, dict) else {}

    def headers(self, sources: Iterable[str] | None = None) -> list[str]:
        """Return the headers of CUDA's libraries that some sources need. By default, those that any source needs."""
        return sorted(
            {name for path in (self.includes if sources is None else sources) for name in self.includes.get(path, ())}
        )

    def module_file(self, name: str) -> str | None:
        """Return the file in the tree that `import NAME` in setup.py would load."""
        return next(filter(self.texts.__contains__, _files_of(name)), None)


@dataclass(frozen=True)
class SourcePackage:
    """A package that is built when it is installed, and how the installer would build it."""

    name: str
    version: str  # empty if it is not known
    tree: SourceTree
    requires: Sequence[str] = ()
    at_run_time: Compilation | None = None  # what it compiles once it is installed
    folder: Path | None = None  # for a local project
    is_isolated: bool = False  # the build would not get the environment's frameworks
    not_yet_installed: Sequence[str] = ()  # the packages that the installer adds only after the build
    added_requirements: Sequence[str] = ()  # for the build, by the installer's settings
    variables: Mapping[str, str] = field(default_factory=dict)  # besides those of every build
    arguments: Sequence[str] = ()
    compilers: Compilers | None = None  # those of the stage of a Dockerfile that builds it


def may_be_read(path: str) -> bool:
    return path in BUILD_SCRIPTS or bool(
        _SETTINGS.fullmatch(path) or _MODULE.fullmatch(path) or _OWN_CUDA_SOURCE.fullmatch(path)
    )


def tree_in_folder(folder: Path, texts: Texts) -> SourceTree:
    """Collect the tree of a local project. Hidden folders, environments and the output of builds are skipped."""
    paths: list[str] = []
    for root, folders, files in os.walk(folder):
        if len(paths) > _MOST_FILES_IN_FOLDER or "pyvenv.cfg" in files or "conda-meta" in folders:
            files = folders[:] = []
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_SOURCES)
        start = Path(root).relative_to(folder).as_posix()
        paths += [posixpath.normpath(f"{start}/{name}") for name in files]

    def read(path: str) -> str:
        file = folder / path
        is_readable = file.is_file() and file.stat().st_size <= limits.SETUP_SCRIPT_BYTES and os.access(file, os.R_OK)
        return Texts(texts.edited, is_lenient=True).of(file) if is_readable else ""

    return SourceTree.of(paths, read)


def absolute_name(name: str, importer: str) -> str:
    """Return the full name of a module that the file `importer` names, perhaps with leading dots."""
    dots = len(name) - len(name.lstrip("."))
    return ".".join([*importer.split("/")[:-dots], name[dots:]]).strip(".") if dots else name


def _files_of(module: str) -> tuple[str, str]:
    path = module.replace(".", "/")
    return f"{path}.py", f"{path}/__init__.py"


def _imported_files(script: str, text: str) -> Iterator[str]:
    for package, listed in _IMPORT.findall(text):
        package = absolute_name(package, script)
        for name in ("", *re.findall(r"[\w.]+", listed)):
            yield from _files_of(f"{package}.{name}".strip("."))
