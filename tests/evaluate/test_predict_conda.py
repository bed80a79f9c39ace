"""Predicting environments of conda packages and wheels, from miniature packages with real binaries."""

import hashlib
from dataclasses import dataclass
from datetime import date

import pytest
from diagnose.planted import fatbin, library
from kit.conda import distribution
from kit.field import NUMPY_1, NUMPY_2
from kit.wheels import make_wheel

from gpumatrix.evaluate.predict import Predictor
from gpumatrix.evaluate.predicted_runtimes import this_machines_runtime
from gpumatrix.model.declared import DeclaredConda, DeclaredInImage, System, SystemLibrary
from gpumatrix.model.lock import Lock, Wheel
from gpumatrix.model.platforms import LINUX, WINDOWS
from gpumatrix.model.result import Build
from gpumatrix.model.row import Matrix, Row
from gpumatrix.nvidia.fleet import machine_of
from gpumatrix.sources.conda.solver import CondaSolver, Request
from gpumatrix.subjects.subject import Contents
from gpumatrix.system.progress import Progress

pytestmark = pytest.mark.miniature

RPATH, RUNPATH = "-Wl,--disable-new-dtags,-rpath,$ORIGIN", "-Wl,--enable-new-dtags,-rpath,$ORIGIN"
ON_PATH = {"LD_LIBRARY_PATH": "$LD_LIBRARY_PATH:${CONDA_PREFIX}/lib/"}
SITE = "lib/python3.11/site-packages"


def linked(name, symbol, provider, *options):
    """A library that needs a function from another."""
    source = f"int {symbol}(void); void *uses_{symbol} = {symbol};"
    return library(name, source, "-Wl,--no-as-needed", str(defining(provider, symbol)), *options)


def defining(name, symbol):
    return library(name, f"int {symbol}(void) {{ return 0; }}")


def torch_files(cuda, numpy=NUMPY_2):
    return {"torch/__init__.py": "", "torch/version.py": f"cuda = {cuda!r}\n", "torch/lib/libtorch_python.so": numpy}


def tensorflow_files(search=RUNPATH):
    info = [("is_cuda_build", True), ("cuda_compute_capabilities", ["sm_60", "compute_80"])]
    macros = {"CUDA": "11.2", "CUDART": "11.0", "CUDNN": "8"}
    header = "".join(f'#define TF_{name}_VERSION "{value}"\n' for name, value in macros.items())
    return {
        "tensorflow/__init__.py": "",
        "tensorflow/python/platform/build_info.py": f"build_info = collections.OrderedDict({info})\n",
        "tensorflow/include/third_party/gpus/cuda/cuda_config.h": header,
        "tensorflow/libtensorflow_framework.so.2": library("loader", "int x;", search).read_bytes(),
    }


@dataclass
class Fixed:
    """A subject whose contents are given."""

    given: Contents

    def contents(self):
        return self.given

    def expected(self, facts):
        return {}


