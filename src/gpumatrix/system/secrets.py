"""Keeps the user's private URLs and values out of everything that is printed or stored.

A value counts as private if it comes from an environment variable, the user's settings, or a matrix row's `env`. Output
shows the name of that source instead. Logins and query strings are also removed from every other URL.
"""

import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import PurePath
from urllib.parse import quote, unquote

from gpumatrix.digests import digest_of
from gpumatrix.errors import MachineError
from gpumatrix.system.index_settings import (
    CHANNEL_TOKEN,
    login_in,
    logins,
    named_indexes,
    project_addresses,
    registered_channels,
    registered_indexes,
    user_addresses,
    without_login,
    without_token,
)
from gpumatrix.system.user_settings import Setting, pip_settings, settings_version, uv_files
from gpumatrix.system.uv import is_public_host

HIDDEN = "***"
# Some hosts put the key in the path: a long run of letters and digits, with a digit in it.
_PATH_TOKEN = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z\d]{16,}")
# Redacting a shorter secret everywhere would blank out ordinary words, so it is only removed from URLs.
_SHORTEST = 6
_SHORTEST_VARIABLE = 8
_SECRET_NAME = re.compile(r"(?i)(^|_)(token|secret|password|passwd|credential|(api|access|secret|private)_?key)$")
_OTHER_ADDRESSES = re.compile(r"(?i)(?!no_)\w+_proxy|DOCKER_HOST|CONTAINER_HOST|GPUMATRIX_ATLAS|POETRY_\w+_URL")
_ORDINARY_PATH = re.compile(r"(/(\+?simple|whl|nightly|test|\{build\}|cpu|cu\d+))*/?")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|\[::1\]")
# These say how the frameworks find and use a GPU, so a result means little without them.
_GPU_SETTINGS = frozenset(
    """CUBLAS_WORKSPACE_CONFIG CUDA_DEVICE_ORDER CUDA_HOME CUDA_MODULE_LOADING CUDA_PATH CUDA_ROOT CUDA_VISIBLE_DEVICES
    CUDNN_PATH GLIBC_TUNABLES JAX_PLATFORMS KERAS_BACKEND LD_LIBRARY_PATH LD_PRELOAD MKL_THREADING_LAYER NCCL_DEBUG
    NVIDIA_DRIVER_CAPABILITIES NVIDIA_VISIBLE_DEVICES PATH PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION PYTORCH_ALLOC_CONF
    PYTORCH_CUDA_ALLOC_CONF TF_GPU_ALLOCATOR TF_XLA_FLAGS TORCH_CUDA_ARCH_LIST TRITON_PTXAS_PATH
    XLA_FLAGS XLA_PYTHON_CLIENT_ALLOCATOR""".split()  # noqa: SIM905
)
_PLAIN_VALUE = re.compile(
    r"(?i)|-?\d{1,4}(\.\d+){0,2}(\+c\w{2,4})?|true|false|yes|no|on|off|(\{site-packages\}[\w./-]*[:;]?)+"
)
_CONSTRAINT_VARIABLES = ("UV_CONSTRAINT", "UV_OVERRIDE")

_values: dict[str, str] = {}  # private values seen in this run, with the variables that held them


def expand_variables(text: str) -> str:
    """Expand `${NAME}` as pip does. If the text is a URL, a path or an option, hide the values in all later output."""
    used = {name: os.environ[name] for name in re.findall(r"\$\{([A-Z0-9_]+)\}", text) if os.environ.get(name)}
    expanded = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: used.get(found[1], found[0]), text)
    if re.search(r"[/\\]", expanded) or text.startswith("-"):
        _values.update({value: f"${{{name}}}" for name, value in used.items()})
    return expanded


def keep_private(settings: Iterable[tuple[str, str]]) -> None:
    """Register (name, value) pairs of environment variables, so that later output hides their private values."""
    _values.update({value: f"${{{name}}}" for name, value in set(settings) if setting_to_publish(name, value) != value})


