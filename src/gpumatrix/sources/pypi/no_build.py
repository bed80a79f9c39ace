"""Creates a stub Python interpreter, so that uv can resolve for any Python version but cannot run a package's code.

uv's own --no-build skips source distributions, so uv would choose different releases from a real install. With
--no-build-isolation and the stub, uv chooses as usual, and any build that it starts exits at once.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from gpumatrix.digests import digest_of
from gpumatrix.errors import MachineError
from gpumatrix.system.cache import INDEX_METADATA, cache_root
from gpumatrix.system.leases import exclusive

_REFUSED = 86
# Python runs this line of a .pth file when it starts, before the program that it was given.
_GUARD = (
    "import os, platform, sys; "
    "(sys.flags.isolated and sys.orig_argv[-1].endswith('get_interpreter_info import main; main()'))"
    " or os._exit({status}); "
    "platform.python_version = lambda: {version!r}; "
    "platform.python_version_tuple = lambda: tuple({version!r}.split('.'))\n"
)
_tested: set[Path] = set()


def no_build_options(version: str) -> list[str]:
    """Return options that give uv a stub interpreter. The stub claims to be Python `version`, and runs no builds."""
    guard = _GUARD.format(status=_REFUSED, version=version)
    folder = cache_root() / INDEX_METADATA / "no-build" / digest_of(sys.executable, sys.version, guard)[:16]
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if python not in _tested and not _refuses(python):
        with exclusive(str(folder)):
            if not _refuses(python):
                _create(folder, guard)
        if not _refuses(python):
            raise MachineError(
                f"the interpreter in {folder}, which keeps uv from building packages, does not work",
                "Set GPUMATRIX_CACHE to a folder on a disk that allows programs to run.",
            )
    _tested.add(python)
    return ["--python", str(python), "--no-build-isolation", "--no-python-downloads"]


def was_refused(output: str) -> bool:
    """Return whether uv's output shows that it tried to build a package, and gpumatrix's stub interpreter exited."""
    return bool(re.search(rf"exit (status|code): {_REFUSED}\b", output))


def _refuses(python: Path) -> bool:
    try:
        return subprocess.run([python, "-c", ""], capture_output=True, check=False).returncode == _REFUSED
    except OSError:
        return False


def _create(folder: Path, guard: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    command = [find_uv_bin(), "venv", "--no-project", "--no-config", "--no-cache", "--python", sys.executable, "."]
    subprocess.run(command, cwd=folder, env=_without_uv_variables(), capture_output=True, check=False)
    for site_packages in folder.glob("[lL]ib/**/site-packages"):
        (site_packages / "gpumatrix-no-build.pth").write_text(guard, encoding="utf-8")


def _without_uv_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
