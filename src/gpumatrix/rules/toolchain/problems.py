"""Finds what keeps one package from compiling working code: what is missing, and what does not fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, cast

from packaging.requirements import InvalidRequirement, Requirement

from gpumatrix.conformance.common.names import normalised, numbers
from gpumatrix.conformance.common.toolchain_facts import Compiler, MissingFile, Nvcc, Tools
from gpumatrix.inventory.platform import platform_of
from gpumatrix.inventory.sources import is_measured
from gpumatrix.model.versions import major, minor_release
from gpumatrix.nvidia import hardware
from gpumatrix.nvidia.architectures import nearest
from gpumatrix.rules.fault import listed, named
from gpumatrix.rules.toolchain import architectures
from gpumatrix.rules.toolchain.fit import Mismatch, mismatches, nvcc_title
from gpumatrix.rules.toolchain.tasks import Task

Part = Literal["nvcc", "compiler", "files", "Python.h", "ninja", "setuptools", "architectures", "switch", "framework"]
_COMPILER_TITLES = {"host": "C++ compiler", "cxx": "C++ compiler", "cc": "C compiler"}


@dataclass(frozen=True)
class Absence:
    """A tool, file or setting that a build needs and lacks."""

    part: Part
    clause: str  # as in `there is no nvcc`


def absences(task: Task) -> list[Absence]:
    """Return what the task lacks. Whatever is unknown is taken to be there."""
    found = [*_absent_tools(task), *_absent_settings(task)]
    if "Python.h" in task.compilation["tools"] and task.toolchain.get("python_h", "") is None:
        found.append(Absence("Python.h", "this Python was installed without its headers (Python.h)"))
    if "ninja" in task.compilation["tools"] and task.toolchain.get("ninja", "") is None:
        found.append(Absence("ninja", "there is no ninja"))
    return list(dict.fromkeys([*found, *_absent_setuptools(task)]))


def mismatches_of(task: Task) -> list[Mismatch]:
    """Return each way in which the task's tools, its framework and its machines do not fit each other."""
    used = cast(Tools, {role: task.tools.get(role) for role in task.compiler_roles})
    if not task.uses_nvcc:
        return [*mismatches(used, task.torch, is_setup=False), *_other_framework(task)]
    used["nvcc"] = task.tools.get("nvcc")
    wanted = architectures.compiled_for(task)
    uncovered = list(_uncovered_gpus(task, wanted))
    torch = task.torch
    if torch and task.compilation.get("architectures") and not architectures.setting(task):
        torch = {**torch, "architectures": []}  # the package writes nvcc's options itself
    found = mismatches(used, torch, wanted, is_setup=task.is_install, variables=task.variables)
    found += _package_limits(task)
    refusal = task.compilation.get("refusal")
    if refusal and "version" in (used["nvcc"] or {}) and all(each.reason != "cuda-version" for each in found):
        place, _, error = refusal.partition(": ")
        found.append(Mismatch("script", f'its build script would stop with "{error.rstrip(".")}"', place))
    return list(dict.fromkeys([*found, *uncovered, *_old_driver(task), *_other_framework(task)]))


def joined(clauses: Sequence[str]) -> str:
    *others, last = clauses
    return "; ".join([*others, f"and {last}"]) if others else last


def missing_files(task: Task) -> list[MissingFile]:
    """Return the toolkit's files that the task needs, and that one of its tools would not find."""
    # Other builders, such as CMake, tell the C++ compiler where the toolkit's headers are.
    of_cxx = task.compilation.get("cxx_files", task.files) if task.compilation["builder"] == "torch" else []
    missing = task.tools.get("missing_files", ())
    return [file for file in missing if file["name"] in (of_cxx if file["tool"] == "c++" else task.files)]


def imported_frameworks(task: Task) -> list[str]:
    """Return the frameworks that the package's build imports. With any, the build must not be isolated."""
    if not task.is_install:
        return []
    return task.compilation.get("imports") or (["torch"] if task.compilation["builder"] == "torch" else [])


def absent_frameworks(task: Task) -> list[str]:
    """Return the frameworks that the build imports, and that neither the environment nor its requirements provide."""
    provided = {*task.facts["wheels"], *task.facts["frameworks"]}
    provided.update(build_requirements(task) if task.compilation.get("is_isolated") else ())
    return [name for name in imported_frameworks(task) if name not in provided]


