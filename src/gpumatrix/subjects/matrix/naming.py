"""Gives each row a unique name, and rejects duplicate rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpumatrix.digests import digest_of
from gpumatrix.errors import InputError
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.row import Row

_SHORT_NAMES = {
    "python": "py",
    **{name: framework.short_name for name, framework in FRAMEWORKS.items()},
    "cuda": "cuda",
    "cudnn": "cudnn",
    "nvcc": "nvcc",
    "gcc": "gcc",
}


class Entry(NamedTuple):
    """A matrix row, and whether it was derived from a range, `latest` or --platform instead of being written out."""

    row: Row
    is_derived: bool  # if so, it is not the user's mistake when it duplicates another row


def derived_name(row: Row) -> str:
    """Return the default name of a row, which is made from its versions."""
    if row.as_locked:  # its versions change with the project, and its name must not
        tools = "".join(f"-{axis}{version}" for axis, version in row.tools.items())
        return f"py{row.python}-as-locked{tools}{row.platform.name_suffix}"
    versions = {**dict.fromkeys(row.conda_frameworks, ""), **row.versions}
    parts = [f"{short}{versions[axis]}" for axis, short in _SHORT_NAMES.items() if axis in versions]
    if row.torch_build == "cpu":
        parts.append("cpu")
    if row.conda_frameworks:
        parts.append("conda")
    return "-".join(parts) + row.platform.name_suffix


def named(found: Sequence[Entry]) -> tuple[Row, ...]:
    """Give each matrix row a unique name. A repeated row is an error, unless a version range produced it."""
    by_content: dict[str, Row] = {}
    by_name: dict[str, Row] = {}
    contents = [digest_of(row.resolver_input, row.env, row.base_image) for row, _ in found]
    written_out = {content for content, entry in zip(contents, found, strict=True) if not entry.is_derived}
    for content, (row, is_derived) in zip(contents, found, strict=True):
        if is_derived and not row.name and (content in written_out or content in by_content):
            continue
        if not is_derived and (twin := by_content.get(content)):
            raise InputError(
                f"the row {row.name or derived_name(row)} repeats the one at {twin.where()}",
                "Remove one of the two rows, or exclude it from its grid.",
                where=row.where(),
            )
        name = row.name or derived_name(row)
        if not row.name and name.lower() in by_name:
            name = f"{name}-{content[:6]}"
        # Names that differ only in case would share a folder on some file systems.
        if twin := by_name.get(name.lower()):
            raise InputError(
                f"the name {name!r} is taken by the row at {twin.where()}",
                "Rename one of the two rows.",
                where=row.where("name"),
            )
        by_name[name.lower()] = replace(row, name=name)
        if not (is_derived and row.name):
            by_content[content] = row
    return tuple(by_name.values())
