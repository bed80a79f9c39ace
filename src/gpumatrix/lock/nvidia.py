"""Turns a row's `cuda` and `cudnn` into NVIDIA's wheels, in place of those that the frameworks pin."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpumatrix.conformance.common.names import wheel_family
from gpumatrix.frameworks.nvidia import TOOLKIT_LIBRARIES, library_version
from gpumatrix.lock.releases import Conflict, find_release, no_such_release
from gpumatrix.lock.uv import Pins, Resolver
from gpumatrix.model.row import Row, requirement_for
from gpumatrix.model.versions import has_prefix, major, minor_release


@dataclass(frozen=True)
class Libraries:
    forced: Pins
    dropped: frozenset[str]


def choose_libraries(resolver: Resolver, row: Row, own_pins: Mapping[str, Pins]) -> Libraries:
    """`own_pins` is what each framework resolves to by itself."""
    forced: Pins = {}
    dropped: set[str] = set()
    cuda_of = {
        framework: major(runtime)
        for framework, pins in own_pins.items()
        if (runtime := library_version(pins, "cuda-runtime"))
    }
    if row.cuda:
        toolkit = _toolkit(resolver, row, row.cuda, own_pins)
        asked_for = {wheel_family(package) for pins in own_pins.values() for package in pins}
        needed = TOOLKIT_LIBRARIES | asked_for | ({"cuda-nvcc"} if row.tensorflow else set())
        forced = {package: version for package, version in toolkit.items() if wheel_family(package) in needed}
        same_major = [pins for name, pins in own_pins.items() if cuda_of.get(name) == major(row.cuda)]
        kept = {*forced, *(package for pins in same_major for package in pins)}
        dropped = {package for pins in own_pins.values() for package in pins if wheel_family(package)} - kept
        dropped.add("cuda-toolkit")
        # NCCL and its kin are no part of the toolkit. torch links against them, so its pins stand.
        if cuda_of.get("torch") == major(row.cuda):
            for package, version in own_pins["torch"].items():
                if wheel_family(package) not in (None, "cudnn"):
                    forced.setdefault(package, version)
    cuda_majors = [major(row.cuda)] if row.cuda else sorted(set(cuda_of.values()))
    if row.cudnn:
        if not cuda_majors:
            raise Conflict(
                "the frameworks bring no CUDA wheels, so nothing says which CUDA this cuDNN is for",
                "Add to the row the CUDA that they were built for, such as: cuda: 11.8",
            )
        for cuda in cuda_majors:
            forced[f"nvidia-cudnn-cu{cuda}"] = _cudnn(resolver, row, row.cudnn, cuda)
    elif row.cuda and major(row.cuda) not in cuda_of.values():
        package = f"nvidia-cudnn-cu{major(row.cuda)}"
        if newest := resolver.version_of(package):
            forced[package] = newest
    return Libraries(forced, frozenset(dropped - set(forced)))


def check_cuda_exists(resolver: Resolver, row: Row, cuda: str) -> None:
    """NVIDIA's cuda-toolkit package starts at 11.8; before it, only the runtime's wheel shows a release."""
    runtime = requirement_for(f"nvidia-cuda-runtime-cu{major(cuda)}", cuda)
    if not resolver.version_of(requirement_for("cuda-toolkit", cuda)) and not resolver.version_of(runtime):
        raise no_such_release(resolver, "cuda-toolkit", cuda, label="CUDA", where=row.where("cuda"))


def _toolkit(resolver: Resolver, row: Row, cuda: str, own_pins: Mapping[str, Pins]) -> Pins:
    if release := resolver.version_of(requirement_for("cuda-toolkit", cuda)):
        pins = resolver.solve([f"cuda-toolkit[all]=={release}"])
    else:
        fitting = (own for own in own_pins.values() if has_prefix(library_version(own, "cuda-runtime"), cuda))
        pins = next(fitting, {})
        if not pins:
            raise no_such_release(resolver, "cuda-toolkit", cuda, label="CUDA", where=row.where("cuda"))
    return {package: version for package, version in pins.items() if wheel_family(package) not in (None, "cudnn")}


def _cudnn(resolver: Resolver, row: Row, cudnn: str, cuda: str) -> str:
    package = f"nvidia-cudnn-cu{cuda}"
    if release := resolver.version_of(requirement_for(package, cudnn)):
        return release
    # NVIDIA builds each cuDNN for neighbouring CUDA majors, the first of them with wheels being 11.
    for other in range(max(11, int(cuda) - 2), int(cuda) + 2):
        if resolver.version_of(requirement_for(f"nvidia-cudnn-cu{other}", cudnn)):
            nearest = resolver.version_of(f"{package}>{cudnn}", lowest=True) or resolver.version_of(package)
            raise Conflict(
                f"cuDNN {cudnn} has no build for CUDA {cuda}",
                f"Set in the row: cudnn: {minor_release(nearest)}" if nearest else "Remove cudnn from the row.",
                f"cuDNN {cudnn} is built for CUDA {other}",
            )
    return find_release(resolver, package, cudnn, label=f"cuDNN (for CUDA {cuda})", where=row.where("cudnn"))
