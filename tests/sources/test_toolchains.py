"""The packages and the limits of an nvcc or a gcc that is not installed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from gpumatrix.conformance.common.names import numbers
from gpumatrix.errors import InputError, MachineError
from gpumatrix.model.declared import DeclaredConda
from gpumatrix.model.platforms import ARM, WINDOWS
from gpumatrix.model.row import Indexes
from gpumatrix.nvidia import hardware
from gpumatrix.nvidia.compilers import conda_specs, nvcc_release, nvcc_releases, pypi_requirements
from gpumatrix.sources.conda.solver import CondaSolver
from gpumatrix.sources.conda.specs import matches
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.toolchains.facts import conda_tools, find_nvcc, nvcc_facts, wheel_tools
from gpumatrix.sources.toolchains.packages import read_release
from gpumatrix.sources.toolchains.releases import tool_releases

HOST_CONFIG = "#if __GNUC__ > 21\n#error -- unsupported GNU version!\n#endif\n"
NO_INDEX = object()  # fails if it is used as a resolver


def program(version, standards="c++03,c++11,c++17\0c++11\0c++17\0"):
    return f"Cuda compilation tools, release {version[:4]}, V{version}\0sm_90\0compute_90\0{standards}"


@pytest.fixture
def resolver(index, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUMATRIX_CACHE", str(tmp_path / "cache"))
    return Resolver("3.11", Indexes(default=index.url))


@pytest.mark.parametrize(
    ("asked", "shown", "below"),
    [("12.4", "12.4", "14"), ("12.4.1", "12.4.1", "14"), ("12.4.99", "12.4.99", "14"), ("12", "12.9", "15")],
)
def test_a_known_release_needs_no_index(asked, shown, below):
    facts = nvcc_facts(asked, NO_INDEX)
    assert (facts["version"], facts["hosts"]["gcc"]["below"]) == (shown, below)


def test_a_release_with_no_package_has_only_what_is_stated():
    release = find_nvcc("11.5", NO_INDEX)
    assert release.stated == ("architectures", "standards")
    assert not release.packages
    assert "hosts" not in release.facts
    assert "89" not in release.facts["architectures"]


def test_a_release_that_never_was_is_refused_with_its_neighbours():
    with pytest.raises(InputError, match=r"--nvcc: there is no nvcc 12.7\nDid you mean 12.6 or 12.8\?"):
        nvcc_facts("12.7", NO_INDEX, where="--nvcc")


def test_a_new_release_is_read_from_its_wheels_once(index, resolver):
    index.add("nvidia-cuda-nvcc", "30.1.5", files={"nvidia/cu30/bin/nvcc": program("30.1.5")})
    index.add("nvidia-cuda-crt", "30.1.5", files={"nvidia/cu30/include/crt/host_config.h": HOST_CONFIG})
    release = find_nvcc("30", resolver)
    assert (release.minor, release.facts["architectures"], release.facts["standards"]) == ("30.1", ["90"], [11, 17])
    assert release.facts["hosts"]["gcc"]["below"] == "22"
    assert (len(release.packages), release.stated) == (2, ())
    assert find_nvcc("30", NO_INDEX) == release
    with pytest.raises(InputError, match=r"there is no nvcc 30\.2"):
        find_nvcc("30.2", resolver)


def test_wheels_without_the_limits_are_an_error_and_no_release_without_limits(index, resolver):
    index.add("nvidia-cuda-nvcc", "30.1.5", files={"nvidia/cu30/bin/nvcc": program("30.1.5")})
    with pytest.raises(MachineError, match=r"limits of nvcc 30\.1 were not found in nvidia_cuda_nvcc-30\.1\.5"):
        find_nvcc("30.1", resolver)


def test_cuda_12_is_read_from_conda_and_else_from_the_assemblers_wheel(index, resolver, channels):
    channels.add("cuda-nvcc-tools", "12.4.9", files={"bin/nvcc": program("12.4.9")})
    channels.add("cuda-crt-dev_linux-64", "12.4.9", files={"targets/x/include/crt/host_config.h": HOST_CONFIG})
    channels.add("cuda-nvcc-impl", "12.4.9", depends=["cuda-nvcc-tools", "cuda-crt-dev_linux-64"], files={"a": ""})
    files = {"nvidia/cuda_nvcc/bin/ptxas": program("12.5.1", ""), "nvidia/x/include/crt/host_config.h": HOST_CONFIG}
    index.add("nvidia-cuda-nvcc-cu12", "12.5.1", files=files)
    from_conda, from_wheel = (read_release(minor, resolver, CondaSolver()) for minor in ("12.4", "12.5"))
    assert (from_conda.facts["version"], from_conda.facts["standards"], from_conda.stated) == ("12.4.9", [11, 17], ())
    assert (from_wheel.facts["version"], from_wheel.stated) == ("12.5.1", ("standards",))
    assert from_conda.facts["hosts"] == from_wheel.facts["hosts"] == {"gcc": {"minimum": None, "below": "22"}}
    assert read_release("12.7", resolver, CondaSolver()) is None


def test_a_channels_releases_are_in_order_of_version(channels, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUMATRIX_CACHE", str(tmp_path / "cache"))
    for version, build in (("13.4.0", "a"), ("13.4.0", "b"), ("9.5.0", "a")):
        channels.add("gxx", version, build)
    assert tool_releases("gcc") == ["9.5.0", "13.4.0"]


def test_conda_specs_suit_the_platform():
    assert conda_specs("12.4.1", "13", ARM) == ["cuda-nvcc-impl=12.4", "gxx=13", "sysroot_linux-aarch64=2.28"]
    assert conda_specs("12.4.99", "13", WINDOWS) == ["cuda-nvcc-impl=12.4.99"]
    assert conda_specs(None, None) == []


@given(st.sampled_from(nvcc_releases()), st.sampled_from(nvcc_releases()))
def test_the_packages_of_a_release_select_that_release_and_no_other(asked, offered):
    version = offered.facts["version"]
    assert matches(conda_specs(asked.minor, None)[0], version, "0") == (asked == offered)
    pinned = [Requirement(text) for text in pypi_requirements(asked.minor) if "cccl" not in text]
    assert bool(pinned) == (numbers(asked.minor) >= (13,))
    assert all(requirement.specifier.contains(version) == (asked == offered) for requirement in pinned)


def test_the_compilers_among_some_packages():
    def tools(**versions):
        return conda_tools(DeclaredConda(name, version) for name, version in versions.items())

    assert tools(**{"cuda-toolkit": "12.4.1", "cuda-nvcc-tools": "12.4.131", "gxx_linux-64": ""}) == ("12.4.131", "")
    assert tools(**{"cudatoolkit": "11.8", "libgcc": "14.1", "cuda-version": "12.4"}) == (None, None)
    assert wheel_tools({"nvidia-cuda-nvcc": "13.5.79.post1"}) == ("13.5.79", None)
    assert wheel_tools({"nvidia-cuda-nvcc-cu12": "12.4.131"}) == (None, None)


def test_what_was_read_agrees_with_what_nvrtc_and_nvidia_say():
    for release in nvcc_releases():
        plain = tuple(name for name in release.facts["architectures"] if name.isdecimal())
        assert plain == hardware.compiler_targets(release.minor)
        assert set(hardware.nvcc_standards(release.minor)) <= set(release.facts["standards"])
        assert release.packages


@pytest.mark.network
@pytest.mark.long
@pytest.mark.parametrize("minor", ["11.8", "12.4", "13.0"])
def test_the_shipped_limits_are_those_of_the_real_packages(minor):
    assert read_release(minor, Resolver("3.11", Indexes()), CondaSolver()).facts == nvcc_release(minor).facts
