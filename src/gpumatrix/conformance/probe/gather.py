"""Gather the facts about this interpreter's environment: its packages, CUDA libraries, imports and GPUs."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import platform
import posixpath
import re
import sys
import sysconfig
import time
from pathlib import Path
from typing import Callable, Collection, Mapping

from ..binaries.dynamic_linker import (
    LIBRARY_VARIABLE,
    find_rivals,
    has_twin,
    mapped_objects,
    owning_wheel,
    wheel_folders,
)
from ..binaries.search_order import variable_entries
from ..binaries.static_linker import StaticLinker
from ..common.facts import FrameworkFacts, Interpreter, Inventory, Loaded, Run, unknown_framework
from ..common.names import numbers, slashed
from ..common.reading import read_start
from ..common.writing import temporary_folder
from ..fact_checks.conditions import (
    OPENMP_CLASH,
    all_failures,
    is_conda,
    missing_libraries,
    pip_libraries,
    shared_packages,
)
from ..frameworks import ADAPTERS, LATE_IMPORTS, in_use, origin_of
from .conda_meta import find_prefix
from .conda_packages import read_installed
from .damage import find_damage
from .dependants import NO_FRAMEWORK, find_dependants
from .disk import linker_for
from .fake_libraries import find_fake_libraries
from .imports import Launcher, OutOfTime, failed_alone, usual_orders
from .link_facts import gpu_code
from .packages import explain_framework, read_package, write_plan
from .runtime_trials import find_runtime_clashes
from .survey import survey
from .system_copies import unsearched_copies
from .toolchain import examine_toolchain, find_compilations
from .unlisted import find_unlisted
from .wheels import Installed, pinned_cudnn
from .xla_tools import find_xla_tools

IMPORT_TIMEOUT = 300.0
_OPENMP = ("libiomp5md.dll", "libomp.dll", "libomp140.x86_64.dll", "libiomp5.so", "libiomp5.dylib", "libomp.dylib")


def gather(
    *,
    timeout: float = IMPORT_TIMEOUT,
    optimizers: bool = False,
    asked: Collection[str] = (),
    packages: Collection[str] = (),
    only_packages: bool = False,
    budget: float = math.inf,
    save_early: Callable[[Inventory], None] | None = None,
) -> Inventory:
    """Examine this interpreter's environment, and return the facts about its packages, libraries, imports and GPUs.

    Always examine the frameworks in `asked` and the wheels in `packages`. Stop imports after `budget` seconds. Pass the
    facts that need no import to `save_early` first, in case this process is killed.
    """
    stop_at = time.monotonic() + budget
    modules = {name: origin_of(name) for name in (*in_use(asked), *LATE_IMPORTS)}
    origins = {name: origin for name, origin in modules.items() if origin}
    with temporary_folder("gpumatrix-probe-") as folder:
        launcher = Launcher(Path(folder), timeout, optimizers, stop_at)
        plan, orders = Path(folder, "packages.json"), usual_orders(list(origins))
        children = {order[0]: launcher.start(order, plan=plan) for order in orders}
        # Files are read while the children import.
        sites = list(filter(None, sys.path))
        conda = find_prefix([sys.prefix, sys.base_prefix], sites)
        installed = read_installed(sites, conda)
        framework_wheels = {name: installed.owner(origin) for name, origin in origins.items() if name in ADAPTERS}
        facts = _without_importing(installed, list(origins.values()), framework_wheels)
        if conda:
            facts["conda"] = conda.environment()
            facts["conda"]["overwritten"] = installed.overwritten
        before_imports = [*facts["machine"].pop("mapped", ()), *mapped_objects()]
        if save_early:
            early: Inventory = {**facts, "runs": [{"order": o, "failure": None, "is_cut_short": True} for o in orders]}
            save_early(
                {**early, "stand_ins": find_fake_libraries(facts["machine"], before_imports), "is_cut_short": True}
            )

        linker = linker_for(installed, facts["python"])
        dependants = find_dependants(installed, linker, framework_wheels, packages)
        dependants = {wheel: found for wheel, found in dependants.items() if wheel in packages or not only_packages}
        write_plan(plan, dependants, timeout)
        if any(dependant.after == NO_FRAMEWORK for dependant in dependants.values()):
            children[NO_FRAMEWORK] = launcher.start([NO_FRAMEWORK], plan=plan)
        facts["xla_tools"] = find_xla_tools(installed, framework_wheels)
        facts["unlisted"] = find_unlisted(sites, installed, linker)
        facts["compiles"] = find_compilations(installed)
        facts["toolchain"] = examine_toolchain(installed, facts["compiles"].values())
        for name, child in children.items():
            child.allow(len(dependants))
            run, framework = child.finish(installed)
            if name != NO_FRAMEWORK:
                facts["runs"].append(run)
            facts["is_cut_short"] |= run.get("is_cut_short", False)
            if name in ADAPTERS:
                facts["frameworks"][name] = _with_owners(framework, framework_wheels[name], facts)
        _experiment(facts, launcher, installed)
        for name, framework in facts["frameworks"].items():
            explain_framework(name, framework, facts["python"], linker)
        facts["packages"] = {
            wheel: read_package(wheel, dependant, plan, installed, linker, timeout)
            for wheel, dependant in dependants.items()
        }
        facts["gpu_code"] = gpu_code(linker, facts)
        _find_runtimes(facts, launcher, installed, linker)
    missing = {library for framework in facts["frameworks"].values() for library in missing_libraries(framework)}
    facts["unsearched_copies"] = unsearched_copies(sorted(missing))
    of_frameworks = [file["path"] for framework in facts["frameworks"].values() for file in framework["loaded"]]
    facts["stand_ins"] = find_fake_libraries(facts["machine"], [*before_imports, *of_frameworks])
    if any(OPENMP_CLASH.search(failure["output"]) for failure in all_failures(facts)):
        facts["openmp"] = _openmp_copies(installed)
    return facts


def _without_importing(
    installed: Installed, origins: list[str], framework_wheels: Mapping[str, str | None]
) -> Inventory:
    python, libraries = _interpreter(installed, origins), installed.libraries()
    facts: Inventory = {
        "python": python,
        "wheels": installed.wheels,
        "libraries": libraries,
        "collisions": installed.collisions(),
        "damage": [damage for name in ADAPTERS for damage in find_damage(name, installed)],
        # conda's libraries find each other by RPATH, which comes before the library path.
        "rivals": find_rivals(python, [f for f in libraries if "conda" not in installed.wheels[f["wheel"]]]),
        "frameworks": {},
        "runs": [],
        "retries": [],
        "packages": {},
        "xla_tools": {},
        "machine": survey(),
        "is_cut_short": False,
    }
    facts["frameworks"] = {
        name: _with_owners(unknown_framework(), wheel, facts) for name, wheel in framework_wheels.items()
    }
    return facts


def _experiment(facts: Inventory, launcher: Launcher, installed: Installed) -> None:
    """Repeat failed imports in other orders and with other library paths, to isolate their cause."""
    try:
        if not facts["is_cut_short"]:
            _retry_failed_orders(facts, launcher, installed)
            _retry_without_rivals(facts, launcher, installed)
            _try_collisions(facts, launcher, installed)
    except OutOfTime:
        facts["is_cut_short"] = True


def _find_runtimes(facts: Inventory, launcher: Launcher, installed: Installed, linker: StaticLinker) -> None:
    """Record who owns each framework's C++ and OpenMP runtimes, and which modules its C++ runtime breaks."""
    for framework in facts["frameworks"].values():
        for runtime in framework.get("runtimes", ()):
            runtime["wheel"] = installed.owner(runtime["path"])
    try:
        if not facts["is_cut_short"]:
            facts["runtime_clashes"] = list(find_runtime_clashes(facts, launcher, installed, linker))
    except OutOfTime:
        facts["is_cut_short"] = True


