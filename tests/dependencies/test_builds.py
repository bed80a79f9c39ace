"""What a source tree would compile is told from its scripts, which are never run."""

import random
from textwrap import dedent
from types import SimpleNamespace

import pytest
from kit.dependencies import write

from gpumatrix.dependencies import build_settings
from gpumatrix.dependencies.builds.plan import plan_build
from gpumatrix.dependencies.builds.setup_script import SetupScript, fixed_requirements
from gpumatrix.dependencies.builds.tree import SourceTree, tree_in_folder
from gpumatrix.dependencies.texts import Texts
from gpumatrix.model.platforms import WINDOWS, Python
from gpumatrix.model.source_build import BuildConditions, build_variables

START = """
import os, subprocess, torch
from packaging.version import Version, parse
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, CppExtension, CUDAExtension
def nvcc():
    words = subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True).split()
    return parse(words[words.index("release") + 1].rstrip(","))
flags, kind = [], CUDAExtension
"""
END = "\nsetup(ext_modules=[kind('ops', ['ops.cpp'], extra_compile_args={'nvcc': flags})])\n"
CMAKE = '[build-system]\nrequires = ["scikit-build-core"]\nbuild-backend = "scikit_build_core.build"\n'


def tree_of(files):
    return SourceTree.of(files, lambda path: dedent(files[path]))


def plan_of(files, **conditions):
    return plan_build(tree_of(files), BuildConditions(**{"torch": "2.8.0", "torch_cuda": "12.8", **conditions}))


def compiled(body, files=None, **conditions):
    plan = plan_of({"setup.py": START + dedent(body) + END, "ops.cu": "", **(files or {})}, **conditions)
    return {**plan.compilation, "doubt": plan.doubt, "cuda_switch": plan.cuda_switch}


def only_if(condition):
    return f"kind = CUDAExtension if {condition} else CppExtension"


@pytest.mark.parametrize(
    ("body", "need", "switch"),
    [
        ("", "always", None),
        ("assert CUDA_HOME, 'no nvcc'", "always", None),
        (only_if("CUDA_HOME is not None"), "if-found", None),
        (only_if("torch.cuda.is_available() or os.getenv('FORCE_CUDA') == '1'"), "if-gpu", "FORCE_CUDA=1"),
        (only_if("torch.cuda.is_available() and CUDA_HOME or 'WITH_GPU' in os.environ"), "if-found", "WITH_GPU=1"),
        (only_if("'cu' in torch.__version__ and CUDA_HOME"), "if-found", None),
        ("try:\n    subprocess.call(['nvcc'])\nexcept OSError:\n    kind = CppExtension", "if-found", None),
    ],
)
def test_when_cuda_code_is_built(body, need, switch):
    found = compiled(body)
    assert (found["need"], found.get("switch"), found["builder"]) == (need, switch, "torch")
    assert (found["tools"][0], found["imports"], found["doubt"]) == ("nvcc", ["torch"], "")


def test_cuda_code_behind_a_variable_or_an_option_is_built_only_when_that_is_given():
    body = "import sys\n" + only_if("os.environ.get('OPS_CUDA', '0') == '1' or '--cuda_ext' in sys.argv")
    assert (compiled(body)["tools"], compiled(body)["cuda_switch"]) == (["c++", "Python.h"], "OPS_CUDA=1")
    assert "nvcc" in compiled(body, variables={"OPS_CUDA": "1"})["tools"]
    assert "nvcc" in compiled(body, arguments=["--cuda_ext"])["tools"]


GUARDED = """
    if nvcc() < Version("11.7"):
        raise RuntimeError("CUDA 11.7 is needed")
    for arch in os.getenv("OPS_ARCHS", "80;120").split(";"):
        if int(arch) < 100 or nvcc() >= Version("12.8"):
            flags += ["-gencode", f"arch=compute_{arch},code=sm_{arch}"]
"""


