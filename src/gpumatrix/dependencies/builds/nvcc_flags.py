"""Reads the options with which a build tells nvcc which GPUs to compile for."""

import re

from gpumatrix.conformance.toolchain.limits import sorted_architectures


def architectures_in(flags: str) -> list[str]:
    return sorted_architectures(re.findall(r"(?:sm|compute)_(\d+[af]?)\b", flags))


def has_ptx(flags: str) -> bool:
    """Return whether the options keep PTX, which later GPUs can run. `-arch=sm_80` does, and `code=sm_80` does not."""
    is_shorthand = re.search(r"(?<![\w=-])(-arch|--gpu-architecture)[= ]", flags) and not re.search(
        r"-code[= ]sm_", flags
    )
    return bool(is_shorthand or re.search(r"code[= ](?!arch=)\S*compute_", flags))
