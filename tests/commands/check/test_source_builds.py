"""`check` on packages that compile, when they are installed or when they run."""

import pytest
from kit.dependencies import faults, gap_codes, pyproject, write
from kit.field import NUMPY_2
from kit.index import Index
from kit.wheels import make_sdist, make_wheel, metadata_of

pytestmark = [pytest.mark.miniature, pytest.mark.slow]

A100 = ("--gpu", "A100")
FITTING = (*A100, "--nvcc", "12.8", "--gcc", "13")
UNISOLATED = "--no-build-isolation"
BOTH = "torch==2.8.0\nops==1.0\n"
SCRIPT = """
import os, torch
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, CppExtension, CUDAExtension
has_cuda = torch.cuda.is_available() and CUDA_HOME or os.getenv("FORCE_CUDA") == "1"
setup(name="ops", ext_modules=[(CUDAExtension if has_cuda else CppExtension)("ops", ["ops.cpp"])])
"""
SOURCE = {"setup.py": SCRIPT, "ops.cu": ""}
BUILDER = """
supported_arches = ['7.0', '8.0', '8.6', '12.0']
raise RuntimeError(CUDA_MISMATCH_MESSAGE)
warnings.warn(CUDA_MISMATCH_WARN)
"""


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    index = Index(tmp_path_factory.mktemp("sources"))
    for version in ("2.8.0", "2.9.0"):
        files = {
            "torch/version.py": "cuda = '12.8'\n",
            "torch/include/ATen/cuda/CUDAConfig.h": "arch=compute_70,code=sm_70;arch=compute_80,code=sm_80",
            "torch/lib/libtorch_cuda.so": "",
            "torch/lib/libtorch_python.so": NUMPY_2,
            "torch/utils/cpp_extension.py": BUILDER,
            "torch/include/ATen/ATen.h": "#if __cplusplus < 201703L\n#error C++17 is required\n#endif",
        }
        index.add("torch", version, files=files)
    index.add("wheel", "0.45")
    index.add("ninja", "1.11")
    index.add("setuptools", "80.0")
    make_sdist(index.folder, "ops", "1.0", SOURCE)
    declaring = {**SOURCE, "pyproject.toml": "build-system.requires = ['torch']"}
    make_sdist(index.folder, "declaring", "1.0", {**declaring, "PKG-INFO": metadata_of("declaring", "1.0", ["torch"])})
    plain = "arguments = dict(name='plain')\nsetup(ext_modules=[Extension('a', ['a.c'])], **arguments)"
    make_sdist(index.folder, "plain", "1.0", {"setup.py": plain, "a.c": ""})
    kernels = {"jit/__init__.py": "from torch.utils.cpp_extension import load\nload('k', ['k.cu'])", "jit/k.cu": ""}
    index.add("jit", "1.0", ["torch"], kernels)
    yield index
    index.close()


@pytest.fixture
def project(checkout, index):
    checkout.env |= {"UV_DEFAULT_INDEX": index.url, "TORCH_CUDA_ARCH_LIST": None, "FORCE_CUDA": None}
    checkout.put({"requirements.txt": BOTH})
    return checkout


def only_fix(row):
    [finding] = row["findings"]
    return finding["fix"]


@pytest.mark.parametrize(
    ("nvcc", "gcc", "code"),
    [
        ("none", "13", "toolchain-missing"),
        ("13.0", "13", "toolchain-mismatch"),
        pytest.param("12.4", "14", "toolchain-mismatch", marks=pytest.mark.long),
        pytest.param("12.8", "none", "toolchain-missing", marks=pytest.mark.long),
    ],
)
def test_a_source_distribution_is_judged_against_the_named_compilers(project, nvcc, gcc, code):
    row = project.row(*A100, "--nvcc", nvcc, "--gcc", gcc, UNISOLATED, status=1)
    assert (faults(row), "conda-forge" in only_fix(row)) == ([(code, "requirements.txt:2")], True)


def test_a_build_whose_tools_fit_passes_and_is_said_not_to_have_been_run(project):
    project.put({"gpumatrix.toml": "nvcc = '12.4'\ngcc = 13\nno-build-isolation = true"})
    row = project.row(*A100)
    assert (row["verdict"], len(row["unjudged"])) == ("predicted-ok", 1)
    assert any("another minor version" in note for note in row["notes"])


