"""Tries fixes in an installed environment without changing it, by putting other wheels first on its import path."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from gpumatrix.conformance.common.facts import Expected, Inventory
from gpumatrix.conformance.fact_checks.outcomes import package_outcome
from gpumatrix.errors import MachineError
from gpumatrix.evaluate.harness import Harness
from gpumatrix.frameworks import WITH_BUILDS
from gpumatrix.inventory.platform import platform_of
from gpumatrix.inventory.requested import Requested
from gpumatrix.model.change import Change
from gpumatrix.model.platforms import PLATFORMS
from gpumatrix.model.row import Indexes, Row
from gpumatrix.model.versions import minor_release
from gpumatrix.repair.candidate_releases import CandidateReleases, release_names
from gpumatrix.repair.oldest_provider import with_oldest_provider
from gpumatrix.repair.packages import with_evidence, with_release_fixes
from gpumatrix.results.atlas import known_releases
from gpumatrix.rules.conda_fixes import for_conda
from gpumatrix.rules.examination import Examination
from gpumatrix.rules.fault import Fault, Suspects
from gpumatrix.rules.findings import find_faults
from gpumatrix.rules.fixes import belongs_to_framework
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.pypi.uv_messages import Unsatisfiable
from gpumatrix.system.processes import Say

if TYPE_CHECKING:
    from gpumatrix.repair.static_trial import StaticTrial

_ONLY_BY_RUNNING = "only importing other releases would show which of them works; `gpumatrix doctor --verify` does that"
_ONLY_LIKELY = "not tried: this release was chosen by its date. gpumatrix doctor --verify imports releases"


def repair_in_place(
    found: Examination,
    harness: Harness,
    *,
    indexes: Indexes | None,
    say: Say,
    row: Row | None = None,
    verify: bool = False,
) -> Examination:
    """For each faulty package in an installed environment, search its other releases for one that fixes the fault.

    Candidates are imported only if `row` or `verify` is given, and else only read. Without `indexes`, none is tried.
    """
    facts, python = found.facts, found.facts["python"]
    faults = [with_oldest_provider(fault, facts) for fault in found.faults]
    if indexes is not None and not row and "conda" in facts:
        from gpumatrix.repair.conda_solving import with_solved_builds  # slow to import

        faults = with_solved_builds(faults, facts, found.machine)
    if indexes is None or platform_of(facts) not in PLATFORMS or not any(fault.suspects for fault in faults):
        return replace(found, faults=tuple(faults))
    build = re.search(
        r"\+(cpu|cu\d+)$", facts["wheels"][WITH_BUILDS]["version"] if WITH_BUILDS in facts["wheels"] else ""
    )
    resolver = Resolver(
        minor_release(python["version"]), indexes, torch_build=build[1] if build else None, platform=platform_of(facts)
    )
    requested = Requested.of_row(row) if row else Requested()
    with tempfile.TemporaryDirectory(prefix="gpumatrix-trial-") as scratch:
        overlays = _Overlays(Path(scratch), resolver, say, "trying" if row or verify else "unpacking")
        if not (row or verify):
            return replace(found, faults=tuple(_repaired_by_reading(faults, found, resolver, overlays, say)))
        copied_in = lru_cache(maxsize=1)(harness.environment.copy_in)

        def trial(change: Change, wheels: Sequence[str] | None) -> list[Fault] | None:
            options = ["--overlay", copied_in(overlays.of(change)), *(["--only-packages"] if wheels else [])]
            wanted = replace(requested, packages=tuple(wheels or (*requested.packages, *change.required_versions)))
            after = harness.probe(optimizers=False, requested=wanted, options=options)
            for name in change.remove:
                after["packages"].pop(name, None)
                after["gpu_code"].pop(name, None)
            packages = (name for name in wheels or () if not belongs_to_framework(facts, name))
            if not all(_is_seen_to_work(name, facts, after, found.expected) for name in packages):
                return None
            return find_faults(after, found.expected, found.machine, known_releases)

        fixed = with_release_fixes(faults, facts, resolver, trial, may_move_framework=not row)
        return replace(found, faults=tuple(fixed))


def _repaired_by_reading(
    faults: list[Fault], found: Examination, resolver: Resolver, overlays: "_Overlays", say: Say
) -> list[Fault]:
    from gpumatrix.repair.static_trial import StaticTrial  # slow to import

    static = StaticTrial(found, resolver, overlays.of)
    results: list[tuple[Change, list[Fault] | None]] = []

    def trial(change: Change, wheels: Sequence[str] | None) -> list[Fault] | None:
        # It evaluates every package at once, so the search's second trial of a change has the same answer.
        if not results or results[-1][0] != change:
            say(f"reading {release_names(change)}")
            results.append((change, static(change)))
        return results[-1][1]

    limited = [
        _with_likely_fix(fault, original.suspects, found.facts, resolver, static)
        if original.suspects and not fault.suspects
        else fault
        for original, fault in zip(faults, static.limited(faults), strict=True)
    ]
    return with_release_fixes(limited, found.facts, resolver, trial, is_only_read=True, may_move_framework=True)


def _with_likely_fix(
    fault: Fault, suspects: Suspects, facts: Inventory, resolver: Resolver, static: "StaticTrial"
) -> Fault:
    """For a fault that reading cannot see, suggest the releases that the faulty package was written for."""
    with suppress(MachineError, Unsatisfiable):
        older = CandidateReleases(resolver, facts, ()).of_its_time(suspects, only_older=True)
        for change in filter(static.breaks_no_import, older):
            fault = replace(fault, fix=for_conda(facts, {}, replace(change, remark=_ONLY_LIKELY)))
            reason = f"{release_names(change)} is of the series that was current when {suspects.culprit} was released"
            return with_evidence(fault, reason)
    return with_evidence(fault, _ONLY_BY_RUNNING)


def _is_seen_to_work(name: str, before: Inventory, after: Inventory, expected: Expected) -> bool:
    """Return whether a package imports and still uses its framework. Early releases are often empty placeholders."""
    if name not in after["packages"] or package_outcome(name, after, expected).outcome != "pass":
        return False
    return bool(after["packages"][name]["leans_on"] or not (old := before["packages"].get(name)) or not old["leans_on"])


class _Overlays:
    """Installs the wheels of a change into a scratch folder, and deletes those of the previous change."""

    def __init__(self, scratch: Path, resolver: Resolver, say: Say, verb: str) -> None:
        self._scratch, self._resolver, self._say, self._verb = scratch, resolver, say, verb
        self._latest: tuple[Change, Path] | None = None

    def of(self, change: Change) -> Path:
        if self._latest and self._latest[0] == change:
            return self._latest[1]
        if self._latest:
            shutil.rmtree(self._latest[1])
            self._latest = None
        self._say(f"{self._verb} {release_names(change)} in a scratch folder")
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        self._resolver.install_into(folder, change.installed_versions)
        self._latest = change, folder
        return folder
