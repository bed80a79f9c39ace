"""Follows COPY, ADD and bind mounts: from the build context, from another stage or from an image."""

import os
import posixpath
import re
from dataclasses import replace
from pathlib import Path

from gpumatrix.dependencies.dockerfile.container_files import Download, is_inside, is_under, moved
from gpumatrix.dependencies.dockerfile.stage import Environment, PipInstall, Stage, Step, UnreadLine
from gpumatrix.dependencies.dockerfile.system_commands import library_path
from gpumatrix.dependencies.dockerfile.text import UNKNOWN
from gpumatrix.dependencies.gpu_hints import names_gpu_software
from gpumatrix.dependencies.manifest import Place
from gpumatrix.model.source_build import ABSENT

# The paths of another image that may hold Python packages or CUDA libraries.
MAY_HOLD_SOFTWARE = re.compile(r"cuda|cudnn|conda|venv|/envs?(/|$)|python|-packages|^/(usr(/local)?(/lib.*)?|opt)?$")
_DEEPEST_IN_CONTEXT = 4  # folders
_SITE_PACKAGES = re.compile(r"(.*)/lib/python(3\.\d+)(/(site|dist)-packages)?")


def likely_contexts(file: Path) -> list[Path]:
    """List the folders that may be a Dockerfile's build context, likeliest first: its own and those above it.

    They end at the root of the repository or at the working folder, whichever comes first.
    """
    folders = [file.parent]
    for above in file.resolve().parents[:_DEEPEST_IN_CONTEXT]:
        if (above / ".git").exists() or above == Path.cwd():
            is_for_parent = re.fullmatch(r"\.?(docker(files)?|containers?|devcontainer)", file.resolve().parent.name)
            return [*folders[1:], folders[0]] if is_for_parent else folders
        folders.append(Path(os.path.normpath(folders[-1] / "..")))
    return folders[:1]


def in_context(context: Path, pattern: str) -> list[Path]:
    """List the files that a source of COPY names. As in Docker, it cannot lead out of the build context."""
    relative = re.sub(r"\*+", "*", posixpath.normpath(f"/{pattern}").lstrip("/"))
    if re.search(r"[*?\[]", relative):
        return (
            sorted(file for file in context.glob(relative) if is_inside(file, context))
            if UNKNOWN not in relative
            else []
        )
    return [context / relative] if is_inside(context / relative, context) else []


def copy_from_context(stage: Stage, context: Path, source: str, destination: str, is_into: bool) -> None:
    if re.match(r"\w+://|git@", source):
        is_file = is_into and ".git" not in source
        path = posixpath.join(destination, posixpath.basename(source)) if is_file else destination
        stage.files = stage.files.with_file(path, Download(source))
        return
    if not (files := in_context(context, source)):
        stage.missing_files += 1
    for file in files:
        path = posixpath.join(destination, file.name) if is_into and not file.is_dir() else destination
        stage.files = stage.files.with_file(path, file)
        if file.is_file() and "cudnn" in file.name.lower() and ".so" in file.name:
            stage.unread += (UnreadLine(stage.end, f"COPY {source}", "gpumatrix did not read this library"),)


def copy_from_stage(stage: Stage, other: Stage, source: str, destination: str, is_into: bool, place: Place) -> None:
    """Copy a path of another stage, with the Python environments, packages and CUDA libraries under it."""
    source = source.removesuffix("/*") or "/"
    content = other.files.at(source)
    is_file = is_into and (content.is_file() if isinstance(content, Path) else bool(re.search(r"\.[a-z]+$", source)))
    is_file = is_file and not source.endswith((".venv", ".local"))
    if "*" in source:
        stage.files = stage.files.with_copy(other.files, posixpath.dirname(source), destination)
    else:
        path = posixpath.join(destination, posixpath.basename(source)) if is_file else destination
        stage.files = stage.files.with_copy(other.files, source, path)
    if re.fullmatch(r"/|/usr(/local(/cuda[\d.-]*(/bin(/nvcc)?)?)?)?", source) and other.compilers.nvcc != ABSENT:
        stage.compilers = replace(stage.compilers, nvcc=other.compilers.nvcc)
    if source in ("/", "/usr"):
        stage.compilers = other.compilers
    has_software = _copy_libraries(stage, other, source, destination)
    for environment in other.environments.values():
        is_merged = environment.is_virtual and re.fullmatch(r"/usr(/local)?|.*/\.local", destination)  # from --prefix
        if is_under(environment.prefix, source) and not is_merged:
            copied_at = place if environment.is_virtual and _has_base_python(other, environment) else None
            _copy_environment(stage, other, replace(environment, copied_at=copied_at), source, destination)
            has_software = True
        elif _has_own_gpu_packages(environment, source):
            reason = "gpumatrix does not follow a base image's own packages into another stage"
            stage.unread += (UnreadLine(place, "COPY --from", reason),)
        elif steps := _steps_under(environment, source):
            _copy_packages(stage, environment, steps, destination, place)
            has_software = True
    if has_software or MAY_HOLD_SOFTWARE.search(source):
        stage.unread += tuple(line for line in other.unread if line not in stage.unread)
        if other.image.source == "unknown":
            reason = f"it is not known what {other.image.reference} has in {source}"
            stage.unread += (UnreadLine(place, "COPY --from", reason, "Pull that image, so that its files are read."),)
    stage.missing_files += other.missing_files
    stage.refusals += tuple(refusal for refusal in other.refusals if refusal not in stage.refusals)


