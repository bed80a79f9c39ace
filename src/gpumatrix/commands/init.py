"""`init`: a first matrix file and noxfile for a project."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpumatrix.commands.recommend.choose import advise
from gpumatrix.diagnose.hardware import Target
from gpumatrix.errors import InputError
from gpumatrix.frameworks import FRAMEWORKS, provided_by
from gpumatrix.matrix.declared import Declared, allowed_pythons, allows, read_declared, requirements_of
from gpumatrix.matrix.ranges import VersionRange
from gpumatrix.matrix.write import row_yaml
from gpumatrix.model.result import RowResult
from gpumatrix.model.row import DEFAULT_MATRIX, DEFAULT_PYTHON, Row
from gpumatrix.model.versions import pythons_nearest
from gpumatrix.results import atlas
from gpumatrix.results.merge import merge_results
from gpumatrix.results.rows import row_of
from gpumatrix.system.files import write_new_files

NOXFILE = '''"""`nox -s matrix` runs every row of matrix.yaml, and `nox -l` lists them."""

from gpumatrix.sessions import add_sessions

add_sessions("matrix.yaml")
'''
_TEST_EXTRAS = ("test", "tests", "testing")
_ALL = 10_000


def start_project(folder: Path, *, overwrite: bool) -> tuple[list[Path], Path | None]:
    """The files written, and a noxfile that was left as it is and lacks our sessions."""
    if not folder.is_dir():
        raise InputError("is not a folder", "Name the project's folder, or run this in it.", where=str(folder))
    noxfile = folder / "noxfile.py"
    files = {folder / DEFAULT_MATRIX: _starter_matrix(folder, merge_results(atlas.shipped()).rows)}
    if not noxfile.exists():
        files[noxfile] = NOXFILE
    write_new_files(files, overwrite=overwrite)
    return list(files), None if "add_sessions" in noxfile.read_text(errors="replace") else noxfile


def _starter_matrix(folder: Path, known: Sequence[RowResult]) -> str:
    declared = read_declared(folder)
    extras = [name for name in _TEST_EXTRAS if name in declared.extras]
    limits = _frameworks(folder, declared, extras)
    if not limits:  # a library that works with either often declares them as extras
        limits = _frameworks(folder, declared, list(declared.extras), loosely=True)
    lines = []
    if declared.build_requires or declared.requires:
        tests = next((name for name in ("tests", "test") if (folder / name).is_dir()), None)
        lines += ["project:", "  path: ."]
        lines += [f"  extras: {json.dumps(extras)}"] if extras else []
        lines += [f"  tests: [{tests}]" if tests else "  command: pytest", ""]
    lines += ["# The oldest and the newest releases that are allowed and known to work, and one between them.", "rows:"]
    kinds = limits or [{name: VersionRange()} for name in FRAMEWORKS]
    rows = [row for kind in kinds for row in _rows(folder, declared, kind, known, f"{min(kind)}-" * (len(kinds) > 1))]
    return "\n".join([*lines, *(textwrap.indent(row_yaml(row), "  ") for row in rows)]) + "\n"


def _frameworks(
    folder: Path, declared: Declared, extras: list[str], *, loosely: bool = False
) -> list[dict[str, VersionRange]]:
    limits: dict[str, SpecifierSet] = {}
    for requirement in requirements_of(folder, declared, extras):
        wheel = canonicalize_name(requirement.name)
        if name := provided_by(wheel):
            limits[name] = (
                requirement.specifier if loosely else limits.get(name, SpecifierSet()) & requirement.specifier
            )
            if not loosely and (cuda := FRAMEWORKS[name].cuda_major_asked(requirement.extras)):
                limits["cuda"] = SpecifierSet(f"=={cuda}.*")
        for name in (name for name, framework in FRAMEWORKS.items() if wheel in framework.dependants):
            limits.setdefault(name, SpecifierSet())
    ranges = {name: VersionRange(str(specifier)) for name, specifier in limits.items()}
    return [{name: version_range} for name, version_range in ranges.items()] if loosely else [ranges] if ranges else []


def _rows(
    folder: Path, declared: Declared, limits: dict[str, VersionRange], known: Sequence[RowResult], prefix: str
) -> list[Row]:
    pythons = pythons_nearest(DEFAULT_PYTHON)
    for python in (python for python in pythons if allows(allowed_pythons(folder, declared), python)):
        offered = [o for advice in advise(known, Target(), {**limits, "python": python}, _ALL) for o in advice.offered]
        if offered:
            offered.sort(key=lambda option: option.newness)
            names = {len(offered) // 2: "middle", 0: "oldest", len(offered) - 1: "newest"}
            return [replace(row_of(offered[place].result), name=prefix + names[place]) for place in sorted(names)]
    needed = {
        key: limit for key, limit in limits.items() if not (key in FRAMEWORKS and FRAMEWORKS[key].is_plain_package_too)
    }
    if needed.keys() & FRAMEWORKS and needed != limits:
        return _rows(folder, declared, needed, known, prefix)
    asked = " and ".join(f"{name}{version_range.limits}" for name, version_range in limits.items())
    raise InputError(
        f"asks for {asked}, and no such row is known to work",
        "Write matrix.yaml by hand, and let `gpumatrix repair` find pins for it.",
        where=str(folder),
    )
