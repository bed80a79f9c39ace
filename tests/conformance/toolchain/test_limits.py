"""The limits of a toolkit and of torch, read from their files."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from kit.toolkits import HELP, HOST_CONFIG

from gpumatrix.conformance.toolchain import resources
from gpumatrix.conformance.toolchain.limits import (
    accepted_range,
    is_within,
    needed_files,
    read_glibc_limit,
    read_host_limits,
    read_nvcc,
)
from gpumatrix.conformance.toolchain.torch_rules import BUILDER_FILE, read_torch_rules, requested_architectures

BUILDER = """
MINIMUM_GCC_VERSION = (5, 0, 0)
CUDA_GCC_VERSIONS: VersionMap = {
    '11.0': (MINIMUM_GCC_VERSION, (10, 0)),
    '11.7': ((6, 0, 0), (12, 0)),
}
raise RuntimeError(CUDA_MISMATCH_MESSAGE, a, b)
logger.warning(CUDA_MISMATCH_WARN, a, b)
minimum, max_excl_compiler_version = bounds
"-std=c++20 is an example in a docstring"
cpp_flag = cpp_flag_prefix + 'c++17'
named = [('Ampere+Tegra', '8.7'), ('Ampere', '8.0;8.6+PTX')]
supported_arches = ['8.0', '8.6', '8.7', '10.0',
                    '9.0a']
"""
GUARD = "#if !defined(__clang__) && \\\n  __GNUC__ < 9\n#error \\\n  too old\n#endif\n"


def torch_rules(builder=BUILDER, version="cuda: Optional[str] = '12.8'"):
    files = {BUILDER_FILE: builder, "torch/version.py": version, "torch/include/c10/util/C++17.h": GUARD}
    return read_torch_rules(lambda path: files.get(path, "").encode())


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_host_config_gives_a_range_for_each_compiler(newline):
    assert read_host_limits(HOST_CONFIG.format(gcc=13).replace("\n", newline)) == {
        "gcc": {"minimum": None, "below": "14"},
        "clang": {"minimum": "3.3", "below": "18"},
        "msvc": {"minimum": "19.10", "below": "19.50"},
    }


@seed(1)
@settings(max_examples=60)
@given(st.integers(4, 7), st.integers(0, 3), st.integers(4, 7), st.integers(0, 3), st.sampled_from([">", ">="]))
def test_a_range_holds_exactly_the_versions_that_the_condition_lets_pass(major, minor, last, last_minor, operator):
    refused = f"__GNUC__ > {last} || (__GNUC__ == {last} && __GNUC_MINOR__ {operator} {last_minor})"
    passes = (major, minor) <= (last, last_minor) if operator == ">" else (major, minor) < (last, last_minor)
    assert is_within(f"{major}.{minor}.1", accepted_range("gcc", refused)) == passes


def test_the_program_and_its_help_give_the_same_facts():
    banner = "Cuda compilation tools, release 11.8, V11.8.89"
    # A real nvcc also holds the names of an architecture and of a standard that it refuses.
    strings = [banner, "sm_20", "sm_75", "sm_90a", "compute_75", "compute_90a", "c++03,c++11,c++17", "-std=c++20", ""]
    expected = {"version": "11.8.89", "architectures": ["75", "90a"], "standards": [11, 17]}
    assert read_nvcc("\0".join(strings).encode()) == read_nvcc(f"{banner}\n{HELP}".encode()) == expected


def test_what_a_file_does_not_tell_stays_unknown():
    assert read_nvcc(b"\x7fELF", "", "") == {}


@pytest.mark.parametrize(
    ("cospi", "rsqrt", "glibc"), [("", "", "2.41"), (" noexcept", "", "2.42"), (" noexcept", " __SPECIFIER", None)]
)
def test_a_declaration_that_may_throw_conflicts_with_a_later_glibc(cospi, rsqrt, glibc):
    header = f"extern double   rsqrt(double x){rsqrt};\nextern double   cospi(double x){cospi};\n"
    assert read_glibc_limit(header) == glibc


def test_torchs_rules_come_from_its_builder_and_its_headers():
    assert torch_rules() == {
        "cuda": "12.8",
        "other_major": "refuses",
        "other_minor": "warns",
        "bounds": {
            "gcc": {"11.0": {"minimum": "5", "below": "10"}, "11.7": {"minimum": "6", "below": "12"}},
            "clang": {},
        },
        "minimum": {"gcc": "9"},
        "standard": 17,
        "architectures": ["80", "86", "87", "90a", "100"],
        "named_architectures": {"Ampere+Tegra": "8.7", "Ampere": "8.0;8.6+PTX"},
    }


def test_earlier_releases_of_torch_have_other_rules():
    inclusive = torch_rules(BUILDER.replace("max_excl_", "max_"))["bounds"]["gcc"]["11.0"]
    assert (is_within("10.0.0", inclusive), is_within("10.2.0", inclusive)) == (True, False)
    early = torch_rules("cflags = ['-std=c++14']", "cuda = None")
    assert (early["cuda"], early["other_major"], early["standard"]) == (None, "accepts", 14)
    assert torch_rules("") is None
    old = read_torch_rules(lambda _: b"from pkg_resources import packaging\ncaster.operator typename make_caster<T>")
    assert (old["has_old_pybind11"], old["setuptools_below"]) == (True, "70")


def test_an_architecture_list_is_split_as_torch_splits_it():
    assert requested_architectures("Ampere+Tegra Ampere;9.0a;8.6", torch_rules()) == ["87", "80", "86", "90a"]
    assert requested_architectures("8.0,8.6;sm_90", torch_rules()) == ["'8.0,8.6'", "'sm_90'"]


def test_torchs_cuda_context_needs_the_headers_of_three_libraries():
    plain = needed_files("#include <curand_kernel.h>\n// cufft.h")
    assert plain == ["cuda_runtime.h", "crt/host_config.h", "curand_kernel.h"]
    assert {"cusparse.h", "cusolverDn.h"} <= {*needed_files("#include <ATen/cuda/CUDAContext.h>")}


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/step/memory.max": "max\n",
            "sys/fs/cgroup/job/memory.max": "4096\n",
            "sys/fs/cgroup/job/cpu.max": "50000 100000\n",
        },
        {
            "proc/self/cgroup": "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "4096\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000\n",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_a_control_group_limits_the_memory_and_the_cores(tmp_path, files):
    for name, text in {**files, "proc/meminfo": "MemTotal:   64 kB\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (resources.memory(tmp_path), resources.cores(tmp_path)) == (4096, 1)
    (tmp_path / "proc/self/cgroup").unlink()
    assert resources.memory(tmp_path) == 64 << 10