@pytest.mark.parametrize(
    ("conditions", "architectures"),
    [({"nvcc": "12.4"}, ["80"]), ({"nvcc": "12.8"}, ["80", "120"]), ({"variables": {"OPS_ARCHS": "90"}}, ["90"])],
)
def test_architectures_follow_the_scripts_guards_and_its_variable(conditions, architectures):
    found = compiled(GUARDED, **conditions)
    assert (found["architectures"], found["architecture_variable"]) == (architectures, "OPS_ARCHS")
    assert (found["minimum_cuda"], "asks_gpu" in found, "refusal" in found) == ("11.7", False, False)


def test_without_flags_of_its_own_a_build_follows_torchs_variable():
    assert (compiled("")["architecture_variable"], compiled("")["asks_gpu"]) == ("TORCH_CUDA_ARCH_LIST", True)
    assert compiled("os.environ.setdefault('TORCH_CUDA_ARCH_LIST', '7.0;8.6')")["architectures"] == ["70", "86"]


@pytest.mark.parametrize(
    ("flags", "has_ptx"),
    [
        ("-gencode arch=compute_70,code=sm_70", False),
        ("--generate-code=arch=compute_70,code=sm_70", False),
        ("-gencode=arch=compute_70,code=[sm_70,compute_70]", True),
        ("-arch=sm_70", True),
    ],
)
def test_whether_ptx_is_kept(flags, has_ptx):
    found = compiled(f"flags = {flags.split()}\nos.getenv('TARGET_ARCH')")
    assert (found["architectures"], found["has_ptx"], "architecture_variable" in found) == (["70"], has_ptx, False)


def test_the_last_standard_in_the_flags_counts():
    script = "setup(ext_modules=[CUDAExtension('a', ['a.cu'], extra_compile_args=['-std=c++11', '-std=c++14'])])"
    assert (plan_of({"setup.py": script}).compilation["standard"], "standard" in compiled("")) == (14, False)


def test_no_variable_helps_a_build_for_the_native_gpu():
    found = compiled("flags = ['-arch=native']")
    assert (found["asks_gpu"], "architecture_variable" in found) == (True, False)


@pytest.mark.parametrize("call", ["subprocess.check_call(['nvcc', '-shared', 'a.cu'])", "os.system('make')"])
def test_a_script_that_runs_a_build_tool_is_a_doubt(call):
    assert plan_of({"setup.py": f"import os, subprocess\n{call}\nsetup(name='a')", "a.cu": ""}).doubt


@pytest.mark.parametrize(
    ("line", "architectures"),
    [
        ('set_target_properties(a PROPERTIES CUDA_ARCHITECTURES "60;70")', ["60", "70"]),
        ("\n".join(f"set_property(TARGET t{n} PROPERTY CUDA_ARCHITECTURES {n})" for n in (60, 80)), ["60", "80"]),
        ('set(CMAKE_CUDA_FLAGS "${CMAKE_CUDA_FLAGS} -arch=sm_60")', ["60"]),
        ("target_compile_options(a PRIVATE -gencode arch=compute_${N},code=sm_${N})", None),
    ],
)
def test_cmakes_other_ways_to_name_architectures(line, architectures):
    plan = plan_of({"pyproject.toml": CMAKE, "CMakeLists.txt": f"project(a CUDA)\n{line}"})
    assert (plan.compilation.get("architectures"), bool(plan.doubt)) == (architectures, not architectures)


def test_a_script_that_asks_the_gpu_or_else_its_own_variable():
    body = """
        arch = os.getenv("OPS_ARCHS") or "%d%d" % torch.cuda.get_device_capability()
        flags.append(f"-gencode=arch=compute_{arch},code=sm_{arch}")
    """
    found = compiled(body, has_gpu=False)
    assert (found["asks_gpu"], found["architecture_variable"]) == (True, "OPS_ARCHS")
    assert found.keys().isdisjoint({"refusal", "architectures"})


def test_an_extension_whose_errors_are_ignored_is_optional():
    script = START + dedent("""
        class Lenient(torch.utils.cpp_extension.BuildExtension):
            def build_extensions(self):
                try:
                    super().build_extensions()
                except Exception:
                    self.extensions = []
        setup(ext_modules=[kind("ops", ["ops.cu"])], cmdclass={"build_ext": Lenient.with_options()})
    """)
    assert plan_of({"setup.py": script}).compilation["need"] == "optional"


