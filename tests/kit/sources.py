"""Small source distributions, with a channel of stand-in compilers and an index of stand-in build tools."""

import sys
from pathlib import Path

from kit.wheels import make_sdist, metadata_of

# Starts the Python of the machine or of the base image, so that it takes the conda environment for its prefix.
PYTHON = f"""#!/bin/bash
for python in {Path(sys.executable).resolve()} /usr/local/bin/python3.11 /usr/bin/python3.11; do
    if [ -x "$python" ]; then exec -a "$0" "$python" "$@"; fi
done
"""
CUDA_SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(ext_modules=[CUDAExtension("kernels", ["kernels.cu"])], cmdclass={"build_ext": BuildExtension})
"""
C_SETUP = "from setuptools import Extension, setup\nsetup(ext_modules=[Extension('kernels', ['kernels.c'])])\n"
# Stands in for setuptools. The module that it builds holds what the build saw. A file named `fails` is printed instead.
BACKEND = """
import importlib.metadata, os, socket, subprocess, sys, zipfile

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.mkdir(f"{folder}/{STEM}.dist-info")
    open(f"{folder}/{STEM}.dist-info/METADATA", "w").write(METADATA)
    return f"{STEM}.dist-info"

def build_wheel(folder, config_settings=None, metadata_directory=None):
    if os.path.exists("fails"):
        sys.exit(open("fails").read())
    seen = {
        "torch": importlib.metadata.version("torch"),
        "setuptools": importlib.metadata.version("setuptools"),
        "nvcc": subprocess.getoutput("$CUDA_HOME/bin/nvcc"),
        "has_headers": os.path.exists(os.environ.get("CUDA_HOME", "") + "/include/cuda_runtime.h"),
        "interfaces": [line.split(":")[0].strip() for line in open("/proc/net/route").readlines()[1:]],
        **{name: os.environ.get(name) for name in ("TORCH_CUDA_ARCH_LIST", "FORCE_CUDA", "MAX_JOBS")},
    }
    with zipfile.ZipFile(f"{folder}/{STEM}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(STEM.partition("-")[0] + ".py", f"SEEN = {seen!r}")
        wheel.writestr(f"{STEM}.dist-info/METADATA", METADATA)
        wheel.writestr(f"{STEM}.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{STEM}.dist-info/RECORD", "")
    return f"{STEM}-py3-none-any.whl"
"""


def source_files(name, version="1.0", *, cuda=True, requires=(), build_requires=(), files=None):
    metadata = metadata_of(name, version, requires, format_version="2.2")
    system = f"requires = {['setuptools', *build_requires]}\nbuild-backend = 'backend'\nbackend-path = ['.']"
    return {
        "PKG-INFO": metadata,
        "pyproject.toml": f"[build-system]\n{system}\n",
        "backend.py": f"STEM, METADATA = {f'{name}-{version}'!r}, {metadata!r}\n{BACKEND}",
        "setup.py": CUDA_SETUP if cuda else C_SETUP,
        "kernels.cu" if cuda else "kernels.c": "",
        **(files or {}),
    }


def add_source(index, name, version="1.0", **options):
    return make_sdist(index.folder, name, version, source_files(name, version, **options))


def add_build_tools(index, *, with_pip=True):
    """Add stand-ins for what every build is given, and torch 2.5 for CUDA 12.4."""
    for name, version in (("setuptools", "80.0"), ("setuptools", "84.0"), ("wheel", "1"), ("ninja", "1")):
        index.add(name, version)
    if with_pip:
        index.add("pip", "1")
    index.add("nvidia-cuda-runtime-cu12", "12.4.127")
    index.add("torch", "2.5", ["nvidia-cuda-runtime-cu12==12.4.127"], {"torch/__init__.py": ""})


def add_compilers(channels):
    python = {"bin/python": PYTHON, "pyvenv.cfg": "include-system-site-packages = false\n"}
    channels.add("python", "3.11.0", files=python, links={"bin/python3.11": "python"})
    for version in ("12.1.105", "12.4.131", "12.8.93", "13.0.88"):
        files = {"bin/nvcc": f"#!/bin/sh\necho {version}\n", "targets/x86_64-linux/include/cuda_runtime.h": ""}
        channels.add("cuda-nvcc-impl", version, files=files)
    for version in ("11.4.0", "12.4.0", "13.4.0", "14.3.0"):
        channels.add("gxx", version)
    channels.add("sysroot_linux-64", "2.28")
    for name in ("binutils", "make", "cuda-driver-dev", "cuda-profiler-api"):
        channels.add(name, "1")
