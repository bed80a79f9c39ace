"""Writes the steps that install the chosen compilers with no root, and that point the builds at them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from gpumatrix.conformance.common.facts import Inventory
from gpumatrix.conformance.common.names import CONDA_FAMILIES, file_name, folder_of
from gpumatrix.conformance.common.toolchain_facts import Compiler, Nvcc
from gpumatrix.conformance.toolchain.builders import NAMES_PROGRAM
from gpumatrix.conformance.toolchain.limits import HEADERS, LIBRARIES
from gpumatrix.frameworks.nvidia import TOOLKIT_LIBRARIES, wheel_for
from gpumatrix.inventory.platform import platform_of
from gpumatrix.inventory.sources import is_measured
from gpumatrix.model.change import (
    Change,
    CondaInstall,
    CondaInstallApart,
    Install,
    PrependSearchPath,
    RunCommand,
    SetVariable,
    Step,
)
from gpumatrix.model.platforms import ARM
from gpumatrix.model.versions import major, minor_release
from gpumatrix.nvidia import compilers
from gpumatrix.rules.fixes import ANY_CONDA, cuda_in_use, folder_beside, install_package, site_packages
from gpumatrix.rules.toolchain.choice import Choice, conda_cuda, wanted_cuda, wheel_headers
from gpumatrix.rules.toolchain.problems import absences, missing_files, setuptools_requirement
from gpumatrix.rules.toolchain.tasks import Task

_INSTALL_MSVC = (
    *("winget", "install", "--exact", "--id", "Microsoft.VisualStudio.2022.BuildTools"),
    *("--override", "--passive --wait --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended"),
)
_ATEN_HEADERS = ("cublas_v2.h", "cusparse.h", "cusolverDn.h")  # ATen/cuda/CUDAContext.h includes these


def provide_tools(tasks: Sequence[Task], choice: Choice) -> Change:
    """Return the fix that gives every task the chosen tools, and the headers and programs that it lacks."""
    facts = tasks[0].facts
    install, nvcc, compiler = _install(tasks, choice)
    users = [task for task in tasks if task.uses_nvcc]
    steps = [*(_use_toolkit(users, nvcc) if nvcc else _use_copies(users)), *_use_compiler(tasks, compiler)]
    versions = {"nvcc": minor_release(choice.nvcc["version"])} if choice.nvcc else {}
    if choice.compiler and choice.compiler["family"] == "gcc":
        versions["gcc"] = major(choice.compiler["version"])
    lacking = {absence.part for task in tasks for absence in absences(task)}
    setuptools = setuptools_requirement(next((task for task in tasks if task.torch), tasks[0]))
    others = [
        *([_python_headers(facts)] if "Python.h" in lacking else []),
        *([install_package("ninja")] if "ninja" in lacking else []),
        *([install_package(setuptools)] if "setuptools" in lacking else []),
        *(_runtime_headers(facts, task.package) for task in tasks if missing_files(task) and not task.uses_nvcc),
    ]
    change = reduce(Change.then, [install, Change(tuple(steps), versions=versions), *others])
    is_apart = "conda" not in facts and any(isinstance(step, CondaInstallApart) for step in change.steps)
    return replace(change, remark=install.remark or (ANY_CONDA if is_apart else ""))


def _install(tasks: Sequence[Task], choice: Choice) -> tuple[Change, Nvcc | None, Compiler | None]:
    """Return the steps that install the chosen tools, and those tools with the paths that they will have."""
    facts, nvcc, compiler = tasks[0].facts, choice.nvcc, choice.compiler
    platform, change = platform_of(facts), Change()
    cuda = minor_release(nvcc["version"]) if nvcc and "path" not in nvcc else None
    gcc = major(compiler["version"]) if compiler and "path" not in compiler else None
    if gcc and platform.is_windows:
        remark = "MSVC comes only from Microsoft's installer, which needs an administrator"
        change, gcc, compiler = Change((RunCommand(_INSTALL_MSVC),), remark=remark), None, None
    libraries = _library_packages(tasks, cuda) if cuda else []
    if cuda and not libraries and _suits_wheels(facts, cuda):
        steps, nvcc = _from_wheels(facts, cuda)
        change, cuda = replace(change, steps=(*change.steps, *steps)), None
    if not (cuda or gcc):
        return change, nvcc, compiler
    specs = (*compilers.conda_specs(cuda, gcc, platform), *libraries)
    if cuda and _may_link_driver(tasks) and not platform.is_windows:
        specs += ("cuda-driver-dev",)
    if _is_own_conda(facts) and conda_cuda(facts) in (None, cuda or conda_cuda(facts)):
        prefix = facts["conda"]["prefix"]
        change = replace(change, steps=(*change.steps, CondaInstall(specs)))
    else:
        name = "-".join(f"{tool}-{version}" for tool, version in (("nvcc", cuda), ("gcc", gcc)) if version)
        prefix = _new_prefix(facts, name)
        change = replace(change, steps=(*change.steps, CondaInstallApart(prefix, specs)))
    if gcc:
        compiler = {"family": "gcc", "path": f"{prefix}/bin/g++"}
    return change, _in_prefix(facts, prefix, cuda) if cuda else nvcc, compiler


def _new_prefix(facts: Inventory, name: str) -> str:
    """Return the folder for a tool. conda replaces what is there, and a user may well have a `~/gcc-12` already."""
    return re.sub("^~/", "~/gpumatrix-", folder_beside(facts, name))


def _may_link_driver(tasks: Sequence[Task]) -> bool:
    """Return whether a build may link with -lcuda, as FlashInfer's does. torch's builder links only the runtime."""
    return any(task.uses_nvcc and task.compilation["builder"] != "torch" for task in tasks)


def _is_own_conda(facts: Inventory) -> bool:
    """Return whether the environment is an installed conda environment, and not a venv on top of one."""
    return (
        is_measured(facts, "packages")
        and "conda" in facts
        and site_packages(facts).startswith(facts["conda"]["prefix"])
    )


def _suits_wheels(facts: Inventory, cuda: str) -> bool:
    """Return whether PyPI has this nvcc, and installing it would leave the framework's own CUDA as it is."""
    is_usable = is_measured(facts, "packages") and not platform_of(facts).is_windows and not conda_cuda(facts)
    return is_usable and compilers.is_on_pypi(cuda) and wanted_cuda(facts) in (None, cuda)


