"""Finds, pulls or builds the Docker base image on which a matrix row's packages are installed."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from gpumatrix.backends.conda import install_conda_python
from gpumatrix.backends.docker import archives
from gpumatrix.backends.docker.building import build_dockerfile
from gpumatrix.backends.docker.container import running
from gpumatrix.backends.docker.engine import Engine, Refused, engine_errors, follow, load
from gpumatrix.backends.docker.images import BASES, ImageStore
from gpumatrix.backends.image import debian, tarstream
from gpumatrix.backends.image.contents import BASE_PYTHON_PREFIX, base_interpreter
from gpumatrix.backends.image.default_base import NO_COMPILER, DefaultBase
from gpumatrix.digests import digest_of
from gpumatrix.errors import MachineError
from gpumatrix.model.platforms import this_machine
from gpumatrix.model.result import now
from gpumatrix.system import stopping
from gpumatrix.system.files import file_sha256
from gpumatrix.system.leases import exclusive, new_lease
from gpumatrix.system.once import Once
from gpumatrix.system.processes import Say

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Base:
    """A base image's name, and its `docker inspect` data."""

    name: str
    image: dict[str, Any]

    @property
    def id(self) -> str:
        return str(self.image["Id"])


class Bases:
    """Provides Docker base images. Each image is looked up or built only once in a run."""

    def __init__(self, engine: Engine, store: ImageStore, say: Say) -> None:
        self._engine = engine
        self._store = store
        self._say = say
        self._found: dict[tuple[str | None, DefaultBase], Base | MachineError] = {}
        self._interpreters: dict[tuple[str, str], str | None] = {}
        self._layers: Once[list[archives.Descriptor]] = Once()
        self._lock = threading.RLock()

    def get(self, named: str | None, python: str, *, with_compiler: bool = False) -> Base:
        """Return a base image that has this Python version.

        Use the `named` image, or else the official Python image. If the official image cannot be pulled, build a
        substitute from Debian packages. If the image lacks this Python version, add Python from conda-forge.
        `with_compiler` asks for a default image that has gcc. If there is none to be had, the plain one is returned.
        """
        default = DefaultBase(python, has_compiler=with_compiler and not named)
        with self._lock:
            if (named, default) not in self._found:
                try:
                    with exclusive(f"base {named} {default.tag}"):
                        self._found[named, default] = self._named(named, python) if named else self._default(default)
                except MachineError as error:
                    self._found[named, default] = error  # so that later rows fail at once
                    if default.has_compiler:
                        self._found[named, default] = self.get(None, python)
                        self._say(NO_COMPILER.format(cause=error.cause))
            found = self._found[named, default]
        if isinstance(found, MachineError):
            raise found
        return found

    def interpreter(self, base: Base, python: str) -> str | None:
        """Return the path of this Python version in the base image, or None if the image lacks it."""
        with self._lock:
            if (base.id, python) not in self._interpreters:
                self._interpreters[base.id, python] = self._find_python(base, python)
            return self._interpreters[base.id, python]

    def stored_layers(self, base: Base) -> list[archives.Descriptor]:
        return self._layers.get(base.id, partial(archives.stored_layers, self._engine, base.id))

    def _local(self, name: str) -> Base | None:
        image = self._engine.image(name)
        return Base(name, image) if image else None

    def _default(self, default: DefaultBase) -> Base:
        python, official, made = default.python, default.official, f"{BASES}:{default.tag}"
        if base := self._local(official):
            return base
        if base := self._local(made):
            self._say(f"Using {made}, built from Debian packages, instead of {official}.")
            return base
        try:
            return self._pull(official)
        except Refused:
            self._say(f"{official} cannot be pulled, so {made} is being built from Debian packages.")
        if debian.has_python(python):
            return self._from_debian(made, python, default.debian_packages)
        name = f"{BASES}:debian{default.suffix}"
        bare = self._local(name) or self._from_debian(name, None, default.debian_packages)
        return self._with_conda_python(bare, python, made)

    def _named(self, name: str, python: str) -> Base:
        if name.endswith(".sif"):
            raise MachineError(f"{name} is an Apptainer image", "Use --backend apptainer, or choose a Docker image.")
        base = self._local(name) or self._pull(name)
        if self.interpreter(base, python):
            return base
        made = f"{BASES}:{python}-on-{digest_of(base.id)[:12]}"
        return self._local(made) or self._with_conda_python(base, python, made)

    def _pull(self, name: str) -> Base:
        doing, api = f"pull {name}", self._engine.api
        platform = f"linux/{self._engine.platform.docker_architecture}"
        with engine_errors(doing):
            stopping.wait_for(lambda: follow(doing, api.pull(name, stream=True, decode=True, platform=platform)))
            return Base(name, api.inspect_image(name))

    def _from_debian(self, name: str, python: str | None, extra: Sequence[str]) -> Base:
        if self._engine.platform != this_machine():
            raise MachineError(
                f"a base image for {self._engine.platform.title} can only be built on a machine of that platform",
                debian.NO_BASE_ADVICE,
            )
        with new_lease() as lease:
            root = debian.make_root_filesystem(python, lease.scratch, extra)
            self._store.mark_used(name)
            # `load` is used instead of `import`, because Podman never removes its copy of an imported archive.
            with root.open("rb") as file:
                layer = tarstream.entry("root.tar", root.stat().st_size, tarstream.chunks_of(file))
                config = {
                    "architecture": self._engine.platform.docker_architecture,
                    "os": "linux",
                    "created": now().isoformat(),
                    "config": {"Env": [f"PATH={_PATH}"]},
                    "rootfs": {"type": "layers", "diff_ids": [f"sha256:{file_sha256(root)}"]},
                }
                load(self._engine, chain(layer, archives.docker_ending(name, config, ["root.tar"])), name)
        with engine_errors(f"inspect the image {name}"):
            return Base(name, self._engine.api.inspect_image(name))

    def _with_conda_python(self, base: Base, python: str, name: str) -> Base:
        self._say(f"{base.name} has no Python {python}, so {name} is being built with Python from conda-forge.")
        with new_lease() as lease:
            prefix = lease.scratch / "python"
            alternative = f"name a base image that has Python {python}"
            install_conda_python(
                python,
                prefix,
                runs_at=BASE_PYTHON_PREFIX,
                alternative=alternative,
                platform=self._engine.platform,
            )
            dockerfile = f"FROM {base.id}\nCOPY python {BASE_PYTHON_PREFIX}\nENV PATH={BASE_PYTHON_PREFIX}/bin:$PATH\n"
            self._store.mark_used(name)
            return Base(name, build_dockerfile(self._engine, dockerfile, {"python": prefix}, name))

    def _find_python(self, base: Base, python: str) -> str | None:
        architecture = self._engine.platform.docker_architecture
        if (built_for := base.image.get("Architecture") or architecture) != architecture:
            raise MachineError(
                f"the image {base.name} is for {built_for}, but the container engine runs {architecture} images",
                f"Run `docker pull --platform linux/{architecture} {base.name}`, or name another base image.",
            )
        with new_lease() as lease, running(self._engine, base.id, lease) as container:
            return base_interpreter(base.name, python, partial(container.run, timeout=300))
