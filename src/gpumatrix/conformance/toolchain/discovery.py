"""Find the compilers on this machine, and the ones among them that each builder would choose."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from pathlib import Path
from typing import Callable, Iterator, Mapping, Sequence

from ..common.names import folder_of, numbers, slashed
from ..common.toolchain_facts import Builder, Compiler, MissingFile, Nvcc, Origin, Toolchain, Tools
from . import resources
from .builders import NAMES_PROGRAM, ORDERS, VARIABLES, named_host
from .host_compilers import Description, describe_compiler, installed_msvc
from .programs import glob_in, program_in, real_program, which
from .search_paths import missing_files, named_folders
from .toolkits import describe_nvcc, find_files, program_folder, reads_variable, runtime_major, toolkit_folders

DEFAULT_TOOLKIT = "/usr/local/cuda"
_OTHER_TOOLKITS = (("/usr/local", "cuda-*"), ("/opt", "cuda*"))
_MOST_OTHERS = 12
_CXX_NAME = re.compile(r"(\w+-conda\w*-linux-gnu-)?(g|clang)\+\+(-\d+)?")


def find_toolchain(
    variables: Mapping[str, str] = os.environ,
    sites: Sequence[str] = (),
    prefix: str | None = None,
    owner: Callable[[str], str | None] = lambda _: None,
    platform: str = sys.platform,
) -> Toolchain:
    """Return the tools that a build with these environment variables would find, without `python_h` and `torch`.

    `sites` and `prefix` are an environment's folders. Its programs come first on PATH, as they do once it is activated.
    `owner` returns the package that installed a file. The programs that `variables` lead to are run, so these must be
    the user's own variables, and never ones from a project's files.
    """
    toolchain: Toolchain = {"variables": {name: variables[name] for name in VARIABLES if variables.get(name)}}
    finder = _Finder(with_prefix_on_path(variables, prefix, platform), sites, prefix, owner, platform == "win32")
    if platform == "darwin":  # it has no CUDA, and starting a compiler there may open an installer's window
        toolchain["builders"] = {builder: {"nvcc": None} for builder in ORDERS}
    else:
        toolchain["builders"] = {builder: finder.tools(builder) for builder in ORDERS}
        toolchain["toolkits"], toolchain["compilers"] = finder.toolkits(), finder.compilers()
    toolchain["ninja"], toolchain["cores"] = which("ninja", finder.variables), resources.cores()
    memory = resources.memory()
    if memory:
        toolchain["memory"] = memory
    return toolchain


def with_prefix_on_path(
    variables: Mapping[str, str], prefix: str | None, platform: str = sys.platform
) -> dict[str, str]:
    """Return `variables` with the programs of the environment at `prefix` on PATH."""
    path = variables.get("PATH", "").split(os.pathsep)
    folders = ("Scripts", "Library/bin") if platform == "win32" else ("bin",)
    own = [str(Path(prefix, folder)) for folder in folders] if prefix else []
    return {**variables, "PATH": os.pathsep.join(filter(None, [*(new for new in own if new not in path), *path]))}


def python_header() -> str | None:
    """Return the path of this interpreter's Python.h, where torch, Triton and setuptools look for it, or None."""
    header = Path(sysconfig.get_path("include", "nt" if os.name == "nt" else "posix_prefix"), "Python.h")
    return slashed(header) if os.access(header, os.R_OK) else None


