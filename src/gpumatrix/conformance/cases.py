"""Decide which cases exist and which of them can run. A case is one check on one device."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Collection, Iterable, Mapping, NamedTuple, cast

from . import facilities
from .catalogue import CheckInfo, all_checks, area_of
from .common.facts import Expected
from .common.reading import read_object
from .frameworks import ADAPTERS, INCIDENTAL, in_use, origin_of
from .machine import LIMITED_NEEDS, LOW_GPU_MEMORY, DriverReport
from .toolchain.needs import TOOL_NEEDS, lacking_tool

FAILURES = ("fail", "crash", "timeout")
CORE_AREAS = ("detection", "to", "casts", "parallel")
GPUS_NEEDED = {"gpu": 1, "two-gpus": 2}
NEIGHBOURS = "neighbours"  # the area of the checks that test another package, and not a framework
# A check that needs more than these (a second GPU, CUDA IPC, a compiler, another package) is optional for the verdict.
ALWAYS_AT_HAND = {"gpu", "numpy"}


@dataclass(frozen=True)
class Case:
    """One conformance check on one device, such as `cuda:0`. `device` is None for a check that takes no device."""

    id: str
    device: str | None = None
    needs: tuple[str, ...] = ()
    frameworks: tuple[str, ...] = ()
    gate: bool = False
    seconds: float | None = None  # a shorter time limit, for a check that is known to hang on some machines

    @property
    def key(self) -> tuple[str, str | None]:
        return self.id, self.device

    @property
    def gpus_needed(self) -> int:
        return max((GPUS_NEEDED.get(need, 0) for need in self.needs), default=0)

    @property
    def crosses_gpus(self) -> bool:
        """Return whether this check uses several GPUs at once. DataParallel uses a second GPU if there is one."""
        return self.gpus_needed > 1 or (self.gpus_needed > 0 and not self.device and self.id.startswith("parallel."))

    def time_limit(self, machine: DriverReport, timeout: float) -> float:
        """Return this check's time limit in seconds, which is at most `timeout`.

        Starting CUDA wakes every GPU. So with more than two GPUs, multiply the check's own limit by half the GPU count.
        """
        return min(timeout, self.seconds * max(1, len(machine.gpus) / 2)) if self.seconds else timeout


class Obstacle(NamedTuple):
    """The reason why a check cannot run on a device, and the outcome to record: `skip` or `not-run`."""

    outcome: str
    reason: str
    code: str | None = None


def devices_for(check: Case, machine: DriverReport) -> list[str]:
    """List the devices on which to run a check, such as `cpu` and `cuda:0`."""
    # With no GPU, one GPU case is still listed, so that the result shows what was not run.
    gpus = [f"cuda:{index}" for index in range(max(len(machine.gpus), 1))]
    if check.gpus_needed:
        return gpus
    on_mps = check.frameworks and all(ADAPTERS[name].runs_on_mps for name in check.frameworks)
    apple = ["mps"] if machine.apple_silicon and on_mps else []
    return ["cpu", *gpus, *apple]


def on_device(check: Case, device: str | None) -> Case:
    """Return a copy of `check` that is bound to `device`. For a CUDA device, add "gpu" to the copy's needs."""
    implied = ("gpu",) if (device or "").startswith("cuda") and not check.gpus_needed else ()
    return replace(check, device=device, needs=(*implied, *check.needs))


def cases_of(info: CheckInfo, machine: DriverReport) -> list[Case]:
    check = Case(info.id, None, info.needs, info.frameworks, info.gate, info.seconds)
    return [on_device(check, device) for device in devices_for(check, machine)] if info.per_device else [check]


