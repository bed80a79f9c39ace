"""Reads a matrix row's `conda` key, and finds the frameworks that its match specs ask for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpumatrix.errors import InputError
from gpumatrix.frameworks import FRAMEWORKS, WITH_BUILDS
from gpumatrix.frameworks.from_conda import conda_name, framework_of
from gpumatrix.model.row import Row
from gpumatrix.model.versions import may_be_same, minor_release
from gpumatrix.sources.conda.specs import Spec, parse_spec
from gpumatrix.subjects.matrix.tree import Text

_EXAMPLES = (
    'Write a match spec as for conda, in quotes if it has a comma: "numpy >=1.26,<2" or "pytorch 2.5.1.* cuda*".'
)


@dataclass(frozen=True)
class CondaFrameworks:
    """The frameworks that a row takes from conda."""

    names: tuple[str, ...]
    versions: dict[str, str]  # of those whose spec names a version
    is_cpu_torch: bool
    python: str | None  # from the row's key, or else from a spec


def read_spec(key: str, node: Text) -> str:
    """Return one match spec of a row's `conda` key, or raise InputError."""
    text = " ".join(node.text.split())
    if "://" in text or re.search(r"(^|/)t/|^[/~.]", text):
        # The spec is not repeated, because an address may hold a token.
        raise node.error(
            f"a package in {key} is given with an address or a path, which a row's lock file cannot hold",
            "Write NAME or CHANNEL::NAME, and set the channel's address in your .condarc.",
        )
    try:
        spec = parse_spec(text)
    except InputError:
        spec = None
    # rattler also accepts an option such as -c, a virtual package, a comment, and several packages on one line.
    is_package = spec and re.match(r"_?[a-z0-9]", spec.name) and "#" not in text
    if not spec or not is_package or " " in (spec.build or "") or re.match(r"==[a-z]", spec.version or ""):
        raise node.error(f"{text!r} in {key} is not a conda match spec", _EXAMPLES)
    if spec.name in FRAMEWORKS and not framework_of(spec.name):
        raise node.error(f"conda has no package named {spec.name}", f"Write {conda_name(spec.name)} instead.")
    return text


def conda_frameworks(specs: Sequence[str], keys: Mapping[str, str], python: str | None, where: str) -> CondaFrameworks:
    """Find the frameworks among a row's match specs. `keys` has the versions that the row's own keys give them.

    Raise InputError if a spec contradicts one of those keys, or the row's Python.
    """
    names, versions, is_cpu_torch = set(), {}, False
    for text, spec in zip(specs, map(parse_spec, specs), strict=True):
        version = _release(spec)
        if spec.name == "python" and version and "." in version:
            python = python or minor_release(version)
            if not may_be_same(version, python):
                raise InputError(
                    f"conda asks for {text!r}, but the row's Python is {python}",
                    "Choose the version with the row's `python` key.",
                    where=where,
                )
        # A package such as torchvision or jaxlib brings conda's build of its framework.
        names |= {name for name in keys if spec.name in FRAMEWORKS[name].dependants}
        if not (name := framework_of(spec.name)):
            continue
        names.add(name)
        is_cpu_torch |= name == WITH_BUILDS and (spec.name.endswith("-cpu") or "cpu" in (spec.build or ""))
        if version and name in keys and not may_be_same(version, keys[name]):
            raise InputError(
                f"conda asks for {text!r}, but the row also says `{name}: {keys[name]}`",
                f"Give the version in one place. `{name}: none` cancels a default.",
                where=where,
            )
        if version:
            versions[name] = max(version, keys.get(name, ""), key=len)
    return CondaFrameworks(tuple(name for name in FRAMEWORKS if name in names), versions, is_cpu_torch, python)


def following_specs(row: Row) -> Row:
    """Return a row whose specs were edited, with the frameworks and versions that those specs now ask for."""
    if not (row.conda or row.conda_frameworks):
        return row
    pinned = versions_in(row.conda)
    keys = {name: version for name, version in row.frameworks.items() if name not in pinned}
    found = conda_frameworks(row.conda, keys, None, "")
    versions = keys | pinned
    frameworks = {name: versions[name] for name in FRAMEWORKS if name in versions}
    build = row.torch_build
    if WITH_BUILDS in found.names:
        build = "cpu" if found.is_cpu_torch else None
    return replace(row, frameworks=frameworks, conda_frameworks=found.names, torch_build=build)


def versions_in(specs: Sequence[str]) -> dict[str, str]:
    """Return the version of each framework that these match specs pin."""
    pinned = ((framework_of(spec.name), _release(spec)) for spec in map(parse_spec, specs))
    return {name: version for name, version in pinned if name and version}


def names_a_framework(specs: Sequence[str]) -> bool:
    return any(framework_of(parse_spec(text).name) for text in specs)


def _release(spec: Spec) -> str | None:
    """Return the release or prefix that a spec names, or None if it allows a range or names a preview."""
    return spec.pinned_version if re.fullmatch(r"\d+(\.\d+)*", spec.pinned_version or "") else None
