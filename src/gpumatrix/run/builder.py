"""Builds rows within the disk budget, fetching the wheels that each still needs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from gpumatrix.backends.choose import reachable_images
from gpumatrix.backends.protocol import Backend, Job, Say
from gpumatrix.backends.venv_shelf import VenvShelf
from gpumatrix.cache.leases import Lease, new_lease
from gpumatrix.cache.space import Need, Space
from gpumatrix.cache.wheels import WheelShelf
from gpumatrix.matrix.row import Indexes
from gpumatrix.report.progress import Progress
from gpumatrix.resolve.lock import Wheel
from gpumatrix.resolve.locking import locate_wheels
from gpumatrix.resolve.uv import RemoteWheel, Resolver
from gpumatrix.sizes import format_size


class Builder:
    def __init__(self, backend: Backend, indexes: Indexes, max_disk: int | None, progress: Progress) -> None:
        self.backend = backend
        self.wheels = WheelShelf()
        other = reachable_images() if isinstance(backend.shelf, VenvShelf) else VenvShelf()
        self.space = Space([self.wheels, backend.shelf, *([other] if other else [])], max_disk)
        self._indexes = indexes
        self._progress = progress

    @contextmanager
    def built(self, job: Job, log: Say) -> Iterator[Lease]:
        """The row stays safe from eviction until the block ends."""
        key = self.backend.key(job)

        def say(text: str) -> None:
            log(text)
            self._progress.stage(job.row.name, text)

        with new_lease() as lease:
            held = {key, *(wheel.sha256 for wheel in job.lock.wheels)}
            self.space.admit(lease, held, partial(self._needs, job), say)
            wanted = self.backend.shortfall(job).wheels
            total, done = _size(self.wheels.missing(wanted)), 0

            def on_bytes(count: int) -> None:
                nonlocal done
                done += count
                text = f"building, {format_size(done)} of {format_size(total)} downloaded"
                self._progress.detail(job.row.name, text if done < total else "downloaded, unpacking")

            if wanted:
                say(f"building, {format_size(total)} to download" if total else "building")
            with self.wheels.fetching(wanted, partial(self._locate, job), lease, on_bytes) as wheel_path:
                self.backend.build(job, wheel_path, lease, say)
            lease.claim({key})
            yield lease

    def _needs(self, job: Job) -> list[Need]:
        shortfall = self.backend.shortfall(job)
        return [Need(self.wheels, _size(self.wheels.missing(shortfall.wheels))), shortfall.need]

    def _locate(self, job: Job, wheels: Sequence[Wheel]) -> list[RemoteWheel]:
        resolver = Resolver(job.row.python, self._indexes, torch_build=job.lock.torch_build)
        return locate_wheels(resolver, {wheel.name: wheel.version for wheel in wheels})


def _size(wheels: Sequence[Wheel]) -> int:
    return sum(wheel.size for wheel in wheels)