def test_the_scripts_own_refusal_is_reported_with_its_line():
    body = "if nvcc() != parse(torch.version.cuda):\n    raise RuntimeError('another CUDA')"
    assert compiled(body, nvcc="12.4")["refusal"] == "setup.py:11: another CUDA"
    assert "refusal" not in compiled(body)
    assert "refusal" in compiled("assert torch.cuda.is_available()", has_gpu=False)


@pytest.mark.parametrize(
    "body",
    [
        "import probing\n" + only_if("probing.has_cuda()"),
        "import probing\nflags.append('-gencode=arch=compute_80,code=sm_80') if probing.is_new() else None",
        "import probing\nkind = CppExtension\nfor _ in probing.devices():\n    kind = CUDAExtension",
        "import probing\ndef f():\n    if probing.cpu:\n        return CppExtension\n    return kind\nkind = f()",
    ],
)
def test_what_cannot_be_told_is_a_doubt(body):
    assert plan_of({"setup.py": START + body + END, "ops.cu": ""}).doubt


def test_a_helper_module_is_followed_and_headers_are_collected():
    files = {
        "setup.py": "from setuptools import setup\nfrom tools.ops import found\nsetup(ext_modules=found())",
        "tools/ops.py": """
            import glob
            from torch.utils import cpp_extension
            def found():
                return [cpp_extension.CUDAExtension(path, [path]) for path in glob.glob("csrc/*.cu")]
        """,
        "csrc/ops.cu": '#include "common.h"',
        "csrc/common.h": "#include <ATen/cuda/CUDAContext.h>",
        "unbuilt/other.cu": "#include <cufft.h>",
        "third_party/fft/fft.cu": "#include <cufft.h>",
    }
    plan = plan_of(files)
    assert (plan.has_cuda, plan.undeclared_imports, plan.doubt) == (True, ["torch"], "")
    assert ("cusparse.h" in plan.compilation["files"], "cufft.h" in plan.compilation["files"]) == (True, False)


def test_build_requirements_and_a_download_of_a_wheel():
    script = """
        import torch, urllib.request
        from setuptools import setup
        class Cached(object):
            def run(self):
                urllib.request.urlretrieve("address", "ops.whl")
        extension = torch.utils.cpp_extension.CUDAExtension("ops", ["ops.cu"])
        setup(ext_modules=[extension], cmdclass={"bdist_wheel": Cached}, setup_requires=["psutil", "torch"])
    """
    plan = plan_of({"setup.py": script})
    assert (plan.build_requires, plan.undeclared_imports) == (["setuptools", "wheel", "psutil"], ["torch"])
    assert plan.compilation["downloads_wheel"]
    assert not plan_of({"setup.py": script, "pyproject.toml": "build-system.requires = ['torch']"}).undeclared_imports


WITH_FALLBACK = """
    from distutils.core import Extension, setup
    arguments = dict(name="wrapper", install_requires=["six"])
    try:
        setup(ext_modules=[Extension("fast", ["fast.c"])], **arguments)
    except Exception:
        setup(**arguments)
"""


def test_plain_c_with_a_fallback_is_optional_and_has_known_requirements():
    plan = plan_of({"setup.py": WITH_FALLBACK, "fast.c": ""})
    assert (plan.compilation["need"], plan.compilation["tools"], plan.doubt) == ("optional", ["cc", "Python.h"], "")
    assert fixed_requirements(tree_of({"setup.py": WITH_FALLBACK})) == ["six"]


@pytest.mark.parametrize("needs", ["['a'] if sys.version_info < (3, 8) else []", "open('absent.txt').readlines()"])
def test_requirements_that_vary_or_cannot_be_read_are_unknown(needs):
    assert fixed_requirements(tree_of({"setup.py": f"import sys\nsetup(install_requires={needs})"})) is None


def test_a_package_that_does_without_torch_does_not_need_it():
    script = "try:\n    import torch\nexcept ImportError:\n    pass\nsetup(name='a')"
    assert plan_of({"setup.py": script, "jit/ops.cu": ""}).compilation is None


