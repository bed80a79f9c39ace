"""Unpacks a wheel's binaries, one at a time, and reads their symbols and GPU code."""

import hashlib
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, cast

from gpumatrix.conformance.binaries.binary import BinaryFile, module_entry
from gpumatrix.conformance.common.names import file_name, holds_cuda_library, is_dll, is_shared_object, is_system_lib
from gpumatrix.conformance.common.python_code import Code, read_code
from gpumatrix.frameworks import FRAMEWORKS, provided_by
from gpumatrix.model.lock import Wheel
from gpumatrix.model.wheel_symbols import Exports, Head, WheelHeads
from gpumatrix.sources.wheels.contents import installed_members
from gpumatrix.system.files import temporary_copy
from gpumatrix.system.unzip import member_chunks


def extract(archive: zipfile.ZipFile, wheel: Wheel) -> tuple[WheelHeads, Exports]:
    """Read every binary in a wheel. Return a description of each, and the sets of exported symbols keyed by hash."""
    members = installed_members(archive)
    is_nvidias = holds_cuda_library(wheel.name)
    is_package = not (is_nvidias or provided_by(wheel.name))
    read = {
        path: _read(archive, info, path, with_names=is_package)
        for path, info in members.items()
        if _is_readable(archive, info)
    }
    heads, exports = pruned(read, is_nvidias=is_nvidias)

    def source(path: str) -> bytes:
        return archive.read(members[path])

    code = read_code(members, source, FRAMEWORKS) if is_package else Code([], [], False, False)
    return WheelHeads(file=wheel.file, version=wheel.version, code=code, binaries=heads), exports


def pruned(read: Mapping[str, tuple[Head, BinaryFile]], *, is_nvidias: bool) -> tuple[dict[str, Head], Exports]:
    """Describe one package's binaries without the symbols that it or the system provides, and collect their exports."""
    heads, exports, in_wheel = {}, {}, {file_name(path).lower() for path in read}
    for path, (head, binary) in read.items():
        needs = {symbol for symbol in head.symbols.needs if not _is_from_system(head, symbol)}
        for _, sibling in read.values():
            needs = sibling.lacking(needs)
        # The C++ symbols that NVIDIA's libraries export are internal, and are 99% of the data.
        kept = frozenset(symbol for symbol in binary.exports if not (is_nvidias and symbol.startswith("_Z")))
        digest = hashlib.sha256("\n".join(sorted(kept)).encode()).hexdigest()[:16]
        symbols = head.symbols._replace(needs=sorted(needs), lazy=sorted(needs.intersection(head.symbols.lazy)))
        if is_dll(path):
            imports = symbols.versions.items()
            outer = {dll: names for dll, names in imports if dll.lower() not in in_wheel and not is_system_lib(dll)}
            symbols = symbols._replace(versions=outer)
        heads[path], exports[digest] = head.model_copy(update={"symbols": symbols, "exports": digest}), kept
    return heads, exports


def _is_readable(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bool:
    if not (is_shared_object(info.filename) or is_dll(info.filename)):
        return False
    with archive.open(info) as member:
        return member.read(4).startswith(b"MZ" if is_dll(info.filename) else b"\x7fELF")


def _read(archive: zipfile.ZipFile, info: zipfile.ZipInfo, path: str, *, with_names: bool) -> tuple[Head, BinaryFile]:
    with read_binary(archive, info) as binary:
        return head_of(binary, path, with_names=with_names), binary


@contextmanager
def read_binary(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[BinaryFile]:
    """Unpack one binary to a temporary file."""
    chunks = member_chunks(cast("IO[bytes]", archive.fp), info)
    with temporary_copy(chunks, "copy.dll" if is_dll(info.filename) else "copy") as copy:
        yield BinaryFile(copy, None)


def head_of(binary: BinaryFile, path: str, *, with_names: bool) -> Head:
    """Read the binary that is installed at `path`. `with_names` also finds the libraries that it opens by name."""
    return Head(
        size=binary.size,
        dynamic=binary.dynamic,
        symbols=binary.symbols,
        code=binary.code,
        opens=binary.opens if with_names and binary.code.units else [],
        is_module=not binary.lacking({module_entry(path)}),
        exports="",
    )


def _is_from_system(head: Head, symbol: str) -> bool:
    version = symbol.partition("@")[2]
    libraries = [library for library, versions in head.symbols.versions.items() if version in versions]
    return any(map(is_system_lib, libraries)) or symbol.startswith(("Py", "_Py"))
