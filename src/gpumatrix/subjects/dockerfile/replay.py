"""Resolves the install commands of one environment in order, each on top of what the earlier ones left."""

from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet

from gpumatrix.dependencies.dockerfile.stage import (
    CondaStep,
    Environment,
    PipInstall,
    ProjectInstall,
    Step,
    Uninstall,
)
from gpumatrix.dependencies.manifest import CondaEntry, CondaPart, Manifest, Place, Preinstalled
from gpumatrix.dependencies.texts import Texts
from gpumatrix.errors import InputError
from gpumatrix.frameworks import WITH_BUILDS
from gpumatrix.frameworks.builds import build_in
from gpumatrix.frameworks.from_conda import conda_name, framework_of
from gpumatrix.model.markers import allows
from gpumatrix.model.platforms import Python
from gpumatrix.model.row import DEFAULT_PYTHON
from gpumatrix.model.versions import minor_release
from gpumatrix.sources.pypi.project_uv import ProjectResolver
from gpumatrix.subjects.dockerfile.preinstalled import initial_site
from gpumatrix.subjects.dockerfile.site import Site
from gpumatrix.subjects.project.resolved import ResolvedProject
from gpumatrix.subjects.project.resolving import manifest_of, resolve_manifest
from gpumatrix.subjects.project.selection import ProjectTarget


@dataclass
class Memo:
    """Remembers resolutions, since a search for a fix replays a Dockerfile many times with small changes."""

    installs: dict[str, ResolvedProject] = field(default_factory=dict)
    sites: dict[str, Site] = field(default_factory=dict)


@dataclass(frozen=True)
class Replay:
    target: ProjectTarget  # its Python is the environment's, or None to let conda or the project choose
    texts: Texts
    memo: Memo

    def run(self, environment: Environment) -> Site:
        """Return an environment's packages after its commands. It stops at a command that cannot be resolved."""
        site, failed = self._initial(environment), []
        for step in environment.steps:
            if isinstance(step, PipInstall) and step.may_fail and not self._resolves(site, step):
                failed.append(step.place)
                continue
            site = self._after(site, step)
            if site.installs and site.installs[-1].conflict:
                break
        return replace(site, failed=tuple(failed))

    def _resolves(self, site: Site, step: PipInstall) -> bool:
        try:
            return not self._after(site, step).installs[-1].conflict
        except InputError:  # such as a release that does not exist
            return False

    def _initial(self, environment: Environment) -> Site:
        if not (environment.installed and environment.image and environment.installed.packages):
            return Site()
        python = Python.of(self.target.python or DEFAULT_PYTHON, self.target.platform)
        if (key := repr((environment.installed, python))) not in self.memo.sites:
            resolver = ProjectResolver(Manifest(self.target.file, "pip", installer="uv pip"), python, ())
            is_from_files = environment.image.source == "files"
            self.memo.sites[key] = initial_site(environment.installed, resolver, is_from_files=is_from_files)
        return self.memo.sites[key]

    def _after(self, site: Site, step: Step) -> Site:
        if isinstance(step, Uninstall):
            return _uninstalled(site, step)
        if isinstance(step, CondaStep):
            return self._after_conda(site, step)
        if step.removes_others:
            site = site.without(site.installed())
        install = self._project(site, step) if isinstance(step, ProjectInstall) else self._pip(site, step)
        return site.after(install, _from_conda(site, install))

    def _python(self, site: Site) -> str | None:
        return site.installs[-1].interpreter.full_version if site.installs else self.target.python

    def _pip(self, site: Site, step: PipInstall) -> ResolvedProject:
        installed = {} if step.replaces_all else site.installed()
        for entry in step.manifest.requirements:
            present = installed.get(entry.name)
            is_other_build = present and build_in(entry.pin) not in (None, build_in(present.version))
            if is_other_build or (entry.name in step.upgraded and not entry.pin):
                installed.pop(entry.name, None)
        manifest = replace(step.manifest, installed=list(installed.values()))
        return self._resolved(replace(self.target, python=self._python(site)), manifest)

    def _project(self, site: Site, step: ProjectInstall) -> ResolvedProject:
        target = replace(self.target, file=step.file, extras=step.extras, python=self._python(site), installer="uv")
        target = replace(target, environment=step.environment)
        manifest = manifest_of(target, self.texts)
        if target.python and not allows(SpecifierSet(manifest.python), minor_release(target.python)):
            is_uv = manifest.installer != "poetry"
            target = replace(target, python=None) if is_uv else target  # uv downloads a Python that the project allows
        return self._resolved(target, manifest)

    def _after_conda(self, site: Site, step: CondaStep) -> Site:
        manifest = replace(step.manifest, conda=_with_earlier(site, step), installed=list(site.installed().values()))
        python = self._python(site)
        if python and manifest.conda and not any(entry.name == "python" for entry in manifest.conda.entries):
            manifest.python = f"=={minor_release(python)}.*"
        target = replace(self.target, file=manifest.file, python=None)
        install = self._resolved(target, _holding(manifest, site))
        if install.conflict and _holding(manifest, site) != manifest:
            install = self._resolved(target, manifest)
        return site.after(install, _from_conda(site, install))

    def _resolved(self, target: ProjectTarget, manifest: Manifest) -> ResolvedProject:
        edits = {file: text for file, text in self.texts.edited.items() if file != self.target.file}
        if (key := repr((target.python, target.platform, target.extras, manifest, edits))) not in self.memo.installs:
            self.memo.installs[key] = resolve_manifest(target, self.texts, manifest)
        return replace(self.memo.installs[key], texts=self.texts)


