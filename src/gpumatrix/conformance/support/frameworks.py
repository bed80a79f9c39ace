"""Import each framework once, set up to share the machine."""

from __future__ import annotations

import functools
import os
from typing import Any

# A second CPU device lets placement and MirroredStrategy be checked with no GPU.
SPARE_CPU = "cpu:1"


def load_torch() -> Any:
    import torch

    return torch


@functools.lru_cache(maxsize=None)
def load_tensorflow() -> Any:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Otherwise TensorFlow takes all of every GPU's memory. Unlike the API, this lists no GPU yet.
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    # Otherwise it ignores a small GPU that sits beside a large one.
    os.environ.setdefault("TF_MIN_GPU_MULTIPROCESSOR_COUNT", "1")
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return tf


def tensorflow_name(device: str) -> str:
    """TensorFlow's name for "cpu" or "cuda:1"."""
    kind, _, index = device.partition(":")
    return f"/device:{'GPU' if kind == 'cuda' else 'CPU'}:{index or 0}"


def away_from_host(device: str) -> str:
    """A TensorFlow device that differs from the one where host tensors are made."""
    return SPARE_CPU if device == "cpu" else device


def half_precisions(torch: Any, device: str) -> list[str]:
    """The 16-bit types that every supported torch can multiply on `device`."""
    if device == "cpu":
        return ["bfloat16"]
    has_bfloat16 = device != "mps" and torch.cuda.get_device_capability(device) >= (8, 0)
    return ["float16", "bfloat16"] if has_bfloat16 else ["float16"]
