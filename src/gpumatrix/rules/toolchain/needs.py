"""Describes the compilers that a package needs, for a user who lacks them or has not said which there are."""

from gpumatrix.conformance.common.names import numbers
from gpumatrix.conformance.common.toolchain_facts import Compiler, Nvcc
from gpumatrix.inventory.platform import platform_of
from gpumatrix.model.versions import major, minor_release
from gpumatrix.nvidia import compilers
from gpumatrix.rules.fault import listed
from gpumatrix.rules.toolchain import architectures
from gpumatrix.rules.toolchain.choice import wanted_cuda
from gpumatrix.rules.toolchain.problems import mismatches_of
from gpumatrix.rules.toolchain.tasks import Task

_OF_NVCC = ("cuda-version", "standard", "architecture", "driver")
_OF_COMPILER = ("host-compiler", "torch-compiler", "standard", "pybind11")


def describe_needs(task: Task) -> str:
    """Return a phrase such as `nvcc 12.0 to 12.9, such as 12.8 with gcc 9 to 14, to compile for sm_90`."""
    if not task.uses_nvcc:
        return "a C++ compiler" if "cxx" in task.compiler_roles else "a C compiler"
    cuda, present = wanted_cuda(task.facts), task.tools.get("nvcc")
    built = [f"sm_{name}" for name in architectures.compiled_for(task) if numbers(name)]
    goal = f", to compile for {listed(built)}" if built else ""
    if present and "version" in present:
        return f"{_compilers_for(task, present)} for nvcc {minor_release(present['version'])}{goal}"
    fitting = [known for known in compilers.nvcc_releases() if _accepts(task, known.facts, cuda)]
    if not fitting:
        return f"an nvcc{f' for CUDA {major(cuda)}' if cuda else ''}{goal}"
    first, last = fitting[0].minor, fitting[-1].minor
    best = next((known for known in fitting if cuda and numbers(known.minor) >= numbers(cuda)), fitting[-1])
    if first == last:
        return f"nvcc {first} with {_compilers_for(task, best.facts)}{goal}"
    return f"nvcc {first} to {last}, such as {best.minor} with {_compilers_for(task, best.facts)}{goal}"


def _accepts(task: Task, nvcc: Nvcc, cuda: str | None) -> bool:
    if cuda and major(cuda) != major(nvcc["version"]):
        return False
    if not cuda and not compilers.is_on_conda_forge(nvcc["version"]):
        return False
    unknown: Compiler = {"family": "gcc"}
    return all(mismatch.reason not in _OF_NVCC for mismatch in mismatches_of(task.using(nvcc, unknown)))


def _compilers_for(task: Task, nvcc: Nvcc) -> str:
    if platform_of(task.facts).is_windows:
        return "MSVC"
    trials = {major(name): task.using(nvcc, {"family": "gcc", "version": name}) for name in compilers.gcc_releases()}
    names = [name for name, trial in trials.items() if all(m.reason not in _OF_COMPILER for m in mismatches_of(trial))]
    if not names or "hosts" not in nvcc:
        return "a gcc that it accepts"
    return f"gcc {names[0]} to {names[-1]}" if len(names) > 1 else f"gcc {names[0]}"
