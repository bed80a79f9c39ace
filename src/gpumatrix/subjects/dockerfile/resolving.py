"""Works out what the image that a Dockerfile builds would hold."""

from collections.abc import Sequence
from dataclasses import replace

from gpumatrix.conformance.common.names import numbers
from gpumatrix.dependencies.dockerfile.reading import Dockerfile, read_dockerfile
from gpumatrix.dependencies.dockerfile.stage import CondaStep, Environment, PipInstall, Stage
from gpumatrix.dependencies.dockerfile.survey import files_of, has_gpu_words
from gpumatrix.dependencies.gpu_hints import names_gpu_software
from gpumatrix.dependencies.manifest import Manifest
from gpumatrix.dependencies.texts import Texts
from gpumatrix.frameworks import WITH_BUILDS, provided_by
from gpumatrix.model.platforms import LINUX, Python
from gpumatrix.model.row import DEFAULT_PYTHON
from gpumatrix.model.versions import python_minors, released_pythons
from gpumatrix.subjects.dockerfile.base_images import find_image
from gpumatrix.subjects.dockerfile.gaps import find_own_gaps, notes_on
from gpumatrix.subjects.dockerfile.replay import Memo, Replay
from gpumatrix.subjects.dockerfile.resolved import ResolvedDockerfile
from gpumatrix.subjects.dockerfile.site import Site
from gpumatrix.subjects.project.index_availability import IndexAvailability
from gpumatrix.subjects.project.selection import ProjectTarget


def resolve_dockerfile(target: ProjectTarget, texts: Texts, memo: Memo | None = None) -> ResolvedDockerfile:
    """Resolve the main Python environment of a Dockerfile's image, or the one that `target.environment` names."""
    platform = LINUX if target.platform.is_windows else target.platform  # Docker on Windows builds Linux images
    dockerfile = read_dockerfile(target.file, texts, target.build, platform, find_image)
    target, memo = replace(target, platform=dockerfile.build.platform), memo or Memo()
    main, *others = _gpu_environments(dockerfile.stage)
    environment = next((other for other in others if other.prefix == target.environment), main)
    is_too_old = environment.python and numbers(environment.python) < (3, python_minors()[0])
    pythons = _likely_pythons(environment, target)
    sites = (
        Replay(replace(target.without_unread_files(), environment="", python=python), texts, memo).run(environment)
        for python in pythons
    )
    site = Site() if is_too_old else next(sites)
    is_lucky = False
    if _lacks_wheel(site) and (other := next((found for found in sites if not _lacks_wheel(found)), None)):
        site, is_lucky = other, True
    project = _combined(target, texts, dockerfile, environment, site, pythons[0])
    project = replace(project, memo=memo, other_environments=tuple(other.prefix for other in others))
    gaps = find_own_gaps(project, is_too_old=bool(is_too_old), needs_other_python=is_lucky)
    return replace(project, own_gaps=tuple(gaps), own_notes=tuple(notes_on(project)))


def _gpu_environments(stage: Stage) -> list[Environment]:
    """List the environments that have GPU software, starting with the one on PATH. Failing that, give the likeliest."""
    search_path = stage.variables["PATH"].value if "PATH" in stage.variables else ""
    on_path = stage.environment_at(stage.which("python", search_path) or stage.which("python3", search_path) or "")
    newest_first = list(stage.environments.values())[::-1]
    environments = sorted(newest_first, key=lambda environment: environment != on_path)
    used = [environment for environment in environments if environment.steps]
    with_gpu = [environment for environment in environments if _names_gpu_software(environment)]
    # An environment that only the base image filled is of no interest once the Dockerfile has turned to another.
    with_gpu = [environment for environment in with_gpu if environment.steps or environment == on_path] or with_gpu[:1]
    return with_gpu or used[:1] or environments[:1] or [Environment("/usr", None, stage.place)]


def _names_gpu_software(environment: Environment) -> bool:
    names = [package.name for package in environment.installed.packages] if environment.installed else []
    names = list(filter(provided_by, names))
    for step in environment.steps:
        if isinstance(step, (PipInstall, CondaStep)):
            names += [
                entry.name
                for entry in (*step.manifest.entries, *(step.manifest.conda.entries if step.manifest.conda else ()))
            ]
    files = (file for step in environment.steps for file in files_of(step))
    return any(map(names_gpu_software, names)) or any(map(has_gpu_words, files))


def _likely_pythons(environment: Environment, target: ProjectTarget) -> Sequence[str | None]:
    """List the versions of Python to try. Where the Dockerfile does not tell, the likeliest comes first."""
    if known := environment.python or target.python:
        return [known]
    first = next(iter(environment.steps), None)
    if not environment.has_python or not isinstance(first, (PipInstall, CondaStep)):
        return [None]  # conda's solver or the project chooses
    # The installers of Miniconda and Miniforge ship the release before the newest.
    return released_pythons()[1:7] if environment.is_conda else [None]


def _lacks_wheel(site: Site) -> bool:
    conflict = site.installs[-1].conflict if site.installs else None
    return bool(conflict and (conflict.is_release_missing or conflict.is_about_python or "python" in conflict.packages))


def _combined(
    target: ProjectTarget,
    texts: Texts,
    dockerfile: Dockerfile,
    environment: Environment,
    site: Site,
    python: str | None,
) -> ResolvedDockerfile:
    """Describe an environment's final state as one project."""
    last = site.installs[-1] if site.installs else None
    is_failed = last and last.conflict
    with_torch = site.installs[site.changed_by[WITH_BUILDS]] if WITH_BUILDS in site.changed_by else None
    main = last if is_failed else with_torch
    with_conda = next((install for install in reversed(site.installs) if install.conda), None)
    entries = list(last.entries if last and is_failed else site.entries)
    manifest = Manifest(target.file, "pip", entries=entries, refusals=list(dockerfile.stage.refusals))
    manifest.indexes = list(main.manifest.indexes) if main else []
    manifest.conda = with_conda.manifest.conda if with_conda else None
    manifest.included = [file for step in environment.steps for file in files_of(step)]
    return ResolvedDockerfile(
        target,
        texts,
        manifest,
        last.interpreter if last else Python.of(python or DEFAULT_PYTHON, target.platform),
        (),
        entries,
        main.availability if main else IndexAvailability((), ()),
        None,
        packages=list(site.packages.values()),
        conflict=last.conflict if last else None,
        unread_build=site.unread_build,
        conda=site.conda,
        installed=site.others,
        dockerfile=dockerfile,
        environment=environment,
        site=site,
    )
