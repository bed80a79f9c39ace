"""`check` on real packages that compile. For each installer, the printed fix is run and the build must succeed."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from kit.dependencies import chosen, gap_codes, pyproject, write

pytestmark = pytest.mark.skipif(
    not (shutil.which("micromamba") and shutil.which("g++")) or shutil.which("nvcc"),
    reason="needs micromamba and g++, on a machine with no nvcc",
)

TORCH, DISO, FLASH = "torch==2.8.0", "diso==0.1.4", "flash-attn==2.8.3"
MISSING, MISMATCH = ["toolchain-missing"], ["toolchain-mismatch"]
UNISOLATED = "--no-build-isolation"
# Like diso, it leaves out its CUDA code unless it sees a GPU. Unlike diso, it builds in seconds.
TWICE = {
    "twice-1.0/PKG-INFO": "Metadata-Version: 2.1\nName: twice\nVersion: 1.0\n",
    "twice-1.0/setup.py": """
        import os, torch
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension

        has_cuda = torch.cuda.is_available() or os.getenv("FORCE_CUDA") == "1"
        extensions = [CUDAExtension("twice", ["kernel.cu"])] if has_cuda else []
        setup(name="twice", version="1.0", ext_modules=extensions, cmdclass={"build_ext": BuildExtension})
    """,
    "twice-1.0/kernel.cu": """
        #include <Python.h>
        __global__ void twice(float *x) { x[threadIdx.x] *= 2; }
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "twice"};
        PyMODINIT_FUNC PyInit_twice() { return PyModule_Create(&module); }
    """,
}
LOADS = "python -c 'import torch, twice; assert twice.__file__.endswith(\".so\")'"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A folder for gpumatrix's cache, and for the compilers that the fixes put in the home folder."""
    yield (folder := tmp_path_factory.mktemp("shared"))
    shutil.rmtree(folder)


@pytest.fixture
def project(workshop, shared):
    workshop.variables["GPUMATRIX_CACHE"] = os.environ.get("GPUMATRIX_CACHE") or str(shared / "cache")
    del workshop.variables["UV_EXCLUDE_NEWER"]  # `check` would take it as a sign that uv is the installer
    return workshop


@pytest.fixture
def with_twice(project):
    """The source distribution ./vendor/twice-1.0.tar.gz."""
    write(project.folder / "vendor", TWICE)
    run(project, "cd vendor && tar czf twice-1.0.tar.gz twice-1.0 && rm -r twice-1.0")
    return project


def run(project, script):
    done = project.shell(script)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


def check(project, options, *requirements):
    if requirements:
        write(project.folder, {"requirements.txt": "\n".join(requirements)})
    done = project.shell(f"gpumatrix check {options} --json")
    assert done.stdout, done.stderr
    [row] = json.loads(done.stdout)["rows"]
    print(*(f"{found['message']}\n{found['fix']}" for found in row["findings"] + row["gaps"]), *row["notes"], sep="\n")
    assert done.returncode == (1 if row["findings"] else 4 if row["gaps"] else 0)
    return row


def codes(row):
    return [finding["code"] for finding in row["findings"]]


def command(row, home):
    """Return the command in a row's fix, with another home folder."""
    text = re.search(r"[Rr]un `([^`]+)`", row["findings"][0]["fix"])[1]
    return text.replace("'~/", f"'{home}/").replace('"$HOME"', str(home))


@pytest.mark.parametrize(
    ("requirements", "options", "expected", "words"),
    [
        ([TORCH, FLASH], UNISOLATED, MISSING, "there is no nvcc"),
        ([TORCH, "deepspeed==0.15.1"], "", MISSING, "there is no nvcc"),
        ([TORCH, DISO], f"--nvcc 13.0 {UNISOLATED}", MISMATCH, "another major"),
        ([TORCH, DISO], "--nvcc 12.8", MISSING, "build isolation"),
        ([TORCH, DISO], f"--nvcc 12.4 --gcc 14.3 {UNISOLATED}", MISMATCH, "gcc 14"),
        ([TORCH, DISO], f"--nvcc 12.4 --gpu 12.0 {UNISOLATED}", MISMATCH, "sm_120"),
        ([TORCH, "flashinfer-python==0.3.1"], "--gpu H100 --nvcc none", MISSING, "flashinfer"),
        (["vllm==0.11.0", "flashinfer-python==0.3.1"], "--read-limit 0", MISSING, "flashinfer"),
        (["pycuda==2026.1"], "--nvcc none", MISSING, "there is no nvcc"),
        ([TORCH, FLASH], f"--nvcc 12.8 --gpu T4 {UNISOLATED}", ["gpu-unsupported"], "sm_80"),
    ],
)
def test_a_fault(project, requirements, options, expected, words):
    row = check(project, options, *requirements)
    assert (codes(row), words in row["findings"][0]["message"]) == (expected, True)


