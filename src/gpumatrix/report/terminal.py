"""Tables and findings for a terminal or a CI log. Nothing is cut short or wrapped, so that it can be pasted."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from gpumatrix.report import cells
from gpumatrix.results.model import RowResult
from gpumatrix.results.verdicts import WORKING, is_surprise


def new_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    plain = [[cells.printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*plain, strict=True)]
    return [
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in plain
    ]


def print_table(console: Console, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    heading, *lines = aligned([headings, *rows])
    console.print(heading, style="bold")
    console.out("\n".join(lines))


def verdict_style(result: RowResult) -> str:
    if is_surprise(result):
        return "bold red"
    return "green" if result.verdict in WORKING else "yellow"


def print_results(console: Console, results: Sequence[RowResult]) -> None:
    heading, *lines = aligned([cells.HEADINGS, *map(cells.row_cells, results)])
    console.print(heading, style="bold")
    for result, line in zip(results, lines, strict=True):
        verdict = cells.printable(cells.verdict_words(result))
        console.print(Text.assemble(line.removesuffix(verdict), (verdict, verdict_style(result))))
    for result in filter(cells.needs_explaining, results):
        console.print(cells.printable(f"\n{result.name}: {cells.verdict_words(result)}"), style=verdict_style(result))
        explanation = [changed] if (changed := cells.changed_expectation(result)) else []
        for finding in result.findings:
            explanation += [f"{finding.code}: {finding.message}", f"Fix: {finding.fix}"]
        console.out("  " + cells.printable("\n".join(explanation)).replace("\n", "\n  "))
    console.out(cells.printable("\n" + " ".join([cells.tally(results), *cells.provenance(results)])))
