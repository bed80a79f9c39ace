"""Lists an environment's gaps: things that decide whether it works on a GPU, but that gpumatrix could not check."""

from collections.abc import Iterator, Mapping

from gpumatrix.conformance.common.facts import Expected, Inventory
from gpumatrix.conformance.fact_checks import evidence, outcomes
from gpumatrix.inventory.platform import platform_of
from gpumatrix.inventory.suite_run import SuiteRun
from gpumatrix.model.gap import Gap
from gpumatrix.model.platforms import ARM
from gpumatrix.nvidia.gpu_names import is_jetson
from gpumatrix.nvidia.machine import Machine
from gpumatrix.rules.toolchain import remarks as toolchain_remarks

FAKE_DRIVER, PARTIAL_RUN = "stand-in-driver", "partial-run"
_RUN_ON_GPU = "Run `gpumatrix doctor --full`, or gpumatrix.pyz, on a machine with the GPU."


def find_gaps(
    facts: Inventory, expected: Expected, target: Machine, suite: SuiteRun | None, *, is_imagined: bool
) -> list[Gap]:
    """List what gpumatrix could not check in an environment. `is_imagined` means that `target` is hypothetical."""
    if is_imagined:
        expected = {**expected, "works_on_gpu": []}
    gaps: list[Gap] = []
    if suite and suite.gpus and not is_imagined:
        gaps += _fake_driver(facts)
    if facts["is_cut_short"]:
        gaps.append(out_of_budget("the probe of the libraries and imports did not finish"))
    else:
        gaps += _unexamined(facts, expected)
        gaps += toolchain_remarks.gaps(facts, expected, target)
    if suite:
        gaps += _checks_left_out(suite.left_out)
    if not facts["frameworks"] or not facts["frameworks"].keys() <= {*expected.get("works_on_gpu", ())}:
        gaps += _unknown_gpus(facts, target)
    return [gap for index, gap in enumerate(gaps) if gap not in gaps[:index]]


def out_of_budget(consequence: str) -> Gap:
    """Return the gap (unchecked item) to report when the standalone checker runs out of its `--budget` of time."""
    fix = "Run gpumatrix.pyz again with a larger --budget, or with none."
    return Gap(code=PARTIAL_RUN, message=f"Because of --budget, {consequence}.", fix=fix)


def _fake_driver(facts: Inventory) -> Iterator[Gap]:
    if signs := evidence.fake_driver_signs(facts):
        yield Gap(
            code=FAKE_DRIVER,
            message="The GPU checks prove nothing, since NVIDIA's own driver may not have run them:"
            f" {'; '.join(signs)}.",
            fix="Run the checks again with this release of gpumatrix on NVIDIA's own driver. Remove any library that"
            " replaces CUDA's functions from LD_PRELOAD, /etc/ld.so.preload and LD_LIBRARY_PATH.",
        )


def _checks_left_out(left_out: Mapping[str, str]) -> Iterator[Gap]:
    """Report the checks that `--budget` or `--only` kept from running. `left_out` maps check ids to that option."""

    def describe(option: str) -> str | None:
        if not (ids := [check_id for check_id, cause in left_out.items() if cause == option]):
            return None
        checks = ids[0] if len(ids) == 1 else f"{len(ids)} checks, starting with {ids[0]},"
        return f"{checks} did not run to the end"

    if consequence := describe("--budget"):
        yield out_of_budget(consequence)
    if consequence := describe("--only"):
        message = f"Because of --only, {consequence}."
        yield Gap(code=PARTIAL_RUN, message=message, fix="Run gpumatrix.pyz again without --only.")


def _unexamined(facts: Inventory, expected: Expected) -> Iterator[Gap]:
    """Yield a gap (unchecked item) for each framework or package that could not be shown to work or to be broken."""
    frameworks = facts["frameworks"]
    for name, message in evidence.unexamined_frameworks(facts, expected).items():
        wheel = frameworks[name]["wheel"] or name
        yield Gap(code="framework-not-examined", message=message, fix=_RUN_ON_GPU, package=wheel)
    all_load = not any(evidence.fails_to_load(name, facts, expected) for name in frameworks)
    has_cuda = any(framework["cuda_build"] for framework in frameworks.values())
    if all_load and has_cuda and outcomes.row_versions(facts, expected).outcome == "not-run":
        yield Gap(
            code="framework-not-examined",
            message="No framework loaded the CUDA runtime or the cuDNN that the row names, so its version was not"
            " confirmed.",
            fix="Remove `cuda` and `cudnn` from the row if the framework has those libraries built in.",
        )
    for name, message in evidence.unexamined_packages(facts).items():
        fix = f"Install {name} from a wheel, with pip or uv."
        yield Gap(code="package-not-examined", message=message, fix=fix, package=name)


def _unknown_gpus(facts: Inventory, target: Machine) -> Iterator[Gap]:
    for gpu in target.gpus:
        if is_jetson(gpu) and platform_of(facts).machine == ARM.machine:
            reason = "the GPU is a Jetson, whose CUDA comes with JetPack and follows other rules"
        elif not gpu.compute_capability:
            reason = "the driver does not report the GPU's compute capability"
        else:
            continue
        message = f"gpumatrix could not check whether the environment supports {gpu.name} and its driver: {reason}."
        yield Gap(code="gpu-not-judged", message=message, fix=_RUN_ON_GPU)
