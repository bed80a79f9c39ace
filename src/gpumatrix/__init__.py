"""Measure which CUDA, cuDNN, PyTorch and TensorFlow combinations work."""

from importlib.metadata import version

__version__ = version("gpumatrix")
