"""Finds the line of a Dockerfile, or of a file that it installs, to which a reported fault should point."""

from dataclasses import replace

from gpumatrix.conformance.common.facts import Inventory
from gpumatrix.dependencies.manifest import Place
from gpumatrix.model.change import Change
from gpumatrix.model.finding import MACHINE_CODES
from gpumatrix.rules import images
from gpumatrix.rules.fault import Fault
from gpumatrix.subjects.dockerfile.resolved import ResolvedDockerfile
from gpumatrix.subjects.project import source_locations


def place_of(fault: Fault, project: ResolvedDockerfile, facts: Inventory | None, fix: Change) -> Place:
    """Return the line that brought a fault about: the last to change a package involved, or else the FROM line."""
    stage, site = project.stage, project.site
    for name, found in images.find(stage.values, project.subject.machine):
        if found.message == fault.message:
            return stage.variable_places.get(name, stage.place)
    if fix.base_image:
        return stage.place
    if fix.env and not (fix.require or fix.conda) and (place := stage.variable_places.get(next(iter(fix.env)))):
        return place
    involved = fault.packages[:1] if fault.code in MACHINE_CODES else fault.packages
    positions = [site.changed_by[name] for name in involved if name in site.changed_by]
    if project.conflict:
        positions = [len(site.installs) - 1]
    if not positions:
        return next((site.uninstalled_at[name] for name in involved if name in site.uninstalled_at), stage.place)
    at = max(positions)
    ordered = sorted(fault.packages, key=lambda name: site.changed_by.get(name) != at)
    place = source_locations.place_of(replace(fault, packages=tuple(ordered)), site.installs[at], facts)
    return place if place.line or place.key else project.install_steps[at].place