def test_the_platform_decides_a_branch():
    assert "nvcc" not in compiled(only_if("os.name != 'nt'"), python=Python("3.12", WINDOWS))["tools"]


@pytest.mark.parametrize(
    ("text", "arguments", "expected"),
    [
        ("project(ops LANGUAGES CXX CUDA)\nset(CMAKE_CUDA_ARCHITECTURES 70 80-real)", "", ("always", ["70", "80"], "")),
        ("check_language(CUDA)\nif(CMAKE_CUDA_COMPILER)\nenable_language(CUDA)\nendif()", "", ("if-found", None, "")),
        ('option(USE_CUDA "" OFF)\nif(USE_CUDA)\nadd_subdirectory(gpu)\nendif()', "", "CMAKE_ARGS=-DUSE_CUDA=ON"),
        ('option(USE_CUDA "" OFF)\nadd_backend(CUDA)', "-DUSE_CUDA=on", ("always", None, "")),
        (
            'option(USE_CUDA "" ON)\nif(USE_CUDA AND NOT APPLE)\nadd_subdirectory(gpu)\nendif()',
            "",
            ("always", None, ""),
        ),
        ('option(USE_CUDA "" ON)\nif(USE_CUDA)\nadd_subdirectory(gpu)\nendif()', "-DUSE_CUDA=OFF", ""),
    ],
)
def test_cmake(text, arguments, expected):
    files = {"pyproject.toml": CMAKE, "CMakeLists.txt": text, "gpu/CMakeLists.txt": "enable_language(CUDA)", "a.cu": ""}
    plan = plan_of(files, variables={"CMAKE_ARGS": arguments})
    found = plan.compilation
    assert ((found["need"], found.get("architectures"), plan.doubt) if plan.has_cuda else plan.cuda_switch) == expected
    assert (found["builder"], plan.doubt) == ("cmake", "")


@pytest.mark.parametrize(
    ("name", "architectures"), [("${PROJECT_SOURCE_DIR}/cmake/Gpu.cmake", ["60"]), ("Gpu", ["60"]), ("${OTHER}", None)]
)
def test_a_file_that_cmake_includes_is_read_or_is_a_doubt(name, architectures):
    files = {"pyproject.toml": CMAKE, "cmake/Gpu.cmake": "set(CMAKE_CUDA_ARCHITECTURES 60)"}
    plan = plan_of({**files, "CMakeLists.txt": f"project(a CUDA)\ninclude(GNUInstallDirs)\ninclude({name})"})
    assert (plan.compilation.get("architectures"), bool(plan.doubt)) == (architectures, not architectures)


def test_settings_that_are_not_toml_are_a_doubt():
    assert "TOML" in plan_of({"setup.py": START + END, "pyproject.toml": "[build-system"}).doubt


def test_cmake_under_an_unknown_condition_is_a_doubt():
    text = "if(A STREQUAL B)\nenable_language(CUDA)\nendif()"
    assert plan_of({"pyproject.toml": CMAKE, "CMakeLists.txt": text}).doubt


def test_a_folder_is_read_without_its_environments(tmp_path):
    write(tmp_path, {"setup.py": START + END, "ops.cu": "", "env/pyvenv.cfg": "", "env/x.cu": "", ".git/y.cu": ""})
    assert tree_in_folder(tmp_path, Texts()).sources == ["ops.cu"]


@pytest.mark.parametrize(
    "script",
    [
        "a = 'x' * 10**12\nb = '%999999999d' % 1\nc = '{:999999999}'.format(1)\nd = 9**9**9",
        "a = ['x']\nfor _ in range(99):\n    a += a",
        "a = 'xx'\nfor _ in range(99):\n    a = a.replace('x', a) + f'{a}{a}'",
        "a = []\nfor _ in range(99):\n    a = [a, a]\nprint(a == a, str(a))",
        "def f():\n    f()\n    f()\n    f()\n    f()\nf()",
        "for a in range(999):\n    for b in range(999):\n        pass",
        "import re\nre.match('(a+)+$', 'a' * 40 + 'b')\nwhile True:\n    pass",
        "x = " + "[" * 5000,
        "print 'Python 2'",
        "break",
    ],
)
def test_a_script_cannot_take_much_time_or_memory(script):
    assert plan_of({"setup.py": script + "\nsetup(ext_modules=unknown.modules)", "a.cu": ""}).doubt


