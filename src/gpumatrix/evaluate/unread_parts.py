"""Discards predicted facts that depend on wheels that gpumatrix could not read, such as torch's cu126 build.

The default index's wheel is read instead of such a build. No rule may see facts that are true only of that wheel.
"""

from gpumatrix.conformance.common.facts import Inventory, unknown_framework
from gpumatrix.conformance.common.names import holds_cuda_library, library_family, requirement_name, wheel_family
from gpumatrix.frameworks import BUILD_INDEX, WITH_BUILDS
from gpumatrix.inventory.builds import facts_of_build
from gpumatrix.model.platforms import Platform
from gpumatrix.model.versions import build_of_cuda
from gpumatrix.results import torch_variants
from gpumatrix.subjects.subject import Contents


def forget_unread_parts(facts: Inventory, contents: Contents) -> list[str]:
    """Correct the `facts` that depend on wheels that gpumatrix could not read. Return notes on what went unchecked."""
    lines = []
    facts["sources"] |= dict.fromkeys(contents.unknown, "unknown")
    if (build := contents.unread_build) and (torch := facts["frameworks"].get(WITH_BUILDS)):
        start = f"{WITH_BUILDS}'s {build} build, which was not read; the default index's wheel was used instead"
        if torch["cuda"] and build_of_cuda(torch["cuda"]) == build:
            lines.append(f"{start}, and is built with the same CUDA")
        else:
            lines.append(start + _use_vendors_build(facts, build, contents.row.platform))
    if facts["sources"]["cuda_libraries"] == "unknown":
        _forget_links_to_cuda(facts)
        lines.insert(
            0, "which CUDA libraries would load, because some come from outside the wheels that gpumatrix read"
        )
    return lines


def _use_vendors_build(facts: Inventory, build: str, platform: Platform) -> str:
    """Replace the facts about torch's default wheel with PyTorch's published data for `build`. Return a caveat."""
    default = facts["frameworks"][WITH_BUILDS]
    release = default["version"] or ""
    described = torch_variants.described(release, build, platform) if build.startswith("cu") else None
    torch = facts["frameworks"][WITH_BUILDS] = facts_of_build(described) if described else unknown_framework()
    torch.update(
        {
            "wheel": default["wheel"],
            "version": f"{release}+{build}",
            "cuda_build": bool(described),
            "numpy_error": default["numpy_error"],
        }
    )
    facts["sources"] |= {"builds": "vendor", "cuda_libraries": "unknown"}
    _forget_nvidia_wheels(facts)
    if not described:
        return ""
    if torch_variants.is_listed(release, build, platform):
        return f". Source for its GPUs: {BUILD_INDEX.owner} release notes (not tested)"
    return ". That build may not exist, and the GPUs that it supports are unknown"


def _forget_nvidia_wheels(facts: Inventory) -> None:
    """Remove from `facts` the NVIDIA wheels that torch's default build requires, as another build requires others."""

    def is_nvidia_dependency(name: str) -> bool:
        # Packages such as nvidia-dali are the project's own choice.
        return name == "cuda-toolkit" or (bool(wheel_family(name)) and name not in facts["packages"])

    facts["wheels"] = {name: wheel for name, wheel in facts["wheels"].items() if not is_nvidia_dependency(name)}
    torch = facts["wheels"][WITH_BUILDS]
    torch["requires"] = [text for text in torch["requires"] if not is_nvidia_dependency(requirement_name(text))]
    facts["libraries"] = []
    facts["collisions"] = [
        found for found in facts["collisions"] if not any(map(is_nvidia_dependency, found["wheels"]))
    ]
    facts["gpu_code"] = {
        name: code
        for name, code in facts["gpu_code"].items()
        if name in facts["wheels"] and name not in BUILD_INDEX.packages
    }
    for name, framework in facts["frameworks"].items():
        if name != WITH_BUILDS:
            framework.update({"loaded": [], "loader": None, "cudnn_loaded": None, "gaps": []})
    for name in facts["packages"].keys() & {*BUILD_INDEX.packages}:  # these come in the same builds as torch
        facts["packages"][name]["executable_stack"] = []


def _forget_links_to_cuda(facts: Inventory) -> None:
    """Remove from `facts` what is recorded about how the packages' binaries link with CUDA libraries."""
    for package in facts["packages"].values():
        for binary in package["binaries"]:
            lacks_cuda = any(map(library_family, binary["absent"]))
            binary["gaps"] = [
                gap
                for gap in binary["gaps"]
                # A symbol with no known provider may be in a CUDA library that was not found.
                if not (holds_cuda_library(gap["provider_wheel"] or "") or (lacks_cuda and not gap["provider"]))
            ]
            binary["absent"] = [library for library in binary["absent"] if not library_family(library)]
            binary["off_path"], binary["cuda_libraries"] = [], []
