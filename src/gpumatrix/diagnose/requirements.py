"""Who needs what, according to the installed wheels' own metadata."""

from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement

from gpumatrix.conformance.probe.facts import Facts
from gpumatrix.conformance.probe.names import normalised, wheel_family


def needs_of(facts: Facts, wheel: str | None, extras: frozenset[str] = frozenset()) -> list[Requirement]:
    """A wheel's requirements on that machine, without markers, and with `cuda-toolkit[...]` spelled out."""
    needs = []
    for requirement in _declared(facts, wheel, extras):
        if requirement.name == "cuda-toolkit" != wheel and requirement.name in facts["wheels"]:
            needs += needs_of(facts, requirement.name, frozenset(requirement.extras))
        else:
            needs.append(requirement)
    return needs


def _declared(facts: Facts, wheel: str | None, extras: frozenset[str]) -> Iterator[Requirement]:
    python = facts["python"]
    machine = {
        "python_version": python["version"].rpartition(".")[0],
        "python_full_version": python["version"],
        "sys_platform": python["platform"],
        "platform_system": python["platform"].capitalize(),
        "platform_machine": python["machine"],
    }
    for text in facts["wheels"][wheel]["requires"] if wheel in facts["wheels"] else ():
        try:
            requirement = Requirement(text)
            marker = requirement.marker
            applies = not marker or any(marker.evaluate({**machine, "extra": e}) for e in {"", *extras})
        except (InvalidRequirement, ValueError):
            continue
        if applies and not requirement.url:
            requirement.name, requirement.marker = normalised(requirement.name), None
            yield requirement


def cuda_needs(facts: Facts, framework: str) -> dict[str, Requirement]:
    """The NVIDIA wheels that a framework asks for, by family."""
    needs = needs_of(facts, facts["frameworks"][framework]["wheel"], frozenset({"and-cuda"}))
    return {family: need for need in needs if (family := wheel_family(need.name))}


def is_met(facts: Facts, requirement: Requirement) -> bool:
    wheel = facts["wheels"].get(requirement.name)
    try:
        return wheel is not None and requirement.specifier.contains(wheel["version"], prereleases=True)
    except ValueError:
        return False


def pinned(facts: Facts, wheel: str) -> str:
    return f"{wheel}=={facts['wheels'][wheel]['version']}"
