"""The judgement of compilers, and its fixes, on facts that are written out here. tests/field has the real builds."""

import random
import subprocess

import pytest
from kit.project import runs_sh

from gpumatrix.conformance.toolchain.builders import for_every_builder
from gpumatrix.conformance.toolchain.limits import HEADERS, LIBRARIES
from gpumatrix.evaluate.fix_text import Shell, row_change
from gpumatrix.evaluate.powershell import PowerShell
from gpumatrix.inventory.builds import facts_of_builds
from gpumatrix.model.change import BuildFromSource, Change, CondaInstallApart, SetVariable
from gpumatrix.model.platforms import LINUX, WINDOWS
from gpumatrix.model.result import Build
from gpumatrix.nvidia import compilers
from gpumatrix.nvidia.gpu_names import parse_gpu
from gpumatrix.nvidia.machine import Machine
from gpumatrix.rules.fault import Suspects, fault
from gpumatrix.rules.toolchain import faults, remarks
from gpumatrix.rules.toolchain.fit import mismatches
from gpumatrix.rules.toolchain.fixes import max_jobs
from gpumatrix.rules.toolchain.rebuild import with_rebuilds

SITE = "/env/lib/python3.11/site-packages"
ARCH_LIST = "TORCH_CUDA_ARCH_LIST"
EXTENSION = {
    "when": "install",
    "need": "always",
    "builder": "torch",
    "tools": ["nvcc", "c++", "Python.h"],
    "evidence": "setup.py:3",
    "imports": ["torch"],
    "architecture_variable": ARCH_LIST,
    "asks_gpu": True,
    "files": ["cuda_runtime.h", "cublas_v2.h"],
}
OWN_LIST = EXTENSION | {"architectures": ["80", "90"], "architecture_variable": "ITS_ARCHS", "asks_gpu": False}
AT_IMPORT = {
    "when": "import",
    "need": "if-gpu",
    "builder": "torch",
    "tools": ["nvcc", "c++", "ninja"],
    "evidence": "b.py",
}
TRITON = {"when": "use", "need": "if-gpu", "builder": "triton", "tools": ["cc", "Python.h"], "evidence": "k.py"}
CMAKE = {
    "when": "install",
    "need": "always",
    "builder": "cmake",
    "tools": ["nvcc", "c++"],
    "evidence": "CMakeLists.txt",
}


def nvcc(version, root="/opt/cuda"):
    files = dict.fromkeys(HEADERS, f"{root}/include") | dict.fromkeys(LIBRARIES, f"{root}/lib64")
    return compilers.nvcc_release(version).facts | {"root": root, "path": f"{root}/bin/nvcc", "files": files}


def gcc(version, path="/usr/bin/g++", glibc="2.36"):
    return {"family": "gcc", "version": version, "path": path, "glibc": glibc, "origin": "system"}


def torch_rules(cuda="12.8", **changes):
    architectures = ["50", "60", "70", "75", "80", "86", "89", "90", "90a", "100", "120"]
    rules = {"cuda": cuda, "other_major": "refuses", "other_minor": "warns", "bounds": {}, "minimum": {"gcc": "9"}}
    return (
        rules | {"standard": 17, "architectures": architectures, "named_architectures": {"Volta": "7.0+PTX"}} | changes
    )


def environment(compilation, cuda_compiler, compiler=gcc("12.2.0"), cuda="12.8", platform=LINUX, **toolchain):  # noqa: B008
    build = Build(version="2.8.0", cuda=cuda, cubins=("70", "80", "90", "120"))
    facts = facts_of_builds({"torch": build}, platform, "3.11")
    del facts["sources"]
    facts["python"] |= {"prefixes": ["/env", "/usr"], "site_packages": [SITE]}
    suffix = "" if cuda.startswith("13") else "-cu12"
    libraries = {f"nvidia-{name}{suffix}": cuda for name in ("cublas", "cusparse", "cusolver")}
    for name, version in {"torch": "2.8.0", "ext": "1.0", "setuptools": "80", **libraries}.items():
        facts["wheels"][name] = {"name": name, "version": version, "requires": []}
    tools = {"nvcc": cuda_compiler, "host": compiler, "cxx": compiler, "cc": compiler}
    facts["toolchain"] = {
        "builders": for_every_builder(tools),
        "compilers": [compiler] if compiler else [],
        "torch": torch_rules(cuda),
        "memory": 13 * 2**30,
        "cores": 64,
        **toolchain,
    }
    facts["compiles"] = {"ext": compilation} if compilation else {}
    return facts


