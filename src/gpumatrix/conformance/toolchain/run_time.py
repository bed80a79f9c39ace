"""Tell from a wheel's contents whether it compiles code at run time, and how certain that is.

The file list decides whether anything is read at all, and which few Python files are.
"""

from __future__ import annotations

import re
from typing import Callable, Collection, Iterable, Mapping, NamedTuple

from ..common.names import file_name, folder_of, normalised, requirement_name
from ..common.toolchain_facts import Compilation
from .compiler_calls import CompilerCall, find_call
from .limits import needed_files
from .torch_rules import BUILDER_FILE

MOST_FILES = 12
_SAMPLED_SOURCES = 4
# A package with fewer CUDA files for each Python file has them for a few of its features.
_LEAST_CUDA_SHARE = 0.04
_MOSTLY_CUDA = 0.5
_LEAST_TRITON_SHARE = 0.25

_SUFFIXES = (".py", ".cu", ".cuh", ".c", ".cc", ".cpp", ".so", ".pyd", ".dll")
_NOT_USED = re.compile(
    r"(^|/)((tests?|testing|examples?|samples?|benchmarks?|docs?|scripts)/|test_|conftest|setup\.py$)"
)
_VENDORED = re.compile(r"(?i)(^|/)(_?vendor(ed)?|externals?|(third|3rd)[-_]?party|include)/")
_BUILDER_NAME = re.compile(r"_?(cpp_ext\w*|nvcc|jit|build|builder|backend|compiler?|ext|extensions?|custom_ops)\.py")
_BUILDER_WORD = re.compile(r"jit|build|compil|cuda|load|ext|kernel")
_GPU_COMPILER = re.compile(r"(^|/)(nvcc|[^/]*cuda[^/]*/compiler)\.py$")
_GPU_LAUNCHER = re.compile(r"(nvidia|cuda)(/\w+)?\.c$")
# An extension module, or a library near the top of the package.
_BUILT = re.compile(r"\.(abi3|cpython-[\w-]+)\.so$|\.pyd$|^([^/]+/){0,2}[^/]+\.(so|dll)$")
_PREBUILT = re.compile(r"\bimport (\w+_(?:jit_cache|aot|prebuilt))\b")

Read = Callable[[str], bytes]


class _Contents(NamedTuple):
    python: list[str]
    cuda: list[str]  # its own CUDA sources
    cpp: list[str]
    has_binaries: bool
    cuda_share: float  # its CUDA sources and headers, for each Python file


def read_compilation(paths: Iterable[str], read: Read, requires: Collection[str] = ()) -> Compilation | None:
    """Return what a wheel compiles at run time, or None if there is no sign that it does.

    `paths` are relative to site-packages, `read` returns no bytes for a missing file, and `requires` holds the wheel's
    requirements as its metadata writes them.
    """
    used = sorted(path for path in paths if path.endswith(_SUFFIXES) and not _NOT_USED.search(path))
    if BUILDER_FILE in used:  # torch compiles only on behalf of others
        return None
    contents, required = _classified(used), _required(requires)
    is_small = len(contents.python) <= MOST_FILES and not contents.has_binaries
    is_extension = (is_small or bool(contents.cpp)) if "torch" in required else (is_small and bool(contents.cpp))
    has_compiler = any(_GPU_COMPILER.search(path) or _GPU_LAUNCHER.search(path) for path in used)
    found: list[Compilation] = []
    # Many small extensions do not declare torch, and keep their CUDA code in a string.
    entry_points = [path for path in contents.python if is_small and re.fullmatch(r"\w+(/__init__)?\.py", path)][:1]
    for path in _likely_builders(contents) if contents.cuda or is_extension or has_compiler else entry_points:
        source = read(path).decode(errors="replace").replace("\r\n", "\n")
        call = find_call(source)
        if call:
            found.append(_compilation(call, path, source, contents, read))
            if found[-1]["need"] != "optional":
                return found[-1]
    may_use_triton = "triton" in map(requirement_name, requires) or "torch" in required
    kernels = _triton_kernels(contents, read, "triton" in required) if may_use_triton else None
    return kernels or next(iter(found), None)


def mark_optional(found: Mapping[str, Compilation], requires: Mapping[str, Iterable[str]]) -> dict[str, Compilation]:
    """Return `found`, with the compilations made optional that this environment does not depend on.

    `requires` has the requirements of every installed package.
    """
    required = set().union(*map(_required, requires.values()))
    settled = {}
    for package, compilation in found.items():
        is_prebuilt = not requires.keys().isdisjoint(compilation.get("prebuilt", ()))
        # Triton itself comes with torch, for torch.compile. A package of Triton kernels has an entry of its own.
        is_triton = compilation["builder"] == "triton" and "imports" not in compilation
        is_incidental = is_triton and (package in required or "torch" in requires)  # conda's torch does not declare it
        settled[package] = compilation.copy()
        if compilation["when"] != "install" and (is_prebuilt or is_incidental):
            settled[package]["need"] = "optional"
    return settled


def _required(requires: Iterable[str]) -> set[str]:
    return {requirement_name(text) for text in requires if "extra" not in text.partition(";")[2]}


def _classified(paths: list[str]) -> _Contents:
    own = [path for path in paths if not _VENDORED.search(path)]
    python = [path for path in own if path.endswith(".py")]
    return _Contents(
        python,
        cuda=[path for path in own if path.endswith(".cu")],
        cpp=[path for path in own if path.endswith((".cc", ".cpp"))],
        has_binaries=any(_BUILT.search(path) for path in own if not path.endswith(".py")),
        cuda_share=sum(path.endswith((".cu", ".cuh")) for path in paths) / max(len(python), 1),
    )


