"""Miniature wheels with real shared libraries, installed by a real installer, in which to plant faults."""

import base64
import hashlib
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import pytest
import uv
from kit.forks import can_fork, run_forked

from gpumatrix.commands.doctor import shell_for
from gpumatrix.evaluate.assembly import result_fields
from gpumatrix.evaluate.examine import examine
from gpumatrix.evaluate.fix_text import row_change
from gpumatrix.inventory.requested import Requested
from gpumatrix.model.finding import MACHINE_CODES, MACHINE_FAILURES
from gpumatrix.model.result import RowResult
from gpumatrix.results.atlas import known_releases
from gpumatrix.system.local import local_environment

SOURCES = Path(__file__).with_name("miniature")
FAMILIES = ("cuda_runtime", "cudnn", "cusolver", "nccl")
EXTRAS = ("and-cuda", "cuda12", "with-cuda")
MAY_NAME_NO_PACKAGE = (*MACHINE_FAILURES, *MACHINE_CODES, "check-failed")
HEALTHY = ("torch", "tensorflow[and-cuda]", "nvidia-cudnn-cu12==9.3.0.75", "triton", "numpy<2")
HEALTHY_JAX = ("jax[cuda12]", "numpy<2")
JAX_LIBRARIES = {
    "cublas": ("libcublas.so.12", "libcublasLt.so.12"),
    "cufft": ("libcufft.so.11",),
    "cusparse": ("libcusparse.so.12",),
    "cuda_cupti": ("libcupti.so.12",),
}
CUDA_CONFIG = """
#define TF_CUDA_VERSION "12.5.1"
#define TF_CUDART_VERSION "12"
#define TF_CUSOLVER_VERSION "11"
#define TF_CUDNN_VERSION "9"
#define TF_CUDA_COMPUTE_CAPABILITIES 60, 70, 80, 90
"""
_keep = tempfile.TemporaryDirectory(prefix="miniature-wheels-")


@cache
def library(soname, source, *options):
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("needs Linux and gcc")
    folder = Path(tempfile.mkdtemp(dir=_keep.name))
    command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{soname}", "-o", folder / soname, "-x", "c", "-"]
    subprocess.run([*command, "-x", "none", *options], input=source, text=True, check=True)
    return folder / soname


def cudnn(number):
    return library("libcudnn.so.9", f"long cudnnGetVersion(void) {{ return {number}; }}")


def nccl(function):
    return library("libnccl.so.2", f"int {function};")


def runpath(origin, families):
    return "-Wl,--enable-new-dtags,-rpath," + ":".join(f"$ORIGIN/{origin}/nvidia/{f}/lib" for f in families)


def tensorflow_framework(families=FAMILIES, *options):
    source = (SOURCES / "loader.c").read_text()
    return library("libtensorflow_framework.so.2", source, runpath("..", families), *options)


def fatbin(cubins, ptx=(), ptx_version=(8, 7)):
    kinds = [*((2, sm, (1, 7)) for sm in cubins), *((1, sm, ptx_version) for sm in ptx)]
    entries = b"".join(struct.pack("<HHIQ8xHHI32x8x", kind, 1, 64, 8, v[1], v[0], sm) for kind, sm, v in kinds)
    data = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries
    return f'__attribute__((section(".nv_fatbin"))) const unsigned char code[] = {{{str(list(data))[1:-1]}}};'


def kernels(architectures, *ptx_version):
    """With the headers of a cubin for each architecture and of PTX for the newest, and with JAX's search path."""
    source = fatbin(architectures, [max(architectures)], ptx_version)
    return library("_prng.so", source, runpath("..", (*FAMILIES, *JAX_LIBRARIES)))