def test_for_another_platform_the_compilers_are_unknown_and_the_gap_says_what_is_needed(project):
    row = project.row(*A100, "--platform", "aarch64", UNISOLATED, status=4)
    assert (gap_codes(row), row["gaps"][0]["line"]) == (["unknown-toolchain"], 2)
    assert "nvcc 12" in row["gaps"][0]["message"]


def test_pip_gets_the_commands_that_turn_off_isolation(project):
    row = project.row(*FITTING, status=1)
    assert (faults(row), row["patch"]) == ([("toolchain-missing", "requirements.txt:2")], None)
    assert "pip install torch==2.8.0 " in only_fix(row)
    assert "pip install --no-build-isolation ops==1.0" in only_fix(row)


@pytest.mark.parametrize(("torch", "codes"), [("2.8.0", ["toolchain-mismatch"]), ("2.9.0", [])])
@pytest.mark.long
def test_an_isolated_build_gets_the_newest_torch(project, torch, codes):
    project.put({"requirements.txt": f"torch=={torch}\ndeclaring"})
    assert [code for code, _ in faults(project.row(*FITTING, status=len(codes)))] == codes


def test_uv_gets_an_edit(project):
    (project.folder / "requirements.txt").unlink()
    project.put({"pyproject.toml": pyproject("torch==2.8.0", "ops==1.0", more="[tool.uv]\npackage = false\n")})
    project.check_and_fix(*FITTING)
    assert 'no-build-isolation-package = ["ops"]' in project.text("pyproject.toml")


@pytest.mark.long
def test_pixi_gets_an_edit(project):
    workspace = """
        [workspace]
        channels = ["conda-forge"]
        platforms = ["linux-64"]
        [dependencies]
        python = "3.11.*"
        [pypi-dependencies]
        torch = "==2.8.0"
        ops = "==1.0"
    """
    project.put({"pixi.toml": workspace})
    project.check_and_fix("pixi.toml", *FITTING)
    assert '[pypi-options]\nno-build-isolation = ["ops"]' in project.text("pixi.toml")


@pytest.mark.long
def test_uvs_other_setting_is_recognised(project):
    setting = "[tool.uv.extra-build-dependencies]\nops = [{ requirement = 'torch', match-runtime = true }]\n"
    project.put({"pyproject.toml": pyproject("torch==2.8.0", "ops==1.0", more=setting)})
    assert project.row("pyproject.toml", *FITTING)["findings"] == []


def test_a_local_project_and_a_git_requirement_are_read_like_an_sdist(project, tmp_path):
    write(origin := tmp_path / "origin", {f"cuda/{name}": text for name, text in SOURCE.items()})
    git = ("git", "-C", origin, "-c", "user.name=a", "-c", "user.email=a@example.org")
    for words in (
        ["init"],
        ["add", "."],
        ["commit", "-m", "Add"],
        ["tag", "v1"],
        ["rm", "-r", "cuda"],
        ["commit", "-m", "Cut"],
    ):
        project.tool(*git, *words)
    project.put({f"own/{name}": text.replace('name="ops"', 'name="own"') for name, text in SOURCE.items()})
    project.put({"requirements.txt": f"torch==2.8.0\n./own\nops @ git+{origin.as_uri()}@v1#subdirectory=cuda"})
    row = project.row(*A100, "--nvcc", "13.0", "--gcc", "13", UNISOLATED, status=1)
    assert sorted(faults(row)) == [("toolchain-mismatch", f"requirements.txt:{line}") for line in (2, 3)]
    assert row["gaps"] == []


@pytest.mark.long
def test_a_package_that_asks_for_too_old_a_standard_gets_its_own_advice(project):
    script = SCRIPT.replace('["ops.cpp"]', '["ops.cpp"], extra_compile_args={"cxx": ["-std=c++14"]}')
    project.put({"requirements.txt": "torch==2.8.0\n./own", "own/setup.py": script})
    row = project.row(*A100, "--nvcc", "13", "--gcc", "13", UNISOLATED, status=1)
    standard, nvcc = (finding["fix"] for finding in row["findings"])
    assert ("remove -std=c++14" in standard, "cuda-nvcc-impl=12.8" in nvcc) == (True, True)
    assert any(note.startswith("nvcc 13 was taken to be") for note in row["notes"])