class World:
    def __init__(self, channels, folder):
        self.channels, self._folder = channels, folder
        channels.add_python()
        for version in ("1.26.4", "2.1.0"):
            channels.add("numpy", version, files=distribution("numpy", version))
        self.add_library("cudatoolkit", "11.2.2", defining("libcudart.so.11.0", "cudaMalloc"), "libcudart.so.11.2.152")
        self.add_library("cudatoolkit", "10.2.89", defining("libcudart.so.10.2", "cudaMalloc"), "libcudart.so.10.2.89")
        for version in ("8.0.5.39", "8.1.0.77"):
            self.add_library(
                "cudnn", version, library("libcudnn.so.8", fatbin([60, 80], [80], (7, 2))), "libcudnn.so.8.1.0"
            )

    def add_library(self, name, version, binary, file):
        self.channels.add(name, version, files={f"lib/{file}": binary}, links={f"lib/{binary.name}": file})

    def add_pytorch(self, numpy=NUMPY_2, padding=0):
        """Split over two packages, as conda-forge's is."""
        kernels = linked("libtorch_cuda.so", "cudaMalloc", "libcudart.so.11.0", RPATH)
        files = {"lib/libtorch_cuda.so": kernels, "include/ATen/cuda/CUDAConfig.h": "code=sm_60;code=sm_80"}
        files["share/padding"] = bytes(padding)
        self.channels.add("libtorch", "2.5.1", "cuda112_0", ["cudatoolkit 11.2.*", "cudnn >=8.1.0.77,<9"], files)
        self.channels.add(
            "pytorch",
            "2.5.1",
            "cuda112_py311_0",
            ["libtorch", "python"],
            distribution("torch", "2.5.1.post3", torch_files("11.2", numpy)),
            links={f"{SITE}/torch/lib/libtorch_cuda.so": "../../../../libtorch_cuda.so"},
            extension=".tar.bz2",
        )

    def wheel(self, name, version, files):
        path = make_wheel(self._folder, name, version, files=files)
        data = path.read_bytes()
        return Wheel(
            name=name, version=version, file=path.name, sha256=hashlib.sha256(data).hexdigest(), size=len(data)
        )

    def predict(self, specs=(), wheels=(), *, env=None, gpu="A100", driver="550", limit=None, **more):
        platform = more.pop("platform", LINUX)
        conda = CondaSolver().solve(Request(specs, platform=platform)).packages if specs else ()
        lock = Lock(row={}, as_of=date(2026, 1, 1), wheels=tuple(wheels), conda=conda)
        row = Row("it", "3.11", platform=platform, env=tuple((env or {}).items()))
        contents = Contents(row, lock, lambda wheel: (self._folder / wheel.file).as_uri(), **more)
        predictor = Predictor(Matrix(None, ()), machine_of(gpu, driver), progress=Progress(), read_limit=limit)
        self.prediction = predictor.predict(Fixed(contents))
        return self.prediction.result

    def codes(self, *arguments, **options):
        result = self.predict(*arguments, **options)
        return [found.code for found in (*result.findings, *result.gaps)]


