import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumatrix.errors import InputError
from gpumatrix.subjects.matrix.listing import open_matrix, record_beside, record_text
from gpumatrix.subjects.matrix.load import load_matrix
from gpumatrix.subjects.matrix.ranges import parse_range

VERSIONS = ["2.3.1", "2.4.0", "2.4.1", "2.5.0", "2.10.0"]


@pytest.mark.parametrize(
    ("text", "held"),
    [
        (">=2.4", VERSIONS[1:]),
        ("2.4+", VERSIONS[1:]),
        ("> 2.4", VERSIONS[3:]),
        ("<=2.4", VERSIONS[:3]),
        ("2.4..2.5", VERSIONS[1:4]),
        ("2.4 - 2.10", VERSIONS[1:]),
        (">=2.4, !=2.5", ["2.4.0", "2.4.1", "2.10.0"]),
    ],
)
def test_a_limit_counts_whole_minor_releases(text, held):
    assert list(filter(parse_range(text).holds, VERSIONS)) == held


@pytest.mark.parametrize("text", ["2.4", "2.8.0+cu128", "v2.8", "==2.4.0", "2.9.0rc1", "cuda-12.1"])
def test_one_version_is_no_range(text):
    assert parse_range(text) is None


LIMITS = st.builds(
    "{}{}".format, st.sampled_from([">", ">=", "<", "<=", "!="]), st.sampled_from(["2", "2.4", "2.4.1", "2.10"])
)


@given(st.lists(LIMITS, min_size=1, max_size=3).map(", ".join))
def test_a_range_means_the_same_when_written_again(text):
    parsed = parse_range(text)
    assert list(filter(parse_range(str(parsed)).holds, VERSIONS)) == list(filter(parsed.holds, VERSIONS))


@pytest.mark.parametrize(
    ("text", "words"),
    [("grids:\n  - torch: >=2.4\n", "Quote the range"), ('rows:\n  - torch: ">=2.4"\n', "under `grids:`")],
)
def test_a_misplaced_range_is_explained_with_its_line(tmp_path, text, words):
    (tmp_path / "matrix.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"(?s)matrix.yaml:2.*{words}"):
        load_matrix(tmp_path / "matrix.yaml")


def test_a_python_that_is_newer_than_the_record_changes_no_row(tmp_path):
    file = tmp_path / "matrix.yaml"
    file.write_text('grids:\n  - python: ">=3.12"\n    torch: ">=2.4"\n')
    record_beside(file).parent.mkdir()
    recorded = {"torch >=2.4 for Python 3.12": ["2.4.1"], "torch >=2.4 for Python 3.13": []}
    record_beside(file).write_text(record_text(recorded))
    assert [row.python for row in open_matrix(file, offline=True).rows] == ["3.12"]