def machine(*gpus, driver=None):
    return Machine(tuple(map(parse_gpu, gpus)), driver)


def found(facts, *gpus, **expected):
    return list(faults.find(facts, expected, machine(*gpus)))


def notes(facts, *gpus, **expected):
    return [*remarks.notes(facts, expected, machine(*gpus)), *remarks.on_future_builds(facts, expected, machine(*gpus))]


def command(fault, uv="uv"):
    return Shell("python", SITE, uv).command(fault.fix)


@pytest.mark.parametrize(
    ("cuda_compiler", "compiler", "rules", "architectures", "reasons"),
    [
        ("12.8", gcc("14.3.0"), {}, ["70", "120"], []),
        ("12.4", gcc("13.4.0"), {}, ["90a"], []),
        ("13.0", gcc("12.2.0"), {}, [], ["cuda-version"]),
        ("12.4", gcc("12.2.0"), {"other_minor": "refuses"}, [], ["cuda-version"]),
        ("12.4", gcc("14.3.0"), {}, [], ["host-compiler"]),
        ("12.4", gcc("12.2.0"), {}, ["120"], ["architecture"]),
        ("13.0", gcc("12.2.0"), {"cuda": "13.0"}, ["70"], ["architecture"]),
        ("12.9", gcc("12.2.0"), {}, ["121"], ["torch-architecture"]),
        ("12.8", gcc("8.5.0"), {}, [], ["torch-compiler"]),
        ("12.8", gcc("9.4.0"), {"standard": 20}, [], ["standard"]),
        ("11.8", gcc("11.4.0"), {"standard": 20, "cuda": "11.8"}, [], ["standard"]),
        ("12.8", gcc("14.2.0"), {"bounds": {"gcc": {"12.8": {"minimum": "6", "below": "14"}}}}, [], ["torch-compiler"]),
        ("12.8", gcc("14.2.0", glibc="2.41"), {}, [], ["glibc"]),
        ("12.1", gcc("12.2.0"), {"has_old_pybind11": True}, [], ["pybind11"]),
        ("12.2", gcc("12.2.0"), {"has_old_pybind11": True}, [], []),
    ],
)
def test_each_limit_is_applied(cuda_compiler, compiler, rules, architectures, reasons):
    tools = {"nvcc": nvcc(cuda_compiler), "host": compiler, "cxx": compiler}
    assert [mismatch.reason for mismatch in mismatches(tools, torch_rules(**rules), architectures)] == reasons


def test_a_check_that_does_not_run_is_not_applied():
    tools = {"nvcc": nvcc("12.4"), "host": gcc("14.3.0")}
    assert mismatches({"nvcc": nvcc("13.0")}, torch_rules(), is_setup=False) == []
    assert mismatches(tools, variables={"NVCC_APPEND_FLAGS": "-allow-unsupported-compiler"}) == []
    assert mismatches({"nvcc": {}, "host": None}, torch_rules(architectures=[]), ["86"]) == []


def test_no_nvcc_is_a_finding_whose_fix_installs_torchs_own_cuda():
    facts = environment(EXTENSION | {"requirement": "ext==1.0"}, None)
    del facts["wheels"]["ext"]
    [missing] = found(facts, "RTX 4090")
    assert (missing.code, missing.packages) == ("toolchain-missing", ("ext",))
    assert "it needs nvcc 12.0 to 12.9, such as 12.8 with gcc 9 to 14, to compile for sm_89" in missing.evidence
    of_wheels = ":".join(f"{SITE}/nvidia/{name}/include" for name in ("cublas", "cusparse", "cusolver"))
    assert command(missing).partition("  #")[0].split(" && ") == [
        "micromamba create -y -p /env/nvcc-12.8 -c conda-forge cuda-nvcc-impl=12.8",
        "export CUDA_HOME=/env/nvcc-12.8",
        f'export CPATH=/env/nvcc-12.8/targets/x86_64-linux/include:{of_wheels}"${{CPATH:+:$CPATH}}"',
        f"export {ARCH_LIST}=8.9",
        "export MAX_JOBS=2",
        "uv pip install --python python ninja",
        "uv pip install --python python --no-build-isolation --no-cache ext==1.0",
    ]
    assert row_change(missing.fix).startswith("Set in the row: nvcc: ")


