"""The Apptainer backend. It stores a matrix row's packages as SquashFS files, and mounts them over a base image."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpumatrix.backends.apptainer.base import Base, get_base
from gpumatrix.backends.apptainer.program import Apptainer
from gpumatrix.backends.apptainer.store import BaseStore, LayerStore
from gpumatrix.backends.hardware import Hardware, local_hardware
from gpumatrix.backends.image import BYTECODE, FILES, SCRATCH
from gpumatrix.backends.image.contents import layer_plan, layer_tree
from gpumatrix.backends.image.dockerfile import ACTIVATE, VENV, image_variables
from gpumatrix.backends.image.tarstream import coalesced
from gpumatrix.backends.protocol import BuildCost, Downloads, Job, Runtime
from gpumatrix.conformance.probe.imports import NO_GPUS
from gpumatrix.digests import digest_of
from gpumatrix.errors import MachineError
from gpumatrix.frameworks.install_order import estimated_size
from gpumatrix.model.lock import Package
from gpumatrix.model.platforms import this_machine
from gpumatrix.system.environment import Environment
from gpumatrix.system.file_locks import refresh_nfs_cache
from gpumatrix.system.leases import Lease, exclusive
from gpumatrix.system.once import Once
from gpumatrix.system.processes import Completed, Say, run_attached
from gpumatrix.system.space import DiskNeed

_DRIVER = "/.singularity.d/libs"  # where --nv puts the driver's libraries
# Variables are passed as arguments to `env`, because Apptainer would evaluate their values in a shell.
_ENTER = ("/bin/sh", "-c", f'cd {SCRATCH} && PATH={VENV}/bin:$PATH exec env "$@"', "-")


@dataclass(frozen=True)
class Container:
    """Runs each command in a new Apptainer container. Only /tmp, a folder on the host, persists between commands."""

    apptainer: Apptainer
    command: Sequence[str]
    temporary: Path
    env: Mapping[str, str]
    launcher: tuple[str, ...]  # a program that starts each of the environment's commands
    scratch: str = SCRATCH

    def copy_in(self, folder: Path) -> str:
        destination = f"{FILES}/{folder.name}"
        shutil.copytree(
            folder, self._host_path(destination), ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
        )
        return destination

    def python(self, args: Sequence[str], *, timeout: float, env: Mapping[str, str] | None = None) -> Completed:
        return self.apptainer.run(self._command_line([f"{VENV}/bin/python", *args], env or {}), timeout=timeout)

    def interact(self, command: Sequence[str]) -> int:
        return run_attached(self._command_line(command, {}), env=self.apptainer.env)

    def read(self, path: str) -> bytes | None:
        try:
            return self._host_path(path).read_bytes()
        except FileNotFoundError:
            return None

    def _host_path(self, path: str) -> Path:
        return self.temporary / Path(path).relative_to("/tmp")

    def _command_line(self, command: Sequence[str], env: Mapping[str, str]) -> list[str]:
        variables = (f"{name}={value}" for name, value in {**self.env, **env}.items())
        return [*self.command, *_ENTER, *variables, *self.launcher, *command]


class ApptainerBackend:
    name = "apptainer"

    def __init__(self, base_image: str | None, say: Say) -> None:
        self.platform = this_machine()
        self.store = LayerStore()
        self._apptainer = Apptainer(say)
        self._base_image = base_image
        self._say = say
        self._bases: Once[Base] = Once()

    def hardware(self, job: Job) -> Hardware:
        hardware = local_hardware()
        self._apptainer.is_wsl = hardware.is_wsl
        return hardware

    def runtime(self, job: Job) -> Runtime:
        base = self._base(job)
        return Runtime(base.id, base.name, base.id)

    def key(self, job: Job) -> str:
        return digest_of(list(self._plan(job)))[:24]

    def parts(self, job: Job) -> dict[str, int]:
        return {key: estimated_size(packages) for key, packages in self._missing(job).items()}

    def build_cost(self, job: Job) -> BuildCost:
        packages = tuple(package for group in self._missing(job).values() for package in group)
        return BuildCost(packages, DiskNeed(self.store, estimated_size(packages)))

    def build(self, job: Job, downloads: Downloads, lease: Lease, say: Say) -> None:
        key, plan = self.key(job), self._plan(job)
        with exclusive(key):
            refresh_nfs_cache(*self.store.folder.parents[1::-1], self.store.folder)
            if self.store.is_built(key):
                self.store.mark_used(key)
                return
            self.store.drop_damaged()
            self.store.record(key, list(plan), has_started=False)
            for number, (layer, packages) in enumerate(plan.items()):
                with exclusive(layer):
                    refresh_nfs_cache(self.store.folder)
                    if not self.store.layer(layer).exists():
                        interpreter = None if number or job.lock.conda else self._base(job).interpreter
                        with tempfile.TemporaryDirectory(dir=lease.scratch) as scratch:
                            tree = layer_tree(packages, downloads, job.row.python, interpreter, Path(scratch))
                            self._apptainer.squash(coalesced(tree.chunks()), lease.scratch / "layer")
                        (lease.scratch / "layer").replace(self.store.layer(layer))
            done = self._apptainer.run([*self._command(job, lease.scratch), "true"], timeout=300)
            if done.exit_code:
                raise MachineError(
                    f"the container did not start (exit status {done.exit_code}): {done.output.strip()[-600:]}",
                    "Run again. If the error persists, run `gpumatrix clean`.",
                )
            self.store.record(key, list(plan), has_started=True)

    @contextlib.contextmanager
    def open(self, job: Job, gpus: Sequence[str], lease: Lease, *, offline: bool = False) -> Iterator[Environment]:
        temporary = lease.scratch / "tmp"
        (temporary / Path(SCRATCH).name).mkdir(parents=True)
        env = {"PYTHONPYCACHEPREFIX": BYTECODE, **image_variables(job.row, job.lock.summary())}
        env["CUDA_VISIBLE_DEVICES"] = ",".join(gpus) or NO_GPUS  # the container has all of the machine's /dev
        if "LD_LIBRARY_PATH" in env:
            env["LD_LIBRARY_PATH"] += f":{_DRIVER}"
        launcher = (ACTIVATE,) if job.lock.conda else ()
        yield Container(self._apptainer, self._command(job, temporary, gpus=bool(gpus)), temporary, env, launcher)

    def _command(self, job: Job, temporary: Path, *, gpus: bool = False) -> list[str]:
        base = [BaseStore().folder / file for file in self._base(job).files]
        return self._apptainer.command([*base, *map(self.store.layer, self._plan(job))], temporary, gpus=gpus)

    def _plan(self, job: Job) -> dict[str, tuple[Package, ...]]:
        return layer_plan(job, self._base(job).id)

    def _missing(self, job: Job) -> dict[str, tuple[Package, ...]]:
        return {key: group for key, group in self._plan(job).items() if not self.store.layer(key).exists()}

    def _base(self, job: Job) -> Base:
        wanted = job.row.base_image or self._base_image, job.base_python
        find = partial(get_base, self._apptainer, *wanted, self._say, with_compiler=job.needs_c_compiler)
        return self._bases.get((*wanted, job.needs_c_compiler), find)
