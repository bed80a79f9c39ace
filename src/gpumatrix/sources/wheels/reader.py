"""Inspects wheels on a package index, by HTTP range requests where possible, and caches the results by wheel hash."""

import re
import struct
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gpumatrix.conformance.probe.wheels import fingerprint, record_entries
from gpumatrix.errors import MachineError
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.lock import Wheel
from gpumatrix.model.wheel_facts import WheelFacts
from gpumatrix.model.wheel_symbols import WheelSymbols
from gpumatrix.sources.wheels.binaries import shipped
from gpumatrix.sources.wheels.contents import read_contents
from gpumatrix.sources.wheels.extraction import extract
from gpumatrix.sources.wheels.gpu_use import GpuUse, read_gpu_use
from gpumatrix.sources.wheels.repacking import is_sdist, repack
from gpumatrix.sources.wheels.store import WheelStore, check_hash
from gpumatrix.sources.wheels.symbol_store import SymbolStore, shipped_name, shipped_symbols
from gpumatrix.system.cache import WHEEL_FACTS, cache_root
from gpumatrix.system.download import download
from gpumatrix.system.once import Once
from gpumatrix.system.remote_zip import NoRanges, open_remote, read_text
from gpumatrix.system.value_cache import ValueCache

# Parts of the cache's paths: increase one when the same wheel starts to give different facts, symbols or GPU use.
_READING, _SYMBOL_READING, _GPU_USE_READING = 9, 7, 2
_UNREADABLE = (zipfile.BadZipFile, zlib.error, struct.error, NoRanges, SyntaxError, ValueError, TypeError, EOFError)

Found = TypeVar("Found")
OnBytes = Callable[[int], None]
Watch = Callable[[Wheel], AbstractContextManager[OnBytes]]  # shows one wheel's download


@dataclass
class Traffic:
    """Counts the bytes downloaded while inspecting wheels, and the full size of those wheels for comparison."""

    downloaded: int = 0
    wheels: int = 0  # the whole size of the distinct wheels that were judged


