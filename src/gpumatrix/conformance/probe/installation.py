"""Read where an installed package came from, if it may have been built on this machine."""

from __future__ import annotations

import contextlib
import json
import re
from pathlib import Path
from typing import Iterable

from ..common.facts import Installation
from ..common.names import is_dll, is_shared_object
from ..common.reading import LONGEST_SOURCE, read_start

_BUNDLED = re.compile(r"[-.][0-9a-f]{8}\.so")


def read_installation(info: Path, paths: Iterable[str]) -> Installation | None:
    """Return how the package with this dist-info folder was installed, or None for an ordinary wheel from an index."""
    direct: object = None
    with contextlib.suppress(ValueError, RecursionError):
        direct = json.loads(read_start(info / "direct_url.json", LONGEST_SOURCE))
    is_editable = _field(direct, "dir_info", "editable") is True  # such a package lists none of its binaries
    binaries = [path for path in paths if is_shared_object(path) or is_dll(path)]
    if not (is_editable or binaries):
        return None
    has_local_tag = bool(re.search(rb"(?m)^Tag: \S+-linux_\w+", read_start(info / "WHEEL", LONGEST_SOURCE)))
    # PyTorch's own wheels had that tag too. Only a tool that prepares a wheel for an index bundles libraries like this.
    has_local_tag = has_local_tag and not any(_BUNDLED.search(path) for path in binaries)
    if not (has_local_tag or direct):
        return None
    installation: Installation = {"has_local_tag": has_local_tag, "is_editable": is_editable}
    installer = read_start(info / "INSTALLER", 100).decode(errors="replace").strip()
    if installer:
        installation["installer"] = installer
    url, subdirectory = _field(direct, "url"), _field(direct, "subdirectory")
    vcs, commit = _field(direct, "vcs_info", "vcs"), _field(direct, "vcs_info", "commit_id")
    if isinstance(url, str):
        # A token may stand in the place of the user's name or in the query. `git@` is the user that ssh needs.
        installation["url"] = re.sub(r"(?<=://)(?!git@)[^/]*@|[?#].*", "", url)
    if isinstance(subdirectory, str):
        installation["subdirectory"] = subdirectory
    if isinstance(vcs, str) and isinstance(commit, str):
        installation["vcs"], installation["commit"] = vcs, commit
    return installation


def _field(document: object, *keys: str) -> object:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document
