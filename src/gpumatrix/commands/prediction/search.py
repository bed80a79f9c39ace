"""Tries changes to a row, smallest first, and judges each by prediction."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from gpumatrix.commands.prediction.predictor import Prediction, Predictor
from gpumatrix.conformance.common.names import numbers
from gpumatrix.diagnose.faults.fault import RowChange
from gpumatrix.errors import InputError, MachineError
from gpumatrix.lock.conflicts import needless_extra
from gpumatrix.lock.listing import list_releases
from gpumatrix.matrix.ranges import VersionRange
from gpumatrix.model.result import Build
from gpumatrix.model.row import Row, requirement_for
from gpumatrix.model.versions import major, minor_release, pythons_nearest
from gpumatrix.results.evidence import Measurements
from gpumatrix.results.verdicts import PREDICTED, WORKING
from gpumatrix.system.once import Once

# Each change can uncover one more fault.
_MOST_CHANGES = 4
# In minor releases, of both frameworks together.
_FARTHEST = 16
_EVERY_RELEASE = VersionRange(">=1")
# Earlier releases do not bring their CUDA libraries as wheels.
_WORTH_OFFERING = {"torch": VersionRange(">=1.13"), "tensorflow": VersionRange(">=2.14")}


class Search:
    def __init__(self, predictor: Predictor, measured: Measurements) -> None:
        self.untried: str | None = None
        self.target = predictor.target
        self._predictor = predictor
        self._measured = measured
        self._judged: Once[Prediction] = Once()

    def judge(self, row: Row, *, as_locked: bool = False) -> Prediction:
        """Only under its own name does a row get its committed lock; without it, rows share their predictions."""
        asked = row if as_locked else replace(row, name="unnamed", tags=(), expect=(), project_packages=())
        prediction = self._judged.get(asked, lambda: self._predictor.predict(asked))
        measured = self._measured.overriding(prediction.result)
        # A measurement stands above a prediction, but says nothing about the GPU that is asked about.
        if measured and not (self.target.is_known and prediction.faults):
            return replace(prediction, result=measured)
        return prediction

    def cures(self, row: Row) -> Iterator[tuple[Row, Prediction]]:
        """One for each choice of framework versions, starting with the row's own."""
        for versions in itertools.chain([row], self._neighbours(row)):
            starts = self._starts(self._installable(versions), is_own=versions is row)
            if cure := next(filter(None, map(self._mended, starts)), None):
                yield cure

    def _installable(self, row: Row) -> Row:
        findings = self.judge(Row("", row.python, tensorflow=row.tensorflow)).result.findings if row.tensorflow else ()
        dropping = filter(None, (needless_extra(line) for finding in findings for line in finding.evidence))
        return replace(row, overrides=tuple(dict.fromkeys([*row.overrides, *dropping])))

    def _mended(self, row: Row) -> tuple[Row, Prediction] | None:
        for _ in range(_MOST_CHANGES):
            try:
                prediction = self.judge(row)
            except InputError:  # a version of our own choosing that the index lacks
                return None
            if prediction.result.verdict in WORKING:
                is_doubtful = prediction.result.verdict in PREDICTED and self._measured.doubt(prediction.result)
                return None if is_doubtful else (row, prediction)
            changes = [fault.change for fault in prediction.faults]
            if not changes or not all(changes):
                return None
            for change in filter(None, changes):
                row = _changed(row, change)
        return None

    def _starts(self, row: Row, *, is_own: bool) -> Iterator[Row]:
        free = replace(row, cuda=None, cudnn=None, torch_build=None)
        if not is_own:
            if len(row.frameworks) == 1 or self._shared(free):
                yield from (free, *self._on_shared_libraries(free))
            return
        yield from (row, replace(row, cudnn=None), free)
        yield from self._on_shared_libraries(free)
        for key in ("packages", "overrides"):
            for dropped in getattr(row, key):
                yield replace(row, **{key: tuple(kept for kept in getattr(row, key) if kept != dropped)})  # type: ignore[arg-type]
        for built in self._other_torch_builds(free):
            yield from (built, *self._on_shared_libraries(built))
        if not self._has_wheels(row) and (other := next(filter(self._has_wheels, _other_pythons(row)), None)):
            yield from self._starts(other, is_own=True)

    def _on_shared_libraries(self, row: Row) -> Iterator[Row]:
        if len(row.frameworks) > 1 and (shared := self._shared(row)):
            cuda, cudnn = shared
            yield from (replace(row, cudnn=cudnn), replace(row, cuda=cuda), replace(row, cuda=cuda, cudnn=cudnn))

    def _shared(self, row: Row) -> tuple[str, str] | None:
        """The oldest CUDA and cuDNN that serve both frameworks, since those serve the most GPUs."""
        torch, tensorflow = self._build(row, "torch"), self._build(row, "tensorflow")
        if not torch or not tensorflow:
            return None
        shared = []
        for pair in (
            (torch.cuda, tensorflow.cuda),
            (torch.cudnn_loaded or torch.cudnn_compiled, tensorflow.cudnn_compiled),
        ):
            versions = [version for version in pair if version]
            if len(set(map(major, versions))) != 1:
                return None
            shared.append(minor_release(max(versions, key=numbers)))
        return shared[0], shared[1]

    def _build(self, row: Row, framework: str) -> Build | None:
        if framework == "torch":
            alone = Row("", row.python, torch=row.torch, torch_build=row.torch_build, cuda=row.cuda)
        else:
            alone = self._installable(Row("", row.python, tensorflow=row.tensorflow))
        return self.judge(alone).result.builds.get(framework)

    def _other_torch_builds(self, row: Row) -> Iterator[Row]:
        own = self._build(row, "torch") if row.torch else None
        partner = self._build(row, "tensorflow") if own and row.tensorflow else None
        if not own or not own.cuda or self.untried:
            return
        for cuda in reversed(list_releases(self._predictor.resolver(row.python), "cuda", _EVERY_RELEASE)):
            if cuda == minor_release(own.cuda) or (partner and major(partner.cuda or "") != major(cuda)):
                continue
            build = "cu" + cuda.replace(".", "")
            try:
                exists = self._predictor.resolver(row.python, build).version_of(f"torch=={own.version}+{build}")
            except MachineError:
                self.untried = "PyTorch's index did not answer, so other builds of torch were not tried."
                return
            if exists:
                yield replace(row, torch_build=build, cuda=cuda)

    def _has_wheels(self, row: Row) -> bool:
        resolver = self._predictor.resolver(row.python)
        return all(resolver.version_of(requirement_for(name, version)) for name, version in row.frameworks.items())

    def _neighbours(self, row: Row) -> Iterator[Row]:
        resolver = self._predictor.resolver(row.python)
        choices = [
            _by_distance(version, list_releases(resolver, name, _WORTH_OFFERING[name]))
            for name, version in row.frameworks.items()
        ]

        def rank(combination: tuple[tuple[int, str], ...]) -> tuple[int, int, list[int]]:
            """Nearest first, then with one framework left alone, then newest."""
            distances = [distance for distance, _ in combination]
            return sum(distances), sum(map(bool, distances)), [-n for _, v in combination for n in numbers(v)]

        for combination in sorted(itertools.product(*choices), key=rank):
            if 0 < rank(combination)[0] <= _FARTHEST:
                versions = dict(zip(row.frameworks, (version for _, version in combination), strict=True))
                yield replace(row, torch=versions.get("torch"), tensorflow=versions.get("tensorflow"))


def _by_distance(version: str, releases: list[str]) -> list[tuple[int, str]]:
    """The newest patch of the same minor release counts as one step, as do the minor releases beside it."""
    own = numbers(version)[:2]
    older = [release for release in reversed(releases) if numbers(release)[:2] < own]
    newer = [release for release in releases if numbers(release)[:2] > own]
    patches = [
        release for release in releases if numbers(release)[:2] == own and not f"{release}.".startswith(f"{version}.")
    ]
    return [(0, version), *enumerate(patches, 1), *enumerate(newer, 1), *enumerate(older, 1)]


def _other_pythons(row: Row) -> list[Row]:
    return [replace(row, python=python) for python in pythons_nearest(row.python)]


def _changed(row: Row, change: RowChange) -> Row:
    return replace(
        row,
        packages=tuple(dict.fromkeys(row.packages + change.packages)),
        env=tuple(sorted({**dict(row.env), **change.env}.items())),
        cudnn=change.cudnn or row.cudnn,
    )
