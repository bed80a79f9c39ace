"""Leave the packages that no diagnosis needs out of gpumatrix.pyz's result, because their names may be confidential."""

from __future__ import annotations

import re
from typing import Iterator, cast

from ..common.facts import CondaEnvironment, CondaRecord, Installation, InstalledDistribution, Inventory, PackageFacts
from ..common.names import requirement_name, spec_name, wheel_family
from ..common.toolchain_facts import Compilation
from ..fact_checks.conditions import all_failures
from ..frameworks import LATE_IMPORTS, is_part
from .user_values import HIDDEN

_PUBLIC_CHANNELS = {
    *("anaconda", "bioconda", "conda-forge", "defaults", "main", "pkgs/main", "pytorch", "pytorch-nightly", "rapidsai"),
}
_NVIDIAS_CHANNEL = re.compile(r"nvidia(/label/cuda-[\d.]+)?")
# These conda packages have no files that a framework loads, but they decide which builds the solver chooses.
_BUILD_SELECTORS = re.compile(
    r"python|cpuonly|cuda(-version|-toolkit|toolkit)?|(pytorch|tensorflow)-(cpu|cuda|gpu|mutex)"
)
# A small number, a truth value, or a list of GPU architectures.
_PLAIN_VALUE = re.compile(
    r"(?i)\d{1,4}|on|off|y|yes|no|true|false|(?:(?:sm_)?\d\d?\.?\d[af]?(?:\+PTX)?(?:[;, ]+|$)"
    r"|(?:Kepler|Maxwell|Pascal|Volta|Turing|Ampere|Ada|Hopper|Blackwell|native|all)(?:[;, ]+|$))+"
)


def relevant(facts: Inventory) -> Inventory:
    """Return a copy of `facts` that lists only the wheels a diagnosis may need. Other names may be confidential."""
    facts = _without_names_of_plain_packages(facts)
    waiting = [
        *("numpy", "pip", *LATE_IMPORTS, *filter(wheel_family, facts["wheels"])),
        *filter(is_part, facts["wheels"]),
        *facts.get("packages", ()),
        *(wheel for package in facts.get("packages", {}).values() for wheel in package["trace"]),
        *(package["lacking_wheel"] for package in facts.get("packages", {}).values()),
        *(found["wheel"] for found in facts["frameworks"].values()),
        *(failure["wheel"] for failure in all_failures(facts)),
        *(wheel for collision in facts["collisions"] for wheel in collision["wheels"]),
        *(damage["wheel"] for damage in facts.get("damage", ())),
        *(file["wheel"] for file in facts["libraries"]),
        *_owners_of_runtimes(facts),
        *(name for name, compilation in facts.get("compiles", {}).items() if _may_fail(compilation, facts)),
        *(program.get("owner") for program in facts.get("toolchain", {}).get("toolkits", ())),
        *(overwrite["wheel"] for overwrite in (facts["conda"]["overwritten"] if "conda" in facts else ())),
    ]
    wheels: dict[str, InstalledDistribution] = {}
    while waiting:
        name = waiting.pop()
        if name in facts["wheels"] and name not in wheels:
            wheel = facts["wheels"][name]
            # Most extras are for a package's own developers, and a requirement by address may hold a token.
            requires = [
                text
                for text in wheel["requires"]
                if "@" not in text and ("extra" not in text or re.search("nvidia|cuda", text))
            ]
            wheels[name] = {**wheel, "requires": requires}
            wheels[name].pop("fingerprint", None)
            if "installation" in wheel:
                wheels[name]["installation"] = _without_address(wheel["installation"])
            waiting += map(requirement_name, requires)
    facts["wheels"] = dict(sorted(wheels.items()))
    if "toolchain" in facts:
        facts["compiles"] = {name: found for name, found in facts.get("compiles", {}).items() if name in wheels}
        variables = facts["toolchain"].get("variables", {})
        facts["toolchain"] = {**facts["toolchain"], "variables": dict(map(_public_setting, variables.items()))}
    if "conda" in facts:
        owners = [package for wheel in wheels.values() for package in wheel.get("conda", ())]
        facts["conda"] = _relevant_in_conda(facts["conda"], owners)
    return facts


def _may_fail(compilation: Compilation, facts: Inventory) -> bool:
    """Return whether a package compiles for certain, so that a diagnosis may have to name it."""
    switch = compilation.get("switch", "").partition("=")[0]
    return compilation["need"] != "optional" or switch in facts.get("toolchain", {}).get("variables", {})


def _without_address(installation: Installation) -> Installation:
    kept = installation.copy()
    kept.pop("commit", None)
    kept.pop("subdirectory", None)
    if "url" in kept:
        kept["url"] = HIDDEN
    return kept


def _public_setting(setting: tuple[str, str]) -> tuple[str, str]:
    """Reduce a build's variable to what a diagnosis needs. Its paths and flags may hold anything."""
    name, value = setting
    if _PLAIN_VALUE.fullmatch(value):
        return setting
    return name, " ".join([HIDDEN, *re.findall(r"--?allow-unsupported-compiler\b", value)])


def _without_names_of_plain_packages(facts: Inventory) -> Inventory:
    """Rename packages to `package-1` and so on, for privacy, if they load and have no framework or GPU binary."""
    packages: dict[str, PackageFacts] = {}
    for number, (name, package) in enumerate(facts.get("packages", {}).items(), 1):
        if package["binaries"] or package["failure"] or package["damaged"]:
            packages[name] = package
        else:
            packages[f"package-{number}"] = {**package, "modules": ["..."]}
    return cast(Inventory, {**facts, "packages": packages})


def _owners_of_runtimes(facts: Inventory) -> Iterator[str | None]:
    """Yield the packages that own a C++ or OpenMP runtime in use, or that a clash between runtimes involves."""
    for framework in facts["frameworks"].values():
        yield from (file["wheel"] for file in framework.get("runtimes", ()))
    for clash in facts.get("runtime_clashes", ()):
        yield from (clash["gap"]["wheel"], clash["gap"]["provider_wheel"], clash["newer"]["wheel"])


def _relevant_in_conda(conda: CondaEnvironment, owners: list[str]) -> CondaEnvironment:
    """Return a copy of `conda` that has only the packages in `owners`, those that select a build, and their needs."""
    waiting = [*owners, *filter(_BUILD_SELECTORS.fullmatch, conda["packages"])]
    waiting += (overwrite["conda"] for overwrite in conda["overwritten"])
    packages: dict[str, CondaRecord] = {}
    while waiting:
        name = waiting.pop()
        if name in conda["packages"] and name not in packages:
            record = conda["packages"][name]
            is_public = record["channel"] in _PUBLIC_CHANNELS or _NVIDIAS_CHANNEL.fullmatch(record["channel"])
            packages[name] = {**record, "channel": record["channel"] if is_public else HIDDEN}
            waiting += map(spec_name, record["depends"])
    kept = conda.copy()
    kept["packages"] = dict(sorted(packages.items()))
    kept["requested"] = {name: spec for name, spec in conda["requested"].items() if name in packages}
    if kept.get("environment", "default") != "default":
        kept["environment"] = HIDDEN
    return kept