def test_nothing_of_a_script_is_run_and_it_sees_no_secret(tmp_path):
    trace = str(tmp_path / "trace")
    body = f"""
        open({trace!r}, "w").write("x")
        os.system("touch {trace}")
        exec("open({trace!r}, 'w')")
        raise RuntimeError(os.environ.get("BUILD_TOKEN", "") + os.environ.get("HF", ""))
    """
    plan = plan_of({"setup.py": START + dedent(body)}, variables=build_variables({"BUILD_TOKEN": "s3", "HF": "s3"}))
    assert ("s3" in repr(plan), list(tmp_path.iterdir())) == (False, [])


def random_script(rng):
    """Return a script whose `secret()` is unknown to the reader."""
    atoms = ["torch.cuda.is_available()", "CUDA_HOME is None", "os.getenv('A') == '1'", "x", "x > 1", "secret()", "ops"]

    def condition():
        return rng.choice(["{}", "not {}", "{} and {}", "{} or {}"]).format(*rng.choices(atoms, k=2))

    def block(depth, jumps):
        lines = []
        for _ in range(rng.randint(1, 3)):
            simple = ["x = 0", "x += 1", "kind = CUDAExtension", "kind = CppExtension", "ops = []", *jumps]
            head = rng.choice(["", "if", "if", "for"]) if depth else ""
            if head == "for":
                lines += ["for _ in (1, 2):", *block(depth - 1, ["return ops", "break", "continue"])]
            elif head:
                lines += [f"if {condition()}:", *block(depth - 1, jumps), "else:", *block(depth - 1, jumps)]
            else:
                lines.append(rng.choice([*simple, *["ops.append(kind('a', ['a.cpp']))"] * 3]))
        return [f"    {line}" for line in lines]

    body = "\n".join(block(2, ["return ops"]))
    return f"def found(x, kind, ops):\n{body}\n    return ops\nsetup(ext_modules=found(0, CppExtension, []))"


@pytest.mark.parametrize("seed", range(2))
def test_a_certain_answer_agrees_with_running_the_script(seed):
    rng, certain = random.Random(seed), 0
    for _ in range(60):
        text, has_gpu, nvcc, value = (
            random_script(rng),
            rng.random() < 0.5,
            rng.choice([None, "12.8"]),
            rng.choice("01"),
        )
        conditions = BuildConditions(nvcc=nvcc, has_gpu=has_gpu, variables={"A": value})
        script = SetupScript(tree_of({"setup.py": START + "from hidden import secret\n" + text}), conditions)
        for _ in range(4):
            built = []
            names = {
                "torch": SimpleNamespace(cuda=SimpleNamespace(is_available=lambda has_gpu=has_gpu: has_gpu)),
                "os": SimpleNamespace(getenv={"A": value}.get),
                "CUDA_HOME": nvcc,
                "CUDAExtension": lambda *_: "cuda",
                "CppExtension": lambda *_: "cpp",
                "secret": lambda: rng.random() < 0.5,
                "setup": lambda ext_modules, built=built: built.extend(ext_modules),
            }
            exec(text, names)
            if script.has_cuda or not script.has_unknown_extensions:
                certain += 1
                assert script.has_cuda == ("cuda" in built), text
    assert certain > 120


@pytest.mark.parametrize(("value", "is_isolated"), [("", True), ("1", True), ("0", False), ("false", False)])
def test_pips_setting_for_isolation_is_inverted(value, is_isolated):
    assert build_settings.of_pip({"no-build-isolation": value}).is_isolated("ops") is is_isolated


def test_uvs_settings_are_by_package():
    settings = build_settings.of_uv(
        {"no-build-isolation-package": ["My_Ops"], "extra-build-variables": {"my-ops": {"FORCE_CUDA": "1"}}}
    )
    assert (settings.is_isolated("my-ops"), settings.is_isolated("other")) == (False, True)
    assert (settings.variables_for("my-ops"), settings.variables_for("other")) == ({"FORCE_CUDA": "1"}, {})