def setting_to_publish(name: str, value: str) -> str:
    """Return an environment variable's value in a form that is safe to publish in a results file.

    Only known GPU settings and simple values such as 1 or true are shown. Any other value becomes a short hash, which
    tells setups apart but does not reveal the value.
    """
    if _SECRET_NAME.search(name):
        return HIDDEN
    is_shown = _PLAIN_VALUE.fullmatch(value) or (name in _GPU_SETTINGS and "://" not in value)
    return value if is_shown or value.startswith(HIDDEN) else f"{HIDDEN}{digest_of(name, value)[:4]}"


def redact(text: str) -> str:
    """Remove every private URL and value from a text."""
    return redactor()(text)


def redactor() -> Callable[[str], str]:
    """Return a function that removes every private URL and value from a text."""
    registered = registered_indexes(), registered_channels()
    return _redactor((tuple(os.environ.items()), settings_version(), tuple(_values.items()), registered))


@lru_cache(maxsize=1)
def _redactor(sources: object) -> Callable[[str], str]:
    """Build the function that redacts secrets. `sources` is only a cache key: it changes when the secrets may have."""
    private = list(_private_addresses())
    indexes = [address for _, address in named_indexes()] + [address for address, _ in registered_channels()]
    typed = list(filter(None, map(login_in, [*indexes, *(address for address, _ in private)])))
    secrets = {login.partition(":")[2] or login for login in typed}
    for _, (user, password) in logins():
        secrets |= {password or user, b64encode(os.fsencode(f"{user}:{password}")).decode()}
    for address in indexes:
        secrets.update(_PATH_TOKEN.findall(without_login(address).split("://")[-1].partition("/")[2]))
        secrets.update(token for _, token in CHANNEL_TOKEN.findall(address))
    labels = dict.fromkeys(secrets, HIDDEN) | _values
    spellings = {spelling: label for value, label in labels.items() for spelling in _spellings(value)}

    def clean(text: str) -> str:
        for login in typed:
            text = text.replace(f"{login}@", f"{HIDDEN}@")
        for address, label in private:
            text = _without_address(text, without_login(address), label)
        for spelling in sorted(spellings, key=len, reverse=True):
            text = _without_value(text, spelling, spellings[spelling])
        text = CHANNEL_TOKEN.sub(rf"\1/t/{HIDDEN}", text)
        return re.sub(r"\?[\w%.-]+=[^\s'\")]*", f"?{HIDDEN}", _without_logins(text))

    return clean


def variable_remover(public: str) -> Callable[[str], str]:
    """Return a function that removes the values of the user's environment variables from a program's output.

    Absolute paths are kept, because diagnoses refer to them. Values that occur in the text `public` are kept too.
    """
    private = {
        value: f"${{{name}}}"
        for name, value in os.environ.items()
        if len(value) >= _SHORTEST_VARIABLE and setting_to_publish(name, value) != value
        if not (os.path.isabs(value) or value.lower() in public.lower())  # noqa: PTH117 - it may be no valid path
    }

    def clean(text: str) -> str:
        for value in sorted(filter(text.__contains__, private), key=len, reverse=True):
            text = re.sub(rf"(?<![\w/.-]){re.escape(value)}(?![\w/-])", private[value], text)
        return text

    return clean


def _private_addresses() -> Iterator[tuple[str, str]]:
    """Yield each private URL or path in the user's settings, with a label to print instead, such as <UV_INDEX>."""
    yield from ((index.address, f"<{index.origin}>") for index in user_addresses() if index.address)
    yield from ((without_token(address), f"<{origin}>") for address, origin in registered_channels() if origin)
    for name, value in os.environ.items():
        if _OTHER_ADDRESSES.fullmatch(name) and value and not value.startswith(("unix:", "npipe:")):
            yield (value if "://" in value or name == "GPUMATRIX_ATLAS" else f"http://{value}"), f"<{name}>"
    if proxy := pip_settings().get("proxy"):
        yield proxy.value, f"<{proxy.origin}>"
    constraints = [Setting(os.environ.get(name, ""), name) for name in _CONSTRAINT_VARIABLES]
    for value, origin in filter(None, [*constraints, pip_settings().get("constraint")]):
        yield from ((file, f"<{origin}>") for file in value.split() if PurePath(file).is_absolute())
    for _, settings in uv_files():
        yield from ((str(settings[key]), f"<uv's {key}>") for key in ("http-proxy", "https-proxy") if key in settings)
    if image := os.environ.get("GPUMATRIX_BASE_IMAGE"):
        yield image, "<GPUMATRIX_BASE_IMAGE>"
        if registry := re.match(r"[^/]*[.:][^/]*/", image):
            yield f"https://{registry[0]}", "<GPUMATRIX_BASE_IMAGE>"
    yield from ((value, label) for value, label in _values.items() if re.match(r"\w+://", value))


