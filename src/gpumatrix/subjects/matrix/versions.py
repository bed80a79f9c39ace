"""Normalises versions as people type them, such as `py311` or `cu128`."""

import re

from packaging.version import Version

from gpumatrix.frameworks import EXAMPLES, FRAMEWORKS, WITH_BUILDS
from gpumatrix.model.versions import cuda_of_build, python_minors
from gpumatrix.subjects.matrix.tree import Text

_LABEL = re.compile(r"^(?:={1,2}|v|python|py|cp|cudnn|cuda|cu|nvcc|gcc)[ -]?")


def read_version(axis: str, node: Text) -> str:
    """Return a version in its normal form, or raise InputError. A PyTorch version keeps a label such as `+cu128`."""
    text = re.sub(r"\.[x*]$", "", _LABEL.sub("", node.text.strip().lower()))
    if axis == "python":
        return _python(text, node)
    if axis in ("cuda", "nvcc") and re.fullmatch(r"\d{3}|[789]\d", text):
        return cuda_of_build(f"cu{text}")
    try:
        version = Version(text)
    except ValueError:
        version = None
    if version is None or version.epoch or (axis not in FRAMEWORKS and str(version) != version.base_version):
        raise node.error(
            f"{node.text!r} is not a {axis} version",
            f"Write a version or a prefix of one, such as `{axis}: {EXAMPLES[axis]}`.",
        )
    if version.local and not (axis == WITH_BUILDS and re.fullmatch(r"cpu|cu\d{2,3}", version.local)):
        raise node.error(
            f"+{version.local} is not a {axis} build that gpumatrix can test",
            f"Write `{axis}: {version.public}`; only {WITH_BUILDS} takes a build, such as +cu128 or +cpu.",
        )
    return str(version)


def _python(text: str, node: Text) -> str:
    match = re.fullmatch(r"3\.?(\d{1,2})(\.\d+)?", text)
    minors = python_minors()
    if match and int(match[1]) in minors:
        if match[2]:
            raise node.error(
                "a row names Python's minor version, and its base image decides the patch release",
                f"Write 3.{match[1]}, without the patch number.",
            )
        return f"3.{int(match[1])}"
    raise node.error(
        f"{node.text!r} is not a Python version that gpumatrix supports",
        "Did you mean 3.10?" if text == "3.1" else f"Name Python 3.{minors[0]} or later, such as `python: 3.11`.",
    )
