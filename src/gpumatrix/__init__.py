"""Measure which CUDA, cuDNN, PyTorch, TensorFlow and JAX combinations work."""

from importlib.metadata import version

__version__ = version("gpumatrix")
