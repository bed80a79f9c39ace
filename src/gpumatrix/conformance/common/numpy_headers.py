"""Tells from an extension module's contents which version of NumPy it was compiled for."""

from __future__ import annotations


def is_built_for_numpy_1(code: bytes) -> bool:
    """Return whether the extension module with these contents works only with NumPy 1."""
    # NumPy's headers import one module, which NumPy 1.16 renamed and NumPy 2 moved.
    names_numpy_1 = b"numpy.core._multiarray_umath" in code or b"numpy.core.multiarray\0" in code
    return names_numpy_1 and not is_built_for_numpy_2(code)


def is_built_for_numpy_2(code: bytes) -> bool:
    return b"numpy._core._multiarray_umath" in code
