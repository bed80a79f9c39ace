"""Answers what setup.py asks of the world outside it: the environment, torch, nvcc and the tree's files."""

import fnmatch
import itertools
import posixpath
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from packaging.version import Version

from gpumatrix.dependencies.builds.tree import COMPILED_SOURCE, SourceTree
from gpumatrix.dependencies.builds.values import (
    UNKNOWN,
    Extension,
    Imported,
    Method,
    OpenFile,
    ScriptError,
    apply,
    is_known,
    items_of,
    store,
    truth,
    unknown_from,
)
from gpumatrix.model.source_build import BuildConditions
from gpumatrix.model.versions import build_of_cuda

ROOT, _TOOLKIT = "/source", "/cuda"  # where the script is told that the tree and nvcc are
_ANY_CAPABILITY = (8, 0)  # a script that asks for it builds for whichever GPU it finds
_WITH_SETUPTOOLS = {"setuptools", "distutils", "pkg_resources", "wheel", "__future__"}
_RUNS_PROGRAM = re.compile(r"subprocess\.(check_output|check_call|call|run|getoutput|Popen)|os\.(system|popen)")
_FINDERS = ("which", "find_executable")
_BUILDS = re.compile(r"\b(c?make|ninja|meson|bazel|cargo|scons|nvcc)\b(?! +(-V|--version)|$)|^make$|\.(sh|cu)\b")
_OTHER_ACCELERATOR = re.compile(r"torch\.(backends\.)?(xpu|mps|mlu|npu|musa|hpu)\.is_available")
_OTHER_TOOLKIT = re.compile(
    r"torch\.(version\.(hip|xpu)|utils\.cpp_extension\.((ROCM|HIP|SYCL)_HOME|IS_HIP_EXTENSION))"
)
_PURE: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (str, int, float, len, min, max, abs)},
    "os.path.join": posixpath.join,
    "os.path.dirname": posixpath.dirname,
    "os.path.basename": posixpath.basename,
    "os.path.splitext": posixpath.splitext,
    "os.path.normpath": posixpath.normpath,
    "os.path.abspath": lambda path: posixpath.normpath(posixpath.join(ROOT, path)),
    "os.path.realpath": lambda path: posixpath.normpath(posixpath.join(ROOT, path)),
    "os.path.relpath": lambda path, start=ROOT: posixpath.relpath(
        posixpath.join(ROOT, path), posixpath.join(ROOT, start)
    ),
    "os.getcwd": lambda: ROOT,
    "pathlib.Path": PurePosixPath,
    "range": lambda *limits: list(range(*limits)[:1000]),
    "distutils.util.strtobool": lambda text: text.lower() in ("y", "yes", "t", "true", "on", "1"),
    **dict.fromkeys(("packaging.version.parse", "packaging.version.Version", "pkg_resources.parse_version"), Version),
    **dict.fromkeys(("distutils.version.LooseVersion", "pkg_resources.packaging.version.parse"), Version),
}