def test_a_compiler_that_the_project_names_is_not_run(project):
    setting = "[tool.uv.extra-build-variables]\nplain = { CC = './cc.sh', CXX = './cc.sh' }\n"
    project.put({"pyproject.toml": pyproject("plain", more=setting), "cc.sh": "#!/bin/sh\ntouch ran\n"})
    (project.folder / "cc.sh").chmod(0o755)
    assert (project.row("pyproject.toml")["findings"], (project.folder / "ran").exists()) == ([], False)


def test_a_wheel_that_compiles_when_it_runs(project):
    project.put({"requirements.txt": "torch==2.8.0\njit"})
    row = project.row(*A100, "--nvcc", "none", "--gcc", "13", status=1)
    assert faults(row) == [("toolchain-missing", "requirements.txt:2")]


@pytest.mark.parametrize(("gcc", "status"), [("13", 0), pytest.param("none", 1, marks=pytest.mark.long)])
def test_plain_c_needs_only_gcc(project, gcc, status):
    project.put({"requirements.txt": "torch==2.8.0\nplain"})
    row = project.row(*A100, "--nvcc", "none", "--gcc", gcc, status=status)
    assert (len(row["findings"]), row["gaps"]) == (status, [])


def test_a_wheel_that_fits_is_offered_before_any_compiler(project, tmp_path):
    links = Index(tmp_path / "links")
    for label in ("cu12torch2.7", "cu12torch2.8", "cu13torch2.8"):
        make_wheel(links.folder, "ops", f"0.9+{label}")
    project.put({"requirements.txt": f"--extra-index-url {links.url}\ntorch==2.8.0\nops\n"})
    try:
        project.check_and_fix(*A100, "--nvcc", "none", "--gcc", "none")
    finally:
        links.close()
    assert "ops==0.9+cu12torch2.8\n" in project.text("requirements.txt")


def test_a_dockerfile_gets_a_devel_image_the_variables_and_two_installs(project):
    lines = [
        "FROM nvidia/cuda:12.8.1-runtime-ubuntu22.04",
        "RUN apt-get update && apt-get install -y --no-install-recommends python3-pip",
        "RUN pip install torch==2.8.0 ops==1.0",
        "ENV FORCE_CUDA=1",  # too late for the build
    ]
    project.put({"Dockerfile": "\n".join(lines) + "\n"})
    project.check_and_fix("Dockerfile", *A100)
    first, headers, _, variables, install, _ = project.text("Dockerfile").splitlines()
    assert (first, headers.endswith("python3-dev")) == (lines[0].replace("runtime", "devel"), True)
    assert variables == 'ENV TORCH_CUDA_ARCH_LIST="8.0" FORCE_CUDA="1"'
    assert install.endswith(" && pip install --no-build-isolation torch==2.8.0 ops==1.0")


@pytest.mark.long
def test_what_a_builder_stage_compiled_needs_no_compiler_in_the_last_stage(project):
    text = """
        FROM nvidia/cuda:12.8.1-devel-ubuntu22.04 AS builder
        RUN apt-get update && apt-get install -y python3-pip && pip install torch==2.8.0
        RUN FORCE_CUDA=1 TORCH_CUDA_ARCH_LIST=8.0 pip wheel --no-build-isolation --no-deps -w /wheels ops==1.0
        FROM nvidia/cuda:12.8.1-runtime-ubuntu22.04
        RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
        COPY --from=builder /wheels /wheels
        RUN pip install torch==2.8.0 /wheels/*.whl
    """
    project.put({"Dockerfile": text})
    assert project.row("Dockerfile", *A100)["findings"] == []
    assert faults(project.row("Dockerfile", "--gpu", "V100", status=1))[0][0] == "toolchain-mismatch"
    project.put({"Dockerfile": text.replace("FORCE_CUDA=1 ", "")})
    assert "add `ENV FORCE_CUDA" in only_fix(project.check_and_fix("Dockerfile", *A100))
