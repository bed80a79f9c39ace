"""Tells whether a row's packages need nvcc when they run, as DeepSpeed and FlashInfer do."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import cast

from gpumatrix.conformance.common.names import holds_cuda_library, requirement_name
from gpumatrix.conformance.common.toolchain_facts import Compilation
from gpumatrix.conformance.toolchain.run_time import mark_optional
from gpumatrix.dependencies.gpu_hints import names_gpu_software
from gpumatrix.frameworks import FRAMEWORKS, provided_by
from gpumatrix.model.distribution import Distribution
from gpumatrix.model.row import Row
from gpumatrix.sources.pypi.locked_files import locked_wheel
from gpumatrix.sources.pypi.sdists import read_sdist
from gpumatrix.sources.wheels.reader import WheelReader
from gpumatrix.sources.wheels.repacking import is_sdist


def needs_nvcc_at_run_time(row: Row, files: Sequence[Distribution]) -> bool:
    """Return whether one of a row's files compiles CUDA code once it is installed, and cannot do without.

    To keep locking cheap, few are read: those whose names suggest GPU software and, if something requires ninja, those
    that the row or its project names. Any other gets the finding `toolchain-missing`, whose fix is the key `nvcc`.
    """
    if not row.may_build or row.torch_build == "cpu":
        return False
    has_ninja = any(file.name == "ninja" for file in files)
    named = set(map(requirement_name, (*row.packages, *row.project_packages) if has_ninja else ()))
    found = {
        file.name: compilation
        for file in files
        if (file.name in named or names_gpu_software(file.name)) and not _comes_with_framework(file.name)
        if (compilation := _compilation(file))
    }
    settled = mark_optional(found, dict.fromkeys((file.name for file in files), ()))
    return any("nvcc" in compiled["tools"] and compiled["need"] != "optional" for compiled in settled.values())


def _comes_with_framework(name: str) -> bool:
    patterns = ["nvidia-*", *(pattern for framework in FRAMEWORKS.values() for pattern in framework.large_wheels)]
    return bool(provided_by(name) or holds_cuda_library(name)) or any(fnmatchcase(name, part) for part in patterns)


def _compilation(file: Distribution) -> Compilation | None:
    if is_sdist(file.file or ""):
        return cast("Compilation | None", read_sdist(file).at_run_time)
    contents = WheelReader().facts(locked_wheel(file), lambda _: file.address or "").contents
    return cast("Compilation | None", contents.compiles)