def _openmp_copies(installed: Installed) -> list[Loaded]:
    of_conda = (Path(sys.prefix, folder, name) for folder in ("Library/bin", "lib") for name in _OPENMP)
    owners: dict[str, str | None] = {slashed(file): None for file in of_conda if file.exists()}
    owners.update({posixpath.normpath(file["path"]): file["wheel"] for file in installed.files(*_OPENMP)})
    return [{"path": path, "wheel": wheel} for path, wheel in owners.items()]


def _try_collisions(facts: Inventory, launcher: Launcher, installed: Installed) -> None:
    """Where two wheels installed the same files, import the affected packages and record whether the import fails."""
    for collision in facts["collisions"]:
        packages = shared_packages(collision)
        if packages and not collision["has_gpu_code"] and not ADAPTERS.keys() & packages:
            collision["failure"] = launcher.run(packages, installed)[0]["failure"]


def _interpreter(installed: Installed, origins: list[str]) -> Interpreter:
    framework_sites = [slashed(os.path.realpath(Path(origin).parent.parent)) for origin in origins]
    return {
        "version": platform.python_version(),
        "executable": slashed(sys.executable),
        "platform": sys.platform,
        "machine": sysconfig.get_platform().partition("-")[2] if sys.platform == "win32" else platform.machine(),
        "prefixes": [slashed(sys.prefix), slashed(sys.base_prefix)],
        "site_packages": sorted(installed.sites, key=lambda site: site not in framework_sites) or framework_sites[:1],
        "bytecode": getattr(sys, "pycache_prefix", None),
        "python_path": variable_entries("PYTHONPATH"),
        "library_path": variable_entries(LIBRARY_VARIABLE),
        "preload": variable_entries("LD_PRELOAD"),
        "glibc": _glibc(),
        "has_executable_stack": bool(re.search(rb" rwxp .*\[stack\]", read_start(Path("/proc/self/maps")))),
    }


