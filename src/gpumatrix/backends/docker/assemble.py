"""Writes a row's image straight from its wheels, as the archive that `docker load` reads.

Nothing runs in the engine, so a build needs no network, certificate or credential, and nothing is unpacked here.
"""

import hashlib
import io
import json
import posixpath
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import IO, Any, cast

from gpumatrix.backends.docker import tarstream
from gpumatrix.backends.docker.base import Base
from gpumatrix.backends.docker.engine import Engine
from gpumatrix.backends.docker.shelf import LAYERS_LABEL, Layer, layers_label
from gpumatrix.backends.protocol import Job
from gpumatrix.cache.wheels import WheelPath
from gpumatrix.files import digest_of
from gpumatrix.install.dockerfile import (
    BASE_ID_LABEL,
    BASE_NAME_LABEL,
    USER,
    VENV,
    image_labels,
    image_variables,
)
from gpumatrix.install.groups import grouped
from gpumatrix.install.members import members_of, text_member
from gpumatrix.resolve.lock import Wheel

# Raise it when the same wheels start to give other files.
LAYOUT = 1
_STAND_IN = "stand-in.tar"


def layer_plan(job: Job, base_id: str) -> dict[str, tuple[Wheel, ...]]:
    """The row's layers from the bottom up, by key."""
    plan = {}
    key = digest_of(LAYOUT, base_id, job.row.python)
    for group in grouped(job.lock.wheels):
        key = digest_of(key, [wheel.sha256 for wheel in group])[:24]
        plan[key] = group
    return plan


@dataclass(frozen=True)
class Assembly:
    job: Job
    tag: str
    base: Base
    interpreter: str
    wheel_path: WheelPath

    def thin_archive(self, present: Mapping[str, Layer]) -> Iterator[bytes]:
        """Docker's classic store never reads a layer that it has, so an empty file stands in for each."""
        yield tarstream.small_entry(_STAND_IN, b"")
        yield from self._on_top_of([_STAND_IN] * len(self.base.image["RootFS"]["Layers"]), present)

    def whole_archive(self, engine: Engine) -> Iterator[bytes]:
        """With every layer, the base's too, as any engine takes it."""
        saved = cast(IO[bytes], _Reader(engine.api.get_image(self.base.id)))
        base_files = []
        with tarfile.open(fileobj=saved, mode="r|") as archive:
            for info in archive:
                file = archive.extractfile(info) if info.isfile() else None
                if info.issym():  # a layer that occurs twice
                    yield tarstream.header(f"base/{info.name}", kind=tarfile.SYMTYPE, link=info.linkname)
                elif file and info.name == "manifest.json":
                    base_files = [f"base/{name}" for name in json.load(file)[0]["Layers"]]
                elif file:
                    yield from tarstream.entry(f"base/{info.name}", info.size, _chunks(file))
        yield from self._on_top_of(base_files, {})

    def _on_top_of(self, base_files: list[str], present: Mapping[str, Layer]) -> Iterator[bytes]:
        files, layers = list(base_files), []
        for index, (key, wheels) in enumerate(layer_plan(self.job, self.base.id).items()):
            if key in present:
                files.append(_STAND_IN)
                layers.append(present[key])
                continue
            tree = self._tree(wheels, is_first=index == 0)
            digest = hashlib.sha256()
            yield tarstream.header(f"{key}.tar", tree.size)
            for chunk in tarstream.coalesced(tree.chunks()):
                digest.update(chunk)
                yield chunk
            files.append(f"{key}.tar")
            layers.append(Layer(key, f"sha256:{digest.hexdigest()}", tree.size))
        # The engine reads the whole archive first, so what names the layers' hashes may come after them.
        config = json.dumps(self._config(layers)).encode()
        config_file = f"{hashlib.sha256(config).hexdigest()}.json"
        manifest = [{"Config": config_file, "RepoTags": [self.tag], "Layers": files}]
        yield tarstream.small_entry(config_file, config)
        yield tarstream.small_entry("manifest.json", json.dumps(manifest).encode())
        yield tarstream.END

    def _tree(self, wheels: tuple[Wheel, ...], *, is_first: bool) -> tarstream.Tree:
        python = self.job.row.python
        members = members_of(map(self.wheel_path, wheels), python, VENV)
        if not is_first:
            return tarstream.Tree(VENV, members)
        settings = f"home = {posixpath.dirname(self.interpreter)}\ninclude-system-site-packages = false\n"
        links = {
            "bin/python": self.interpreter,
            "bin/python3": "python",
            f"bin/python{python}": "python",
            "lib64": "lib",
        }
        return tarstream.Tree(VENV, [text_member("pyvenv.cfg", settings.encode()), *members], links)

    def _config(self, layers: list[Layer]) -> dict[str, Any]:
        inherited = self.base.image.get("Config") or {}
        variables = dict(entry.partition("=")[::2] for entry in inherited.get("Env") or ())
        variables["PATH"] = f"{VENV}/bin:{variables.get('PATH', '/usr/local/bin:/usr/bin:/bin')}"
        variables.update(image_variables(self.job.row))
        created = datetime.now(timezone.utc).isoformat(timespec="seconds")
        return {
            "architecture": "amd64",
            "os": "linux",
            "created": created,
            "config": {
                "User": USER,
                "Env": [f"{name}={value}" for name, value in variables.items()],
                "Entrypoint": inherited.get("Entrypoint"),
                "Cmd": ["python"],
                "WorkingDir": "/tmp",
                "Labels": {
                    **(inherited.get("Labels") or {}),
                    **image_labels(self.job.row, self.job.lock),
                    "org.opencontainers.image.created": created,
                    BASE_NAME_LABEL: self.base.name,
                    BASE_ID_LABEL: self.base.id,
                    LAYERS_LABEL: layers_label(layers),
                },
            },
            "rootfs": {
                "type": "layers",
                "diff_ids": [*self.base.image["RootFS"]["Layers"], *(layer.diff_id for layer in layers)],
            },
        }


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(1 << 20):
        yield chunk


class _Reader(io.RawIOBase):
    """A stream of chunks as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._left = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._left))
        buffer[:count], self._left = self._left[:count], self._left[count:]
        return count
