"""Records real compilations of a torch extension, which measure how well the rules about compilers predict them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from itertools import chain, zip_longest
from typing import Any, Literal, cast

from gpumatrix.conformance.common.toolchain_facts import Tools, TorchRules
from gpumatrix.model.stored import Stored
from gpumatrix.results.draws import shuffled
from gpumatrix.rules.toolchain.fit import Mismatch, mismatches
from gpumatrix.sources.toolchains.facts import gcc_facts, nvcc_facts

SEVERAL = "several"  # the stratum of the cells that fail for more than one reason


class Compile(Stored):
    """One combination of tools, with what was predicted before it was compiled, and what happened."""

    torch: str
    nvcc: str
    gcc: str
    architecture: str  # as in 86
    header: Literal["c10/cuda/CUDAStream.h", "torch/extension.h"] = "c10/cuda/CUDAStream.h"
    predicted: tuple[str, ...] = ()  # the reasons for which it would fail; none if it would build
    built: bool | None = None  # None until it is compiled
    error: str = ""  # the first error of a failed build

    @property
    def name(self) -> str:
        return f"torch{self.torch}-nvcc{self.nvcc}-gcc{self.gcc}-sm{self.architecture}"

    @property
    def capability(self) -> str:
        return f"{self.architecture[:-1]}.{self.architecture[-1]}"

    @property
    def title(self) -> str:
        return f"torch {self.torch}, nvcc {self.nvcc}, gcc {self.gcc}, sm_{self.architecture}"

    @property
    def stratum(self) -> str:
        """Return the group that the cell is drawn from: its reason to fail or, if it has none, its torch."""
        return SEVERAL if len(self.predicted) > 1 else next(iter(self.predicted), self.torch)

    @property
    def is_miss(self) -> bool:
        return self.built is not None and self.built == bool(self.predicted)


class CompileDraw(Stored):
    """A stratified random sample of combinations."""

    seed: int
    day: date
    population: int
    cells: tuple[Compile, ...]

    @property
    def misses(self) -> list[Compile]:
        return [cell for cell in self.cells if cell.is_miss]

    def describe(self) -> str:
        done = [cell for cell in self.cells if cell.built is not None]
        drawn = f"drawn at random from {self.population:,} with the seed {self.seed} on {self.day}"
        if not done:
            return f"None of the {len(self.cells)} combinations {drawn} has been compiled."
        to_build, misses = sum(not cell.predicted for cell in done), Counter(cell.built for cell in self.misses)
        agreeing = len(done) - len(self.misses)
        rest = f" Not yet compiled: {len(self.cells) - len(done)}." if len(done) < len(self.cells) else ""
        return (
            f"{agreeing} of {len(done)} combinations {drawn} compiled or failed as predicted. "
            f"Of the {to_build} that were predicted to build, {misses[False] or 'none'} failed. "
            f"Of the {len(done) - to_build} that were predicted to fail, {misses[True] or 'none'} built.{rest}"
        )


class CompilerAtlas(Stored):
    """What each release of torch demands of the compilers, and the compilations that were really run."""

    format_version: int = 1
    torch: dict[str, dict[str, Any]] = {}  # noqa: RUF012 - the TorchRules of PyPI's build, by release, oldest first
    draws: tuple[CompileDraw, ...] = ()  # oldest first
    chosen: tuple[Compile, ...] = ()

    @property
    def compiled(self) -> list[Compile]:
        cells = chain(*(draw.cells for draw in self.draws), self.chosen)
        return [cell for cell in cells if cell.built is not None]

    def rules_of(self, torch: str) -> TorchRules:
        return cast("TorchRules", self.torch[torch])

    def judge(self, nvcc: str, *, torch: str = "", gcc: str = "", architecture: str = "") -> list[Mismatch]:
        """Return why a setup.py would fail with these versions. One that is left out is not judged."""
        tools: Tools = {"nvcc": nvcc_facts(nvcc)}
        if gcc:
            tools["host"] = tools["cxx"] = gcc_facts(gcc)
        return mismatches(tools, self.rules_of(torch) if torch else None, [architecture] if architecture else [])

    def predict(self, cell: Compile) -> Compile:
        found = self.judge(cell.nvcc, torch=cell.torch, gcc=cell.gcc, architecture=cell.architecture)
        return cell.changed(predicted=tuple(dict.fromkeys(mismatch.reason for mismatch in found)))


def stratified(population: Iterable[Compile], seed: int, count: int) -> list[Compile]:
    """Draw `count` predicted cells, of which half are predicted to build.

    Those are spread evenly over the releases of torch. The others are spread evenly over the reasons that are a cell's
    only one, and the cells that have several, so that each rule is tested alone.
    """
    by_name = {cell.name: cell for cell in population}
    building: dict[str, list[Compile]] = defaultdict(list)
    failing: dict[str, list[Compile]] = defaultdict(list)
    for cell in map(by_name.__getitem__, shuffled(by_name, seed)):
        (failing if cell.predicted else building)[cell.stratum].append(cell)
    return [*_in_turn(building)[: count // 2], *_in_turn(failing)[: count - count // 2]]


def _in_turn(strata: Mapping[str, Sequence[Compile]]) -> list[Compile]:
    return [cell for cells in zip_longest(*strata.values()) for cell in cells if cell]
