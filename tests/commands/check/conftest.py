"""The tests share their indexes and a cache, and change none of the wheels."""

import json

import pytest
from diagnose.planted import fatbin, library
from kit.conda import ChannelServer, distribution
from kit.dependencies import Checkout
from kit.extensions import GONE, PROVIDED, extension, package
from kit.field import NUMPY_1, NUMPY_2, add_torch, fill
from kit.index import Index

CONDA_SETTINGS = ("CHANNELS", "CHANNEL_ALIAS", "DEFAULT_CHANNELS", "OVERRIDE_CUDA", "OVERRIDE_GLIBC", "PREFIX")


@pytest.fixture(scope="session")
def shelf(tmp_path_factory):
    """Of torch, 7.1 lacks the RTX 5090 and 7.2 has it, and 7.0 takes NumPy 1 only."""
    index = fill(Index(tmp_path_factory.mktemp("shelf")))
    index.add("numpy", "1.26")
    for version, torch in (("1.1", "7.1.0"), ("1.2", "7.2.0")):
        index.add("vision", version, [f"torch=={torch}"])
    index.add("audio", "1.0", ["torch==2.8.0+cu126"])
    index.add("arrays", "1.0", ["numpy"])
    index.add("trainer", "1.0", ["torch==7.1.0"])
    index.add("late", "1.0", ["torch==7.1.0; python_version >= '3.13'"])
    index.add("pytest", "9.0")  # the rows that a search tries ask for it
    index.add("capped", "1.0")
    index.add("capped", "2.0", headers=["Requires-Python: <3.11"])
    index.add("plain", "3.0rc1")
    index.add("plain", "1.0")
    index.add("plain", "2.0")
    index.add("recent", "1.0", tag="cp312-cp312-manylinux_2_28_x86_64")
    index.add("torchaudio", "1.1", ["torch==7.1.0"], tag="cp311-cp311-manylinux_2_28_x86_64")
    index.add("dated", "1.0", tag="cp37-cp37m-manylinux1_x86_64")
    index.add("viewer", "1.0", tag="py3-none-manylinux_2_34_x86_64")
    for version, tags in (("1.0", ["py3-none-any"]), ("2.0", ["py3-none-any", "cp312-cp312-win_amd64"])):
        for tag in tags:
            index.add("paired", version, [f"torch==7.{version[0]}.0"], tag=tag)
    index.add("tensorflow-cpu", "4.0.0", ["protobuf>=3.6.1"])
    index.add("protobuf", "4.24.4")
    index.add("windows", "1.0", tag="py3-none-win_amd64")
    add_torch(index, "2.8.0", "12.8", "9.10", architectures=(70, 80, 120))
    native = {
        "torch/version.py": "cuda = '12.4'\n",
        "torch/include/ATen/cuda/CUDAConfig.h": "arch=compute_80,code=sm_80",
        "torch/lib/libtorch_cuda.so": library("libtorch_cuda.so", f"int {PROVIDED}, _ZN3c104goneC1Ev;").read_bytes(),
        "torch/lib/libtorch_python.so": library("libtorch_python.so", f'char *x = "{NUMPY_2.decode()}";').read_bytes(),
    }
    index.add("torch", "6.0.0", ["nvidia-cuda-runtime-cu12==12.4.9"], native)
    for version, symbol in (("1.1", PROVIDED), ("1.2", GONE)):
        index.add("attention", version, files=package("attention", extension(symbol)))
    old_gpu_code = library("_C.so", fatbin([70, 80]) + "int PyInit__C;")
    index.add("nvidia-dali", "1.0", files={"dali/__init__.py": "", "dali/_C.so": old_gpu_code.read_bytes()})
    yield index
    index.close()


