"""The words that every form of the table shares."""

from collections import Counter
from collections.abc import Sequence

from gpumatrix.conformance.frameworks import TITLES
from gpumatrix.frameworks import AXES
from gpumatrix.model.result import RowResult
from gpumatrix.results.verdicts import UNJUDGED, is_surprise, project_fails

HEADINGS = ("Row", *(TITLES[axis] for axis in AXES), "Verdict")


def printable(text: str) -> str:
    """Without the control characters that would steer a terminal or make XML invalid."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def row_cells(result: RowResult) -> list[str]:
    versions = (result.exact_version(axis) or "-" for axis in AXES)
    return [result.name, *versions, verdict_words(result)]


def verdict_words(result: RowResult) -> str:
    notes = []
    if result.expect and result.verdict not in UNJUDGED:
        notes.append(f"but expected {', '.join(result.expect)}" if is_surprise(result) else "expected")
    if result.reused:
        notes.append("reused")
    if result.stale:
        notes.append("stale")
    return f"{result.verdict} ({', '.join(notes)})" if notes else result.verdict


def needs_explaining(result: RowResult) -> bool:
    return bool(result.findings) or is_surprise(result) or project_fails(result)


def project_words(result: RowResult) -> str:
    return result.project.outcome if result.project else "-"


def project_trouble(result: RowResult) -> str | None:
    if result.project and project_fails(result):
        return f"The stack works, and the project does not: {result.project.detail}"
    return None


def explanation(result: RowResult) -> list[str]:
    findings = (line for found in result.findings for line in (f"{found.code}: {found.message}", f"Fix: {found.fix}"))
    return list(filter(None, [changed_expectation(result), *findings, project_trouble(result)]))


def changed_expectation(result: RowResult) -> str | None:
    if result.expect and is_surprise(result):
        return f"The row expects {', '.join(result.expect)}, which was not found. Change or remove its `expect`."
    return None


def machine_words(result: RowResult) -> str:
    counts = Counter(gpu.name for gpu in result.gpus)
    gpus = ", ".join(f"{count} x {name}" if count > 1 else name for name, count in counts.items())
    return (f"{gpus}, driver {result.driver}" if gpus and result.driver else gpus) or "no GPU"


def provenance(results: Sequence[RowResult]) -> list[str]:
    """One sentence for each machine on which rows were checked."""
    days: dict[str, set[str]] = {}
    for result in results:
        if result.checks and result.measured_at:
            where = machine_words(result) + (f" ({result.backend} backend)" if result.backend else "")
            days.setdefault(where, set()).add(str(result.measured_at.date()))
    return [
        f"Measured {'on ' + min(on) if len(on) == 1 else f'from {min(on)} to {max(on)}'} with {where}."
        for where, on in days.items()
    ]


def tally(results: Sequence[RowResult]) -> str:
    """The counts of verdicts, as a sentence."""
    counts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(row.verdict for row in results).items())
    surprises = sum(map(is_surprise, results))
    sentence = f"{counts}; {surprises} not as expected." if surprises else f"{counts or 'No rows'}."
    if projects := Counter(result.project.outcome for result in results if result.project):
        sentence += f" The project: {', '.join(f'{count} {outcome}' for outcome, count in projects.items())}."
    return sentence
