"""Writes the notes about compilers that are no fault, and the gaps for compilers that are not known."""

from collections.abc import Iterator

from gpumatrix.conformance.common.facts import Expected, Inventory
from gpumatrix.conformance.common.names import numbers
from gpumatrix.conformance.common.toolchain_facts import Compilation, Compiler
from gpumatrix.inventory.sources import is_measured
from gpumatrix.model.gap import Gap
from gpumatrix.model.versions import major, minor_release
from gpumatrix.nvidia.architectures import TORCH_VARIABLE
from gpumatrix.nvidia.machine import Machine
from gpumatrix.rules.fault import listed
from gpumatrix.rules.toolchain import architectures
from gpumatrix.rules.toolchain.fit import allows_any_compiler, compiler_title, mismatches, nvcc_title
from gpumatrix.rules.toolchain.needs import describe_needs
from gpumatrix.rules.toolchain.problems import absences, joined, mismatches_of
from gpumatrix.rules.toolchain.tasks import Task, tasks_of

ANY_EXTENSION: Compilation = {
    "when": "install",
    "need": "always",
    "builder": "torch",
    "tools": ["nvcc", "c++", "Python.h"],
    "evidence": "",
    "architecture_variable": TORCH_VARIABLE,
    "asks_gpu": True,
}


def gaps(facts: Inventory, expected: Expected, target: Machine) -> Iterator[Gap]:
    """Yield a gap for each package that must compile CUDA code with a compiler that is not known."""
    for task in tasks_of(facts, expected, target):
        options = ["--nvcc"] if _is_unknown(task, "nvcc") else []
        options += ["--gcc"] if any(_is_unknown(task, role) for role in task.compiler_roles) else []
        if not (task.is_required and task.uses_nvcc):
            continue
        if options:
            message = f"{task.description}, and the compilers are not known. It needs {describe_needs(task)}."
            fix = f"Name the machine's compilers with {listed(options)}, or run `gpumatrix doctor` on it."
        elif pair := _unjudged_pair(task):
            message = f"{task.description}, and it is not known whether {pair}."
            fix = "Compile an empty .cu file with that nvcc, or use nvcc 11.7 or later from a whole toolkit."
        else:
            continue
        yield Gap(code="unknown-toolchain", package=task.package, message=message, fix=fix)


def notes(facts: Inventory, expected: Expected, target: Machine) -> Iterator[str]:
    """Yield notes on builds that would work with a caveat, and on optional features that could not compile."""
    optional: dict[str, list[str]] = {}
    lines = []
    for task in tasks_of(facts, expected, target):
        clauses = _problems(task)
        if clauses and not task.is_required:
            optional.setdefault(joined(clauses), []).append(task.title)
        elif task.is_required:
            lines += [*_caveats(task), *([] if clauses else _without_gpu(task))]
            if not task.uses_nvcc and any(_is_unknown(task, role) for role in task.compiler_roles):
                lines.append(f"{task.description}, so the machine must have {describe_needs(task)}.")
    yield from dict.fromkeys(lines)
    for clause, titles in optional.items():
        yield f"Some features of {listed(titles)} compile code, and would fail: {clause}."


def on_future_builds(facts: Inventory, expected: Expected, target: Machine) -> Iterator[str]:
    """Yield a note if torch could not build a CUDA extension, unless an installed package says as much already."""
    task = Task.of("", ANY_EXTENSION, facts, {**expected, "builds_without_gpu": False}, target)
    is_row = expected.get("is_row")
    # A row's compilers matter only if it asked for them, and then they are its own packages.
    if not (task.torch and task.torch["cuda"]) or (is_row and "owner" not in (task.tools.get("nvcc") or {})):
        return
    others = (other for other in tasks_of(facts, expected, target) if other.uses_nvcc)
    if any(other.is_required or _problems(other) for other in others):
        return
    if clauses := _problems(task):
        advice = (
            ""
            if is_row or not is_measured(facts, "packages")
            else " `gpumatrix doctor --build PACKAGE` prints the fix."
        )
        yield f"Nothing here needs nvcc, but building a CUDA extension would fail: {joined(clauses)}.{advice}"
    else:
        yield from _caveats(task)


def _is_unknown(task: Task, role: str) -> bool:
    tool = task.tools.get(role, {})
    return isinstance(tool, dict) and not tool.keys() & {"version", "error"}


def _unjudged_pair(task: Task) -> str | None:
    """Return a clause such as `nvcc 11.3 accepts gcc 13`, if neither nvcc's files nor torch's tell whether it does."""
    nvcc, host = task.tools.get("nvcc") or {}, task.tools.get("host") or {}
    if "version" not in nvcc or "version" not in host or host["family"] in nvcc.get("hosts", {}):
        return None
    bounds = task.torch["bounds"].get(host["family"], {}) if task.torch and task.is_install else {}
    return None if minor_release(nvcc["version"]) in bounds else f"{nvcc_title(nvcc)} accepts {compiler_title(host)}"


def _problems(task: Task) -> list[str]:
    return [*(absence.clause for absence in absences(task)), *(mismatch.clause for mismatch in mismatches_of(task))]


def _caveats(task: Task) -> Iterator[str]:
    nvcc, torch = task.tools.get("nvcc") or {}, task.toolchain.get("torch")
    if not (task.uses_nvcc and "version" in nvcc) or mismatches_of(task):
        return
    cuda, version = torch and torch["cuda"], minor_release(nvcc["version"])
    if cuda and cuda != version:
        risk = "which usually works" if major(cuda) == major(version) else "and code from it may fail to build or load"
        kind = "minor" if major(cuda) == major(version) else "major"
        yield f"{nvcc_title(nvcc)} is another {kind} version than torch's CUDA {cuda}, {risk}."
    host, cxx = task.tools.get("host") or {}, task.tools.get("cxx") or {}
    if host.get("family") == cxx.get("family") == "gcc" and _release(host) > _release(cxx) > ():
        yield (
            f"nvcc runs {compiler_title(host)}, but the rest is built with {compiler_title(cxx)}, whose libstdc++ may"
            " lack symbols that the newer one uses. Set CC and CXX to one release."
        )
    if allows_any_compiler(task.variables):
        for mismatch in mismatches({"nvcc": nvcc, "host": task.tools.get("host")}):
            yield f"{mismatch.clause}. -allow-unsupported-compiler turns off that check, but the build may still fail."


def _release(compiler: Compiler) -> tuple[int, ...]:
    return numbers(compiler.get("version", ""))[:1]


def _without_gpu(task: Task) -> Iterator[str]:
    """Yield the settings that a build would need on a machine with no GPU, such as a login node."""
    if not (task.is_install and task.uses_nvcc):
        return
    settings = {} if task.is_switched_on or task.compilation["need"] == "always" else task.switch
    if task.compilation.get("asks_gpu") and not (architectures.setting(task) or task.compilation.get("architectures")):
        settings |= architectures.choose(task, may_drop=False)
    if settings:
        text = listed(f"{name}={value}" for name, value in settings.items())
        yield f"To build {task.package} where no GPU is visible, set {text}."
