import pytest

from gpumatrix.errors import InputError
from gpumatrix.model.change import Change
from gpumatrix.report import cells
from gpumatrix.results.rows import row_of, row_result
from gpumatrix.results.staleness import request_of
from gpumatrix.subjects.matrix.load import load_matrix


@pytest.fixture
def rows(tmp_path):
    def load(content):
        (tmp_path / "matrix.yaml").write_text(content)
        return load_matrix(tmp_path / "matrix.yaml").rows

    return load


def test_the_compilers_are_grid_axes_and_part_of_the_name(rows):
    grid = "grids: [{torch: 2.8.0, nvcc: [12.4, cu128], g++: [13, none], exclude: {nvcc: 12.4, gcc: none}}]"
    assert [row.name for row in rows(grid)] == [
        "py3.11-torch2.8.0-nvcc12.4-gcc13",
        "py3.11-torch2.8.0-nvcc12.8-gcc13",
        "py3.11-torch2.8.0-nvcc12.8",
    ]


def test_a_row_without_compilers_is_locked_and_shown_without_them(rows):
    plain, compiling = rows("rows: [{torch: 2.8.0}, {torch: 2.8.0, gcc: 13}]")
    assert plain.resolver_input == {"python": "3.11", "torch": "2.8.0"}
    assert compiling.resolver_input == {**plain.resolver_input, "gcc": "13"}
    before, after = (row_result(row, None, "untested") for row in (plain, compiling))
    assert "gcc" not in cells.table([before])[0]
    assert [line[-2] for line in cells.table([before, after])] == ["gcc", "-", "13"]
    assert request_of(before) != request_of(after)
    assert row_of(after) == compiling


def test_a_change_sets_and_removes_a_compiler(rows):
    (row,) = rows("rows: [{torch: 2.8.0, nvcc: 13.0, gcc: 15}]")
    changed = Change(versions={"nvcc": "12.8", "gcc": None}).applied_to(row)
    assert (changed.tools, changed.frameworks) == ({"nvcc": "12.8"}, {"torch": "2.8.0"})


@pytest.mark.parametrize(
    ("setting", "problem"),
    [("nvcc: new", "not a nvcc version"), ("gcc: 13rc1", "not a gcc version"), ("gcc: [12, 13]", "takes one value")],
)
def test_a_bad_compiler_version_is_reported_with_its_line(rows, setting, problem):
    with pytest.raises(InputError, match=problem) as raised:
        rows(f"rows:\n  - torch: 2.8.0\n    {setting}\n")
    assert "matrix.yaml:3" in str(raised.value)
