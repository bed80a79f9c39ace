"""A finding, with what it accounts for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gpumatrix.conformance.common.facts import Facts
from gpumatrix.conformance.probe.outcomes import NAMES
from gpumatrix.model.finding import Finding


@dataclass(frozen=True)
class RowChange:
    """What a row must gain to lose a fault, where that leaves its frameworks as they are."""

    packages: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cudnn: str | None = None


@dataclass(frozen=True)
class Fault:
    finding: Finding
    # The checks that could only fail again for the same cause: a framework's name for all of its own,
    # `torch-gpu` for those on a GPU, or `together` for those that use both frameworks.
    blocks: frozenset[str] = frozenset()
    change: RowChange | None = None


def fault(
    code: str,
    message: str,
    fix: str,
    evidence: Iterable[str],
    blocks: Iterable[str] = (),
    change: RowChange | None = None,
) -> Fault:
    lines = tuple(dict.fromkeys(evidence))
    return Fault(Finding(code=code, message=message, fix=fix, evidence=lines), frozenset(blocks), change)


def on_gpu(frameworks: Iterable[str]) -> list[str]:
    return [f"{name}-gpu" for name in frameworks]


def titled(facts: Facts, framework: str) -> str:
    return f"{NAMES[framework]} {facts['frameworks'][framework]['version'] or ''}".strip()


def listed(items: Iterable[str]) -> str:
    *others, last = dict.fromkeys(items)
    return f"{', '.join(others)} and {last}" if others else last
