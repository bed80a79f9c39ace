"""Pulls or builds an Apptainer base image, and caches it for compute nodes that have no network."""

import contextlib
import json
import tarfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from gpumatrix.backends.apptainer.program import Apptainer, Refused
from gpumatrix.backends.apptainer.store import BaseStore
from gpumatrix.backends.conda import install_conda_python
from gpumatrix.backends.image import debian, tarstream
from gpumatrix.backends.image.contents import BASE_PYTHON_PREFIX, base_interpreter
from gpumatrix.backends.image.default_base import NO_COMPILER, DefaultBase
from gpumatrix.digests import digest_of
from gpumatrix.errors import MachineError
from gpumatrix.model.platforms import this_machine
from gpumatrix.system.file_locks import refresh_nfs_cache
from gpumatrix.system.files import file_sha256
from gpumatrix.system.leases import exclusive, new_lease
from gpumatrix.system.processes import Completed, Say
from gpumatrix.system.uv import is_offline

_NO_BASE_ADVICE = "Copy a .sif base image to this machine and pass it with --base-image, or use --backend venv."


@dataclass(frozen=True)
class Base:
    name: str
    id: str
    files: Sequence[str]  # the image, plus a layer with Python if the image lacks the row's version
    interpreter: str


def get_base(apptainer: Apptainer, named: str | None, python: str, say: Say, *, with_compiler: bool = False) -> Base:
    """Return a base image with this Python version, from the cache if possible. `named` is the user's image, if any.

    `with_compiler` asks for a default image that has gcc. If there is none to be had, the plain one is returned.
    """
    if with_compiler and not named:
        try:
            return _get_base(apptainer, None, DefaultBase(python, has_compiler=True), say)
        except MachineError as error:
            say(NO_COMPILER.format(cause=error.cause))
    return _get_base(apptainer, named, DefaultBase(python), say)


def _get_base(apptainer: Apptainer, named: str | None, default: DefaultBase, say: Say) -> Base:
    folder = BaseStore().folder
    user_file = Path(named).absolute() if named and named.endswith(".sif") else None
    if user_file and not user_file.is_file():
        raise MachineError(f"the base image {named} is missing", "Name a .sif file that exists, or an image to pull.")
    source = [str(user_file), user_file.stat().st_size, user_file.stat().st_mtime] if user_file else named
    key = digest_of(source, default.tag, this_machine().machine)[:24]
    record = folder / f"{key}.json"
    with exclusive(f"apptainer base {key}"):
        refresh_nfs_cache(*folder.parents[1::-1], folder)
        with contextlib.suppress(OSError, ValueError, TypeError):
            base = Base(**json.loads(record.read_text()))
            if all((folder / file).is_file() for file in base.files):
                return base
        folder.mkdir(parents=True, exist_ok=True)
        with new_lease() as lease:
            base = _BaseBuilder(apptainer, default, record, lease.scratch, say).base(named, user_file)
        record.write_text(json.dumps(asdict(base)))
        return base


@dataclass(frozen=True)
class _BaseBuilder:
    apptainer: Apptainer
    default: DefaultBase
    record: Path
    scratch: Path
    say: Say

    @property
    def python(self) -> str:
        return self.default.python

    def base(self, named: str | None, user_file: Path | None) -> Base:
        name, image = (user_file.name, user_file) if user_file else self._fetched(named)
        files = [image]
        interpreter = base_interpreter(name, self.python, partial(self._run, files))
        if interpreter is None:
            self.say(f"The image {name} has no Python {self.python}, so gpumatrix is adding Python from conda-forge.")
            files.append(self._store(".sqsh", self._conda_python))
            interpreter = base_interpreter(name, self.python, partial(self._run, files))
        if interpreter is None:
            raise MachineError(f"{name} has no working python{self.python}", "Name another base image.")
        identity = file_sha256(image) if len(files) == 1 else digest_of(*map(file_sha256, files))
        paths = [str(file) if file == user_file else file.name for file in files]
        return Base(name, f"sha256:{identity}", paths, interpreter)

    def _fetched(self, named: str | None) -> tuple[str, Path]:
        name = named or self.default.official
        if is_offline():
            raise MachineError(
                f"this cache has no base image {name}, and UV_OFFLINE forbids pulling it",
                "Use the --base-image (GPUMATRIX_BASE_IMAGE) that `gpumatrix build` used, or unset UV_OFFLINE.",
            )
        try:
            return name, self._store(".sif", partial(self.apptainer.pull, name))
        except Refused as error:
            if named:
                raise
            self.say(f"{error.cause}\nBuilding a base image from Debian packages instead.")
        return f"gpumatrix-base:{self.default.tag}", self._store(".sif", self._debian)

    def _store(self, suffix: str, make: Callable[[Path], None]) -> Path:
        make(made := self.scratch / f"image{suffix}")
        return made.replace(self.record.with_suffix(suffix))

    def _debian(self, target: Path) -> None:
        python = self.python if debian.has_python(self.python) else None
        try:
            self._squash(debian.make_root_filesystem(python, self.scratch, self.default.debian_packages), target)
        except MachineError as error:
            raise MachineError(error.cause, _NO_BASE_ADVICE) from error

    def _conda_python(self, target: Path) -> None:
        prefix, archive = self.scratch / "python", self.scratch / "python.tar"
        install_conda_python(
            self.python,
            prefix,
            runs_at=BASE_PYTHON_PREFIX,
            alternative=f"name a base image that has Python {self.python}",
            platform=this_machine(),
        )
        with tarfile.open(archive, "w") as tar:
            tar.add(prefix, BASE_PYTHON_PREFIX)
        self._squash(archive, target)

    def _squash(self, archive: Path, target: Path) -> None:
        with archive.open("rb") as file:
            self.apptainer.squash(tarstream.chunks_of(file), target)

    def _run(self, files: Sequence[Path], command: Sequence[str]) -> Completed:
        with_conda = ["/bin/sh", "-c", f'PATH=$PATH:{BASE_PYTHON_PREFIX}/bin exec "$@"', "-"]
        return self.apptainer.run([*self.apptainer.command(files, self.scratch), *with_conda, *command], timeout=300)