class _Finder:
    """Finds programs, and describes each of them once."""

    def __init__(
        self,
        variables: Mapping[str, str],
        sites: Sequence[str],
        prefix: str | None,
        owner: Callable[[str], str | None],
        on_windows: bool,
    ) -> None:
        self.variables, self._owner, self._on_windows = variables, owner, on_windows
        self._nvcc_name = "nvcc.exe" if on_windows else "nvcc"
        self._wheel_roots = [root for site in sites for root in glob_in(site, "nvidia/*")]
        prefixes = filter(None, (prefix, variables.get("CONDA_PREFIX")))
        self._prefixes = [Path(folder, "Library" if on_windows else "") for folder in prefixes]
        self._msvc = installed_msvc(variables) if on_windows else []
        self._toolkits: dict[str, Nvcc] = {}
        self._compilers: dict[str, Description] = {}

    def tools(self, builder: Builder) -> Tools:
        order = ORDERS[builder]
        tools: Tools = {}
        if order.cxx:
            tools["cxx"] = self._first_compiler(order.cxx, "CXX")
        if order.cc and not (self._on_windows and builder == "triton"):  # Triton's Windows builds bring a compiler
            tools["cc"] = self._first_compiler(order.cc, "CC")
        if order.nvcc:
            nvcc = tools["nvcc"] = self._first_nvcc(order.nvcc)
            host = tools["host"] = self._host(builder, nvcc)
            if builder == "cupy":
                tools["missing_files"] = self._missing_for_nvrtc(nvcc)
            elif nvcc:
                tools["missing_files"] = self._missing_files(nvcc, tools.get("cxx") or host)
        return tools

    def toolkits(self) -> list[Nvcc]:
        """Return every nvcc in the environment, on PATH and in the usual folders."""
        usual = [root for parent, pattern in _OTHER_TOOLKITS for root in glob_in(parent, pattern)]
        roots = [*self._prefixes, *self._wheel_roots, *map(Path, self._default_roots()), *usual[-_MOST_OTHERS:]]
        for folder in (*self._path(), *(root / "bin" for root in roots)):
            if os.access(folder / self._nvcc_name, os.X_OK):
                self._nvcc(slashed(folder / self._nvcc_name))
        usable = [nvcc for nvcc in self._toolkits.values() if "error" not in nvcc]
        return list({real_program(nvcc["path"]): nvcc for nvcc in reversed(usable)}.values())[::-1]

    def compilers(self) -> list[Compiler]:
        """Return every C++ compiler on PATH, including those with a version or conda's prefix in their names."""
        paths = [path for folder in self._path() for path in glob_in(folder, "*++*") if _CXX_NAME.fullmatch(path.name)]
        distinct = {real_program(path): path for path in reversed([*map(slashed, paths), *self._msvc])}
        found = map(self._compiler, list(distinct.values())[::-1][:_MOST_OTHERS])
        return [compiler for compiler in found if "error" not in compiler and compiler.get("compiles_cxx", True)]

    def _path(self) -> Iterator[Path]:
        # Under WSL, PATH holds Windows's folders, which are slow to list and have no compiler for Linux.
        for folder in dict.fromkeys(self.variables["PATH"].split(os.pathsep)):
            if folder and not re.match(r"/mnt/[a-z]/", folder):
                yield Path(folder).absolute()

    def _default_roots(self) -> list[str]:
        if not self._on_windows:
            return [DEFAULT_TOOLKIT]
        programs = Path(self.variables.get("PROGRAMFILES", "C:/Program Files"))
        return list(map(slashed, glob_in(programs, "NVIDIA GPU Computing Toolkit/CUDA/v*.*")))

    def _first_nvcc(self, order: Sequence[str]) -> Nvcc | None:
        for place in order:
            value = self.variables.get(place)
            if place == "PATH":
                path = which(self._nvcc_name, self.variables)
            elif place == "default":
                path = next(
                    (which(f"{root}/bin/{self._nvcc_name}", {"PATH": root}) for root in self._default_roots()), None
                )
            elif value and place in NAMES_PROGRAM:
                path = which(program_in(value), self.variables) or slashed(program_in(value))
            else:
                path = slashed(Path(value, "bin", self._nvcc_name).absolute()) if value else None
            if path:
                chosen = self._nvcc(path).copy()
                chosen["chosen_by"] = place
                return chosen
        return None

    def _nvcc(self, path: str) -> Nvcc:
        if path not in self._toolkits:
            self._toolkits[path] = describe_nvcc(path, self.variables)
            self._add_origin(self._toolkits[path])
        return self._toolkits[path]

    def _first_compiler(self, order: Sequence[str], setting: str) -> Compiler | None:
        if self._on_windows:  # setuptools uses MSVC, whatever the variables say
            return self._cl()
        for place in order:
            if place.isupper() and self.variables.get(place):
                return self._named_compiler(place, self.variables[place])
            name = program_in(sysconfig.get_config_var(setting) or "cc") if place == "sysconfig" else place
            path = None if place.isupper() else which(name, self.variables)
            if path:
                return self._compiler(path, "sysconfig" if place == "sysconfig" else "PATH")
        return None

    def _cl(self) -> Compiler | None:
        on_path = which("cl.exe", self.variables)
        if on_path:
            return self._compiler(on_path, "PATH")
        return self._compiler(self._msvc[0], "default") if self._msvc else None

    def _host(self, builder: Builder, nvcc: Nvcc | None) -> Compiler | None:
        """Return the compiler that `nvcc` would run. Without an nvcc, return the one that a new nvcc would."""
        if self._on_windows:
            return self._cl()
        variable, value = named_host(builder, self.variables) or ("", "")
        if value and (variable != "NVCC_CCBIN" or not nvcc or reads_variable(nvcc["path"], variable)):
            if variable == "CC" and program_in(value) != value:  # torch passes the whole value to -ccbin
                error = "is not the only word in that variable, and nvcc takes a single program"
                return {"path": slashed(program_in(value)), "chosen_by": variable, "error": error}
            return self._named_compiler(variable, f"{value}/gcc" if os.access(f"{value}/.", os.F_OK) else value)
        path = which("gcc", self.variables, [str(program_folder(nvcc["path"]))] if nvcc else [])
        return self._compiler(path, "PATH") if path else None

    def _named_compiler(self, variable: str, value: str) -> Compiler:
        path = which(program_in(value), self.variables)
        if path:
            return self._compiler(path, variable)
        return {"path": slashed(program_in(value)), "chosen_by": variable, "error": "does not exist"}

    def _compiler(self, path: str, chosen_by: str | None = None) -> Compiler:
        key = real_program(path)
        if key not in self._compilers:
            self._compilers[key] = describe_compiler(path, self.variables)
        compiler = self._compilers[key].compiler.copy()
        compiler["path"] = path
        if chosen_by:
            compiler["chosen_by"] = chosen_by
        self._add_origin(compiler)
        return compiler

    def _add_origin(self, program: Compiler | Nvcc) -> None:
        path = program["path"]
        in_conda = any(os.access(f"{folder_of(path)}/{up}/conda-meta", os.F_OK) for up in ("..", "../.."))
        origin: Origin = "wheel" if re.search(r"/(site|dist)-packages/", path) else "conda" if in_conda else "system"
        program["origin"] = origin
        owner = self._owner(path)
        if owner:
            program["owner"] = owner

    def _missing_files(self, nvcc: Nvcc, compiler: Compiler | None) -> list[MissingFile]:
        described = self._compilers.get(real_program(compiler["path"])) if compiler else None
        built_in = described.folders if described else []
        named = [folder for folders in named_folders(self.variables).values() for folder in folders]
        major = next(iter(numbers(nvcc.get("version", ""))), None)
        roots = [root for root in (*self._wheel_roots, *self._prefixes) if self._major_of(root) in (None, major)]
        others = [*toolkit_folders(Path(nvcc["root"]), *roots), *named, *built_in]
        copies: dict[str, list[str]] = {}
        for folder in filter(lambda folder: os.access(folder, os.F_OK), dict.fromkeys(others)):
            for name in find_files([folder]):
                copies.setdefault(name, []).append(f"{folder}/{name}")
        versioned = (f"{folder}/libcudart.so.{major}" for folder in others)
        copies.setdefault("libcudart.so", []).extend(path for path in versioned if os.access(path, os.F_OK))
        return missing_files(nvcc, self.variables, copies, built_in)

    def _major_of(self, root: Path) -> int | None:
        """Return the major version of CUDA that a wheel's or an environment's headers are for, if that can be told."""
        if re.fullmatch(r"cu\d+", root.name):  # the one folder of all the wheels, since CUDA 13
            return int(root.name[2:])
        runtime = root.with_name("cuda_runtime") if root in self._wheel_roots else root
        includes = (find_files(toolkit_folders(top)).get("cuda_runtime.h") for top in (root, runtime))
        return next((runtime_major(include) for include in includes if include), None)

    def _missing_for_nvrtc(self, nvcc: Nvcc | None) -> list[MissingFile]:
        """Return the runtime's header if it is in none of the places where CuPy looks for it on behalf of NVRTC."""
        named = filter(None, (self.variables.get("CUDA_HOME"), nvcc["root"] if nvcc else None, "/usr"))
        roots = [*self._wheel_roots, *self._prefixes, *map(Path, (*named, *self._default_roots()))]
        if any(os.access(f"{folder}/cuda_runtime.h", os.F_OK) for folder in toolkit_folders(*roots)):
            return []
        return [{"name": "cuda_runtime.h", "tool": "nvrtc", "copy": None}]
