"""Formats the output of `diff` as text, Markdown and JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gpumatrix.frameworks import ROW_AXES
from gpumatrix.report.markdown import escape
from gpumatrix.results.diff import Kind, ResultChange
from gpumatrix.results.rows import describe_hardware
from gpumatrix.results.suspects import PackageChange
from gpumatrix.system.console import printable

HEADINGS: dict[Kind, str] = {
    "regression": "Regressions",
    "stopped": "Checks that stopped running",
    "unjudged": "Without a verdict",
    "fix": "Fixes",
    "missing": "Only in the old results",
    "added": "New verdicts",
}
_LIKELY = 5


def changes_text(changes: Sequence[ResultChange], *, as_markdown: bool) -> str:
    plain = escape if as_markdown else lambda text: " ".join(printable(text).split())
    sections = []
    for kind, heading in HEADINGS.items():
        lines = []
        for change in (change for change in changes if change.kind == kind):
            lines += [f"- {plain(title(change))}", *(f"  - {plain(line)}" for line in explanation(change))]
        if lines:
            sections.append("\n".join([f"### {heading}\n" if as_markdown else heading, *lines]))
    return "\n\n".join(sections) or "No verdict or check changed."


def title(change: ResultChange) -> str:
    result = change.result
    verdicts = dict.fromkeys(filter(None, [change.old_verdict, result.verdict]))
    return f"{result.name}{f' on {describe_hardware(result)}' if result.gpus else ''}: {', now '.join(verdicts)}"


def explanation(change: ResultChange) -> list[str]:
    likely = [package for package in change.packages if package.why][:_LIKELY]
    lines = [
        *change.details,
        *(f"likely cause: {describe_package_change(package)} ({package.why})" for package in likely),
    ]
    if rest := [package for package in change.packages if package not in likely]:
        lines.append(f"{'other ' if likely else ''}packages: {', '.join(map(describe_package_change, rest))}")
    return lines


def describe_package_change(package: PackageChange) -> str:
    return f"{package.name} {package.old or 'none'} to {package.new or 'none'}"


def change_json(change: ResultChange) -> dict[str, Any]:
    keys = {"name", *ROW_AXES, "verdict", "findings", "gaps", "gpus", "driver"}
    return {
        **change.result.model_dump(mode="json", include=keys),
        "change": change.kind,
        "old_verdict": change.old_verdict,
        "changed_checks": change.checks,
        "changed_packages": list(map(asdict, change.packages)),
    }
