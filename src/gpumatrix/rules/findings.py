"""Runs the diagnostic rules on the facts gathered about an environment, and lists the faults, root causes first."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from gpumatrix.conformance.common.facts import Expected, Inventory, Topic
from gpumatrix.inventory.sources import is_known
from gpumatrix.model.result import KnownReleases
from gpumatrix.nvidia.machine import Machine
from gpumatrix.rules import (
    collisions,
    cpu_builds,
    cuda_majors,
    cxx_runtime,
    damage,
    imports,
    machine,
    missing,
    mixed_installs,
    openmp,
    packages,
    protobuf,
    shadowing,
    versions,
)
from gpumatrix.rules.conda_fixes import for_conda
from gpumatrix.rules.fault import Fault
from gpumatrix.rules.reconcile import reconciled
from gpumatrix.rules.toolchain import faults as toolchain
from gpumatrix.rules.toolchain.rebuild import with_rebuilds

# The topics that a rule needs facts about, and the rule with its arguments.
Rule = tuple[tuple[Topic, ...], Callable[[], Iterable[Fault]]]


def find_faults(facts: Inventory, expected: Expected, target: Machine, releases: KnownReleases) -> list[Fault]:
    """Return the faults that an environment has on the machine `target`. Skip rules whose input facts are unknown."""
    most_gpus = max(len(member.gpus) for member in target.machines)
    rules: list[Rule] = [
        (("packages",), lambda: imports.absent(facts, expected)),
        (("imports",), lambda: damage.find(facts, releases)),
        ((), lambda: collisions.find(facts, expected)),
        (("cuda_libraries",), lambda: shadowing.find(facts, expected)),
        (("packages",), lambda: versions.stray_plugins(facts)),
        (("cuda_libraries",), lambda: missing.find(facts, expected)),
        (("builds",), lambda: versions.wrong_numpy(facts)),
        (("packages",), lambda: protobuf.find(facts)),
        (("packages",), lambda: cxx_runtime.find(facts)),
        (("imports",), lambda: openmp.find(facts)),
        (("cuda_libraries",), lambda: imports.broken_alone(facts)),
        (("imports",), lambda: imports.wrong_order(facts)),
        (("cuda_libraries",), lambda: versions.old_cudnn(facts)),
        (("cuda_libraries",), lambda: versions.refused_libraries(facts, most_gpus)),
        (("builds",), lambda: cpu_builds.find(facts, expected, target, releases)),
        (("cuda_libraries",), lambda: versions.not_the_rows(facts, expected)),
        (("packages",), lambda: packages.find(facts, expected)),
        (("builds",), lambda: machine.find(facts, target, releases)),
    ]
    faults = [fault for needs, rule in rules if is_known(facts, *needs) for fault in rule()]
    if is_known(facts, "cuda_libraries"):
        faults = list(cuda_majors.with_mixed_majors(facts, expected, faults))
    faults = reconciled(mixed_installs.with_causes(facts, faults))
    faults = [replace(fault, fix=for_conda(facts, expected, fault.fix)) for fault in faults]
    # These come last, because a build needs the frameworks to work. Their fixes already allow for conda.
    return [*with_rebuilds(facts, expected, target, faults), *toolchain.find(facts, expected, target)]
