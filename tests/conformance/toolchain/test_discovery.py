"""Each builder picks the tools that its own source would."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from kit.toolkits import compiler, program, toolkit, write

from gpumatrix.conformance.probe.installation import read_installation
from gpumatrix.conformance.toolchain import discovery, needs
from gpumatrix.conformance.toolchain.host_compilers import describe_compiler

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tools are shell scripts")


@pytest.fixture
def find(tmp_path, monkeypatch):
    """Search a machine that has only what a test puts under tmp_path, with `usr/bin` on PATH."""
    monkeypatch.setattr(discovery, "DEFAULT_TOOLKIT", str(tmp_path / "default"))
    monkeypatch.setattr(discovery, "_OTHER_TOOLKITS", [(tmp_path, "cuda-*")])

    def find(*path, prefix=None, platform="linux", **variables):
        variables = {name: str(value) for name, value in variables.items()}
        variables["PATH"] = os.pathsep.join(map(str, [*path, tmp_path / "usr/bin"]))
        return discovery.find_toolchain(variables, [str(tmp_path / "site-packages")], prefix, platform=platform)

    return find


def picked(toolchain, role, key="version"):
    return {
        name: tools[role] and tools[role].get(key) for name, tools in toolchain["builders"].items() if role in tools
    }


def missing(toolchain, *names, builder="torch"):
    files = toolchain["builders"][builder]["missing_files"]
    return {(file["name"], file["tool"]): file["copy"] for file in files if file["name"] in names}


def test_a_bare_machine_has_tools_that_are_absent_and_not_unknown(find):
    found = find()
    assert found["builders"]["torch"] == {"nvcc": None, "host": None, "cxx": None, "cc": None}
    assert (found["toolkits"], found["compilers"], found["ninja"]) == ([], [], None)


def test_builders_differ_in_the_nvcc_that_they_prefer(find, tmp_path):
    home, on_path = toolkit(tmp_path / "home", "12.1"), toolkit(tmp_path / "path", "12.2")
    toolkit(tmp_path / "default", "12.3"), toolkit(tmp_path / "cuda-13.0", "13.0")
    found = find(on_path / "bin", CUDA_HOME=home)
    follow_cuda_home = dict.fromkeys(["torch", "setuptools", "cuda-home"], "12.1.99")
    assert picked(found, "nvcc") == follow_cuda_home | dict.fromkeys(["cupy", "cmake", "path"], "12.2.99")
    assert sorted(nvcc["version"][:4] for nvcc in found["toolkits"]) == ["12.1", "12.2", "12.3", "13.0"]
    chosen_by = picked(find(CUDACXX=f"{home}/bin/nvcc -g"), "nvcc", "chosen_by")
    assert (chosen_by["torch"], chosen_by["cmake"], chosen_by["path"]) == ("default", "CUDACXX", None)


def test_a_toolkit_tells_its_own_limits(find, tmp_path):
    nvcc = find(CUDA_PATH=toolkit(tmp_path / "a b", gcc=12))["builders"]["torch"]["nvcc"]
    assert (nvcc["hosts"]["gcc"]["below"], nvcc["architectures"], nvcc["standards"]) == ("13", ["75", "90a"], [11, 17])
    assert (nvcc["root"], nvcc["origin"], "error" in nvcc) == (str(tmp_path / "a b"), "system", False)


def test_a_variable_decides_even_if_it_leads_to_nothing(find, tmp_path):
    toolkit(tmp_path / "usr"), compiler(tmp_path / "usr/bin/c++", 12)
    tools = find(CUDA_HOME=tmp_path / "gone", CXX="g++-99")["builders"]["torch"]
    assert (tools["nvcc"]["error"], tools["cxx"]["error"]) == ("does not exist", "does not exist")


@pytest.mark.parametrize("value", ["x" * 5000, "'", "[", "/dev/null", " ", "\udcff"], ids=range(6))
def test_no_value_of_a_variable_stops_the_search(find, value):
    tools = find(value, CONDA_PREFIX=value, **dict.fromkeys(discovery.VARIABLES, value))["builders"]["torch"]
    assert {tools[role]["error"] for role in ("nvcc", "cxx", "cc")} == {"does not exist"}


def test_an_nvcc_that_starts_may_be_unable_to_compile(find, tmp_path):
    root = toolkit(tmp_path / "toolkit")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/nvcc").symlink_to(root / "bin/nvcc")
    assert "is a link" in find(tmp_path / "links")["builders"]["torch"]["nvcc"]["error"]
    (root / "nvvm/bin/cicc").unlink()
    found = find(root / "bin")
    assert (found["builders"]["torch"]["nvcc"]["error"][:10], found["toolkits"]) == ("lacks cicc", [])
    program(root / "bin/nvcc", "exit 127")
    assert find(root / "bin")["builders"]["torch"]["nvcc"]["error"] == "exits with status 127"


def test_debians_script_leads_to_its_own_gcc(find, tmp_path):
    private = toolkit(tmp_path / "private", top="../usr")
    program(tmp_path / "usr/bin/nvcc", f'\nexec {private}/bin/nvcc "$@"')
    compiler(tmp_path / "usr/bin/gcc", 12), compiler(private / "bin/gcc", 11)
    found = find()
    tools = found["builders"]["torch"]
    assert (tools["host"]["version"], tools["nvcc"]["hosts"]["gcc"]["below"]) == ("11.2.0", "14")
    assert missing(found, "cuda_runtime.h") == {}


def test_the_last_ccbin_wins(find, tmp_path):
    gcc = {major: compiler(tmp_path / f"gcc{major}/gcc", major) for major in (9, 10, 11, 13, 14)}
    compiler(tmp_path / "usr/bin/gcc", 12)
    old, new = toolkit(tmp_path / "old"), toolkit(tmp_path / "new", knows="NVCC_CCBIN")

    def hosts(**variables):
        versions = picked(find(**variables), "host")
        return [int(versions[builder].split(".")[0]) for builder in ("torch", "cmake", "cuda-home")]

    assert hosts(CUDA_PATH=old, NVCC_CCBIN=gcc[9]) == [12, 12, 12]
    assert hosts(CUDA_PATH=new, NVCC_CCBIN=gcc[9], CC=gcc[10]) == [10, 9, 9]
    wrapped = find(CUDA_PATH=new, CC=f"ccache {gcc[10]} -pthread")["builders"]
    assert ("single program" in wrapped["torch"]["host"]["error"], wrapped["triton"]["cc"]["version"]) == (
        True,
        "10.2.0",
    )
    assert hosts(CUDA_PATH=new, NVCC_PREPEND_FLAGS=f"-ccbin={gcc[11].parent}", CUDAHOSTCXX=gcc[13]) == [11, 13, 11]
    assert hosts(CUDA_PATH=new, CC=gcc[10], NVCC_APPEND_FLAGS=f"-O3 --compiler-bindir '{gcc[14]}'") == [14, 14, 14]


def test_triton_takes_cc_then_gcc_then_clang(find, tmp_path):
    clang = compiler(tmp_path / "usr/bin/clang", 17, is_clang=True)
    assert find()["builders"]["triton"]["cc"]["family"] == "clang"
    compiler(tmp_path / "usr/bin/gcc", 12, has_cxx=False)
    cc = find()["builders"]["triton"]["cc"]
    assert (cc["family"], cc["glibc"], cc["compiles_cxx"]) == ("gcc", "2.28", False)
    assert find(CC=clang)["builders"]["triton"]["cc"]["version"] == "17.0.0"


def test_a_gcc_without_the_c_librarys_headers_cannot_be_used(find, tmp_path):
    program(tmp_path / "usr/bin/gcc", "echo 'fatal error: stdlib.h: No such file or directory' >&2; exit 1")
    assert find()["builders"]["triton"]["cc"]["error"] == "has no headers for the C library"


def test_a_conda_environment_need_not_be_active(find, tmp_path):
    prefix = toolkit(tmp_path / "env", top="targets/x86_64-linux", lib="../../lib")
    write(prefix / "conda-meta/history"), program(prefix / "bin/ninja")
    compiler(prefix / "bin/x86_64-conda-linux-gnu-g++", 13), compiler(tmp_path / "usr/bin/g++-11", 11)
    found, include = find(prefix=str(prefix)), f"{prefix}/targets/x86_64-linux/include"
    assert (found["builders"]["torch"]["nvcc"]["origin"], found["ninja"]) == ("conda", f"{prefix}/bin/ninja")
    assert [(cxx["version"], cxx["origin"]) for cxx in found["compilers"]] == [
        ("13.2.0", "conda"),
        ("11.2.0", "system"),
    ]
    # nvcc finds the headers through its profile, but torch gives the C++ compiler only CUDA_HOME/include.
    names = ("cuda_runtime.h", "libcudart.so")
    assert missing(found, *names) == {("cuda_runtime.h", "c++"): f"{include}/cuda_runtime.h"}
    assert missing(find(prefix=str(prefix), CXXFLAGS=f"-O2 -isystem {include}/"), *names) == {}


def test_the_wheels_nvcc_is_listed_but_not_chosen_and_lacks_a_link_library(find, tmp_path):
    root = toolkit(tmp_path / "site-packages/nvidia/cu13", "13.0", lib="lib")
    (root / "lib/libcudart.so").rename(root / "lib/libcudart.so.13")
    program(tmp_path / "site-packages/nvidia/cuda_nvcc/bin/ptxas")
    found = find()
    assert (found["builders"]["torch"]["nvcc"], [nvcc["origin"] for nvcc in found["toolkits"]]) == (None, ["wheel"])
    assert missing(find(CUDA_HOME=root), "libcudart.so") == {("libcudart.so", "linker"): f"{root}/lib/libcudart.so.13"}


@pytest.mark.parametrize(("release", "count"), [("11.1", 0), ("12.4", 2)])
def test_a_header_is_not_missed_before_it_is_needed(find, tmp_path, release, count):
    (toolkit(tmp_path / "default", release) / "include/nv/target").unlink()
    assert len(missing(find(), "nv/target")) == count


def test_a_wheels_header_is_offered_only_for_the_same_cuda(find, tmp_path):
    header = write(tmp_path / "site-packages/nvidia/cusparse/include/cusparse.h")
    toolkit(tmp_path / "site-packages/nvidia/cuda_runtime", "12.8", name="unused")
    same, other = toolkit(tmp_path / "same", "12.4"), toolkit(tmp_path / "other", "13.0")
    assert set(missing(find(CUDA_HOME=same), "cusparse.h").values()) == {str(header)}
    assert set(missing(find(CUDA_HOME=other), "cusparse.h").values()) == {None}
    assert missing(find(CUDA_HOME=same, CPATH=header.parent), "cusparse.h") == {}


@pytest.mark.skipif(os.access("/usr/include/cuda_runtime.h", os.F_OK), reason="the system has CUDA's headers")
def test_cupy_finds_the_runtimes_headers_in_a_wheel(find, tmp_path):
    assert missing(find(), "cuda_runtime.h", builder="cupy") == {("cuda_runtime.h", "nvrtc"): None}
    write(tmp_path / "site-packages/nvidia/cuda_runtime/include/cuda_runtime.h")
    assert missing(find(), "cuda_runtime.h", builder="cupy") == {}


def test_msvc_is_known_from_its_folders(find, tmp_path):
    studio = tmp_path / "Microsoft Visual Studio/2022/Community/VC"
    old, _, _ = (program(studio / f"Tools/MSVC/14.{v}/bin/Hostx64/x64/cl.exe") for v in ("29.1", "38.2", "44.3"))
    write(studio / "Auxiliary/Build/Microsoft.VCToolsVersion.default.txt", "14.38.2\r\n")
    root = toolkit(tmp_path / "NVIDIA GPU Computing Toolkit/CUDA/v12.4", lib="lib/x64", name="nvcc.exe")
    (root / "lib/x64/libcudart.so").rename(root / "lib/x64/cudart.lib")
    found = find(platform="win32", PROGRAMFILES=tmp_path)
    tools = found["builders"]["torch"]
    assert (tools["host"]["family"], tools["cxx"]["version"], tools["nvcc"]["version"]) == (
        "msvc",
        "19.38.2",
        "12.4.99",
    )
    assert (missing(found, "libcudart.so"), found["builders"]["triton"]) == ({}, {})
    assert find(old.parent, platform="win32", PROGRAMFILES=tmp_path)["builders"]["torch"]["cxx"]["version"] == "19.29.1"


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_a_real_gcc_tells_its_version_and_its_folders():
    described = describe_compiler(shutil.which("gcc"), os.environ)
    version = subprocess.check_output(["gcc", "-dumpfullversion"], text=True).strip()
    assert (described.compiler["version"], "/usr/include" in described.folders) == (version, True)


def test_a_check_that_needs_nvcc_says_what_is_lacking(find, tmp_path, monkeypatch):
    monkeypatch.setattr(needs, "find_toolchain", lambda *_: find())
    monkeypatch.setattr(needs, "python_header", lambda: "Python.h")
    monkeypatch.setattr(needs, "origin_of", str)
    reasons = [needs.lacking_tool("nvcc")]
    for install in (
        lambda: (toolkit(tmp_path / "default") / "lib64/libcudart.so").unlink(),
        lambda: [compiler(tmp_path / "usr/bin" / name, 12) for name in ("gcc", "c++")],
        lambda: [write(tmp_path / "default/lib64/libcudart.so"), program(tmp_path / "usr/bin/ninja")],
    ):
        install()
        reasons.append(needs.lacking_tool("nvcc"))
    assert reasons == ["needs nvcc", "needs a C++ compiler", "needs libcudart.so, ninja", None]


@pytest.mark.parametrize(
    ("tag", "direct", "expected"),
    [
        ("manylinux_2_28_x86_64", None, None),
        ("linux_x86_64", None, {}),
        ("linux_x86_64", {"url": 5, "vcs_info": []}, {}),
        ("linux_x86_64", {"url": "https://me:s3@host/x.tar.gz?token=s3"}, {"url": "https://host/x.tar.gz"}),
        (
            "linux_x86_64",
            {"url": "ssh://git@host/x", "vcs_info": {"vcs": "git", "commit_id": "abc"}, "subdirectory": "ops"},
            {"url": "ssh://git@host/x", "vcs": "git", "commit": "abc", "subdirectory": "ops"},
        ),
    ],
)
def test_a_local_build_records_its_source_without_credentials(tmp_path, tag, direct, expected):
    write(tmp_path / "WHEEL", f"Tag: cp311-cp311-{tag}\n"), write(tmp_path / "INSTALLER", "uv\n")
    if direct:
        write(tmp_path / "direct_url.json", json.dumps(direct))
    common = {"installer": "uv", "has_local_tag": True, "is_editable": False}
    assert read_installation(tmp_path, ["ops/_C.so"]) == (None if expected is None else common | expected)
    assert read_installation(tmp_path, ["ops/__init__.py"]) is None
    for bundled in ("torch/lib/libgomp-a34b3233.so.1", "torchvision.libs/libcudart.e8e8b82a.so.12"):
        assert not (read_installation(tmp_path, [bundled]) or {}).get("has_local_tag")