@dataclass
class Outside:
    """The world as one evaluation of setup.py sees it, and what the script has asked of it."""

    tree: SourceTree
    conditions: BuildConditions
    imports: list[str] = field(default_factory=list)  # from other packages; those that a `try` allows are left out
    variables_read: list[str] = field(default_factory=list)
    setup_calls: list[tuple[dict[Any, Any], bool]] = field(default_factory=list)  # with whether each is certain
    unknown_calls: int = 0
    runs_build_tool: bool = False  # such as make
    asks_gpu: bool = False  # which architecture it has

    def __post_init__(self) -> None:
        conditions, python = self.conditions, self.conditions.python
        markers, version = python.platform.markers, tuple(map(int, python.full_version.split(".")))
        self.variables: dict[str, Any] = dict(conditions.variables)
        if conditions.nvcc and conditions.variables.get("CUDA_HOME"):
            self.variables["CUDA_HOME"] = _TOOLKIT
        self._values: dict[str, Any] = {
            "os.name": markers["os_name"],
            "os.sep": "/",
            "os.path.sep": "/",
            "sys.platform": markers["sys_platform"],
            "sys.argv": ["setup.py", "bdist_wheel", *conditions.arguments],
            "sys.version_info": version,
            "sys.version_info.major": version[0],
            "sys.version_info.minor": version[1],
            "sys.version": python.full_version,
            "torch.__version__": _torch_version(conditions),
            "torch.version.cuda": conditions.torch_cuda if conditions.torch else UNKNOWN,
            "torch.utils.cpp_extension.CUDA_HOME": _TOOLKIT if conditions.nvcc else None,
        }
        self._results: dict[str, Any] = {
            "platform.system": markers["platform_system"],
            "platform.machine": markers["platform_machine"],
            "platform.python_implementation": "CPython",
            "torch.cuda.is_available": conditions.has_gpu,
            "torch.cuda.device_count": int(conditions.has_gpu),
            "torch.backends.cuda.is_built": bool(conditions.torch_cuda) if conditions.torch else UNKNOWN,
            "torch.utils.cpp_extension._find_cuda_home": _TOOLKIT if conditions.nvcc else None,
        }

    def load(self, module: str, *, is_optional: bool, is_certain: bool) -> None:
        """Note an import, and raise ScriptError if it would fail. Optional modules other than torch count as absent."""
        name = module.partition(".")[0]
        if name in sys.stdlib_module_names or name in _WITH_SETUPTOOLS:
            return
        is_present = self.conditions.has_torch if name == "torch" else not is_optional or name == "packaging"
        if is_certain and (is_present or not is_optional) and name not in self.imports:
            self.imports.append(name)
        if not is_present:
            raise ScriptError("ModuleNotFoundError", f"No module named '{name}'")

    def value_of(self, name: str) -> Any:
        """Return the value of a dotted name, such as `sys.platform`."""
        return None if _OTHER_TOOLKIT.fullmatch(name) else self._values.get(name, Imported(name))

    def variable(self, name: Any, default: Any = None) -> Any:
        """Return an environment variable. One whose name is computed counts as unset, unless a switch may be meant."""
        if not isinstance(name, str):
            return (
                UNKNOWN
                if any("_BUILD_" in name and value == "1" for name, value in self.variables.items())
                else default
            )
        if name not in self.variables_read and name.isascii() and name.isidentifier():
            self.variables_read.append(name)
        return self.variables.get(name, UNKNOWN if name in ("PATH", "HOME") else default)

    def call(self, name: str, arguments: list[Any], keywords: dict[Any, Any], *, is_certain: bool) -> Any:
        """Return what a built-in or a function from outside the tree would return."""
        last, first = name.rpartition(".")[2], arguments[0] if arguments else UNKNOWN
        if name in self._results or _OTHER_ACCELERATOR.fullmatch(name):
            return self._results.get(name, False)
        if name in _PURE:
            return apply(_PURE[name], *arguments)
        if name in ("os.getenv", "os.environ.get", "os.environ.pop", "os.environ.setdefault"):
            value = self.variable(first, [*arguments, keywords.get("default"), None][1])
            if last == "setdefault":
                store(self.variables, first, value, is_certain=is_certain)
            return value
        if last in ("exit", "quit"):
            raise ScriptError("SystemExit", first if isinstance(first, str) else "")
        if last.endswith("Extension") and not last.endswith("BuildExtension"):
            return Extension(last, {**dict(zip(("name", "sources"), arguments, strict=False)), **keywords})
        if last == "cythonize":
            return first if isinstance(first, list) else [first]
        if last == "setup":
            self.setup_calls.append(({**keywords, "called": name}, is_certain))
        elif re.match(r"torch\.cuda\.(get_device_|current_device)", name):
            if not self.conditions.has_gpu:
                raise ScriptError("RuntimeError", "Found no NVIDIA driver on your system")
            self.asks_gpu = True
            if last == "get_device_capability":
                return _ANY_CAPABILITY
        elif _RUNS_PROGRAM.fullmatch(name) or name in ("shutil.which", "distutils.spawn.find_executable"):
            words = [
                unknown_from(apply(str, word)).text
                for word in (items_of(first) if isinstance(first, list | tuple) else [first])
            ]
            self.runs_build_tool |= last not in _FINDERS and bool(_BUILDS.search(" ".join(words)))
            return self._run(last, "".join(words[:1]))
        elif (result := self._built_in(name, arguments, keywords)) is not UNKNOWN:
            return result
        self.unknown_calls += name != "print"
        return unknown_from(*arguments)

    def call_on_path(self, method: Method, arguments: list[Any]) -> Any:
        """Return the result of a method of `Path` that looks at the disk, or None for any other method."""
        if method.name in ("glob", "rglob") and arguments and isinstance(pattern := arguments[0], str):
            found = self._glob(f"{method.owner}/{'**/' if method.name == 'rglob' else ''}{pattern}")
            return list(map(PurePosixPath, found)) if isinstance(found, list) else found
        if method.name in ("open", "read_text"):
            return OpenFile(self._text(method.owner)) if method.name == "open" else self._text(method.owner)
        return self._exists(method.owner) if method.name in ("exists", "is_file", "is_dir") else None

    def _built_in(self, name: str, arguments: list[Any], keywords: dict[Any, Any]) -> Any:
        first, lists = arguments[0] if arguments else [], list(map(items_of, arguments))
        if name in ("list", "set", "sorted", "reversed", "tuple"):
            return tuple(items_of(first)) if name == "tuple" else items_of(first)
        if name == "dict" and (isinstance(first, dict) or not arguments):
            return dict(first) | keywords
        if name == "dict.fromkeys" and arguments:
            return {key if isinstance(key, str) else UNKNOWN: [*arguments, None][1] for key in lists[0]}
        if name in ("bool", "any", "all"):
            values, decisive = list(map(truth, [first] if name == "bool" else items_of(first))), name != "all"
            return decisive if decisive in values else UNKNOWN if None in values else not decisive
        if name == "enumerate" and len(arguments) == 1:
            return list(enumerate(lists[0]))
        if name in ("zip", "itertools.product") and len(lists) == 2 and is_known(lists):
            pairs = zip(*lists, strict=False) if name == "zip" else itertools.product(*lists)
            return list(itertools.islice(pairs, 1000))
        if name == "hasattr" and isinstance(first, Imported) and isinstance(arguments[-1], str):
            return False if re.search("pypy|mlu|npu|musa", arguments[-1]) else UNKNOWN
        if name == "getattr" and isinstance(first, Imported) and isinstance(arguments[1:2] and arguments[1], str):
            return self.value_of(f"{first.name}.{arguments[1]}")
        if name in ("open", "io.open", "codecs.open"):
            return OpenFile(self._text(first))
        if name in ("os.path.exists", "os.path.isfile", "os.path.isdir"):
            return self._exists(first)
        if name in ("glob.glob", "glob.iglob") and isinstance(first, str):
            return self._glob(first if keywords.get("recursive") else first.replace("**", "*"))
        if name in ("re.search", "re.match") and len(arguments) == 2 and is_known(arguments):
            return _match(name, str(first), str(arguments[1]))
        return UNKNOWN

    def _run(self, function: str, command: str) -> Any:
        """Return the result of running or looking for nvcc or nvidia-smi. Nothing is known of other programs."""
        found = re.search(r"\b(nvcc|nvidia-smi)\b", command)
        is_present = found and (self.conditions.nvcc if found[1] == "nvcc" else self.conditions.has_gpu)
        if found and function in _FINDERS:
            return f"{_TOOLKIT}/bin/{found[1]}" if is_present else None
        if found and not is_present and function not in ("system", "popen", "getoutput"):
            raise ScriptError("FileNotFoundError", f"No such file or directory: '{found[1]}'")
        self.unknown_calls += not found
        if found and found[1] == "nvcc" and is_present and function in ("check_output", "getoutput"):
            return (
                f"nvcc: NVIDIA (R)\nCuda compilation tools, release {self.conditions.nvcc}, V{self.conditions.nvcc}.0\n"
            )
        return UNKNOWN

    def _text(self, path: Any) -> Any:
        return self.tree.texts.get(path_in_tree(path), UNKNOWN)

    def _exists(self, path: Any) -> Any:
        if not (is_known(path) and path):
            return UNKNOWN
        if re.fullmatch(rf"({_TOOLKIT}|/usr/local/cuda)(/bin(/nvcc)?|/include)?/?", str(path)):
            return bool(self.conditions.nvcc)
        inside = path_in_tree(path)
        return inside in self.tree.sources if COMPILED_SOURCE.search(inside) else inside in self.tree.texts or UNKNOWN

    def _glob(self, pattern: str) -> Any:
        """Return the sources that match a pattern. Files of other kinds are not known."""
        if not COMPILED_SOURCE.search(inside := path_in_tree(pattern)):
            return unknown_from(pattern)
        found = fnmatch.filter(self.tree.sources, inside.replace("**/", "*"))
        found = [path for path in found if "**" in inside or path.count("/") == inside.count("/")]
        return [f"{ROOT}/{path}" if pattern.startswith("/") else path for path in found[:200]]


def _torch_version(conditions: BuildConditions) -> Any:
    """Return `torch.__version__`, which names the CUDA release even where the wheel's own version does not."""
    if not conditions.torch:
        return UNKNOWN
    has_label = "+" in conditions.torch or not conditions.torch_cuda
    return conditions.torch if has_label else f"{conditions.torch}+{build_of_cuda(conditions.torch_cuda or '')}"


def path_in_tree(path: Any) -> str:
    return posixpath.normpath(str(path)).removeprefix(f"{ROOT}/") if is_known(path) else ""


def _match(function: str, pattern: str, text: str) -> Any:
    """Match a script's regular expression, if it is too simple and the text too short for that to take long."""
    if len(text) > 100 or re.search(r"\)[*+{]", pattern) or len(re.findall(r"[*+?{|]", pattern)) > 4:
        return UNKNOWN
    try:
        return re.search(pattern, text) if function == "re.search" else re.match(pattern, text)
    except (re.error, OverflowError):
        return UNKNOWN
