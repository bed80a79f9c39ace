"""The Docker backend, which builds an image for each matrix row and runs the conformance checks in a container."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from gpumatrix.backends.docker.assemble import Assembly
from gpumatrix.backends.docker.base import Base, Bases
from gpumatrix.backends.docker.container import CONTAINER_VARIABLES, running, sweep_containers
from gpumatrix.backends.docker.engine import Kind, Refused, connect, load
from gpumatrix.backends.docker.gpus import engine_hardware
from gpumatrix.backends.docker.images import BASES, ROWS, ImageStore
from gpumatrix.backends.docker.layering import LAYERS_AT_ONCE, load_by_layer, release_layers
from gpumatrix.backends.docker.transfer import ImageLocation
from gpumatrix.backends.hardware import Hardware
from gpumatrix.backends.image.contents import LAYOUT, layer_plan
from gpumatrix.backends.image.default_base import DefaultBase
from gpumatrix.backends.image.dockerfile import (
    ACTIVATE,
    BASE_ID_LABEL,
    BASE_NAME_LABEL,
    BUILDS_LABEL,
    VENV,
    image_variables,
)
from gpumatrix.backends.protocol import BuildCost, Downloads, Job, Runtime
from gpumatrix.digests import digest_of
from gpumatrix.errors import MachineError
from gpumatrix.frameworks.install_order import estimated_size
from gpumatrix.model.lock import Package
from gpumatrix.model.row import Indexes
from gpumatrix.system.environment import Environment
from gpumatrix.system.leases import Lease, exclusive, new_lease
from gpumatrix.system.processes import Say
from gpumatrix.system.space import DiskNeed

# The number of copies of an archive that an engine keeps on disk while it unpacks it.
_TEMPORARY_COPIES = {Kind.CLASSIC: 1, Kind.CONTAINERD: 0, Kind.PODMAN: 2}


@dataclass(frozen=True)
class DockerOptions:
    base_image: str | None = None  # for rows that do not set their own
    memory: int | None = None
    images_from: ImageLocation | None = None  # load finished images from here instead of building them
    indexes: Indexes = field(default_factory=Indexes)


class DockerBackend:
    name = "docker"

    def __init__(self, options: DockerOptions, say: Say) -> None:
        self.engine = connect()
        self.platform = self.engine.platform
        self.store = ImageStore(self.engine)
        self._options = options
        self._bases = Bases(self.engine, self.store, say)
        if self.engine.kind is Kind.PODMAN:
            say("The container engine is Podman.")
        sweep_containers(self.engine)

    def hardware(self, job: Job) -> Hardware:
        def image() -> str:
            if self._options.images_from and not self._built(job):
                self._fetch(job, self._options.images_from)
            return self.key(job) if self._built(job) else self._base(job).id

        return engine_hardware(self.engine, image, f"python{job.row.python}", f"python{job.base_python}")

    def runtime(self, job: Job) -> Runtime | None:
        if built := self._built(job):
            labels = built["Config"]["Labels"]
            return Runtime(labels[BASE_ID_LABEL], labels[BASE_NAME_LABEL], labels[BASE_ID_LABEL])
        if self._options.images_from:
            return None
        base = self._base(job)
        return Runtime(base.id, base.name, base.id)

    def key(self, job: Job) -> str:
        # The GPU architectures are left out, so that a machine with any GPU finds an image that was saved or pushed.
        recipe = digest_of(LAYOUT, job.lock.digest, image_variables(job.row, job.lock.summary()), self._base_name(job))
        return f"{ROWS}:{job.row.name}-{recipe[:12]}"

    def parts(self, job: Job) -> dict[str, int]:
        if self._options.images_from:
            missing = {} if self._built(job) else {self.key(job): job.packages}
        else:
            missing = self._missing_layers(job)
        return {key: estimated_size(packages) * self.store.copies for key, packages in missing.items()}

    def build_cost(self, job: Job) -> BuildCost:
        layers = {} if self._options.images_from else self._missing_layers(job)
        sizes = sorted(self.parts(job).values())
        temporary = sum(sizes[-LAYERS_AT_ONCE:]) * _TEMPORARY_COPIES[self.engine.kind]
        packages = tuple(package for group in layers.values() for package in group)
        return BuildCost(packages, DiskNeed(self.store, sum(sizes), temporary))

    def build(self, job: Job, downloads: Downloads, lease: Lease, say: Say) -> None:
        tag = self.key(job)
        self.store.mark_used(tag)
        with exclusive(tag):
            if self._options.images_from:
                if not self._built(job):
                    self._fetch(job, self._options.images_from)
                self._require_starts(tag)
                return
            with contextlib.suppress(Refused):
                if self._built(job):
                    self._require_starts(tag)
                    return
            with tempfile.TemporaryDirectory(dir=lease.scratch) as scratch:
                self._build(job, downloads, Path(scratch), say)

    @contextlib.contextmanager
    def open(self, job: Job, gpus: Sequence[str], lease: Lease, *, offline: bool = False) -> Iterator[Environment]:
        if gpus:  # a killed run releases its lock on a GPU, but its container keeps running
            sweep_containers(self.engine)
        image, memory = self.key(job), self._options.memory
        env = {name: value for name, value in CONTAINER_VARIABLES.items() if name not in dict(job.row.env)}
        with running(self.engine, image, lease, gpus=gpus, env=env, memory=memory) as container:
            launcher = (ACTIVATE,) if job.lock.conda else ()
            yield replace(container, interpreter=f"{VENV}/bin/python", launcher=launcher)

    def _base_name(self, job: Job) -> str | None:
        return job.row.base_image or self._options.base_image

    def _default(self, job: Job) -> DefaultBase:
        return DefaultBase(job.base_python, job.needs_c_compiler)

    def _base(self, job: Job) -> Base:
        base = self._bases.get(self._base_name(job), job.base_python, with_compiler=job.needs_c_compiler)
        self.store.probe_image = base.id
        return base

    def _built(self, job: Job) -> dict[str, Any] | None:
        """Return `docker inspect` data for the job's image, or None if it is not built or is out of date."""
        image = self.engine.image(self.key(job))
        labels = (image and image["Config"].get("Labels")) or {}
        if BASE_ID_LABEL not in labels:
            return None
        if self._options.images_from:
            self.store.probe_image = self.key(job)
        elif job.lock.builds and labels.get(BUILDS_LABEL) != job.digest:
            return None
        # A base that was built on another machine has the same name as the local one, but a different id.
        is_locally_built_base = labels[BASE_NAME_LABEL] == f"{BASES}:{self._default(job).tag}"
        if self._options.images_from or is_locally_built_base:
            return image
        is_without_gcc = job.needs_c_compiler and labels[BASE_NAME_LABEL] != self._default(job).official
        if is_without_gcc and not self._base_name(job):
            return image if labels[BASE_ID_LABEL] == self._base(job).id else None
        source = self._base_name(job) or labels[BASE_NAME_LABEL]
        if self.engine.image(source) is None:
            return image
        return image if labels[BASE_ID_LABEL] == self._base(job).id else None

    def _missing_layers(self, job: Job) -> dict[str, tuple[Package, ...]]:
        if self._built(job):
            return {}
        present = self.store.known_layers()
        return {key: group for key, group in layer_plan(job, self._base(job).id).items() if key not in present}

    def _fetch(self, job: Job, location: ImageLocation) -> None:
        tag = self.key(job)
        self.store.mark_used(tag)
        location.take(self.engine, tag)
        if not self._built(job):
            raise MachineError(f"the fetched image is not {tag}", "Rebuild the image with `gpumatrix build`.")

    def _require_starts(self, tag: str) -> None:
        """Check that a container starts from this image, because Docker also lists images that it failed to unpack."""
        image = self.engine.image(tag)
        if not (image and self.store.has_started(tag, image["Id"])):
            with new_lease() as lease, running(self.engine, tag, lease):
                self.store.mark_started(tag, image["Id"] if image else "")

    def _build(self, job: Job, downloads: Downloads, scratch: Path, say: Say) -> None:
        tag, base = self.key(job), self._base(job)
        interpreter = self._bases.interpreter(base, job.base_python)
        if interpreter is None:
            raise MachineError(f"{base.name} has no working python{job.base_python}", "Name another base image.")
        base_layers = partial(self._bases.stored_layers, base) if self.engine.kind is Kind.CONTAINERD else None
        assembly = Assembly(job, base, interpreter, downloads, scratch, base_layers)
        try:
            self._load(tag, base, partial(load_by_layer, self.engine, self.store, assembly, tag))
        except Refused as error:
            say(f"{error.cause}; sending the whole image instead of single layers")
            self._load(tag, base, partial(load, self.engine, assembly.whole_archive(tag, self.engine), tag))
        release_layers(self.store, assembly)

    def _load(self, tag: str, base: Base, send: Callable[[], None]) -> None:
        """Load an image by calling `send`. First remove any image with this tag, which is broken or out of date."""
        if self.engine.image(tag):
            # If the base does not start either, the engine is at fault, and the existing image must be kept.
            with new_lease() as lease, running(self.engine, base.id, lease):
                self.store.remove(tag)
        self.store.mark_used(tag)
        send()
        self._require_starts(tag)
