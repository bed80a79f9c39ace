"""Rows of real frameworks, through real Docker."""

import shutil
import subprocess
from pathlib import Path

import pytest
from kit.project import Project

ROOT = Path(__file__).parents[2]


def through_the_kit(project, built):
    """In a container of the row's image that has no network, and from which pytest is taken out."""
    project.run("kit")
    script = "cat > k.pyz; rm -r /opt/venv/lib/*/site-packages/*pytest* && python k.pyz >&2 && cat result.json"
    command = ["docker", "run", "--rm", "-i", "--network=none", "--shm-size=1g", "--user=0", built["image"], "sh", "-c"]
    with (project.folder / "gpumatrix.pyz").open("rb") as kit:
        (project.folder / "kit.json").write_bytes(subprocess.check_output([*command, script], stdin=kit))
    (row,) = project.rows("merge", "kit.json").values()
    return row


@pytest.mark.docker
@pytest.mark.frameworks
def test_a_row_that_names_its_cuda_and_cudnn_loads_them_and_passes(tmp_path, base_image):
    project = Project(tmp_path, GPUMATRIX_BASE_IMAGE=base_image)
    shutil.copy(ROOT / "matrix.yaml", tmp_path)
    shutil.copytree(ROOT / "environments", tmp_path / "environments")
    try:
        rows = project.rows("run", "--backend", "docker", "--only", "both-shared-cudnn", "--only", "both-as-pinned")
        by_the_kit = through_the_kit(project, project.rows("build", "--only", "both-shared-cudnn")["both-shared-cudnn"])
    finally:
        project.close()
    row = rows["both-shared-cudnn"]
    assert (rows["both-as-pinned"]["verdict"], row["verdict"]) == ("conflict", "cpu-verified")
    assert (row["installed"]["cuda"][:5], row["installed"]["cudnn"][:4]) == ("12.5.", "9.3.")
    passed = {check["id"] for check in row["checks"] if check["outcome"] == "pass"}
    assert {"libraries.row-versions", "libraries.tensorflow-loader", "to.tensor-is-reassigned"} <= passed
    assert not [check for check in row["checks"] if check["device"] == "cuda:0" and check["outcome"] == "pass"]
    # The kit is not told which CUDA to expect.
    outcomes = [
        {(check["id"], check["device"], check["outcome"]) for check in result["checks"]} for result in (row, by_the_kit)
    ]
    assert {check_id for check_id, _, _ in outcomes[0] ^ outcomes[1]} == {"libraries.row-versions"}
    assert (by_the_kit["verdict"], by_the_kit["installed"]) == ("cpu-verified", row["installed"])


@pytest.mark.docker
@pytest.mark.frameworks
@pytest.mark.long
def test_jax_beside_torch_is_verified_and_a_stray_plugin_is_found(tmp_path, base_image):
    project = Project(tmp_path)
    both = {"torch": "2.8.0", "jax": "0.6.2"}
    stray = {"overrides": ["jax-cuda12-plugin[with-cuda]==0.6.1"], "expect": "version-mismatch"}
    project.write({"name": "both", **both}, {"name": "stray", **both, **stray})
    try:
        project.run("lock", "--as-of", "2026-12-26")
        rows = project.rows("run", "--backend", "docker")
    finally:
        project.close()
    passed = {check["id"] for check in rows["both"]["checks"] if check["outcome"] == "pass"}
    assert (rows["both"]["verdict"], list(rows["both"]["builds"])) == ("cpu-verified", ["torch", "jax"])
    assert {"libraries.jax-loader", "parallel.jax-sharding", "coexistence.jax-torch-dlpack"} <= passed
    assert [finding["code"] for finding in rows["stray"]["findings"]] == ["version-mismatch"]


# Each package's compiled module, and one of the CUDA functions in it.
FIVE_EXTENSIONS = {
    "chamferdist._C": "knn_points_idx",
    "diso._C": "CUMCFloat",
    "spatial_correlation_sampler_backend": "forward",
    "torch_discounted_cumsum_cuda": "discounted_cumsum_left_cuda",
    "torchsort.isotonic_cuda": "isotonic_l2",
}
LOAD_THEM = f"""
import importlib, torch
for name, function in {FIVE_EXTENSIONS}.items():
    module = importlib.import_module(name)
    assert hasattr(module, function) and b".nv_fatbin" in open(module.__file__, "rb").read(), name
"""


@pytest.mark.docker
@pytest.mark.frameworks
@pytest.mark.long
@pytest.mark.timeout(3600)
def test_five_source_packages_build_once_and_load(tmp_path, base_image):
    project = Project(shutil.copytree(ROOT / "examples/source-builds", tmp_path / "example"))
    try:
        first = project.run("run", "--backend", "docker")
        project.run("shell", "five-extensions", "--backend", "docker", "--", "python", "-c", LOAD_THEM)
        second = project.run("run", "--backend", "docker", "--force")
    finally:
        project.close()
    assert project.verdicts() == {"five-extensions": "cpu-verified"}
    assert [done.stderr.count("from source") for done in (first, second)] == [5, 0]
