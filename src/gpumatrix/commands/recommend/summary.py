"""Advice in words."""

import re
import textwrap
from collections.abc import Sequence

from gpumatrix.commands.recommend.choose import Advice, Option
from gpumatrix.conformance.frameworks import TITLES
from gpumatrix.model.finding import MACHINE_CODES, Finding
from gpumatrix.report.cells import machine_words
from gpumatrix.report.commands import install_command
from gpumatrix.results.rows import version_of

_BY_PTX = "It reaches this GPU only through PTX, which the driver must first compile. That can take half an hour."
_EVIDENCE = {
    "cpu-verified": "checked without a GPU",
    "predicted-ok": "judged from its wheels, never installed",
}


def describe(advice: Advice) -> str:
    lines = [" with ".join(TITLES[name] for name in advice.kind) + (" alone" if len(advice.kind) == 1 else "")]
    for option in advice.offered:
        lines += _offer(advice, option)
    if not advice.offered:
        lines.append("  Nothing known works here.")
    if advice.refused:
        lines.append("  Newer, and ruled out:" if advice.offered else "  Ruled out:")
        lines += _refusals(advice, advice.refused)
    return "\n".join(lines)


def _title(advice: Advice, option: Option) -> str:
    return " + ".join(f"{TITLES[name]} {version}" for name, version in zip(advice.kind, option.versions, strict=True))


def _offer(advice: Advice, option: Option) -> list[str]:
    result = option.result
    libraries = [
        f"{TITLES[axis]} {'.'.join(version.split('.')[:2])}"
        for axis in ("cuda", "cudnn")
        if (version := version_of(result, axis))
    ]
    stack = ", ".join([f"Python {version_of(result, 'python')}", *libraries])
    evidence = _EVIDENCE.get(result.verdict) or f"checked on {machine_words(result)}"
    return [
        f"  {_title(advice, option)} ({stack}): {result.verdict}, {evidence}{' for an older lock' * result.stale}",
        *(
            [f"    It needs this change to what is published: {', '.join(result.repair.changes)}"]
            if result.repair
            else []
        ),
        *([f"    {_BY_PTX}"] if option.only_by_ptx else []),
        textwrap.indent(install_command(result) or "This result has no lock to install.", "    "),
    ]


def _refusals(advice: Advice, refused: Sequence[Option]) -> list[str]:
    """Those with one kind of reason are told by the newest of them."""
    groups: dict[tuple[str, ...], list[Option]] = {}
    for option in refused:
        groups.setdefault(tuple(map(_kind, _telling(option))), []).append(option)
    lines = []
    for newest, *others in groups.values():
        more = f" (and {len(others)} older, for the same kind of reason)" if others else ""
        lines.append(f"    {_title(advice, newest)}{more}")
        lines += [f"      {finding.code}: {finding.message}" for finding in _telling(newest)]
    return lines


def _kind(finding: Finding) -> str:
    if finding.code == "driver-too-old":  # which driver is needed is the point
        return finding.message
    return re.sub(r"\d+", "", finding.message) if finding.code in MACHINE_CODES else finding.code


def _telling(option: Option) -> Sequence[Finding]:
    """Where the machine rules a row out, its other faults do not matter."""
    return [finding for finding in option.obstacles if finding.code in MACHINE_CODES] or option.obstacles
