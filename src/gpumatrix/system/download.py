"""Downloads files over HTTP, with a limited number of retries that resume an interrupted transfer."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import requests
from requests.adapters import HTTPAdapter

from gpumatrix.errors import NETWORK_ADVICE, MachineError
from gpumatrix.system import limits, stopping
from gpumatrix.system.bounded import too_large
from gpumatrix.system.index_settings import ca_bundle_for, credentials_for
from gpumatrix.system.secrets import redact
from gpumatrix.system.uv import OFFLINE_ADVICE, is_offline

Value = TypeVar("Value")

_CHUNK = 1 << 20
_LONGEST_PAUSE = 30.0
_SHORT_TIMEOUT = 5
_PROGRESS_BYTES = 4 << 20  # an attempt that receives this many new bytes resets the count of failures
_RETRY_STATUSES = {408, 429, 500, 502, 503, 504, 520, 522, 524}
_SHORT_BODY = 1 << 14
# A session is not thread-safe, but its adapter is. All threads share the open connections, as a new one costs more CPU
# time than ten small requests.
_thread = threading.local()
_connections = HTTPAdapter(pool_maxsize=32)


def download(address: str, target: Path, on_bytes: Callable[[int], None] = lambda _: None) -> str:
    """Download a URL to a file and return its SHA-256. `on_bytes` is called with the size of each chunk."""
    digest = hashlib.sha256()
    with target.open("wb") as file:

        def take(chunk: bytes) -> None:
            stopping.checkpoint()
            file.write(chunk)
            digest.update(chunk)
            on_bytes(len(chunk))

        def attempt() -> None:
            nonlocal digest
            resume = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
            with _get(address, resume) as response:
                if resume and response.status_code != 206:
                    on_bytes(-file.tell())
                    file.seek(0)
                    file.truncate()
                    digest = hashlib.sha256()
                for chunk in response.iter_content(_CHUNK):
                    take(chunk)

        if local := _local_path(address):
            with local.open("rb") as source:
                while chunk := source.read(_CHUNK):
                    take(chunk)
        else:
            # In a thread of its own, so that an interrupt need not wait for a stalled connection.
            stopping.wait_for(lambda: _with_retries(address, attempt, file.tell))
    return digest.hexdigest()


def hash_and_size(address: str) -> tuple[str, int]:
    """Download a file only to find its SHA-256 and its size."""
    with tempfile.TemporaryDirectory(prefix="gpumatrix-") as folder:
        copy = Path(folder, "download")
        return download(address, copy), copy.stat().st_size


def read_range(address: str, start: int, end: int) -> bytes | None:
    """Return the bytes of a URL from `start` up to `end`, or None if the server does not support range requests."""
    if local := _local_path(address):
        with local.open("rb") as file:
            file.seek(start)
            return file.read(end - start)

    def attempt() -> bytes | None:
        stopping.checkpoint()
        with _get(address, {"Range": f"bytes={start}-{end - 1}"}) as response:
            is_that_range = response.headers.get("Content-Range", "").startswith(f"bytes {start}-{end - 1}/")
            return b"".join(response.iter_content(_CHUNK)) if response.status_code == 206 and is_that_range else None

    return _with_retries(address, attempt)


def remote_size(address: str) -> int | None:
    if local := _local_path(address):
        return local.stat().st_size

    def attempt() -> int | None:
        # Signed URLs and some mirrors reject HEAD, so this uses GET. The body is never read.
        with _get(address, {}) as response:
            return int(response.headers.get("Content-Length", 0)) or None

    return _with_retries(address, attempt)


def read_page(address: str) -> str | None:
    """Fetch a web page with a short timeout and no retries. Return "" if there is no such page, or None on failure."""
    if local := _local_path(address):
        return " ".join(file.name for file in local.glob("*"))
    if is_offline():
        return None
    try:
        with _get(address, {}, _SHORT_TIMEOUT) as response:
            page = bytearray()
            for chunk in response.iter_content(_CHUNK):
                page += chunk
                if len(page) > limits.INDEX_PAGE_BYTES:
                    raise too_large(redact(address), limits.INDEX_PAGE_BYTES, "Check that the URL is a package index.")
            return page.decode(errors="replace")
    except requests.RequestException as error:
        # S3 answers 403 for a page that it lacks.
        return "" if error.response is not None and error.response.status_code in (403, 404) else None


def url_exists(address: str) -> bool:
    """Return whether a file can be fetched from this URL, with one short request that does not read the body."""
    return first_url_found([address]) is not None


def first_url_found(addresses: Iterable[str]) -> str | None:
    """Return the first of several URLs on one server that has a file. Give up at once if the server does not answer."""
    for address in addresses:
        try:
            if local := _local_path(address):
                local.open("rb").close()
            else:
                _get(address, {}, _SHORT_TIMEOUT).close()
        except (requests.HTTPError, FileNotFoundError):
            continue
        except (OSError, MachineError):
            return None
        return address
    return None


def _local_path(address: str) -> Path | None:
    parts = urlsplit(address)
    return Path(url2pathname(parts.path)) if parts.scheme == "file" else None


def _get(address: str, headers: dict[str, str], timeout: int | None = None) -> requests.Response:
    if is_offline():
        raise MachineError(f"{_name(address)} is not in the cache, and UV_OFFLINE is set", OFFLINE_ADVICE)
    if not hasattr(_thread, "session"):
        _thread.session = requests.Session()
        for scheme in ("http://", "https://"):
            _thread.session.mount(scheme, _connections)
    response: requests.Response = _thread.session.get(
        address,
        headers={"Accept-Encoding": "identity", **headers},
        auth=credentials_for(address),
        verify=ca_bundle_for(address) or True,
        timeout=timeout or http_timeout(),
        stream=True,
    )
    if not response.ok:
        length = response.headers.get("Content-Length", "")
        if length.isdecimal() and int(length) <= _SHORT_BODY:
            response.raw.drain_conn()  # the connection can be used again only after the body
        response.close()
        response.raise_for_status()
    return response


def _name(address: str) -> str:
    return unquote(urlsplit(address).path.rpartition("/")[2])


def http_timeout() -> int:
    return _uv_number("UV_HTTP_TIMEOUT", 60)


def http_retries() -> int:
    return _uv_number("UV_HTTP_RETRIES", 4)


def _uv_number(variable: str, default: int) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else default


def _with_retries(address: str, attempt: Callable[[], Value], received: Callable[[], int] = lambda: 0) -> Value:
    retries = http_retries()
    failures = furthest = 0
    while True:
        try:
            return attempt()
        except requests.RequestException as error:
            if received() >= furthest + _PROGRESS_BYTES:
                failures, furthest = 0, received()
            response = error.response
            is_final = "CERTIFICATE_VERIFY_FAILED" in str(error) or (
                response is not None and response.status_code not in _RETRY_STATUSES
            )
            if is_final or failures == retries:
                tries = f" in {failures + 1} tries" if failures else ""
                cause = f"could not download {_name(address)}{tries}: {error}"
                raise MachineError(redact(cause), NETWORK_ADVICE) from None
            retry_after = response.headers.get("Retry-After", "") if response is not None else ""
            stopping.pause(min(int(retry_after) if retry_after.isdecimal() else 0.5 * 2**failures, _LONGEST_PAUSE))
            failures += 1
