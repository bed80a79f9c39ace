"""Turns a result into the arguments that an installer needs to recreate its environment."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpumatrix.conformance.common.names import requirement_name, wheel_family
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.frameworks.builds import public_address
from gpumatrix.frameworks.from_conda import row_variables, specs_to_recreate
from gpumatrix.frameworks.row_tools import needs_c_compiler
from gpumatrix.model.platforms import LINUX, Platform
from gpumatrix.model.result import RowResult
from gpumatrix.model.row import CONDA_PREFIX, DEFAULT_PYTHON
from gpumatrix.model.versions import major
from gpumatrix.nvidia.architectures import architectures_for, variables_for_build
from gpumatrix.results.old_results import dated_pins
from gpumatrix.results.rows import frameworks_of, row_of, version_of
from gpumatrix.results.vendor import is_vendor_listed

_ONLY_FOR_THE_SUITE = ("pytest", "pluggy", "iniconfig")


@dataclass(frozen=True)
class Stack:
    """The requirements, overrides, pinned versions and environment variables that recreate an environment."""

    python: str
    requirements: tuple[str, ...]  # the top-level packages
    overrides: tuple[str, ...]  # these replace what the frameworks ask for
    pins: tuple[str, ...]  # the exact version of every package
    build: str | None
    env: Mapping[str, str]
    platform: Platform = LINUX
    conda: tuple[str, ...] = ()  # match specs of the packages to install first, besides Python
    needs_c_compiler: bool = False  # at run time, and none of these packages is one
    # The releases to build from source once the rest is installed, and what their builds need.
    builds: tuple[str, ...] = ()
    build_requirements: tuple[str, ...] = ()

    @property
    def index(self) -> str | None:
        return self.build and public_address(self.build)

    @property
    def for_pip(self) -> tuple[str, ...]:
        """Return the requirements for pip. Since pip lacks overrides, any override means pinning every package."""
        return self.pins if self.overrides else self.requirements


def stack_of(result: RowResult) -> Stack | None:
    """Return what to install to recreate a result, or None if neither a lock file nor PyTorch's release notes say."""
    pins = result.lock.pins if result.lock else {}
    conda = specs_to_recreate(result.conda, result.lock) if result.lock else ()
    if not (pins or conda or is_vendor_listed(result)):
        return None
    versions = pins if pins or conda else result.installed
    env = row_variables(row_of(result), result.lock) if result.lock else result.env
    builds = result.lock.builds if result.lock else {}
    for build in builds.values():
        architectures = architectures_for(row_of(result), result.gpus, result.lock.architectures if result.lock else ())
        env = {**variables_for_build(row_of(result), build, architectures), **env}
    for_builds = {
        requirement_name(line): line.partition(" ")[0] for build in builds.values() for line in build.requirements
    }
    chosen = [
        framework.requirement(
            versions[wheel], framework.cuda_major_in(pins) if pins else major(versions["cuda"]), result.on
        )
        for name, framework in FRAMEWORKS.items()
        if (release := result.exact_version(name))
        for wheel in [name if name in versions else framework.wheel_name(release)]
        if wheel in versions
    ]
    chosen += [text for text in result.packages if not text.startswith("-") and requirement_name(text) not in builds]
    chosen += dated_pins(result)
    chosen += [] if "numpy" in map(requirement_name, chosen) else ["numpy"]
    return Stack(
        python=version_of(result, "python") or DEFAULT_PYTHON,
        requirements=tuple(chosen),
        overrides=(*_forced(result, pins), *result.overrides),
        pins=tuple(f"{name}=={pins[name]}" for name in pins if name not in (*_ONLY_FOR_THE_SUITE, *builds)),
        build=result.lock.torch_build if result.lock else result.torch_build,
        env={name: value for name, value in env.items() if name.isidentifier() and value != CONDA_PREFIX},
        platform=result.on,
        conda=conda,
        builds=tuple(f"{name}=={pins[name]}" for name in builds if name in pins),
        build_requirements=tuple(pin for name, pin in for_builds.items() if name not in builds),
        needs_c_compiler=needs_c_compiler(pins, result.lock.tools if result.lock else ()),
    )


def _forced(result: RowResult, pins: Mapping[str, str]) -> list[str]:
    if not result.cuda and not result.cudnn:
        return []
    # A major version alone only selects an extra, such as jax[cuda12].
    is_extra = "." not in (result.cuda or "") and all(FRAMEWORKS[name].cuda_majors for name in frameworks_of(result))
    by_user = set(map(requirement_name, result.overrides))
    return [
        f"{name}=={version}"
        for name, version in pins.items()
        if (family := wheel_family(name)) and name not in by_user
        if (result.cuda and not is_extra) or (result.cudnn and family == "cudnn")
    ]
