"""What a wheel compiles at run time. tests/field/test_run_time_compilers.py has the real packages."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from gpumatrix.conformance.toolchain.compiler_calls import find_call
from gpumatrix.conformance.toolchain.run_time import MOST_FILES, mark_optional, read_compilation

IMPORT = "from torch.utils.cpp_extension import load\n"
AT_IMPORT = f"{IMPORT}ops = load('ops', ['ops.cu'])\n"
ON_USE = f"{IMPORT}def build():\n    return load('ops', ['ops.cu'])\n"
SEEKS = f"{ON_USE}assert torch.utils.cpp_extension.CUDA_HOME\n"
OWN_NVCC = "import subprocess\nsubprocess.run([os.environ['CUDA_HOME'] + '/bin/nvcc', '-c', '-lcudart', 'ninja'])\n"
LAUNCHER = "import subprocess\ncc = os.environ.get('CC')\nrun([cc, '-shared', sysconfig.get_paths()['include']])\n"
KERNEL = {"p/csrc/ops.cu": "#include <ATen/cuda/CUDAContext.h>"}


def modules(count, text="", folder="p"):
    return {f"{folder}/m{number}.py": text for number in range(count)}


def read(files, requires=(), reads=None):
    def content(path):
        ([] if reads is None else reads).append(path)
        return files.get(path, "").encode()

    return read_compilation(files, content, requires)


def summary(files, requires=()):
    found = read(files, requires)
    return found and f"{found['when']} {found['need']} {found['builder']} {','.join(found['tools'])}".strip()


TORCH = "torch nvcc,c++,Python.h,ninja"
CASES = {
    "at-import": ({"p/__init__.py": AT_IMPORT, **KERNEL, **modules(99)}, f"import always {TORCH}"),
    "imported-by-package": (
        {"p/__init__.py": "from . import ext", "p/ext.py": AT_IMPORT, **KERNEL},
        f"import always {TORCH}",
    ),
    "imported-on-use": ({"p/__init__.py": "", "p/ext.py": AT_IMPORT, **KERNEL}, f"use if-gpu {TORCH}"),
    "demands-a-toolkit": ({"p/builder.py": SEEKS, **KERNEL, **modules(9)}, f"use if-gpu {TORCH}"),
    "mostly-cuda": ({"p/jit.py": ON_USE, **KERNEL}, f"use if-gpu {TORCH}"),
    "one-feature": ({"p/jit.py": ON_USE, **KERNEL, **modules(9)}, f"use optional {TORCH}"),
    "one-model-of-many": ({"p/ext.py": AT_IMPORT + SEEKS, **KERNEL, **modules(99)}, f"use optional {TORCH}"),
    "built-already": ({"p/__init__.py": AT_IMPORT, **KERNEL, "p/_C.abi3.so": ""}, f"use optional {TORCH}"),
    "own-nvcc": ({"p/jit/cpp_ext.py": OWN_NVCC, **KERNEL}, "use if-gpu cuda-home nvcc,c++,ninja"),
    "users-kernels": ({"pycuda/compiler.py": "subprocess.run(['nvcc', '--cubin'])"}, "use optional path nvcc,c++"),
    "launcher": ({"p/runtime/build.py": LAUNCHER, "p/nvidia/driver.c": ""}, "use if-gpu triton cc,Python.h"),
    "nvrtc": ({"p/cuda/compiler.py": "nvrtc.compileProgram(p)", "p/include/a.cuh": ""}, "use if-gpu cupy"),
    "sources-only": ({"p/__init__.py": "", **KERNEL}, None),
    "reports-nvcc": ({"p/env.py": "subprocess.run(['nvcc', '--version'])", **KERNEL}, None),
    "in-a-docstring": ({"p/__init__.py": f'"""\n{AT_IMPORT}"""\n# cpp_extension.load()', **KERNEL}, None),
    "another-load": ({"p/__init__.py": f"{IMPORT}json.load(file)\ndef load(): pass", **KERNEL}, None),
    "in-its-tests": ({"p/tests/test_ops.py": AT_IMPORT, "setup.py": AT_IMPORT, **KERNEL}, None),
}


@pytest.mark.parametrize(("files", "expected"), CASES.values(), ids=CASES)
def test_each_kind_of_wheel(files, expected):
    assert summary(files) == expected


def test_inline_and_cpu_sources_are_sought_in_a_small_package():
    inline = "import torch.utils.cpp_extension as ce\nce.load_inline('x', cpp, cuda_sources=source)"
    assert summary({"p.py": inline}) == f"import always {TORCH}"
    assert summary({"p.py": AT_IMPORT.replace(".cu", ".cpp")}, ["torch"]) == "import always torch c++,Python.h,ninja"


@pytest.mark.parametrize(
    ("source", "need", "switch"),
    [
        ("if os.environ.get('USE_CUDA') == '1':\n    load()", "optional", "USE_CUDA=1"),
        ("JIT = os.getenv('P_JIT')\nif JIT == 'True':\n    load()", "optional", "P_JIT=True"),
        ("if not os.getenv('NO_JIT'):\n    load()", "always", None),
        ("if os.getenv('NO_JIT', '0') == '0':\n    load()", "always", None),
        ("if os.getenv('JIT', '1') == '1':\n    load()", "always", None),
        ("if torch.version.hip:\n    load()", "optional", None),
        ("if not torch.cuda.is_available():\n    load()", "optional", None),
        ("if torch.cuda.is_available():\n    pass\nelse:\n    load()", "optional", None),
        ("def get():\n    return load()\n_C = get()", "always", None),
        ("if torch.cuda.is_available():\n    load()", "if-gpu", None),
        ("try:\n    load()\nexcept Exception:\n    ops = None", "optional", None),
        ("try:\n    load()\nexcept Exception:\n    raise ImportError", "always", None),
        ("try:\n    import p._C\nexcept ImportError:\n    ops = load \\\n    ()", "always", None),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_switch_or_a_fallback_makes_it_optional(source, need, switch, newline):
    found = read({"p/__init__.py": (IMPORT + source).replace("\n", newline), **KERNEL})
    assert (found["need"], found.get("switch")) == (need, switch)


def test_a_package_tells_its_headers_and_its_own_rule_on_versions():
    rule = "minor_ok = {12: ['12.0', '12.1']}\nif torch.version.cuda != nvcc:\n    raise CUDAMismatchException\n"
    found = read({"p/builder.py": SEEKS + rule, **KERNEL})
    assert (found["checks_cuda_major"], found["interchangeable_cuda"]) == (True, ["12.0", "12.1"])
    assert ({"cusparse.h", "libcudart.so"} <= {*found["files"]}, found["evidence"]) == (True, "p/builder.py:3")


def test_prebuilt_kernels_spare_the_compilation():
    found = {"p": read({"p/jit/cpp_ext.py": OWN_NVCC, "p/jit/env.py": "import p_jit_cache, p_cubin", **KERNEL})}
    assert mark_optional(found, {"p": [], "p-cubin": []})["p"]["need"] == "if-gpu"
    assert mark_optional(found, {"p": [], "p-jit-cache": []})["p"]["need"] == "optional"


def test_a_build_in_place_of_another_wheel_is_needed_only_without_that_wheel():
    source = f"{IMPORT}try:\n    import p_cuda\nexcept ImportError:\n    p_cuda = load()\n"
    found = {"p": read({"p/__init__.py": source, **KERNEL})}
    needs = [mark_optional(found, dict.fromkeys(names, ()))["p"]["need"] for names in (["p"], ["p", "p-cuda"])]
    assert needs == ["always", "optional"]


def test_a_condition_that_is_not_understood_is_not_taken_to_hold():
    assert read({"p/__init__.py": f"{IMPORT}if wanted():\n    load()", **KERNEL, **modules(9)})["need"] == "optional"


def test_triton_matters_to_a_package_of_kernels_but_not_to_torch():
    requires = {"torch": ["triton==3.4.0; platform_system == 'Linux'"], "triton": [], "kernels": ["triton"]}
    found = {"triton": read(CASES["launcher"][0]), "kernels": read(modules(30, "@triton.jit", "p/ops"), ["triton"])}
    assert {name: each["need"] for name, each in mark_optional(found, requires).items()} == {
        "triton": "optional",
        "kernels": "if-gpu",
    }
    assert mark_optional(found, {"triton": [], "torch": []})["triton"]["need"] == "optional"
    assert mark_optional(found, {"triton": []})["triton"]["need"] == "if-gpu"
    assert read({**modules(11), "p/triton_ops.py": "@triton.jit"}, ["triton"]) is None


def test_few_files_are_read_and_none_of_an_ordinary_wheel():
    reads = []
    read({**modules(500), "p/build.py": "", "p/core.c": "", "p/_core.so": ""}, ["numpy", "torch"], reads)
    assert reads == []
    read({**modules(500, folder="p/jit"), **KERNEL}, ["torch"], reads)
    assert len(reads) == MOST_FILES


@seed(5)
@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from([*"\n\t \\()'\"#:", '"""', "load(", "try:", "except", "if ", "def ", "x = ", "getenv('A'"])
    )
)
def test_any_text_is_scanned_without_an_error(pieces):
    source = IMPORT + "".join(pieces)
    call = find_call(source)
    assert call is None or "load" in source.split("\n")[call.line - 1]