@pytest.fixture
def world(channels, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUMATRIX_CACHE", str(tmp_path / "cache"))
    return World(channels, tmp_path / "wheels")


def test_a_framework_is_read_from_all_its_packages_once(world):
    world.add_pytorch()
    result = world.predict(["pytorch", "numpy"])
    assert (result.findings, result.gaps) == ((), ())
    build = Build(version="2.5.1", cuda="11.2", cudnn_compiled="8.1.0", cudnn_loaded="8.1.0", cubins=("60", "80"))
    assert result.builds == {"torch": build}
    assert result.installed["cuda"] == "11.2.2"
    assert world.codes(["pytorch"], gpu="K80", driver="470") == ["gpu-unsupported"]
    assert sorted(world.channels.downloads) == ["cudatoolkit", "cudnn", "libtorch", "pytorch"]


def test_a_framework_over_the_read_limit_is_a_gap(world):
    world.add_pytorch(padding=11_000_000)
    assert set(world.codes(["pytorch"], limit=1000)) == {"not-read", "unknown-gpu-code"}
    assert world.codes(["pytorch"], limit=1000, driver="440")[0] == "driver-too-old"
    assert "libtorch" not in world.channels.downloads


def test_a_cpu_build(world):
    world.channels.add("pytorch", "2.8.0", "cpu_0", files=distribution("torch", "2.8.0", torch_files(None)))
    assert world.codes(["pytorch"]) == ["cpu-only-build"]


def test_numpy_from_a_wheel_replaces_condas(world):
    world.add_pytorch(numpy=NUMPY_1)
    assert world.codes(["pytorch", "numpy<2"]) == []
    assert world.codes(["pytorch", "numpy<2"], [world.wheel("numpy", "2.0", {})]) == ["numpy-abi"]
    assert world.prediction.facts["conda"]["overwritten"] == [{"conda": "numpy", "wheel": "numpy", "kind": "replaced"}]


def test_a_cpu_variant_is_checked_against_condas_numpy(world):
    files = {"tensorflow/__init__.py": "", "tensorflow/python/framework/fast_tensor_util.so": NUMPY_1}
    assert world.codes(["numpy=2"], [world.wheel("tensorflow-cpu", "2.10.1", files)]) == ["numpy-abi", "cpu-only-build"]


def test_a_wheel_finds_condas_cuda_by_the_library_path_or_by_pythons_rpath(world):
    specs, tensorflow = ["cudatoolkit=11.2", "cudnn=8.1"], world.wheel("tensorflow", "2.10.1", tensorflow_files())
    (finding,) = world.predict(specs, [tensorflow]).findings
    assert (finding.code, "{conda-prefix}/lib" in finding.fix) == ("library-not-found", True)
    assert world.codes(specs, [tensorflow], env=ON_PATH) == []
    assert world.codes(["cudatoolkit=11.2", "cudnn=8.0"], [tensorflow], env=ON_PATH) == ["cudnn-too-old"]
    assert world.codes(["cudatoolkit=10.2", "cudnn=8.1"], [tensorflow], env=ON_PATH) == ["library-not-found"]
    assert world.codes(specs, [world.wheel("tensorflow-gpu", "1.15.5", tensorflow_files(RPATH))]) == []


@pytest.mark.parametrize(
    "files",
    [
        {"etc/conda/activate.d/path.sh": 'export LD_LIBRARY_PATH="${CONDA_PREFIX}/lib:$LD_LIBRARY_PATH"\n'},
        {"etc/conda/env_vars.d/path.json": '{"LD_LIBRARY_PATH": "$CONDA_PREFIX/lib"}'},
    ],
)
def test_a_packages_activation_sets_the_library_path(world, files):
    world.channels.add("paths", "1", files=files)
    specs, wheels = ["cudatoolkit", "cudnn", "paths"], [world.wheel("tensorflow", "2.10.1", tensorflow_files())]
    assert world.codes(specs, wheels) == []


def test_a_wheel_is_linked_against_condas_framework(world):
    world.add_pytorch()

    def extension(symbol):
        return [world.wheel("ops", "1", {"ops/_C.so": linked("_C.so", symbol, "libtorch_cuda.so").read_bytes()})]

    assert world.codes(["pytorch"], extension("uses_cudaMalloc")) == []
    assert world.codes(["pytorch"], extension("uses_cudaFree")) == ["binary-mismatch"]


def test_condas_extension_is_linked_against_the_wheel_that_replaces_its_framework(world):
    world.add_pytorch()
    binary = linked("_C.so", "uses_cudaMalloc", "libtorch_cuda.so", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../../..")
    files = distribution("vision", "1", {"vision/_C.so": binary})
    world.channels.add("vision", "1", depends=["pytorch"], files=files)
    assert world.codes(["vision"]) == []
    files = {
        **torch_files("11.2"),
        "torch/lib/libtorch_cuda.so": defining("libtorch_cuda.so", "uses_cudaFree").read_bytes(),
    }
    files["torch/include/ATen/cuda/CUDAConfig.h"] = "code=sm_80"
    assert "binary-mismatch" in world.codes(["vision"], [world.wheel("torch", "2.8.0", files)])


def test_a_wheel_overwrites_files_of_a_conda_package_with_another_name(world):
    world.channels.add("tensorflow-base", "2.10.0", files=distribution("tensorflow", "2.10.0", tensorflow_files(RPATH)))
    files = {**tensorflow_files(RPATH), "tensorflow/libtensorflow_framework.so.2": "another size"}
    codes = world.codes(["tensorflow-base", "cudatoolkit", "cudnn"], [world.wheel("tensorflow-gpu", "2.9.0", files)])
    assert "file-collision" in codes


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ("pytorch=1.7.1=py3.8_cuda11.0.221_cudnn8.0.5_0", []),
        ("pytorch=1.7.1=py3.8_cuda11.0.221_cudnn8.0.5_0 numpy=2.0.1", ["numpy-abi"]),
        ("pytorch=1.7.1=py3.8_cuda11.0.221_cudnn8.0.5_0 cudatoolkit=10.2", ["library-not-found"]),
        ("pytorch=1.7 cudatoolkit=10.1", ["gpu-unsupported"]),
        ("pytorch=1.7.1 cudatoolkit=11.6", ["conda-package", "unknown-gpu-code"]),
        ("pytorch=2.5.1 pytorch-cuda=12.1", []),
        ("pytorch=2.5.1=*cuda12* pytorch-cuda=12.1", []),
        ("pytorch=1.12.1=py3.9_cuda11* cudatoolkit=11.3", []),
        ("pytorch=1.12.1 cudatoolkit=11.3 torchvision=0.13.1=py39_cu113", []),
        ("pytorch=1.12.1 cudatoolkit=11.3 torchvision=0.13.1=py39_cpu", ["cpu-only-build"]),
        ("pytorch=2.5.1=cuda120_py311h7a71dd8_303", ["unknown-gpu-code"]),
        ("pytorch=1.7.1 cpuonly cudatoolkit=11.0", ["cpu-only-build"]),
        ("pytorch=1.7.1", ["conda-package"]),
        ("pytorch", ["conda-package"]),
        ("tensorflow=2.4.1=mkl_py38hb2083e0_0", ["cpu-only-build"]),
        ("tensorflow-gpu=2.4.1 tensorflow=2.4.1=gpu_py38h8a7d6ce_0 cudatoolkit=11.0 cudnn=8.0", ["unknown-gpu-code"]),
        ("tensorflow-gpu=1.14 cudatoolkit=10.0", ["gpu-unsupported", "unknown-gpu-code"]),
        ("jax=0.4.25 jaxlib=0.4.25=cuda120py310h3e99930_200", ["unknown-gpu-code"]),
    ],
)
def test_packages_are_judged_by_their_pins(world, pins, expected):
    declared = [DeclaredConda(*pin.split("=")) for pin in pins.split()]
    assert world.codes(declared=declared) == expected
    assert any(pins.split()[0] in note for note in world.prediction.result.notes)


