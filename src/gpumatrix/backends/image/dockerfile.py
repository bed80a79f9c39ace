"""Defines the environment variables and labels of a matrix row's image, and renders a Dockerfile for that image."""

import re
import shlex
from functools import cache
from pathlib import Path

import jinja2

from gpumatrix.backends.image.default_base import DefaultBase
from gpumatrix.backends.members import site_packages
from gpumatrix.conformance.common.names import requirement_name
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.frameworks.from_conda import row_variables
from gpumatrix.frameworks.row_tools import needs_c_compiler
from gpumatrix.model.platforms import LINUX, Platform
from gpumatrix.model.result import Locked, StoredBuild
from gpumatrix.model.row import DEFAULT_PYTHON, Row, with_folders
from gpumatrix.nvidia.architectures import TORCH_VARIABLE, architectures_for

VENV = "/opt/venv"  # a conda environment, if the row has conda packages
ACTIVATE = f"{VENV}/bin/activate-and-run"  # in a conda environment: runs a command after activating it
CUDA_HOME_SCRIPT = Path(__file__).with_name("cuda_home.py")
# A shell word that turns `8.0+PTX 9.0` into `80;90`. Names such as Ampere, which only torch knows, are dropped.
_AS_NUMBERS = f'''"$(echo "${TORCH_VARIABLE}" | grep -oE '[0-9]+[.][0-9]' | tr -d . | paste -sd ';')"'''
USER = "10001:10001"
BASE_NAME_LABEL = "org.opencontainers.image.base.name"
BASE_ID_LABEL = "gpumatrix.base-image-id"
BUILDS_LABEL = "gpumatrix.builds-digest"  # covers what the source builds were made from, with their architectures


def from_flag(platform: Platform) -> str:
    """Return --platform for a Dockerfile's FROM line, or "" for x86-64 so that existing Dockerfiles do not change."""
    return "" if platform == LINUX else f"--platform=linux/{platform.docker_architecture} "


def image_variables(row: Row, lock: Locked) -> dict[str, str]:
    return {
        # The user has no account in the base image, and Python's getpass falls back on USER.
        "HOME": "/tmp",
        "USER": "gpumatrix",
        **({} if lock.conda else {"VIRTUAL_ENV": VENV}),
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        "NVIDIA_VISIBLE_DEVICES": "all",
        # An nvidia/cuda base asks for the driver of its own toolkit, which the row does not use.
        "NVIDIA_DISABLE_REQUIRE": "true",
        **with_folders(row_variables(row, lock), f"{VENV}/{site_packages(row.python)}"),
    }


def activation_script() -> str:
    return f"#!{VENV}/bin/python -I\n{_source('activate.py')}"


def image_labels(row: Row, lock: Locked, digest: str) -> dict[str, str]:
    versions = ", ".join(f"{axis} {version}" for axis, version in row.versions.items())
    return {
        "org.opencontainers.image.title": row.name,
        "org.opencontainers.image.description": f"gpumatrix row: {versions}",
        "org.opencontainers.image.version": str(lock.as_of),
        "gpumatrix.lock-digest": digest,
    }


def render_dockerfile(row: Row, lock: Locked, digest: str) -> str:
    default = DefaultBase(DEFAULT_PYTHON if lock.conda else row.python, needs_c_compiler(lock.pins, lock.tools))
    has_cuda_builds = any(build.has_cuda for build in lock.builds.values())
    for_gpus = {TORCH_VARIABLE: architectures_for(row, (), lock.architectures)}
    return _template().render(
        row=row,
        lock=lock,
        base=row.base_image or default.official,
        install_image=DefaultBase(DEFAULT_PYTHON).official if row.base_image else "${BASE_IMAGE}",
        install_conda=_source("install_conda.py"),
        activate=ACTIVATE,
        activation_script=activation_script(),
        from_flag=from_flag(row.platform),
        venv=VENV,
        user=USER,
        variables=image_variables(row, lock),
        labels=image_labels(row, lock, digest),
        builds=_builds_in_order(row, lock),
        has_cuda_builds=has_cuda_builds,
        arguments={"MAX_JOBS": dict(row.env).get("MAX_JOBS", "2"), **(for_gpus if has_cuda_builds else {})},
        cuda_home=_source(CUDA_HOME_SCRIPT.name),
        may_have_sdists=lock.has_sdists
        or any(FRAMEWORKS[name].is_old(release) for name, release in row.frameworks.items()),
    )


def _builds_in_order(row: Row, lock: Locked) -> dict[str, StoredBuild]:
    """Return a lock's builds for its Dockerfile, which installs each one before those that require it."""

    def prepared(build: StoredBuild) -> StoredBuild:
        wheels = tuple(line for line in build.requirements if requirement_name(line) not in lock.builds)
        switches = {**({"FORCE_CUDA": "1"} if build.has_cuda else {}), **build.env}
        lists = ("CUDAARCHS", build.architecture_variable) if build.has_cuda else ()
        switches |= dict.fromkeys(filter(None, lists), _AS_NUMBERS)
        return build.changed(requirements=wheels, env={k: v for k, v in switches.items() if k not in dict(row.env)})

    required = {requirement_name(line) for build in lock.builds.values() for line in build.requirements}
    return {name: prepared(lock.builds[name]) for name in sorted(lock.builds, key=lambda name: name not in required)}


def dockerfile_string(text: str) -> str:
    return '"' + re.sub(r'(["\\$])', r"\\\1", text) + '"'


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(keep_trailing_newline=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["quoted"] = dockerfile_string
    environment.filters["printed"] = _print_command
    return environment.from_string(_source("Dockerfile.j2"))


def _print_command(text: str) -> str:
    """Return a shell command that prints the text. Docker's classic builder has no here-documents."""
    return " \\\n    ".join(["printf '%s\\n'", *(shlex.quote(line) for line in text.splitlines() if line)])


@cache
def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
