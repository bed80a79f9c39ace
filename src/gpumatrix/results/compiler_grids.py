"""Computes the grids of torch by nvcc, nvcc by gcc and nvcc by GPU, from the rules and the real compilations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal

from gpumatrix.model.versions import major
from gpumatrix.nvidia.compilers import gcc_releases, nvcc_releases
from gpumatrix.results.compile_samples import Compile, CompilerAtlas
from gpumatrix.rules.toolchain.fit import Mismatch

Axis = Literal["torch", "nvcc", "gcc", "gpu"]
Outcome = Literal["builds", "fails", "predicted-to-build", "predicted-to-fail"]


@dataclass(frozen=True)
class Square:
    """A pair of versions. Whatever the pair leaves open is assumed to fit."""

    mismatches: tuple[Mismatch, ...]
    compiled: tuple[Compile, ...]  # those that built, and those whose failure this pair alone explains

    @property
    def outcome(self) -> Outcome:
        if self.compiled:
            return "builds" if any(cell.built for cell in self.compiled) else "fails"
        return "predicted-to-fail" if self.mismatches else "predicted-to-build"

    @property
    def works(self) -> bool:
        return self.outcome in ("builds", "predicted-to-build")


@dataclass(frozen=True)
class CompilerGrid:
    down: Axis
    across: Axis
    rows: Sequence[str]
    columns: Sequence[str]
    squares: Mapping[tuple[str, str], Square]

    def working_columns(self, row: str) -> str:
        return _ranges({column: self.squares[row, column].works for column in self.columns})

    def working_rows(self, column: str) -> str:
        return _ranges({row: self.squares[row, column].works for row in reversed(self.rows)})


class CompilerGrids:
    """The three grids. Rows run from the newest to the oldest, and columns from the oldest to the newest."""

    def __init__(self, known: CompilerAtlas, capabilities: Sequence[str]) -> None:
        self.known = known
        self.nvcc = {release.minor: release for release in nvcc_releases()}
        self._versions: dict[Axis, Sequence[str]] = {
            "torch": list(known.torch),
            "nvcc": list(self.nvcc),
            "gcc": list(map(major, gcc_releases())),
            "gpu": capabilities,
        }

    @cached_property
    def torch(self) -> CompilerGrid:
        return self._grid("torch", "nvcc")

    @cached_property
    def gcc(self) -> CompilerGrid:
        return self._grid("nvcc", "gcc")

    @cached_property
    def gpu(self) -> CompilerGrid:
        return self._grid("nvcc", "gpu")

    @property
    def all(self) -> tuple[CompilerGrid, ...]:
        return self.torch, self.gcc, self.gpu

    def gcc_for(self, torch: str, nvcc: str) -> str:
        """Return the releases of gcc that both this torch and this nvcc accept."""
        return _ranges({major(gcc): not self.known.judge(nvcc, torch=torch, gcc=gcc) for gcc in gcc_releases()})

    @cached_property
    def _compiled(self) -> list[tuple[dict[Axis, str], set[str], Compile]]:
        """Return each compilation once, with its place on each axis and the reasons that today's rules give for it."""
        cells = {(cell.name, cell.header): cell for cell in self.known.compiled if cell.torch in self.known.torch}
        return [
            (
                {"torch": cell.torch, "nvcc": cell.nvcc, "gcc": major(cell.gcc), "gpu": cell.capability},
                set(self.known.predict(cell).predicted),
                cell,
            )
            for cell in cells.values()
        ]

    def _grid(self, down: Axis, across: Axis) -> CompilerGrid:
        rows, columns = self._versions[down][::-1], self._versions[across]
        squares = {(row, column): self._square({down: row, across: column}) for row in rows for column in columns}
        return CompilerGrid(down, across, rows, columns, squares)

    def _square(self, pair: Mapping[Axis, str]) -> Square:
        architecture = pair.get("gpu", "").replace(".", "")
        torch, gcc = pair.get("torch", ""), pair.get("gcc", "")
        found = self.known.judge(pair["nvcc"], torch=torch, gcc=gcc, architecture=architecture)
        reasons = {mismatch.reason for mismatch in found}
        compiled = (
            cell
            for place, predicted, cell in self._compiled
            if pair.items() <= place.items() and (cell.built or (predicted and predicted <= reasons))
        )
        return Square(tuple(found), tuple(compiled))


def _ranges(works: Mapping[str, bool]) -> str:
    """Describe the keys whose value is true, as in `12.0 to 12.4, 12.8`."""
    runs = (list(keys) for is_working, keys in groupby(works, key=works.__getitem__) if is_working)
    return ", ".join(" to ".join(dict.fromkeys([run[0], run[-1]])) for run in runs) or "none"
