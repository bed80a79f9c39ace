"""Reads the limits of an nvcc release from NVIDIA's wheels or conda-forge's packages. Nothing in them is run."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from gpumatrix.conformance.common.names import numbers
from gpumatrix.conformance.common.reading import read_start
from gpumatrix.conformance.toolchain.limits import HOST_CONFIG, MATH_FUNCTIONS, read_nvcc
from gpumatrix.errors import MachineError
from gpumatrix.model.conda import CondaPackage
from gpumatrix.model.platforms import LINUX
from gpumatrix.nvidia import hardware
from gpumatrix.nvidia.compilers import NVCC_ON_PYPI, NvccRelease, conda_specs, is_on_conda_forge, is_on_pypi
from gpumatrix.sources.conda.reader import CondaReader
from gpumatrix.sources.conda.solver import CondaConflict, CondaSolver, Request
from gpumatrix.sources.conda.store import CondaStore
from gpumatrix.sources.pypi.locked_files import locked_wheel
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.wheels.reader import WheelReader
from gpumatrix.system.remote_zip import open_member

_NVCC, _PTXAS = "bin/nvcc", "bin/ptxas"
_HEADERS = (f"include/{HOST_CONFIG}", f"include/{MATH_FUNCTIONS}")
_LARGEST_FILE = 200_000_000  # nvcc 13 has 30 MB


class _Files:
    """Collects the files that hold nvcc's limits, which NVIDIA spreads over several packages."""

    def __init__(self, program: str) -> None:
        self._wanted = (program, *_HEADERS)
        self._contents: dict[str, bytes] = {}
        self._packages: dict[str, str] = {}

    def missing_among(self, paths: Mapping[str, object]) -> dict[str, str]:
        """Map each file that is still needed to its path, if it is among a package's paths."""
        missing = [name for name in self._wanted if name not in self._contents]
        return {name: path for name in missing for path in paths if f"/{path}".endswith(f"/{name}")}

    def add(self, found: Mapping[str, str], read: Callable[[str], bytes], file: str, sha256: str) -> None:
        self._contents |= {name: read(path) for name, path in found.items()}
        self._packages[file] = sha256

    def release(self, minor: str) -> NvccRelease:
        program, *headers = (self._contents.get(name, b"") for name in self._wanted)
        facts = read_nvcc(program, *(header.decode(errors="replace") for header in headers))
        if not {"version", "architectures", "hosts"} <= set(facts):
            raise MachineError(
                f"the limits of nvcc {minor} were not found in {', '.join(self._packages) or 'its packages'}",
                "Upgrade gpumatrix, or install that nvcc and run `gpumatrix doctor`.",
            )
        stated = () if "standards" in facts else ("standards",)
        facts.setdefault("standards", hardware.nvcc_standards(minor))
        return NvccRelease(limits=dict(facts), packages=self._packages, stated=stated)


def nvcc_wheel(version: str) -> str:
    return NVCC_ON_PYPI if is_on_pypi(version) else f"{NVCC_ON_PYPI}-cu{numbers(version)[0]}"


def read_release(minor: str, resolver: Resolver, solver: CondaSolver) -> NvccRelease | None:
    """Read a minor release from the packages that hold nvcc itself, or else from the wheel that holds its assembler.

    Return None if neither the package index nor conda-forge has the release.
    """
    if is_on_conda_forge(minor) and not is_on_pypi(minor):
        with suppress(CondaConflict):
            return _from_conda(minor, solver)
    return _from_wheels(minor, replace(resolver, platform=LINUX, torch_build=None, as_of=None))


def _from_wheels(minor: str, resolver: Resolver) -> NvccRelease | None:
    names = [nvcc_wheel(minor), *(["nvidia-cuda-crt"] if is_on_pypi(minor) else [])]
    pins = {name: version for name in names if (version := resolver.version_of(f"{name}=={minor}.*"))}
    if not pins:
        return None
    files = _Files(_NVCC if is_on_pypi(minor) else _PTXAS)
    for remote in {remote.name: remote for remote in resolver.locate(pins)}.values():
        wheel = locked_wheel(remote)
        with WheelReader().opened(wheel, str(remote.address)) as archive:
            found = files.missing_among(archive.NameToInfo)
            files.add(found, lambda path: open_member(archive, path).read(_LARGEST_FILE), wheel.file, wheel.sha256)
    return files.release(minor)


def _from_conda(minor: str, solver: CondaSolver) -> NvccRelease:
    solution, files = solver.solve(Request(conda_specs(minor, None))), _Files(_NVCC)

    def read(package: CondaPackage, found: Mapping[str, str]) -> None:
        with CondaStore().unpacked(package, solution.address, lambda _: None) as folder:
            files.add(found, lambda path: read_start(folder / path, _LARGEST_FILE), package.file, package.sha256)

    parts = [package for package in solution.packages if package.name.startswith(("cuda-nvcc", "cuda-crt"))]
    for package, info in CondaReader().infos(parts, solution.address).items():
        if found := files.missing_among({path: file for path, file in info.files.items() if not file.is_link}):
            read(package, found)
    return files.release(minor)
