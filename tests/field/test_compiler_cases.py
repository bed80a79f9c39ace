"""`doctor` on real packages that compile, with real compilers. Each printed fix is run, and the build must succeed."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest

pytestmark = pytest.mark.skipif(
    not (shutil.which("micromamba") and shutil.which("g++")) or shutil.which("nvcc"),
    reason="needs micromamba and g++, on a machine with no nvcc",
)

DOCTOR = "gpumatrix doctor --python venv --no-search"
TORCH = ["torch==2.8.0", "numpy"]
NINJA_LOG = ".tmp*/sdists-*/*/flash-attn/*/*/src/build/temp.*/.ninja_log"  # it lists each finished file
SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="twice",
    ext_modules=[CUDAExtension("twice", ["kernel.cu", "module.cpp"])],
    cmdclass={"build_ext": BuildExtension},
)
"""
KERNEL = """
#include <c10/cuda/CUDAStream.h>
#include <cublas_v2.h>
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
void launch(float *x) { twice<<<1, 32, 0, c10::cuda::getCurrentCUDAStream()>>>(x); }
"""
MODULE = """
#include <Python.h>
#include <cuda_runtime.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "twice"};
PyMODINIT_FUNC PyInit_twice() { return PyModule_Create(&module); }
"""


@pytest.fixture(scope="module")
def conda_prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")

    def create(spec):
        if not (prefix := folder / spec.replace("=", "-")).exists():
            subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", spec], check=True)
        return prefix

    yield create
    shutil.rmtree(folder)


@pytest.fixture
def project(workshop):
    """A small extension in ./twice, which builds in seconds."""
    (workshop.folder / "twice").mkdir()
    for name, text in {"setup.py": SETUP, "kernel.cu": KERNEL, "module.cpp": MODULE}.items():
        (workshop.folder / "twice" / name).write_text(text)
    return workshop


def diagnose(workshop, options=""):
    done = workshop.shell(f"{DOCTOR} {options} --json")
    assert done.stdout, done.stderr
    [row] = json.loads(done.stdout)["rows"]
    print(*(f"{finding['message']}\n{finding['fix']}" for finding in row["findings"]), *row["notes"], sep="\n")
    assert done.returncode == bool(row["findings"])
    return row


def codes(row):
    return [finding["code"] for finding in row["findings"]]


def fix(workshop, row, then):
    """Run the first finding's fix, and then more commands in the same shell."""
    done = workshop.shell(f"{{ {row['findings'][0]['fix']}\n}} || exit\n{then}")
    assert done.returncode == 0, (done.stdout + done.stderr)[-5000:]


def test_flash_attn_with_no_nvcc(workshop):
    workshop.install(TORCH)
    plain = diagnose(workshop)
    assert (codes(plain), any("there is no nvcc" in note for note in plain["notes"])) == ([], True)
    row = diagnose(workshop, "--build flash-attn==2.8.3 --gpu A100")
    assert codes(row) == ["toolchain-missing"]

    # The whole build takes hours, so stop it after its first CUDA file. uv builds in a temporary folder.
    (scratch := workshop.folder / "build").mkdir()
    variables = workshop.variables | {"FLASH_ATTENTION_FORCE_BUILD": "TRUE", "TMPDIR": str(scratch)}
    command = ["bash", "-c", row["findings"][0]["fix"]]
    with subprocess.Popen(command, env=variables, cwd=workshop.folder, start_new_session=True) as build:
        while not (compiled := any("_sm80.o\t" in log.read_text() for log in scratch.glob(NINJA_LOG))):
            if build.poll() is not None:
                break
            time.sleep(2)
        else:
            os.killpg(build.pid, signal.SIGINT)  # ninja passes this signal on to its compilers
    assert compiled


def test_diso_with_an_nvcc_of_another_major_version(workshop, conda_prefix):
    workshop.install(TORCH)
    workshop.variables["CUDA_HOME"] = str(conda_prefix("cuda-nvcc-impl=13.0"))
    row = diagnose(workshop, "--build diso==0.1.4")
    assert codes(row) == ["toolchain-missing", "toolchain-mismatch"]  # with no GPU, it also needs two variables
    assert "refuses nvcc 13.0" in row["findings"][1]["message"]
    fix(workshop, row, f"venv/bin/python -c 'import diso'\n{DOCTOR} --gpu H100")


