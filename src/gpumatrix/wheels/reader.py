"""Reads each wheel once, by range requests where the index serves them, and keeps what it learns by the hash."""

import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from gpumatrix.errors import MachineError
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.lock import Wheel
from gpumatrix.model.wheel_facts import WheelFacts
from gpumatrix.system.cache import WHEEL_FACTS, cache_root
from gpumatrix.system.download import download
from gpumatrix.system.files import write_atomically
from gpumatrix.system.once import Once
from gpumatrix.system.remote_zip import NoRanges, RemoteFile
from gpumatrix.wheels.binaries import shipped
from gpumatrix.wheels.contents import read_contents
from gpumatrix.wheels.store import check_hash

# Raise it when the same wheel starts to give other facts.
_READING = 2


@dataclass
class Traffic:
    """The bytes that were downloaded, and the size of the wheels that they came from."""

    downloaded: int = 0
    wheels: int = 0  # the whole size of the distinct wheels that were judged


class WheelReader:
    def __init__(self, *, trust_shipped: bool = True, whole_wheels: bool = True) -> None:
        """`whole_wheels` allows downloading them from an index that serves no ranges."""
        self._whole_wheels = whole_wheels
        self.traffic = Traffic()
        self._shipped = shipped() if trust_shipped else {}
        self._folder = cache_root() / WHEEL_FACTS / str(_READING)
        self._known: Once[WheelFacts] = Once()
        self._counting = threading.Lock()

    def facts(self, wheel: Wheel, address: Callable[[Wheel], str]) -> WheelFacts:
        return self._known.get(wheel.sha256, lambda: self._cached(wheel, address))

    def read(self, wheel: Wheel, address: str) -> WheelFacts:
        try:
            with self._opened(wheel, address) as archive:
                contents = read_contents(archive, wheel.name)
                binaries = self._shipped.get(wheel.sha256)
                if contents.framework and not binaries:
                    binaries = FRAMEWORKS[contents.framework.name].read_binaries(archive, wheel.file)
        except (zipfile.BadZipFile, zlib.error, NoRanges, SyntaxError, ValueError, TypeError, EOFError) as error:
            raise MachineError(
                f"{wheel.file} cannot be read as a wheel: {error}",
                "Check that the index serves it whole. `gpumatrix run` judges a row without reading it this way.",
            ) from error
        return WheelFacts(contents=contents, binaries=binaries)

    def _cached(self, wheel: Wheel, address: Callable[[Wheel], str]) -> WheelFacts:
        with self._counting:
            self.traffic.wheels += wheel.size
        file = self._folder / f"{wheel.sha256}.json"
        with suppress(OSError, ValidationError):
            return WheelFacts.model_validate_json(file.read_bytes())
        facts = self.read(wheel, address(wheel))
        write_atomically(file, facts.model_dump_json(), durable=False)
        return facts

    @contextmanager
    def _opened(self, wheel: Wheel, address: str) -> Iterator[zipfile.ZipFile]:
        try:
            remote = RemoteFile(address, wheel.size, self._count)
        except NoRanges:
            if not self._whole_wheels:
                raise
            with tempfile.TemporaryDirectory(prefix="gpumatrix-") as folder:
                copy = Path(folder, wheel.file)
                check_hash(wheel, download(address, copy, self._count))
                with zipfile.ZipFile(copy) as archive:
                    yield archive
        else:
            with zipfile.ZipFile(remote) as archive:
                yield archive

    def _count(self, size: int) -> None:
        with self._counting:
            self.traffic.downloaded += max(size, 0)