def test_cuda_13_comes_from_the_package_index():
    [missing] = found(environment(AT_IMPORT, None, cuda="13.0"))
    assert "'nvidia-cuda-nvcc==13.0.*'" in command(missing)
    assert f"export CUDA_HOME={SITE}/nvidia/cu13" in command(missing)
    assert "micromamba" not in command(missing)


def test_a_conda_environment_gets_the_toolkit_for_good():
    facts = environment(AT_IMPORT, None)
    facts["conda"] = {"prefix": "/env", "tool": "mamba", "packages": {}, "requested": {}, "overwritten": []}
    line = Shell("python", SITE, None, facts["conda"]).command(found(facts)[0].fix)
    assert line.startswith("mamba install -y -p /env -c conda-forge cuda-nvcc-impl=12.8 && ")
    assert "mamba env config vars set -p /env CUDA_HOME=/env" in line
    assert "/env/etc/conda/activate.d/gpumatrix.sh" in line


def test_tools_that_are_on_the_machine_come_before_any_download():
    others = {
        "toolkits": [nvcc("12.4", "/opt/cuda-12.4")],
        "compilers": [gcc("14.3.0"), gcc("12.2.0", "/usr/bin/g++-12")],
    }
    [mismatch] = found(environment(AT_IMPORT | {"checks_cuda_major": True}, nvcc("13.0"), gcc("14.3.0"), **others))
    assert (
        command(mismatch)
        == "export CUDA_HOME=/opt/cuda-12.4 && export CC=/usr/bin/gcc-12 && export CXX=/usr/bin/g++-12"
    )


@pytest.mark.parametrize(
    ("cuda_compiler", "compiler", "gpu", "versions"),
    [
        ("13.0", gcc("12.2.0"), "A100", {"nvcc": "12.8"}),
        ("12.4", gcc("14.3.0"), "A100", {"gcc": "13"}),
        ("12.4", gcc("12.2.0"), "RTX 5090", {"nvcc": "12.8"}),
        ("12.8", gcc("14.2.0", glibc="2.41"), "A100", {"gcc": "14"}),
        ("12.8", gcc("8.5.0"), "A100", {"gcc": "9"}),  # a later gcc's code would need a newer libstdc++
    ],
)
def test_a_mismatch_changes_only_the_tool_at_fault(cuda_compiler, compiler, gpu, versions):
    [mismatch] = found(environment(EXTENSION, nvcc(cuda_compiler), compiler), gpu)
    assert (mismatch.code, mismatch.fix.versions) == ("toolchain-mismatch", versions)


@pytest.mark.parametrize(
    ("cuda", "gpus", "advice"),
    [("11.8", (), "has an nvcc for CUDA 11"), ("13.0", ("V100",), "No nvcc serves both")],
)
def test_where_no_package_would_do_the_fix_says_so(cuda, gpus, advice):
    [missing] = found(environment(EXTENSION, None, cuda=cuda), *gpus)
    assert (missing.fix.steps, advice in missing.fix.advice) == ((), True)


@pytest.mark.parametrize(
    ("value", "gpus", "after"),
    [
        ("8.0;8.6", ["H100"], "8.0;8.6;9.0"),
        ("3.5;8.0", [], "8.0"),
        ("sm_86", [], "8.0+PTX"),
        ("8.0,8.6", ["T4", "A10"], "7.5;8.6"),
        ("8.0+PTX", ["H100"], None),
        ("Volta", ["A100"], None),
        ("7.0;9.0+PTX", ["A100"], "7.0;8.0;9.0+PTX"),
    ],
)
def test_the_users_architectures_are_changed_only_if_they_fail(value, gpus, after):
    results = found(environment(EXTENSION, nvcc("12.8"), variables={ARCH_LIST: value}), *gpus)
    assert [(each.fix.env[ARCH_LIST], each.fix.versions) for each in results] == ([(after, {})] if after else [])


