"""Random sequences of edit, lock, run, fail, merge and diff, against a model of which results count.

The commands are the real ones. Only the resolver, the backend and the checks are made up, and each measurement carries
its number in the model's log, so that the model never asks our code what a result is for.
"""

import contextlib
import itertools
import json
import shutil
import tempfile
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock
from xml.etree import ElementTree

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from gpumatrix.backends.docker.backend import DockerOptions
from gpumatrix.backends.hardware import Device, Hardware
from gpumatrix.backends.protocol import Runtime
from gpumatrix.commands.merge import merge_files
from gpumatrix.commands.plan import Selection
from gpumatrix.commands.report import gather_results
from gpumatrix.commands.run import run_matrix
from gpumatrix.digests import digest_of
from gpumatrix.errors import MachineError
from gpumatrix.evaluate.options import MeasureOptions
from gpumatrix.model.finding import Finding
from gpumatrix.model.lock import Lock, Wheel
from gpumatrix.model.platforms import LINUX
from gpumatrix.model.result import Gpu, ProjectResult
from gpumatrix.report.site.cell_status import cells_of
from gpumatrix.results.counting import exit_status
from gpumatrix.results.diff import diff_results, diff_status
from gpumatrix.subjects.matrix.listing import open_matrix
from gpumatrix.subjects.matrix.locking import ensure_locks
from gpumatrix.system.leases import Lease

NAMES, FOLDERS = st.sampled_from("ab"), st.sampled_from(["out-1", "out-2"])
MACHINES = {"cpu": Hardware(), "gpu": Hardware((Device("GPU-0", Gpu(name="made up")),), "550")}
FAULTS = {"works": (), "known": ("numpy-abi",), "more": ("numpy-abi", "check-failed")}


@dataclass(frozen=True)
class Measurement:
    name: str
    request: tuple
    release: int  # of the index, when the row was locked
    machine: str
    codes: tuple


