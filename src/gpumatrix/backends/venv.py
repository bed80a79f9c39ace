"""The venv backend, which builds each matrix row as a local virtual or conda environment, with no container engine."""

import contextlib
import os
import platform
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

from uv import find_uv_bin

from gpumatrix.backends.conda import unchanged_files
from gpumatrix.backends.hardware import Hardware, local_hardware
from gpumatrix.backends.interpreters import find_interpreter
from gpumatrix.backends.members import Member, interpreter, members_in, members_of, site_packages
from gpumatrix.backends.protocol import BuildCost, Downloads, Job, Runtime
from gpumatrix.backends.venv_store import VenvStore, is_untouched
from gpumatrix.conformance.probe.imports import NO_GPUS
from gpumatrix.digests import digest_of
from gpumatrix.errors import MachineError
from gpumatrix.frameworks.from_conda import row_variables
from gpumatrix.frameworks.install_order import estimated_size, grouped
from gpumatrix.model.platforms import this_machine
from gpumatrix.model.row import with_folders
from gpumatrix.system.cache import cache_root
from gpumatrix.system.conda_prefix import declared_variables, program_folders
from gpumatrix.system.environment import Environment
from gpumatrix.system.file_locks import refresh_nfs_cache
from gpumatrix.system.files import without_length_limit
from gpumatrix.system.leases import Lease, exclusive, new_lease
from gpumatrix.system.local import LocalEnvironment
from gpumatrix.system.processes import Say, run_process
from gpumatrix.system.space import DiskNeed
from gpumatrix.system.uv import uv_environment

# Other variables are not passed on, so that a row behaves as it does in a container and sees no secrets.
_INHERITED = ("PATH", "LANG", "LC_ALL", "TMPDIR", "CC", "CXX", "USER", "LOGNAME")
_NEEDED_BY_WINDOWS = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "PROGRAMFILES", "PROGRAMDATA", "TEMP", "TMP"),
    *("USERNAME", "PROCESSOR_ARCHITECTURE", "NUMBER_OF_PROCESSORS"),
)
_NO_NETWORK = ("--user", "--map-root-user", "--net")
_CUDA_LIBRARIES = ("libcudart.so*", "libcudnn.so*", "libcublas.so*", "libnccl.so*", "cudart64_*.dll", "cudnn64_*.dll")


