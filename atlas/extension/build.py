"""Builds one CUDA file into the current folder as a package's setup.py would, so that torch checks the compilers."""

import sys

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="sample",
    ext_modules=[CUDAExtension("sample", [sys.argv[1]])],
    cmdclass={"build_ext": BuildExtension},
    script_args=["build_ext", "--build-lib", "."],
)
