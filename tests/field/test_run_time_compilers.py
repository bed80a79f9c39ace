"""Real packages that compile at run time, or only seem to, and real compilers."""

import json
import os
import shutil
import subprocess

import pytest
from kit.real_wheels import install

from gpumatrix.conformance.catalogue import SUITE_FOLDER
from gpumatrix.conformance.probe.toolchain import find_compilations
from gpumatrix.conformance.probe.wheels import Installed
from gpumatrix.conformance.toolchain.limits import read_nvcc
from gpumatrix.conformance.toolchain.toolkits import describe_nvcc

PACKAGES = {
    "deepspeed==0.15.1": "if-gpu torch",
    "flashinfer-python==0.5.3": "if-gpu cuda-home",
    "gsplat==1.5.3": "if-gpu torch",
    "nerfacc==0.5.3": "if-gpu torch",
    "exllamav2==0.3.2": "if-gpu torch",
    "cupy-cuda12x==13.6.0": "if-gpu cupy",
    "liger-kernel==0.8.7": "if-gpu triton",
    "triton==3.4.0": "optional triton",  # because another package requires it
    "optimum-quanto==0.2.7": "optional torch",
    "peft==0.14.0": "optional torch",
    "transformers==4.46.3": None,
    "timm==1.0.19": None,
}


def test_real_packages_are_told_apart(tmp_path):
    install(tmp_path, *PACKAGES)
    found = find_compilations(Installed([str(tmp_path)]))
    summaries = {name: f"{compilation['need']} {compilation['builder']}" for name, compilation in found.items()}
    assert {pin: summaries.get(pin.partition("==")[0]) for pin in PACKAGES} == PACKAGES
    assert found["flashinfer-python"]["prebuilt"] == ["flashinfer-jit-cache"]


@pytest.fixture(scope="module")
def conda_nvcc(tmp_path_factory):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    prefix = tmp_path_factory.mktemp("nvcc") / "env"
    subprocess.run(["micromamba", "create", "-qyp", prefix, "-c", "conda-forge", "cuda-nvcc-impl=12.8"], check=True)
    yield prefix
    shutil.rmtree(prefix)


def test_running_nvcc_and_reading_it_give_the_same_limits(conda_nvcc):
    asked = describe_nvcc(f"{conda_nvcc}/bin/nvcc", os.environ)
    read = read_nvcc((conda_nvcc / "bin/nvcc").read_bytes())
    assert ({key: asked[key] for key in read}, [*read]) == (read, ["version", "architectures", "standards"])
    assert (asked["hosts"]["gcc"]["below"], "120a" in asked["architectures"]) == ("15", True)


def test_the_suite_builds_and_loads_its_extension(conda_nvcc, workshop):
    workshop.install(["torch==2.8.0", "setuptools", "ninja", "pytest"])
    workshop.variables["CUDA_HOME"] = str(conda_nvcc)
    workshop.shell(f"venv/bin/python {SUITE_FOLDER} --only extensions.torch-build --out result.json")
    [check] = json.loads((workshop.folder / "result.json").read_text())["checks"]
    assert (check["outcome"], check["detail"]) == ("pass", "")
