"""Chooses an nvcc and a compiler that serve every package in an environment, changing as little as possible."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from gpumatrix.conformance.common.facts import Inventory
from gpumatrix.conformance.common.names import numbers
from gpumatrix.conformance.common.toolchain_facts import Compiler, Nvcc
from gpumatrix.conformance.toolchain.limits import HEADERS
from gpumatrix.frameworks.nvidia import TOOLKIT_LIBRARIES, library_version
from gpumatrix.inventory.conda import conda_packages
from gpumatrix.inventory.platform import platform_of
from gpumatrix.inventory.sources import is_measured
from gpumatrix.model.platforms import ROW_GLIBC
from gpumatrix.model.row import CONDA_PREFIX, SITE_PACKAGES
from gpumatrix.model.versions import major, minor_release
from gpumatrix.nvidia import compilers
from gpumatrix.rules.toolchain import architectures
from gpumatrix.rules.toolchain.problems import absences, mismatches_of, missing_files
from gpumatrix.rules.toolchain.tasks import Task

# Code from a later gcc than the system's may need a newer libstdc++ than the one that Python loads. This one's runs
# on Ubuntu 22.04, Debian 12 and RHEL 9.
_CAUTIOUS_GCC = 11
_BUILD_TOOLS_2022: Compiler = {"family": "msvc", "version": "19.44"}
_WIDEST_CUDA = "12.8"  # it compiles for every GPU from Maxwell to Blackwell
_NOT_OF_TOOLS = ("package-architectures", "isolation")


@dataclass(frozen=True)
class Choice:
    """The tools to use. None keeps the present one, and a tool with no `path` has to be installed."""

    nvcc: Nvcc | None
    compiler: Compiler | None
    architectures: dict[str, dict[str, str]]  # by package, the variable to set


def choose(tasks: Sequence[Task]) -> Choice | None:
    """Return tools with which every task works, or None if none can be had without root.

    It prefers the present tools, then others on this machine, and then the packages nearest to the framework's CUDA.
    """
    for may_drop, nvcc, compiler in product((False, True), list(_toolkits(tasks)), list(_compilers(tasks))):
        settings = {}
        for task in (task.using(nvcc, compiler) for task in tasks):
            settings[task.package] = _architecture_setting(task, may_drop=may_drop)
            is_unknown = nvcc and task.uses_nvcc and "host" not in task.tools  # a new nvcc might refuse it
            if is_unknown or not _works(task.with_variables(settings[task.package])):
                break
        else:
            return Choice(nvcc, compiler, settings)
    return None


def wanted_cuda(facts: Inventory) -> str | None:
    """Return the CUDA release that compiled code should match: torch's, or else that of the installed libraries."""
    torch = facts.get("toolchain", {}).get("torch")
    runtime = library_version({name: wheel["version"] for name, wheel in facts["wheels"].items()}, "cuda-runtime")
    built = (found["cuda"] for found in facts["frameworks"].values() if found["cuda_build"])
    found = next(filter(None, (torch and torch["cuda"], runtime, *built)), None)
    return found and minor_release(found)


def conda_cuda(facts: Inventory) -> str | None:
    """Return the CUDA release to which a conda environment's packages are held, if there is one."""
    packages = conda_packages(facts)
    return next((minor_release(packages[n]["version"]) for n in ("cuda-version", "cudatoolkit") if n in packages), None)


def wheel_headers(facts: Inventory, cuda: str) -> dict[str, str]:
    """Return the folder of each header of a CUDA library, such as cuBLAS, that an installed wheel of NVIDIA's has."""
    if not is_measured(facts, "packages"):
        return {}  # a prediction does not know where the environment will be
    site, folders = facts["python"]["site_packages"][0], {}
    for header, family in HEADERS.items():
        if family not in TOOLKIT_LIBRARIES or family == "cuda-runtime":
            continue
        if f"nvidia-{family}-cu{major(cuda)}" in facts["wheels"]:
            folders[header] = f"{site}/nvidia/{family.replace('-', '_')}/include"
        elif f"nvidia-{family}" in facts["wheels"] and compilers.is_on_pypi(cuda):
            folders[header] = f"{site}/nvidia/cu{major(cuda)}/include"
    return folders


