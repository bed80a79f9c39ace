"""A git requirement is read without a checkout."""

import subprocess

import pytest
from kit.dependencies import write

from gpumatrix.sources.pypi.repositories import read_repository


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """Return the address of a repository, and the hash of an earlier commit that has CUDA code."""
    folder = tmp_path_factory.mktemp("origin")

    def git(*words):
        start = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.org"]
        return subprocess.check_output([*start, *words], text=True).strip()

    write(folder, {"setup.py": "setup(name='ops', install_requires=['einops'])", "ops.cu": ""})
    for words in (
        ["init"],
        ["add", "."],
        ["commit", "-m", "Add"],
        ["tag", "v1"],
        ["rm", "ops.cu"],
        ["commit", "-m", "Cut"],
    ):
        git(*words)
    return f"git+{folder.as_uri()}", git("rev-parse", "v1")


@pytest.mark.parametrize(
    ("revision", "sources"), [("", []), ("@v1", ["ops.cu"]), ("@{}", ["ops.cu"]), ("@{:.7}", ["ops.cu"])]
)
def test_a_revision(origin, revision, sources):
    found = read_repository(origin[0] + revision.format(origin[1]))
    assert (found.tree.sources, found.requires) == (sources, ["einops"])


@pytest.mark.parametrize("rest", ["@absent", "@--upload-pack=false", "#subdirectory=absent", "/absent"])
def test_what_cannot_be_fetched_is_unknown(origin, rest):
    assert read_repository(origin[0] + rest).kind == "unknown"