def _from_wheels(facts: Inventory, cuda: str) -> tuple[list[Step], Nvcc]:
    root = f"{site_packages(facts)}/nvidia/cu{major(cuda)}"
    steps: list[Step] = [
        Install(tuple(compilers.pypi_requirements(cuda))),
        _link_runtime(f"{root}/lib/libcudart.so.{major(cuda)}"),
        PrependSearchPath("LIBRARY_PATH", (f"{root}/lib",)),  # nvcc looks in lib64, which the wheels lack
    ]
    files = dict.fromkeys(HEADERS, f"{root}/include") | dict.fromkeys(LIBRARIES, f"{root}/lib")
    return steps, {"root": root, "version": cuda, "files": files}


def _link_runtime(library: str) -> RunCommand:
    """Return the step that adds the name libcudart.so, which the linker needs and a wheel cannot hold."""
    return RunCommand(("ln", "-sf", file_name(library), f"{folder_of(library)}/libcudart.so"))


def _in_prefix(facts: Inventory, prefix: str, cuda: str) -> Nvcc:
    """Return the nvcc that conda-forge's packages put in a prefix."""
    platform = platform_of(facts)
    root = f"{prefix}/Library" if platform.is_windows else prefix
    target = (
        root if platform.is_windows else f"{prefix}/targets/{'sbsa' if platform == ARM else platform.machine}-linux"
    )
    return {
        "root": root,
        "version": cuda,
        "files": {"cuda_runtime.h": f"{target}/include", "libcudart.so": f"{root}/lib"},
    }


def _library_packages(tasks: Sequence[Task], cuda: str) -> list[str]:
    """Return conda-forge's packages for the libraries' headers that the tasks need, and that no installed wheel has."""
    headers = []
    for task in (task for task in tasks if task.uses_nvcc):
        headers += task.files
        headers += _ATEN_HEADERS if task.torch and "files" not in task.compilation else ()
    in_wheels = wheel_headers(tasks[0].facts, cuda)
    families = {HEADERS[name] for name in headers if name in HEADERS and name not in in_wheels}
    families &= TOOLKIT_LIBRARIES - {"cuda-runtime"}
    return [f"{package}-dev" for package, family in CONDA_FAMILIES.items() if family in families]


