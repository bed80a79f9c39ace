"""Finds, on the user's own indexes, a prebuilt wheel whose version says that it was built for the project's torch."""

import html
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urljoin

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from gpumatrix.conformance.common.names import numbers
from gpumatrix.dependencies.manifest import Index
from gpumatrix.model.platforms import Python
from gpumatrix.model.tags import best_wheel
from gpumatrix.system.download import read_page
from gpumatrix.system.index_settings import UserAddress, without_login


@dataclass(frozen=True)
class FittingWheel:
    version: Version
    address: str  # without credentials


def fitting_wheels(
    name: str, indexes: Sequence[Index | UserAddress], python: Python, torch: str, cuda: str
) -> list[FittingWheel]:
    """List a package's wheels that are labelled for this torch and CUDA, such as 2.8.3+cu12torch2.8, newest first."""
    found = []
    for address in (address for index in indexes for address in _wheels_on(index, name)):
        file = unquote(address.partition("#")[0].rpartition("/")[2])
        with suppress(InvalidWheelFilename):
            project, version, _, _ = parse_wheel_filename(file)
            if project == name and best_wheel([file], python) and label_fits(version.local or "", torch, cuda):
                found.append(FittingWheel(version, without_login(address)))
    return sorted(found, key=lambda wheel: wheel.version, reverse=True)


def label_fits(label: str, torch: str, cuda: str) -> bool:
    """Return whether a local version, such as `pt28cu128` or `cu12torch2.8cxx11abitrue`, names this torch and CUDA."""
    release, toolkit = numbers(torch), numbers(cuda)
    for_torch = re.search(r"(?:torch|pt)\.?(\d)(?:\.(\d+)|(1\d|\d))", label)  # `pt210` is 2.10, and `pt251` is 2.5.1
    for_cuda = re.search(r"cu(?:da)?\.?(1\d)", label)
    # PyTorch moved to the C++11 ABI with its builds of 2.6 for CUDA 12.6, and with all builds of 2.7.
    has_new_abi = release >= (2, 7) or (release >= (2, 6) and toolkit >= (12, 6))
    if not (for_torch and for_cuda) or f"abi{str(not has_new_abi).lower()}" in label:
        return False
    return (int(for_torch[1]), int(for_torch[2] or for_torch[3])) == release[:2] and int(for_cuda[1]) == toolkit[0]


def _wheels_on(index: Index | UserAddress, name: str) -> Iterator[str]:
    address = index.address if index.is_flat else f"{index.address.rstrip('/')}/{name}/"
    address = address if "://" in address else Path(address).absolute().as_uri()
    page = read_page(address) or ""
    if not address.startswith("file:"):
        yield from (
            urljoin(address, html.unescape(link))
            for link in re.findall(r"""(?:href=|"url": ?)["']([^"']+\.whl[^"']*)""", page)
        )
    else:  # a folder's page is the names of its files
        yield from (f"{address.rstrip('/')}/{file}" for file in page.split())
