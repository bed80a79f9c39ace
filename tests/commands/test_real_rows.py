"""A committed row of real torch and TensorFlow, through real Docker."""

import shutil
from pathlib import Path

import pytest
from kit.project import Project

ROOT = Path(__file__).parents[2]


@pytest.mark.docker
@pytest.mark.frameworks
def test_a_row_that_names_its_cuda_and_cudnn_loads_them_and_passes(tmp_path, base_image):
    project = Project(tmp_path)
    shutil.copy(ROOT / "matrix.yaml", tmp_path)
    shutil.copytree(ROOT / "environments", tmp_path / "environments")
    try:
        rows = project.rows("run", "--backend", "docker", "--only", "both-shared-cudnn", "--only", "both-as-pinned")
    finally:
        project.close()
    row = rows["both-shared-cudnn"]
    assert (rows["both-as-pinned"]["verdict"], row["verdict"]) == ("conflict", "cpu-verified")
    assert (row["installed"]["cuda"][:5], row["installed"]["cudnn"][:4]) == ("12.5.", "9.3.")
    passed = {check["id"] for check in row["checks"] if check["outcome"] == "pass"}
    assert {"libraries.row-versions", "libraries.tensorflow-loader", "to.tensor-is-reassigned"} <= passed
    assert not [check for check in row["checks"] if check["device"] == "cuda:0" and check["outcome"] == "pass"]