def _works(task: Task) -> bool:
    lacking = {absence.part for absence in absences(task)}
    copies = (file["copy"] for file in missing_files(task) if task.uses_nvcc)
    return (
        lacking.isdisjoint(("nvcc", "compiler"))
        and all(copy and not copy.startswith((SITE_PACKAGES, CONDA_PREFIX)) for copy in copies)
        and all(mismatch.reason in _NOT_OF_TOOLS for mismatch in mismatches_of(task))
    )


def _architecture_setting(task: Task, *, may_drop: bool) -> dict[str, str]:
    """Return the variable for the task's architectures, unless they are right already.

    A build at install time always gets one: it is then quicker, and also works where no GPU is visible.
    """
    if (architectures.setting(task) or not task.is_install) and _works(task):
        return {}
    return architectures.choose(task, may_drop=may_drop)


def _toolkits(tasks: Sequence[Task]) -> Iterator[Nvcc | None]:
    yield None
    if not (users := [task for task in tasks if task.uses_nvcc]):
        return
    facts = users[0].facts
    wanted = wanted_cuda(facts)
    in_conda = conda_cuda(facts)  # which may be only the wrong nvcc's own runtime
    is_usable = in_conda and (not wanted or major(in_conda) == major(wanted))
    first = numbers((in_conda if is_usable else wanted) or _WIDEST_CUDA)

    def nearest_first(toolkits: Sequence[Nvcc]) -> list[Nvcc]:
        def distance(nvcc: Nvcc) -> tuple[bool, bool, int, int]:
            version = numbers(nvcc["version"])
            return version[0] != first[0], version[:2] < first, abs(version[0] - first[0]), abs(version[1] - first[-1])

        return sorted(
            (nvcc for nvcc in toolkits if not wanted or major(nvcc["version"]) == major(wanted)), key=distance
        )

    files = {file for task in users for file in task.files}
    yield from nearest_first(
        [
            nvcc
            for nvcc in users[0].toolchain.get("toolkits", ())
            if {"version", "root", "path"} <= nvcc.keys()
            and "error" not in nvcc
            and files <= {*nvcc.get("files", ()), *wheel_headers(facts, nvcc["version"])}
        ]
    )
    yield from nearest_first(
        [known.facts for known in compilers.nvcc_releases() if compilers.is_on_conda_forge(known.minor)]
    )


def _compilers(tasks: Sequence[Task]) -> Iterator[Compiler | None]:
    yield None
    facts = tasks[0].facts
    found = [found for found in tasks[0].toolchain.get("compilers", ()) if "version" in found and "error" not in found]
    present = [*found, *filter(None, (task.tools.get("cxx") for task in tasks))]
    of_system = [numbers(c["version"])[0] for c in present if c.get("family") == "gcc" and c.get("origin") != "conda"]
    # A conda environment has its own libstdc++, which is the newest.
    newest = max(of_system, default=_CAUTIOUS_GCC) if "conda" not in facts else None

    def safest_first(compiler: Compiler) -> tuple[bool, bool, int]:
        release = numbers(compiler["version"])[0]
        is_later = bool(newest and release > newest)
        return compiler["family"] == "clang", is_later, release if is_later else -release

    yield from sorted((compiler for compiler in found if "path" in compiler), key=safest_first)
    if platform_of(facts).is_windows:
        yield _BUILD_TOOLS_2022
        return
    glibc = f"2.{ROW_GLIBC}"
    packaged: list[Compiler] = [{"family": "gcc", "version": name, "glibc": glibc} for name in compilers.gcc_releases()]
    yield from sorted(packaged, key=safest_first)
