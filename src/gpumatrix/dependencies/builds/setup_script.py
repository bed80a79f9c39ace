"""Tells what a setup.py compiles, by evaluating it with and without nvcc, a GPU and the variables that it reads."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gpumatrix.conformance.common.names import numbers
from gpumatrix.conformance.common.toolchain_facts import Compilation, ToolName
from gpumatrix.dependencies.builds.nvcc_flags import architectures_in, has_ptx
from gpumatrix.dependencies.builds.outside import path_in_tree
from gpumatrix.dependencies.builds.script import Evaluation, evaluate
from gpumatrix.dependencies.builds.tree import SourceTree
from gpumatrix.dependencies.builds.values import (
    UNKNOWN,
    Class,
    Extension,
    Unknown,
    is_known,
    items_of,
    truth,
    unknown_from,
)
from gpumatrix.model.markers import with_marker
from gpumatrix.model.platforms import WINDOWS, Python
from gpumatrix.model.source_build import BuildConditions

_CUDA_LIBRARY = re.compile(r"cuda(rt(_static)?)?|cublas|cudnn|cufft|curand|cusolver|cusparse|nvrtc")
_NOT_SWITCHES = re.compile("SKIP|DISABLE|NO_|ONLY|ROCM|HIP|DEBUG|ARCH|HOME|PATH|FLAGS|VERSION|THREADS|JOBS")
_MOST_SWITCHES = 12


@dataclass(frozen=True)
class SetupScript:
    """A setup.py under one set of conditions."""

    tree: SourceTree
    conditions: BuildConditions

    def under(self, **changes: Any) -> "SetupScript":
        return SetupScript(self.tree, replace(self.conditions, **changes))

    def with_variable(self, name: str, value: str) -> "SetupScript":
        return self.under(variables={**self.conditions.variables, name: value})

    @cached_property
    def run(self) -> Evaluation:
        return evaluate(self.tree, self.conditions)

    @cached_property
    def _listed(self) -> list[Any]:
        arguments = self.run.arguments or {}
        listed = arguments.get("ext_modules", [UNKNOWN] if UNKNOWN in arguments or not arguments else [])
        return [] if listed is None else items_of(listed)

    @property
    def extensions(self) -> list[Extension]:
        return [item for item in self._listed if isinstance(item, Extension)]

    @property
    def has_unknown_extensions(self) -> bool:
        """Return whether `setup()` gets extensions, or sources of extensions, that could not be worked out."""
        sources = (source for extension in self.extensions for source in _sources(extension))
        return len(self.extensions) < len(self._listed) or any(isinstance(source, Unknown) for source in sources)

    @property
    def has_cuda(self) -> bool:
        return any(map(_is_cuda, self.extensions))

    @property
    def needs_toolkit(self) -> bool:
        """Return whether it looks for nvcc, and compiles C++ sources with CUDA in their names even if it finds none."""
        if "nvcc" not in self.tree.texts["setup.py"]:
            return False
        sources = (source for extension in self.under(nvcc=None).extensions for source in _sources(extension))
        return any(isinstance(source, str) and "cuda" in source.rpartition("/")[2] for source in sources)

    @property
    def commands(self) -> str:
        """Return the source of the script's own commands, such as a subclass of `build_ext`."""
        commands = (self.run.arguments or {}).get("cmdclass")
        classes = commands.values() if isinstance(commands, dict) else ()
        return "\n".join(ast.unparse(command.node) for command in classes if isinstance(command, Class))

    def source_files(self) -> list[str] | None:
        """Return the paths of the extensions' sources in the tree, or None if some are not known."""
        if self.has_unknown_extensions:
            return None
        return [path_in_tree(source) for extension in self.extensions for source in _sources(extension)]

    def strings(self, argument: str) -> list[str] | None:
        """Return a list of strings that `setup()` gets, such as `install_requires`, or None if it is not known."""
        if (arguments := self.run.arguments) is None or (UNKNOWN in arguments and argument not in arguments):
            return None
        value = arguments.get(argument) or []
        items = value.splitlines() if isinstance(value, str) else items_of(value)
        if not all(isinstance(item, str) for item in items):
            return None
        return [text for item in items if (text := re.sub(r"(^|\s)#.*", "", item).strip())]

    def requirements(self) -> list[str] | None:
        """Return `install_requires` and `extras_require` as Requires-Dist lines, or None if they are not known."""
        found, extras = self.strings("install_requires"), (self.run.arguments or {}).get("extras_require") or {}
        if found is None or not isinstance(extras, dict) or not is_known(extras):
            return None
        for key, listed in extras.items():
            extra, _, condition = str(key).partition(":")
            marker = " and ".join(filter(None, [condition and f"({condition})", extra and f"extra == '{extra}'"]))
            found += [
                with_marker(str(text), marker) for text in ([listed] if isinstance(listed, str) else items_of(listed))
            ]
        return found

    def cuda_switch(self) -> str:
        """Return the variable, with its value, that makes the script build CUDA code."""
        names = [name for name in self.run.outside.variables_read if not _NOT_SWITCHES.search(name)]
        names.sort(key=lambda name: not re.search("CUDA|GPU", name))
        for name in names[:_MOST_SWITCHES]:
            for value in ("1", "TRUE"):
                if self.with_variable(name, value).has_cuda:
                    return f"{name}={value}"
        return ""

    def compilation(self) -> Compilation | None:
        """Describe what the script compiles. It must be evaluated with nvcc and a GPU."""
        if not self.extensions:
            return None
        is_torchs = any(extension.kind in ("CUDAExtension", "CppExtension") for extension in self.extensions)
        is_c = all(str(source).endswith((".c", ".pyx")) for item in self.extensions for source in _sources(item))
        is_c &= not any(extension.arguments.get("language") == "c++" for extension in self.extensions)
        tools: list[ToolName] = ["cc" if is_c and not is_torchs else "c++", "Python.h"]
        return {
            "when": "install",
            "need": "optional" if self._may_fail() else "always",
            "builder": "torch" if is_torchs else "cuda-home" if self.has_cuda else "setuptools",
            "tools": ["nvcc", *tools] if self.has_cuda else tools,
            "evidence": self._evidence(),
        }

    def architectures(self) -> list[str] | None:
        """Return the architectures in the script's own flags for nvcc, or None if they depend on something unknown."""
        unknown = [flag.text for flag in self._flags if isinstance(flag, Unknown)]
        names_some = any(re.search("gencode|generate-code|-arch=", text) for text in self._scripts())
        if names_some and any(not text or re.search("arch|code", text) for text in unknown):
            return None
        return architectures_in(self._known_flags)

    @property
    def has_ptx(self) -> bool:
        return has_ptx(self._known_flags)

    @property
    def builds_for_native(self) -> bool:
        """Return whether it has nvcc itself choose the GPUs that are visible."""
        return bool(re.search(r"-(arch|-gpu-architecture)[= ]native", self._known_flags))

    @cached_property
    def _flags(self) -> list[Any]:
        return [flag for extension in filter(_is_cuda, self.extensions) for flag in _flags_for("nvcc", extension)]

    @property
    def _known_flags(self) -> str:
        return " ".join(flag for flag in self._flags if isinstance(flag, str))

    def standard(self) -> int | None:
        """Return the oldest C++ standard that its own flags ask for, on the sources that bind it to torch."""
        found = []
        for extension in self.extensions:
            has_cpp = any(str(source).endswith((".cpp", ".cc")) for source in _sources(extension))
            flags = _flags_for("cxx" if has_cpp else "nvcc", extension)
            if not any(isinstance(flag, Unknown) and "std" in (flag.text or "std") for flag in flags):
                found += re.findall(r"-std=(?:c|gnu)\+\+(\d\d)", " ".join(map(str, flags)))[-1:]
        return min(map(int, found), default=None)

    def architecture_variable(self) -> str | None:
        """Return the variable whose value changes the architectures in the script's own flags."""
        names = (name for name in self.run.outside.variables_read if re.search("ARCH|CAPABILIT|COMPUTE", name))
        for name in list(names)[:_MOST_SWITCHES]:
            for values in (("80", "90"), ("8.0", "9.0")):
                first, second = (self.with_variable(name, value).architectures() for value in values)
                if first and second and first != second:
                    return name
        return None

    def minimum_cuda(self) -> str | None:
        """Return the oldest nvcc that the script accepts, if it refuses those before a version that it names."""
        named = {match for text in self._scripts() for match in re.findall(r"(?<![\d.])((?:9|1\d)(?:\.|, )\d)\b", text)}
        for version in sorted({text.replace(", ", ".") for text in named}, key=numbers)[:_MOST_SWITCHES]:
            major, minor = numbers(version)
            before = f"{major}.{minor - 1}" if minor else f"{major - 1}.9"
            if not self.under(nvcc=version).run.error:
                is_only_one = self.under(nvcc=f"{major}.{minor + 1}").run.error
                return version if self.under(nvcc=before).run.error and not is_only_one else None
        return None

    def _may_fail(self) -> bool:
        """Return whether the package is installed without its extensions if they do not compile."""
        if all(truth(extension.arguments.get("optional")) for extension in self.extensions):
            return True
        has_second_try = any(not arguments.get("ext_modules") for arguments, _ in self.run.outside.setup_calls)
        catches = re.search(r"def (run|build_extensions?)\(.*\n +try:", self.commands)
        return has_second_try or bool(catches and not re.search(r"\braise\b|exit\(", self.commands))

    def _scripts(self) -> Iterator[str]:
        return (text for path, text in self.tree.texts.items() if path.endswith(".py"))

    def _evidence(self) -> str:
        kind = next(filter(_is_cuda, self.extensions), self.extensions[0]).kind
        text = self.tree.texts["setup.py"]
        found = re.search(rf"(?m)^(?!\s*(from|import|#)).*(\b{kind}\(|= {kind}\b| else {kind}\b)", text)
        return f"setup.py:{text.count(chr(10), 0, found.end()) + 1}" if found else "setup.py"


