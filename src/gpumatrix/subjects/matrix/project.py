"""Reads the `project` key of a matrix file."""

import shlex
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpumatrix.dependencies.entries import entry_of
from gpumatrix.dependencies.manifest import Place, extra_name
from gpumatrix.errors import suggest
from gpumatrix.frameworks import FRAMEWORKS, provided_by
from gpumatrix.model.distribution import Origin
from gpumatrix.model.result import StoredBuild
from gpumatrix.model.row import Project, Row
from gpumatrix.sources.rows.build_needs import build_needs
from gpumatrix.subjects.matrix.declared import Declared
from gpumatrix.subjects.matrix.keys import entries, listed, one_line
from gpumatrix.subjects.matrix.tree import Node, Pairs, Text

PROJECT_KEYS = ("path", "extras", "tests", "command", "timeout")
_DEFAULT_TIMEOUT = "1800"


def read_project(node: Node, folder: Path) -> tuple[Project, Declared]:
    nodes = {"path": node} if not isinstance(node, Pairs) else entries(node, PROJECT_KEYS, "project")

    def texts(key: str) -> list[Text]:
        return [one_line(key, item) for item in listed(nodes[key])] if key in nodes else []

    def text(key: str, default: str = "") -> str:
        return one_line(key, nodes[key]).text.strip() if key in nodes else default

    path = (folder / text("path", ".")).resolve()
    if not path.is_dir():
        raise nodes["path"].error(f"{path} is not a folder", "Give the project's path relative to this file.")
    if "tests" in nodes and "command" in nodes:
        raise nodes["command"].error(
            "a project has tests or a command, but not both", "Remove either key; a command can run pytest too."
        )
    for test in texts("tests"):
        place = (path / test.text.partition("::")[0]).resolve()
        if not place.exists() or not place.is_relative_to(path):
            raise test.error(
                f"the project at {path} has no {test.text}",
                "Name a path inside the project. To pass options to pytest, use `command`.",
            )
    if not text("timeout", _DEFAULT_TIMEOUT).isdecimal() or not int(text("timeout", _DEFAULT_TIMEOUT)):
        raise nodes["timeout"].error("timeout is not a number of seconds", "Write, for example, `timeout: 600`.")

    declared = Declared.read(path)
    manifest = declared.manifest
    for extra in texts("extras"):
        if extra_name(extra.text) not in manifest.extras:
            known = list(manifest.extras)
            advice = suggest(extra.text, known, f"The project has {', '.join(known) or 'none'}.")
            raise extra.error(f"the project has no extra or dependency group {extra.text!r}", advice)
    declared = declared.with_extras([extra_name(extra.text) for extra in texts("extras")])
    requirements, building = declared.requirements(), build_requirements(declared)
    needed = {provided_by(canonicalize_name(requirement.name)) for requirement in requirements}
    requirements += [requirement for requirement in declared.requirements("constraint") if requirement.name in needed]
    frameworks: list[str] = []
    packages: list[str] = []
    for requirement in requirements + building:
        name = canonicalize_name(requirement.name)
        requirement.name = provided_by(name) or name  # a variant would overwrite the row's own framework
        (frameworks if requirement.name in FRAMEWORKS else packages).append(str(requirement))
    outside = [entry for entry in declared.outside if entry.origin is not Origin.COMPUTED_REQUIREMENTS]
    project = Project(
        path=path,
        is_package=bool(building),
        command=_command(nodes.get("command")) or shlex.join(["pytest", *(test.text for test in texts("tests"))]),
        timeout=int(text("timeout", _DEFAULT_TIMEOUT)),
        python=str(SpecifierSet(manifest.python)),
        packages=tuple(sorted(set(packages))),
        frameworks=tuple(sorted(set(frameworks))),
        gaps=tuple(map(declared.gap, outside)),
        left_out=tuple(entry.name for entry in outside),
        computed=next((declared.gap(entry) for entry in declared.outside if entry not in outside), None),
    )
    return project, declared


def build_requirements(declared: Declared) -> list[Requirement]:
    manifest = declared.manifest
    texts = [*manifest.build_requires, "pip"] if manifest.build_requires else []
    entries = (entry_of(text, Place(manifest.file), declared.texts) for text in texts)
    return [entry.requirement for entry in entries if entry.requirement and not entry.requirement.url]


def _command(node: Node | None) -> str:
    if not isinstance(node, Text):
        return one_line("command", node).text if node else ""
    for line in node.text.split("\n"):
        one_line("command", replace(node, text=line))
    return node.text.strip()


def with_project(row: Row, project: Project, declared: Declared) -> Row:
    """Return a copy of a matrix row that also has the requirements, constraints and compilers of the user's project."""
    row = _with_requirements(row, project, declared)
    # A base image of the user's choice may hold the compilers that they want to test.
    if not project.is_package or row.platform.is_windows or (row.base_image and not row.tools):
        return row
    needs = build_needs(declared.tree, row)
    if not needs.compiles:
        return row
    build = StoredBuild(has_cuda=needs.has_cuda, env=needs.env, architecture_variable=needs.architecture_variable)
    packages = {*row.project_packages, *(needs.requirements if needs.has_cuda else ())}
    return replace(row, project_build=build, project_packages=tuple(sorted(packages)))


def _with_requirements(row: Row, project: Project, declared: Declared) -> Row:
    constraints = declared.requirements("constraint")
    if row.as_locked:
        building = tuple(sorted(map(str, build_requirements(declared))))
        limits = () if row.as_locked.is_whole else constraints
        return replace(row, project_packages=building, project_constraints=tuple(sorted(set(map(str, limits)))))
    lacking = {name for name, framework in FRAMEWORKS.items() if framework.is_plain_package_too} - {
        *row.framework_names
    }
    packages = {*project.packages, *(text for text in project.frameworks if Requirement(text).name in lacking)}
    others = {str(requirement) for requirement in constraints if not provided_by(canonicalize_name(requirement.name))}
    return replace(row, project_packages=tuple(sorted(packages)), project_constraints=tuple(sorted(others)))