def test_only_pytorchs_own_builds_let_the_solver_choose_numpy_2(world):
    def codes(channel):
        return world.codes(["numpy"], declared=[DeclaredConda("pytorch", "2.0.1", "", channel)])

    assert ("numpy-abi" in codes("pytorch"), "numpy-abi" in codes("defaults")) == (True, False)


def test_a_wheels_folder_is_named_by_way_of_the_prefix(world):
    cudnn = world.wheel("nvidia-cudnn-cu11", "8.6.0.163", {"nvidia/cudnn/lib/libcudnn.so.8": ""})
    wheels = [world.wheel("tensorflow", "2.12.0", tensorflow_files()), cudnn]
    path = f"$CONDA_PREFIX/lib/:$CONDA_PREFIX/{SITE}/nvidia/cudnn/lib"
    assert world.codes(["cudatoolkit"], wheels, env={"LD_LIBRARY_PATH": path}) == []


def test_a_wheel_beside_a_pinned_toolkit(world):
    wheels = [world.wheel("tensorflow", "2.10.1", tensorflow_files())]

    def codes(*pins):
        return world.codes((), wheels, env=ON_PATH, declared=[DeclaredConda(*pin.split("=")) for pin in pins])

    assert codes("cudatoolkit=11.2", "cudnn=8.1") == []
    assert codes("cudatoolkit=11.2") == codes("cudatoolkit=10.2", "cudnn=8.1") == ["library-not-found"]
    assert codes("cudatoolkit", "cudnn=8.1") == codes("cudatoolkit=11.2", "cudnn") == ["conda-package"]


def test_an_images_libraries_and_framework(world):
    def system(cudnn, folders=("/usr/local/cuda/lib64", "/usr/lib")):
        cudart = SystemLibrary("/usr/local/cuda/lib64/libcudart.so.11.0", "11.2.2")
        return System((cudart, SystemLibrary("/usr/lib/libcudnn.so.8", cudnn)), folders)

    wheels = [world.wheel("tensorflow", "2.10.1", tensorflow_files())]
    assert world.codes((), wheels, system=system("8.1.1")) == []
    assert world.prediction.result.installed["cuda"] == "11.2.2"
    assert world.codes((), wheels, system=system("8.0.5")) == ["cudnn-too-old"]
    assert world.codes((), wheels, system=system("8.1.1", ("/usr/lib",))) == ["library-not-found"]
    assert world.prediction.facts["unsearched_copies"] == ["/usr/local/cuda/lib64/libcudart.so.11.0"]

    torch = [DeclaredInImage("torch", "1.8.0a0", "the release notes", Build(cuda="11.1", cubins=("80",)))]
    wheels = [world.wheel("ops", "1", {"ops/_C.so": linked("_C.so", "anything", "libtorch_cuda.so").read_bytes()})]
    assert world.codes((), wheels, declared=torch, system=System()) == []
    assert world.codes(declared=torch, gpu="T4") == ["gpu-unsupported"]
    assert world.codes(declared=[DeclaredInImage("torch", "2.0", "its tag")]) == ["framework-not-examined"]


