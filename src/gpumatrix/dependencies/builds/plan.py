"""Works out what installing a source tree would compile, whichever backend builds it."""

import re
from dataclasses import replace

from packaging.utils import canonicalize_name

from gpumatrix.conformance.common.names import requirement_name
from gpumatrix.conformance.common.toolchain_facts import Compilation
from gpumatrix.conformance.toolchain.limits import needed_files
from gpumatrix.dependencies.builds import cmake
from gpumatrix.dependencies.builds.setup_script import SetupScript
from gpumatrix.dependencies.builds.tree import SourceTree
from gpumatrix.dependencies.gpu_hints import builds_gpu_code, compiles_from_python
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.source_build import BuildConditions, BuildPlan
from gpumatrix.nvidia.architectures import TORCH_VARIABLE

_PURE_BACKENDS = ("hatchling", "flit_core", "uv_build", "poetry", "pdm")
_RUNS_PROGRAMS = re.compile(r"subprocess|os\.system|spawn|check_call")
_DOWNLOADS = re.compile(r"urlretrieve|urlopen|requests\.get")


def plan_build(tree: SourceTree, conditions: BuildConditions) -> BuildPlan:
    """Return what a source tree would build. Where there is no nvcc, return what it would build with one."""
    backend = str(tree.settings("build-system").get("build-backend", "setuptools"))
    conditions = replace(conditions, nvcc=conditions.nvcc or conditions.torch_cuda or BuildConditions.nvcc)
    if backend.startswith(("scikit_build_core", "py_build_cmake")):
        plan = _of_cmake(tree, conditions, _scikit_build_arguments(tree))
    elif "setup.py" in tree.texts and not backend.startswith((*_PURE_BACKENDS, "mesonpy", "maturin")):
        plan = _of_setup_script(tree, conditions)
    else:
        plan = BuildPlan(doubt=_doubt_about_other_backend(tree, backend))
    requires = list(dict.fromkeys([*tree.build_requires, *plan.build_requires]))
    declared = set(map(requirement_name, requires))
    compilation = plan.compilation
    if compilation:
        compilation["build_requires"] = requires
        if plan.has_cuda:
            of_builder = needed_files("cpp_extension" if compilation["builder"] == "torch" else "")
            compilation["files"] = list(dict.fromkeys([*of_builder, *compilation.get("files", tree.headers())]))
    elif builds_gpu_code(" ".join(requires)) and not plan.cuda_switch:
        plan = replace(plan, doubt=plan.doubt or "it is built with CUDA")
    if not tree.has_valid_settings:
        plan = replace(plan, doubt="its pyproject.toml is not valid TOML")
    undeclared = [module for module in plan.undeclared_imports if canonicalize_name(module) not in declared]
    return replace(plan, build_requires=requires, undeclared_imports=undeclared)


def _of_setup_script(tree: SourceTree, conditions: BuildConditions) -> BuildPlan:
    script = actual = SetupScript(tree, conditions).under(has_gpu=True, has_torch=True)
    if not conditions.has_torch and _does_without_torch(actual):
        script = actual = actual.under(has_torch=False)
    if actual.run.error:  # what it would build if its demands were met
        others = (actual.under(nvcc=nvcc) for nvcc in (conditions.torch_cuda, BuildConditions.nvcc) if nvcc)
        script = next((other for other in others if not other.run.error), actual)
    imports, compilation = script.run.outside.imports, script.compilation()
    # setuptools installs `setup_requires` too late for a framework that the script has already imported.
    requires = [
        text
        for text in script.strings("setup_requires") or ()
        if requirement_name(text) not in {*imports} & {*FRAMEWORKS}
    ]
    plan = BuildPlan(compilation, requires, imports)
    if compilation and (standard := script.standard()):
        compilation["standard"] = standard
    uses_cmake = "skbuild" in imports or "cmake" in script.commands.lower()
    if cmake.TOP in tree.texts and uses_cmake and not script.has_cuda:
        plan = replace(
            _of_cmake(tree, conditions, "", script), build_requires=plan.build_requires, undeclared_imports=imports
        )
    elif compilation and script.has_cuda:
        plan = replace(plan, doubt=_add_cuda(compilation, script, actual, conditions))
    elif compilation and script.needs_toolkit:
        compilation["builder"], compilation["tools"] = "path", ["nvcc", *compilation["tools"]]
        plan = replace(plan, doubt="its setup.py looks for CUDA in a way that gpumatrix cannot follow")
    else:
        switch, doubt = script.cuda_switch() if tree.gpu_source else "", _doubt_about(script)
        if tree.gpu_source and not switch and "CUDAExtension" in tree.texts["setup.py"]:
            doubt = doubt or "its setup.py has a CUDA extension that it would leave out here"
        plan = replace(plan, cuda_switch=switch, doubt=doubt)
    return _with_imports(plan, script)


