"""Writes the atlas's files."""

import json
import lzma
import re
from collections.abc import Iterable
from pathlib import Path

from gpumatrix.frameworks import AXES
from gpumatrix.model.result import RowResult
from gpumatrix.results import atlas
from gpumatrix.results.atlas.published import one_row_per_line
from gpumatrix.results.compile_samples import CompilerAtlas
from gpumatrix.results.verdicts import UNJUDGED
from gpumatrix.system.files import write_atomically


def store(file: Path, results: Iterable[RowResult]) -> None:
    """Write one row per line without default values, which keeps the package small and diffs readable."""
    lines = []
    for result in sorted(results, key=lambda result: result.name):
        if result.verdict in UNJUDGED:
            raise SystemExit(f"{result.name} was not judged: {result.findings}")
        keys = dict.fromkeys(AXES) | {"findings": [], "checks": []}
        keys |= result.model_dump(mode="json", exclude_defaults=True, exclude={"reused", "stale"})
        lines.append(json.dumps({"name": result.name, **keys}, separators=(",", ":")))
    data = one_row_per_line(lines).encode()
    write_atomically(file, lzma.compress(data) if file.suffix == ".xz" else data)


def store_compilers(compilers: CompilerAtlas) -> None:
    """Write each release of torch, and each compilation, on a line of its own."""
    text = compilers.model_dump_json(exclude_defaults=True)
    line_starts = r'(?="[\d.]+":\{"cuda"|\{"torch":"|\{"seed":|"chosen":)'
    write_atomically(atlas.COMPILERS, re.sub(line_starts, "\n", text) + "\n")
