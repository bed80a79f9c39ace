"""One environment in, its verdict and faults out. `run` and `doctor` both come through here."""

from collections.abc import Callable
from dataclasses import dataclass

from gpumatrix.conformance.catalogue import all_checks, area_of
from gpumatrix.conformance.common.facts import Facts
from gpumatrix.conformance.frameworks import TITLES
from gpumatrix.conformance.probe.outcomes import CHECKS
from gpumatrix.diagnose.faults import failed_checks
from gpumatrix.diagnose.faults.fault import Fault
from gpumatrix.diagnose.findings import find_faults
from gpumatrix.diagnose.hardware import Target
from gpumatrix.diagnose.harness import Harness, SuiteRun
from gpumatrix.diagnose.local_paths import cleaned, path_remover
from gpumatrix.diagnose.requested import Requested
from gpumatrix.diagnose.verdict import earned
from gpumatrix.errors import InputError, MachineError
from gpumatrix.frameworks import FRAMEWORKS, WITH_BUILDS
from gpumatrix.model.result import CheckResult, Gpu, KnownReleases, Verdict
from gpumatrix.system.environment import Environment


@dataclass(frozen=True)
class Examination:
    """All that was found in one environment."""

    verdict: Verdict
    faults: tuple[Fault, ...]
    checks: tuple[CheckResult, ...]
    facts: Facts
    machine: Target


def examine(
    environment: Environment,
    requested: Requested,
    *,
    full: bool,
    releases: KnownReleases,
    log: Callable[[str], None],
    check_timeout: float | None = None,
    imagined: Target | None = None,
) -> Examination:
    """`imagined` is a machine to judge against in place of the real one; the verdict is then a prediction."""
    harness = Harness(environment, check_timeout)
    log("probing the libraries and import orders")
    facts = harness.probe(optimizers=full, requested=requested)
    target = imagined or _real_machine(facts, requested)
    _require_a_framework(facts, requested)
    faults = find_faults(facts, requested.expected, target, releases)
    checks = _decided_by(facts, requested)

    # Without the suite nothing is verified, however healthy the libraries look.
    verdict: Verdict = "predicted-ok"
    if full and facts["frameworks"]:
        log("running the suite")
        suite = harness.run_suite(facts, _pointless(faults, requested))
        checks += suite.checks
        faults += failed_checks.find(_unexplained(suite, faults), suite.repeat)
        verdict = earned(facts, suite)
        if not imagined and suite.gpus:
            # CUDA_VISIBLE_DEVICES can hide from the suite some of what NVML lists.
            target = Target(suite.gpus, target.driver)
    if not faults:
        # No failed check may end in a clean verdict, even one that no rule foresaw.
        faults += failed_checks.find(checks, None)
    if imagined:
        verdict = "predicted-broken" if faults else "predicted-ok"
    elif faults:
        verdict = "broken"

    if requested.is_row:
        clean = path_remover(facts, harness.suite, environment.scratch)
        faults = cleaned(faults, clean)
        checks = tuple(check.model_copy(update={"detail": clean(check.detail)}) for check in checks)
        for check in checks:
            log(f"{check.outcome:8}{check.id} {check.device or ''}".rstrip())
    return Examination(verdict, tuple(faults), checks, facts, target)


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
            f"{facts['python']['executable']} has neither {' nor '.join(TITLES[name] for name in FRAMEWORKS)}",
            "Activate the environment to check, or name its interpreter with --python.",
        )


def _decided_by(facts: Facts, requested: Requested) -> tuple[CheckResult, ...]:
    outcomes = {check_id: decide(facts, requested.expected) for check_id, decide in CHECKS.items()}
    return tuple(CheckResult(id=i, area=area_of(i), outcome=o.outcome, detail=o.detail) for i, o in outcomes.items())


def _pointless(faults: list[Fault], requested: Requested) -> dict[str, str]:
    """The parts of the suite to leave out, each with its reason."""
    parts = {f"{WITH_BUILDS}-gpu": "the row asks for the CPU build"} if requested.cpu_build else {}
    for fault in faults:
        for part in fault.blocks - {"together"}:
            parts.setdefault(part, f"see the finding {fault.code}")
    return parts


def _unexplained(suite: SuiteRun, faults: list[Fault]) -> list[CheckResult]:
    clash = any("together" in fault.blocks for fault in faults)
    joint = {check.id for check in all_checks() if len(check.frameworks) > 1}
    return [check for check in suite.checks if not (clash and check.id in joint)]
