"""Remove whatever identifies the machine or its user from gpumatrix.pyz's result, but keep what a diagnosis needs."""

from __future__ import annotations

import contextlib
import getpass
import os
import re
import socket
from functools import lru_cache
from typing import Any, Callable, Iterator

from ..common.facts import Inventory
from ..common.names import file_name, slashed
from ..frameworks import NAMES
from ..toolchain.limits import HEADERS, LIBRARIES
from .addresses import certain_addresses, without_certain_addresses, without_hosts
from .relevance import relevant
from .user_values import HIDDEN, UserValues

# The values of these keys are never scrubbed. They come from gpumatrix, the wheels, the driver or the system, and must
# stay intact even if the user's name is `torch`.
_IDENTIFIERS = {
    *("area", "compute_capability", "device", "id", "kind", "machine", "method", "module", "name", "needs", "on_bus"),
    *("order", "outcome", "platform", "step", "suite_version", "variable", "version", "wheel", "wheels"),
    *("lacking_wheel", "leans_on", "loaded_by", "provider_wheel", "symbol", "symbols", "trace", "versions"),
    *("cubins", "cuda", "cudnn_compiled", "cudnn_loaded", "devices", "driver", "fingerprint", "glibc", "ptx"),
    *("requires", "system", "build", "channel", "conda", "depends", "tool"),
    *("architectures", "below", "builder", "chosen_by", "family", "glibc_below", "imports", "interchangeable_cuda"),
    *("minimum", "need", "origin", "other_major", "other_minor", "owner", "prebuilt", "switch", "tools", "vcs", "when"),
}
# These keys hold versions, which can look like IP addresses.
_VERSIONED = ("depends", "requested", "requires", "version")
_FILE = r"[^\s'\":;,()<>=`]"
_PLACED = re.compile(rf"(\{{[\w-]+\}}{_FILE}*)")
# A path may follow a compiler flag such as -I. It continues past a space if a slash follows within three words.
_PATH = re.compile(
    rf"(?:(?<![\w./}}\])~$-])(?:~\w*)?|(?<=-[IL]))/[\w.+@~-]{_FILE}*"
    rf"(?:(?<!\.so)(?<!\.\d)(?<!\.\d\d)(?: [\w&+.]+(?:-\w+)*){{1,3}}/{_FILE}*)*"
)
# A path counts as a system path only if all its folders have these names. /opt/conda/envs/NAME is private.
_SYSTEM_FOLDERS = (
    *("aarch64-linux", "aarch64-linux-gnu", "bin", "compat", "conda", "CUPTI", "driver", "extras", "hpcx", "include"),
    *("lib", "lib32", "lib64", "libdevice", "libexec", "lib.real", "local", "nvidia", "nvvm", "ompi", "sbin"),
    *("sbsa-linux", "self", "share", "shm", "stubs", "targets", "tegra", "ucx", "wsl", "x86_64-linux"),
    *("x86_64-linux-gnu", "cccl", "crt", "nv", "thrust"),
)
_SYSTEM_FOLDER = re.compile(
    rf"/(usr|lib(32|64)?|s?bin|opt|etc|dev|proc|sys)(/({'|'.join(_SYSTEM_FOLDERS)}|cuda(-[\d.]+)?))*/?"
)
# These file names are kept, because the rules recognise libraries and tools by them.
_PUBLIC_FILE = re.compile(
    r"\.so\b|\.dll$|\.bc$|^(ptxas(\.exe)?|python[\d.]*|nvidia\*?|nvidiactl|nvidia-uvm|(pixi|pyproject)\.toml)$"
    r"|^((nvcc|cl|ninja)(\.exe)?|(g?cc|[cg]\+\+|clang(\+\+)?)(-\d+)?|Python\.h)$"
    rf"|^({'|'.join(re.escape(file_name(name)) for name in (*HEADERS, *LIBRARIES))})$"
)
_WINDOWS_OWN = re.compile(r"/(?i:windows)(/|$)|/Program.Files/NVIDIA")
# Only these folders under Python's prefix are public. conda also keeps named environments there.
_BESIDE_PYTHON = re.compile(r"\{python\}(?=/(?!(?i:lib(64|rary)?|bin|include|scripts|dlls|python[\w.]*)\b(?![-_])))")
_SERIAL = re.compile(r"\b(GPU|MIG)-(?:GPU-)?[0-9a-f]{2,}[0-9a-f-]*\b")
_DEVICE = re.compile(r" *(-?\d{1,3}|(GPU|MIG)-[0-9a-f]{2}[0-9a-f-]*)")
_PLACEHOLDER = re.compile(r"(\{(?:address|host|user|python|scratch|site-packages(?:-\d+)?|(?:folder|gpu)-\d+)\})")
_CASE = re.IGNORECASE if os.name == "nt" else 0


