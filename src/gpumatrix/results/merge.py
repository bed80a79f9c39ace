"""Combines results from several runs and machines. The order of the inputs does not matter."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date

from gpumatrix.model.result import Results, RowResult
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


def _content(result: RowResult) -> str:
    """With no lock, as from `doctor`, the versions found tell environments apart."""
    if not result.lock_digest:
        return str(sorted(result.installed.items()))
    return f"{result.lock_digest} {sorted(result.env.items())} {result.row_base_image}"


def _evidence(results: list[RowResult]) -> Iterator[RowResult]:
    rivals: dict[tuple[str, str, str], list[RowResult]] = defaultdict(list)
    for result in results:
        rivals[(_content(result), *machine_of(result))].append(result)
    best = [max(found, key=_rank) if len(found) > 1 else found[0] for _, found in sorted(rivals.items())]
    kept = [result for result in best if not any(_overrides(other, result) for other in best)]
    locks = [(_lock_day(result), _when(result), _content(result)) for result in kept if result.lock_digest]
    present_lock = max(locks)[-1] if locks else None
    for result in kept:
        stale = bool(result.lock_digest) and _content(result) != present_lock
        yield result if stale == result.stale else result.model_copy(update={"stale": stale})


def _overrides(other: RowResult, result: RowResult) -> bool:
    """Across machines: a verdict displaces an error, and a measurement a prediction that names no machine."""
    if result.verdict in UNJUDGED:
        return other.verdict not in UNJUDGED and (not result.lock_digest or _content(result) == _content(other))
    is_general_prediction = result.verdict in PREDICTED and machine_of(result) == ("", "")
    return is_general_prediction and _standing(other) > _standing(result) and _content(other) == _content(result)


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