def _copy_libraries(stage: Stage, other: Stage, source: str, destination: str) -> bool:
    pattern = library_path(re.sub(r"^/usr/local/cuda[\d.-]*", "/usr/local/cuda", source))
    folder, name = posixpath.split(pattern)
    copied = {}
    for path, version in other.libraries.items():
        if path != pattern and is_under(path, pattern):
            copied[moved(path, pattern, destination)] = version
        elif posixpath.dirname(path) == folder and posixpath.basename(path).startswith(name.partition("*")[0] or "l"):
            is_named = destination.endswith(posixpath.basename(path))
            copied[destination if is_named else posixpath.join(destination, posixpath.basename(path))] = version
    stage.libraries = {**stage.libraries, **{library_path(path): version for path, version in copied.items()}}
    return bool(copied)


def _copy_environment(stage: Stage, other: Stage, environment: Environment, source: str, destination: str) -> None:
    copy = replace(environment, prefix=moved(environment.prefix, source, destination))
    if present := stage.environments.get(copy.executable):  # COPY merges folders
        copy = replace(copy, steps=(*(step for step in present.steps if step not in copy.steps), *copy.steps))
    stage.add_environment(copy)
    for path in other.links:
        linked = other.environment_at(path) if is_under(path, source) else None
        if linked and linked.executable == environment.executable:
            stage.link(moved(path, source, destination), copy.executable)
    if other.conda_root and is_under(other.conda_root, source):
        stage.conda_root, stage.conda_channel = moved(other.conda_root, source, destination), other.conda_channel


def _has_own_gpu_packages(environment: Environment, source: str) -> bool:
    """Return whether `source` is an environment's folder of packages, and the base image put GPU software there."""
    site = _SITE_PACKAGES.fullmatch(source)
    packages = environment.installed.packages if environment.installed else ()
    is_its_folder = site and site[1] in (environment.prefix, f"{environment.prefix}/local")
    return bool(is_its_folder) and any(names_gpu_software(package.name) for package in packages)


def _steps_under(environment: Environment, source: str) -> list[Step]:
    """List an environment's install commands whose packages are under the path `source`."""
    site = _SITE_PACKAGES.fullmatch(source)
    folder = site[1] if site else source.removesuffix("/lib")
    prefix = "/usr/local" if environment.prefix == "/usr" else environment.prefix

    def folder_of(step: Step) -> str:
        return (step.folder if isinstance(step, PipInstall) else None) or prefix

    return [step for step in environment.steps if is_under(folder_of(step), folder)]


def _copy_packages(stage: Stage, environment: Environment, steps: list[Step], destination: str, place: Place) -> None:
    site = _SITE_PACKAGES.fullmatch(destination)
    target = stage.environment_at(f"{site[1] if site else destination}/bin/python3")
    target = target or stage.environment_at(stage.which("python3", stage.variables["PATH"].value) or "")
    if not target or target.python != environment.python:
        target = Environment(destination, environment.python, place, is_virtual=True, copied_at=place)
    for step in steps:
        stage.add_step(target, step)


def _has_base_python(stage: Stage, environment: Environment) -> bool:
    """Return whether a stage has an installation of Python on which this virtual environment can run."""
    return any(not other.is_virtual and other.python == environment.python for other in stage.environments.values())


def copies_without_python(stage: Stage) -> list[UnreadLine]:
    """List the environments and packages that were copied from a stage with another version of Python."""
    reason = "what it copies was installed for Python {}, which this stage is not known to have"
    next_step = "Install the same version of Python in both stages."
    return [
        UnreadLine(environment.copied_at, "COPY --from", reason.format(environment.python), next_step)
        for environment in stage.environments.values()
        if environment.copied_at and environment.python and not _has_base_python(stage, environment)
    ]
