"""Reads one commit of a git repository as if it were a source distribution.

No file is checked out and no submodule is fetched, so none of the repository's hooks, filters or code can run.
"""

import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from gpumatrix.digests import digest_of
from gpumatrix.sources.pypi.sdists import READING, Sdist, describe_source, is_needed
from gpumatrix.system import limits
from gpumatrix.system.cache import WHEEL_FACTS
from gpumatrix.system.secrets import expand_variables
from gpumatrix.system.uv import is_offline
from gpumatrix.system.value_cache import ValueCache

_PROTOCOLS = "https:http:ssh:git:file"  # git's `ext` would run a command


@cache
def read_repository(requirement: str) -> Sdist:
    """Fetch and inspect the project at an address such as `git+https://host/lab/ops.git@v1#subdirectory=cuda`."""
    try:
        parts = urlsplit(expand_variables(requirement).removeprefix("git+"))
    except ValueError:
        return Sdist(kind="unknown", reason="its address is malformed")
    path, _, revision = parts.path.partition("@")
    address, folder = (
        f"{parts.scheme}://{parts.netloc}{path}",
        "".join(parse_qs(parts.fragment).get("subdirectory", ())),
    )
    is_commit, is_local = re.fullmatch("[0-9a-f]{40}", revision), parts.scheme == "file"
    stored = ValueCache(f"{WHEEL_FACTS}/sdists", Sdist, expires_daily=not is_commit)
    key = digest_of(READING, address, revision, folder)
    if not is_local and (sdist := stored.get(key)):
        return sdist
    if is_offline() and not is_local:
        return Sdist(kind="unknown", reason="it was not fetched, because uv is set to work offline")
    try:
        with tempfile.TemporaryDirectory(prefix="gpumatrix-") as clone:
            sdist = describe_source("", *_contents(Path(clone), address, revision or "HEAD", folder.strip("/")))
    except FileNotFoundError:
        return Sdist(kind="unknown", reason="it was not fetched, because git is not installed")
    except subprocess.TimeoutExpired:
        return Sdist(kind="unknown", reason=f"git did not fetch it within {limits.REPOSITORY_SECONDS} seconds")
    except (subprocess.CalledProcessError, ValueError):
        return Sdist(kind="unknown", reason="git could not fetch it")
    if not is_local:
        stored.put(key, sdist)
    return sdist


def _contents(clone: Path, address: str, revision: str, folder: str) -> tuple[list[str], dict[str, str]]:
    """Return the names of the files under a folder of one commit, and the text of those that may be needed."""
    _git(clone, "init", "--bare", "--template=")
    if re.fullmatch("[0-9a-f]{7,39}", revision):  # a server cannot be asked for a shortened hash
        _git(
            clone,
            "fetch",
            "--no-recurse-submodules",
            "--",
            address,
            "+refs/heads/*:refs/heads/*",
            "+refs/tags/*:refs/tags/*",
        )
    else:
        _git(clone, "fetch", "--depth=1", "--no-tags", "--no-recurse-submodules", "--", address, revision)
        revision = "FETCH_HEAD"
    listing = _git(clone, "ls-tree", "-r", "-l", "-z", f"{revision}:{folder}").decode(errors="replace")
    files = re.findall(r"100\d+ blob (\w+) +(\d+)\t([^\0]+)\0", listing)[: limits.SDIST_FILES]
    wanted, total = [], 0
    for name, size, path in files:
        if is_needed(path) and int(size) <= limits.SETUP_SCRIPT_BYTES and total < limits.SDIST_BYTES:
            wanted.append((name, int(size), path))
            total += int(size)
    data = _git(clone, "cat-file", "--batch=", given="".join(f"{name}\n" for name, _, _ in wanted).encode())
    texts, start = {}, 1  # git writes a line break before and after each file
    for _, length, path in wanted:
        texts[path] = data[start : start + length].decode(errors="replace")
        start += length + 2
    return [path for _, _, path in files], texts


def _git(clone: Path, *arguments: str, given: bytes = b"") -> bytes:
    # A hook of the user's own repository, such as pre-commit's, sets variables that point git at that repository.
    own = {name: value for name, value in os.environ.items() if not re.match("GIT_(INDEX|WORK|OBJECT|COMMON)", name)}
    env = {"GIT_ALLOW_PROTOCOL": _PROTOCOLS, **own, "GIT_DIR": str(clone), "GIT_TERMINAL_PROMPT": "0"}
    return subprocess.run(
        ["git", *arguments],
        input=given,
        env=env,
        capture_output=True,
        check=True,
        timeout=limits.REPOSITORY_SECONDS,
        start_new_session=True,  # with no terminal, ssh cannot stop to ask for a password
    ).stdout
