"""Prints tables and findings to a terminal or a CI log. Lines are never wrapped or cut, so fixes can be pasted."""

from collections.abc import Sequence
from itertools import compress, islice, zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from gpumatrix.frameworks import AXES
from gpumatrix.model.platforms import LINUX
from gpumatrix.model.result import FAILURES, RowResult
from gpumatrix.model.row import TOOL_AXES, Row
from gpumatrix.report import cells
from gpumatrix.report.areas import AREA_HEADINGS, LEGEND, area_formatter
from gpumatrix.results.verdicts import WORKING, is_surprise, project_fails
from gpumatrix.rules.gpu_support import gpu_support, supported_gpus
from gpumatrix.system.console import printable


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return each row of cells as a line, padded so that the columns line up."""
    plain = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*plain, strict=True)]
    return [
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in plain
    ]


def print_table(console: Console, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    heading, *lines = aligned([headings, *rows])
    console.print(heading, style="bold")
    console.out("\n".join(lines))


def print_plan(console: Console, rows: Sequence[Row]) -> None:
    has_platforms = any(row.platform != LINUX for row in rows)
    tools = [axis for axis in TOOL_AXES if any(axis in row.tools for row in rows)]
    lines = [
        [
            row.name,
            *(row.versions.get(axis, "conda" if axis in row.conda_frameworks else "-") for axis in AXES),
            *(row.tools.get(axis, "-") for axis in tools),
            *([str(row.platform)] if has_platforms else []),
            " ".join(row.expect),
        ]
        for row in rows
    ]
    print_table(console, (*cells.HEADINGS, *tools, *(["Platform"] if has_platforms else []), "Expected fault"), lines)


def verdict_style(result: RowResult) -> str:
    if is_surprise(result):
        return "bold red"
    return "green" if result.verdict in WORKING and not result.stale else "yellow"


def _print_gpu_support(console: Console, results: Sequence[RowResult]) -> None:
    """Print the oldest driver and the compute capabilities that each working row supports."""
    lines = []
    for result in results:
        if result.verdict in WORKING and (capabilities := supported_gpus(result.all_builds, result.on)):
            lines.append(
                [
                    result.name,
                    gpu_support(result.all_builds, result.on, None).oldest_driver or "-",
                    " ".join(capabilities),
                ]
            )
    if lines:
        console.print()
        print_table(console, ("Row", "Oldest driver", "Supported compute capabilities"), lines)


def print_results(
    console: Console, results: Sequence[RowResult], *, verbose: bool = False, with_gpu_support: bool = False
) -> None:
    """Print the count of verdicts, the table, each finding with its fix, and then the supporting detail."""
    console.out(printable(f"Result: {cells.tally(results)}\n"))
    parts = [*_version_table(results), *_explanations(results), *_check_table(results)]
    # Printing all segments at once is much faster for a large table than having Rich lay out each line.
    console.print(Segments(Segment(text, Style.parse(style)) for text, style in parts if text), crop=False)
    if with_gpu_support:
        _print_gpu_support(console, results)
    judged = [result for result in results if result.verdict != "untested"]
    if footer := [*cells.provenance(results), *cells.not_examined_lines(judged, verbose=verbose)]:
        console.out(printable("\n".join(["", *footer])))


def _version_table(results: Sequence[RowResult]) -> list[tuple[str, str]]:
    """Return the table of versions and verdicts, as pairs of text and style."""
    table = cells.table(results)
    if any(result.project for result in results):
        projects = ["Project", *map(cells.format_project_outcome, results)]
        table = [[*line, project] for line, project in zip(table, projects, strict=True)]
    (heading,), *blocks = _fitted(table)
    parts = [(heading, "bold"), ("\n", "none")]
    for result, (line, *more) in zip(results, blocks, strict=True):
        before, verdict, after = line.rpartition(printable(cells.format_verdict(result)))
        project_style = "bold red" if project_fails(result) else "none"
        parts += [(before, "none"), (verdict, verdict_style(result)), (after, project_style)]
        parts.append(("\n".join(["", *more, ""]), "none"))
    return parts


def _explanations(results: Sequence[RowResult]) -> list[tuple[str, str]]:
    """Return each row's findings, fixes and notes under its name, as pairs of text and style."""
    parts = []
    for result in results:
        if lines := cells.explanation(_with_short_fixes(result), brief=True):
            title = printable(f"{result.name}: {cells.format_verdict(result)}")
            body = printable("\n".join(["", *lines])).replace("\n", "\n  ")
            parts += [("\n", "none"), (title, verdict_style(result)), (f"{body}\n", "none")]
    return parts


def _fitted(table: list[list[str]]) -> list[list[str]]:
    """Return the lines of each table row, narrowed to fit the terminal where possible.

    First a library's second version moves to a line of its own, and then empty columns are dropped.
    """
    blocks = [[line] for line in aligned(table)]
    if max(cell_len(line) for (line,) in blocks) <= cells.WIDTH:
        return blocks
    split = [[row[:1], *(cell.replace(" + ", "\n+").split("\n") for cell in row[1:])] for row in table]
    stacked = [list(zip_longest(*row, fillvalue="")) for row in split]
    flat: list[Sequence[str]] = [line for row in stacked for line in row]
    lines = aligned(flat)
    if max(map(cell_len, lines)) > cells.WIDTH:
        used = [any(cell not in ("-", "") for cell in column[1:]) for column in zip(*flat, strict=True)]
        lines = aligned([list(compress(line, used)) for line in flat])
    remaining = iter(lines)
    return [list(islice(remaining, len(row))) for row in stacked]


def _check_table(results: Sequence[RowResult]) -> list[tuple[str, str]]:
    """Return the table of checks by area, as pairs of text and style. It would not fit beside the versions."""
    if not any(result.checks for result in results):
        return []
    by_area = area_formatter()
    heading, *lines = aligned(
        [["Checks by area", *AREA_HEADINGS], *([result.name, *by_area(result)] for result in results)]
    )
    parts = [(f"\n{heading}\n", "bold")]
    for result, line in zip(results, lines, strict=True):
        parts.append(
            (
                f"{line}\n",
                verdict_style(result) if any(check.outcome in FAILURES for check in result.checks) else "none",
            )
        )
    return [*parts, (f"{LEGEND}\n", "none")]


def _with_short_fixes(result: RowResult) -> RowResult:
    """Return the result with its long fix commands shortened. Only results of `doctor` and gpumatrix.pyz have those."""
    if result.lock_digest or not (result.checks and result.findings):
        return result
    from gpumatrix.report.commands import terminal_fix  # slow to import

    return result.changed(
        findings=tuple(finding.changed(fix=terminal_fix(finding.fix, result.on)) for finding in result.findings)
    )
