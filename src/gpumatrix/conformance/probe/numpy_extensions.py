"""Find the packages whose extension modules were compiled for NumPy 1, in an environment that has NumPy 2."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ..common.names import hard_requirements, numbers
from ..common.numpy_headers import is_built_for_numpy_1, is_built_for_numpy_2
from ..common.reading import read_start
from .wheels import Installed

_MOST_BYTES = 64 << 20  # for each wheel


def needs_older_numpy(name: str, installed: Installed) -> bool:
    """Return whether the wheel `name` was compiled for NumPy 1, while a later NumPy is installed."""
    numpy = installed.wheels.get("numpy")
    if not numpy or numbers(numpy["version"]) < (2,) or "numpy" not in hard_requirements(installed.wheels[name]):
        return False
    site, paths = installed.listed[name]
    extensions = []
    for file in (Path(site, path) for path in paths if path.endswith((".so", ".pyd"))):
        with contextlib.suppress(OSError):
            extensions.append((file.stat().st_size, file))
    # A wheel is built with one NumPy, so its smallest extension that uses NumPy speaks for the others.
    left = _MOST_BYTES
    for size, file in sorted(extensions):
        left -= size
        code = read_start(file, size) if left >= 0 else b""
        if left < 0 or is_built_for_numpy_2(code):
            return False
        if is_built_for_numpy_1(code):
            return True
    return False
