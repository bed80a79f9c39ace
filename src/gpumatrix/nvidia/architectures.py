"""Chooses the architectures to compile for, given the GPUs and what the tools accept. `86` stands for sm_86."""

import re
from collections.abc import Sequence

from gpumatrix.conformance.common.names import numbers
from gpumatrix.model.result import Gpu, StoredBuild
from gpumatrix.model.row import Row
from gpumatrix.nvidia import hardware

TORCH_VARIABLE = "TORCH_CUDA_ARCH_LIST"
WITHOUT_GPU = "8.0"  # with its PTX, code for this compute capability runs on every GPU since the A100


def nearest(available: Sequence[str], capability: str) -> str | None:
    """Return the newest of these architectures whose code runs on a GPU without PTX, or None."""
    running = [name for name in available if name.isdecimal() and hardware.route([name], [], capability)]
    return max(running, key=numbers, default=None)


def dotted(name: str) -> str:
    """Write an architecture as torch does: `8.6` for `86`."""
    return re.sub(r"(\d[af]?)$", r".\1", name)


def architectures_for(row: Row, gpus: Sequence[Gpu], accepted: Sequence[str]) -> str:
    """Return the TORCH_CUDA_ARCH_LIST of a row's builds: its own, or else one for these GPUs, or else the default.

    `accepted` are the architectures that its nvcc and its torch both know. It is empty if that is unknown.
    """
    if own := dict(row.env).get(TORCH_VARIABLE):
        return own
    if capabilities := {gpu.compute_capability for gpu in gpus if gpu.compute_capability}:
        return ";".join(dict.fromkeys(_entry(capability, accepted) for capability in sorted(capabilities, key=numbers)))
    return _entry(WITHOUT_GPU, accepted).removesuffix("+PTX") + "+PTX"


def _entry(capability: str, accepted: Sequence[str]) -> str:
    if native := nearest(accepted, capability):
        return dotted(native)
    through_ptx = [name for name in accepted if name.isdecimal() and hardware.route([], [name], capability)]
    # If nothing serves the GPU, the rules report that its own architecture is refused.
    return f"{dotted(max(through_ptx, key=numbers))}+PTX" if through_ptx else capability


def variables_for_build(row: Row, build: StoredBuild, architectures: str) -> dict[str, str]:
    """Return the variables to add for a build, which sees no GPU. A value in the row's `env` comes first."""
    added = {**(_for_cuda(architectures, build) if build.has_cuda else {}), **build.env}
    return added | {name: value for name, value in row.env if name in (*added, "MAX_JOBS")}


def _for_cuda(architectures: str, build: StoredBuild) -> dict[str, str]:
    variables = {TORCH_VARIABLE: architectures, "FORCE_CUDA": "1"}
    # Only torch knows names such as Ampere.
    if listed := [(major + minor, ptx) for major, minor, ptx in re.findall(r"(\d+)\.(\d[af]?)(\+PTX)?", architectures)]:
        variables["CUDAARCHS"] = ";".join(number if ptx else f"{number}-real" for number, ptx in listed)
        if build.architecture_variable:  # such as FLASH_ATTN_CUDA_ARCHS
            chosen = (
                nearest(build.architecture_choices, dotted(number).rstrip("af")) or number for number, _ in listed
            )
            variables[build.architecture_variable] = ";".join(dict.fromkeys(chosen))
    return variables