def fixed_requirements(tree: SourceTree) -> list[str] | None:
    """Return the requirements that setup.py computes, if they are the same whatever the Python and the machine."""
    if (
        "setup.py" not in tree.texts
        or "install_requires" in tree.texts.get("setup.cfg", "")
        or "[project]" in tree.texts.get("pyproject.toml", "")
    ):
        return None
    usual = SetupScript(tree, BuildConditions())
    others = [
        usual.under(python=Python("3.7")),
        usual.under(python=Python("3.14", WINDOWS)),
        usual.under(nvcc=None, has_gpu=False),
    ]
    found = usual.requirements()
    return found if all(other.run.error or other.requirements() == found for other in others) else None


def _sources(extension: Extension) -> list[Any]:
    return items_of(extension.arguments.get("sources", UNKNOWN))


def _is_cuda(extension: Extension) -> bool:
    if extension.kind.lower() == "cudaextension":
        return True
    libraries = map(str, items_of(extension.arguments.get("libraries", [])))
    sources = (source for source in _sources(extension) if not isinstance(source, Unknown))
    return any(str(source).endswith(".cu") for source in sources) or any(map(_CUDA_LIBRARY.fullmatch, libraries))


def _flags_for(tool: str, extension: Extension) -> list[Any]:
    flags = extension.arguments.get("extra_compile_args") or []
    flags = flags.get(tool, []) if isinstance(flags, dict) else flags
    return [flag if isinstance(flag, str) else unknown_from(flag) for flag in items_of(flags)]
