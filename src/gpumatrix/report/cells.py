"""The words that every form of the table shares."""

from collections import Counter
from collections.abc import Sequence

from gpumatrix.matrix.row import AXES
from gpumatrix.results.model import RowResult
from gpumatrix.results.verdicts import UNJUDGED, is_surprise

HEADINGS = ("Row", "Python", "CUDA", "cuDNN", "torch", "TensorFlow", "Verdict")


def printable(text: str) -> str:
    """Without the control characters that would steer a terminal or make XML invalid."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def row_cells(result: RowResult) -> list[str]:
    versions = (result.installed.get(axis) or getattr(result, axis) or "-" for axis in AXES)
    return [result.name, *versions, verdict_words(result)]


def verdict_words(result: RowResult) -> str:
    notes = []
    if result.expect and result.verdict not in UNJUDGED:
        notes.append(f"but expected {', '.join(result.expect)}" if is_surprise(result) else "expected")
    if result.reused:
        notes.append("reused")
    return f"{result.verdict} ({', '.join(notes)})" if notes else result.verdict


def needs_explaining(result: RowResult) -> bool:
    return bool(result.findings) or is_surprise(result)


def changed_expectation(result: RowResult) -> str | None:
    if result.expect and is_surprise(result):
        return f"The row expects {', '.join(result.expect)}, which was not found. Change or remove its `expect`."
    return None


def machine_words(result: RowResult) -> str:
    counts = Counter(gpu.name for gpu in result.gpus)
    gpus = ", ".join(f"{count} x {name}" if count > 1 else name for name, count in counts.items())
    return f"{gpus}, driver {result.driver}" if gpus else "no GPU"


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
    counts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(row.verdict for row in results).items())
    surprises = sum(map(is_surprise, results))
    return f"{counts}; {surprises} not as expected." if surprises else f"{counts}."
