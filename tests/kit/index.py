"""A package index on loopback that can be told to misbehave."""

import base64
import hashlib
import json
import ssl
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from kit.wheels import make_wheel

_hashes = {}


class Index:
    def __init__(self, folder, certificate=None):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.uploaded = defaultdict(lambda: "2020-01-01T00:00:00Z")
        self.listed_as = defaultdict(dict)  # by file: more keys for its page, such as "yanked"
        self.login = None
        self.bare = False  # plain links with no hash, size or date, as a folder on a web server gives
        self.page_status = None
        self.serves_ranges = True
        # By package: what to do at each of its next downloads. A status, "cut", "stall" or "swap".
        self.faults = defaultdict(list)
        self.downloads = []
        self.read_in_part = []
        self.stalling = threading.Event()
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"index": self}))
        self._server.handle_error = lambda *_: None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.origin = f"{'https' if certificate else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/simple"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, *arguments, **options):
        return make_wheel(self.folder, *arguments, **options)

    def count(self, package):
        return self.downloads.count(package)

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


def _package(file):
    return file.partition("-")[0].replace("_", "-").lower()


def _sha256(file):
    """Hash a file once, however many indexes have a copy. A copy keeps the time of its original."""
    status = file.stat()
    if (key := (file.name, status.st_size, status.st_mtime_ns)) not in _hashes:
        _hashes[key] = hashlib.sha256(file.read_bytes()).hexdigest()
    return _hashes[key]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        index = self.index
        if index.login and self.headers["Authorization"] != f"Basic {base64.b64encode(index.login.encode()).decode()}":
            return self._answer(401)
        # A proxy gets whole addresses, so this serves as one too.
        *_, kind, name = unquote(urlsplit(self.path).path).strip("/").split("/")
        return self._file(name) if kind == "files" else self._page(name)

    do_HEAD = do_GET

    def _page(self, package):
        wheels = [path for path in sorted(self.index.folder.glob("*-*")) if _package(path.name) == package]
        if self.index.page_status or not wheels:
            return self._answer(self.index.page_status or 404)
        if self.index.bare:
            links = "".join(f'<a href="/files/{quote(path.name)}">{path.name}</a>' for path in wheels)
            return self._answer(200, links.encode(), {"Content-Type": "text/html"})
        files = [
            {
                "filename": path.name,
                "url": f"/files/{quote(path.name)}",
                "hashes": {"sha256": _sha256(path)},
                "size": path.stat().st_size,
                "upload-time": self.index.uploaded[path.name],
                **self.index.listed_as[path.name],
            }
            for path in wheels
        ]
        page = json.dumps({"meta": {"api-version": "1.1"}, "name": package, "files": files})
        return self._answer(200, page.encode(), {"Content-Type": "application/vnd.pypi.simple.v1+json"})

    def _file(self, name):
        if not (self.index.folder / name).is_file():
            return self._answer(404)
        data, fault = (self.index.folder / name).read_bytes(), None
        if not self.headers["User-Agent"].startswith("uv/"):
            self.index.downloads.append(_package(name))
            self.index.read_in_part += [_package(name)] * ("Range" in self.headers)
            faults = self.index.faults[_package(name)]
            fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            return self._answer(fault, headers={"Retry-After": "0"})
        if fault == "swap":
            data = data[::-1]
        status, headers = 200, {"Accept-Ranges": "bytes"}
        if self.index.serves_ranges and (asked := self.headers["Range"]):
            first, last = asked.removeprefix("bytes=").split("-")
            first, last = (first, last) if first else (max(0, len(data) - int(last)), "")
            first, last = int(first), min(int(last or len(data)), len(data) - 1)
            status, headers["Content-Range"] = 206, f"bytes {first}-{last}/{len(data)}"
            data = data[first : last + 1]
        self._answer(status, data, headers, sent=len(data) // 2 if fault in ("cut", "stall") else None)
        if fault == "stall":
            self.index.stalling.set()
            self.index.closing.wait(120)
        return None

    def _answer(self, status, body=b"", headers=None, sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])
