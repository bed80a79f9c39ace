"""Which GPUs and drivers a stored result can serve, by the rules that `doctor` applies to an environment."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpumatrix.conformance.common.facts import Facts
from gpumatrix.conformance.common.names import numbers
from gpumatrix.diagnose import hardware
from gpumatrix.diagnose.faults import machine
from gpumatrix.diagnose.hardware import Target
from gpumatrix.diagnose.remedy import Remedy
from gpumatrix.diagnose.stack import framework_of, uninstalled_facts
from gpumatrix.model.finding import Finding
from gpumatrix.model.result import Build
from gpumatrix.model.row import DEFAULT_PYTHON, FRAMEWORKS

Builds = Mapping[str, Build]


@dataclass(frozen=True)
class GpuSupport:
    """How a row fares on one kind of GPU."""

    refusal: str | None
    oldest_driver: str | None
    only_by_ptx: bool


def obstacles(builds: Builds, target: Target) -> list[Finding]:
    if on_arm := [gpu.name for gpu in target.gpus if hardware.is_arm_only(gpu.compute_capability)]:
        message = f"{on_arm[0]} comes only with an Arm processor, and rows are for x86-64."
        return [Finding(code="gpu-unsupported", message=message, fix="Use NVIDIA's own builds for that machine")]
    facts = _facts(builds)
    return [fault.finding for fault in machine.find(facts, target, Remedy(facts, is_row=True))]


def reach(builds: Builds, capability: str | None) -> GpuSupport:
    """With no capability, what holds for every GPU."""
    facts = _facts(builds)
    gpus = {capability: capability} if capability else {}
    floors = [floor for name in facts["frameworks"] for floor in machine.driver_floors(facts, name, gpus).values()]
    floors += map(hardware.first_driver, gpus)
    refusals = obstacles(builds, Target(tuple(map(hardware.parse_gpu, gpus))))
    return GpuSupport(
        refusal=" ".join(finding.message for finding in refusals) or None,
        oldest_driver=max(filter(None, floors), key=numbers, default=None),
        only_by_ptx=any(
            machine.route_to(found, gpu) == "ptx" for found in facts["frameworks"].values() for gpu in gpus
        ),
    )


def served(builds: Builds) -> dict[str, str | None]:
    """The oldest driver for each compute capability on which the row can work."""
    reaches = {capability: reach(builds, capability) for capability in hardware.known_gpus()} if builds else {}
    return {capability: found.oldest_driver for capability, found in reaches.items() if not found.refusal}


def _facts(builds: Builds) -> Facts:
    return uninstalled_facts(
        DEFAULT_PYTHON, {name: framework_of(build) for name, build in builds.items() if name in FRAMEWORKS}
    )
