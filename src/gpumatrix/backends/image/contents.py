"""Decides which files go into each layer of a matrix row's container image."""

import json
import posixpath
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from gpumatrix.backends.image import tarstream
from gpumatrix.backends.image.dockerfile import ACTIVATE, VENV, activation_script
from gpumatrix.backends.members import members_in, members_of, text_member
from gpumatrix.backends.protocol import Downloads, Job
from gpumatrix.digests import digest_of
from gpumatrix.errors import MachineError
from gpumatrix.frameworks.from_conda import frameworks_among
from gpumatrix.frameworks.install_order import grouped, grouped_conda
from gpumatrix.model.conda import CondaPackage
from gpumatrix.model.lock import Package, Wheel
from gpumatrix.system.processes import Completed

# Increase this when a code change makes the same wheels produce different files.
LAYOUT = 1
BASE_PYTHON_PREFIX = "/opt/python"
# On Python 3.7, platform.libc_ver() gives the glibc that Python was built for, and not the one that it runs on.
_ASK_PYTHON = """
import json, os, sys
try:
    library, version = os.confstr("CS_GNU_LIBC_VERSION").split()
except (AttributeError, OSError, ValueError):
    library = version = ""
print(json.dumps([os.path.realpath(sys.executable), [library, version]]))
"""
_OLDEST_GLIBC = (2, 28)


def layer_plan(job: Job, base_id: str) -> dict[str, tuple[Package, ...]]:
    """Split a job's packages into image layers. Return each layer's packages by cache key, bottom layer first."""
    plan: dict[str, tuple[Package, ...]] = {}
    # conda's Python is one of the packages, so the layers under it are the same for every Python.
    key = digest_of(LAYOUT, base_id, None if job.lock.conda else job.row.python)
    conda, wheels = grouped_conda(job.lock.conda), grouped(job.wheels)
    groups: list[tuple[Package, ...]] = [*conda, *wheels]
    if job.lock.tools and not frameworks_among(job.lock.conda):
        # Rows that differ only in their compilers then share the framework's layers.
        key, groups = digest_of(key, job.row.python), [*wheels[:-1], *conda, *wheels[-1:]]
    for group in groups:
        key = digest_of(key, [package.sha256 for package in group])[:24]
        plan[key] = group
    return plan


def layer_tree(
    packages: Sequence[Package], downloads: Downloads, python: str, interpreter: str | None, scratch: Path
) -> tarstream.Tree:
    """Return the files of one container image layer, after waiting for the layer's packages to be downloaded.

    For the first layer of a row without conda, pass the path of the base image's Python as `interpreter`. It then also
    holds the virtual environment's pyvenv.cfg and links. conda's files are read from `scratch` as the tree is streamed.
    """
    if conda := [package for package in packages if isinstance(package, CondaPackage)]:
        return _conda_tree(conda, downloads, Path(tempfile.mkdtemp(dir=scratch)))
    wheels = (package for package in packages if isinstance(package, Wheel))
    members = members_of(map(downloads.wheel_path, wheels), python, VENV)
    if interpreter is None:
        return tarstream.Tree(VENV, members)
    settings = f"home = {posixpath.dirname(interpreter)}\ninclude-system-site-packages = false\n"
    links = {"bin/python": interpreter, "bin/python3": "python", f"bin/python{python}": "python", "lib64": "lib"}
    return tarstream.Tree(VENV, [text_member("pyvenv.cfg", settings.encode()), *members], links)


def _conda_tree(packages: Sequence[CondaPackage], downloads: Downloads, folder: Path) -> tarstream.Tree:
    downloads.link_conda(packages, folder, VENV)
    members, links = members_in(folder)
    if any(package.name == "python" for package in packages):
        members.append(text_member(posixpath.relpath(ACTIVATE, VENV), activation_script().encode(), executable=True))
    return tarstream.Tree(VENV, members, links)


def base_interpreter(name: str, python: str, run: Callable[[Sequence[str]], Completed]) -> str | None:
    """Return the path of this Python version in a base image, or None. `run` runs a command in that image."""
    done = run(["/bin/sh", "-c", 'exec "$@"', "-", f"python{python}", "-c", _ASK_PYTHON])
    if done.exit_code:
        return None
    path, (library, version) = json.loads(done.output.splitlines()[-1])
    if library != "glibc" or tuple(map(int, version.split(".")[:2])) < _OLDEST_GLIBC:
        raise MachineError(
            f"{name} lacks glibc 2.28 or later, which the locked wheels need",
            "Use a base image of Debian 10, Ubuntu 20.04, RHEL 8 or later. Alpine does not work.",
        )
    return str(path)
