"""Looks things up in tags.toml, which holds what vendors state about their images."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from gpumatrix.conformance.common.names import numbers
from gpumatrix.model.versions import has_prefix, minor_release
from gpumatrix.system.documents import parse_toml


@cache
def table() -> dict[str, Any]:
    return parse_toml(Path(__file__).with_name("tags.toml").read_text(encoding="utf-8"))


def reached(entries: dict[str, Any], version: str) -> list[dict[str, Any]]:
    """List the entries of a table whose keys are not later than a version, oldest first."""
    return [entry for first, entry in entries.items() if numbers(first) <= numbers(version)]


def distribution_python(text: str) -> str | None:
    """Return the version of python3 in the Linux distribution that a tag names, such as ubuntu22.04 or bookworm."""
    versions: dict[str, str] = table()["distributions"]
    return next((version for name, version in versions.items() if _names(text, name)), None)


def distribution_gcc(text: str) -> str:
    """Return the version of gcc in the Linux distribution that a tag names, or an empty string."""
    versions: dict[str, list[str]] = table()["distribution_gcc"]
    return next((version for version, names in versions.items() if any(_names(text, name) for name in names)), "")


def _names(text: str, distribution: str) -> bool:
    return bool(re.search(rf"{re.escape(distribution)}(?!\d)", text))


def cuda_release(version: str) -> str | None:
    """Return the newest listed release of nvidia/cuda that a version in a tag, such as 11.2, stands for."""
    return next((release for release in reversed(table()["cuda"]) if has_prefix(release, version)), None)


def forward_branches(cuda: str) -> list[int]:
    """List the older driver branches on which the forward-compatibility driver of a CUDA release runs."""
    return list(_nearest(cuda).get("branches", ()))


def _nearest(cuda: str) -> dict[str, Any]:
    entries = table()["cuda"]
    entry: dict[str, Any] = entries.get(cuda_release(cuda) or cuda_release(minor_release(cuda))) or {}
    if entry or not (earlier := reached(entries, cuda)):
        return entry
    # A later release runs at least on the long-term branches that NVIDIA still supported when it came out.
    return {"brands": earlier[-1].get("brands"), "branches": [535, 580]}


def cuda_requirement(cuda: str) -> str:
    """Return the value of NVIDIA_REQUIRE_CUDA in the nvidia/cuda images of a release."""
    entry = _nearest(cuda)
    alternatives = [f"cuda>={minor_release(cuda)}", *([f"driver>={entry['driver']}"] if "driver" in entry else [])]
    for branch in entry.get("branches", ()):
        brands = table()["brands"][entry["brands"]]
        alternatives += [f"brand={brand},driver>={branch},driver<{branch + 1}" for brand in brands]
    return " ".join(alternatives)
