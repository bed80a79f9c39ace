"""Detects which version of NumPy a compiled extension was built for."""

import zipfile

from gpumatrix.conformance.common.numpy_headers import is_built_for_numpy_1, is_built_for_numpy_2
from gpumatrix.system.remote_zip import open_member


def numpy_major_of(extension: bytes) -> int | None:
    """Return the major version of the NumPy headers that an extension was compiled with, or None if it used none.

    pybind11 and Rust look NumPy up only when they need it, and without those headers.
    """
    if b"_ARRAY_API is not PyC" not in extension and b"_ARRAY_API is NULL pointer" not in extension:
        return None
    return 2 if is_built_for_numpy_2(extension) else 1


def is_for_numpy_1_only(archive: zipfile.ZipFile, extension: str) -> bool:
    """Return whether an extension module in a wheel works only with NumPy 1."""
    with open_member(archive, extension) as member:
        return is_built_for_numpy_1(member.read())
