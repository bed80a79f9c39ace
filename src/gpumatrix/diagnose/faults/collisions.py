"""Wheels that have overwritten each other's files."""

import re
from collections import Counter
from collections.abc import Iterator

from gpumatrix.conformance.common.facts import Collision, Expected, Facts
from gpumatrix.conformance.common.names import FAMILIES, identity, stem, wheel_family
from gpumatrix.conformance.frameworks import TITLES
from gpumatrix.conformance.probe import rules
from gpumatrix.conformance.probe.outcomes import describe
from gpumatrix.diagnose.faults.fault import Fault, fault, listed, on_gpu, titled
from gpumatrix.diagnose.faults.fixes import move_out, reinstall
from gpumatrix.diagnose.requirements import cuda_needs, needs_of, pinned
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.fix import (
    Fix,
    RowEdit,
    Uninstall,
)
from gpumatrix.model.row import NEVER
from gpumatrix.model.versions import major


def colliding_wheels(facts: Facts) -> set[str]:
    return {wheel for collision in rules.harmful_collisions(facts) for wheel in collision["wheels"]}


def colliding_families(facts: Facts) -> set[str]:
    return set(filter(None, map(wheel_family, colliding_wheels(facts))))


def find(facts: Facts, expected: Expected) -> Iterator[Fault]:
    for group in _by_cause(rules.faulty_collisions(facts, expected)):
        wheels = sorted({wheel for collision in group for wheel in collision["wheels"]})
        dropped = sorted({min(c["wheels"], key=lambda wheel: _worth(facts, wheel)) for c in group})
        kept = [wheel for wheel in wheels if wheel not in dropped]
        from_nvidia = all(map(wheel_family, wheels))
        pairs = "; ".join(" and ".join(collision["wheels"]) for collision in group)
        message = f"Wheels install different files at the same paths, so install order decides what runs: {pairs}."
        if from_nvidia:
            message += " They come from two CUDA majors, which are safest in separate environments."
        evidence = [_shared_paths(facts, collision) for collision in group] + _who_needs(facts, wheels)
        evidence += [describe(failure) for collision in group if (failure := collision.get("failure"))]
        if len(facts["frameworks"]) > 1 and _lost(facts, dropped, kept):
            fix = _separate_frameworks(facts, dropped, kept)
        else:
            # Uninstalling either wheel deletes the shared files, so the other must be put back.
            steps = Uninstall(tuple(dropped)), reinstall(facts, kept)
            fix = Fix(
                steps, RowEdit(overrides=tuple(f"{wheel}; {NEVER}" for wheel in dropped)), needs_gpu_to_confirm=True
            )
        yield fault("file-collision", message, fix, evidence, on_gpu(facts["frameworks"] if from_nvidia else ()))


def remarks(facts: Facts, expected: Expected) -> Iterator[str]:
    """About those that are no fault. For an environment on paper, this is something that was not examined."""
    faulty = rules.faulty_collisions(facts, expected)
    for collision in (collision for collision in facts["collisions"] if collision not in faulty):
        line = f"`import {', '.join(rules.shared_packages(collision))}`"
        ending = (
            "works. Uninstalling either would break the other"
            if facts["runs"] or "failure" in collision
            else "was not tried"
        )
        yield f"{_shared_paths(facts, collision)}, and {line} {ending}."
    yield from _of_another_major(facts)


def _of_another_major(facts: Facts) -> Iterator[str]:
    """As after the fix for a collision of two CUDA majors' wheels, which leaves one for both frameworks."""
    families = Counter(map(wheel_family, facts["wheels"]))
    alone = {wheel for wheel in facts["wheels"] if (family := wheel_family(wheel)) and families[family] == 1}
    for name, found in facts["frameworks"].items():
        own = major(found["cuda"] or "")
        wheels = sorted(alone.intersection(library["wheel"] for library in found["loaded"]))
        if foreign := [wheel for wheel in wheels if own and re.search(rf"-cu(?!{own}$)\d+$", wheel)]:
            yield (
                f"{titled(facts, name)} is built for CUDA {own}, and loads {listed(foreign)}, built for another."
                " Only a GPU can show whether that works."
            )


def _by_cause(collisions: list[Collision]) -> list[list[Collision]]:
    """All of NVIDIA's pairs have one cause; other pairs belong together when they share a wheel."""
    groups: list[tuple[set[str], list[Collision]]] = []
    for collision in collisions:
        keys = {"nvidia" if wheel_family(wheel) else wheel for wheel in collision["wheels"]}
        joined = [group for group in groups if group[0] & keys]
        groups = [group for group in groups if group not in joined]
        earlier = [member for _, members in joined for member in members]
        groups.append((keys.union(*(known for known, _ in joined)), [*earlier, collision]))
    return [members for _, members in groups]


def _worth(facts: Facts, wheel: str) -> tuple[bool, bool, bool, int, str]:
    """A framework that is linked with its pins cannot do without them, while others open whatever has the name."""
    askers = _askers(facts, [wheel])
    is_linked = any(FRAMEWORKS[name].links_its_pins for name in askers)
    # Among variants the longer name is the deliberate choice: -headless, -gpu, -contrib.
    return is_linked, bool(askers), not wheel.endswith("-cpu"), len(wheel), wheel


def _lost(facts: Facts, dropped: list[str], kept: list[str]) -> bool:
    """Whether the dropped wheels hold a library for which the kept ones have no stand-in."""

    def held(wheels: list[str]) -> set[tuple[str, str] | None]:
        files = [file["path"] for file in facts["libraries"] if file["wheel"] in wheels]
        return {identity(path) for path in files if stem(path) in FAMILIES and not path.endswith(".so")}

    return bool(held(dropped) - held(kept))


def _askers(facts: Facts, wheels: list[str]) -> list[str]:
    """The frameworks that ask for any of these wheels."""
    return [
        name
        for name, found in facts["frameworks"].items()
        if any(need.name in wheels for need in (*needs_of(facts, found["wheel"]), *cuda_needs(facts, name).values()))
    ]


def _separate_frameworks(facts: Facts, dropped: list[str], kept: list[str]) -> Fix:
    leaving = _askers(facts, dropped) or list(facts["frameworks"])[-1:]
    steps = [step for name in leaving for step in move_out(facts, name, *(dropped if name == leaving[-1] else ()))]
    titles = listed(TITLES[name] for name in facts["frameworks"])
    advice = f"Give {titles} a row each, or choose releases that are built for one CUDA major"
    return Fix((*steps, reinstall(facts, kept)), advice=advice)


def _shared_paths(facts: Facts, collision: Collision) -> str:
    first, *others = collision["paths"]
    owners = listed(pinned(facts, wheel) for wheel in collision["wheels"])
    return f"{owners} both own {first}" + (f" and {len(others)} more" if others else "")


def _who_needs(facts: Facts, wheels: list[str]) -> list[str]:
    needs = {
        name: [str(need) for need in cuda_needs(facts, name).values() if need.name in wheels]
        for name in facts["frameworks"]
    }
    return [f"{titled(facts, name)} asks for {listed(asked)}" for name, asked in needs.items() if asked]
