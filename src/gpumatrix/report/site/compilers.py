"""The marks and texts of the site's page about compilers."""

from typing import NamedTuple

from gpumatrix.conformance.common.toolchain_facts import Family
from gpumatrix.nvidia.compilers import NvccRelease, conda_specs, is_on_conda_forge, pypi_requirements
from gpumatrix.report.site.cell_status import STATUSES, CellStatus
from gpumatrix.results.compiler_grids import Axis, Outcome
from gpumatrix.rules.toolchain.fit import describe_range


def _status(like: str, label: str, meaning: str) -> CellStatus:
    return CellStatus(like, STATUSES[like].symbol, label, meaning)


OUTCOMES: dict[Outcome, CellStatus] = {
    "builds": _status("cpu", "builds", "an extension was really compiled and linked"),
    "fails": _status("broken", "fails", "a real build failed, and its other tools fit"),
    "predicted-to-build": _status("likely", "predicted to build", "no known limit rules it out"),
    "predicted-to-fail": _status("unlikely", "predicted to fail", "a known limit rules it out"),
}
AXIS_TITLES: dict[Axis, str] = {"torch": "torch", "nvcc": "nvcc", "gcc": "gcc", "gpu": "compute capability"}


class NvccDetails(NamedTuple):
    """What a release of nvcc accepts besides gcc and GPUs, and how to install it without root."""

    clang: str
    msvc: str
    glibc: str
    conda: list[str]
    pypi: list[str]


def nvcc_details(release: NvccRelease) -> NvccDetails:
    def accepted(family: Family) -> str:
        limits = release.facts["hosts"].get(family)
        return describe_range(family, limits).partition(" ")[2] if limits else "unknown"

    below = release.facts.get("glibc_below")
    conda = conda_specs(release.minor, None) if is_on_conda_forge(release.minor) else []
    glibc = f"before {below}" if below else "any"
    return NvccDetails(accepted("clang"), accepted("msvc"), glibc, conda, pypi_requirements(release.minor))