def test_nvcc_13_cannot_compile_for_a_v100(project):
    project.variables["TORCH_CUDA_ARCH_LIST"] = "7.0"
    row = check(project, f"--nvcc 13.0 {UNISOLATED}", "torch==2.11.0", DISO)
    assert (codes(row), "sm_70" in row["findings"][0]["message"]) == (MISMATCH, True)


def test_another_minor_version_is_a_note(project):
    row = check(project, f"--nvcc 12.4 --gpu A100 {UNISOLATED}", TORCH, DISO)
    assert (row["verdict"], any("another minor" in note for note in row["notes"])) == ("predicted-ok", True)


def test_for_a_named_machine_with_no_known_nvcc_the_gap_says_what_is_needed(project):
    row = check(project, f"--gpu A100 {UNISOLATED}", TORCH, FLASH)
    assert (gap_codes(row), "nvcc 12" in row["gaps"][0]["message"]) == (["unknown-toolchain"], True)


def test_this_machines_nvcc_is_the_one_that_cuda_home_names(project, shared):
    run(project, f"micromamba create -qy -p {shared}/13 -c conda-forge cuda-nvcc-impl=13.0")
    project.variables["CUDA_HOME"] = f"{shared}/13"
    assert "toolchain-mismatch" in codes(check(project, UNISOLATED, TORCH, DISO))


def test_a_source_distribution_of_plain_c_does_not_stop_an_old_tensorflow(project):
    row = check(project, "--python 3.8", "tensorflow-cpu==2.4.4", "numpy==1.19.5", "protobuf==3.20.3")
    assert (row["verdict"], chosen(row)["wrapt"]) == ("predicted-ok", "1.12.1")


@pytest.mark.parametrize("tools", ["", "--nvcc none --gcc none"])
def test_a_project_with_nothing_to_compile_needs_no_compiler(project, tools):
    assert check(project, f"--gpu A100 {tools}", TORCH, "torchvision", "transformers")["verdict"] == "predicted-ok"


def environment_with_torch(project):
    """Install torch with uv, which links its files where pip would copy 7 GB. Return how to activate that."""
    run(project, f"uv venv .venv --python {sys.executable} && uv pip install {TORCH} pip")
    return ". .venv/bin/activate"


def test_pips_fix_builds(with_twice, shared):
    row = check(with_twice, "", "--find-links vendor", TORCH, "twice")
    activate = environment_with_torch(with_twice)
    assert "No module named 'torch'" in "".join(
        with_twice.shell(f"{activate} && pip install -r requirements.txt 2>&1").stdout
    )
    again = f"pip install -r requirements.txt && {LOADS} && gpumatrix check {UNISOLATED}"
    run(with_twice, f"{activate} && {command(row, shared)} && {again}")


def test_uvs_fix_builds(with_twice, shared):
    settings = '[tool.uv]\npackage = false\nfind-links = ["vendor"]\n'
    write(with_twice.folder, {"pyproject.toml": pyproject(TORCH, "twice", more=settings).replace(">=3.11", "==3.11.*")})
    assert "No module named 'torch'" in with_twice.shell("uv sync").stderr
    row = check(with_twice, "--fix")
    run(with_twice, f"{command(row, shared)} && uv sync && uv run {LOADS} && gpumatrix check")


def test_poetrys_fix_builds(with_twice, shared, real_installers):
    needs = 'python = "~3.11"\ntorch = "2.8.0"\ntwice = { path = "vendor/twice-1.0.tar.gz" }\n'
    text = f"[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\n{needs}"
    write(with_twice.folder, {"pyproject.toml": text})
    row = check(with_twice, "")
    poetry = f'poetry() {{ {real_installers}/poetry "$@"; }}'
    run(with_twice, f"{environment_with_torch(with_twice)}\n{poetry}\n{command(row, shared)} && poetry run {LOADS}")


def test_condas_fix_builds(with_twice, shared):
    start = "channels: [conda-forge]\ndependencies:\n  - python=3.11\n  - pip\n"
    pip = f"  - pip:\n    - {TORCH}\n    - ./vendor/twice-1.0.tar.gz\n"
    write(with_twice.folder, {"environment.yml": start + pip})
    row = check(with_twice, "--fix")
    edited = (with_twice.folder / "environment.yml").read_text()
    assert "cuda-nvcc=12.8" in edited
    write(with_twice.folder, {"environment.yml": edited.replace(pip, "")})
    run(
        with_twice,
        f"micromamba create -qy -p ./env -f environment.yml && uv pip install --python env/bin/python {TORCH}",
    )
    script = f"{command(row, shared)} && {LOADS}"
    subprocess.run(["micromamba", "run", "-p", "./env", "bash", "-ec", script], cwd=with_twice.folder, check=True)
