"""Helpers that build suggested fixes, such as reinstalling a wheel, for several of the diagnostic rules."""

from collections.abc import Collection, Iterable

from gpumatrix.conformance.common.facts import FrameworkFacts, Inventory
from gpumatrix.conformance.common.names import owner_family
from gpumatrix.conformance.fact_checks import conditions
from gpumatrix.conformance.frameworks import is_part
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.frameworks.nvidia import TOOLKIT_LIBRARIES
from gpumatrix.inventory.platform import platform_of
from gpumatrix.inventory.requirements import cuda_needs, is_met, needs_of, pinned
from gpumatrix.inventory.sources import is_measured
from gpumatrix.model.change import Change, Install, InstallApart, InstallSystemPackages, Reinstall, Step, Uninstall
from gpumatrix.model.row import CONDA_PREFIX, SITE_PACKAGES
from gpumatrix.model.versions import major
from gpumatrix.rules.fault import named, wheels_of

ANY_CONDA = "micromamba is one file and needs no root; conda and mamba take the same arguments"


def install_package(requirement: str) -> Change:
    """Return the fix that installs a requirement, or adds it to a matrix row."""
    return Change((Install((requirement,)),), require=(requirement,))


def reinstall(facts: Inventory, wheels: Iterable[str]) -> Reinstall:
    """Return the fix step that reinstalls these wheels at their installed versions."""
    return Reinstall(tuple(pinned(facts, wheel) if wheel in facts["wheels"] else wheel for wheel in wheels))


def unmet_cuda_pins(facts: Inventory, name: str) -> list[str]:
    """Return the framework's requirements on CUDA toolkit wheels for which the wrong version is installed."""
    needs = (need for family, need in cuda_needs(facts, name).items() if family in TOOLKIT_LIBRARIES)
    return [str(need) for need in needs if need.name in facts["wheels"] and not is_met(facts, need)]


def belongs_to_framework(facts: Inventory, wheel: str) -> bool:
    """Return whether a wheel is a framework, or a part of one such as jaxlib."""
    return is_part(wheel) or any(wheel == found["wheel"] for found in facts["frameworks"].values())


def build_again(facts: Inventory, wheel: str) -> Change:
    """Return advice to rebuild a wheel or fetch another build, for a wheel that did not come from the package index."""
    return Change(
        advice=f"{named(facts, wheel)} did not come from the package index: build it here again, or get a build for"
        " the installed versions from its original source"
    )


def cuda_in_use(facts: Inventory) -> str | None:
    """Return the CUDA major version of the frameworks, or else of the installed NVIDIA wheels."""
    built = (found["cuda"] for found in facts["frameworks"].values() if found["cuda_build"] and found["loaded"])
    held = (w["version"] for name, w in facts["wheels"].items() if owner_family(name) in ("cuda-runtime", "cublas"))
    return next(map(major, filter(None, (*built, *held))), None)


def companions(facts: Inventory, name: str, release: str, cuda: str) -> list[str]:
    """Return requirements for the packages that must be replaced when the framework `name` changes to `release`.

    These packages either exclude the new release, or were built for the old release's CUDA major version.
    """
    framework_facts, moving = facts["frameworks"][name], []
    for wheel, package in facts["packages"].items():
        pins = [need for need in needs_of(facts, wheel) if need.name == name]
        build = facts["gpu_code"].get(wheel)
        if not all(pin.specifier.contains(release, prereleases=True) for pin in pins):
            moving.append(wheel)
        elif (
            name in package["leans_on"]
            and build
            and major(build["cuda"] or cuda) == major(framework_facts["cuda"] or "") != cuda
        ):
            has_variant = any(major(binary["build"]["cuda"] or "") == cuda for binary in package["binaries"])
            moving += [] if has_variant else [f"{wheel}!={facts['wheels'][wheel]['version']}"]
    return moving


def move_out(facts: Inventory, name: str) -> tuple[Step, ...]:
    """Return the steps that install a framework in a new environment and uninstall it from this one."""
    framework, found = FRAMEWORKS[name], facts["frameworks"][name]
    requirement = framework.requirement(
        found["version"] or "*", framework.cuda_major_in(facts["wheels"]), platform_of(facts)
    )
    wheels = (found["wheel"] or name, *framework.parts_in(facts["wheels"]))
    return InstallApart(f"{name}-env", (requirement,)), Uninstall(wheels)


def library_path_edit(facts: Inventory, folders: Iterable[str]) -> dict[str, str]:
    """Return the environment variable setting for a matrix row that puts these folders first on the library path."""
    platform, sites, present = platform_of(facts), facts["python"]["site_packages"], facts["python"]["library_path"]
    if platform.is_windows:  # the machine's own PATH is appended to the row's anyway
        present = [folder for folder in present if folder.startswith(tuple(sites))]
    return {platform.library_variable: with_placeholders(facts, platform.path_separator.join([*folders, *present]))}


def with_placeholders(facts: Inventory, text: str) -> str:
    """Replace the environment's own folders in a variable's value by the placeholders that a matrix row uses."""
    for site in facts["python"]["site_packages"]:
        text = text.replace(site, SITE_PACKAGES)
    return text.replace(f"{facts['conda']['prefix']}/", f"{CONDA_PREFIX}/") if "conda" in facts else text


def site_packages(facts: Inventory) -> str:
    """Return the site-packages folder that holds the frameworks."""
    return facts["python"]["site_packages"][0]


def folder_beside(facts: Inventory, name: str) -> str:
    """Return the folder for a separate conda prefix: in the environment if it is the user's own, or else in `~`."""
    prefixes = facts["python"]["prefixes"]
    is_own = is_measured(facts, "packages") and (len(set(prefixes)) > 1 or "conda" in facts)
    return f"{prefixes[0] if is_own else '~'}/{name}"


def cudnn_wheel(framework: FrameworkFacts) -> str:
    """Return the package from which a framework loads cuDNN, or else the cuDNN wheel for the framework's CUDA."""
    loaded = conditions.loaded_library(framework, "cudnn")
    owner = loaded["wheel"] if loaded else None
    return owner if owner and owner_family(owner) else f"nvidia-cudnn-cu{major(framework['cuda'] or '12')}"


def with_cudnn(facts: Inventory, frameworks: Collection[str]) -> list[str]:
    """Return the wheels of these frameworks, followed by the installed NVIDIA wheels whose cuDNN they use."""
    libraries = (cudnn_wheel(facts["frameworks"][name]) for name in frameworks)
    return [*wheels_of(facts, frameworks), *(wheel for wheel in libraries if wheel in facts["wheels"])]


def install_driver(facts: Inventory, branch: str) -> Change:
    """Return the fix that installs an NVIDIA driver of this release branch, such as 570."""
    if platform_of(facts).is_windows:
        return Change(advice=f"Install a driver of branch {branch}, from NVIDIA's downloads for Windows")
    return Change(
        (InstallSystemPackages((f"nvidia-driver-{branch}",)),),
        advice=f"Run this row on a machine with driver branch {branch}",
        remark="this is Ubuntu's package name; run the command on the machine with the GPU",
    )