def _with_slashes(text: str) -> str:
    """On Windows, replace backslashes with forward slashes, including the doubled ones in a repr."""
    return re.sub(r"\\+", "/", text) if os.name == "nt" else text


def scrubber(facts: Inventory | None, unpacked: str) -> Callable[[Any], Any]:
    """Return a function that replaces the paths, names, addresses and settings in a JSON value with placeholders.

    Equal paths get equal placeholders, and different paths get different ones.
    """
    places = _places(facts, unpacked)
    known = re.compile(f"({'|'.join(map(re.escape, sorted(places, key=len, reverse=True)))})(?![\\w.-])", _CASE)
    places.update({path.lower(): name for path, name in places.items() if _CASE})

    def placed(text: str) -> str:
        return known.sub(lambda found: places[found[1].lower() if _CASE else found[1]], _with_slashes(text))

    # Folders named in environment variables are matched whole, even if they contain spaces or punctuation.
    settings = set(map(placed, os.environ.values()))
    unusual_folders = {
        folder
        for value in settings
        for folder in re.split(f"[:{os.pathsep}]", value)
        if re.match(rf"/{_FILE}+(?!{_FILE}).", folder)
    }
    names = {name: placeholder for name, placeholder in _names().items() if len(name) > 1}
    named = re.compile(
        rf"(?<![A-Za-z\d])({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})(?![A-Za-z\d])"
    )
    kept = relevant(facts) if facts else None
    wheels = kept["wheels"] if kept else {}
    vocabulary = {word for wheel in wheels for word in wheel.split("-")}
    values = UserValues(_from_wheels(kept) if kept else ())
    modules = {*NAMES, *vocabulary, *(wheel.replace("-", "_") for wheel in wheels)}
    numbers: dict[str, int] = {}

    def numbered(kind: str, text: str) -> str:
        return f"{{{kind}-{numbers.setdefault(text, len(numbers) + 1)}}}"

    def hide_path(found: re.Match[str]) -> str:
        folder, _, file = found[0].rpartition("/")
        if _is_system_path(found[0], on_windows=os.name == "nt"):
            return found[0]
        if _PUBLIC_FILE.search(file):
            return f"{numbered('folder', folder)}/{file}"
        return numbered("folder", found[0].rstrip("/"))

    def hide_name(found: re.Match[str]) -> str:
        return found[0] if found[0] in vocabulary else names[found[0]]

    @lru_cache(maxsize=None)  # the whole document is written again after each check
    def clean(text: str) -> str:
        text = _SERIAL.sub(lambda found: numbered("gpu", found[0]), without_certain_addresses(text))
        # The rest of a private path is private too, and may follow a folder whose name has a space.
        text = _BESIDE_PYTHON.sub("/prefix", placed(text))
        for folder in sorted(unusual_folders, key=len, reverse=True):
            text = text.replace(folder, re.sub(rf"(?!{_FILE}).", "_", folder))
        parts = _PLACED.split(without_hosts(_PATH.sub(hide_path, text), values.is_public, modules))
        text = "".join(part if at % 2 or not names else named.sub(hide_name, part) for at, part in enumerate(parts))
        return "".join(part if at % 2 else values.hidden(part) for at, part in enumerate(_PLACEHOLDER.split(text)))

    def scrub(value: Any, key: str = "") -> Any:
        # The suite's own words, match specs that have no channel, and what `relevant` has left of the build settings.
        if key in ("behaviours", "requested", "variables", "named_architectures"):
            return value
        if isinstance(value, dict):
            return {key: scrub(inner, key) for key, inner in value.items()}
        if isinstance(value, list):
            return [scrub(inner, key) for inner in value]
        if key == "visible_devices" and value:
            return ",".join(clean(entry) if _DEVICE.fullmatch(entry) else HIDDEN for entry in value.split(","))
        return clean(value) if isinstance(value, str) and key not in _IDENTIFIERS else value

    return scrub


