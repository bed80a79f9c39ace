"""Building source distributions and the user's project in rows, with the real pip and stand-in compilers."""

import ast
import shutil
import subprocess
import sys

import pytest
from kit.project import docker_on_request
from kit.sources import add_build_tools, add_compilers, add_source, source_files

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="its Python is a shell script"), pytest.mark.network]

NINJA_LOG = """[1/2] nvcc -c kernels.cu
FAILED: kernels.o
kernels.cu(7): error: identifier "THCState" is undefined
kernels.cu(9): error: expected a ";"
ninja: build stopped: subcommand failed.
RuntimeError: Error compiling objects for extension"""


@pytest.fixture(autouse=True)
def _tools(index, channels, build_tools):
    shutil.copytree(build_tools, index.folder, dirs_exist_ok=True)
    add_build_tools(index, with_pip=False)
    add_compilers(channels)


def can_leave_the_network():
    return shutil.which("unshare") and subprocess.call(["unshare", "--user", "--map-root-user", "--net", "true"]) == 0


def built(project):
    return sorted(file.name.partition("-")[2] for file in project.cache.glob("built-wheels/*"))


@docker_on_request
def test_an_sdist_is_built_once_against_the_rows_framework(project, index, backend):
    add_source(index, "fast")
    row = {"torch": "2.5", "nvcc": "12.8", "packages": ["fast"]}
    project.write({**row, "name": "a"}, {**row, "name": "b", "env": {"MAX_JOBS": "3"}})
    first = project.run("shell", "b", "--backend", backend, "--", "python", "-c", "import fast; print(fast.SEEN)")
    seen = ast.literal_eval(first.stdout)
    assert not seen.pop("interfaces") or (backend == "venv" and not can_leave_the_network())
    assert seen == {
        "torch": "2.5",
        "setuptools": "80.0",
        "nvcc": "12.8.93",
        "has_headers": True,
        "TORCH_CUDA_ARCH_LIST": "8.0+PTX",
        "FORCE_CUDA": "1",
        "MAX_JOBS": "3",
    }
    assert "building fast 1.0 from source" in first.stderr
    assert "from source" not in project.run("build", "--backend", backend).stderr
    assert built(project) == ["fast-1.0-py3-none-any.whl"]
    assert "fast-1.0-py3-none-any.whl" in project.run("clean", "--dry-run").stdout
    project.run("clean")
    assert not [*project.cache.glob("built-wheels/*"), *project.cache.glob("wheels/*")]


def test_a_failed_build_is_a_finding_with_the_first_error_and_is_not_repeated(project, index):
    add_source(index, "fast", files={"fails": NINJA_LOG})
    project.write({"name": "a", "torch": "2.5", "packages": ["fast"]})
    for is_repeated in (False, True):
        row = project.rows("run", "--backend", "venv", status=1)["a"]
        (finding,) = row["findings"]
        assert (row["verdict"], finding["code"], finding["package"]) == ("broken", "build-failed", "fast")
        assert finding["message"].endswith('kernels.cu(7): error: identifier "THCState" is undefined')
        assert "logs/a.log" in finding["evidence"][-1]
        assert "ninja: build stopped" in project.log("a")
        assert ("in an earlier run" in project.log("a")) == is_repeated


@pytest.mark.slow
def test_a_compiler_that_runs_out_of_memory_is_the_machines_failure(project, index):
    add_source(index, "fast", files={"fails": "g++: fatal error: Killed signal terminated program cc1plus"})
    project.write({"name": "a", "torch": "2.5", "packages": ["fast"], "expect": "build-failed"})
    assert project.rows("run", "--backend", "venv", status=3)["a"]["verdict"] == "error"
    assert built(project) == []


def test_a_predicted_mismatch_starts_no_build(project, index):
    add_source(index, "fast")
    project.write({"name": "a", "torch": "2.5", "nvcc": "12.4", "gcc": "14", "packages": ["fast"]})
    row = project.rows("run", "--backend", "venv", status=1)["a"]
    assert row["verdict"] == "predicted-broken"
    assert "toolchain-mismatch" in [finding["code"] for finding in row["findings"]]
    assert "gcc" in project.rows("build", "--backend", "venv", status=1)["a"]["failed"]
    assert not list(project.cache.glob("venvs/*"))


@pytest.mark.slow
def test_another_gpu_gets_a_build_of_its_own(project, index, backend):
    add_source(index, "fast")
    project.write({"name": "a", "torch": "2.5", "packages": ["fast"]})
    for gpu, architectures in (("T4", "7.5"), ("H100", "9.0")):
        assert f"for {architectures}" in project.run("build", "--backend", backend, "--gpu", gpu).stderr
    assert len(built(project)) == 2


@pytest.mark.slow
def test_the_projects_own_extension_is_built_in_the_same_way(project):
    (project.folder / "mine").mkdir()
    for name, text in source_files("mine").items():
        (project.folder / "mine" / name).write_text(text)
    project.write({"name": "a", "torch": "2.5"}, project="mine")
    command = "shell", "a", "--backend", "venv", "--", "python", "-c", "import mine; print(mine.SEEN)"
    seen = ast.literal_eval(project.run(*command).stdout)
    assert (seen["nvcc"], seen["TORCH_CUDA_ARCH_LIST"]) == ("12.4.131", "8.0+PTX")
    assert not (seen["interfaces"] and can_leave_the_network())
    assert built(project) == ["mine-1.0-py3-none-any.whl"]
    (project.folder / "mine/fails").write_text(NINJA_LOG)
    assert "the build failed: kernels.cu(7)" in project.run(*command[:5], "true").stderr
