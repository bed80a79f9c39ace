"""Picks the backend that a run uses."""

from gpumatrix.backends.docker.backend import DockerBackend, DockerOptions
from gpumatrix.backends.docker.container import NoGpuSupport
from gpumatrix.backends.docker.engine import connect
from gpumatrix.backends.docker.shelf import MARKS, ImageShelf
from gpumatrix.backends.hardware import Hardware
from gpumatrix.backends.protocol import Backend, Job, Say
from gpumatrix.backends.venv import VenvBackend
from gpumatrix.cache import cache_root
from gpumatrix.errors import MachineError


def choose_backend(name: str, options: DockerOptions, first: Job, say: Say) -> tuple[Backend, Hardware]:
    """`auto` falls back where Docker cannot be reached, can get no base image, or cannot pass this machine's GPU."""
    if name != "venv":
        has_own_image = first.row.base_image or options.base_image
        try:
            docker = DockerBackend(options, say)
        except MachineError as error:
            if name == "docker" or options.images_from:
                raise
            cause = error.cause
        else:
            try:
                return docker, docker.hardware(first)
            except MachineError as error:
                if name == "docker" or options.images_from or (has_own_image and not isinstance(error, NoGpuSupport)):
                    raise
                cause = error.cause
        say(f"Using the venv backend, because {' '.join(cause.split())}.")
    venv = VenvBackend(say)
    return venv, venv.hardware(first)


def has_made_images() -> bool:
    return any((cache_root() / MARKS).glob("*/*"))


def reachable_images() -> ImageShelf | None:
    """Our images, if this cache has ever made one and the engine answers."""
    if not has_made_images():
        return None
    try:
        return ImageShelf(connect())
    except MachineError:
        return None
