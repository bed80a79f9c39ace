"""Reports the imports that are certain to fail, and the extension modules that were compiled for NumPy 1."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpumatrix.conformance.common.facts import Inventory
from gpumatrix.conformance.common.names import file_name
from gpumatrix.imports.trace import ImportFailure, Location
from gpumatrix.inventory.requirements import needs_of
from gpumatrix.model.change import Change
from gpumatrix.rules.fault import Fault, Suspects, fault, listed, named
from gpumatrix.rules.fixes import install_package
from gpumatrix.rules.imports import undeclared

_SHOWN_STEPS, _SHOWN_NAMES = 6, 5


def import_faults(facts: Inventory, failures: Iterable[ImportFailure]) -> Iterator[Fault]:
    """Yield one fault for each package whose imports fail, and one for each that lacks what the project imports."""
    by_culprit: dict[str, list[ImportFailure]] = {}
    for failure in failures:
        by_culprit.setdefault(importer_of(failure) or failure.provider or "", []).append(failure)
    # A project's own code may raise an error, or be wrong about itself, whatever its environment holds.
    if of_project := [failure for failure in by_culprit.pop("", ()) if failure.kind == "absent"]:
        by_culprit[""] = of_project
    for culprit, group in by_culprit.items():
        yield _import_fault(facts, culprit, sorted(group, key=lambda failure: len(failure.stack)))


def importer_of(failure: ImportFailure) -> str | None:
    """Return the package that holds the failing line, or None if the project's own code does."""
    return failure.stack[-1].package if failure.stack else None


def _import_fault(facts: Inventory, culprit: str, failures: Sequence[ImportFailure]) -> Fault:
    first = failures[0]
    providers = tuple(dict.fromkeys(f.provider for f in failures if f.provider and f.provider != culprit))
    on_the_way = (step.package for failure in failures for step in failure.stack)
    victims = tuple(dict.fromkeys(name for name in on_the_way if name and name not in (culprit, *providers)))
    evidence = [first.error, *_chain(first.stack)]
    if others := [*dict.fromkeys(f.missing for f in failures if f.missing and f.missing != first.missing)]:
        evidence.append(f"also missing: {some_of(others)}")
    evidence += [
        f"{named(facts, culprit)} asks for {need}" for need in needs_of(facts, culprit) if need.name in providers
    ]
    message = f"`{first.statement}` would fail: {_cause(facts, first)}."
    suspects = Suspects(culprit, providers, victims, missing=first.missing)
    if first.kind in ("absent", "module") and (requirement := undeclared(facts, first.error)):
        return fault("import-crash", message, install_package(requirement), evidence, packages=[culprit, *victims])
    if not culprit:
        advice = f"Stop importing `{first.missing}`, or use a version of Python that has it"
        return fault("import-crash", message, Change(advice=advice), evidence, packages=())
    advice = f"Choose another release of {' or '.join([culprit, *providers[:1]])}"
    if first.kind == "absent":
        advice = f"Require the package that provides `{first.missing}`, or choose another release of {culprit}"
    return fault("import-crash", message, Change(advice=advice), evidence, suspects=suspects, packages=victims)


def _cause(facts: Inventory, failure: ImportFailure) -> str:
    importer = importer_of(failure)
    who = named(facts, importer) if importer else failure.stack[-1].path if failure.stack else "it"
    provider = named(facts, failure.provider) if failure.provider else None
    if failure.kind == "raised":
        rejects = provider and failure.provider != importer
        return f"{who} rejects {provider}" if rejects else f"{who} raises an error while it is imported"
    if failure.kind == "absent" or not provider:
        return f"{who} imports `{failure.missing}`, which no package provides"
    return f"{who} uses `{failure.missing}`, which {'it' if failure.provider == importer else provider} does not have"


def _chain(stack: Sequence[Location]) -> list[str]:
    """Describe the way from an entry point to a failing line, without the middle of a long one."""
    steps = [f"{step.path}:{step.line}" if step.line else step.path for step in stack]
    if len(steps) > _SHOWN_STEPS:
        steps[2 : 2 - _SHOWN_STEPS] = ["..."]
    return [f"reached through {' -> '.join(steps)}"] if steps else []


def some_of(names: Sequence[str]) -> str:
    """Join the first few names as `a, b and 3 more`."""
    more = len(names) - _SHOWN_NAMES
    return listed([*names[:_SHOWN_NAMES], f"{more} more"] if more > 1 else names)


def numpy_fault(facts: Inventory, extensions: Mapping[str, str], chains: Mapping[str, Sequence[Location]]) -> Fault:
    """Return the fault for packages that need NumPy 1. `extensions` maps each to one of its extension modules."""
    first, *others = extensions
    subject = listed(named(facts, name) for name in extensions)
    evidence = [f"{file_name(path)} of {name} was compiled with NumPy 1's headers" for name, path in extensions.items()]
    evidence += _chain(chains.get(extensions[first], ()))
    for name in extensions:
        if needs := [str(need) for need in needs_of(facts, name) if need.name == "numpy"]:
            evidence.append(f"{named(facts, name)} asks for {listed(needs)}")
    return fault(
        "numpy-abi",
        f"{subject} cannot be imported with NumPy {facts['wheels']['numpy']['version']}:"
        " compiled code expects NumPy 1's binary interface.",
        install_package("numpy<2"),
        evidence,
        packages=["numpy", first, *others],
    )


def not_explained(faults: Iterable[Fault], found: Sequence[Fault]) -> list[Fault]:
    """Drop the import faults between packages that overwrite each other's files, which are already reported."""
    colliding = {name for other in found if other.code == "file-collision" for name in other.packages}
    return [
        candidate
        for candidate in faults
        if not (candidate.suspects and colliding & {candidate.suspects.culprit, *candidate.suspects.providers})
    ]
