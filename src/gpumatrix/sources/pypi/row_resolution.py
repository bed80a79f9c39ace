"""Resolves a matrix row: first its conda packages, if it has any, and then its wheels on top of them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import InvalidVersion, Version

from gpumatrix.conformance.common.names import spec_name, wheel_family
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.frameworks.from_conda import frameworks_among
from gpumatrix.frameworks.nvidia import TOOLKIT_LIBRARIES
from gpumatrix.model.lock import Lock
from gpumatrix.model.row import NEVER, Row
from gpumatrix.model.versions import major
from gpumatrix.sources.conda.channels import ChannelUnavailable
from gpumatrix.sources.conda.solver import CondaSolver
from gpumatrix.sources.pypi.cuda_choice import CudaChoice, choose_cuda
from gpumatrix.sources.pypi.nvidia import check_recent_releases_exist
from gpumatrix.sources.pypi.on_conda import fixed_at
from gpumatrix.sources.pypi.pins import check_packages_exist, find_frameworks, solve_as_locked, solve_row
from gpumatrix.sources.pypi.releases import Conflict
from gpumatrix.sources.pypi.row_conda import NoSuchLibrary, RowSolver, SolvedConda
from gpumatrix.sources.pypi.uv import Pins, Resolver
from gpumatrix.sources.pypi.uv_messages import Unsatisfiable, requirement_on

_MOST_MOVES = 5  # how often conda is asked for other versions; uv reports one clash at a time
# Resolves a row's wheels under further constraints.
_SolveWheels = Callable[[tuple[str, ...]], Pins]


@dataclass(frozen=True)
class Resolution:
    """A row's exact packages, and the resolver that finds the files of its wheels."""

    resolver: Resolver
    pins: Pins
    conda: SolvedConda = field(default_factory=SolvedConda)
    project_conflict: Conflict | None = None  # why the project's requirements were left out

    @property
    def versions(self) -> Pins:
        """Return the version of every Python distribution, from a wheel or from conda."""
        return {**{name: provided.version for name, provided in self.conda.provided.items()}, **self.pins}


def resolve_row(
    resolver: Resolver, row: Row, kept: Lock | None, conda: CondaSolver, tools: Sequence[str] = ()
) -> Resolution:
    """Resolve a row, keeping the versions of `kept` where they fit. Raise Conflict if it cannot be installed.

    `tools` are the match specs of its compilers. If only the user's project conflicts with the row, resolve
    without the project and record why.
    """
    solver = RowSolver(resolver.as_of, kept.conda if kept else (), conda, tools)
    prefer = {wheel.name: wheel.version for wheel in kept.wheels} if kept else {}
    return (_as_locked if row.as_locked else _resolve)(resolver, row, solver, prefer)


def _as_locked(resolver: Resolver, row: Row, solver: RowSolver, prefer: Pins) -> Resolution:
    locked, resolver = row.as_locked, replace(resolver, torch_build=row.torch_build)
    assert locked
    choice = CudaChoice(row, None)
    conda = solver.solve(row, choice) if row.conda or solver.tools else SolvedConda()
    try:
        pins = solve_as_locked(resolver, row, locked, prefer)
    except Unsatisfiable as error:
        fix = "`gpumatrix check` shows the fix as an edit to the project's own files"
        raise Conflict(
            _reason({}, error), error.explanation, fix=fix, is_release_missing=error.is_release_missing
        ) from error
    # conda may install some of the project's packages, but only at the project's versions.
    if differing := [name for name in pins if name in conda.provided and conda.provided[name].version != pins[name]]:
        conda = solver.solve(row, choice, [f"{conda.provided[name].package} {pins[name]}" for name in differing])
    return Resolution(resolver, {name: pin for name, pin in pins.items() if name not in conda.provided}, conda)


def _resolve(plain: Resolver, row: Row, solver: RowSolver, prefer: Pins) -> Resolution:
    releases: Pins = {}
    conda = SolvedConda()
    try:
        row, choice, conda = _conda_part(plain, row, solver)
        resolver, newest = find_frameworks(plain, replace(choice.wheel_row, cuda=choice.selects_build))
        releases = {name: prefer.get(FRAMEWORKS[name].wheel_name(release), release) for name, release in newest.items()}

        def solve(constraints: tuple[str, ...]) -> Pins:
            wheel_row = replace(choice.wheel_row, project_constraints=(*row.project_constraints, *constraints))
            return _without_replaced(solve_row(resolver, _without_cudnn(wheel_row, choice), releases, prefer), choice)

        if not conda.packages:
            return Resolution(resolver, solve(()))
        return Resolution(resolver, *_on_top(conda, solve, row, lambda limits: solver.solve(row, choice, limits)))
    except Unsatisfiable as error:
        if row.project_packages or row.project_constraints:  # the stack is judged by itself, whatever the project needs
            is_missing = error.is_first_release_missing and not error.clash and not _clashing(conda, error)
            conflict = Conflict(_conda_clash(conda, error) or _reason(releases, error), is_release_missing=is_missing)
            return replace(_resolve(plain, row.without_project, solver, prefer), project_conflict=conflict)
        if reason := _conda_clash(conda, error):
            fix = (
                "choose versions in `conda` and `packages` that fit each other, or take both packages from one of them"
            )
            raise Conflict(reason, error.explanation, fix=fix, is_release_missing=False) from error
        check_packages_exist(plain, row, error)
        raise Conflict(
            _reason(releases, error),
            error.explanation,
            is_release_missing=error.is_release_missing,
            needless_package=error.needless_package,
        ) from error


