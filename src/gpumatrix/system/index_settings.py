"""Finds the package indexes, credentials and certificate authorities that the user has configured for uv or pip."""

import os
import re
import ssl
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from gpumatrix.system.user_settings import pip_settings, uv_files

_INDEX_VARIABLES = (
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_PROXY_INDEX",
    "GPUMATRIX_TORCH_INDEX",
)
_HOST = r"(?:localhost|(?:[\w-]+\.)+[A-Za-z]{2,}|\d+(?:\.\d+){3}|\[[\da-fA-F:]+\])"
CHANNEL_TOKEN = re.compile(r"(https?://[^\s'\"]*?)/t/([^/\s'\"]+)")

# The names and URLs of the indexes in a project's files, as an ordered set.
_OF_PROJECTS: dict[tuple[str, str], None] = {}


class UserAddress(NamedTuple):
    name: str
    address: str
    origin: str  # the variable or the setting that holds it
    is_flat: bool = False  # it is one list of files, as with --find-links


class _Channel(NamedTuple):
    origin: str | None  # the setting that holds its URL, or None if it is public or is written in a project's files
    ca_bundle: str | None


# The conda channels that have been looked up so far, by URL.
_CHANNELS: dict[str, _Channel] = {}


def add_channel(address: str, origin: str | None, bundle: str | None) -> None:
    """Register a conda channel's URL, so that output hides its secrets and downloads from it trust `bundle`."""
    _CHANNELS[address] = _Channel(origin, bundle)


def registered_channels() -> tuple[tuple[str, str | None], ...]:
    """Return the URL of every conda channel that has been looked up so far, with the setting that holds it."""
    return tuple((address, channel.origin) for address, channel in list(_CHANNELS.items()))


def add_index(name: str, address: str) -> None:
    """Register a package index named in a project's files, so that gpumatrix uses its login and hides it in output."""
    _OF_PROJECTS[name, address] = None


def default_index(in_matrix: str | None) -> str | None:
    """Return the package index URL to pass to uv, or None to let uv decide. `in_matrix` is the matrix file's index."""
    if address := os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL") or in_matrix:
        return address
    if any(index.get("default") for index in _uv_indexes()):
        return None
    return _pip_setting("index-url")


def users_default_index() -> UserAddress | None:
    """Return the package index that the user has set instead of PyPI, in a variable or in uv's or pip's settings."""
    origins = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
    named = [index for name in origins for index in _addresses_in(os.environ.get(name, ""), name)]
    if named:
        return named[0]
    named = [UserAddress(index.get("name", ""), index["url"], "") for index in _uv_indexes() if index.get("default")]
    named += [UserAddress("", address, "") for address in [_pip_setting("index-url")] if address]
    return named[0] if named else None


def index_variables() -> list[str | None]:
    return [os.environ.get(name) for name in _INDEX_VARIABLES]


def torch_index(in_matrix: str | None, build: str) -> str | None:
    """Return the URL of the user's mirror for a PyTorch build such as cu128, or None to use PyTorch's own index."""
    address = os.environ.get("GPUMATRIX_TORCH_INDEX") or in_matrix
    if not address:
        return None
    return address.replace("{build}", build) if "{build}" in address else f"{address.rstrip('/')}/{build}"


def ca_bundle() -> str | None:
    named = os.environ.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE") or _pip_setting("cert")
    return named or ssl.get_default_verify_paths().cafile


def ca_bundle_for(address: str) -> str | None:
    """Return the certificate authorities to trust for a URL. For a conda channel, conda's settings come first."""
    bundles = (channel.ca_bundle for url, channel in list(_CHANNELS.items()) if address.startswith(f"{url}/"))
    return next(bundles, None) or ca_bundle()


def credentials_for(address: str) -> tuple[str, str] | None:
    """Return the user name and password of the configured package index that has this URL's scheme, host and port.

    ~/.netrc is not read here, because the HTTP client does that.
    """
    origin = _origin(address)
    return next((login for index, login in logins() if _origin(index) == origin), None)