def _likely_builders(contents: _Contents) -> list[str]:
    """Return the Python files that are the most likely to start a compiler, by their names and their neighbours."""
    with_sources = {folder_of(path) for path in contents.cuda or contents.cpp}
    beside_sources = with_sources | set(map(folder_of, with_sources))

    def rank(path: str) -> tuple[int, int]:
        name, folder = file_name(path), folder_of(path)
        by_name = 3 if _BUILDER_NAME.fullmatch(name) else bool(_BUILDER_WORD.search(name))
        by_folder = bool(re.search(r"(^|/)(jit|\w*builder|runtime|cuda)$", folder)) + (folder in beside_sources)
        return -by_name - by_folder, path.count("/")

    ranked = sorted(contents.python, key=rank)
    return ranked if len(ranked) <= MOST_FILES else [path for path in ranked[:MOST_FILES] if rank(path)[0]]


def _compilation(call: CompilerCall, path: str, source: str, contents: _Contents, read: Read) -> Compilation:
    has_cuda = bool(contents.cuda) or bool(re.search(r"\bcuda_sources\b|__global__", source))
    tools = [tool for tool in call.tools if tool != "nvcc" or has_cuda or call.builder != "torch"]
    found: Compilation = {
        "when": "use",
        "need": "optional",
        "builder": call.builder,
        "tools": tools,
        "evidence": f"{path}:{call.line}",
    }
    if call.switch:
        found["switch"] = call.switch
    if call.builder == "cupy":
        found["files"] = ["cuda_runtime.h"]
    if call.builder == "torch":
        found["imports"] = ["torch"]
    others = {normalised(module) for module in call.instead_of if module not in ("torch", path.partition("/")[0])}
    if others:
        found["prebuilt"] = sorted(others)
    if call.switch or call.is_optional:
        return found
    is_central = contents.cuda_share >= _LEAST_CUDA_SHARE
    if call.builder in ("triton", "cupy"):
        is_own_compiler = is_central and _GPU_COMPILER.search(path)
        found["need"] = "if-gpu" if call.builder == "triton" or is_own_compiler else "optional"
    elif contents.has_binaries:  # its kernels are built already, and the sources are a fallback or an addition
        return found
    elif call.runs_at_import and not call.seeks_toolkit and _is_imported_with_package(path, read):
        found["when"], found["need"] = "import", "if-gpu" if call.needs_gpu else "always"
    elif is_central and (call.seeks_toolkit or call.runs_at_import or contents.cuda_share >= _MOSTLY_CUDA):
        found["need"] = "if-gpu"
    if found["need"] != "optional" and "nvcc" in tools:
        _add_demands(found, path, source, contents, read)
    return found


def _add_demands(found: Compilation, path: str, source: str, contents: _Contents, read: Read) -> None:
    """Add the headers that a package needs, its own rule on CUDA versions, and the packages that spare it the work."""
    texts = [read(file).decode(errors="replace") for file in _spread(contents.cuda, _SAMPLED_SOURCES)]
    found["files"] = needed_files("\n".join([source, *texts]))
    if "torch.version.cuda" in source and re.search(r"raise \w*Mismatch", source):
        found["checks_cuda_major"] = True
        tolerated = re.search(r"(?m)^\w*minor\w* = \{([^}]*)\}", source)
        if tolerated:
            found["interchangeable_cuda"] = re.findall(r"""["'](\d+\.\d+)["']""", tolerated[1])
    settings = f"{folder_of(path)}/env.py"
    prebuilt = _PREBUILT.findall(
        source + (read(settings).decode(errors="replace") if settings in contents.python else "")
    )
    if prebuilt:
        found["prebuilt"] = sorted({*found.get("prebuilt", ()), *map(normalised, prebuilt)})


def _is_imported_with_package(path: str, read: Read) -> bool:
    """Return whether each `__init__.py` above a module imports the next package on the way to it, unconditionally."""
    parts = re.sub(r"(/__init__)?\.py$", "", path).split("/")
    for depth in range(1, len(parts)):
        package, name = parts[:depth], re.escape(parts[depth])
        prefix = rf"(?:{re.escape('.'.join(package))})?"
        imports = rf"(?m)^(?:(?:from|import) {prefix}\.{name}\b|from (?:\.|{prefix}) import .*\b{name}\b)"
        if not re.search(imports, read("/".join([*package, "__init__.py"])).decode(errors="replace")):
            return False
    return True


def _triton_kernels(contents: _Contents, read: Read, requires_triton: bool) -> Compilation | None:
    """Return the compilation of a package that consists largely of Triton kernels, judging by a sample of its files."""
    modules = [path for path in contents.python if file_name(path) != "__init__.py"]
    in_kernel_folders = [path for path in modules if re.search(r"(^|/)(ops|kernels?|triton)/", path)]
    if len(in_kernel_folders) * 2 >= len(modules):
        sample = _spread(in_kernel_folders, MOST_FILES)
    else:
        sample = _spread(modules, MOST_FILES) if requires_triton else []
    kernels = [path for path in sample if b"@triton.jit" in read(path)]
    if contents.has_binaries or not kernels or len(kernels) < len(sample) * _LEAST_TRITON_SHARE:
        return None
    return {
        "when": "use",
        "need": "if-gpu",
        "builder": "triton",
        "tools": ["cc", "Python.h"],
        "imports": ["triton"],
        "evidence": kernels[0],
    }


def _spread(paths: list[str], count: int) -> list[str]:
    """Return at most `count` paths, evenly spaced."""
    return paths if len(paths) <= count else [paths[index * len(paths) // count] for index in range(count)]
