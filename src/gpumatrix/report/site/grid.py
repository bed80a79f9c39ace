"""The opening view: torch by TensorFlow."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpumatrix.conformance.common.names import numbers
from gpumatrix.diagnose.faults.fault import listed
from gpumatrix.report.site.standing import STANDINGS, Cell, Standing, best
from gpumatrix.results.verdicts import PREDICTED


@dataclass(frozen=True)
class Grid:
    torches: list[str]
    tensorflows: list[str]
    squares: dict[tuple[str, str], Cell]  # each with the best of its cells


def newest_first(versions: Iterable[str]) -> list[str]:
    """The empty one, which stands for none, comes first."""
    return sorted(set(versions), key=lambda version: (not version, numbers(version), version), reverse=True)


def grid_of(cells: Sequence[Cell]) -> Grid:
    squares: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    for cell in cells:
        squares[cell.version("torch"), cell.version("tensorflow")].append(cell)
    return Grid(
        newest_first(torch for torch, _ in squares),
        newest_first(tensorflow for _, tensorflow in squares),
        {place: best(found) for place, found in squares.items()},
    )


def tally(cells: Iterable[Cell]) -> dict[Standing, int]:
    counts = Counter(cell.standing for cell in cells)
    return {standing: counts[standing] for standing in STANDINGS.values() if counts[standing]}


def headline(cells: Sequence[Cell]) -> str:
    pairs = [cell for place, cell in grid_of(cells).squares.items() if all(place)]
    counts = Counter(cell.standing.key for cell in pairs)
    measured = [r for cell in cells for r in (*cell.evidence, *cell.repairs) if r.checks and r.measured_at]
    on_gpus = sum(bool(result.gpus) for result in measured if result.verdict not in PREDICTED)
    parts = {
        "measured to work": counts["gpu"] + counts["cpu"],
        "predicted to work": counts["likely"],
        "measured to work with a repair that keeps both versions": counts["repaired"],
        "predicted to be repairable": counts["repairable"],
    }
    parts["not known to work"] = len(pairs) - sum(parts.values())
    told = [f"{count} {'is' if count == 1 else 'are'} {what}" for what, count in parts.items() if count]
    about_pairs = f"Of {len(pairs)} torch and TensorFlow pairs, {listed(told)}. " if told and len(pairs) > 1 else ""
    built = f"Environments built and checked: {len(measured)}, {on_gpus or 'none'} of them on a GPU."
    return about_pairs + built
