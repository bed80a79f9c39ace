"""Guesses from a package's name or build script whether it may use the GPU, when there is no wheel to read."""

import re

from gpumatrix.frameworks import FRAMEWORKS

_GPU_NAME = re.compile(
    "|".join(FRAMEWORKS)
    + r"|cuda|cudnn|nccl|nvidia|nvcc|nvrtc|cupy|gpu|tensorrt|triton|xformers|flash.?(attn|infer)|rapids|deepspeed|vllm"
    r"|mxnet|paddle|keras|lightning|fastai|magma|(?<![a-z])(tf|(lib)?cu(\d+|blas|fft|rand|solver|sparse|tensor|df|ml))"
    r"(?![a-z])",
    re.I,
)
_GPU_BUILD = re.compile(r"cuda|nvcc|cudnn|cpp_extension|wheel.stub|tf\.sysconfig|\.cuh?\b", re.I)
GPU_SOURCE = re.compile(r"\.(cu|cuh|ptx|cubin|fatbin|hip)(\.in)?$")
_COMPILES_FROM_PYTHON = re.compile(r"CUDAExtension|cpp_extension|\bnvcc\b|\.cu['\"]")
BUILD_SCRIPTS = ("setup.py", "build.py", "CMakeLists.txt", "meson.build", "Cargo.toml", "Makefile")


def names_gpu_software(text: str) -> bool:
    """Return whether the text contains the name of a framework, a CUDA library or a known GPU package."""
    return bool(_GPU_NAME.search(text))


def builds_gpu_code(script: str) -> bool:
    """Return whether a build script mentions CUDA, NVIDIA's compiler or a framework's extension builder."""
    return bool(_GPU_BUILD.search(script))


def compiles_from_python(script: str) -> bool:
    """Return whether a Python script has signs of compiling GPU code. Many name CUDA only in their requirements."""
    return bool(_COMPILES_FROM_PYTHON.search(script))