def test_a_package_with_its_own_architectures():
    [unsupported] = found(environment(OWN_LIST, nvcc("12.8")), "T4")
    [too_old] = found(environment(OWN_LIST, nvcc("12.4")), "RTX 5090")
    [missing] = found(environment(OWN_LIST, None), "RTX 4090")
    assert (unsupported.code, too_old.fix.versions) == ("gpu-unsupported", {"nvcc": "12.8"})
    assert missing.fix.env["ITS_ARCHS"] == "80"


def test_a_packages_ptx_serves_later_gpus():
    assert found(environment(OWN_LIST | {"has_ptx": True}, nvcc("12.4")), "RTX 5090") == []
    [without] = found(environment(OWN_LIST | {"has_ptx": False}, nvcc("12.8")), "RTX 5090")
    assert without.code == "gpu-unsupported"


def test_a_strangers_text_is_never_a_variables_name():
    [missing] = found(environment(OWN_LIST | {"architecture_variable": "A=1;id;ARCHS"}, None), "A100")
    assert "ARCHS" not in command(missing)


def test_an_nvcc_whose_limits_are_unknown_is_a_gap():
    [gap] = remarks.gaps(environment(CMAKE, {"version": "12.3"}), {}, machine())
    assert gap.message.endswith("it is not known whether nvcc 12.3 accepts gcc 12.2.0.")


def test_a_row_gets_a_note_only_on_compilers_of_its_own():
    assert notes(environment(None, None), is_row=True) == []
    [note] = notes(environment(None, nvcc("13.0") | {"owner": "cuda-nvcc-tools"}), is_row=True)
    assert note.endswith("which is another major version.")


def test_pytorchs_own_companions_are_not_taken_for_local_builds():
    facts = environment(None, nvcc("12.8"))
    facts["wheels"]["ext"] |= {"installation": {"has_local_tag": True}, "requires": ["torch (==2.4.1)"]}
    before = fault("gpu-unsupported", "", Change(), (), suspects=Suspects("ext", is_binary=True), packages=())
    assert list(with_rebuilds(facts, {}, machine("H100"), [before])) == [before]


def test_a_build_that_sees_no_gpu_needs_settings():
    facts = environment(EXTENSION | {"need": "if-gpu", "switch": "FORCE_CUDA=1"}, nvcc("12.8"))
    [missing] = found(facts, "A100", builds_without_gpu=True)
    assert missing.fix.env == {ARCH_LIST: "8.0", "FORCE_CUDA": "1", "MAX_JOBS": "2"}
    assert found(facts, "A100") == []
    assert notes(facts, "A100") == [f"To build ext where no GPU is visible, set FORCE_CUDA=1 and {ARCH_LIST}=8.0."]
    facts["toolchain"]["variables"] = dict(missing.fix.env)
    assert found(facts, "A100", builds_without_gpu=True) == []


@pytest.mark.parametrize(
    ("requires", "codes"), [([], ["toolchain-missing"]), (["torch"], ["toolchain-mismatch"]), (["torch==2.8.0"], [])]
)
def test_build_isolation(requires, codes):
    compilation = EXTENSION | {"is_isolated": True, "build_requires": [*requires, "psutil", "not a requirement"]}
    results = found(environment(compilation, nvcc("12.8")), "A100")
    assert [each.code for each in results] == codes
    assert all((each.fix.no_build_isolation, each.fix.require) == (("ext",), ("psutil", "ninja")) for each in results)


def test_a_script_that_refuses_another_minor_version_gets_torchs_own():
    compilation = EXTENSION | {"refusal": "setup.py:9: The versions differ."}
    [mismatch] = found(environment(compilation, nvcc("12.4"), toolkits=[nvcc("12.6", "/other")]), "A100")
    assert ('stop with "The versions differ"' in mismatch.message, mismatch.fix.versions) == (True, {"nvcc": "12.8"})