def _use_toolkit(tasks: Sequence[Task], nvcc: Nvcc) -> Iterator[Step]:
    """Yield the steps that make each task's builder choose this toolkit, and find its files."""
    facts, root, files = tasks[0].facts, nvcc["root"], nvcc.get("files", {})
    is_windows = platform_of(facts).is_windows
    program = f"{root}/bin/nvcc{'.exe' if is_windows else ''}"
    builders = {task.compilation["builder"] for task in tasks}
    chosen_by = {(task.tools.get("nvcc") or {}).get("chosen_by") for task in tasks}
    yield SetVariable("CUDA_HOME", root)
    if "cupy" in builders or "CUDA_PATH" in tasks[0].variables:
        yield SetVariable("CUDA_PATH", root)
    for variable in NAMES_PROGRAM:
        if variable in chosen_by or (variable == "CUDACXX" and "cmake" in builders):
            yield SetVariable(variable, program)
    if builders - {"torch", "cuda-home"}:
        yield PrependSearchPath("PATH", (f"{root}/bin",))
    # nvcc knows where its own headers are, but the C++ compiler is told only of CUDA_HOME/include.
    of_wheels = (folder for name, folder in wheel_headers(facts, nvcc["version"]).items() if name not in files)
    headers = [files.get("cuda_runtime.h", f"{root}/include"), *of_wheels]
    if folders := tuple(dict.fromkeys(folder for folder in headers if folder != f"{root}/include")):
        yield PrependSearchPath("INCLUDE" if is_windows else "CPATH", folders)
    if "path" not in nvcc and "/targets/" in headers[0] and _may_link_driver(tasks):
        yield PrependSearchPath("LIBRARY_PATH", (f"{folder_of(headers[0])}/lib/stubs",))
    # Only torch looks in CUDA_HOME/lib. On Windows it looks in lib/x64.
    library = files.get("libcudart.so", "")
    if (
        library
        and not library.endswith(("lib64", "x64"))
        and (is_windows or builders != {"torch"} or library != f"{root}/lib")
    ):
        yield PrependSearchPath("LIB" if is_windows else "LIBRARY_PATH", (library,))


def _use_copies(tasks: Sequence[Task]) -> Iterator[Step]:
    """Yield the steps that let the present toolkit find the files that it lacks, in the folders that have them."""
    copies = {file["name"]: file["copy"] or "" for task in tasks for file in missing_files(task)}
    headers = [copy.removesuffix(f"/{name}") for name, copy in copies.items() if name in HEADERS]
    libraries = [folder_of(copy) for name, copy in copies.items() if name not in HEADERS]
    if "libcudart.so." in copies.get("libcudart.so", ""):
        yield _link_runtime(copies["libcudart.so"])
    is_windows = bool(tasks) and platform_of(tasks[0].facts).is_windows
    for variable, folders in zip(
        ("INCLUDE", "LIB") if is_windows else ("CPATH", "LIBRARY_PATH"), (headers, libraries), strict=True
    ):
        if folders:
            yield PrependSearchPath(variable, tuple(dict.fromkeys(folders)))


def _use_compiler(tasks: Sequence[Task], compiler: Compiler | None) -> Iterator[Step]:
    """Yield the steps that make each task's builder, and nvcc, choose this C++ compiler and its C compiler."""
    if not compiler:
        return
    cxx = compiler["path"]
    if compiler["family"] == "msvc":
        yield PrependSearchPath("PATH", (folder_of(cxx),))
        return
    name = file_name(cxx).replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc")
    yield SetVariable("CC", f"{folder_of(cxx)}/{name}")  # torch gives this one to nvcc
    yield SetVariable("CXX", cxx)
    users = [task for task in tasks if task.uses_nvcc]
    builders = {task.compilation["builder"] for task in users}
    chosen_by = {(task.tools.get("host") or {}).get("chosen_by", "") for task in users}
    if "cmake" in builders:
        yield SetVariable("CUDAHOSTCXX", cxx)
    # The other builders name no compiler, and nvcc takes the last -ccbin that it is given.
    if builders - {"torch", "cmake"} or "NVCC_APPEND_FLAGS" in chosen_by:
        yield SetVariable(
            "NVCC_APPEND_FLAGS", f"{tasks[0].variables.get('NVCC_APPEND_FLAGS', '')} -ccbin={cxx}".strip()
        )


def _runtime_headers(facts: Inventory, package: str) -> Change:
    """Return the fix that installs the headers which CuPy gives to NVRTC."""
    build = facts["gpu_code"].get(package)
    cuda = major((build["cuda"] if build else None) or cuda_in_use(facts) or "12")
    return install_package(wheel_for(f"libcudart.so.{cuda}", int(cuda))[0])


def _python_headers(facts: Inventory) -> Change:
    """Return the fix that borrows Python.h from conda-forge's build of the same Python."""
    python = minor_release(facts["python"]["version"])
    prefix = _new_prefix(facts, f"python-{python}-headers")
    steps = (
        CondaInstallApart(prefix, (f"python={python}",)),
        PrependSearchPath("CPATH", (f"{prefix}/include/python{python}",)),
    )
    return Change(steps)
