"""The real commands on real wheels for Windows, under Wine. Those that are not slow are the short form."""

import json
import re
import shlex
import shutil
import subprocess
import zipfile

import pytest
from emulated.conftest import HOME, REPOSITORY
from kit.dlls import dll
from kit.project import Project
from kit.wheels import make_wheel
from uv import find_uv_bin

from gpumatrix.system.uv import uv_environment

MACHINE = "--gpu", "RTX 5090", "--driver", "576.02"
OLDER_MACHINE = "--gpu", "RTX 3060", "--driver", "536.23"
NUMPY = "numpy<2.2"  # later ones call a function that Wine's C library lacks


@pytest.fixture(scope="module")
def torch(wine):
    return wine.environment("torch", "3.11", "torch==2.7.1", NUMPY)


@pytest.fixture
def folder(wine, request):
    (made := wine.home / re.sub(r"\W", "-", request.node.name)[:30]).mkdir(exist_ok=True)
    yield made
    shutil.rmtree(made)


@pytest.fixture
def linux(tmp_path):
    return Project(tmp_path / "project")


def codes(row):
    return [finding["code"] for finding in row["findings"]]


def outcomes(row):
    return {check["id"]: check["outcome"] for check in row["checks"] if check["device"] in (None, "cpu")}


def predicted(linux, *options, status=1):
    (row,) = linux.rows(
        "predict", "--platform", "windows-x86_64", "--read-limit", "0", *options, status=status
    ).values()
    return row


def agree(real, on_paper):
    said = [[(one["code"], one["message"]) for one in row["findings"]] for row in (real, on_paper)]
    return said[0] == said[1] and real["platform"] == on_paper["platform"] == "windows-x86_64"


def planted(environment, folder, name, files, requires=("nvidia-cuda-runtime-cu12",)):
    with zipfile.ZipFile(make_wheel(folder, name, "1.0", requires, files)) as wheel:
        wheel.extractall(environment / "Lib/site-packages")


def test_recommend_answers_for_this_platform(wine):
    row = wine.row("recommend", *MACHINE, "--offline")
    assert (row["platform"], row["torch_build"]) == ("windows-x86_64", "cu128")
    assert "WSL2" in wine.gpumatrix("recommend", *MACHINE, "--tensorflow", "2.22", status=1)


def test_check_gives_the_edit_that_takes_pytorchs_build(wine, folder):
    (folder / "requirements.txt").write_text("torch==2.8.0\r\nuvloop; sys_platform != 'win32'\r\n", encoding="utf-16")
    said = wine.gpumatrix("check", folder, *MACHINE, "--fix", "--read-limit", "0", status=1)
    assert "cpu-only-build" in said and "Zoë Ng" in said
    after = wine.row("check", *MACHINE, "--read-limit", "0", cwd=folder, status=4)
    assert (after["torch_build"], after["findings"]) == ("cu128", [])


def test_the_default_torch_is_named_as_a_cpu_build_with_the_one_for_this_gpu(wine, torch, linux):
    row = wine.row("doctor", "--python", torch, *MACHINE, status=1)
    assert codes(row) == ["cpu-only-build"] and agree(row, predicted(linux, "--torch", "2.7.1", *MACHINE))
    assert "--torch-backend cu128 torch==2.7.1+cu128" in (fix := row["findings"][0]["fix"]) and HOME in fix


def test_a_dll_that_a_dependency_lacks_is_named(wine, folder):
    environment = wine.environment(f"{folder.name}/env", "3.11")
    middle = dll({"libomp140.x86_64.dll": ["f"]}, {"g": 0})
    packages = {
        "deep": {"deep/_C.pyd": dll({"middle.dll": ["g"]}), "deep/middle.dll": middle},
        "runtime": {"runtime/_C.pyd": dll({"msvcp140_9.dll": ["f"]})},
    }
    for name, files in packages.items():
        planted(environment, folder, name, {**files, f"{name}/__init__.py": "from . import _C"})
    planted(environment, folder, "sound", {"sound/__init__.py": "", "sound/x.dll": dll({"nvcuda.dll": ["cuInit"]})})
    row = wine.row("doctor", "--python", environment, "--no-search", status=1)
    deep, runtime = row["findings"]
    assert "libomp140.x86_64.dll: not found, and middle.dll needs it" in deep["evidence"][0]
    assert "msvcp140_9.dll" in runtime["message"] and runtime["fix"].startswith("winget install")


def test_windows_own_driver_library_is_asked(wine, folder):
    environment = wine.environment(f"{folder.name}/env", "3.11")
    planted(environment, folder, "sound", {"sound/__init__.py": ""})
    library = wine.drive / "windows/system32/nvcuda.dll"
    library.write_bytes(dll({}, {"cuInit": 999}))
    try:
        (finding,) = wine.row("doctor", "--python", environment, status=3)["findings"]
    finally:
        library.unlink()
    assert finding["code"] == "driver-unusable" and "cuInit returned 999" in finding["message"]
    assert "Device Manager" in finding["fix"]