def _add_cuda(compilation: Compilation, script: SetupScript, actual: SetupScript, conditions: BuildConditions) -> str:
    """Add when and for which GPUs a script builds CUDA code. Return what could not be told."""
    without_gpu, sources = script.under(has_gpu=False), script.source_files()
    if compilation["need"] != "optional":
        _add_need(compilation, script, has_gpu=conditions.has_gpu)
    compilation["files"] = script.tree.headers(sources)
    listed = script.tree.includes if sources is None else sources
    compilation["cxx_files"] = script.tree.headers(path for path in listed if not path.endswith(".cu"))
    if minimum := script.minimum_cuda():
        compilation["minimum_cuda"] = minimum
    if _DOWNLOADS.search(script.commands) and ".whl" in script.tree.texts["setup.py"]:
        compilation["downloads_wheel"] = True
    # A script that only lacks one of these variables is judged by `asks_gpu`.
    variable = script.architecture_variable()
    settings = {TORCH_VARIABLE: "8.0"} | ({variable: "80"} if variable and variable != TORCH_VARIABLE else {})
    enough = next((name for name in settings if not without_gpu.with_variable(name, settings[name]).run.error), None)
    if error := actual.run.error or (None if conditions.has_gpu or enough else without_gpu.run.error):
        compilation["refusal"] = f"{error.place}: {' '.join(error.message.split()) or error.kind}"

    built = script if conditions.has_gpu or not without_gpu.has_cuda else without_gpu
    architectures = built.architectures()
    if built.run.outside.asks_gpu:
        architectures = []
    own_list = built.run.outside.variables.get(TORCH_VARIABLE) if TORCH_VARIABLE not in conditions.variables else None
    has_ptx = built.has_ptx
    if architectures == [] and isinstance(own_list, str):
        has_ptx = "PTX" in own_list
        architectures = [major + minor for major, minor in re.findall(r"(\d+)\.(\da?)", own_list)]
    if architectures:
        compilation["architectures"], compilation["has_ptx"] = architectures, has_ptx
    elif built.builds_for_native:  # torch ignores its variable once a flag names an architecture
        compilation["asks_gpu"], variable = True, None
    elif architectures == [] and compilation["builder"] == "torch":
        variable, compilation["asks_gpu"] = enough or TORCH_VARIABLE, True
    if variable:
        compilation["architecture_variable"] = variable
    return "its setup.py computes the GPUs that it builds for" if architectures is None else ""


def _add_need(compilation: Compilation, script: SetupScript, *, has_gpu: bool) -> None:
    """Add whether a script silently leaves out its CUDA code if it finds no GPU or no nvcc, and what stops that."""
    without_nvcc, without_gpu = script.under(nvcc=None), script.under(has_gpu=False)
    needs_nvcc, needs_gpu = (not (other.has_cuda or other.run.error) for other in (without_nvcc, without_gpu))
    if needs_nvcc and (has_gpu or not needs_gpu):
        compilation["need"] = "if-found"
    elif needs_gpu:
        compilation["need"] = "if-gpu"
    if (needs_gpu or needs_nvcc) and (switch := (without_gpu if needs_gpu else without_nvcc).cuda_switch()):
        compilation["switch"] = switch


def _does_without_torch(script: SetupScript) -> bool:
    without_torch = script.under(has_torch=False)
    return not without_torch.run.error and without_torch.has_cuda == script.has_cuda


def _with_imports(plan: BuildPlan, script: SetupScript) -> BuildPlan:
    """Add the frameworks without which the script would fail, or would leave out its CUDA code."""
    imports = [name for name in plan.undeclared_imports if name != "torch" or not _does_without_torch(script)]
    compilation = plan.compilation
    if frameworks := [name for name in imports if name in FRAMEWORKS]:
        compilation = compilation or {
            "when": "install",
            "need": "always",
            "builder": "torch",
            "tools": [],
            "evidence": "setup.py",
        }
        compilation["imports"] = frameworks
        if not plan.has_cuda and not script.run.error and (error := script.under(nvcc=None).run.error):
            compilation["tools"], compilation["evidence"] = ["nvcc", *compilation["tools"]], error.place
    return replace(plan, compilation=compilation, undeclared_imports=imports)