def _glibc() -> str | None:
    # Before Python 3.8, platform.libc_ver() gives the version that Python was built for.
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2] or None
    return None


def _with_owners(framework: FrameworkFacts, wheel: str | None, facts: Inventory) -> FrameworkFacts:
    """Fill in a framework's wheel and version, and the owning wheel of each library that the framework loaded."""
    framework["wheel"] = wheel
    if wheel:
        framework["version"] = facts["wheels"][wheel]["version"]
        # A release with no cuDNN header reports only the major version, so take the minor from its pinned dependency.
        pin, compiled = pinned_cudnn(facts["wheels"][wheel]["requires"]), numbers(framework["cudnn_compiled"] or "")
        if pin and len(compiled) < 3 and compiled[:1] == numbers(pin)[:1]:
            framework["cudnn_compiled"] = pin
    for loaded in framework["loaded"]:
        loaded["wheel"] = owning_wheel(loaded["path"], facts["libraries"])
        if not loaded["wheel"] or is_conda(facts, loaded["wheel"]):
            loaded["is_wheels_release"] = has_twin(loaded["path"], pip_libraries(facts))
    return framework


def _retry_failed_orders(facts: Inventory, launcher: Launcher, installed: Installed) -> None:
    """Retry each failed import alone, to tell a broken module from a clash. Then seek an import order that works."""
    frameworks = facts["frameworks"]
    failed = [run["failure"]["module"] for run in facts["runs"] if run["failure"]]
    broken = {name for name, framework in frameworks.items() if framework["failure"]}
    broken |= {run["order"][0] for run in facts["runs"] if failed_alone(run)}
    suspects = [name for name in dict.fromkeys(failed) if name not in broken]

    def retry(order: list[str]) -> Run:
        facts["retries"].append(launcher.run(order, installed)[0])
        return facts["retries"][-1]

    # A module that came first in a successful order is known to import on its own.
    cleared = {run["order"][0] for run in facts["runs"] if not run["failure"]}
    for name in suspects:
        failure = None if name in cleared else retry([name])["failure"]
        if failure:
            broken.add(name)
            if name in frameworks:
                frameworks[name]["failure"] = failure
    if cleared or set(suspects) <= broken:
        return
    tried = [run["order"] for run in facts["runs"]]
    working = [name for name in tried[0] if name not in broken]
    for order in sorted(itertools.permutations(working), key=lambda order: order[0] not in suspects):
        if list(order) not in tried and not retry(list(order))["failure"]:
            return


def _retry_without_rivals(facts: Inventory, launcher: Launcher, installed: Installed) -> None:
    """Import a failing framework again with the wheels' libraries first on the library path.

    Success shows that a library from outside the wheels caused the failure. There is no other way to tell, because a
    library that fails to load leaves no trace in the process.
    """
    rivals = [rival["path"] for rival in facts["rivals"]]
    python = facts["python"]
    env = {
        LIBRARY_VARIABLE: os.pathsep.join(wheel_folders(rivals, pip_libraries(facts)) + python["library_path"]),
        "LD_PRELOAD": ":".join(path for path in python["preload"] if path not in rivals),
    }
    for name, framework in facts["frameworks"].items():
        if rivals and _count_problems(framework):
            again = launcher.run([name], installed, env)[1]
            framework["works_with_wheels_first"] = not again["failure"] and (
                _count_problems(again) < _count_problems(framework) or bool(framework["failure"])
            )


def _count_problems(framework: FrameworkFacts) -> int:
    return bool(framework["failure"]) + len(framework["loader"]["missing"] if framework["loader"] else ())
