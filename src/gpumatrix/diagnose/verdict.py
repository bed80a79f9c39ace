"""The strongest claim that a run with no finding has earned."""

from gpumatrix.conformance.catalogue import all_checks
from gpumatrix.conformance.common.facts import Facts
from gpumatrix.diagnose.harness import SuiteRun
from gpumatrix.model.result import Verdict

# A check that needs more than these (a second GPU, a compiler, another package) is not required.
ALWAYS_AT_HAND = {"gpu", "numpy"}


def earned(facts: Facts, suite: SuiteRun) -> Verdict:
    frameworks = {check.id: check.frameworks for check in all_checks()}
    required = [
        (check, needs) for check, needs in zip(suite.checks, suite.needs, strict=True) if {*needs} <= ALWAYS_AT_HAND
    ]

    def exercised(*, on_gpu: bool) -> bool:
        passed = [check for check, needs in required if check.outcome == "pass" and ("gpu" in needs) == on_gpu]
        return {name for check in passed for name in frameworks.get(check.id, ())} >= set(facts["frameworks"])

    # Without NumPy the checks have no reference to compare with.
    if not exercised(on_gpu=False) or "numpy" not in facts["wheels"]:
        return "predicted-ok"
    left_out = any(check.outcome == "not-run" for check, needs in required if "gpu" in needs)
    if suite.gpus and exercised(on_gpu=True) and not left_out:
        return "gpu-verified"
    # `cpu-verified` also says that the CUDA libraries load.
    is_examined = all(found["loader"] or not found["cuda_build"] for found in facts["frameworks"].values())
    return "cpu-verified" if is_examined else "predicted-ok"
