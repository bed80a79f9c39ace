"""Reads the limits of each nvcc release from its packages, and writes the file that ships with gpumatrix."""

import json
from collections.abc import Iterator

from gpumatrix.model.row import DEFAULT_PYTHON, Indexes
from gpumatrix.model.versions import major, minor_release
from gpumatrix.nvidia import compilers
from gpumatrix.nvidia.compilers import KnownCompilers
from gpumatrix.sources.conda.solver import CondaSolver
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.toolchains.packages import nvcc_wheel, read_release
from gpumatrix.sources.toolchains.releases import tool_releases
from gpumatrix.system.files import write_atomically


def nvcc_minors(resolver: Resolver) -> Iterator[str]:
    """Yield each minor release for which NVIDIA has a wheel of the compiler or its assembler, oldest first."""
    for package in map(nvcc_wheel, ("11", "12", "13")):  # later major versions share the last name
        version = resolver.version_of(package, lowest=True)
        while version:
            yield minor_release(version)
            version = resolver.version_of(f"{package}>{version},!={minor_release(version)}.*", lowest=True)


def read_compilers() -> None:
    resolver, solver = Resolver(DEFAULT_PYTHON, Indexes()), CondaSolver()
    known = KnownCompilers(
        nvcc=tuple(filter(None, (read_release(minor, resolver, solver) for minor in nvcc_minors(resolver)))),
        gcc=tuple({major(version): version for version in tool_releases("gcc", solver=solver)}.values()),
    )
    lines = ",\n".join(release.model_dump_json(exclude_defaults=True) for release in known.nvcc)
    write_atomically(compilers.SHIPPED_FILE, f'{{"gcc": {json.dumps(known.gcc)}, "nvcc": [\n{lines}\n]}}\n')
