"""Passes a project's conda requirements to the solver, and remembers its answers for the rest of the command."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from gpumatrix.dependencies.manifest import CondaEntry
from gpumatrix.model.platforms import Platform
from gpumatrix.nvidia.machine import Machine
from gpumatrix.sources.conda.solver import Request, Solution
from gpumatrix.subjects.conda.environment import NOTHING, solver

_SOLVED: dict[str, Solution] = {}


@dataclass(frozen=True)
class Target:
    """The machine that an environment is solved for, and the user's choices."""

    platform: Platform
    machine: Machine
    python: str | None = None  # None for the file's own choice
    environment: str = ""  # one of a pixi workspace's
    as_of: date | None = None  # later builds are ignored


def solve_entries(entries: Sequence[CondaEntry], request: Request) -> Solution:
    """Solve these requirements with a request's channels and machine, or raise CondaConflict."""
    specs = [entry.full_spec for entry in entries if not (entry.is_constraint or entry.is_source)]
    request = replace(request, specs=specs, constraints=[entry.full_spec for entry in entries if entry.is_constraint])
    if repr(request) not in _SOLVED:
        _SOLVED[repr(request)] = solver().solve(request) if specs else NOTHING
    return _SOLVED[repr(request)]
