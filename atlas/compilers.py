"""Reads the limits of each release of nvcc and torch from its packages, for the files that ship with gpumatrix."""

import json
from collections.abc import Iterator

from storing import store_compilers

from gpumatrix.conformance.common.toolchain_facts import TorchRules
from gpumatrix.conformance.toolchain.torch_rules import read_torch_rules
from gpumatrix.model.platforms import LINUX
from gpumatrix.model.row import DEFAULT_PYTHON, Indexes
from gpumatrix.model.versions import major, minor_release
from gpumatrix.nvidia import compilers
from gpumatrix.nvidia.compilers import KnownCompilers
from gpumatrix.results import atlas
from gpumatrix.sources.conda.solver import CondaSolver
from gpumatrix.sources.pypi.locked_files import locked_wheel
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.toolchains.packages import nvcc_wheel, read_release
from gpumatrix.sources.toolchains.releases import tool_releases
from gpumatrix.sources.wheels.reader import WheelReader
from gpumatrix.system.files import write_atomically
from gpumatrix.system.remote_zip import open_member


def nvcc_minors(resolver: Resolver) -> Iterator[str]:
    """Yield each minor release for which NVIDIA has a wheel of the compiler or its assembler, oldest first."""
    for package in map(nvcc_wheel, ("11", "12", "13")):  # later major versions share the last name
        version = resolver.version_of(package, lowest=True)
        while version:
            yield minor_release(version)
            version = resolver.version_of(f"{package}>{version},!={minor_release(version)}.*", lowest=True)


def read_nvcc_limits() -> None:
    resolver, solver = Resolver(DEFAULT_PYTHON, Indexes()), CondaSolver()
    known = KnownCompilers(
        nvcc=tuple(filter(None, (read_release(minor, resolver, solver) for minor in nvcc_minors(resolver)))),
        gcc=tuple({major(version): version for version in tool_releases("gcc", solver=solver)}.values()),
    )
    lines = ",\n".join(release.model_dump_json(exclude_defaults=True) for release in known.nvcc)
    write_atomically(compilers.SHIPPED_FILE, f'{{"gcc": {json.dumps(known.gcc)}, "nvcc": [\n{lines}\n]}}\n')


def torch_rules(release: str, python: str) -> TorchRules | None:
    remote, *_ = Resolver(python, Indexes()).locate({"torch": release})
    with WheelReader().opened(locked_wheel(remote), remote.address) as archive:
        return read_torch_rules(lambda path: open_member(archive, path).read())


def read_torch_limits() -> None:
    """Read each torch in the atlas that was built with a major version of CUDA whose nvcc is known."""
    majors = {major(release.minor) for release in compilers.nvcc_releases()}
    known = reversed(atlas.known_releases("torch", LINUX))
    pythons = {release.version: release.python for release in known if major(release.build.cuda) in majors}
    rules = {release: torch_rules(release, python) for release, python in pythons.items()}
    store_compilers(atlas.compilers().changed(torch=rules))
