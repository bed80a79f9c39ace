"""The docker backend: decides what a row's image still needs, and by which route it gets it."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from gpumatrix.backends.docker import tarstream
from gpumatrix.backends.docker.assemble import LAYOUT, Assembly, layer_plan
from gpumatrix.backends.docker.base import Base, Bases
from gpumatrix.backends.docker.container import BYTECODE_IN_TMP, running, sweep_containers
from gpumatrix.backends.docker.engine import Refused, build_context, connect, load
from gpumatrix.backends.docker.gpus import engine_hardware
from gpumatrix.backends.docker.layering import LAYERS_AT_ONCE, load_by_layer, release_layers
from gpumatrix.backends.docker.shelf import BASES, ROWS, ImageShelf
from gpumatrix.backends.docker.transfer import Depot
from gpumatrix.backends.hardware import Hardware
from gpumatrix.backends.place import Place
from gpumatrix.backends.protocol import Foundation, Job, Say, Shortfall
from gpumatrix.cache.leases import Lease, exclusive
from gpumatrix.cache.space import Need
from gpumatrix.cache.wheels import WheelPath
from gpumatrix.errors import MachineError
from gpumatrix.files import digest_of
from gpumatrix.install.dockerfile import (
    BASE_ID_LABEL,
    BASE_NAME_LABEL,
    VENV,
    image_variables,
    render_dockerfile,
)
from gpumatrix.install.groups import estimated_size
from gpumatrix.matrix.row import Indexes
from gpumatrix.network import settings
from gpumatrix.resolve.lock import Wheel


@dataclass(frozen=True)
class DockerOptions:
    base_image: str | None = None  # for rows that name none
    memory: int | None = None
    images_from: Depot | None = None  # take finished images from here, and build none
    indexes: Indexes = field(default_factory=Indexes)


class DockerBackend:
    name = "docker"

    def __init__(self, options: DockerOptions, say: Say) -> None:
        self.engine = connect()
        self.shelf = ImageShelf(self.engine)
        self._options = options
        self._bases = Bases(self.engine, self.shelf, say)
        sweep_containers(self.engine)

    def hardware(self, job: Job) -> Hardware:
        if self._options.images_from and not self._built(job):
            self._take(job, self._options.images_from)
        image = self.key(job) if self._built(job) else self._base(job).id
        return engine_hardware(self.engine, image, f"python{job.row.python}")

    def foundation(self, job: Job) -> Foundation | None:
        if built := self._built(job):
            labels = built["Config"]["Labels"]
            return Foundation(labels[BASE_ID_LABEL], labels[BASE_NAME_LABEL], labels[BASE_ID_LABEL])
        if self._options.images_from:
            return None
        base = self._base(job)
        return Foundation(base.id, base.name, base.id)

    def key(self, job: Job) -> str:
        recipe = digest_of(LAYOUT, job.lock.digest, image_variables(job.row), self._base_name(job))
        return f"{ROWS}:{job.row.name}-{recipe[:12]}"

    def parts(self, job: Job) -> dict[str, int]:
        if self._options.images_from:
            return {} if self._built(job) else {self.key(job): estimated_size(job.lock.wheels)}
        return {key: estimated_size(wheels) for key, wheels in self._missing_layers(job).items()}

    def shortfall(self, job: Job) -> Shortfall:
        layers = {} if self._options.images_from else self._missing_layers(job)
        sizes = sorted(self.parts(job).values())
        # The engine holds a copy of an archive until it has unpacked it.
        passing = sizes[-LAYERS_AT_ONCE:] if self.engine.takes_stand_in_layers else sizes
        wheels = tuple(wheel for group in layers.values() for wheel in group)
        return Shortfall(wheels, Need(self.shelf, sum(sizes), sum(passing)))

    def build(self, job: Job, wheel_path: WheelPath, lease: Lease, say: Say) -> None:
        tag = self.key(job)
        self.shelf.mark_used(tag)
        if self._options.images_from and not self._built(job):
            self._take(job, self._options.images_from)
        with exclusive(tag):
            if not self._built(job):
                self.shelf.remove(tag)  # one on a base that has since been replaced
                self.shelf.mark_used(tag)
                self._build(job, wheel_path, lease, say)

    @contextlib.contextmanager
    def open(self, job: Job, gpus: Sequence[str], lease: Lease) -> Iterator[Place]:
        if gpus:  # a killed run gives up its claim on a GPU, but its container works on
            sweep_containers(self.engine)
        image, memory = self.key(job), self._options.memory
        with running(self.engine, image, lease, gpus=gpus, env=BYTECODE_IN_TMP, memory=memory) as container:
            yield replace(container, interpreter=f"{VENV}/bin/python")

    def _base_name(self, job: Job) -> str | None:
        return job.row.base_image or self._options.base_image

    def _base(self, job: Job) -> Base:
        return self._bases.get(self._base_name(job), job.row.python)

    def _built(self, job: Job) -> dict[str, Any] | None:
        image = self.engine.image(self.key(job))
        labels = (image and image["Config"].get("Labels")) or {}
        if BASE_ID_LABEL not in labels:
            return None
        # A base made on another machine shares only its name with the one made here.
        is_own_default = labels[BASE_NAME_LABEL] == f"{BASES}:{job.row.python}"
        if self._options.images_from or is_own_default:
            return image
        source = self._base_name(job) or labels[BASE_NAME_LABEL]
        if self.engine.image(source) is None:
            return image
        return image if labels[BASE_ID_LABEL] == self._base(job).id else None

    def _missing_layers(self, job: Job) -> dict[str, tuple[Wheel, ...]]:
        if self._built(job):
            return {}
        present = self.shelf.known_layers() if self.engine.takes_stand_in_layers else {}
        return {key: group for key, group in layer_plan(job, self._base(job).id).items() if key not in present}

    def _take(self, job: Job, depot: Depot) -> None:
        tag = self.key(job)
        self.shelf.mark_used(tag)
        depot.take(self.engine, tag)
        if not self._built(job):
            raise MachineError(f"what was fetched is not the image {tag}", "Make it again with `gpumatrix build`.")

    def _build(self, job: Job, wheel_path: WheelPath, lease: Lease, say: Say) -> None:
        tag, base = self.key(job), self._base(job)
        interpreter = self._bases.interpreter(base, job.row.python)
        if interpreter is None:
            raise MachineError(f"{base.name} has no python{job.row.python} that runs", "Name another base image.")
        assembly = Assembly(job, base, interpreter, wheel_path)
        routes = [partial(load, self.engine, assembly.whole_archive(tag, self.engine), tag)]
        if self.engine.takes_stand_in_layers:
            routes.insert(0, partial(load_by_layer, self.engine, self.shelf, assembly, tag))
        for route in routes:
            try:
                route()
            except Refused as error:
                say(f"{error.cause}; trying another way")
            else:
                break
        else:
            self._build_dockerfile(job, base, lease)
        release_layers(self.shelf, assembly)

    def _build_dockerfile(self, job: Job, base: Base, lease: Lease) -> None:
        labels = f'LABEL {BASE_ID_LABEL}="{base.id}"\n'
        folder = f"environments/{job.row.name}"
        files = {
            "Dockerfile": (render_dockerfile(job.row, job.lock) + labels).encode(),
            f"{folder}/requirements.txt": job.lock.requirements().encode(),
        }
        if bundle := settings.ca_bundle():
            files[f"{folder}/bundle.crt"] = Path(bundle).read_bytes()
        context = lease.scratch / "context.tar"
        context.write_bytes(b"".join([*map(tarstream.small_entry, files, files.values()), tarstream.END]))
        indexes = self._options.indexes
        arguments = {
            "BASE_IMAGE": base.name,
            "INDEX_URL": settings.default_index(indexes),
            "TORCH_INDEX_URL": job.lock.torch_build and settings.torch_index(indexes, job.lock.torch_build),
        }
        given = {key: value for key, value in arguments.items() if value}
        # The engine keeps a stage that has no tag, and this one is as large as the image and may know a login.
        stage = f"{ROWS}:_install-{digest_of(self.key(job))[:12]}"
        self.shelf.mark_used(stage)
        try:
            build_context(self.engine, context, stage, given, stage="install")
            build_context(self.engine, context, self.key(job), given)
        finally:
            self.shelf.remove(stage)