def build_requirements(task: Task) -> dict[str, Requirement]:
    found = {}
    for text in task.compilation.get("build_requires", ()):
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue  # the installer reports it
        found[normalised(requirement.name)] = requirement
    return found


def _absent_tools(task: Task) -> Iterator[Absence]:
    nvcc = task.tools.get("nvcc", Nvcc()) if task.uses_nvcc else Nvcc()
    if nvcc is None:
        is_silent = task.compilation["need"] == "if-found" and not task.is_switched_on
        yield Absence("nvcc", f"there is no nvcc{', so it would silently do without CUDA' if is_silent else ''}")
    elif "error" in nvcc:
        yield Absence("nvcc", _describe_error("nvcc", nvcc))
    elif files := missing_files(task):
        yield Absence("files", f"the build would not find {listed(file['name'] for file in files)}")
    for role in task.compiler_roles:
        compiler, title = cast(Compiler | None, task.tools.get(role, {})), _COMPILER_TITLES[role]
        if compiler is None:
            yield Absence("compiler", f"there is no {title}")
        elif "error" in compiler:
            yield Absence("compiler", _describe_error(title, compiler))
        elif role != "cc" and compiler.get("compiles_cxx") is False:
            yield Absence("compiler", "gcc was installed without g++")


def _absent_setuptools(task: Task) -> Iterator[Absence]:
    """Yield an absence if torch's builder could not be imported. An isolated build gets a setuptools of its own."""
    if not task.torch or task.compilation.get("is_isolated"):
        return
    installed, below = task.facts["wheels"].get("setuptools"), task.torch.get("setuptools_below")
    if installed and below and numbers(installed["version"]) >= numbers(below):
        yield Absence("setuptools", f"torch's builder needs setuptools<{below}, not {installed['version']}")
    elif not (installed or task.is_install) and is_measured(task.facts, "packages"):
        yield Absence("setuptools", "torch's builder needs setuptools, which is not installed")


def setuptools_requirement(task: Task) -> str:
    below = task.torch.get("setuptools_below") if task.torch else None
    return f"setuptools<{below}" if below else "setuptools"


def _describe_error(title: str, tool: Nvcc | Compiler) -> str:
    """Return a clause such as `CUDA_HOME leads to /opt/cuda/bin/nvcc, which does not exist`."""
    chosen_by = tool.get("chosen_by", "")
    start = f"{chosen_by} leads to" if chosen_by.isupper() else f"its {title} is"
    return f"{start} {tool.get('path', f'a {title}')}, which {tool['error']}"


def _absent_settings(task: Task) -> Iterator[Absence]:
    compilation = task.compilation
    if hidden := [
        name for name in _hidden_frameworks(task) if name not in (*build_requirements(task), *absent_frameworks(task))
    ]:
        yield Absence("framework", f"its build imports {listed(hidden)}, which build isolation hides from it")
    if compilation.get("is_too_early"):
        early = listed(imported_frameworks(task))
        yield Absence("framework", f"its build imports {early}, which the same command installs only afterwards")
    if absent := absent_frameworks(task):
        yield Absence("framework", f"its build imports {listed(absent)}, which is not installed")
    if not (task.sees_no_gpu and task.uses_nvcc):
        return
    if compilation["need"] == "if-gpu" and not task.is_switched_on:
        unless = f" unless {compilation['switch']} is set" if task.switch else ""
        yield Absence("switch", f"with no GPU visible it leaves out its CUDA code{unless}")
    if compilation.get("asks_gpu") and not (architectures.setting(task) or compilation.get("architectures")):
        variable = compilation.get("architecture_variable")
        unless = f" unless {variable} is set" if variable else ""
        yield Absence("architectures", f"with no GPU visible it cannot tell which GPU to compile for{unless}")


def _hidden_frameworks(task: Task) -> list[str]:
    return imported_frameworks(task) if task.compilation.get("is_isolated") else []