@pytest.fixture(scope="session")
def builds(tmp_path_factory, shelf):
    """The address of each of PyTorch's indexes. Only `cpu` and `cu124` answer."""
    cpu, cuda, silent = (Index(tmp_path_factory.mktemp("builds")) for _ in range(3))
    cpu.add("torch", "7.1.0+cpu", files={"torch/version.py": "cuda = None\n", "torch/lib/libtorch_python.so": NUMPY_2})
    add_torch(cuda, "7.1.0+cu124", "12.4", "9.1", architectures=(60, 80, 120))
    for wheel in cuda.folder.glob("[!t]*"):
        wheel.unlink()
    yield {"cpu": f"{cpu.origin}/whl/cpu", "cu124": f"{cuda.origin}/whl/cu124", "silent": f"{silent.origin}/whl"}
    for index in (cpu, cuda, silent):
        index.close()


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("check-cache"))


def add_pytorch(server, version, cuda, architectures, python="3.11", channel="conda-forge"):
    """Add a build of conda's pytorch, for the CPU if `cuda` is None. As on conda-forge, CUDA builds are preferred."""
    files = {
        "torch/__init__.py": "",
        "torch/version.py": f"__version__ = '{version}'\ncuda = {cuda!r}\n",
        "torch/include/ATen/cuda/CUDAConfig.h": ";".join(f"arch=compute_{n},code=sm_{n}" for n in architectures),
        "torch/lib/libtorch_python.so": NUMPY_1 + NUMPY_2,
    }
    build = f"{'cuda' + cuda.replace('.', '') if cuda else 'cpu'}_py{python.replace('.', '')}_0"
    depends = [f"python {python}.*", *(["__cuda", f"cuda-version {cuda}.*", "cuda-cudart"] if cuda else [])]
    contents = distribution("torch", version, files, python)
    return server.add("pytorch", version, build, depends, contents, channel=channel, build_number=int(bool(cuda)))


@pytest.fixture(scope="session")
def forge(tmp_path_factory):
    """A server with conda-forge and the channel `lab`. Of pytorch, 7.1 lacks the RTX 5090 and 7.2 has it."""
    server = ChannelServer(tmp_path_factory.mktemp("forge"))
    server.condarc = server.folder / "condarc.yml"
    server.condarc.write_text(
        json.dumps({"channel_alias": server.origin, "default_channels": [server.url("pkgs/main")]})
    )
    for python in ("3.8.5", "3.11.9", "3.12.4"):
        server.add_python(python)
    server.add("pip", "25.0", depends=["python"], files=distribution("pip", "25.0", python=None), noarch="python")
    for name, version, depends in (("numpy", "1.26", []), ("numpy", "2.0", []), ("pandas", "2.2", ["numpy"])):
        server.add(name, version, depends=["python", *depends], files=distribution(name, version))
    server.add("plain", "1.0", depends=["python"], files=distribution("plain", "1.0"))
    for cuda in ("12.4", "13.0"):
        server.add("cuda-version", cuda, constrains=[f"__cuda >={cuda[:2]}"])
        runtime = {f"lib/libcudart.so.{cuda[:2]}": library(f"libcudart.so.{cuda[:2]}", "int x;")}
        server.add("cuda-cudart", f"{cuda}.1", depends=[f"cuda-version {cuda}.*"], files=runtime)
    for version, cuda, architectures in (("7.1.0", "12.4", (60, 80)), ("7.2.0", "13.0", (80, 120))):
        add_pytorch(server, version, cuda, architectures)
        add_pytorch(server, version, None, ())
        vision = f"1.{version[2]}"
        server.add("vision", vision, depends=[f"pytorch {version}.*"], files=distribution("vision", vision))
    add_pytorch(server, "7.0.0", "12.4", (80, 120), channel="lab")
    yield server
    server.close()


@pytest.fixture
def checkout(tmp_path, shelf, shared_cache, forge):
    env = {
        "CONDARC": str(forge.condarc),
        **dict.fromkeys(f"{program}_{name}" for program in ("CONDA", "MAMBA") for name in CONDA_SETTINGS),
        "GPUMATRIX_CACHE": shared_cache,
        "GPUMATRIX_TORCH_INDEX": None,
        "UV_HTTP_RETRIES": "0",
        "PIP_FIND_LINKS": None,
    }
    checkout = Checkout(tmp_path / "checkout", UV_DEFAULT_INDEX=shelf.url, **env)
    yield checkout
    checkout.close()
