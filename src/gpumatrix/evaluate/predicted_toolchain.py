"""Predicts which compilers a build would find: the subject's own, those that the user names, or this machine's."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gpumatrix.conformance.common.names import CONDA_FAMILIES, wheel_family
from gpumatrix.conformance.common.toolchain_facts import MissingFile, Toolchain, Tools
from gpumatrix.conformance.toolchain.builders import BUILDERS, NAMES_PROGRAM
from gpumatrix.conformance.toolchain.discovery import find_toolchain
from gpumatrix.conformance.toolchain.limits import HEADERS
from gpumatrix.dependencies.dockerfile.compiler_packages import version_in_name
from gpumatrix.errors import InputError
from gpumatrix.frameworks.nvidia import TOOLKIT_LIBRARIES
from gpumatrix.model.declared import DeclaredConda
from gpumatrix.model.platforms import Platform, this_machine
from gpumatrix.model.row import SITE_PACKAGES
from gpumatrix.model.source_build import ABSENT, Compilers, build_variables
from gpumatrix.nvidia.machine import Machine
from gpumatrix.sources.toolchains.facts import conda_tools, gcc_facts, nvcc_facts, wheel_tools
from gpumatrix.subjects.subject import Contents

_GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg", "C:/Windows/System32/nvcuda.dll")  # on Linux, WSL2 and Windows
_SEARCH_PATHS = ("CPATH", "LIBRARY_PATH", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS")
_COMPILER_ROLES = ("host", "cxx", "cc")


@dataclass
class BuildMachine:
    """The machine on which a subject would be installed and run."""

    contents: Contents
    named: Compilers  # by --nvcc and --gcc, or by the project's settings
    target: Machine
    borrowed: set[str] = field(default_factory=set)  # the tools that were taken from this machine

    @property
    def platform(self) -> Platform:
        return self.contents.row.platform

    @property
    def has_gpu(self) -> bool:
        """Return whether a GPU is visible while the subject is installed."""
        if self.contents.builds_in_container:
            return False
        return not self._is_this_machine or any(Path(device).exists() for device in _GPU_DEVICES)

    @property
    def variables(self) -> dict[str, str]:
        """Return the variables that steer every build."""
        row, own = self.contents.row, self.contents.variables
        inherited = os.environ if self._may_borrow else {}
        # The shell's choice of compilers does not apply to compilers that the user names.
        hidden = [*(["CUDA_HOME", "CUDA_PATH"] if self.named.nvcc else []), *(["CC", "CXX"] if self.named.gcc else [])]
        variables = {name: value for name, value in inherited.items() if name not in hidden}
        return build_variables(
            {**variables, **(dict(row.env) if own is None else own), **self.contents.build_variables}
        )

    def toolchain(self, image: Compilers | None, variables: Mapping[str, str], *, may_borrow: bool) -> Toolchain:
        """Return the tools that builds would find, in `image` if there is one. Only `may_borrow` looks for any here."""
        compilers = self._compilers(image, variables)
        toolchain: Toolchain = {"builders": {builder: {} for builder in BUILDERS}}
        if may_borrow and self._may_borrow and None in (compilers.nvcc, compilers.gcc):
            toolchain = self._on_this_machine(compilers, variables)
        tools = tools_of(compilers)
        if tools.get("nvcc") and self._own.nvcc and not image:
            tools["missing_files"] = self._missing_from_conda(variables)
        for found in toolchain["builders"].values():
            found.update(tools)
        if self._has_runtime_headers:  # CuPy finds them by itself
            toolchain["builders"]["cupy"].pop("missing_files", None)
        if compilers.has_python_h is False:
            toolchain["python_h"] = None
        toolchain["variables"] = dict(variables)
        return toolchain

    @property
    def _may_borrow(self) -> bool:
        return not self.contents.builds_in_container and self.platform == this_machine()

    @property
    def _is_this_machine(self) -> bool:
        return self._may_borrow and not self.target.is_known and self.named == Compilers()

    @property
    def _has_runtime_headers(self) -> bool:
        wheels = self.contents.lock.wheels if self.contents.lock else ()
        in_conda = any(name.startswith(("cuda-cudart-dev", "cudatoolkit")) for name in self._conda_packages)
        return in_conda or any(wheel_family(wheel.name) == "cuda-runtime" for wheel in wheels)

    @cached_property
    def _conda_packages(self) -> dict[str, DeclaredConda]:
        declared = [package for package in self.contents.declared if isinstance(package, DeclaredConda)]
        solved = self.contents.lock.conda if self.contents.lock else ()
        declared += [DeclaredConda(package.name, package.version) for package in solved]
        return {package.name: package for package in declared}

    @cached_property
    def _own(self) -> Compilers:
        """The compilers in the subject's conda environment, which come first on its PATH."""
        nvcc, gcc = conda_tools(self._conda_packages.values())
        row, is_row = self.contents.row, self.contents.variables is not None
        # A row with no key gets compilers that suit it, unless the question is about others.
        return Compilers(
            None if is_row and self.named.nvcc and not row.nvcc else nvcc,
            None if is_row and self.named.gcc and not row.gcc else gcc,
        )

    def _compilers(self, image: Compilers | None, variables: Mapping[str, str]) -> Compilers:
        wheels = {wheel.name: wheel.version for wheel in self.contents.lock.wheels} if self.contents.lock else {}
        # No builder looks for NVIDIA's nvcc wheel by itself.
        is_chosen = any(f"{folder}/nvidia" in variables.get("CUDA_HOME", "") for folder in (SITE_PACKAGES, "-packages"))
        choices = [
            Compilers(wheel_tools(wheels).nvcc if is_chosen else None),
            self._own,
            image or Compilers(),
            self.named,
        ]
        nvcc, gcc = ([getattr(choice, tool) for choice in choices] for tool in ("nvcc", "gcc"))
        own = self._from_files(variables)
        if by_variable := version_in_name(own.get("CC") or own.get("CXX") or ""):
            gcc.insert(0, by_variable)
        # A program that the files name is not known, unless something else says what it is.
        if not image and own.keys() & {"CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT", *NAMES_PROGRAM}:
            nvcc.append("")
        if not image and (
            own.keys() & {"CC", "CXX", "CUDAHOSTCXX", "NVCC_CCBIN"} or "-ccbin" in " ".join(own.values())
        ):
            gcc.append("")
        chosen = replace(image or Compilers(), nvcc=_first_known(nvcc), gcc=_first_known(gcc))
        if self._conda_packages:  # conda's Python has its headers
            return replace(chosen, has_python_h=None, has_cxx=chosen.has_cxx or bool(self._own.gcc))
        return chosen

    def _from_files(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Return those of a build's variables that the subject's files set, and not the user's shell."""
        return {
            name: value for name, value in variables.items() if not self._may_borrow or os.environ.get(name) != value
        }

    def _on_this_machine(self, known: Compilers, variables: Mapping[str, str]) -> Toolchain:
        """Find this machine's tools. That one is absent here says nothing about another machine."""
        # Finding a compiler runs it, so no variable from a project's files may take part.
        toolchain = find_toolchain()
        has_own_search_path = not self._from_files(variables).keys().isdisjoint(_SEARCH_PATHS)
        toolchain.pop("ninja", None)  # the environment may have it
        for tools in toolchain["builders"].values():
            found: dict[str, object] = dict(tools)
            for role in ("nvcc", *_COMPILER_ROLES):
                tool = "nvcc" if role == "nvcc" else "gcc"
                is_unknown = self.target.is_known and not found.get(role)
                if getattr(known, tool) is not None or is_unknown:
                    tools.pop(role, None)  # type: ignore[misc]
                else:
                    self.borrowed.add(tool)
            if "nvcc" not in tools or has_own_search_path:
                tools.pop("missing_files", None)
        if known.nvcc is not None:
            toolchain.pop("toolkits", None)
        if known.gcc is not None:
            toolchain.pop("compilers", None)
        if self.target.is_known:
            toolchain.pop("memory", None)
        return toolchain

    def _missing_from_conda(self, variables: Mapping[str, str]) -> list[MissingFile]:
        """List the libraries' headers that conda's nvcc lacks. They are in packages of their own."""
        if variables.get("CPATH"):
            return []
        installed = {family for name, family in CONDA_FAMILIES.items() if f"{name}-dev" in self._conda_packages}
        has_all = self._conda_packages.keys() & {"cuda", "cuda-toolkit", "cuda-libraries-dev"}
        lacking = set() if has_all else TOOLKIT_LIBRARIES - installed - {"cuda-runtime"}
        return [{"name": name, "tool": "nvcc", "copy": None} for name, family in HEADERS.items() if family in lacking]


def _first_known(versions: list[str | None]) -> str | None:
    """Return the first answer. If that is a tool of unknown version, a later answer may supply the version."""
    known = [version for version in versions if version is not None]
    if known[:1] == [""]:
        return next((version for version in known if version not in ("", ABSENT)), "")
    return next(iter(known), None)


def tools_of(compilers: Compilers) -> Tools:
    tools: Tools = {}
    if compilers.nvcc is not None:
        try:
            tools["nvcc"] = None if compilers.nvcc == ABSENT else nvcc_facts(compilers.nvcc) if compilers.nvcc else {}
        except InputError:  # an image or a pin names a release that is not known
            tools["nvcc"] = {}
    if compilers.gcc is not None:
        compiler = None if compilers.gcc == ABSENT else gcc_facts(compilers.gcc) if compilers.gcc else {}
        if compiler is not None and not compilers.has_cxx:
            compiler["compiles_cxx"] = False
        tools.update({"host": compiler, "cxx": compiler, "cc": compiler})
    return tools
