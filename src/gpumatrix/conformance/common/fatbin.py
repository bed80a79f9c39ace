"""Which GPUs a binary has code for, from the headers in its `.nv_fatbin` section."""

from __future__ import annotations

import struct
from typing import IO, Iterator, NamedTuple

from . import elf

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")  # magic, size of this header, size of its entries
_ENTRY = struct.Struct("<H2xIQ8xHHI")  # kind, size of this header, size of the code, minor and major version, sm
_PTX = 1


class GpuCode(NamedTuple):
    cubins: list[str]
    ptx: list[str]
    cuda: str | None  # the oldest toolkit that writes this version of PTX


def gpu_code(file: IO[bytes]) -> GpuCode:
    """Empty for a file that has none, or is damaged."""
    try:
        entries = sorted(set(_entries(file)))
    except elf.DAMAGE:
        entries = []
    versions = [version for _, is_ptx, version in entries if is_ptx]
    return GpuCode(
        cubins=list(dict.fromkeys(str(sm) for sm, is_ptx, _ in entries if not is_ptx)),
        ptx=list(dict.fromkeys(str(sm) for sm, is_ptx, _ in entries if is_ptx)),
        cuda=_toolkit_of(*max(versions)) if versions else None,
    )


def _entries(file: IO[bytes]) -> Iterator[tuple[int, bool, tuple[int, int]]]:
    section = elf.section_named(file, ".nv_fatbin")
    at, last = (section.offset, section.offset + section.size) if section else (0, 0)
    while at < last:
        magic, header_size, size = _CONTAINER.unpack(elf.read(file, at, _CONTAINER.size))
        if magic != _MAGIC or header_size < _CONTAINER.size:
            return
        at += header_size
        end = at + size
        while at < end:
            kind, header_size, size, minor, major, sm = _ENTRY.unpack(elf.read(file, at, _ENTRY.size))
            if header_size < _ENTRY.size or not 10 <= sm <= 9999:
                return
            yield sm, kind == _PTX, (major, minor)
            at += header_size + size


def _toolkit_of(major: int, minor: int) -> str:
    """PTX 8.0 came with CUDA 12.0. CUDA 12.6 brought no new PTX, so the rest of that major is one ahead."""
    return f"{major + 4}.{minor + (major == 8 and minor >= 6)}"
