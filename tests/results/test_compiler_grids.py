"""The atlas's grids of compilers, and the real compilations behind them."""

import importlib
import shutil
from collections import Counter
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpumatrix.results import atlas
from gpumatrix.results.compile_samples import Compile, CompileDraw, stratified
from gpumatrix.results.compiler_grids import CompilerGrids

SHIPPED = atlas.compilers()


def cell(torch="2.8.0", nvcc="12.4", gcc="13.4", architecture="86", **more):
    return Compile(torch=torch, nvcc=nvcc, gcc=gcc, architecture=architecture, **more)


def grids(*cells):
    return CompilerGrids(SHIPPED.changed(draws=(), chosen=cells), ["7.0", "8.6", "12.0"])


def test_the_last_sample_is_whole_and_nothing_that_was_predicted_to_build_failed():
    cells = SHIPPED.draws[-1].cells
    outcomes = Counter(cell.built for cell in cells)
    assert len({cell.name for cell in cells}) == outcomes[True] + outcomes[False] >= 60
    assert outcomes[False] >= len(cells) / 3
    assert not SHIPPED.draws[-1].misses
    assert all(cell.built or cell.error for cell in cells)


def test_todays_rules_predict_every_real_compilation():
    assert [cell.name for cell in SHIPPED.compiled if SHIPPED.predict(cell).is_miss] == []


def test_with_nothing_compiled_every_square_is_a_prediction():
    plain = grids()
    assert not any(square.compiled for grid in plain.all for square in grid.squares.values())
    assert plain.torch.squares["2.8.0", "12.4"].outcome == "predicted-to-build"
    failing = plain.torch.squares["2.8.0", "13.0"], plain.gcc.squares["12.4", "14"], plain.gpu.squares["13.0", "7.0"]
    assert {square.outcome for square in failing} == {"predicted-to-fail"}
    assert [square.mismatches[0].reason for square in failing] == ["cuda-version", "host-compiler", "architecture"]
    assert plain.gpu.working_rows("7.0") == "11.7 to 12.9"
    assert plain.gcc_for("2.8.0", "12.4") == "9 to 13"


def outcomes_of(compiled):
    made = grids(compiled)
    places = (compiled.torch, compiled.nvcc), (compiled.nvcc, compiled.gcc[:2]), (compiled.nvcc, compiled.capability)
    return [grid.squares[place].outcome for grid, place in zip(made.all, places, strict=True)]


def test_a_failure_counts_only_against_the_pair_that_explains_it():
    assert outcomes_of(cell(built=True)) == ["builds"] * 3
    assert outcomes_of(cell(gcc="14.4", built=False)) == ["predicted-to-build", "fails", "predicted-to-build"]
    twice = cell(gcc="14.4", architecture="120", built=False)
    assert outcomes_of(twice) == ["predicted-to-build", "predicted-to-fail", "predicted-to-fail"]
    assert outcomes_of(cell(built=False)) == outcomes_of(cell()) == ["predicted-to-build"] * 3


def test_a_real_build_outweighs_a_wrong_prediction():
    assert outcomes_of(cell(gcc="14.4", built=True)) == ["builds"] * 3


def test_a_sample_counts_both_kinds_of_miss_and_what_is_left():
    cells = [cell(built=True), cell(built=False), cell(predicted=("standard",), built=True), cell()]
    text = CompileDraw(seed=1, day=date(2026, 1, 1), population=9, cells=cells).describe()
    assert text.startswith("1 of 3 combinations")
    assert text.endswith("build, 1 failed. Of the 1 that were predicted to fail, 1 built. Not yet compiled: 1.")


POPULATION = [
    cell(torch=torch, architecture=f"{group}{number}", predicted=predicted)
    for torch in ("a", "b")
    for group, (predicted, size) in enumerate([((), 10), (("common",), 60), (("rare",), 3), (("common", "rare"), 30)])
    for number in range(size)
]


@settings(max_examples=10)
@given(st.integers())
def test_a_sample_depends_only_on_its_seed_and_has_every_stratum(seed):
    drawn = stratified(POPULATION, seed, 24)
    assert drawn == stratified(reversed(POPULATION), seed, 24) != stratified(POPULATION, seed + 1, 24)
    assert Counter(cell.torch for cell in drawn if not cell.predicted) == {"a": 6, "b": 6}
    assert list(Counter(cell.predicted for cell in drawn if cell.predicted).values()) == [4, 4, 4]


def test_an_interrupted_sample_keeps_its_predictions_and_continues(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "atlas")
    compiling, seen = importlib.import_module("compiling"), []
    monkeypatch.setattr(atlas, "COMPILERS", Path(shutil.copy(atlas.COMPILERS, tmp_path)))
    monkeypatch.setattr(compiling, "ARCHITECTURES", ("86",))

    def compile_two(cells, _):
        for pending in cells[:2]:
            assert pending in atlas.compilers().draws[-1].cells
            seen.append(pending.name)
            yield pending.changed(built=True)
        raise KeyboardInterrupt

    monkeypatch.setattr(compiling, "compile_all", compile_two)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            compiling.compile_draw(-1, 4, 1)
    *earlier, draw = atlas.compilers().draws
    assert tuple(earlier) == SHIPPED.draws
    assert [(cell.name, cell.built) for cell in draw.cells] == [(name, True) for name in seen]
