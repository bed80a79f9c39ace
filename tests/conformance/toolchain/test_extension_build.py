"""When the suite's extension counts against an environment, and when it is only not run."""

import sys
from types import ModuleType, SimpleNamespace

import pytest
from kit.toolkits import program

from gpumatrix.conformance.marks import NotRun
from gpumatrix.conformance.support import extensions

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="nvcc is a shell script")
RULES = {"cuda": "12.8", "minimum": {"gcc": "9"}, "standard": 17, "architectures": ["70", "75", "90", "90a", "120"]}
FAILED = RuntimeError("Error building extension: [1/2] nvcc -c\nFAILED: a.o\nStream.h(9): error: broken header\n")


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Build with a stand-in for torch's builder, which returns the architectures that it was asked for."""

    def build(*capabilities, version="12.4.1", gcc="12.2", error=None, plain="", cuda="12.8"):
        def load(*_, **__):
            if error:
                raise error
            return extensions.os.environ["TORCH_CUDA_ARCH_LIST"]

        nvcc = {"path": str(program(tmp_path / "nvcc", plain)), "root": "", "version": version}
        tools = {"nvcc": {**nvcc, "architectures": ["75", "90", "90a"]}, "host": {"family": "gcc", "version": gcc}}
        monkeypatch.setattr(extensions, "tools_of", lambda _: (tools, "ninja"))
        monkeypatch.setattr(extensions, "read_torch_rules", lambda _: {**RULES, "cuda": cuda})
        monkeypatch.setitem(sys.modules, "torch.utils.cpp_extension", SimpleNamespace(load=load, CUDA_HOME=None))
        return extensions.built_extension(ModuleType("torch"), capabilities)

    return build


def test_it_builds_for_the_nearest_architecture_that_both_nvcc_and_torch_know(build):
    assert (build(), build("7.5", "12.0")) == ("7.5+PTX", "7.5+PTX;9.0+PTX")


@pytest.mark.parametrize(
    ("capability", "options", "reason"),
    [
        ("9.0", {"version": "13.0.88"}, "same major version"),
        ("9.0", {"gcc": "8.5.0"}, "gcc 9 or later"),
        ("7.0", {}, "compute capability 7.0"),
        (
            "9.0",
            {"error": FAILED, "plain": "echo 'host_config.h:143:2: error: unsupported GNU version' >&2; exit 1"},
            "unsupported GNU",
        ),
        ("9.0", {"error": ImportError("version `GLIBCXX_3.4.32' not found")}, "GLIBCXX_3.4.32"),
    ],
)
def test_tools_that_do_not_fit_are_no_failure(build, capability, options, reason):
    with pytest.raises(NotRun, match=reason):
        build(capability, **options)


def test_a_failure_with_working_tools_gives_the_first_error(build):
    with pytest.raises(AssertionError, match=r"load failed: Stream.h\(9\): error: broken header$"):
        build(error=FAILED)
    with pytest.raises(ImportError, match="undefined symbol"):
        build(error=ImportError("undefined symbol: _ZN3c106DeviceC1ERKSs"))


def test_a_cpu_build_of_torch_is_skipped(build):
    with pytest.raises(pytest.skip.Exception, match="without CUDA"):
        build(cuda=None)
