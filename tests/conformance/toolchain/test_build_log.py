import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumatrix.conformance.toolchain.build_log import exhaustion, first_error

SOURCE = "/tmp/gpumatrix-work/build/tmp/pip-req-build-a1b2"
NOISE = [
    "running build_ext",
    "[1/2] c++ -Werror=format-security -c ext.cpp -o error.o",
    "ext.cpp:3:1: warning: unused variable 'error' [-Wunused-variable]",
    'kernels.cu(4): warning #177-D: variable "CUDA_ERROR_OUT_OF_MEMORY" was declared but never referenced',
    "copying errors.py -> build/lib",
]
ENDING = """
  ninja: build stopped: subcommand failed.
  Traceback (most recent call last):
  subprocess.CalledProcessError: Command '['ninja', '-v']' returned non-zero exit status 1.
  RuntimeError: Error compiling objects for extension
  error: subprocess-exited-with-error
  ERROR: Failed building wheel for fast
error: failed-wheel-build-for-install
"""
ERRORS = [
    "ext.cpp:1:10: fatal error: THC/THC.h: No such file or directory",
    "ext.cpp:12:5: error: 'CUDA_ERROR_OUT_OF_MEMORY' was not declared in this scope",
    'kernels.cu(7): error: identifier "THCState" is undefined',
    "nvcc fatal   : Unsupported gpu architecture 'compute_120'",
    "ptxas kernels.ptx, line 9; error   : Feature '.bf16' requires .target sm_80 or higher",
    "g++: error: missing.cpp: No such file or directory",
    "x86_64-conda-linux-gnu-ld: cannot find -lcusolver: No such file or directory",
    "fast.pyx:3:8: undeclared name not builtin: long",
]


@given(st.lists(st.sampled_from(NOISE)), st.sampled_from(ERRORS), st.lists(st.sampled_from(NOISE + ERRORS)))
def test_the_first_error_is_found_among_warnings_and_later_errors(before, error, after):
    output = "\n".join(f"  {line}" for line in [*before, error, *after]) + ENDING
    assert first_error(output).line == error
    assert exhaustion(output) is None


@pytest.mark.parametrize(
    ("output", "line"),
    [
        (f"{SOURCE}/csrc/a.cu(1): error: no{ENDING}", "csrc/a.cu(1): error: no"),
        (f"probe.c:1:1: error: no aio\nFAILED: a.o\na.cu(1): error: no{ENDING}", "a.cu(1): error: no"),
        ("probe.c:1:1: error: no aio\nValueError: Unknown CUDA arch (13.0)", "ValueError: Unknown CUDA arch (13.0)"),
        ("a.cu(3): error: no\n  x;\nRuntimeError: Failed to build the CUDA library", "a.cu(3): error: no"),
        ("a.cu(3): error: no\nerror: [Errno 2] No such file or directory: 'a.o'", "a.cu(3): error: no"),
        ("RuntimeError:\nThe detected CUDA version (13.0)", "RuntimeError: The detected CUDA version (13.0)"),
        ("a.c:1:1: error: no\nerror: command '/opt/venv/bin/gcc' failed with exit code 1", "a.c:1:1: error: no"),
        ("CMake Error at CMakeLists.txt:3 (message):\n  no MPI", "CMake Error at CMakeLists.txt:3 (message): no MPI"),
        ("This needs a GPU.\n  error: subprocess-exited-with-error\n  note: not pip's fault", "This needs a GPU."),
    ],
)
def test_the_cause_is_told_from_what_builders_add(output, line):
    assert first_error(output).line == line


@pytest.mark.parametrize(
    "line",
    [
        "c++: fatal error: Killed signal terminated program cc1plus",
        "nvcc error   : 'cicc' died due to signal 9 (Kill signal)",
        "Killed",
        "a.cpp:9:1: fatal error: error writing to /tmp/cc.s: No space left on device",
        "cc1plus: out of memory allocating 65536 bytes after a total of 1048576 bytes",
    ],
)
def test_a_lack_of_memory_or_disk_is_recognised(line):
    assert exhaustion(f"FAILED: a.o\n  {line}{ENDING}") == line
