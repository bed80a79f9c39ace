"""Combines results from several runs and machines. The order of the inputs does not matter."""

from collections import defaultdict
from collections.abc import Iterable

from gpumatrix.results.model import Results, RowResult
from gpumatrix.results.verdicts import UNJUDGED


def merge_results(documents: Iterable[Results]) -> Results:
    """Each row keeps its latest result for every lock, set of GPUs and driver, so a CPU run erases no GPU run."""
    rivals: dict[tuple[str, ...], list[RowResult]] = defaultdict(list)
    for document in documents:
        for result in document.rows:
            gpus = ", ".join(sorted(gpu.name for gpu in result.gpus))
            # With no lock, as from `doctor`, the versions found tell environments apart.
            content = result.lock_digest or str(sorted(result.installed.items()))
            kind = "predicted" if result.verdict.startswith("predicted") else "measured"
            rivals[result.name, content, gpus, result.driver or "", kind].append(result)
    latest = [_best(rivals[key]) for key in sorted(rivals)]
    judged = {(result.name, result.lock_digest) for result in latest if result.verdict not in UNJUDGED}
    judged |= {(name, None) for name, _ in judged}
    return Results(
        rows=tuple(row for row in latest if row.verdict not in UNJUDGED or (row.name, row.lock_digest) not in judged)
    )


def _best(rivals: list[RowResult]) -> RowResult:
    def rank(result: RowResult) -> tuple[bool, float, str]:
        when = result.measured_at.timestamp() if result.measured_at else 0.0
        return result.verdict not in UNJUDGED, when, result.model_dump_json()

    return max(rivals, key=rank) if len(rivals) > 1 else rivals[0]