def write_wheel(folder, name, version, files, requires=()):
    stem = f"{name.replace('-', '_')}-{version}"
    headers = [f"Name: {name}", f"Version: {version}", *(f"Provides-Extra: {extra}" for extra in EXTRAS)]
    files = {
        **files,
        f"{stem}.dist-info/METADATA": "\n".join(
            ["Metadata-Version: 2.1", *headers, *(f"Requires-Dist: {need}" for need in requires), ""]
        ),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = []
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for path, content in files.items():
            data = content.read_bytes() if isinstance(content, Path) else content.encode("latin-1")
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100755 << 16
            wheel.writestr(entry, data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record.append(f"{path},sha256={digest},{len(data)}\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "".join(record) + f"{stem}.dist-info/RECORD,,\n")


def write_jax(folder):
    for family, names in JAX_LIBRARIES.items():
        files = {f"nvidia/{family}/lib/{name}": library(name, "int x;") for name in names}
        write_wheel(folder, f"nvidia-{family.replace('_', '-')}-cu12", "12.8", files)
    needs = ["jaxlib==0.6.2", "jax-cuda12-plugin[with-cuda]==0.6.2; extra == 'cuda12'"]
    write_wheel(folder, "jax", "0.6.2", {"jax/__init__.py": SOURCES / "jax.py"}, needs)
    write_wheel(folder, "jaxlib", "0.6.2", {"jaxlib/__init__.py": "", "jaxlib/plugin_support.py": ""})
    families = ["cuda-runtime-cu12>=12.1", "cudnn-cu12>=9.3", "cusolver-cu12", "cuda-nvcc-cu12"]
    families += [f"{family.replace('_', '-')}-cu12" for family in JAX_LIBRARIES]
    plugin = {
        "jax_cuda12_plugin/_versions.py": SOURCES / "jax_versions.py",
        "jax_cuda12_plugin/_prng.so": kernels((70, 90), 8, 7),
    }
    pjrt = {
        "jax_plugins/xla_cuda12/__init__.py": "",
        "jax_plugins/xla_cuda12/xla_cuda_plugin.so": library("xla.so", "int x;"),
    }
    write_wheel(
        folder, "jax-cuda11-plugin", "0.6.2", {"jax_cuda11_plugin/_prng.so": plugin["jax_cuda12_plugin/_prng.so"]}
    )
    for version in ("0.4.35", "0.6.2"):
        needs = [f"jax-cuda12-pjrt=={version}", *(f"nvidia-{name}; extra == 'with-cuda'" for name in families)]
        write_wheel(folder, "jax-cuda12-plugin", version, plugin, needs)
        write_wheel(folder, "jax-cuda12-pjrt", version, pjrt)


@cache
def wheelhouse():
    folder = Path(tempfile.mkdtemp(dir=_keep.name))

    def nvidia(family, version, file, suffix="cu12"):
        # As in the real ones, harmless files are shared and differ.
        files = {"nvidia/__init__.py": f"# {family}", f"nvidia/{family}/lib/{file.name}": file}
        write_wheel(folder, f"nvidia-{family.replace('_', '-')}-{suffix}", version, files)

    cudart = library("libcudart.so.12", "int cudaMalloc;")
    nvidia("cuda_runtime", "12.8.90", cudart)
    nvidia("cudnn", "9.1.0.70", cudnn(90100))
    nvidia("cudnn", "9.3.0.75", cudnn(90300))
    nvidia("cudnn", "9.28.1.4", cudnn(92801), "cu13")
    nvidia("cusolver", "11.7.3.90", library("libcusolver.so.11", "int cusolverDnCreate;"))
    nvidia("nccl", "2.27.3", nccl("ncclCommShrink"))
    nvidia("nccl", "2.19.3", nccl("ncclCommAbort"))
    nvcc = {"bin/ptxas": "#!/bin/sh\n", "nvvm/libdevice/libdevice.10.bc": "BC\xc0\xde"}
    write_wheel(folder, "nvidia-cuda-nvcc-cu12", "12.9.86", {f"nvidia/cuda_nvcc/{p}": c for p, c in nvcc.items()})

    linked = [str(file) for file in (cudart, cudnn(90100), nccl("ncclCommShrink"))]
    source = "extern int ncclCommShrink; int *used = &ncclCommShrink;"
    native = library("libtorch_cuda.so", source, runpath("../..", FAMILIES), "-Wl,--no-as-needed", *linked)
    torch = {"torch/__init__.py": SOURCES / "torch.py", "torch/hub.py": "", "torch/lib/libtorch_cuda.so": native}
    needs = ["nvidia-cuda-runtime-cu12", "nvidia-cudnn-cu12>=9.1", "nvidia-nccl-cu12==2.27.3"]
    write_wheel(folder, "torch", "2.8.0", torch, needs)

    version = "#define CUDNN_MAJOR 9\n#define CUDNN_MINOR 3\n#define CUDNN_PATCHLEVEL 0\n"
    tensorflow = {
        "tensorflow/__init__.py": SOURCES / "tensorflow.py",
        "tensorflow/libtensorflow_framework.so.2": tensorflow_framework(),
        "tensorflow/include/third_party/gpus/cuda/cuda_config.h": CUDA_CONFIG,
        "tensorflow/include/third_party/gpus/cudnn/include/cudnn_version.h": version,
    }
    extra = ["cuda-runtime-cu12", "cudnn-cu12==9.3.0.75", "cusolver-cu12", "cuda-nvcc-cu12"]
    write_wheel(folder, "tensorflow", "2.20.0", tensorflow, [f"nvidia-{n}; extra == 'and-cuda'" for n in extra])
    cpu = (SOURCES / "tensorflow.py").read_text().replace("True", "False")
    write_wheel(folder, "tensorflow-cpu", "2.20.0", {"tensorflow/__init__.py": cpu})
    write_jax(folder)
    write_wheel(folder, "triton", "3.7.0", {"triton/__init__.py": ""})
    # Their sizes differ, or bytecode written in the same second would pass for either.
    for major in (1, 2):
        write_wheel(folder, "numpy", f"{major}.0", {"numpy/__init__.py": f"MAJOR = {major}" + "\n" * major})
    for name in ("opencv-python", "opencv-python-headless"):
        write_wheel(folder, name, "4.0", {"cv2/cv2.abi3.so": name, "cv2/__init__.py": "", "tests/test_it.py": name})
    for name, more in (("onnxruntime", {}), ("onnxruntime-gpu", {"onnxruntime/capi/libproviders_cuda.so": ""})):
        write_wheel(folder, name, "1.0", {"onnxruntime/capi/state.so": name, **more})
    vision = {"torchvision/__init__.py": "import torchvision.ops", "torchvision/ops.py": ""}
    write_wheel(folder, "torchvision", "0.23.0", vision, ["torch==2.8.0"])
    return folder


class Planted:
    """Its folder's name is awkward on purpose: every fix has to quote it."""

    def __init__(self, root):
        self.root, self.folder = root, root / "it's an [env]"
        self.python = self.folder / "bin" / "python"
        self.site = self.folder / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
        self.variables = {
            "PATH": f"{Path(uv.find_uv_bin()).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(root),
            "GPUMATRIX_CACHE": str(root / "cache"),
            # Without a cache of bytecode, each process would compile the standard library again.
            "PYTHONPYCACHEPREFIX": f"{_keep.name}/bytecode",
            "UV_FIND_LINKS": str(wheelhouse()),
            "UV_OFFLINE": "1",
            "UV_LINK_MODE": "copy",
            "UV_CACHE_DIR": f"{_keep.name}/uv",
        }
        self._uv("venv", "--python", sys.executable, self.folder)

    def _uv(self, *arguments):
        subprocess.run([uv.find_uv_bin(), "-q", *arguments], env=self.variables, cwd=self.root, check=True)

    def install(self, *requirements):
        self._uv("pip", "install", "--python", self.python, *requirements)
        return self

    def uninstall(self, *names):
        self._uv("pip", "uninstall", "--python", self.python, *names)

    def append(self, module, source):
        with (self.site / module / "__init__.py").open("a") as file:
            file.write(f"\nimport os, signal, sys, time\n{source}\n")

    def examine(self, *, full=False, check_timeout=None, imagined=None, **wanted):
        with local_environment(self.python, self.variables) as environment:
            options = {"full": full, "check_timeout": check_timeout, "imagined": imagined}
            found = examine(environment, Requested(**wanted), releases=known_releases, log=print, **options)
        self.faults, self.facts = found.faults, found.facts
        for fault in found.faults:
            assert fault.packages or fault.code in MAY_NAME_NO_PACKAGE, fault
        write = row_change if wanted.get("is_row") else shell_for(found, is_local=False).command
        return RowResult(name="planted", **result_fields(found, write))

    def run(self, *arguments, **variables):
        """Run gpumatrix in the folder above the environment, with no variables but the environment's and these."""
        env = self.variables | variables
        if can_fork(os.environ | env):
            return run_forked(arguments, self.root, env)
        command = [sys.executable, "-m", "gpumatrix", *arguments]
        return subprocess.run(command, env=env, cwd=self.root, capture_output=True, text=True)

    def paste(self, fix):
        """Run a fix in a shell, and keep the variables that it leaves."""
        show = "printf '\\0' && /usr/bin/env -0"
        done = subprocess.run(
            ["bash", "-c", f"{fix}\n[ $? = 0 ] && {show}"],
            env=self.variables,
            cwd=self.root,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        self.variables = dict(entry.split("=", 1) for entry in done.stdout.split("\0")[1:-1])