class VenvBackend:
    name = "venv"

    def __init__(self, say: Say, *, is_chosen: bool) -> None:
        """`is_chosen` says that the user asked for this backend, and did not get it for lack of another."""
        self._is_chosen = is_chosen
        self.platform = this_machine()
        cache_root().mkdir(parents=True, exist_ok=True)
        if sys.platform == "linux" and os.statvfs(cache_root()).f_flag & os.ST_NOEXEC:
            raise MachineError(
                f"{cache_root()} is on a file system that is mounted noexec, so no library would load from it",
                "Move the cache with GPUMATRIX_CACHE.",
            )
        self.store = VenvStore()
        self._say = say
        self._interpreters: dict[str, Path] = {}
        self._interpreter_lock = threading.Lock()

    def hardware(self, job: Job) -> Hardware:
        return local_hardware()

    def runtime(self, job: Job) -> Runtime:
        # A compiler decides whether some checks run, and whether some of torch's operations do.
        settings = [*map(os.environ.get, ("LANG", "LC_ALL", "CC", "CXX")), *map(shutil.which, ("gcc", "clang"))]
        settings += platform.libc_ver()  # the nodes that share a cache may differ in it
        if job.lock.conda:  # the lock holds its Python
            return Runtime(digest_of(_inherited_library_path(), settings))
        python = self._interpreter(job)
        return Runtime(digest_of(str(python), python.stat().st_mtime, _inherited_library_path(), settings))

    def key(self, job: Job) -> str:
        # conda's packages have the environment's path written into them, so they do not survive a move of the cache.
        return digest_of(job.digest, str(self.store.folder if job.lock.conda else self._interpreter(job)))[:24]

    def parts(self, job: Job) -> dict[str, int]:
        if self.store.listing(self.key(job)).exists():
            return {}
        unpacked = self.store.unpacked_wheels()
        return {
            package.sha256: 0 if package.sha256 in unpacked else estimated_size([package]) for package in job.packages
        }

    def build_cost(self, job: Job) -> BuildCost:
        # Verifying every file is slow, so only `build` does it. It fetches the wheels if a file is damaged.
        if self.store.listing(self.key(job)).exists():
            return BuildCost((), DiskNeed(self.store, 0))
        wheels = tuple(wheel for group in grouped(job.wheels) for wheel in group)
        return BuildCost(job.lock.conda + wheels, DiskNeed(self.store, sum(self.parts(job).values())))

    def build(self, job: Job, downloads: Downloads, lease: Lease, say: Say) -> None:
        key = self.key(job)
        root = self.store.folder / key
        with exclusive(key):
            refresh_nfs_cache(cache_root(), self.store.folder, root)
            if self.store.is_whole(key):
                self.store.listing(key).touch()
                return
            self.store.remove(key)
            try:
                with tempfile.TemporaryDirectory(dir=lease.scratch) as scratch:
                    self._create(job, root, downloads, Path(scratch))
            except BaseException:
                self.store.remove(key)
                raise

    @contextlib.contextmanager
    def open(self, job: Job, gpus: Sequence[str], lease: Lease, *, offline: bool = False) -> Iterator[Environment]:
        root = self.store.folder / self.key(job)
        scratch = lease.scratch / "work"
        scratch.mkdir()
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        python = root / interpreter(self.platform, is_conda=bool(job.lock.conda))
        variable = self.platform.library_variable
        env["PATH"] = os.pathsep.join([str(python.parent), env.get("PATH", os.defpath)])
        env.update(HOME=str(scratch), PYTHONPYCACHEPREFIX=str(scratch / "bytecode"))
        if job.row.python == "3.7":  # it ignores that variable, and would write among the environment's files
            env["PYTHONDONTWRITEBYTECODE"] = "1"
        site = (root / site_packages(job.row.python, self.platform)).as_posix()
        # conda's activation scripts are not run outside a container.
        row_env = {**declared_variables(root), **with_folders(row_variables(job.row, job.lock.summary()), site)}
        folders = _inherited_library_path()
        if self.platform.is_windows:
            env.update({name: os.environ[name] for name in _NEEDED_BY_WINDOWS if name in os.environ})
            env.update(dict.fromkeys(("USERPROFILE", "APPDATA", "LOCALAPPDATA"), str(scratch)))
            row_env = {name.upper(): value for name, value in row_env.items()}
            folders = [*map(str, program_folders(root) if job.lock.conda else [python.parent]), *folders]
        env.update(row_env)
        if library_path := [*filter(None, [row_env.get(variable)]), *folders]:
            env[variable] = os.pathsep.join(library_path)
        if gpus or "CUDA_VISIBLE_DEVICES" in os.environ:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(gpus) or NO_GPUS
        yield LocalEnvironment(python, env, str(scratch), self._without_network if offline else ())

    @cached_property
    def _without_network(self) -> tuple[str, ...]:
        """The program that starts a command with no network, or () if this machine does not allow that."""
        program = shutil.which("unshare")
        if program and run_process([program, *_NO_NETWORK, "true"], timeout=30).exit_code == 0:
            return (program, *_NO_NETWORK)
        if not self._is_chosen:
            raise MachineError(
                "a source build would run on this machine with network access, as it allows no network namespaces",
                "Use Docker or Apptainer, or accept that by giving --backend venv.",
            )
        self._say("This machine does not allow network namespaces, so source builds run with network access.")
        return ()

    def _interpreter(self, job: Job) -> Path:
        with self._interpreter_lock:
            if job.row.python not in self._interpreters:
                with new_lease() as lease:
                    self._interpreters[job.row.python] = find_interpreter(job.row.python, lease.scratch, self._say)
            return self._interpreters[job.row.python]

    def _create_venv(self, job: Job, root: Path) -> None:
        command: list[str | Path] = [
            find_uv_bin(),
            "venv",
            "--no-project",
            "--python",
            self._interpreter(job),
            root,
        ]
        done = run_process(command, timeout=300, env={**uv_environment(), "UV_VENV_SEED": "0"})
        if done.exit_code:
            raise MachineError(
                f"uv could not create a virtual environment: {done.output.strip()}", "Fix that problem, then run again."
            )

    def _create(self, job: Job, root: Path, downloads: Downloads, scratch: Path) -> None:
        copies = self.store.copies([package.sha256 for package in job.packages])
        files: dict[str, str] = {}  # the hash of the package that each file is copied from, or "" if it is generated

        def place(members: Sequence[Member]) -> None:
            for folder in {member.path.rpartition("/")[0] for member in members}:
                Path(without_length_limit(root / folder)).mkdir(parents=True, exist_ok=True)
            unwritten = [
                member for member in members if not _link(copies.get((files[member.path], member.path)), root, member)
            ]
            with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
                list(pool.map(partial(_write, root), unwritten))

        if job.lock.conda:
            # The files are copied from there, so that a write in a row cannot damage the cached packages.
            linked = scratch / "conda"
            downloads.link_conda(job.lock.conda, linked, str(root))
            members, links = members_in(linked)
            files.update(dict.fromkeys((member.path for member in members), ""))
            for package in job.lock.conda:
                files.update(dict.fromkeys(unchanged_files(linked, package), package.sha256))
            place(members)
            for path, target in links.items():
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).symlink_to(target)
        else:
            self._create_venv(job, root)
        for group in grouped(job.wheels):
            hashes: dict[Path | None, str] = {downloads.wheel_path(wheel): wheel.sha256 for wheel in group}
            wheels = filter(None, hashes)
            members = members_of(wheels, job.row.python, str(root), self.platform, is_conda=bool(job.lock.conda))
            files.update({member.path: hashes.get(member.wheel, "") for member in members})
            place(members)
        self.store.record(root.name, files)


def _link(copy: str | None, root: Path, member: Member) -> bool:
    """Hard-link `copy`, a file of another virtual environment, into `root`. Return whether that worked.

    Linking fails if `copy` is damaged or gone, the target exists, or the file system has no hard links.
    """
    if copy and is_untouched(copy, member.size):
        with contextlib.suppress(OSError):
            os.link(without_length_limit(copy), without_length_limit(f"{root}/{member.path}"))
            return True
    return False


def _write(root: Path, member: Member) -> None:
    path = Path(without_length_limit(root / member.path))
    path.unlink(missing_ok=True)  # a link here may lead to another row's file or the system's interpreter
    with path.open("wb") as file:
        file.writelines(member.chunks())
    if member.executable:
        path.chmod(0o755)


def _inherited_library_path() -> list[str]:
    """Return the folders of the user's LD_LIBRARY_PATH (PATH on Windows) that contain no CUDA libraries.

    Clusters need these folders to find the driver and Python. A folder with CUDA would override the CUDA under test.
    """
    folders = filter(None, os.environ.get(this_machine().library_variable, "").split(os.pathsep))
    return [folder for folder in folders if not any(any(Path(folder).glob(name)) for name in _CUDA_LIBRARIES)]
