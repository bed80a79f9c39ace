"""The few parts of an ELF file that matter here. A damaged file raises one of `DAMAGE`."""

from __future__ import annotations

import os
import struct
from typing import IO, NamedTuple

DAMAGE = (OSError, ValueError, OverflowError, IndexError, struct.error)
DT_RPATH, DT_RUNPATH = 15, 29

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_SHT_DYNAMIC = 6
_LONGEST_READ = 1 << 22


class Section(NamedTuple):
    name: int  # an offset into the table of names
    kind: int
    offset: int
    size: int
    link: int


def path_entries(file: IO[bytes]) -> dict[int, str]:
    """The RPATH and the RUNPATH, by tag."""
    sections, _ = _sections(file)
    return {
        tag: _text(file, sections[section.link].offset + value)
        for section in sections
        if section.kind == _SHT_DYNAMIC
        for tag, value in struct.iter_unpack("<qQ", read(file, section.offset, section.size))
        if tag in (DT_RPATH, DT_RUNPATH)
    }


def section_named(file: IO[bytes], name: str) -> Section | None:
    sections, names = _sections(file)
    return next((one for one in sections if _text(file, sections[names].offset + one.name, 256) == name), None)


def read(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(min(size, _LONGEST_READ))


def _sections(file: IO[bytes]) -> tuple[list[Section], int]:
    """With the number of the one that holds their names."""
    header = read(file, 0, 64)
    if not header.startswith(_ELF64_LITTLE_ENDIAN):
        return [], 0
    table, count, names = struct.unpack_from("<Q12xHH", header, 0x28)
    return [Section(*fields) for fields in struct.iter_unpack("<II16xQQI20x", read(file, table, 64 * count))], names


def _text(file: IO[bytes], offset: int, longest: int = 1 << 20) -> str:
    return os.fsdecode(read(file, offset, longest).partition(b"\0")[0])
