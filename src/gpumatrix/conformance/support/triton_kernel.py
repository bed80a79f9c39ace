"""The kernel that `extensions.triton-kernel` runs. Importing this module imports Triton."""

import triton
import triton.language as tl

BLOCK = 128


@triton.jit
def combine(x, y, out, count):  # type: ignore[no-untyped-def]  # Triton would take annotations for its own types
    index = tl.program_id(0) * 128 + tl.arange(0, 128)  # a kernel may not read BLOCK, as it is a plain global
    is_inside = index < count
    tl.store(out + index, 2 * tl.load(x + index, mask=is_inside) + tl.load(y + index, mask=is_inside), mask=is_inside)