def _from_conda(site: Site, install: ResolvedProject) -> dict[str, Preinstalled]:
    """Return the Python distributions that conda adds or changes in one command."""
    before = site.conda.distributions if site.conda else {}
    after = install.conda.distributions if install.conda and not install.conflict else {}
    return {name: found[0] for name, found in after.items() if found != before.get(name)}


def _with_earlier(site: Site, step: CondaStep) -> CondaPart:
    """Add to a conda command what earlier ones asked for, since conda keeps to the history of an environment."""
    part = step.manifest.conda or CondaPart()
    # `docker build` has no GPU, so conda finds no driver.
    part = replace(part, virtual_packages={"__cuda": "", **part.virtual_packages})
    earlier = next((install for install in reversed(site.installs) if install.conda), None)
    if not (earlier and earlier.manifest.conda and site.conda):
        return part
    before, named = earlier.manifest.conda, {entry.name for entry in part.entries} | site.uninstalled_at.keys()
    locked = (CondaEntry(p.spec, step.place, p.name, f"=={p.version}", p.build) for p in site.conda.packages)
    asked = [entry for entry in before.entries if not entry.is_constraint] if not earlier.is_locked else list(locked)
    # The channel that gave a framework goes on giving it.
    channels = [*before.channels, *part.channels] if site.conda.frameworks else [*part.channels, *before.channels]
    return replace(
        part,
        entries=[*(entry for entry in asked if entry.name not in named), *part.entries],
        channels=[
            channel for at, channel in enumerate(channels) if channel.name not in [c.name for c in channels[:at]]
        ],
        virtual_packages=before.virtual_packages if site.conda.has_cuda else part.virtual_packages,
    )


def _holding(manifest: Manifest, site: Site) -> Manifest:
    """Hold conda to the base image's NumPy and torch, which it leaves alone if it can."""
    assert manifest.conda
    named = {framework_of(entry.name) or entry.name for entry in manifest.conda.entries}
    installed: dict[str, Preinstalled] = {package.name: package for package in manifest.installed}
    held = [
        CondaEntry(
            "",
            Place(manifest.file),
            conda_name(name) if name == WITH_BUILDS else name,
            f"{minor_release(installed[name].version)}.*",
            is_constraint=True,
        )
        for name in (WITH_BUILDS, "numpy")
        if name in site.packages and name not in site.changed_by and name not in named
    ]
    return replace(manifest, conda=replace(manifest.conda, entries=[*manifest.conda.entries, *held]))


def _uninstalled(site: Site, step: Uninstall) -> Site:
    names = {*step.names, *filter(None, map(framework_of, step.names))} if step.by_conda else step.names
    return replace(site.without(names), uninstalled_at={**site.uninstalled_at, **dict.fromkeys(step.names, step.place)})