@pytest.mark.slow
def test_pip_installs_it_there(wine, folder):
    build = [find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", folder, REPOSITORY]
    subprocess.run(build, env=uv_environment(), check=True)
    wine.run(wine.python("3.11"), "-m", "venv", folder / "env")
    wine.run(folder / "env/Scripts/python.exe", "-m", "pip", "install", "--quiet", next(folder.glob("*.whl")))
    assert wine.run(folder / "env/Scripts/gpumatrix.exe", "--version").startswith("gpumatrix ")


@pytest.mark.slow
def test_the_whole_suite_runs_with_spawned_workers(wine, torch):
    row = wine.row("doctor", "--python", torch, "--full")
    ran = outcomes(row)
    assert row["verdict"] == "cpu-verified"
    assert (ran["workers.dataloader-spawn"], ran["workers.dataloader-fork"]) == ("pass", "skip")


@pytest.mark.slow
def test_the_kit_runs_there_and_its_file_names_nobody(wine, torch, folder, linux):
    wine.gpumatrix("kit", cwd=folder)
    wine.run(torch / "Scripts/python.exe", "gpumatrix.pyz", cwd=folder)
    text = json.dumps(json.loads((folder / "result.json").read_bytes()), ensure_ascii=False)
    assert not re.search("Zo|Ng|東", text)
    (row,) = linux.rows("merge", folder / "result.json").values()
    assert (row["name"], row["verdict"]) == ("py3.11-torch2.7.1-windows", "cpu-verified")
    assert "under Wine" in row["where"]


@pytest.mark.slow
def test_two_openmp_runtimes_are_named(wine, torch, folder):
    runtime = (torch / "Lib/site-packages/torch/lib/libiomp5md.dll").read_bytes()
    code = "import ctypes, torch; torch.set_num_threads(2); torch.ones(99, 99) @ torch.ones(99, 99)\n"
    code += "ctypes.CDLL(__path__[0] + '/libiomp5md.dll').omp_get_max_threads()"
    planted(torch, folder, "twice", {"twice/__init__.py": code, "twice/libiomp5md.dll": runtime}, ["torch"])
    try:
        (finding,) = wine.row("doctor", "--python", torch, "--no-search", status=1)["findings"]
    finally:
        for made in torch.glob("Lib/site-packages/twice*"):
            shutil.rmtree(made)
    assert finding["message"].startswith("Two OpenMP runtimes") and "of twice 1.0" in " ".join(finding["evidence"])


@pytest.mark.slow
def test_a_later_tensorflow_is_sent_to_wsl2(wine, folder, linux):
    environment = wine.environment(f"{folder.name}/env", "3.11", "tensorflow==2.18.1")
    row = wine.row("doctor", "--python", environment, *OLDER_MACHINE, status=1)
    assert codes(row) == ["cpu-only-build"] and agree(row, predicted(linux, "--tf", "2.18.1", *OLDER_MACHINE))
    assert re.match(r"wsl --install .*2\.10\.1 on Python 3\.10, CUDA 11\.2 and cuDNN 8\.1", row["findings"][0]["fix"])


@pytest.mark.slow
def test_tensorflow_2_10_lacks_its_dlls_until_its_fix_is_followed(wine, folder, linux):
    environment = wine.environment(f"{folder.name}/env", "3.10", "tensorflow==2.10.1", "numpy<2")
    doctor = "doctor", "--python", environment, *OLDER_MACHINE
    row = wine.row(*doctor, status=1)
    linux.write({"python": "3.10", "tensorflow": "2.10.1", "packages": ["numpy<2"]})
    assert "cudart64_110.dll" in row["findings"][0]["message"] and agree(row, predicted(linux, *OLDER_MACHINE))

    install, path = re.fullmatch(
        r"& (.+); \$env:PATH = '(.+);' \+ \$env:PATH  # .+", row["findings"][0]["fix"]
    ).groups()
    wine.run(*shlex.split(install))
    fixed = wine.row(*doctor, WINEPATH=path)
    assert (outcomes(fixed)["libraries.tensorflow-loader"], fixed["installed"]["cudnn"][:3]) == ("pass", "8.9")

    # As cuDNN 8.3 to 8.9.3 are, of which there is no wheel for Windows.
    next(environment.rglob("cudnn_cnn_infer64_8.dll")).write_bytes(dll({"zlibwapi.dll": ["inflate"]}))
    (finding,) = wine.row(*doctor, WINEPATH=path, status=1)["findings"]
    assert "zlibwapi.dll" in finding["message"] and "nvidia-cudnn-cu11>=8.9.4" in finding["fix"]


@pytest.mark.slow
def test_a_row_runs_in_a_venv_and_one_for_linux_is_left(wine, folder):
    own = {"platform": "windows", "packages": [NUMPY], "env": {"KMP_AFFINITY": "disabled"}}
    faults = ["cpu-only-build", "check-failed"]  # torch 2.8.0's gloo starts on no Windows: pytorch/pytorch#150381
    rows = [{"name": "here", "torch": "2.8.0", "expect": faults, **own}, {"name": "there", "torch": "2.8.0"}]
    script = "rem a comment\nset WORD=1\npython try.py\nexit /b 7"
    (folder / "matrix.yaml").write_text(json.dumps({"project": {"command": script}, "rows": rows}))
    (folder / "requirements.txt").write_text("torch")
    (folder / "try.py").write_text("import os, torch; assert os.environ['WORD'] == '1'")
    python = {"WINEPATH": wine.path(wine.python("3.11").parent), "cwd": folder}
    here, there = json.loads(wine.gpumatrix("run", "--json", status=3, **python))["rows"]
    assert (codes(here), here["backend"], here["project"]["outcome"]) == (faults, "venv", "fail")
    assert "exited with status 7" in here["project"]["detail"]
    assert outcomes(here)["parallel.ddp-gloo"] == "fail"
    assert outcomes(here)["detection.torch-kernel"] == "pass"
    assert (there["verdict"], "another runner" in there["not_examined"][0]) == ("untested", True)
    code = "print(__import__('torch')and(1<2))"  # to cmd, a redirection
    assert wine.gpumatrix("shell", "here", "--", "python", "-c", code, **python) == "True\n"
    assert wine.gpumatrix("clean").startswith("Removing")
    assert "Zo" not in json.dumps(here)
