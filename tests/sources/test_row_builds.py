"""Locking rows that have source distributions or compilers, with real uv and rattler."""

import re

import pytest
from kit.sources import CUDA_SETUP, add_build_tools, add_compilers, add_source, source_files
from kit.wheels import make_sdist

from gpumatrix.backends.image.dockerfile import render_dockerfile
from gpumatrix.backends.protocol import Job
from gpumatrix.errors import InputError
from gpumatrix.model.lock import Lock
from gpumatrix.model.result import Gpu
from gpumatrix.model.row import Indexes, Row
from gpumatrix.nvidia.architectures import architectures_for, variables_for_build
from gpumatrix.nvidia.compilers import gcc_releases, nvcc_releases
from gpumatrix.report.commands import install_command
from gpumatrix.report.formats.files import NotInstallable, result_file
from gpumatrix.results.rows import row_result
from gpumatrix.rules.toolchain.fit import mismatches
from gpumatrix.sources.rows.locking import lock_row
from gpumatrix.sources.rows.tools import gcc_for
from gpumatrix.sources.toolchains.facts import gcc_facts
from gpumatrix.subjects.matrix.listing import open_matrix


@pytest.fixture
def lock(project, index, channels, monkeypatch):
    """Returns a function that locks a row, given its keys. The row is then in the function's `row`."""
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    add_build_tools(index)
    add_compilers(channels)

    def locked(top=None, **keys):
        project.write({"torch": "2.5", **keys}, **(top or {}))
        (locked.row,) = open_matrix(project.folder / "matrix.yaml").rows
        return lock_row(locked.row, Indexes())

    return locked


def requires(build):
    return {wheel.name: wheel.version for wheel in build.requires}


def test_a_cuda_sdist_is_locked_with_its_frameworks_nvcc_and_what_its_build_needs(lock, index, tmp_path):
    for name in ("cython", "einops"):
        index.add(name, "1")
    script = f"open({str(tmp_path / 'ran')!r}, 'w')\nimport os\nos.getenv('FAST_FORCE_BUILD')\n{CUDA_SETUP}"
    add_source(index, "fast", requires=["einops"], build_requires=["cython", "torch==3.0"], files={"setup.py": script})
    locked = lock(packages=["fast"])
    (build,) = locked.builds
    assert locked.tools == {"nvcc": "12.4.131", "gcc": "13.4.0"}
    assert requires(build) == {"cython": "1", "pip": "1", "setuptools": "80.0", "wheel": "1"}
    assert (build.has_cuda, build.env) == (True, {"FAST_FORCE_BUILD": "TRUE"})
    assert locked.distributions.keys() & {"einops", "ninja", "cython"} == {"einops", "ninja"}
    assert locked.for_building(build).distributions["torch"] == "2.5"
    assert not (tmp_path / "ran").exists()
    assert Lock.model_validate_json(locked.model_dump_json()) == locked

    other = build.model_copy(update={"requires": build.requires[1:]})
    assert Lock(**{**dict(locked), "builds": (other,)}).digest != locked.digest
    job = Job(lock.row, locked)
    a100, h100 = (job.for_gpus([Gpu(name="", compute_capability=number)]) for number in ("8.0", "9.0"))
    assert len({job.digest, a100.digest, h100.digest}) == 3
    assert job.for_gpus([Gpu(name="", compute_capability="12.0")]).architectures == "9.0+PTX"

    result = row_result(lock.row, locked, "predicted-ok")
    first, *_, last = install_command(result).splitlines()
    assert ("cuda-nvcc-impl=12.4.131" in first, last) == (True, "pip install --no-build-isolation fast==1.0")
    with pytest.raises(NotInstallable, match="must be built from source"):
        result_file(result, "conda")


@pytest.mark.parametrize(("condition", "expected"), [("arch in ('80', '90')", "80;90"), ("True", "86;89;90")])
def test_a_script_that_ignores_an_architecture_gets_the_nearest_that_it_knows(lock, index, condition, expected):
    script = f"""
import os
from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension
flags = []
for arch in os.getenv("FAST_ARCHS", "80;90").split(";"):
    if {condition}:
        flags += ["-gencode", "arch=compute_" + arch + ",code=sm_" + arch]
setup(ext_modules=[CUDAExtension("fast._C", ["kernel.cu"], extra_compile_args={{"nvcc": flags}})])
"""
    add_source(index, "fast", files={"setup.py": script, "kernel.cu": ""})
    (build,) = lock(packages=["fast"]).builds
    assert variables_for_build(lock.row, build.summary(), "8.6;8.9;9.0")["FAST_ARCHS"] == expected


