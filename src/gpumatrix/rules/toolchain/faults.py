"""Finds the packages that must compile code, at install time or at run time, and that cannot."""

from collections.abc import Iterator, Sequence
from typing import cast

from gpumatrix.conformance.common.facts import Expected, Inventory
from gpumatrix.conformance.common.toolchain_facts import Compiler, Nvcc
from gpumatrix.model.change import Change
from gpumatrix.nvidia.machine import Machine
from gpumatrix.rules.fault import Fault, fault, listed
from gpumatrix.rules.toolchain.fit import compiler_title, nvcc_title
from gpumatrix.rules.toolchain.fixes import fix_for
from gpumatrix.rules.toolchain.needs import describe_needs
from gpumatrix.rules.toolchain.problems import absences, joined, mismatches_of, missing_files
from gpumatrix.rules.toolchain.tasks import Task, tasks_of


def find(facts: Inventory, expected: Expected, target: Machine) -> Iterator[Fault]:
    """Yield at most one fault of each kind for each package. All their fixes choose the same tools."""
    tasks = [task for task in tasks_of(facts, expected, target) if task.is_required]
    for task in tasks:
        absent, found = absences(task), mismatches_of(task)
        unsupported = [mismatch for mismatch in found if mismatch.reason == "package-architectures"]
        found = [mismatch for mismatch in found if mismatch not in unsupported]
        if unsupported:
            other = f"Use a release of {task.package} that supports this GPU"
            fix = Change(advice=f"{other}. If the code is yours, add the GPU to its list of architectures")
            yield _fault("gpu-unsupported", task, [mismatch.clause for mismatch in unsupported], fix, [])
        yield from _of_own_standard(task)
        if not (absent or found):
            continue
        fix = fix_for(task, tasks)
        if absent:
            is_tool = any(absence.part in ("nvcc", "compiler") for absence in absent)
            evidence = [f"it needs {describe_needs(task)}"] if is_tool else list(_describe_files(task))
            yield _fault("toolchain-missing", task, [absence.clause for absence in absent], fix, evidence)
        if found:
            evidence = [*_describe_tools(task), f"the limits come from {listed(each.source for each in found)}"]
            yield _fault("toolchain-mismatch", task, [mismatch.clause for mismatch in found], fix, evidence)


def _of_own_standard(task: Task) -> Iterator[Fault]:
    """Yield a fault if a package asks for an older C++ than torch's headers accept. No other compiler would help."""
    asked, oldest = task.compilation.get("standard"), task.torch.get("minimum_standard") if task.torch else None
    if asked and oldest and asked < oldest:
        clause = f"it asks for C++{asked}, and this torch's headers need C++{oldest}"
        other = f"Use a later release of {task.package}, or an earlier torch"
        fix = Change(advice=f"{other}. If the code is yours, remove -std=c++{asked} from its flags")
        yield _fault("toolchain-mismatch", task, [clause], fix, ["the limit comes from torch's ATen/ATen.h"])


def _fault(code: str, task: Task, clauses: Sequence[str], fix: Change, evidence: Sequence[str]) -> Fault:
    compilation = task.compilation
    lines = [f"see {compilation['evidence']} for what it compiles", *evidence]
    if compilation.get("downloads_wheel"):
        lines.append("its build first tries to download a prebuilt wheel, which was not checked")
    if prebuilt := compilation.get("prebuilt"):
        lines.append(f"it compiles less, or nothing, if {' or '.join(prebuilt)} is installed")
    return fault(code, f"{task.description}, but {joined(clauses)}.", fix, lines, packages=[task.package])


def _describe_tools(task: Task) -> Iterator[str]:
    """Yield a line for each tool that the build would run, saying where it is and why it is the one."""
    for role in [*(["nvcc"] if task.uses_nvcc else []), *task.compiler_roles]:
        tool = cast(Nvcc | Compiler | None, task.tools.get(role))
        if tool and "path" in tool and "version" in tool:
            title = nvcc_title(cast(Nvcc, tool)) if role == "nvcc" else compiler_title(cast(Compiler, tool))
            chosen_by = tool.get("chosen_by", "default")
            reason = "" if chosen_by == "default" else f", from {chosen_by}"
            yield f"{'nvcc' if role == 'host' else 'the build'} would run {title}, at {tool['path']}{reason}"


def _describe_files(task: Task) -> Iterator[str]:
    folders: dict[str, list[str]] = {}
    for file in missing_files(task):
        if copy := file["copy"]:
            folders.setdefault(copy.rpartition(f"/{file['name']}")[0] or copy, []).append(file["name"])
    for folder, names in folders.items():
        yield f"{folder} has {listed(names)}, but is outside the build's search path"
