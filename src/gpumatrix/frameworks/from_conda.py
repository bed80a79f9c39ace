"""Describes the conda environment of a matrix row: which packages are frameworks or CUDA, and how they are found."""

from collections.abc import Iterable

from gpumatrix.conformance.common.names import FAMILIES, conda_family, numbers, spec_name, wheel_family
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.frameworks.row_tools import is_tool_package, tool_variables
from gpumatrix.model.conda import CONDA_FORGE, NOARCH, CondaPackage
from gpumatrix.model.result import Locked
from gpumatrix.model.row import CONDA_PREFIX, SITE_PACKAGES, Row

FIRST_SPLIT_CUDA = (12,)  # from this release, conda has a package for each library in place of cudatoolkit


def conda_name(framework: str) -> str:
    """Return the conda package that installs a framework, such as pytorch for torch."""
    plain = (name for name in FRAMEWORKS[framework].conda_names if "-" not in name)
    return next(plain, framework)


def framework_of(package: str) -> str | None:
    """Return the framework that a conda package such as pytorch-gpu or tensorflow-cpu installs, or None."""
    plain = package.removesuffix("-gpu").removesuffix("-cpu").removesuffix("-base")
    return next((name for name in FRAMEWORKS if plain == conda_name(name)), None)


def python_specs(python: str) -> tuple[str, str]:
    """Return the match spec for a Python version, and a constraint that rules out PyPy and free-threaded builds."""
    abi = f"cp{python.replace('.', '')}{'m' if numbers(python) < (3, 8) else ''}"
    return f"python {python}.*", f"python_abi {python}.* *_{abi}"


def frameworks_among(packages: Iterable[CondaPackage]) -> tuple[str, ...]:
    installed = {framework_of(package.name) for package in packages}
    return tuple(name for name in FRAMEWORKS if name in installed)


def specs_to_recreate(asked: Iterable[str], lock: Locked) -> tuple[str, ...]:
    """Return match specs for the locked packages that a row asked for, and for its frameworks and CUDA libraries."""
    names = set(map(spec_name, asked))
    has_framework = bool(frameworks_among(lock.conda))
    specs = []
    for package in lock.conda:
        channel = "" if package.channel == CONDA_FORGE else f"{package.channel}::"
        # A framework from conda depends on the libraries that it needs, so their release is enough.
        is_cuda = package.name in ("cudatoolkit", "cuda-version", "cudnn") or (
            conda_family(package.name) and package.subdir != NOARCH and not has_framework
        )
        if package.name != "python" and (package.name in names or framework_of(package.name)):
            specs.append(channel + package.spec)
        elif is_cuda or (lock.tools and is_tool_package(package.name)):
            specs.append(f"{channel}{package.name}={package.version}")
    return tuple(specs)


def row_variables(row: Row, lock: Locked) -> dict[str, str]:
    """Return the environment variables of a locked row, with folders written as placeholders.

    LD_LIBRARY_PATH leads to the CUDA that the row installs for a framework that would not look there, as in
    TensorFlow's own instructions. A row's own value comes first, and an empty one turns this off.
    """
    variables = {**({"CONDA_PREFIX": CONDA_PREFIX} if lock.conda else {}), **tool_variables(row, lock), **dict(row.env)}
    own = variables.get("LD_LIBRARY_PATH")
    if own != "" and not row.platform.is_windows and (folders := _library_folders(row, lock)):
        variables["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys([*(own.split(":") if own else ()), *folders]))
    return variables


def _library_folders(row: Row, lock: Locked) -> list[str]:
    from_wheels = {
        name: version for name, version in row.frameworks.items() if name not in frameworks_among(lock.conda)
    }
    folders = []
    needs_system = any(_ignores_nvidia_wheels(*release) for release in from_wheels.items())
    if needs_system and (row.cuda or row.cudnn):
        families = (family for family in map(wheel_family, lock.pins) if family in FAMILIES.values())
        folders += [f"{SITE_PACKAGES}/nvidia/{family.replace('-', '_')}/lib" for family in families if family]
    # conda may also have CUDA just for its own packages, beside the wheels that a framework finds by itself.
    in_conda = {conda_family(package.name) for package in lock.conda} & {"cuda-runtime", "cudnn"}
    if from_wheels and in_conda and (needs_system or in_conda - set(map(wheel_family, lock.pins))):
        folders.append(f"{CONDA_PREFIX}/lib")
    return folders


def _ignores_nvidia_wheels(name: str, version: str) -> bool:
    return not FRAMEWORKS[name].finds_every_wheel and FRAMEWORKS[name].is_old(version)