class Fleet(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.rows = {name: {"torch": "1.0", "env": {"ROW": name}, "expect": None} for name in "ab"}
        self.release, self.locks, self.code = 0, {}, 0
        self.next_ending, self.project_passes = "works", True
        self.log, self.project_log, self.held = [], [], {}
        self.last_merge, self.gpu_errors = None, {}
        (self.folder / "project").mkdir()
        self.save()

        ticks = itertools.count()
        self.now = lambda *_: datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(seconds=next(ticks))
        self.backend = SimpleNamespace(
            platform=LINUX,
            name="made up",
            runtime=lambda job: Runtime("the same"),
            open=lambda *_: contextlib.nullcontext(),
        )
        builder = SimpleNamespace(backend=self.backend, built=lambda *_: contextlib.nullcontext(Lease("")))
        self.patch = pytest.MonkeyPatch()
        for target, value in {
            "results.rows.now": self.now,
            "results.counting.datetime": SimpleNamespace(now=self.now),
            "subjects.matrix.locking.lock_row": self.lock_row,
            "evaluate.measure.choose_backend": lambda *_: (self.backend, MACHINES[self.machine]),
            "evaluate.measure.Builder": lambda *_, **__: builder,
            "evaluate.measure.refusals": lambda *_: (),
            "report.run_log.show_plan": lambda *_: None,
            "evaluate.row_measurer.examine": self.examine,
            "evaluate.row_measurer.result_fields": lambda fields, _: fields,
            "evaluate.row_measurer.run_project_tests": self.run_project_tests,
            "evaluate.project_tests.snapshot._known_to_git": lambda root: [],
            "system.files.os.fsync": lambda file: None,
        }.items():
            self.patch.setattr(f"gpumatrix.{target}", value)

    def teardown(self):
        self.patch.undo()
        shutil.rmtree(self.folder)

    # The made-up parts.

    def lock_row(self, row, *_, **__):
        self.locks[row.name] = row.frameworks["torch"], self.release
        wheel = Wheel(name="torch", version="1", file="a.whl", sha256=digest_of(self.locks[row.name]), size=1)
        return Lock(row=row.resolver_input, as_of=date(2026, 1, 1), wheels=[wheel])

    def examine(self, *_, **__):
        if self.next_ending == "error":
            raise MachineError("made up", "")
        codes, hardware = FAULTS[self.next_ending], MACHINES[self.machine]
        self.log.append(Measurement(self.running, *self.setup(self.running), self.machine, codes))
        return {
            "verdict": "broken" if codes else f"{self.machine}-verified",
            "findings": [Finding(code=code, message="", fix="") for code in codes],
            "notes": [str(len(self.log) - 1)],
            "gpus": hardware.target.gpus,
            "driver": hardware.driver,
        }

    def run_project_tests(self, snapshot, *_):
        self.project_log.append((self.code, self.project_passes))
        outcome, number = "pass" if self.project_passes else "fail", str(len(self.project_log) - 1)
        return ProjectResult(outcome=outcome, detail=number, digest=snapshot.digest, measured_at=self.now())

    def save(self):
        rows = [{"name": name, **row} for name, row in self.rows.items()]
        (self.folder / "matrix.yaml").write_text(json.dumps({"rows": rows, "project": "project"}))
        (self.folder / "project/code.py").write_text(str(self.code))
        self.matrix = open_matrix(self.folder / "matrix.yaml")

    # The model.

    def setup(self, name):
        """The row's request and its lock, which is None if it is not locked as it stands."""
        torch, release = self.locks.get(name, (None, None))
        return (self.rows[name]["torch"], self.rows[name]["env"]), release if torch == self.rows[name][
            "torch"
        ] else None

    def read(self, folder, file="results.json"):
        path = self.folder / folder / file
        return [row for row in json.loads(path.read_text())["rows"] if row["notes"]] if path.exists() else []

    def counted(self, name, stored):
        """For each machine, the latest measurement of the row as it stands, and whether its project then passes."""
        latest = {}
        for row in stored:
            number = int(row["notes"][0])
            seen = self.log[number]
            if (seen.name, seen.request, seen.release) == (name, *self.setup(name)):
                tried = int(row["project"]["detail"])
                numbers = number, (self.project_log[tried][0] == self.code, tried)
                latest[seen.machine] = tuple(map(max, numbers, latest.get(seen.machine, numbers)))
        return [(self.log[number], *self.project_log[tried]) for number, (_, tried) in latest.values()]

    def status(self, name, stored, folders=()):
        counted = self.counted(name, stored)
        awaits_gpu = any(self.gpu_errors.get((folder, name)) == self.setup(name) for folder in folders)
        if awaits_gpu and not any(seen.machine == "gpu" for seen, _, _ in counted):
            return 3
        if not any(code == self.code for _, code, _ in counted):
            return 3
        expected = tuple(filter(None, [self.rows[name]["expect"]]))
        return int(any(seen.codes != expected or (code == self.code and not passed) for seen, code, passed in counted))

    # What people and machines do.

    @initialize(ending=st.sampled_from([*FAULTS, "error"]), machine=st.sampled_from(list(MACHINES)))
    def start_with_a_run(self, ending, machine):
        """Or most sequences would merge nothing."""
        self.fail(ending, True)
        self.run({"a", "b"}, "out-1", machine, "a", force=False)
        self.fail("works", True)

    @rule(name=NAMES, key=st.sampled_from(["torch", "env", "expect"]))
    def edit_a_row(self, name, key):
        choices = {"torch": ["1.0", "2.0"], "env": [{"ROW": name}, {"ROW": name * 2}], "expect": [None, "numpy-abi"]}[
            key
        ]
        self.rows[name][key] = choices[self.rows[name][key] == choices[0]]
        self.save()

    @rule()
    def edit_the_project(self):
        self.code = 1 - self.code
        self.save()

    @rule(release=st.integers(0, 1), upgrade=st.booleans())
    def lock(self, release, upgrade):
        self.release = release
        ensure_locks(self.matrix, self.matrix.rows, print, upgrade=upgrade)

    @rule(ending=st.sampled_from([*FAULTS, "error"]), project_passes=st.booleans())
    def fail(self, ending, project_passes):
        self.next_ending, self.project_passes = ending, project_passes

    @rule(
        names=st.sets(NAMES, min_size=1),
        out=FOLDERS,
        machine=st.sampled_from(list(MACHINES)),
        cache=NAMES,
        force=st.booleans(),
    )
    def run(self, names, out, machine, cache, force):
        self.machine = machine
        self.patch.setenv("GPUMATRIX_CACHE", str(self.folder / f"cache-{cache}"))
        for self.running in sorted(names):
            options = MeasureOptions("venv", DockerOptions(), force=force)
            rows = self.matrix.select([self.running])
            (ended,) = run_matrix(self.matrix, rows, self.folder / out, options, MagicMock())
            if machine == "gpu" or self.gpu_errors.get((out, self.running)) != self.setup(self.running):
                has_failed = (machine, ended.verdict) == ("gpu", "error")
                self.gpu_errors[out, self.running] = has_failed and self.setup(self.running)
            if ended.verdict == "error":
                assert (self.next_ending, exit_status([ended])) == ("error", 3)
                continue
            row = json.loads(ended.model_dump_json())
            assert exit_status([ended]) == self.status(self.running, [row]) != 3
            # What it reuses is never contradicted by something later in its own folder.
            same_machine = [other for other in self.read(out) if other["gpus"] == row["gpus"]]
            assert self.status(self.running, same_machine) == self.status(self.running, [row])
            seen = self.log[int(row["notes"][0])]
            self.held.setdefault(out, set()).add(repr((seen.name, seen.request, seen.release, seen.machine)))

    @rule(folders=st.sets(FOLDERS, min_size=1))
    def merge_and_diff(self, folders):
        paths = [self.folder / folder for folder in sorted(folders)]
        for path in paths:
            path.mkdir(exist_ok=True)
        stored, out = [row for folder in folders for row in self.read(folder)], self.folder / "merged"
        shutil.rmtree(out, ignore_errors=True)
        merged = merge_files(paths, self.matrix.file, out)
        is_red = any(ElementTree.parse(out / "junit.xml").findall(f".//{tag}") for tag in ("failure", "error"))
        missing = {row.name for row in Selection(missing_from=out).rows(self.matrix)}
        site = {cell.name: cell.status.key for cell in cells_of(gather_results([out], with_atlas=False).rows)}
        assert is_red == bool(merged.status)

        locked = [name for name in self.rows if self.setup(name)[1] is not None]
        for name in self.rows.keys() - locked:  # with no lock to compare, at least the request must be the same
            requests = [seen.request for row in stored if (seen := self.log[int(row["notes"][0])]).name == name]
            assert self.setup(name)[0] in requests or (name in missing and site[name] == "unknown")
        for name in locked:
            assert (name in missing) == (self.status(name, stored, folders) == 3)
            weightiest = sorted((seen for seen, _, _ in self.counted(name, stored)), key=lambda seen: seen.machine)[-1:]
            assert site[name] == next(("broken" if seen.codes else seen.machine for seen in weightiest), "unknown")
        if len(locked) < len(self.rows):
            return
        assert merged.status == max(self.status(name, stored, folders) for name in locked)

        working = {(name, seen.machine): not seen.codes for name in locked for seen, _, _ in self.counted(name, stored)}
        if self.last_merge:
            before, results = self.last_merge
            got_worse = any(before.get(key) and not works for key, works in working.items())
            lost_a_row = {name for name, _ in before} - {name for name, _ in working}
            if got_worse or lost_a_row:
                assert diff_status(diff_results(results, merged.results))
        assert diff_status(diff_results(merged.results, merged.results)) != 1
        self.last_merge = working, merged.results

    @invariant()
    def nothing_that_was_stored_is_lost(self):
        for out, setups in self.held.items():
            kept = (self.log[int(row["notes"][0])] for row in self.read(out) + self.read(out, "superseded.json"))
            assert setups <= {repr((seen.name, seen.request, seen.release, seen.machine)) for seen in kept}


TestFleet = pytest.mark.slow(Fleet.TestCase)
TestFleet.settings = settings(max_examples=80, stateful_step_count=30)


@pytest.fixture
def fleet():
    yield (made := Fleet())
    made.teardown()


def test_an_edit_of_the_project_that_is_undone_leaves_no_gap(fleet):
    for _ in range(3):
        fleet.run({"a", "b"}, "out-1", "cpu", "a", force=False)
        assert merge_files([fleet.folder / "out-1"], fleet.matrix.file, None).status == 0
        fleet.edit_the_project()


def test_a_projects_failure_is_tried_again_and_its_pass_is_not(fleet):
    for passes in (False, True, False):
        fleet.fail("works", passes)
        fleet.run({"a"}, "out-1", "cpu", "a", force=False)
    assert (len(fleet.log), fleet.project_log) == (1, [(0, False), (0, True)])


@pytest.mark.parametrize("out", ["out-1", "out-2"])
def test_a_gpu_runners_error_outlasts_a_pass_without_a_gpu(fleet, out):
    statuses = []
    for ending, machine, folder in [("error", "gpu", "out-1"), ("works", "cpu", out), ("works", "gpu", out)]:
        fleet.fail(ending, True)
        fleet.run({"a", "b"}, folder, machine, "a", force=False)
        statuses.append(merge_files(list(fleet.folder.glob("out-*")), fleet.matrix.file, None).status)
    assert statuses == [3, 3, 0]