def _without_address(text: str, address: str, label: str) -> str:
    """Replace a private URL in `text` with `label`. Also hide other URLs on that host, and the bare host or path."""
    parts = re.fullmatch(r"(?!file:)[\w+]+://(\[.*?\]|[^/:?#]*)(:\d+)?([^?#]*).*", address, re.S)
    if not parts:
        folder = address.removeprefix("file://").rstrip("/")
        return text.replace(f"file://{folder}", label).replace(folder, label) if len(folder) >= _SHORTEST else text
    host, port, path = parts[1], parts[2] or "", parts[3]
    # A URL that is written out in a project's files is not a secret.
    spelled_out = [url for url in map(without_login, project_addresses()) if not any(v in url for v in _values)]
    if any(url.rstrip("/") == address.rstrip("/") for url in spelled_out):
        return text
    if query := address.partition("?")[2].partition("#")[0]:
        text = text.replace(f"?{query}", f"?{HIDDEN}")
    is_shared = any(f"//{host}{port}/" in f"{url}/" for url in spelled_out)
    if host and host.lower() in text.lower() and not (is_shared or is_public_host(host)):
        on_host = rf"[\w+]+://([^\s/]*@)?{re.escape(host + port)}(?![\w.:-]*\w)([^\s`'\")<>]*[^\s`'\")<>.,:;])?"
        text = re.sub(on_host, lambda _: label, text, flags=re.I)
        if not _LOOPBACK.fullmatch(host):
            text = re.sub(rf"(?<![\w./-]){re.escape(host)}(?![\w-])", lambda _: label, text, flags=re.I)
    steps = [path[: found.end()] for found in re.finditer(r"/[^/]+", path)]
    for start in (step for step in reversed(steps) if len(step) > _SHORTEST and not _ORDINARY_PATH.fullmatch(step)):
        for spelling in {start, unquote(start)}:
            text = re.sub(
                rf"(^|[\s`'\"(=]|{re.escape(host + port)}){re.escape(spelling)}(?![\w.-])", rf"\1/{HIDDEN}", text
            )
    return text


def _spellings(value: str) -> set[str]:
    """Return the ways in which a secret may appear in output: as it is, URL-quoted, escaped, or line by line."""
    forms = {value, unquote(value), quote(os.fsencode(value), safe=""), repr(value)[1:-1], *value.splitlines()}
    return {form for form in forms if len(form) >= _SHORTEST}


def _without_value(text: str, value: str, label: str) -> str:
    text = text.replace(value, label)
    if "..." in text:  # pytest shows only the ends of a long value
        for length in range(min(len(value) - 1, 200), _SHORTEST - 1, -1):
            text = text.replace(f"{value[:length]}...", f"{label}...").replace(f"...{value[-length:]}", "...")
    return text


def _without_logins(text: str) -> str:
    return re.sub(r"://(?:(?!://)\S)*", lambda found: _with_hidden_login(found[0]), text)


def _with_hidden_login(address: str) -> str:
    login = login_in(address)
    return address.replace(f"{login}@", f"{HIDDEN}@", 1) if login else address


def check_logins() -> None:
    """Raise MachineError if the login in an index URL contains a character that must be escaped.

    uv would treat part of such a login as the host, and print it in forms that cannot be redacted.
    """
    for _, address in named_indexes():
        if re.search(r"[/?#\\]", login_in(address)):
            raise MachineError(
                f"the login in the index URL {redact(_with_hidden_login(address))} contains one of / ? # \\",
                "Escape these characters as %2F, %3F, %23 and %5C, or put the login in ~/.netrc.",
            )
