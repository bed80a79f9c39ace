"""Checks on the environment's files and on how it imports, decided from the probe's facts."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import cast

import pytest

from ..catalogue import SUITE_FOLDER
from ..common.facts import Expected, Facts
from ..marks import MachineFault, check, not_run
from ..probe.outcomes import CHECKS
from ..probe.rules import machine_fault


@lru_cache(maxsize=None)
def _facts() -> Facts:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(os.environ.get("GPUMATRIX_FACTS") or Path(folder, "facts.json"))
        if not os.environ.get("GPUMATRIX_FACTS"):
            probe = [sys.executable, "-B", str(SUITE_FOLDER / "probe"), "--optimizers", "--out", str(path)]
            subprocess.run(probe, env={**os.environ, "GPUMATRIX_BYTECODE": folder}, check=False)
        try:
            return cast(Facts, json.loads(path.read_bytes()))
        except (OSError, ValueError) as error:
            raise MachineFault(f"the probe's facts cannot be read: {error}") from error


def _settle(check_id: str) -> None:
    if fault := machine_fault(_facts()):
        raise MachineFault(fault)
    path = os.environ.get("GPUMATRIX_EXPECT")
    expected: Expected = json.loads(Path(path).read_bytes()) if path else {}
    outcome, detail = CHECKS[check_id](_facts(), expected)
    if outcome == "skip":
        pytest.skip(detail)
    if outcome == "not-run":
        not_run(detail)
    if outcome != "pass":
        pytest.fail(detail)


@check("detection.cuda-build")
def test_cuda_build() -> None:
    """Each framework asked for is installed, and has CUDA unless the row asks for the CPU build."""
    _settle("detection.cuda-build")


@check("libraries.torch-loader")
def test_torch_loader() -> None:
    """Every CUDA library that torch links with loads, the late-loaded solver included."""
    _settle("libraries.torch-loader")


@check("libraries.tensorflow-loader")
def test_tensorflow_loader() -> None:
    """TensorFlow's own loader finds every CUDA library that it needs before it lists a GPU."""
    _settle("libraries.tensorflow-loader")


@check("libraries.torch-cudnn-version")
def test_torch_cudnn_version() -> None:
    """The cuDNN that torch loads has the major it was compiled against, and no older minor."""
    _settle("libraries.torch-cudnn-version")


@check("libraries.tensorflow-cudnn-version")
def test_tensorflow_cudnn_version() -> None:
    """The cuDNN that TensorFlow loads has the major it was compiled against, and no older minor."""
    _settle("libraries.tensorflow-cudnn-version")


@check("libraries.loaded-files")
def test_loaded_files() -> None:
    """No copy of a CUDA library from elsewhere loads in place of a wheel's."""
    _settle("libraries.loaded-files")


@check("libraries.wheel-collisions")
def test_wheel_collisions() -> None:
    """No two wheels install different code at one path."""
    _settle("libraries.wheel-collisions")


@check("libraries.wheel-files")
def test_wheel_files() -> None:
    """Every CUDA library that an installed wheel lists is on the disk."""
    _settle("libraries.wheel-files")


@check("libraries.xla-tools")
def test_xla_tools() -> None:
    """The ptxas that TensorFlow would use runs, and its libdevice is LLVM bitcode."""
    _settle("libraries.xla-tools")


@check("libraries.row-versions")
def test_row_versions() -> None:
    """The CUDA runtime and cuDNN that each framework loads are the ones that the row names."""
    _settle("libraries.row-versions")


@check("coexistence.numpy-abi")
def test_numpy_abi() -> None:
    """Each framework exchanges arrays with the installed NumPy."""
    _settle("coexistence.numpy-abi")


@check("coexistence.torch-first")
def test_torch_first() -> None:
    """With torch imported first, TensorFlow and triton import and each framework trains a step."""
    _settle("coexistence.torch-first")


@check("coexistence.tensorflow-first")
def test_tensorflow_first() -> None:
    """With TensorFlow imported first, torch and triton import and each framework trains a step."""
    _settle("coexistence.tensorflow-first")