def _other_framework(task: Task) -> Iterator[Mismatch]:
    """Yield a mismatch if an isolated build would install its own copy of a framework, of any release."""
    requirements, wheels = build_requirements(task), task.facts["wheels"]
    for name in (name for name in _hidden_frameworks(task) if name in requirements and name in wheels):
        limits = requirements[name].specifier
        if not (any(limit.operator == "==" for limit in limits) and limits.contains(wheels[name]["version"])):
            clause = f"build isolation would compile it for the newest {name}, not for {named(task.facts, name)}"
            yield Mismatch("isolation", clause, f"its build requirement {requirements[name]}")


def _package_limits(task: Task) -> Iterator[Mismatch]:
    nvcc, torch, source = task.tools.get("nvcc") or {}, task.toolchain.get("torch"), task.compilation["evidence"]
    if task.torch and not task.torch["cuda"]:
        yield Mismatch("cuda-version", "torch was built without CUDA, and so builds no CUDA code", "torch/version.py")
    if not (version := nvcc.get("version")):
        return
    if (minimum := task.compilation.get("minimum_cuda")) and numbers(version) < numbers(minimum):
        yield Mismatch("cuda-version", f"it needs nvcc {minimum} or later, not {nvcc_title(nvcc)}", source)
    cuda = torch["cuda"] if torch and task.compilation.get("checks_cuda_major") else None
    if cuda and not _is_interchangeable(task, cuda, minor_release(version)):
        yield Mismatch("cuda-version", f"it refuses {nvcc_title(nvcc)} beside a torch built with CUDA {cuda}", source)
    # NVIDIA's nvcc wheel does not pin the wheel with the compiler's front end, whose PTX an older ptxas rejects.
    nvvm = task.facts["wheels"].get("nvidia-nvvm") if nvcc.get("origin") == "wheel" else None
    if nvvm and numbers(nvvm["version"])[:2] > numbers(version)[:2]:
        clause = f"{nvcc_title(nvcc)} cannot assemble the code that nvidia-nvvm {nvvm['version']} generates for it"
        yield Mismatch("cuda-version", clause, "the versions of NVIDIA's wheels")


def _is_interchangeable(task: Task, cuda: str, nvcc: str) -> bool:
    """Return whether a package that compares nvcc's release with torch's would let these two pass."""
    tolerated = task.compilation.get("interchangeable_cuda")
    return major(cuda) == major(nvcc) and (cuda == nvcc or tolerated is None or {cuda, nvcc} <= {*tolerated})


def _uncovered_gpus(task: Task, built: list[str]) -> Iterator[Mismatch]:
    """Yield a mismatch for each GPU on which the code for the architectures `built` would not run."""
    nvcc, value = task.tools.get("nvcc") or {}, architectures.setting(task)
    built = [name for name in built if numbers(name)]
    if not (value or task.compilation.get("architectures") or not built):
        return  # it compiles for the GPUs themselves
    for gpu in task.target.gpus:
        if not (capability := gpu.compute_capability) or hardware.route(built, [], capability):
            continue
        by_ptx = hardware.route([], architectures.with_ptx(task), capability)
        if by_ptx and task.compilation.get("has_ptx"):
            continue
        names = listed(f"sm_{name}" for name in built) if built else ""
        if value and built and not by_ptx:
            variable = task.compilation["architecture_variable"]
            yield Mismatch("gpu", f"{variable} asks for {names}, which would not run on {gpu.name}", variable)
        elif not value and "architectures" in nvcc and not nearest(nvcc["architectures"], capability):
            yield from mismatches({"nvcc": nvcc}, architectures=[architectures.of_capability(capability)])
        elif built and not by_ptx:
            clause = f"it compiles only for {names}, which would not run on {gpu.name}"
            yield Mismatch("package-architectures", clause, task.compilation["evidence"])


def _old_driver(task: Task) -> Iterator[Mismatch]:
    version = (task.tools.get("nvcc") or {}).get("version", "")
    # A framework for the same CUDA has a finding of its own.
    if not version or any(major(found["cuda"] or "") == major(version) for found in task.facts["frameworks"].values()):
        return
    floor = hardware.driver_floor(minor_release(version), platform_of(task.facts))
    for driver in filter(None, (machine.acting_driver for machine in task.target.machines)):
        if floor and not hardware.driver_satisfies(driver, floor):
            clause = f"code from nvcc {minor_release(version)} needs driver {floor}, not {driver}"
            yield Mismatch("driver", clause, "NVIDIA's release notes")