def test_an_old_torch_gets_an_old_setuptools_and_gcc():
    rules = torch_rules("12.1", has_old_pybind11=True, setuptools_below="70")
    missing, mismatch = found(environment(AT_IMPORT, nvcc("12.1"), cuda="12.1", torch=rules))
    assert missing.message.endswith("torch's builder needs setuptools<70, not 80.")
    assert (mismatch.fix.require, mismatch.fix.versions) == (("setuptools<70",), {"gcc": "11"})


def test_files_that_exist_elsewhere_are_put_on_the_path():
    facts = environment(EXTENSION, nvcc("13.0"), cuda="13.0", variables={ARCH_LIST: "8.0", "MAX_JOBS": "1"})
    facts["toolchain"]["builders"]["torch"]["missing_files"] = [
        {"name": "cublas_v2.h", "tool": "c++", "copy": "/a/include/cublas_v2.h"},
        {"name": "cufft.h", "tool": "nvcc", "copy": None},
        {"name": "libcudart.so", "tool": "linker", "copy": "/a/lib/libcudart.so.13"},
    ]
    [missing] = found(facts)
    assert [part.partition('"')[0] for part in command(missing).split(" && ")] == [
        "ln -sf libcudart.so.13 /a/lib/libcudart.so",
        "export CPATH=/a/include",
        "export LIBRARY_PATH=/a/lib",
    ]


def test_a_header_that_only_nvcc_finds_is_enough_for_cuda_sources():
    for cxx_files, count in (([], 0), (["cuda_runtime.h"], 1)):
        facts = environment(EXTENSION | {"cxx_files": cxx_files}, nvcc("12.8"))
        missing = [{"name": "cuda_runtime.h", "tool": "c++", "copy": "/a/cuda_runtime.h"}]
        facts["toolchain"]["builders"]["torch"]["missing_files"] = missing
        assert len(found(facts)) == count


def test_triton_needs_a_c_compiler_and_pythons_headers():
    [missing] = found(environment(TRITON, None, None, python_h=None))
    installs = [step.specs[0] for step in missing.fix.steps if isinstance(step, CondaInstallApart)]
    assert (installs, "CUDA_HOME" in command(missing)) == (["gxx=11", "python=3.11"], False)


def test_without_a_framework_the_driver_decides():
    facts = environment(CMAKE, nvcc("13.0"), torch=None)
    facts["frameworks"] = {}
    [mismatch] = faults.find(facts, {}, machine("A100", driver="550"))
    assert SetVariable("CUDACXX", "/env/nvcc-12.8/bin/nvcc") in mismatch.fix.steps


def test_windows_gets_nvcc_from_conda_forge_and_msvc_from_microsoft():
    [missing] = found(environment(AT_IMPORT, None, None, platform=WINDOWS))
    line = PowerShell("python", SITE, None).command(missing.fix)
    assert line.startswith("winget install --exact --id Microsoft.VisualStudio.2022.BuildTools")
    assert "$env:CUDA_HOME = '/env/nvcc-12.8/Library'" in line
    assert "gxx" not in line


def test_what_need_not_compile_gets_a_note_at_most():
    optional, cpu = environment(AT_IMPORT | {"need": "optional"}, None), environment(AT_IMPORT, None)
    cpu["frameworks"]["torch"]["cuda_build"], cpu["toolchain"]["torch"] = False, torch_rules(None)
    assert (found(optional), found(cpu), notes(cpu)) == ([], [], [])
    assert notes(optional) == ["Some features of ext 1.0 compile code, and would fail: there is no nvcc."]
    assert notes(environment(None, nvcc("12.8")), "A100") == []
    for cuda_compiler, said in (
        (None, "there is no nvcc"),
        (nvcc("13.0"), "refuses nvcc 13.0"),
        (nvcc("12.4"), "minor"),
    ):
        [note] = notes(environment(None, cuda_compiler))
        assert said in note


