"""The parts of fixes that several kinds of fault share."""

from collections.abc import Iterable

from gpumatrix.conformance.common.facts import Facts, FrameworkFacts
from gpumatrix.conformance.common.names import wheel_family
from gpumatrix.conformance.probe import rules
from gpumatrix.diagnose.requirements import pinned
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.fix import Fix, Install, InstallApart, Reinstall, RowEdit, Step, Uninstall
from gpumatrix.model.row import SITE_PACKAGES
from gpumatrix.model.versions import major


def install_package(requirement: str) -> Fix:
    return Fix((Install((requirement,)),), RowEdit(packages=(requirement,)))


def reinstall(facts: Facts, wheels: Iterable[str]) -> Reinstall:
    return Reinstall(tuple(pinned(facts, wheel) if wheel in facts["wheels"] else wheel for wheel in wheels))


def move_out(facts: Facts, name: str, *also: str) -> tuple[Step, ...]:
    """Gives a framework an environment of its own, and takes it and the wheels named out of this one."""
    framework, found = FRAMEWORKS[name], facts["frameworks"][name]
    requirement = framework.requirement(found["version"] or "*", framework.cuda_major_in(facts["wheels"]))
    own = (found["wheel"] or name, *framework.parts_in(facts["wheels"]))
    return InstallApart(f"{name}-env", (requirement,)), Uninstall((*own, *also))


def library_path_edit(facts: Facts, folders: Iterable[str]) -> dict[str, str]:
    """A row's `env` that has these folders searched first."""
    text = ":".join([*folders, *facts["python"]["library_path"]])
    for site in facts["python"]["site_packages"]:
        text = text.replace(site, SITE_PACKAGES)
    return {"LD_LIBRARY_PATH": text}


def site_packages(facts: Facts) -> str:
    return facts["python"]["site_packages"][0]


def cudnn_wheel(framework: FrameworkFacts) -> str:
    """The NVIDIA wheel whose cuDNN it loads, or else the one for its CUDA."""
    loaded = rules.loaded_library(framework, "cudnn")
    owner = loaded["wheel"] if loaded else None
    return owner if owner and wheel_family(owner) else f"nvidia-cudnn-cu{major(framework['cuda'] or '12')}"
