"""Detects which version of NumPy a compiled extension was built for."""

import zipfile

from gpumatrix.conformance.common.numpy_headers import is_built_for_numpy_1
from gpumatrix.system.remote_zip import open_member


def is_for_numpy_1_only(archive: zipfile.ZipFile, extension: str) -> bool:
    """Return whether an extension module in a wheel works only with NumPy 1."""
    with open_member(archive, extension) as member:
        return is_built_for_numpy_1(member.read())
