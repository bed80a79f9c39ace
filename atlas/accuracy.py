"""Compares the shipped predictions with the shipped measurements, and writes the outcome into docs/atlas.md."""

from collections import Counter
from pathlib import Path

from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.result import RowResult
from gpumatrix.report.markdown import escape
from gpumatrix.report.readme import refresh_block
from gpumatrix.results import atlas
from gpumatrix.results.verdicts import WORKING

PAGE = Path(__file__).parents[1] / "docs/atlas.md"
AGREEING = {"predicted-ok": "works", "predicted-broken": "broken", "conflict": "conflict"}


def outcome(result: RowResult) -> str:
    return "works" if result.verdict in WORKING else result.verdict


def faults(result: RowResult) -> str:
    return escape(" ".join(f"{finding.code}: {finding.message}" for finding in result.findings) or "no finding")


def accuracy() -> str:
    predictions, measured = (results.rows for results in atlas.shipped(atlas.PREDICTIONS, atlas.MEASURED))
    predicted = {result.name: result for result in predictions}
    cells = [(predicted[result.name], result) for result in measured if result.name in predicted]
    counts = Counter((guess.verdict, outcome(found)) for guess, found in cells)
    misses = [found for guess, found in cells if AGREEING[guess.verdict] != outcome(found)]
    lines = [f"{len(cells) - len(misses)} of the {len(cells)} measured cells agree with their prediction.", ""]
    lines += [f"| Predicted | {' | '.join(f'Measured: {kind}' for kind in AGREEING.values())} |", "| --- " * 4 + "|"]
    lines += [
        f"| `{guess}` | {' | '.join(str(counts[guess, kind]) for kind in AGREEING.values())} |" for guess in AGREEING
    ]
    lines += ["", "The misses:" if misses else "There is no miss.", *([""] if misses else [])]
    lines += [f"- `{found.name}` is {found.verdict}. {faults(found)}" for found in misses]

    repairs = [result for result in measured if result.repair]
    failed = [result for result in repairs if result.verdict not in WORKING]
    pairs = {
        tuple(map(result.asked_version, FRAMEWORKS))
        for result in repairs
        if result.verdict in WORKING
        and result.repair.keeps_versions
        and predicted[result.repair.of].verdict == "conflict"
    }
    lines += ["", f"Of {len(repairs)} predicted repairs that were built, {len(repairs) - len(failed)} work."]
    lines[-1] += f" They make {len(pairs)} pairs work that conflict as published." + (
        " These failed:\n" if failed else ""
    )
    lines += [f"- `{found.name}` is {found.verdict}. {faults(found)}" for found in failed]
    return "\n".join(lines)


if __name__ == "__main__":
    refresh_block(PAGE, "accuracy", accuracy())
