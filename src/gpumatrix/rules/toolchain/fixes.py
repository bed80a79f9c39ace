"""Writes the whole fix for a package that cannot compile: the tools, the build's settings, and the build itself."""

from collections.abc import Sequence
from dataclasses import replace

from gpumatrix.conformance.common.names import numbers
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.inventory.platform import platform_of
from gpumatrix.inventory.requirements import is_met
from gpumatrix.model.change import BuildFromSource, Change, Install, SetVariable, Step
from gpumatrix.model.markers import parse_if_applies
from gpumatrix.model.platforms import Python
from gpumatrix.model.versions import major
from gpumatrix.nvidia import compilers
from gpumatrix.rules.fault import listed
from gpumatrix.rules.toolchain import architectures
from gpumatrix.rules.toolchain.choice import choose, wanted_cuda
from gpumatrix.rules.toolchain.problems import (
    absent_frameworks,
    build_requirements,
    imported_frameworks,
    setuptools_requirement,
)
from gpumatrix.rules.toolchain.tasks import Task
from gpumatrix.rules.toolchain.tool_fixes import provide_tools

# What to allow for one run of nvcc, for each architecture that it compiles at the same time. One of flash-attn's
# files took 5 GB.
_JOB_MEMORY, _MOST_AT_ONCE = 6 * 2**30, 2


def fix_for(task: Task, tasks: Sequence[Task] = (), build: Sequence[Step] | None = None) -> Change:
    """Return the fix that lets a package compile. The tools also serve the other `tasks`, if any tools do.

    The fix ends with the steps in `build`. By default those install the package, if the user asked about that.
    """
    if absent := absent_frameworks(task):
        advice = f"Install {listed(absent)} first: its release decides which nvcc {task.package} needs"
        return Change(require=tuple(absent), no_build_isolation=_to_expose(task), advice=advice)
    together = [task, *(other for other in tasks if other.package != task.package)]
    if not (choice := choose(together)):
        together = [task]
        if not (choice := choose(together)):
            return Change(advice=_without_tools(task))
    tools, chosen = provide_tools(together, choice), choice.architectures[task.package]
    own = _own_fix(task.using(choice.nvcc, choice.compiler), chosen, build)
    advice = f"Provide the tools that {task.package} needs"
    return replace(tools.then(own), remark=own.remark or tools.remark, advice=advice)


def install_as_it_is(task: Task) -> Change:
    """Return the settings and the command that install a package with the present tools."""
    is_open = task.is_install and not architectures.setting(task)
    return _own_fix(task, architectures.choose(task, may_drop=False) if is_open else {}, None)


def _own_fix(task: Task, chosen: dict[str, str], build: Sequence[Step] | None) -> Change:
    """Return the part of a fix that is for one package, given the variable that is `chosen` for its architectures."""
    settings = _settings(task.with_variables(chosen), chosen)
    steps = [SetVariable(name, value, is_temporary=task.is_install) for name, value in settings.items()]
    requirements = _lacking_requirements(task)
    build = _build_steps(task) if build is None else build
    guessed = [value for value in chosen.values() if not task.capabilities]
    return Change(
        (*steps, *([Install(requirements), *build] if build else [])),
        require=requirements if _to_expose(task) else (),
        env=settings,
        no_build_isolation=_to_expose(task),
        remark=f"this builds for {guessed[0]}; name your GPU with --gpu" if guessed else "",
    )


def max_jobs(memory: int, cores: int, architecture_count: int) -> int:
    """Return how many compilers may run at once. ninja would start more than there are cores, whatever the memory."""
    each = _JOB_MEMORY * min(max(architecture_count, 1), _MOST_AT_ONCE)
    return max(1, min(cores, memory // each))


def _settings(task: Task, chosen: dict[str, str]) -> dict[str, str]:
    settings = dict(chosen)
    if not (task.is_install and task.uses_nvcc):
        return settings
    if task.compilation["need"] != "always" and not task.is_switched_on:
        settings |= task.switch
    memory, cores = task.toolchain.get("memory"), task.toolchain.get("cores")
    variable = "CMAKE_BUILD_PARALLEL_LEVEL" if task.compilation["builder"] == "cmake" else "MAX_JOBS"
    if memory and cores and variable not in task.variables:
        settings[variable] = str(max_jobs(memory, cores, len(architectures.compiled_for(task))))
    return settings


def _to_expose(task: Task) -> tuple[str, ...]:
    return (task.package,) if task.compilation.get("is_isolated") and imported_frameworks(task) else ()


def _lacking_requirements(task: Task) -> tuple[str, ...]:
    """Return what a build without isolation needs from the environment, and does not have."""
    if not imported_frameworks(task):
        return ()
    facts = task.facts
    python = Python.of(facts["python"]["version"], platform_of(facts))
    declared = build_requirements(task)
    texts = [str(requirement) for name, requirement in declared.items() if name not in FRAMEWORKS]
    # Without ninja, torch compiles one file at a time. Before 70.1, setuptools needs `wheel` to make one.
    setuptools, installed = setuptools_requirement(task), facts["wheels"].get("setuptools")
    is_old = setuptools != "setuptools" or (installed and numbers(installed["version"]) < (70, 1))
    texts += [text for text in (setuptools, "ninja", *(["wheel"] if is_old else [])) if text not in declared]
    needs = filter(None, (parse_if_applies(text, python) for text in texts))
    return tuple(str(need) for need in needs if not is_met(facts, need))


def _build_steps(task: Task) -> list[Step]:
    if not (requirement := task.compilation.get("requirement")):
        return []
    is_rebuild = task.is_install and task.package in task.facts["wheels"]
    return [BuildFromSource(task.package, requirement, not imported_frameworks(task), is_rebuild)]


def _without_tools(task: Task) -> str:
    """Return advice for a package that no nvcc from a package serves."""
    cuda = wanted_cuda(task.facts)
    if task.torch and not task.torch["cuda"]:
        return "Install a build of torch with CUDA first"
    if "refusal" in task.compilation and task.sees_no_gpu:
        return f"Build {task.package} on a machine with a GPU"
    if cuda and not compilers.is_on_conda_forge(cuda):
        return (
            f"Neither PyPI nor conda-forge has an nvcc for CUDA {major(cuda)}. Use a build of the framework for CUDA 12"
            f" or later. Or install CUDA {cuda} from NVIDIA's runfile, whose --toolkit and --toolkitpath options need"
            " no root, and set CUDA_HOME to it"
        )
    wanted = [f"sm_{name}" for name in architectures.compiled_for(task) if numbers(name)]
    goal = listed(gpu.name for gpu in task.target.gpus) if task.capabilities else listed(wanted) if wanted else ""
    if cuda and goal:
        return (
            f"No nvcc serves both {goal} and this build of the framework, which is for CUDA {cuda}. Choose another"
            " with `gpumatrix recommend --gpu NAME`"
        )
    return f"No known nvcc and compiler suit {task.title} here. Use another release of it, or a wheel"
