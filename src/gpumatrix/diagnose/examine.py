"""One environment in, its verdict and findings out. `run` and `doctor` both come through here."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

from gpumatrix.backends.local import LocalPlace
from gpumatrix.backends.place import Place
from gpumatrix.conformance.catalogue import all_checks, area_of, suite_version
from gpumatrix.conformance.probe.facts import Facts
from gpumatrix.conformance.probe.outcomes import CHECKS
from gpumatrix.diagnose.faults import failed_checks
from gpumatrix.diagnose.faults.fault import Fault
from gpumatrix.diagnose.findings import find_faults
from gpumatrix.diagnose.hardware import Target
from gpumatrix.diagnose.in_place import SuiteRun, Visit
from gpumatrix.diagnose.local_paths import without_local_paths
from gpumatrix.diagnose.remedy import Remedy
from gpumatrix.diagnose.stack import builds_of, installed_versions
from gpumatrix.diagnose.verdict import earned
from gpumatrix.diagnose.wanted import Wanted
from gpumatrix.errors import InputError, MachineError
from gpumatrix.results.model import Build, CheckResult, Finding, Gpu, Verdict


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
    place: Place,
    wanted: Wanted,
    *,
    full: bool,
    log: Callable[[str], None],
    check_timeout: float | None = None,
    imagined: Target | None = None,
) -> Examination:
    """`imagined` is a machine to judge against in place of the real one; the verdict is then a prediction."""
    visit = Visit(place, check_timeout)
    log("probing the libraries and import orders")
    facts = visit.probe(optimizers=full, is_row=wanted.is_row)
    target = imagined or _real_machine(facts, wanted)
    _require_a_framework(facts, wanted)
    remedy = Remedy(facts, wanted.is_row, _uv_command(place))
    faults = find_faults(facts, wanted.expected, target, remedy)
    checks = _decided_by(facts, wanted)

    # Without the suite nothing is verified, however healthy the libraries look.
    verdict: Verdict = "predicted-ok"
    if full and facts["frameworks"]:
        log("running the suite")
        suite = visit.run_suite(facts, _pointless(faults, wanted))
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
    if wanted.is_row:
        findings = without_local_paths(findings, facts, visit.suite, place.scratch)
        checks = without_local_paths(checks, facts, visit.suite, place.scratch)
        for check in checks:
            log(f"{check.outcome:8}{check.id} {check.device or ''}".rstrip())
    installed = installed_versions(facts)
    return Examination(
        verdict, findings, checks, installed, target.gpus, target.driver, suite_version(), builds_of(facts)
    )


def _real_machine(facts: Facts, wanted: Wanted) -> Target:
    nvml = facts["nvml"]
    if wanted.gpus == ():
        return Target((), None)
    if wanted.gpus and not nvml["gpus"]:
        raise MachineError(
            f"{len(wanted.gpus)} GPU(s) were passed in, but NVML sees none there",
            "Check the driver with nvidia-smi, and the NVIDIA Container Toolkit if this is a container.",
        )
    # NVML ignores CUDA_VISIBLE_DEVICES, and does not list a MIG instance under its own UUID.
    given = [gpu for gpu in nvml["gpus"] if gpu["uuid"] in (wanted.gpus or ())] or nvml["gpus"]
    gpus = tuple(Gpu(name=gpu["name"], compute_capability=gpu["compute_capability"]) for gpu in given)
    return Target(gpus, nvml["driver"])


def _require_a_framework(facts: Facts, wanted: Wanted) -> None:
    if not facts["frameworks"] and not wanted.frameworks:
        raise InputError(
            f"{facts['python']['executable']} has neither torch nor TensorFlow",
            "Activate the environment to check, or name its interpreter with --python.",
        )


def _uv_command(place: Place) -> str:
    """A fix must run as pasted, also where the only uv is the one that came with gpumatrix."""
    if not isinstance(place, LocalPlace) or shutil.which("uv"):
        return "uv"
    import uv

    return uv.find_uv_bin()


def _decided_by(facts: Facts, wanted: Wanted) -> tuple[CheckResult, ...]:
    outcomes = {check_id: decide(facts, wanted.expected) for check_id, decide in CHECKS.items()}
    return tuple(CheckResult(id=i, area=area_of(i), outcome=o.outcome, detail=o.detail) for i, o in outcomes.items())


def _pointless(faults: list[Fault], wanted: Wanted) -> dict[str, str]:
    """The parts of the suite to leave out, each with its reason."""
    parts = {"torch-gpu": "the row asks for the CPU build"} if wanted.cpu_build else {}
    for fault in faults:
        for part in fault.spoils - {"together"}:
            parts.setdefault(part, f"see the finding {fault.finding.code}")
    return parts


def _unexplained(suite: SuiteRun, faults: list[Fault]) -> list[CheckResult]:
    clash = any("together" in fault.spoils for fault in faults)
    joint = {check.id for check in all_checks() if len(check.frameworks) > 1}
    return [check for check in suite.checks if not (clash and check.id in joint)]
