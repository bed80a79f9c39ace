"""A repair in words."""

import textwrap

from gpumatrix.commands.prediction.conflicts import NO_REPAIR
from gpumatrix.commands.repair.cases import Case
from gpumatrix.model.result import RowResult
from gpumatrix.report.commands import install_command
from gpumatrix.results.verdicts import UNJUDGED, WORKING


def describe(case: Case) -> str:
    if case.before.verdict in WORKING:
        return f"{case.row.name}: {case.before.verdict}, and needs no repair."
    lines = [f"{case.row.name}: {case.before.verdict}", *_findings(case.before)]
    for failed in case.failed:
        lines += [f"  Tried {_changes(failed)}, which is {failed.verdict}:", *_findings(failed, "    ")]
    if case.before.verdict in UNJUDGED:
        return "\n".join([*lines, *(f"  {finding.fix}" for finding in case.before.findings)])
    if not case.cure:
        return "\n".join([*lines, f"  {NO_REPAIR}"])
    result = case.cure.result
    if result.repair and not result.repair.keeps_versions:
        lines.append("  No change was found that keeps these versions. The nearest that work follow.")
    lines += [f"  Repair ({result.verdict}): {_changes(result)}", *_findings(result, "    ")]
    lines += ["  Row for matrix.yaml:", textwrap.indent(case.matrix_row, "    ")]
    if result.verdict in WORKING:
        lines += [f"  Install, on Python {result.python}:", textwrap.indent(install_command(result) or "", "    ")]
    return "\n".join(lines)


def _findings(result: RowResult, indent: str = "  ") -> list[str]:
    return [f"{indent}{finding.code}: {finding.message}" for finding in result.findings]


def _changes(result: RowResult) -> str:
    return ", ".join(result.repair.changes if result.repair else ())