def test_another_minor_version_is_a_note(project, conda_prefix):
    project.install(TORCH)
    prefix = conda_prefix("cuda-nvcc-impl=12.4")
    project.variables["CUDA_HOME"] = str(prefix)
    lacking = diagnose(project, "--build ./twice --gpu A100")
    assert "would not find cuda_runtime.h" in lacking["findings"][0]["message"]
    assert any("nvcc 12.4 is another minor version" in note for note in lacking["notes"])
    assert "micromamba" not in lacking["findings"][0]["fix"]
    fix(project, lacking, f"venv/bin/python -c 'import torch, twice'\n{DOCTOR} --build diso==0.1.4 --gpu A100")


@pytest.mark.parametrize(
    ("nvcc", "gcc", "gpu", "said"),
    [
        ("12.4", "14.3", "A100", "accepts gcc up to 13, not gcc 14.3"),
        ("12.4", None, "RTX5090", "cannot compile for sm_120"),
        ("13.0", None, "V100", "cannot compile for sm_70"),
    ],
)
def test_tools_that_do_not_fit(project, conda_prefix, nvcc, gcc, gpu, said):
    project.install(TORCH)
    project.variables["CUDA_HOME"] = str(conda_prefix(f"cuda-nvcc-impl={nvcc}"))
    if gcc:
        folder = conda_prefix(f"gxx={gcc}") / "bin"
        project.variables |= {"CC": str(folder / "gcc"), "CXX": str(folder / "g++")}
    row = diagnose(project, f"--build ./twice --gpu {gpu}")
    assert (codes(row)[-1], said in row["findings"][-1]["message"]) == ("toolchain-mismatch", True)
    fix(project, row, f"{DOCTOR} --gpu {gpu}")


def test_a_machine_with_no_compiler_at_all(project):
    project.install(TORCH)
    (tools := project.folder / "tools").mkdir()
    for name in ("bash", "sh", "which", "uv", "gpumatrix", "micromamba"):
        (tools / name).symlink_to(shutil.which(name, path=project.variables["PATH"]))
    project.variables["PATH"] = str(tools)
    row = diagnose(project, "--build ./twice --gpu T4")
    assert "there is no nvcc; and there is no C++ compiler" in row["findings"][0]["message"]
    fix(project, row, "venv/bin/python -c 'import torch, twice'")


def test_cuda_13_comes_from_wheels_and_an_extension_for_another_gpu_is_built_again(project):
    project.install(["torch==2.11.0", "numpy"])
    row = diagnose(project, "--build ./twice --gpu H100")
    assert "micromamba" not in row["findings"][0]["fix"]
    fix(project, row, f"{DOCTOR} --gpu H100")

    other = diagnose(project, "--gpu A100")  # in a new shell, which has lost the variables
    assert codes(other) == ["gpu-unsupported"]
    fix(project, other, f"{DOCTOR} --gpu A100")


def test_a_conda_environment_keeps_its_toolkit(project):
    made = project.shell(
        f"micromamba create -qy -p ./venv -c conda-forge python=3.11\nuv pip install --python venv {' '.join(TORCH)}"
    )
    assert made.returncode == 0, made.stderr
    row = diagnose(project, "--build ./twice --gpu T4")
    assert row["findings"][0]["fix"].startswith("micromamba install")
    fix(project, row, "venv/bin/python -c 'import torch, twice'")
    assert codes(diagnose(project, "--build ./twice --gpu T4")) == []  # in a new shell


def test_deepspeed_with_no_toolkit(workshop):
    workshop.install([*TORCH, "setuptools", "deepspeed==0.15.1"])
    row = diagnose(workshop)
    assert codes(row) == ["toolchain-missing"]
    # The check that DeepSpeed makes on a GPU, before it builds anything.
    own_check = "from deepspeed.ops.op_builder.builder import assert_no_cuda_mismatch as check; check()"
    assert "CUDA_HOME does not exist" in workshop.shell(f"venv/bin/python -c '{own_check}'").stderr
    fix(workshop, row, f"venv/bin/python -c '{own_check}'\n{DOCTOR}")


def test_flashinfer_with_no_nvcc(workshop):
    workshop.install([*TORCH, "flashinfer-python==0.5.3"])
    row = diagnose(workshop, "--gpu H100")
    assert codes(row) == ["toolchain-missing"]
    workshop.variables |= {"FLASHINFER_CUDA_ARCH_LIST": "9.0a", "FLASHINFER_WORKSPACE_BASE": str(workshop.folder)}
    build = "from flashinfer.jit.quantization import gen_quantization_module as module; module().build(False)"
    assert "nvcc" in workshop.shell(f"venv/bin/python -c '{build}'").stderr
    fix(workshop, row, f". venv/bin/activate\npython -c '{build}'\n{DOCTOR} --gpu H100")
