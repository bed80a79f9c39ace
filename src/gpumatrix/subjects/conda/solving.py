"""Solves a project's conda requirements for the machine that is being checked."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpumatrix.dependencies.manifest import CondaEntry, Manifest, Place
from gpumatrix.dependencies.match_specs import conda_entry
from gpumatrix.dependencies.packages import NEWEST_GLIBC
from gpumatrix.dependencies.texts import Texts
from gpumatrix.inventory.driver import cuda_of
from gpumatrix.model.conda import CONDA_FORGE, CondaPackage
from gpumatrix.model.platforms import this_machine
from gpumatrix.nvidia.machine import Machine
from gpumatrix.sources.conda.channels import DEFAULTS, NO_DEFAULTS
from gpumatrix.sources.conda.solver import CondaConflict, Request
from gpumatrix.sources.conda.virtual import virtual_packages, with_overrides
from gpumatrix.subjects.conda.environment import SolvedConda, solver
from gpumatrix.subjects.conda.requests import Target, solve_entries
from gpumatrix.subjects.conda.unread_channels import solve_without
from gpumatrix.system.secrets import redact


def solve_conda(target: Target, manifest: Manifest, texts: Texts, locked: Sequence[CondaPackage] = ()) -> SolvedConda:
    """Solve a manifest's conda part. `locked` has the builds of an out-of-date lock, which are kept if they fit."""
    assert manifest.conda
    entries = requested_entries(target, manifest, texts)
    named = [channel.name for channel in manifest.conda.channels]
    channels = solver().channels.with_configured(named if manifest.conda.adds_users_channels else [*named, NO_DEFAULTS])
    is_pixi = manifest.tool == "pixi"
    virtual = _virtual_packages(target, manifest)
    request = Request(
        (),
        channels,
        target.platform,
        virtual,
        as_of=target.as_of,
        locked=locked,
        priority="strict" if is_pixi else None,
        adds_pip=not is_pixi,
    )
    found = _on_channels(entries, request)
    is_implicit = not (solver().channels.settings.channels or {CONDA_FORGE, DEFAULTS} & {*named})
    if found.conflict and manifest.conda.adds_users_channels and is_implicit:
        # Such a file relies on the channel that conda uses when it has no settings.
        request = replace(request, channels=[*channels, DEFAULTS])
        found = _on_channels(entries, request)
    if not found.conflict:
        return found
    if "__cuda" in found.conflict.reason:
        newest = {**virtual, "__cuda": cuda_of(Machine(), target.platform) or ""}
        with_driver = _on_channels(entries, replace(request, virtual=newest))
        if not with_driver.conflict:
            is_asked = target.machine.is_known or is_pixi or "__cuda" in manifest.conda.virtual_packages
            return replace(found, is_for_newer_cuda=True) if is_asked else replace(with_driver, assumes_driver=True)
    _require_existence(found, texts)
    return found


def requested_entries(target: Target, manifest: Manifest, texts: Texts) -> list[CondaEntry]:
    """List a manifest's conda requirements, with the Python that the user chose or that pip's part needs."""
    assert manifest.conda
    entries, place = list(manifest.conda.entries), Place(manifest.file)
    pythons = [entry for entry in entries if entry.name == "python"]
    if target.python:
        chosen = conda_entry(
            f"python={target.python.removesuffix('.99')}", pythons[0].place if pythons else place, texts
        )
        return [chosen, *(entry for entry in entries if entry not in pythons)]
    if not pythons and (manifest.python or manifest.requirements):
        entries.append(conda_entry(f"python {manifest.python.replace(' ', '')}", place, texts))
    return entries


def _virtual_packages(target: Target, manifest: Manifest) -> dict[str, str]:
    """Describe the machine to the solver. pixi ignores the machine, and uses what its workspace declares."""
    assert manifest.conda
    if manifest.tool == "pixi":
        virtual = virtual_packages(target.platform, None)
    elif target.machine.is_known or target.platform != this_machine():
        cuda = cuda_of(target.machine, target.platform)
        virtual = with_overrides(virtual_packages(target.platform, cuda, f"2.{NEWEST_GLIBC}"))
    else:
        here = _detected()
        glibc = here.get("__glibc", f"2.{NEWEST_GLIBC}")
        virtual = with_overrides(virtual_packages(target.platform, here.get("__cuda"), glibc))
    return {name: version for name, version in (virtual | manifest.conda.virtual_packages).items() if version}


def _detected() -> Mapping[str, str]:
    from rattler import VirtualPackage

    found = (package.into_generic() for package in VirtualPackage.detect())
    return {package.name.normalized: str(package.version) for package in found}


def _on_channels(entries: Sequence[CondaEntry], request: Request) -> SolvedConda:
    """Solve on the request's channels. Where one that does not respond could matter, fall back on the pins."""
    cuda = (request.virtual or {}).get("__cuda")
    of_entries = [entry.channel for entry in entries if entry.channel]
    unavailable = solver().channels.unavailable([*request.channels, *of_entries])
    first = next((at for at, channel in enumerate(request.channels) if channel in unavailable), len(request.channels))
    # A channel of lower priority is not used if the ones above it have everything.
    if (leading := request.channels[:first]) and not {*of_entries} & {*unavailable}:
        try:
            solution = solve_entries(entries, replace(request, channels=leading))
        except CondaConflict as conflict:
            if not unavailable:
                return SolvedConda(entries, leading, cuda=cuda, conflict=conflict)
        else:
            built = [entry for entry in entries if entry.is_source]
            return SolvedConda(entries, leading, solution, built, cuda=cuda)
    return replace(solve_without(unavailable, entries, request), cuda=cuda)


def _require_existence(found: SolvedConda, texts: Texts) -> None:
    """Raise InputError for a package, version or build that none of the channels has."""
    assert found.conflict
    names = ", ".join(map(solver().channels.name_of, found.channels))
    for entry in found.entries:
        if entry.full_spec in found.conflict.unmatched:
            if entry.name in found.conflict.unknown:
                advice = "Check the name, or add the channel that has the package."
            elif entry.build:
                advice = "A build string fits one platform and one channel. Remove it, or check with --platform."
            else:
                advice = f"Run `conda search {entry.name}` to list its versions."
            raise texts.error(entry.place, f"no package on {names} fits {redact(entry.written)!r}", advice)