def test_a_symbol_that_an_unread_library_may_define_is_not_missed(world):
    needed = defining("libcudart.so.11.0", "cudaMalloc"), defining("libcufile.so.0", "cudaMallocFile")
    source = "int cudaMallocFile(void); void *use = cudaMallocFile;"
    kernels = library("libtorch_cuda.so", source, "-Wl,--no-as-needed", *map(str, needed), RPATH)
    files = {**torch_files("11.2"), "torch/lib/libtorch_cuda.so": kernels}
    files["torch/include/ATen/cuda/CUDAConfig.h"] = "code=sm_80"
    world.add_library("libcufile", "1.0", needed[1], "libcufile.so.1.0")
    world.channels.add("pytorch", "2.5.1", "cuda_0", ["cudatoolkit", "libcufile"], distribution("torch", "2.5", files))
    assert world.codes(["pytorch"]) == []


def test_a_wheel_loads_the_systems_cxx_runtime_before_a_module_that_needs_condas(world, tmp_path):
    if not this_machines_runtime():
        pytest.skip("needs the system's libstdc++")
    (tmp_path / "versions").write_text("GLIBCXX_3.4.99 { future; };")
    runtime = library("libstdc++.so.6", "int future;", f"-Wl,--version-script={tmp_path / 'versions'}")
    world.add_library("libstdcxx", "80", runtime, "libstdc++.so.6.0.99")
    icu = library("libicu.so.1", "extern int future; int *icu = &future;", str(runtime), RPATH)
    world.channels.add("icu", "1", depends=["libstdcxx >=80"], files={"lib/libicu.so.1": icu})
    module = library("_text.so", "extern int *icu; int **use = &icu;", str(icu))
    world.channels.add("text", "1", depends=["icu"], files=distribution("text", "1", {"text/_text.abi3.so": module}))
    cpu = {**tensorflow_files(), "tensorflow/python/platform/build_info.py": ""}
    specs, wheels = ["text"], [world.wheel("tensorflow", "2.10.1", cpu)]
    found = {finding.code: finding.message for finding in world.predict(specs, wheels).findings}
    assert "`import text._text` then fails" in found["library-shadowed"]
    assert "library-shadowed" not in world.codes(specs, wheels, env=ON_PATH)
    assert "library-shadowed" not in world.codes(specs, wheels, env={"LD_PRELOAD": "$CONDA_PREFIX/lib/libstdc++.so.6"})
    assert any("libstdc++" in line for line in world.predict(specs, wheels, variables={}).not_examined)


def test_condas_dlls_are_found_on_windows(world):
    macros = {"CUDA": "64_112", "CUDART": "64_110", "CUDNN": "64_8"}
    header = "".join(f'#define TF_{name}_VERSION "{value}"\n' for name, value in macros.items())
    files = {**tensorflow_files(), "tensorflow/include/third_party/gpus/cuda/cuda_config.h": header}
    wheels = [world.wheel("tensorflow", "2.10.1", files)]
    world.channels.add("cudatoolkit", "11.2.2", files={"Library/bin/cudart64_110.dll": ""}, subdir="win-64")
    world.channels.add("cudnn", "8.1.0.77", files={"Library/bin/cudnn64_8.dll": ""}, subdir="win-64")
    assert world.codes(["cudatoolkit", "cudnn"], wheels, platform=WINDOWS) == []
    assert world.codes(["cudatoolkit"], wheels, platform=WINDOWS) == ["library-not-found"]


def test_a_cuda_library_with_the_release_of_a_known_wheel_is_not_downloaded(world):
    world.channels.add("cuda-version", "12.1")
    files, links = {"lib/libcudart.so.12.1.105": "unread"}, {"lib/libcudart.so.12": "libcudart.so.12.1.105"}
    world.channels.add("cuda-cudart", "12.1.105", depends=["cuda-version"], files=files, links=links)

    def codes(symbol):
        wheel = world.wheel("ops", "1", {"ops/_C.so": linked("_C.so", symbol, "libcudart.so.12").read_bytes()})
        return world.codes(["cuda-cudart"], [wheel])

    assert (codes("cudaMalloc"), codes("cudaGetDriverEntryPointByVersion")) == ([], ["binary-mismatch"])
    assert world.channels.downloads == []
