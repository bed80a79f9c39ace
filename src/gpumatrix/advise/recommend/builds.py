"""Finds builds of torch, such as cu126, that `recommend` can offer from PyTorch's own package index."""

from collections.abc import Callable, Iterator, Sequence

from gpumatrix.advise.recommend.choose import OWN_PYTHON, Limits, allows, is_within, newness, option_on
from gpumatrix.conformance.common.names import numbers
from gpumatrix.errors import MachineError
from gpumatrix.frameworks import BUILD_INDEX, WITH_BUILDS
from gpumatrix.model.platforms import Platform, Python
from gpumatrix.model.result import Build, RowResult
from gpumatrix.model.row import Indexes, Row
from gpumatrix.model.versions import major, pythons_nearest
from gpumatrix.nvidia.machine import Machine
from gpumatrix.repair.rows import RowSearch
from gpumatrix.results import vendor
from gpumatrix.results.rows import frameworks_of, version_of
from gpumatrix.results.torch_variants import supports
from gpumatrix.sources.pypi.builds import Published, TorchIndex
from gpumatrix.system.processes import Say

UNREAD = f"{BUILD_INDEX.owner}'s own index, which may have more builds"


class OtherBuilds:
    """Looks for other CUDA builds of torch on PyTorch's package index, or in its release notes when offline."""

    def __init__(
        self, target: Machine, platform: Platform, limits: Limits, search: Callable[[], RowSearch] | None, say: Say
    ) -> None:
        self._target, self._limits, self._search, self._say = target, limits, search, say
        self._platform, self._index = platform, TorchIndex(Indexes())
        self.not_examined: tuple[str, ...] = ()

    def beside(self, known: Sequence[RowResult], partners: Sequence[RowResult]) -> list[RowResult]:
        """Return other CUDA builds of torch that may allow a newer release than the best working result in `known`.

        `known` holds the stored results that include torch, for any CUDA version. `partners` holds the results of the
        other frameworks to install alongside torch.
        """
        # A build made for a CUDA version is better than a default build that merely works with that version.
        rivals = (result for result in known if not result.swept and is_within(result, self._limits))
        working = (result for result in rivals if option_on(result, self._target, with_fixes=False).works)
        to_beat = max((newness(result)[0] for result in working), default=())
        if known and to_beat == max(newness(result)[0] for result in known):
            return []
        if self._search and self._index.responds:
            try:
                return list(self._read(self._search(), to_beat, partners))
            except MachineError as error:
                self._say(f"{BUILD_INDEX.owner}'s builds could not be read: {error.cause}")
        if partners:  # only a resolver can tell whether the pins of two frameworks agree
            self.not_examined = (f"{BUILD_INDEX.owner}'s other builds (its index was not read)",)
            return []
        self.not_examined = (UNREAD,)
        return [build for build in vendor.builds_beside(known) if is_within(build, self._limits)]

    def _read(self, search: RowSearch, to_beat: tuple[int, ...], partners: Sequence[RowResult]) -> Iterator[RowResult]:
        """Yield a prediction for each torch build's newest release that the user allows, if newer than `to_beat`."""
        allowed = (python for python in pythons_nearest(OWN_PYTHON) if allows(self._limits.get("python"), python))
        versions = {name: version_of(partner, name) or "" for partner in partners for name in frameworks_of(partner)}
        majors = [[major(build.cuda or "")] for partner in partners for build in partner.builds.values()]
        newest: dict[str, Published] = {}
        for wheel in self._index.wheels([Python(python, self._platform) for python in allowed], majors):
            if allows(self._limits.get(WITH_BUILDS), wheel.release) and numbers(wheel.release) > to_beat:
                newest.setdefault(wheel.build, wheel)
        for release, build, python in (wheel for wheel in newest.values() if self._is_allowed(wheel.cuda)):
            name = f"py{python.version}-{WITH_BUILDS}{release}{self._platform.name_suffix}-{build}"
            self._say(f"Reading {WITH_BUILDS} {release}+{build} from {BUILD_INDEX.owner}'s index.")
            frameworks = {WITH_BUILDS: release, **versions}
            row = Row(name, python.version, frameworks=frameworks, torch_build=build, platform=self._platform)
            if found := search.as_built(row):
                yield found[1].result.changed(name=name)

    def _is_allowed(self, cuda: str) -> bool:
        builds = {WITH_BUILDS: Build(cuda=cuda)}
        drivers = {machine.acting_driver for machine in self._target.machines}
        has_driver = any(supports(builds, self._platform, Machine(driver=driver)) for driver in drivers)
        return has_driver and allows(self._limits.get("cuda"), cuda)
