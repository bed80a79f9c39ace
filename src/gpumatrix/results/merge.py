"""Combines results from several runs and machines. The order of the inputs does not matter."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date

from gpumatrix.model.result import Results, RowResult
from gpumatrix.results.staleness import marked, setup_of
from gpumatrix.results.verdicts import PREDICTED, UNJUDGED


def merge_results(documents: Iterable[Results]) -> Results:
    """Each row keeps its latest result for every lock, set of GPUs and driver, so a CPU run erases no GPU run."""
    groups = by_name(result for document in documents for result in document.rows)
    return Results(rows=tuple(result for name in sorted(groups) for result in _evidence(groups[name])))


def by_name(results: Iterable[RowResult]) -> dict[str, list[RowResult]]:
    groups: dict[str, list[RowResult]] = defaultdict(list)
    for result in results:
        groups[result.name].append(result)
    return groups


def machine_of(result: RowResult) -> tuple[str, str]:
    return ", ".join(sorted(gpu.name for gpu in result.gpus)), result.driver or ""


def _evidence(results: list[RowResult]) -> list[RowResult]:
    rivals: dict[tuple[str, str, str], list[RowResult]] = defaultdict(list)
    for result in results:
        rivals[(setup_of(result), *machine_of(result))].append(result)
    best = [max(found, key=_rank) if len(found) > 1 else found[0] for _, found in sorted(rivals.items())]
    kept = [result for result in best if not any(_overrides(other, result) for other in best)]
    present = max(
        kept, key=lambda result: (bool(result.lock_digest), _lock_day(result), _when(result), setup_of(result))
    )
    return [marked(result, present) for result in kept]


def _overrides(other: RowResult, result: RowResult) -> bool:
    """Across machines: a verdict displaces an error, and a measurement a prediction that names no machine."""
    if result.verdict in UNJUDGED:
        return other.verdict not in UNJUDGED and (not result.lock_digest or setup_of(result) == setup_of(other))
    is_general_prediction = result.verdict in PREDICTED and machine_of(result) == ("", "")
    return is_general_prediction and _standing(other) > _standing(result) and setup_of(other) == setup_of(result)


def _standing(result: RowResult) -> int:
    return 0 if result.verdict in UNJUDGED else 1 if result.verdict in PREDICTED else 2


def _when(result: RowResult) -> float:
    return result.measured_at.timestamp() if result.measured_at else 0.0


def _lock_day(result: RowResult) -> date:
    if result.lock:
        return result.lock.as_of
    return result.measured_at.date() if result.measured_at else date.min


def _rank(result: RowResult) -> tuple[int, float, str]:
    return _standing(result), _when(result), result.model_dump_json(exclude={"stale"})
