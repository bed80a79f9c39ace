"""Builds the data for the site's error search, which matches a pasted error against known messages and results."""

import importlib
import pkgutil
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from gpumatrix import rules
from gpumatrix.model.finding import FINDING_CODES
from gpumatrix.model.message import NO_FAULT, WILDCARD, Message
from gpumatrix.model.result import RowResult
from gpumatrix.report.site.cell_status import Cell
from gpumatrix.sources.pypi import uv_messages

FailedChecks = Callable[[RowResult], Iterable[str]]  # returns the detail text of each failed check


def all_messages() -> list[Message]:
    modules = (importlib.import_module(m.name) for m in pkgutil.walk_packages(rules.__path__, f"{rules.__name__}."))
    return [message for module in (*modules, uv_messages) for message in getattr(module, "MESSAGES", ())]


def search_data(cells: Sequence[Cell], failed_checks: FailedChecks) -> dict[str, object]:
    shown_by: dict[tuple[str, str, str, str], list[int]] = defaultdict(list)
    for number, cell in enumerate(cells):
        results = (*cell.evidence, *cell.repairs)
        for text in dict.fromkeys(text for result in results for text in _searchable_texts(result, failed_checks)):
            shown_by[text].append(number)
    return {
        "meanings": FINDING_CODES,
        "messages": [[m.code, m.text.split(WILDCARD), m.advice, m.is_vague] for m in all_messages()],
        "noFault": NO_FAULT,
        "texts": [[*text, numbers] for text, numbers in shown_by.items()],
    }


def _searchable_texts(result: RowResult, failed_checks: FailedChecks) -> Iterator[tuple[str, str, str, str]]:
    """Yield (code, message, evidence, printed errors) for each of a result's faults, for the site's error search."""
    said = list(failed_checks(result))
    for finding in result.findings:
        # With several findings, a failed check cannot be attributed to one of them.
        details = said if len({other.code for other in result.findings}) == 1 else []
        printed = (
            [error for text in (*finding.evidence, *details) for error in _errors_in(text)] if result.checks else []
        )
        yield finding.code, finding.message, "\n".join([*finding.evidence, *details]), "\n".join(dict.fromkeys(printed))


def _errors_in(text: str) -> list[str]:
    return re.findall(r"\b\w*(?:Error|Exception|Warning): +(.+)", text)