def _doubt_about(script: SetupScript) -> str:
    """Return why a script in which no CUDA extension was found may still build GPU code, or an empty string."""
    tree = script.tree
    runs_programs = script.run.outside.runs_build_tool or _RUNS_PROGRAMS.search(script.commands)
    is_unclear = script.has_unknown_extensions or runs_programs or script.run.error
    if not (is_unclear or script.extensions):
        return ""
    if is_unclear and tree.gpu_source:
        return f"its setup.py may compile GPU code, such as {tree.gpu_source}"
    texts = [text for path, text in tree.texts.items() if path.endswith(".py")]
    if script.extensions and not is_unclear:
        return (
            "its setup.py looks for nvcc" if any("nvcc" in text for text in texts) and not script.cuda_switch() else ""
        )
    if any(map(compiles_from_python, texts)) or (script.extensions and builds_gpu_code(texts[0])):
        return "its setup.py may compile code for CUDA or for a framework"
    return _native_script_with_cuda(tree)


def _doubt_about_other_backend(tree: SourceTree, backend: str) -> str:
    has_hook = "build.py" in tree.texts or re.search(r"'(hooks|ext-modules|build)': [{\[']", str(tree.settings("tool")))
    has_native_script = tree.texts.keys() & {cmake.TOP, "meson.build", "Cargo.toml"}
    if backend.startswith((*_PURE_BACKENDS, "setuptools")) and not (has_hook or has_native_script):
        return ""
    if tree.gpu_source:
        return f"its build may compile GPU code, such as {tree.gpu_source}"
    if compiles_from_python(tree.texts.get("build.py", "")):
        return "its build.py compiles code for CUDA or for a framework"
    return _native_script_with_cuda(tree)


def _native_script_with_cuda(tree: SourceTree) -> str:
    scripts = (path for path in tree.texts if path.endswith((cmake.TOP, "meson.build", "Cargo.toml")))
    return next((f"its {path} depends on CUDA" for path in scripts if builds_gpu_code(tree.texts[path])), "")


def _scikit_build_arguments(tree: SourceTree) -> str:
    options, defines = (tree.settings("tool", "scikit-build", "cmake", *key) for key in ((), ["define"]))
    given = (f"-D{name}={value}" for name, value in defines.items() if not isinstance(value, dict))
    return " ".join([str(options.get("args", "")), *given])


def _of_cmake(
    tree: SourceTree, conditions: BuildConditions, arguments: str, script: SetupScript | None = None
) -> BuildPlan:
    given = [conditions.variables.get(name, "") for name in ("CMAKE_ARGS", "SKBUILD_CMAKE_ARGS")]
    defines = cmake.defines_in(" ".join([arguments, *given, *conditions.arguments]))
    if listed := conditions.variables.get("CUDAARCHS"):
        defines.setdefault("CMAKE_CUDA_ARCHITECTURES", listed)
    is_windows = conditions.python.platform.is_windows
    reading = cmake.read_cmake(tree, defines, has_nvcc=True, is_windows=is_windows)
    compilation: Compilation = {
        "when": "install",
        "need": "always",
        "builder": "cmake",
        "tools": ["c++"],
        "evidence": cmake.TOP,
    }
    if reading.uses_torch:
        compilation["imports"] = ["torch"]
    # A script that runs CMake may pass it options of its own.
    passes_options = script and re.search(r"-D\w*(CUDA|GPU)", script.tree.texts["setup.py"])
    if not reading.cuda_at:
        option = next((name for name, _, is_on in cmake.cuda_options(tree) if not is_on), None)
        is_on = any(is_on and name not in defines for name, _, is_on in cmake.cuda_options(tree))
        if option and not (is_on or passes_options or reading.may_have_cuda):
            return BuildPlan(compilation, cuda_switch=f"CMAKE_ARGS=-D{option}=ON")
        is_off = bool(defines.keys() & {name for name, _, _ in cmake.cuda_options(tree)}) and not reading.may_have_cuda
        may_have_cuda = (reading.may_have_cuda or tree.gpu_source) and not is_off
        return BuildPlan(compilation, doubt="its CMake files may compile CUDA code" if may_have_cuda else "")
    compilation["tools"], compilation["evidence"] = ["nvcc", "c++"], reading.cuda_at
    if not cmake.read_cmake(tree, defines, has_nvcc=False, is_windows=is_windows).cuda_at:
        compilation["need"] = "if-found"
    if reading.minimum_cuda:
        compilation["minimum_cuda"] = reading.minimum_cuda
    if reading.architectures:
        compilation["architectures"], compilation["has_ptx"] = reading.architectures, reading.has_ptx
    doubt = "its CMake files compute the GPUs that it builds for" if reading.architectures is None else ""
    return BuildPlan(compilation, doubt=doubt or ("its setup.py passes options to CMake" if passes_options else ""))
