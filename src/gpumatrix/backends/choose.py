"""Picks the backend (Docker, Apptainer or venv) with which a run builds its environments."""

from collections.abc import Sequence
from contextlib import suppress

from gpumatrix.backends.apptainer.backend import ApptainerBackend
from gpumatrix.backends.apptainer.store import LayerStore
from gpumatrix.backends.docker.backend import DockerBackend, DockerOptions
from gpumatrix.backends.docker.container import NoGpuSupport
from gpumatrix.backends.docker.engine import connect
from gpumatrix.backends.docker.images import ImageStore
from gpumatrix.backends.hardware import Hardware
from gpumatrix.backends.protocol import Backend, Job
from gpumatrix.backends.venv import VenvBackend
from gpumatrix.backends.venv_store import VenvStore
from gpumatrix.errors import DriverUnusable, InputError, MachineError
from gpumatrix.model.platforms import this_machine
from gpumatrix.system.cache import IMAGE_MARKS
from gpumatrix.system.cache_contents import own_entries
from gpumatrix.system.processes import Say
from gpumatrix.system.space import Store


def choose_backend(name: str, options: DockerOptions, jobs: Sequence[Job], say: Say) -> tuple[Backend, Hardware]:
    """Return the backend with this name (docker, apptainer, venv or auto), and the GPUs that it can use.

    `auto` uses Docker. It falls back to venv if Docker is unreachable, cannot get a base image, or cannot give
    containers this machine's GPU.
    """
    if name == "apptainer":
        if options.images_from:
            raise InputError(
                "--images-from provides Docker images, which the apptainer backend cannot load",
                "Run `gpumatrix build --backend apptainer` with a cache that both machines share.",
            )
        return _on_this_machine(ApptainerBackend(options.base_image, say), options, jobs, say)
    # An engine on Windows runs Linux, and is used only on request.
    if name == "docker" or options.images_from or (name == "auto" and not this_machine().is_windows):
        docker = None
        try:
            docker = DockerBackend(options, say)
            runnable = [job for job in jobs if job.row.platform == docker.platform]
            return docker, _hardware(docker, runnable, options) if runnable else Hardware()
        except MachineError as error:
            lacks_own_image = docker and not isinstance(error, NoGpuSupport) and _have_own_images(jobs, options)
            if name == "docker" or options.images_from or lacks_own_image or isinstance(error, DriverUnusable):
                raise
            say(f"Using the venv backend, because {' '.join(error.cause.split())}.")
    if options.base_image or any(job.row.base_image for job in jobs):
        say("warning: --base-image and a row's base_image have no effect with the venv backend.")
    return _on_this_machine(VenvBackend(say, is_chosen=name == "venv"), options, jobs, say)


def _on_this_machine(
    backend: Backend, options: DockerOptions, jobs: Sequence[Job], say: Say
) -> tuple[Backend, Hardware]:
    if options.memory:
        say(f"warning: --memory has no effect with the {backend.name} backend.")
    is_used = any(job.row.platform == backend.platform for job in jobs)
    return backend, backend.hardware(jobs[0]) if is_used else Hardware()


def _hardware(docker: DockerBackend, jobs: Sequence[Job], options: DockerOptions) -> Hardware:
    """Detect the GPUs from a container of the first job whose image is available. A missing image fails later."""
    for job in jobs[:-1]:
        try:
            return docker.hardware(job)
        except MachineError as error:
            if isinstance(error, NoGpuSupport | DriverUnusable) or not _have_own_images([job], options):
                raise
    return docker.hardware(jobs[-1])


def _have_own_images(jobs: Sequence[Job], options: DockerOptions) -> bool:
    """Return whether the user chose an image for every job, so that no job needs the default base image."""
    return bool(options.images_from or options.base_image) or all(job.row.base_image for job in jobs)


def has_made_images() -> bool:
    return bool(own_entries(IMAGE_MARKS))


def all_stores(backend: Backend) -> list[Store]:
    """Return every backend's cache of built environments, because they all count towards one disk limit.

    Docker images are included only if gpumatrix has built any and the container engine is reachable.
    """
    stores: list[Store] = [VenvStore(), LayerStore()]
    if not isinstance(backend.store, ImageStore) and has_made_images():
        with suppress(MachineError):
            stores.append(ImageStore(connect()))
    return [backend.store, *(store for store in stores if type(store) is not type(backend.store))]