def _conda_part(resolver: Resolver, row: Row, solver: RowSolver) -> tuple[Row, CudaChoice, SolvedConda]:
    """Solve a row's conda packages. The returned row also lists each framework that came as a dependency."""
    choice = choose_cuda(resolver, row)
    if not (row.conda or solver.tools or choice.cuda or choice.cudnn):
        return row, choice, SolvedConda()
    try:
        conda = solver.solve(row, choice)
    except (NoSuchLibrary, ChannelUnavailable):
        if not row.conda and (choice.cuda or choice.cudnn):
            check_recent_releases_exist(resolver, row, choice.cuda)
        raise
    if brought := [name for name in frameworks_among(conda.packages) if name not in row.conda_frameworks]:
        return _conda_part(resolver, replace(row, conda_frameworks=(*row.conda_frameworks, *brought)), solver)
    return row, choice, conda


def _on_top(
    conda: SolvedConda, solve: _SolveWheels, row: Row, solve_conda: Callable[[list[str]], SolvedConda]
) -> tuple[Pins, SolvedConda]:
    """Resolve the wheels on top of conda's packages.

    If they clash over a package that conda installed only as a dependency, ask conda for a version that suits them.
    """

    def wheels(part: SolvedConda, free: Collection[str] = ()) -> Pins:
        with fixed_at({name: found.version for name, found in part.provided.items() if name not in free}) as fixed:
            return solve(fixed)

    asked = set(map(spec_name, row.conda))
    part, limits = conda, []
    errors: list[Unsatisfiable] = []
    while len(errors) < _MOST_MOVES:
        try:
            return wheels(part), part
        except Unsatisfiable as error:
            errors.append(error)
        free = {name for name, found in part.provided.items() if found.package not in asked} - FRAMEWORKS.keys()
        if not (moving := sorted(free.intersection(_clashing(part, errors[-1])))):
            break
        try:
            pins = wheels(part, free)
            limits += [_towards(part, name, pins[name]) for name in moving if name in pins]
            part = solve_conda(limits)
        except (Unsatisfiable, Conflict, InvalidVersion):
            break
    raise errors[0]


def _towards(conda: SolvedConda, name: str, release: str) -> str:
    """Return the constraint that moves one of conda's Python packages at least as far as `release`."""
    provided = conda.provided[name]
    return f"{provided.package} {'<=' if Version(release) < Version(provided.version) else '>='}{release}"


def _without_cudnn(row: Row, choice: CudaChoice) -> Row:
    """Leave out the frameworks' cuDNN wheels if the row's own cuDNN comes from conda."""
    if not (choice.replaces_cudnn and choice.cuda):
        return row
    return replace(row, overrides=(*row.overrides, f"nvidia-cudnn-cu{major(choice.cuda)}; {NEVER}"))


def _without_replaced(pins: Pins, choice: CudaChoice) -> Pins:
    replaced = TOOLKIT_LIBRARIES if choice.cuda and choice.replaces_toolkit else ()
    return {name: version for name, version in pins.items() if wheel_family(name) not in replaced}


def _clashing(conda: SolvedConda, error: Unsatisfiable) -> list[str]:
    return sorted(error.packages.intersection(conda.provided))


def _conda_clash(conda: SolvedConda, error: Unsatisfiable) -> str | None:
    """Describe a conflict between the wheels and a package that conda installs. Return None for any other conflict."""
    for name in _clashing(conda, error):
        if pin := requirement_on(name, error):
            asker, provided = f"{pin.package} {pin.release}".removesuffix(" *").strip(), conda.provided[name]
            installed = f"conda's {provided.package} installs {name} {provided.version}"
            return f"{asker or 'the row'} needs {pin.requirement}, but {installed}"
    return None


def _reason(releases: Pins, error: Unsatisfiable) -> str:
    if clash := error.clash:
        return " but ".join(
            f"{pin.package} {releases.get(pin.package, pin.release)}".removesuffix(" *") + f" needs {pin.requirement}"
            for pin in clash
        )
    return error.first_reason