def private_texts(value: Any) -> list[str]:
    """List the paths, addresses and GPU serial numbers in a JSON value that `scrubber` would have removed."""
    if isinstance(value, dict):
        inner_values = (inner for key, inner in value.items() if key not in _VERSIONED)
        return [text for inner in inner_values for text in private_texts(inner)]
    if isinstance(value, list):
        return [text for inner in value for text in private_texts(inner)]
    text = value if isinstance(value, str) else ""
    paths = [path for path in _PATH.findall(text) if not _is_system_path(path, on_windows=True)]
    return [*certain_addresses(text), *(match[0] for match in _SERIAL.finditer(text)), *paths]


def _is_system_path(path: str, *, on_windows: bool) -> bool:
    """Return whether a path is a standard system location, which reveals nothing about the user."""
    folder, _, file = path.rstrip(".").rpartition("/")
    if _SYSTEM_FOLDER.fullmatch(path.rstrip(".")) or (_SYSTEM_FOLDER.fullmatch(folder) and _PUBLIC_FILE.search(file)):
        return True
    return on_windows and bool(_WINDOWS_OWN.match(path))


def _from_wheels(facts: Inventory) -> Iterator[str]:
    """Yield the wheels' names, versions, requirements and library paths, which are public and need no hiding."""
    for wheel in facts["wheels"].values():
        yield from (wheel["name"], wheel["version"], *wheel["requires"])
    for package in facts["conda"]["packages"].values() if "conda" in facts else ():
        yield from (package["name"], package["version"], package["build"])
    for site in facts["python"]["site_packages"]:
        yield from (file["path"][len(site) :] for file in facts["libraries"] if file["path"].startswith(site))


def _places(facts: Inventory | None, unpacked: str) -> dict[str, str]:
    """Map folders such as site-packages to placeholders. The home folder becomes `/home`, which is hidden later."""
    places = {os.path.expanduser("~"): "/home", os.getcwd(): "/cwd"}  # noqa: PTH109, PTH111
    if facts:
        python = facts["python"]
        places.update({prefix: "{python}" for prefix in python["prefixes"] if prefix not in ("/usr", "/usr/local")})
        sites = enumerate(python["site_packages"])
        places.update({site: f"{{site-packages-{at + 1}}}" if at else "{site-packages}" for at, site in sites})
    places[unpacked] = "{scratch}"
    spellings = {slashed(spell(path)): name for path, name in places.items() for spell in (os.path.realpath, str)}
    return {path: name for path, name in spellings.items() if path != "/"}


def _names() -> dict[str, str]:
    host = socket.gethostname()
    names = {name: "{host}" for spelt in (host, host.lower()) for name in (spelt, spelt.partition(".")[0])}
    names.update({os.environ.get(variable, ""): "{user}" for variable in ("USER", "LOGNAME", "SUDO_USER", "USERNAME")})
    with contextlib.suppress(KeyError, OSError):  # a container's numeric user has no name
        names[getpass.getuser()] = "{user}"
    return names
