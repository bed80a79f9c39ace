"""Edits a Dockerfile so that a package can compile: its base image, its compilers, its variables and pip's options."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from gpumatrix.dependencies.build_settings import NO_ISOLATION
from gpumatrix.dependencies.dockerfile.editing import with_instruction, with_line_changed
from gpumatrix.dependencies.dockerfile.stage import PipInstall
from gpumatrix.dependencies.edits import Unwritable
from gpumatrix.dependencies.manifest import Place
from gpumatrix.dependencies.texts import Texts
from gpumatrix.frameworks import WITH_BUILDS
from gpumatrix.model.change import Change
from gpumatrix.model.image import ImageName
from gpumatrix.model.source_build import ABSENT
from gpumatrix.model.versions import major
from gpumatrix.rules.fault import Fault
from gpumatrix.sources.images.other_tags import other_references
from gpumatrix.sources.images.tags import describe_tag
from gpumatrix.subjects.dockerfile.editing import rewritten
from gpumatrix.subjects.dockerfile.resolved import ResolvedDockerfile
from gpumatrix.subjects.project.build_editing import with_installer_settings

_MOST_TAGS = 2
_EXAMPLE_IMAGE = "nvidia/cuda:13.0.0-devel-ubuntu22.04"
_INSTALL = re.compile(
    r"""(?<![\w"'=])((?:\w+=(?:"[^"]*"|'[^']*'|\S*) +)*)((?:uv |\S*python[\d.]* -m )?[\w/.]*pip[\d.]* install)"""
)
_WITHOUT_APT = re.compile("centos|ubi|rocky|alma|fedora|alpine|scratch|micromamba")


def build_edits(project: ResolvedDockerfile, fault: Fault) -> Iterator[Texts]:
    """Yield edits that each remove a part of a fault about compilers."""
    for reference in islice(_images_with_nvcc(project.stage.image.reference, fault), _MOST_TAGS):
        with suppress(Unwritable):
            yield rewritten(project, Change(base_image=reference))
    for edit in (_with_system_compilers, _without_isolation, _with_variables):
        with suppress(Unwritable):
            yield edit(project, fault)


def advice(fault: Fault) -> str:
    """Return what to change in a Dockerfile, for what no edit could fix."""
    tools = " and ".join(f"{tool} {version}" for tool, version in fault.fix.versions.items())
    example = next(_images_with_nvcc(_EXAMPLE_IMAGE, fault), None)
    variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in fault.fix.env.items())
    actions = [
        *([f"use a stage that has {tools}" + (f", such as one from {example}" if example else "")] if tools else []),
        *([f"put `ENV {variables}` before the command that builds it"] if variables else []),
        *(
            f"install {WITH_BUILDS} first, and then {name} with --{NO_ISOLATION}"
            for name in fault.fix.no_build_isolation
        ),
    ]
    return "; ".join(actions) or fault.fix.advice


def _images_with_nvcc(reference: str, fault: Fault) -> Iterator[str]:
    """Yield the `devel` tags of an image that have the nvcc which a fix needs: the same tag's first, if it will do."""
    wanted, name = fault.fix.versions.get("nvcc"), ImageName.parse(re.sub(r"-(runtime|base)\b", "-devel", reference))
    if not (wanted and name):
        return
    same = f"{name.repository}:{name.tag}"
    if reference not in (same, _EXAMPLE_IMAGE) and major(describe_tag(same).compilers.nvcc or "") == major(wanted):
        yield same
    if name.is_from("nvidia/cuda"):
        yield from (other for other in (same, *other_references(name)) if describe_tag(other).compilers.nvcc == wanted)


def _position(project: ResolvedDockerfile, fault: Fault) -> int:
    """Return which of the install commands builds the package."""
    if (at := project.site.changed_by.get(fault.packages[0])) is None:
        raise Unwritable
    return at


def _with_system_compilers(project: ResolvedDockerfile, fault: Fault) -> Texts:
    """Install the distribution's compilers at the start of the stage that needs them."""
    stage, at = project.stage, project.site.changed_by.get(fault.packages[0])
    at_build = project.install_steps[at].builds.compilers if at is not None else None
    for compilers, start in ((at_build, project.environment.stage_place), (stage.known_compilers, stage.place)):
        names = ["build-essential"] if compilers and (compilers.gcc == ABSENT or not compilers.has_cxx) else []
        names += ["python3-dev"] if compilers and compilers.has_python_h is False else []
        if project.environment.python not in (None, stage.image.distribution_python):
            names = [name.replace("python3", f"python{project.python}") for name in names]
        if names and start and not _WITHOUT_APT.search(stage.image.reference):
            command = f"RUN apt-get update && apt-get install -y --no-install-recommends {' '.join(names)}"
            return with_instruction(project.texts, command, start)
    raise Unwritable


def _with_variables(project: ResolvedDockerfile, fault: Fault) -> Texts:
    """Set the build's variables just before the instruction that builds, so that earlier layers stay cached."""
    start = project.install_steps[_position(project, fault)].instruction
    if not (fault.fix.env and start):
        raise Unwritable
    settings = " ".join(f'{name}="{value}"' for name, value in fault.fix.env.items())
    return with_instruction(project.texts, f"ENV {settings}", Place(start.file, start.line - 1))


def _without_isolation(project: ResolvedDockerfile, fault: Fault) -> Texts:
    """Have pip install what a build imports, and then build with those packages."""
    at = _position(project, fault)
    step, install = project.install_steps[at], project.parts[at]
    if not isinstance(step, PipInstall):
        return with_installer_settings(install, fault)
    first = list(fault.fix.require)
    if WITH_BUILDS in install.pins:
        if install.manifest.indexes:  # the new command would need them too
            raise Unwritable
        first.insert(0, f"{WITH_BUILDS}=={install.pins[WITH_BUILDS]}")

    def change(line: str) -> str:
        if len(found := list(_INSTALL.finditer(line))) != 1:
            raise Unwritable
        start, command = found[0].start(), found[0][2] + (" --system" if "--system" in line else "")
        before = f"{command} {shlex.join(first)} && " if first else ""
        option = f" --{NO_ISOLATION}" if fault.fix.no_build_isolation else ""
        return f"{line[:start]}{before}{found[0][0]}{option}{line[found[0].end() :]}"

    return with_line_changed(project.texts, step.place, change)
