"""One environment in, its verdict and findings out. `run` and `doctor` both come through here."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

from gpumatrix.conformance.catalogue import all_checks, area_of, suite_version
from gpumatrix.conformance.common.facts import Facts
from gpumatrix.conformance.probe.outcomes import CHECKS
from gpumatrix.diagnose.faults import failed_checks
from gpumatrix.diagnose.faults.fault import Fault
from gpumatrix.diagnose.findings import find_faults
from gpumatrix.diagnose.hardware import Target
from gpumatrix.diagnose.harness import Harness, SuiteRun
from gpumatrix.diagnose.local_paths import without_local_paths
from gpumatrix.diagnose.remedy import Remedy
from gpumatrix.diagnose.requested import Requested
from gpumatrix.diagnose.stack import builds_of, installed_versions
from gpumatrix.diagnose.verdict import earned
from gpumatrix.errors import InputError, MachineError
from gpumatrix.model.finding import Finding
from gpumatrix.model.result import Build, CheckResult, Gpu, Verdict
from gpumatrix.system.environment import Environment
from gpumatrix.system.local import LocalEnvironment


@dataclass(frozen=True)
class Examination:
    verdict: Verdict
    findings: tuple[Finding, ...]
    checks: tuple[CheckResult, ...]
    installed: dict[str, str]
    gpus: tuple[Gpu, ...]
    driver: str | None
    suite_version: str
    builds: dict[str, Build]


def examine(
    environment: Environment,
    requested: Requested,
    *,
    full: bool,
    log: Callable[[str], None],
    check_timeout: float | None = None,
    imagined: Target | None = None,
) -> Examination:
    """`imagined` is a machine to judge against in environment of the real one; the verdict is then a prediction."""
    harness = Harness(environment, check_timeout)
    log("probing the libraries and import orders")
    facts = harness.probe(optimizers=full, is_row=requested.is_row)
    target = imagined or _real_machine(facts, requested)
    _require_a_framework(facts, requested)
    remedy = Remedy(facts, requested.is_row, _uv_command(environment))
    faults = find_faults(facts, requested.expected, target, remedy)
    checks = _decided_by(facts, requested)

    # Without the suite nothing is verified, however healthy the libraries look.
    verdict: Verdict = "predicted-ok"
    if full and facts["frameworks"]:
        log("running the suite")
        suite = harness.run_suite(facts, _pointless(faults, requested))
        checks += suite.checks
        faults += failed_checks.find(_unexplained(suite, faults), remedy, suite.repeat)
        verdict = earned(facts, suite)
        if not imagined and suite.gpus:
            # CUDA_VISIBLE_DEVICES can hide from the suite some of what NVML lists.
            target = Target(suite.gpus, target.driver)
    if not faults:
        # No failed check may end in a clean verdict, even one that no rule foresaw.
        faults += failed_checks.find(checks, remedy, "#")
    if imagined:
        verdict = "predicted-broken" if faults else "predicted-ok"
    elif faults:
        verdict = "broken"

    findings = tuple(fault.finding for fault in faults)
    if requested.is_row:
        findings = without_local_paths(findings, facts, harness.suite, environment.scratch)
        checks = without_local_paths(checks, facts, harness.suite, environment.scratch)
        for check in checks:
            log(f"{check.outcome:8}{check.id} {check.device or ''}".rstrip())
    installed = installed_versions(facts)
    return Examination(
        verdict, findings, checks, installed, target.gpus, target.driver, suite_version(), builds_of(facts)
    )


def _real_machine(facts: Facts, requested: Requested) -> Target:
    nvml = facts["nvml"]
    if requested.gpus == ():
        return Target((), None)
    if requested.gpus and not nvml["gpus"]:
        raise MachineError(
            f"{len(requested.gpus)} GPU(s) were passed in, but NVML sees none there",
            "Check the driver with nvidia-smi, and the NVIDIA Container Toolkit if this is a container.",
        )
    # NVML ignores CUDA_VISIBLE_DEVICES, and does not list a MIG instance under its own UUID.
    given = [gpu for gpu in nvml["gpus"] if gpu["uuid"] in (requested.gpus or ())] or nvml["gpus"]
    gpus = tuple(Gpu(name=gpu["name"], compute_capability=gpu["compute_capability"]) for gpu in given)
    return Target(gpus, nvml["driver"])


def _require_a_framework(facts: Facts, requested: Requested) -> None:
    if not facts["frameworks"] and not requested.frameworks:
        raise InputError(
            f"{facts['python']['executable']} has neither torch nor TensorFlow",
            "Activate the environment to check, or name its interpreter with --python.",
        )


def _uv_command(environment: Environment) -> str:
    """A fix must run as pasted, also where the only uv is the one that came with gpumatrix."""
    if not isinstance(environment, LocalEnvironment) or shutil.which("uv"):
        return "uv"
    import uv

    return uv.find_uv_bin()


def _decided_by(facts: Facts, requested: Requested) -> tuple[CheckResult, ...]:
    outcomes = {check_id: decide(facts, requested.expected) for check_id, decide in CHECKS.items()}
    return tuple(CheckResult(id=i, area=area_of(i), outcome=o.outcome, detail=o.detail) for i, o in outcomes.items())


def _pointless(faults: list[Fault], requested: Requested) -> dict[str, str]:
    """The parts of the suite to leave out, each with its reason."""
    parts = {"torch-gpu": "the row asks for the CPU build"} if requested.cpu_build else {}
    for fault in faults:
        for part in fault.blocks - {"together"}:
            parts.setdefault(part, f"see the finding {fault.finding.code}")
    return parts


def _unexplained(suite: SuiteRun, faults: list[Fault]) -> list[CheckResult]:
    clash = any("together" in fault.blocks for fault in faults)
    joint = {check.id for check in all_checks() if len(check.frameworks) > 1}
    return [check for check in suite.checks if not (clash and check.id in joint)]