def login_in(address: str) -> str:
    """Return the `user:password` part of a URL as it was typed, or "" if there is none.

    The login may contain an unescaped / or @, and the path may contain an @ too.
    """
    rest = address.partition("://")[2]
    login, _, host = re.split("[/?#]", rest)[0].rpartition("@")
    if re.fullmatch(_HOST, host) or (login and re.fullmatch(rf"{_HOST}:\d+", host)):
        return login
    if later := re.match(rf"(.*)@{_HOST}(:\d+)?(/|$)", rest):
        return later[1]
    return login if re.fullmatch(r"[\w.-]+(:\d+)?", host) else rest.rpartition("@")[0]


def without_login(address: str) -> str:
    return address.replace(f"{login_in(address)}@", "", bool(login_in(address)))


def without_token(text: str) -> str:
    """Remove the token from each conda channel URL in a text, where it has the form `/t/TOKEN/`."""
    return CHANNEL_TOKEN.sub(r"\1", text)


def _origin(address: str) -> tuple[str, str]:
    scheme, _, rest = address.partition("://")
    return scheme.lower(), re.split("[/?#]", rest.removeprefix(f"{login_in(address)}@"))[0].lower()


def named_indexes() -> list[tuple[str, str]]:
    """Return the name and URL of every package index in the user's settings or in a project's files."""
    return [*((index.name, index.address) for index in user_addresses()), *_OF_PROJECTS]


def registered_indexes() -> tuple[tuple[str, str], ...]:
    """Return the name and URL of every package index that has been found in a project's files so far."""
    return tuple(_OF_PROJECTS)


def project_addresses() -> list[str]:
    return [address for _, address in _OF_PROJECTS]


def user_addresses() -> Iterator[UserAddress]:
    """Yield the package indexes that the user has set in environment variables or in pip's or uv's settings."""
    for index in _uv_indexes():
        is_flat = index.get("format") == "flat"
        yield UserAddress(index.get("name", ""), index.get("url", ""), "an index in uv's settings", is_flat)
    pip = [item for item in pip_settings().items() if item[0] in ("index-url", "extra-index-url", "find-links")]
    for key, (value, origin) in (*pip, *((name, (os.environ.get(name, ""), name)) for name in _INDEX_VARIABLES)):
        is_flat = key in ("find-links", "PIP_FIND_LINKS", "UV_FIND_LINKS")
        yield from (found._replace(is_flat=is_flat) for found in _addresses_in(value, origin))


def _addresses_in(value: str, origin: str) -> Iterator[UserAddress]:
    # Spaces separate the URLs in a list, but a password may contain a space too.
    for entry in filter(None, re.split(r"\s+(?=\S*://)|,(?=\w+://)", value.strip())):
        match = re.fullmatch(r"([\w.-]+)=(.*)", entry)
        yield UserAddress(match[1], match[2], origin) if match else UserAddress("", entry, origin)


def logins() -> Iterator[tuple[str, tuple[str, str]]]:
    for name, address in named_indexes():
        prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
        user, _, password = login_in(address).partition(":")
        for_poetry = prefix.replace("UV_INDEX", "POETRY_HTTP_BASIC")
        user = os.environ.get(f"{prefix}_USERNAME") or os.environ.get(f"{for_poetry}_USERNAME") or unquote(user)
        password = os.environ.get(f"{prefix}_PASSWORD") or os.environ.get(f"{for_poetry}_PASSWORD") or unquote(password)
        if user or password:
            yield address, (user, password)


def _uv_indexes() -> Iterator[dict[str, Any]]:
    for _, settings in uv_files():
        for section in (settings, settings.get("pip", {})):
            yield from section.get("index", [])
            if "index-url" in section:
                yield {"url": section["index-url"], "default": True}
            yield from ({"url": address} for address in section.get("extra-index-url", []))
            yield from ({"url": address, "format": "flat"} for address in section.get("find-links", []))
        yield from settings.get("proxy-index", [])


def _pip_setting(name: str) -> str | None:
    setting = pip_settings().get(name)
    return setting.value if setting else None