def obstacle_to(
    case: Case, machine: DriverReport, without: Mapping[str, str], failed: Iterable[Case], asked: Collection[str]
) -> Obstacle | None:
    """Return why `case` (one check on one device) cannot run, or None if it can.

    `without` holds the `--without` exclusions. `failed` holds the cases that have failed so far. `asked` names the
    frameworks that the user requested explicitly.
    """
    optional = [need for need in case.needs if need not in (*GPUS_NEEDED, *LIMITED_NEEDS, *TOOL_NEEDS, "numpy")]
    for package in (*case.frameworks, *optional):
        if not (is_installed(package) or any(ADAPTERS[name].includes(package) for name in case.frameworks)):
            return Obstacle("skip", f"{package} is not installed")
    incidental = sorted({*case.frameworks} - {*in_use(asked)})
    if incidental:
        return Obstacle("skip", f"{incidental[0]} {INCIDENTAL}")
    reason = excluded(case, without)
    if reason:
        return Obstacle("not-run", reason)
    reason = _lacking(case, machine)
    if reason:
        is_low = 0 < case.gpus_needed <= len(machine.gpus) and any(map(machine.lacks_memory_for, case.needs))
        return Obstacle("not-run", reason, LOW_GPU_MEMORY if is_low else None)
    reason = _gated(case, failed)
    return Obstacle("not-run", reason) if reason else None


def is_installed(package: str) -> bool:
    return origin_of(package) is not None


def excluded(case: Case, without: Mapping[str, str]) -> str | None:
    """If `--without FRAMEWORK=REASON` excludes this check, return the reason. Otherwise return None."""
    suffixes = ("", "-gpu") if case.gpus_needed else ("",)
    keys = [framework + suffix for framework in case.frameworks for suffix in suffixes]
    return next((without[key] for key in keys if key in without), None)


def _lacking(case: Case, machine: DriverReport) -> str | None:
    if len(machine.gpus) < case.gpus_needed:
        return "needs a GPU" if case.gpus_needed == 1 else "needs two GPUs"
    why_unmet = machine.why_unmet if case.gpus_needed else facilities.lacking
    for reason in filter(None, map(why_unmet, case.needs)):
        return reason
    if "numpy" in case.needs and not is_installed("numpy"):
        return "needs NumPy"
    return next(filter(None, map(lacking_tool, case.needs)), None)


def _gated(case: Case, failed: Iterable[Case]) -> str | None:
    """If a prerequisite check (a gate) has failed and so blocks `case`, return a message that names the gate."""
    for gate in failed:
        if gate.gate and depends_on(case, gate):
            return f"{gate.id} failed" + (f" on {gate.device}" if gate.device else "")
    return None


def depends_on(case: Case, gate: Case) -> bool:
    """Return whether `case` would fail in the same way once the prerequisite check `gate` has failed."""
    if gate.crosses_gpus:
        return case.crosses_gpus
    if not case.frameworks or not {*gate.frameworks} <= {*case.frameworks}:
        return False
    if gate.device is None:
        return bool(case.gpus_needed) or not gate.gpus_needed
    if case.device is None:
        return bool(case.gpus_needed) == bool(gate.gpus_needed)
    return case.device == gate.device


def passed_on_gpu(ended: Iterable[tuple[str, str, Collection[str]]]) -> list[str]:
    """List the frameworks that passed every required check on a GPU. `ended` holds (check id, outcome, needs)."""
    frameworks = {check.id: check.frameworks for check in all_checks() if check.area != NEIGHBOURS}
    passed: set[str] = set()
    unproven: set[str] = set()
    for check_id, outcome, needs in ended:
        if not GPUS_NEEDED.keys() & {*needs}:
            continue
        if outcome == "pass":
            passed.update(frameworks.get(check_id, ()))
        elif outcome in FAILURES or (outcome == "not-run" and {*needs} <= ALWAYS_AT_HAND):
            unproven.update(frameworks.get(check_id, ()))
    return sorted(passed - unproven)


def expected(variables: Mapping[str, str] = os.environ) -> Expected:
    """Return the frameworks and versions that the `--expect` file asks for."""
    path = variables.get("GPUMATRIX_EXPECT")
    return cast(Expected, read_object(Path(path))) if path else {}


def turn_of(check_id: str) -> int:
    """Return the sort key for running a check. The most important checks come first, in case the run is interrupted."""
    return [*CORE_AREAS, area_of(check_id)].index(area_of(check_id))
