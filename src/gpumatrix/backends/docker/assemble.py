"""Assembles a matrix row's image directly from its packages, as an archive for `docker load`.

Nothing runs in the container engine, so the engine needs no network, certificate or credential. No wheel is unpacked to
the local disk.
"""

import hashlib
import json
import tarfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from gpumatrix.backends.docker import archives
from gpumatrix.backends.docker.base import Base
from gpumatrix.backends.docker.engine import Engine
from gpumatrix.backends.docker.images import LAYERS_LABEL, Layer, layers_label
from gpumatrix.backends.image import tarstream
from gpumatrix.backends.image.contents import layer_plan, layer_tree
from gpumatrix.backends.image.dockerfile import (
    ACTIVATE,
    BASE_ID_LABEL,
    BASE_NAME_LABEL,
    BUILDS_LABEL,
    USER,
    VENV,
    image_labels,
    image_variables,
)
from gpumatrix.backends.protocol import Downloads, Job
from gpumatrix.model.lock import Package
from gpumatrix.model.result import now

_CREATED_LABEL = "org.opencontainers.image.created"
# With a fixed date, loading a layer twice gives the same image, instead of leaving an untagged duplicate.
_UNDATED = "2000-01-01T00:00:00Z"


class LayerFile:
    """One layer's tar file inside an archive for `docker load`. The layer's hash is computed while it is streamed."""

    def __init__(self, key: str, tree: tarstream.Tree) -> None:
        self.name = f"{key}.tar"
        self._key, self._tree, self._digest = key, tree, hashlib.sha256()

    def chunks(self) -> Iterator[bytes]:
        yield tarstream.header(self.name, self._tree.size)
        for chunk in tarstream.coalesced(self._tree.chunks()):
            self._digest.update(chunk)
            yield chunk

    def streamed(self) -> Layer:
        """Return the layer's key, hash and size. Call this only after `chunks()` has been read to the end."""
        return Layer(self._key, f"sha256:{self._digest.hexdigest()}", self._tree.size)


@dataclass(frozen=True)
class Assembly:
    """Produces `docker load` archives of one matrix row's image, either whole or one layer at a time."""

    job: Job
    base: Base
    interpreter: str
    downloads: Downloads
    scratch: Path
    base_layers: Callable[[], list[archives.Descriptor]] | None = None  # for the containerd store

    @cached_property
    def plan(self) -> dict[str, tuple[Package, ...]]:
        return layer_plan(self.job, self.base.id)

    def layer_file(self, key: str) -> LayerFile:
        """Return the image layer with this key, after waiting for the layer's packages to be downloaded."""
        interpreter = self.interpreter if key == next(iter(self.plan)) and not self.job.lock.conda else None
        return LayerFile(
            key, layer_tree(self.plan[key], self.downloads, self.job.row.python, interpreter, self.scratch)
        )

    def layer_archive(self, tag: str, file: LayerFile, below: Callable[[], list[Layer]]) -> Iterator[bytes]:
        """Yield a `docker load` archive that adds one layer. `below` returns the lower layers once they are loaded."""
        yield from file.chunks()
        yield from self._thin_ending(tag, [*below(), file.streamed()], [file.name], {})

    def thin_archive(self, tag: str, layers: list[Layer]) -> Iterator[bytes]:
        """Return a `docker load` archive of the final image that omits the layers, which Docker must already have."""
        if not self.base_layers:
            return self._thin_ending(tag, layers, [], self._settings())
        # The containerd store keeps unpacked layers only for an image that it had to unpack.
        # A unique, empty top layer forces it to unpack this one.
        top = tarstream.header("opt", mode=0o755, kind=tarfile.DIRTYPE, owner=uuid.uuid4().hex[:24]) + tarstream.END
        unique = Layer("", f"sha256:{hashlib.sha256(top).hexdigest()}", len(top))
        ending = self._thin_ending(tag, [*layers, unique], [], self._settings())
        return chain([tarstream.small_entry(f"{unique.diff_id[-24:]}.tar", top)], ending)

    def whole_archive(self, tag: str, engine: Engine) -> Iterator[bytes]:
        """Yield a `docker load` archive with every layer, including the base image's. Any container engine loads it."""
        names, layers = [], []
        with archives.saved(engine, self.base.id) as archive:
            for info in archive:
                content = archive.extractfile(info) if info.isfile() else None
                if info.issym():  # a layer that occurs twice
                    yield tarstream.header(f"base/{info.name}", kind=tarfile.SYMTYPE, link=info.linkname)
                elif content and info.name == "manifest.json":
                    names = [f"base/{name}" for name in json.load(content)[0]["Layers"]]
                elif content:
                    yield from tarstream.entry(f"base/{info.name}", info.size, tarstream.chunks_of(content))
        for file in map(self.layer_file, self.plan):
            yield from file.chunks()
            names.append(file.name)
            layers.append(file.streamed())
        yield from archives.docker_ending(tag, self._config(layers, self._settings()), names)

    def _thin_ending(self, tag: str, layers: list[Layer], sent: list[str], settings: dict[str, Any]) -> Iterator[bytes]:
        """Return the metadata that ends an image archive. It may come last, as Docker reads the whole archive first."""
        config = self._config(layers, settings)
        if self.base_layers:
            return archives.oci_ending(tag, config, self.base_layers(), layers)
        return archives.docker_ending(tag, config, sent)

    def _config(self, layers: list[Layer], settings: dict[str, Any]) -> dict[str, Any]:
        diff_ids = [*self.base.image["RootFS"]["Layers"], *(layer.diff_id for layer in layers)]
        labels = {**settings.get("Labels", {}), LAYERS_LABEL: layers_label([layer for layer in layers if layer.key])}
        return {
            "architecture": self.job.row.platform.docker_architecture,
            "os": "linux",
            "created": labels.get(_CREATED_LABEL, _UNDATED),
            "config": {**settings, "Labels": labels},
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        }

    def _settings(self) -> dict[str, Any]:
        inherited = self.base.image.get("Config") or {}
        variables = dict(entry.partition("=")[::2] for entry in inherited.get("Env") or ())
        variables["PATH"] = f"{VENV}/bin:{variables.get('PATH', '/usr/local/bin:/usr/bin:/bin')}"
        variables.update(image_variables(self.job.row, self.job.lock.summary()))
        return {
            "User": USER,
            "Env": [f"{name}={value}" for name, value in variables.items()],
            "Entrypoint": [ACTIVATE] if self.job.lock.conda else inherited.get("Entrypoint"),
            "Cmd": ["python"],
            "WorkingDir": "/tmp",
            "Labels": {
                **(inherited.get("Labels") or {}),
                **image_labels(self.job.row, self.job.lock.summary(), self.job.lock.digest),
                _CREATED_LABEL: now().isoformat(),
                BASE_NAME_LABEL: self.base.name,
                BASE_ID_LABEL: self.base.id,
                **({BUILDS_LABEL: self.job.digest} if self.job.lock.builds else {}),
            },
        }
