"""Installs the releases of torch, nvcc and gcc with which the atlas compiles, each in a folder of its own."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from uv import find_uv_bin

from gpumatrix.model.conda import CONDA_FORGE
from gpumatrix.model.versions import major
from gpumatrix.nvidia.compilers import conda_specs, is_on_conda_forge, pypi_requirements
from gpumatrix.results import atlas

FOLDER = Path(__file__).parents[1] / ".nox/atlas-toolchains"
_PROFILE = """\
NVVMIR_LIBRARY_DIR = $(_HERE_)/../libdevice
PATH += $(_HERE_):
INCLUDES += "-I$(_HERE_)/../include" $(_SPACE_)
"""


def torch_python(version: str) -> Path:
    def install(folder: Path) -> None:
        _uv("venv", "--clear", "--python", sys.executable, folder)
        below = atlas.compilers().rules_of(version).get("setuptools_below")
        setuptools = f"setuptools<{below}" if below else "setuptools"
        _uv("pip", "install", "--python", folder, f"torch=={version}", setuptools, "ninja")

    return _installed(f"torch-{version}", install) / "bin/python"


def gcc_folder(version: str) -> Path:
    return _installed(f"gcc-{version}", lambda folder: _conda(folder, conda_specs(None, version))) / "bin"


def cuda_home(version: str) -> Path:
    """Install nvcc from PyPI if it is there, else from conda-forge, else from Debian's package."""
    name = f"nvcc-{version}"
    if requirements := pypi_requirements(version):
        home = _installed(name, lambda folder: _wheels(folder, requirements)) / f"nvidia/cu{major(version)}"
    elif is_on_conda_forge(version):
        home = _installed(name, lambda folder: _conda(folder, conda_specs(version, None)))
    else:
        home = _installed(name, lambda folder: _from_debian(folder, version))
    if not (link := home / "lib/libcudart.so").exists():  # a wheel cannot hold a symbolic link
        link.symlink_to(next(link.parent.glob("libcudart.so.*")).name)
    return home


def _installed(name: str, install: Callable[[Path], None]) -> Path:
    folder, mark = FOLDER / name, FOLDER / name / ".complete"
    if not mark.exists():
        print(f"Installing {name}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        install(folder)
        mark.touch()
    return folder


def _uv(*arguments: str | Path) -> None:
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


def _wheels(folder: Path, requirements: list[str]) -> None:
    _uv("pip", "install", "--python", sys.executable, "--target", folder, *requirements)


def _conda(folder: Path, specs: list[str]) -> None:
    options = ["--quiet", "--yes", "--override-channels", "--channel", CONDA_FORGE, "--prefix", folder]
    subprocess.run(["micromamba", "create", *options, *specs], check=True)


def _from_debian(folder: Path, version: str) -> None:
    """Lay out a toolkit from the programs in Debian's package, and the headers and runtime in NVIDIA's wheels."""
    package = next(FOLDER.glob(f"nvidia-cuda-toolkit_{version}.*.deb"), None)
    if not package:
        raise SystemExit(f"Put Debian's nvidia-cuda-toolkit {version} in {FOLDER}. It is in the non-free component.")
    with tempfile.TemporaryDirectory(dir=FOLDER) as name:
        unpacked = Path(name)
        subprocess.run(["dpkg", "--extract", package, unpacked], check=True)
        _wheels(unpacked, [f"nvidia-cuda-{part}-cu11=={version}.*" for part in ("nvcc", "runtime", "cccl")])
        private = unpacked / "usr/lib/nvidia-cuda-toolkit"
        # /usr/bin/nvcc is a script that starts the real one, and gcc and g++ are scripts that choose a host compiler.
        shutil.copytree(unpacked / "usr/bin", folder / "bin", ignore=shutil.ignore_patterns("nvcc"))
        others = shutil.ignore_patterns("gcc", "g++", "nvcc.profile", "compute-sanitizer")
        shutil.copytree(private, folder, ignore=others, dirs_exist_ok=True)
        for wheel in unpacked.glob("nvidia/cuda_*"):
            shutil.copytree(wheel, folder, dirs_exist_ok=True)
    (folder / "bin/nvcc.profile").write_text(_PROFILE, encoding="utf-8")