class WheelReader:
    """Reads the file lists, metadata and binary symbols of wheels without installing them, and caches the results."""

    def __init__(self, *, trust_shipped: bool = True, whole_wheels: bool = True) -> None:
        """Create a reader. If an index does not support range requests, `whole_wheels` allows a full download."""
        self._whole_wheels = whole_wheels
        self.traffic = Traffic()
        self._shipped = shipped() if trust_shipped else {}
        self._folder = cache_root() / WHEEL_FACTS / str(_SYMBOL_READING)
        self._stored_facts = ValueCache(f"{WHEEL_FACTS}/{_READING}", WheelFacts)
        self._stored_gpu_use = ValueCache(f"{WHEEL_FACTS}/gpu-use-{_GPU_USE_READING}", GpuUse)
        self._gpu_use: Once[GpuUse] = Once()
        self._known: Once[WheelFacts] = Once()
        self._symbols: Once[WheelSymbols] = Once()
        self._kept: Once[WheelSymbols | None] = Once()
        self._counting = threading.Lock()

    def facts(self, wheel: Wheel, address: Callable[[Wheel], str]) -> WheelFacts:
        """Describe a wheel's files, requirements and binaries. On a cache miss, call `address` for its URL."""
        return self._known.get(wheel.sha256, lambda: self._cached(wheel, address))

    def read(self, wheel: Wheel, address: str) -> WheelFacts:
        """Describe the files, requirements and binaries of the wheel at the URL `address`, bypassing the cache."""
        with self.opened(wheel, address) as archive:
            contents = read_contents(archive, wheel.name)
            binaries = self._shipped.get(wheel.sha256)
            if contents.framework and not binaries:
                binaries = FRAMEWORKS[contents.framework.name].read_binaries(archive, wheel.file)
        return WheelFacts(contents=contents, binaries=binaries)

    def fingerprint(self, wheel: Wheel, address: str) -> str:
        """Return a digest of a wheel's RECORD, to compare with that of an installed package."""
        with self.opened(wheel, address) as archive:
            records = (name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/RECORD", name))
            return fingerprint(record_entries(read_text(archive, next(records, ""))))

    def gpu_use(self, wheel: Wheel, address: Callable[[Wheel], str]) -> GpuUse:
        """Find whether a wheel's binaries may use CUDA or a framework. This reads a small part of the wheel."""

        def load_or_read() -> GpuUse:
            if (use := self._stored_gpu_use.get(wheel.sha256)) is None:
                use = self._inspect(wheel, address, read)
                self._stored_gpu_use.put(wheel.sha256, use)
            return use

        def read(wheel: Wheel, url: str) -> GpuUse:
            with self.opened(wheel, url) as archive:
                return read_gpu_use(archive)

        return self._gpu_use.get(wheel.sha256, load_or_read)

    def known_symbols(self, wheel: Wheel) -> WheelSymbols | None:
        """Return a wheel's symbols if they ship with gpumatrix or are in the cache. Nothing is downloaded."""

        def look() -> WheelSymbols | None:
            shipped_store = shipped_symbols(shipped_name(wheel.name, wheel.version))
            return shipped_store.get(wheel.sha256) or SymbolStore(self._folder, wheel.sha256).get(wheel.sha256)

        return self._kept.get(wheel.sha256, look)

    def symbols(self, wheel: Wheel, address: Callable[[Wheel], str], watch: Watch) -> WheelSymbols:
        """Return the symbols of a wheel's binaries. Download the wheel unless they are cached or bundled."""

        def read() -> WheelSymbols:
            # Nearly all of it is needed, and one download is quicker than many ranges, and has its hash checked.
            with watch(wheel) as on_bytes, self.opened(wheel, address(wheel), on_bytes, whole=True) as archive:
                heads, exports = extract(archive, wheel)
            SymbolStore(self._folder, wheel.sha256).write({wheel.sha256: heads}, exports)
            return WheelSymbols(heads, exports.__getitem__)

        return self.known_symbols(wheel) or self._symbols.get(wheel.sha256, read)

    def _cached(self, wheel: Wheel, address: Callable[[Wheel], str]) -> WheelFacts:
        with self._counting:
            self.traffic.wheels += wheel.size
        if facts := self._stored_facts.get(wheel.sha256):
            return facts
        facts = self._inspect(wheel, address, self.read)
        self._stored_facts.put(wheel.sha256, facts)
        return facts

    def _inspect(self, wheel: Wheel, address: Callable[[Wheel], str], read: Callable[[Wheel, str], Found]) -> Found:
        """Read the wheel's copy in the download cache or, if that is missing or damaged, the one on the index."""
        if stored := WheelStore().address(wheel):
            with suppress(MachineError, OSError):
                return read(wheel, stored)
        return read(wheel, address(wheel))

    @contextmanager
    def opened(
        self, wheel: Wheel, address: str, on_bytes: OnBytes = lambda _: None, *, whole: bool = False
    ) -> Iterator[zipfile.ZipFile]:
        is_stored = address == WheelStore().address(wheel)

        def count(size: int) -> None:
            with self._counting:
                self.traffic.downloaded += 0 if is_stored else max(size, 0)
            on_bytes(size)

        try:
            with ExitStack() as held:
                archive = None
                try:
                    archive = None if whole or is_sdist(wheel.file) else open_remote(address, wheel.size, count)
                except NoRanges:
                    if not self._whole_wheels:
                        raise
                if archive is None:
                    file = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="gpumatrix-")), wheel.file)
                    check_hash(wheel, download(address, file, count))
                    if is_sdist(wheel.file):
                        repack(file, wheel.name, wheel.version, file := file.with_name("repacked.whl"))
                    archive = zipfile.ZipFile(file)
                yield held.enter_context(archive)
        except _UNREADABLE as error:
            raise MachineError(
                f"{wheel.file} cannot be read as a wheel: {error}",
                "Check that the index has an undamaged copy, or use `gpumatrix run`, which installs the wheel.",
            ) from error
