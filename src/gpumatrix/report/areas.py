"""Summarises a row's checks by area of the suite, separately for the CPU and for GPUs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from gpumatrix.conformance.cases import CORE_AREAS, GPUS_NEEDED
from gpumatrix.conformance.catalogue import all_checks
from gpumatrix.model.result import FAILURES, CheckResult, RowResult
from gpumatrix.results.encoding import cached_per_check

AREAS = (*CORE_AREAS, "rest")  # the CSV's columns are named after these
_TITLES = {"detection": "GPU detection", "to": ".to()", "casts": "Casts", "parallel": "Parallel", "rest": "Other"}
AREA_HEADINGS = tuple(_TITLES[area] for area in AREAS)
LEGEND = "Checks are shown as CPU/GPU: pass, FAIL, part (some passed, the others did not run), - (none ran)."


@cache
def _gpu_check_ids() -> frozenset[str]:
    return frozenset(check.id for check in all_checks() if GPUS_NEEDED.keys() & check.needs)


def _classify(check: CheckResult) -> tuple[str, bool, str]:
    """Return a check's area, whether it counts as a GPU check, and its outcome.

    A check that names no device counts as a GPU check if it needs a GPU. Checks on Apple's GPU count only if they
    fail. Neither does a check of the toolchain count if it did not run, since most rows have no toolchain.
    """
    area = check.area if check.area in CORE_AREAS else AREAS[-1]
    on_gpu = check.device.startswith("cuda") if check.device else check.id in _gpu_check_ids()
    is_on_mps = check.device == "mps" and check.outcome not in FAILURES
    lacks_tools = check.area == "extensions" and check.outcome == "not-run"
    return area, on_gpu, "skip" if is_on_mps or lacks_tools else check.outcome


def _combine(outcomes: set[str]) -> str:
    """Return one word for the outcomes of a group of checks. Skipped checks do not affect it."""
    if outcomes.intersection(FAILURES):
        return "FAIL"
    if "pass" not in outcomes:
        return "-"
    return "part" if "not-run" in outcomes else "pass"


def area_formatter() -> Callable[[RowResult], Sequence[str]]:
    """Return a function that gives a result's table cell for each of `AREAS`.

    The function caches by object identity, so the results must stay alive while it is in use.
    """
    classify = cached_per_check(_classify)

    def cells_of(result: RowResult) -> list[str]:
        outcomes: dict[tuple[str, bool], set[str]] = defaultdict(set)
        for area, on_gpu, outcome in set(classify(result.checks)):
            outcomes[area, on_gpu].add(outcome)
        return [f"{_combine(outcomes[area, False])}/{_combine(outcomes[area, True])}" for area in AREAS]

    return cells_of
