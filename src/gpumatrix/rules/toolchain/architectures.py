"""Works out which GPU architectures a package would be compiled for, and which ones it should be."""

import re

from gpumatrix.conformance.common.names import numbers
from gpumatrix.conformance.toolchain.torch_rules import requested_architectures
from gpumatrix.nvidia import hardware
from gpumatrix.nvidia.architectures import TORCH_VARIABLE, WITHOUT_GPU, dotted, nearest
from gpumatrix.rules.toolchain.tasks import Task


def of_capability(capability: str) -> str:
    return capability.replace(".", "")


def setting(task: Task) -> str | None:
    """Return the value of the variable that chooses the package's architectures, or None if it names none."""
    value = task.variables.get(task.compilation.get("architecture_variable", ""), "")
    return value if value not in ("", "native") else None


def compiled_for(task: Task) -> list[str]:
    """Return the architectures that nvcc would be asked for. The list is empty if they are not known."""
    if value := setting(task):
        torch = task.toolchain.get("torch")
        if torch and task.compilation["architecture_variable"] == TORCH_VARIABLE:
            return requested_architectures(value, torch)
        return [of_capability(name) for name in re.findall(r"\d+\.?\d[af]?", value)]
    if fixed := task.compilation.get("architectures"):
        return fixed
    if task.sees_no_gpu or (task.is_install and not task.compilation.get("asks_gpu")):
        return []
    wanted = [of_capability(capability) for capability in task.capabilities]
    # torch asks for nothing newer than it has itself.
    own = task.facts["frameworks"]["torch"]["cubins"] if task.torch and "torch" in task.facts["frameworks"] else []
    newest = max((name.rstrip("af") for name in own), key=numbers, default=None)
    return list(dict.fromkeys(min(name, newest or name, key=numbers) for name in wanted))


def with_ptx(task: Task) -> list[str]:
    """Return those of the build's architectures that may include PTX, which also runs on later GPUs."""
    value, torch = setting(task), task.toolchain.get("torch")
    if value and torch and task.compilation["architecture_variable"] == TORCH_VARIABLE:
        return [name for name in requested_architectures(value, torch, with_ptx=True) if numbers(name)]
    return compiled_for(task) if task.compilation.get("has_ptx", True) else []


def choose(task: Task, *, may_drop: bool) -> dict[str, str]:
    """Return the variable that makes the package compile for the task's GPUs, or nothing if there is none.

    If the GPUs are unknown, the user's own list stays. With `may_drop` it loses the entries that the tools refuse.
    """
    variable = task.compilation.get("architecture_variable", "")
    # The spelling of any other variable is not known.
    if not task.uses_nvcc or not (variable == TORCH_VARIABLE or re.fullmatch(r"[A-Z][A-Z\d_]*ARCHS", variable)):
        return {}
    available, suffix = _available(task, variable), ""
    asked = [name for name in compiled_for(task) if numbers(name)]
    if task.capabilities:
        chosen = [nearest(available, capability) for capability in task.capabilities]
        if setting(task):  # the user's other entries may be for other machines
            chosen += [name for name in asked if name in available]
            suffix = "+PTX" if with_ptx(task) else ""
    elif setting(task) and not may_drop:
        return {}
    elif setting(task) and asked:
        chosen = [name for name in asked if name in available]
        suffix = "+PTX" if with_ptx(task) else ""
    elif setting(task) or (task.is_install and task.compilation.get("asks_gpu")):
        chosen, suffix = [nearest(available, WITHOUT_GPU) or nearest(available, "7.5")], "+PTX"
    else:
        return {}
    if not chosen or None in chosen:
        return {}
    names = sorted({name for name in chosen if name}, key=numbers)
    if variable != TORCH_VARIABLE:
        return {variable: ";".join(names)}
    return {variable: ";".join(map(dotted, names)) + suffix}


def _available(task: Task, variable: str) -> list[str]:
    """Return the architectures that nvcc, torch and the package all accept in this variable."""
    lists = [
        (task.tools.get("nvcc") or {}).get("architectures"),
        task.torch["architectures"] if task.torch else None,
        # A package's own variable selects among its architectures.
        task.compilation.get("architectures") if variable not in (TORCH_VARIABLE, "CUDAARCHS") else None,
    ]
    first, *others = [names for names in lists if names] or [list(map(of_capability, hardware.known_gpus()))]
    return [name for name in first if all(name in names for names in others)]
