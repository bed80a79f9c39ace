"""Writes the compatibility table as CSV."""

import csv
import io
from collections.abc import Sequence
from itertools import product

from gpumatrix.frameworks import AXES
from gpumatrix.model.result import RowResult
from gpumatrix.model.row import TOOL_AXES
from gpumatrix.report.areas import AREAS, area_formatter
from gpumatrix.results.compiler_grids import CompilerGrid
from gpumatrix.results.ranges import LIBRARIES, Sweep
from gpumatrix.system.console import printable

# Scripts rely on the order of the columns, so new ones are added at the end.
_FIRST, _LATER, _LAST = AXES[:5], (*AXES[5:6], "platform"), (*TOOL_AXES, *AXES[6:])
_OUTCOME = ("verdict", "stale", "codes", "messages", "fixes", "gpus", "driver", "date", "project")


def csv_report(results: Sequence[RowResult]) -> str:
    text, by_area = io.StringIO(), area_formatter()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    by_device = [f"{area}_{device}" for area in AREAS for device in ("cpu", "gpu")]
    writer.writerow(["name", *_FIRST, *_OUTCOME, *_LATER, *by_device, *_LAST])
    for result in results:
        reasons = *result.findings, *result.gaps
        fields = [
            result.name,
            *map(result.exact_version, _FIRST),
            result.verdict,
            "stale" if result.stale else "",
            *("; ".join(getattr(reason, part) for reason in reasons) for part in ("code", "message", "fix")),
            "; ".join(gpu.name for gpu in result.gpus),
            result.driver,
            result.measured_at and str(result.measured_at.date()),
            result.project and result.project.outcome,
            *map(result.exact_version, _LATER),
            *"/".join(by_area(result)).replace("-", "not-run").lower().split("/"),
            *map(result.exact_version, _LAST),
        ]
        writer.writerow([_safe_field(field or "") for field in fields])
    return text.getvalue()


def ranges_csv(sweeps: Sequence[Sweep]) -> str:
    """Return a CSV with one line for each CUDA or cuDNN version that a framework release was tested with."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(["framework", "release", "cuda_major", "library", "version", "verdict", "codes", "vendor", "name"])
    for sweep, library in product(sweeps, LIBRARIES):
        for step in sweep.steps[library]:
            codes = "; ".join(reason.code for reason in (*step.result.findings, *step.result.gaps))
            fields = [sweep.framework, sweep.release, sweep.cuda_major, library, step.version, step.result.verdict]
            writer.writerow(map(_safe_field, [*fields, codes, sweep.by_vendor(library) or "", step.result.name]))
    return text.getvalue()


def compilers_csv(grids: Sequence[CompilerGrid]) -> str:
    """Return a CSV with one line for each square of the compilers' grids."""
    text, axes = io.StringIO(), ("torch", "nvcc", "gcc", "gpu")
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow([*axes, "outcome", "reasons", "messages", "compiled"])
    for grid in grids:
        for (row, column), square in grid.squares.items():
            pair: dict[str, str] = {grid.down: row, grid.across: column}
            fields = [*(pair.get(axis, "") for axis in axes), square.outcome]
            fields += ["; ".join(getattr(found, part) for found in square.mismatches) for part in ("reason", "clause")]
            writer.writerow(map(_safe_field, [*fields, "; ".join(cell.name for cell in square.compiled)]))
    return text.getvalue()


def _safe_field(text: str) -> str:
    """Return the text on one line, with a leading quote if a spreadsheet would otherwise run it as a formula."""
    line = " ".join(printable(text).split())
    return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line
