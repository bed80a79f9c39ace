"""Edits a project's files so that a package can compile: conda's compilers, and the installer's settings for builds."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import tomlkit
from packaging.requirements import Requirement

from gpumatrix.conformance.common.names import requirement_name, spec_name
from gpumatrix.dependencies.build_settings import NO_ISOLATION
from gpumatrix.dependencies.edits import Editor, Unwritable
from gpumatrix.dependencies.manifest import Place, table
from gpumatrix.dependencies.pixi import root_key
from gpumatrix.dependencies.texts import Texts
from gpumatrix.dependencies.uv_tables import project_settings, workspace_root
from gpumatrix.model.change import Change, CondaInstall, CondaInstallApart
from gpumatrix.rules.fault import Fault
from gpumatrix.sources.pypi.project_uv import dependency_metadata
from gpumatrix.sources.pypi.sdists import read_sdist
from gpumatrix.subjects.project.editing import rewritten
from gpumatrix.subjects.project.resolved import ResolvedProject


def build_edits(project: ResolvedProject, fault: Fault) -> Iterator[Texts]:
    """Yield edits that each remove a part of a fault about compilers."""
    for edit in (_with_conda_compilers, with_installer_settings):
        with suppress(Unwritable):
            yield edit(project, fault)


def with_installer_settings(project: ResolvedProject, fault: Fault) -> Texts:
    """Write the settings for a package's build. Only uv and pixi take them from a project's files."""
    editor, package = Editor(project.manifest, project.texts), fault.packages[0]
    if project.manifest.tool == "pixi":
        _set_for_pixi(editor, project, fault.fix)
    elif project.manifest.tool == "uv":
        _set_for_uv(editor, project, package, fault.fix)
    else:
        raise Unwritable
    # With no isolation, the build's own requirements must be in the environment.
    near = next((entry for entry in project.entries if entry.name == package and entry.place.key), None)
    for text in fault.fix.require if fault.fix.no_build_isolation else ():
        if requirement_name(text) not in [entry.name for entry in project.entries]:
            editor.add(Requirement(text), near)
    return editor.done()


def _with_conda_compilers(project: ResolvedProject, fault: Fault) -> Texts:
    installs = (step for step in fault.fix.steps if isinstance(step, CondaInstall | CondaInstallApart))
    # The activation scripts of cuda-nvcc, unlike cuda-nvcc-impl, tell the C++ compiler where CUDA's headers are.
    specs = [spec.replace("cuda-nvcc-impl", "cuda-nvcc") for step in installs for spec in step.specs]
    if not (project.conda and (specs := [spec for spec in specs if spec_name(spec) != "python"])):
        raise Unwritable
    return rewritten(project, Change(conda=tuple(specs)))


def _set_for_pixi(editor: Editor, project: ResolvedProject, fix: Change) -> None:
    file = project.manifest.file
    _extend(editor, project, Place(file, key=(*root_key(file), "pypi-options", NO_ISOLATION)), fix.no_build_isolation)


def _set_for_uv(editor: Editor, project: ResolvedProject, package: str, fix: Change) -> None:
    root = workspace_root(project.manifest.file, project.texts)
    present, start = project_settings(root.parent, project.texts)
    start = start if present and start.file.parent == root.parent else Place(root, key=("tool", "uv"))

    def setting(*key: str) -> Place:
        return replace(start, key=(*start.key, *key))

    _extend(editor, project, setting(f"{NO_ISOLATION}-package"), fix.no_build_isolation)
    # A variable that is not in the file yet depends on the machine, and the printed command sets it.
    for name in sorted(fix.env.keys() & project.manifest.builds.variables.get(package, {}).keys()):
        editor.set_value(setting("extra-build-variables", package, name), fix.env[name])
    source = next((found for found in project.packages if found.name == package and found.is_sdist), None)
    described = [entry.get("name") for entry in project.manifest.uv_settings.get("dependency-metadata", ())]
    if fix.no_build_isolation and source and package not in described:
        # Otherwise `uv lock` would run the build to learn the requirements, before anything is installed.
        if (requires := read_sdist(source).requires) is None:
            raise Unwritable
        entry = tomlkit.inline_table()
        entry.update(dependency_metadata(package, source.version, requires))
        _extend(editor, project, setting("dependency-metadata"), [entry])


def _extend(editor: Editor, project: ResolvedProject, place: Place, items: Sequence[object]) -> None:
    """Add items to a list in a TOML file, and create the list if it is absent."""
    *above, last = map(str, place.key)
    if not items:
        return
    if not isinstance(table(project.texts.toml(place.file), *above).get(last), list):
        editor.set_value(place, tomlkit.array())
    editor.value_at(place).extend(items)