def test_a_newer_gcc_for_nvcc_than_for_the_rest_is_a_note():
    facts = environment(AT_IMPORT, nvcc("12.8"))
    facts["toolchain"]["builders"]["torch"]["host"] = gcc("14.3.0")
    [note] = notes(facts)
    assert note.startswith("nvcc runs gcc 14.3.0, but the rest is built with gcc 12.2.0")


def test_unknown_tools_are_a_gap_that_says_what_is_needed():
    facts = environment(EXTENSION, None) | {"sources": {"builds": "package"}}
    [gap] = remarks.gaps(facts, {}, machine("RTX 5090"))
    assert found(facts, "RTX 5090") == []
    assert gap.message.endswith("It needs nvcc 12.8 to 12.9, such as 12.8 with gcc 9 to 14, to compile for sm_120.")


def test_after_any_fix_nothing_is_left_to_find():
    chance, fixed = random.Random(27), 0
    releases = [release.minor for release in compilers.nvcc_releases()]
    for _ in range(60):
        compilation, cuda = chance.choice([EXTENSION, AT_IMPORT, CMAKE]), chance.choice(["12.1", "12.8", "13.0"])
        cuda_compiler = chance.choice([None, *map(nvcc, releases)])
        compiler = chance.choice(
            [None, *(gcc(f"{n}.1.0", glibc=chance.choice(["2.31", "2.42"])) for n in range(8, 17))]
        )
        gpus = chance.sample(["T4", "A100", "RTX 4090", "H100", "RTX 5090"], chance.randrange(3))
        for each in found(environment(compilation, cuda_compiler, compiler, cuda), *gpus)[:1]:
            versions, fixed = each.fix.versions, fixed + 1
            cuda_compiler = nvcc(versions["nvcc"]) if "nvcc" in versions else cuda_compiler
            compiler = gcc(versions["gcc"], glibc="2.28") if "gcc" in versions else compiler
            after = environment(compilation, cuda_compiler, compiler, cuda, variables=dict(each.fix.env))
            assert found(after, *gpus) == [], (each.message, each.fix)
    assert fixed > 30


def test_jobs_are_limited_by_memory_and_by_cores():
    assert [max_jobs(gib * 2**30, 16, count) for gib, count in ((1, 1), (32, 1), (32, 9), (512, 1))] == [1, 5, 2, 16]


@runs_sh
def test_a_folder_under_home_is_expanded_and_nothing_else_is():
    line = Shell("", "", None).command(Change((SetVariable("A", "-x $B -ccbin=~/a b"), SetVariable("C", "~/$(c)"))))
    said = subprocess.check_output(["/bin/sh", "-c", f'{line}; echo "$A|$C"'], env={"HOME": "/my home"}, text=True)
    assert said == "-x $B -ccbin=/my home/a b|/my home/$(c)\n"


@pytest.mark.parametrize(
    ("installation", "requirement"),
    [
        ({"has_local_tag": True}, "ext==1.0"),
        ({"url": "https://example.org/e.git", "vcs": "git", "commit": "ab"}, "ext @ git+https://example.org/e.git@ab"),
        ({"url": "file:///my%20code/e", "is_editable": True}, "/my code/e"),
        ({"url": "https://example.org/ext-1.0-cp311-cp311-linux_x86_64.whl", "has_local_tag": True}, None),
        ({}, None),
    ],
)
def test_an_extension_that_was_built_here_is_built_again(installation, requirement):
    facts = environment(None, nvcc("12.8"))
    facts["wheels"]["ext"]["installation"] = installation
    facts["packages"]["ext"], facts["gpu_code"]["ext"] = {"leans_on": ["torch", "cuda"]}, {}
    before = fault("gpu-unsupported", "", Change(), (), suspects=Suspects("ext", is_binary=True), packages=())
    [after] = with_rebuilds(facts, {}, machine("H100"), [before])
    assert [step.requirement for step in after.fix.steps if isinstance(step, BuildFromSource)] == [requirement][
        : bool(requirement)
    ]
    if requirement:
        assert after.fix.env[ARCH_LIST] == "9.0"
        assert "--no-build-isolation --no-cache-dir --force-reinstall --no-deps --no-binary ext" in command(after, None)
