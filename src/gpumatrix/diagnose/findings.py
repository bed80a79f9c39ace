"""Facts in, findings out: root causes first."""

from gpumatrix.conformance.common.facts import Expected, Facts
from gpumatrix.diagnose.faults import collisions, imports, machine, missing, shadowing, versions
from gpumatrix.diagnose.faults.fault import Fault
from gpumatrix.diagnose.hardware import Target
from gpumatrix.diagnose.remedy import Remedy


def find_faults(facts: Facts, expected: Expected, target: Target, remedy: Remedy) -> list[Fault]:
    return [
        *imports.absent(facts, expected, remedy),
        *collisions.find(facts, remedy),
        *shadowing.find(facts, remedy),
        *missing.find(facts, remedy),
        *versions.wrong_numpy(facts, remedy),
        *imports.broken_alone(facts, remedy),
        *imports.wrong_order(facts, remedy),
        *versions.old_cudnn(facts, remedy),
        *versions.cpu_builds(facts, expected, remedy),
        *versions.not_the_rows(facts, expected, remedy),
        *machine.find(facts, target, remedy),
    ]