def test_each_sdist_gets_only_the_compilers_that_it_needs(lock, index):
    make_sdist(index.folder, "plain", "1.0", {"setup.py": "", "plain.py": ""})
    plain = lock(packages=["plain"])
    assert ("plain" in plain.distributions, plain.builds, plain.conda) == (True, (), ())
    add_source(index, "native", cuda=False)
    native = lock(packages=["native"])
    assert (native.tools, native.builds[0].has_cuda) == ({"gcc": "13.4.0"}, False)


def test_a_wheel_that_compiles_cuda_when_it_runs_gets_nvcc(lock, index):
    loader = "from torch.utils.cpp_extension import load\nkernels = load(name='kernels', sources=['kernels.cu'])\n"
    index.add("splat", "1", ["torch", "ninja"], {"splat/__init__.py": loader, "splat/kernels.cu": ""})
    locked = lock(packages=["splat"])
    assert (locked.tools["nvcc"], locked.builds) == ("12.4.131", ())


def test_only_a_row_with_triton_and_no_gcc_gets_a_base_image_with_one(lock, index):
    index.add("triton", "3")
    keys = {}, {"packages": ["triton"]}, {"packages": ["triton"], "gcc": "13"}
    locks = [lock(**more).summary() for more in keys]
    bases = [re.search("ARG BASE_IMAGE=(.*)", render_dockerfile(lock.row, locked, ""))[1] for locked in locks]
    assert bases == ["python:3.11-slim", "python:3.11", "python:3.11-slim"]


def test_a_named_nvcc_gets_a_gcc_that_it_accepts(lock):
    assert lock(nvcc="12.1").tools == {"nvcc": "12.1.105", "gcc": "11.4.0"}


@pytest.mark.parametrize("release", nvcc_releases(), ids=lambda release: release.minor)
def test_the_rules_find_no_fault_with_the_default_gcc(release):
    gcc = gcc_facts(next(gcc for gcc in gcc_releases() if gcc.startswith(f"{gcc_for(release.minor)}.")))
    torch = {"cuda": release.minor, "bounds": {}, "minimum": {"gcc": "9"}, "standard": 17, "has_old_pybind11": True}
    torch |= {"other_major": "refuses", "other_minor": "warns", "architectures": []}
    assert mismatches({"nvcc": release.facts, "host": gcc, "cxx": gcc}, torch) == []


@pytest.mark.parametrize(
    ("capabilities", "accepted", "built"),
    [
        ([], "75 80 86", "8.0+PTX"),
        ([], "70 75", "7.5+PTX"),
        (["8.9", "8.6", "7.5"], "75 80 86", "7.5;8.6"),
        (["12.1"], "90 100 120", "12.0"),
        (["9.0"], "75 80 86", "8.6+PTX"),
        (["7.0"], "75 80", "7.0"),
        (["8.9"], "", "8.9"),
    ],
)
def test_a_build_is_for_the_nearest_architecture_that_the_tools_accept(capabilities, accepted, built):
    gpus = [Gpu(name="", compute_capability=capability) for capability in capabilities]
    assert architectures_for(Row("a"), gpus, accepted.split()) == built


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"nvcc": "12.6"}, "no nvcc 12.6.*\nDid you mean 12.4 or 12.8"),
        ({"nvcc": "11.8"}, "no nvcc 11.8.*\n.*base_image"),
        ({"gcc": "9"}, "no gcc 9.*\nDid you mean 11.4"),
        ({"packages": ["fast==2"]}, "no release.*\n.*is 1.0"),
        ({"packages": ["tensorrt"]}, "only downloads"),
    ],
)
def test_what_cannot_be_had_is_reported_with_its_line(lock, index, keys, problem):
    add_source(index, "fast")
    add_source(index, "tensorrt")
    with pytest.raises(InputError, match=rf"matrix.yaml:\d+: .*{problem}"):
        lock(**keys)


def test_a_build_requirement_that_the_index_lacks_is_a_conflict(lock, index):
    add_source(index, "fast", build_requires=["setuptools>=99"])
    assert "build requirements of fast 1.0" in lock(packages=["fast"]).conflict.message


def test_a_project_with_cuda_code_gets_the_compilers_unless_the_row_has_a_base_image(lock, project):
    (project.folder / "mine").mkdir()
    for name, text in source_files("mine").items():
        (project.folder / "mine" / name).write_text(text)
    locked = lock({"project": "mine"})
    assert (locked.tools["nvcc"], "ninja" in locked.distributions) == ("12.4.131", True)
    assert not lock({"project": "mine"}, base_image="nvidia/cuda:12.4.1-devel-ubuntu22.04").conda


def test_a_range_of_compilers_is_listed_from_the_channel(lock, project):
    project.write(grids=[{"torch": "2.5", "nvcc": "12.4..12.9", "gcc": "latest"}])
    rows = open_matrix(project.folder / "matrix.yaml").rows
    assert [row.tools for row in rows] == [{"nvcc": "12.4", "gcc": "14"}, {"nvcc": "12.8", "gcc": "14"}]
