"""Which results let a command exit 0, and which results no command may lose."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest
from kit.project import Project, stand_in_row
from kit.results import result, write_results

import gpumatrix
from gpumatrix.model.result import CheckResult, Gpu, ProjectResult
from gpumatrix.results.verdicts import status_of

ROW = {"python": "3.11", "torch": "1.0", "lock_digest": "1"}
T4 = Gpu(name="T4", compute_capability="7.5")


def junit_is_red(folder):
    return any(ElementTree.parse(folder / "junit.xml").findall(f".//{tag}") for tag in ("failure", "error"))


def stored(folder, file="results.json"):
    return [(row["name"], row["verdict"]) for row in json.loads((folder / file).read_text())["rows"]]


@pytest.mark.parametrize(
    ("results", "expect", "status"),
    [
        ([result("cpu-verified", **ROW)], None, 0),
        ([result("broken", codes=["numpy-abi"], expect=["numpy-abi"], **ROW)], None, 1),
        ([result("broken", codes=["numpy-abi"], **ROW)], "numpy-abi", 0),
        ([result("predicted-ok", **ROW)], None, 3),
        ([result("predicted-ok", gpus=[T4], **ROW)], None, 3),
        ([result("predicted-broken", codes=["numpy-abi"], **ROW)], "numpy-abi", 3),
        ([result("predicted-broken", codes=["gpu-unsupported"], gpus=[T4], **ROW)], None, 1),
        ([result("predicted-broken", codes=["gpu-unsupported"], gpus=[T4], refused=False, **ROW)], "broken", 3),
        ([result("error", needs_gpu=True, **ROW), result("cpu-verified", 2, **ROW)], None, 3),
        ([result("error", codes=["driver-unusable"], **ROW), result("cpu-verified", 2, **ROW)], None, 3),
        ([result("error", codes=["driver-unusable"], **ROW), result("gpu-verified", 2, gpus=[T4], **ROW)], None, 0),
        ([result("error", gpu="H100", **ROW), result("gpu-verified", 2, gpus=[T4], **ROW)], None, 3),
        ([result("error", gpus=[T4], **ROW), result("gpu-verified", 2, gpus=[T4], driver="580", **ROW)], None, 0),
        ([result("predicted-broken", codes=["numpy-abi"], gpus=[T4], **ROW), result("cpu-verified", **ROW)], None, 0),
        ([result("cpu-verified", **ROW | {"lock_digest": None, "backend": "local"})], None, 3),
        ([result("cpu-verified", **ROW | {"torch": "2.0"})], None, 3),
        ([result("broken", **ROW | {"torch": "2.0", "lock_digest": "2"}), result("cpu-verified", **ROW)], None, 0),
        ([result("cpu-verified", **ROW), result("broken", name="removed", **ROW)], None, 0),
    ],
)
def test_merge_plan_and_junit_agree_on_what_counts(tmp_path, results, expect, status):
    project = Project(tmp_path)
    project.write({"name": "a", "torch": "1.0", "expect": expect})
    write_results(tmp_path / "in.json", *results)
    project.run("merge", "in.json", "--matrix", "matrix.yaml", "--out", "out", status=status)
    assert junit_is_red(tmp_path / "out") == bool(status)
    assert list(project.rows("plan", "--missing-from", "in.json")) == ["a"] * (status == 3)


def test_diff_sees_a_gpu_runners_error_beside_a_later_pass(tmp_path):
    write_results(tmp_path / "old.json", result("cpu-verified", **ROW))
    write_results(tmp_path / "new.json", result("error", 2, needs_gpu=True, **ROW), result("cpu-verified", 3, **ROW))
    assert Project(tmp_path).rows("diff", "old.json", "new.json", status=3)["a"]["change"] == "unjudged"


def test_the_site_does_not_show_a_changed_row_as_its_old_result(tmp_path):
    project = Project(tmp_path)
    project.write({"name": "a", "torch": "2.0"})
    write_results(tmp_path / "old.json", result("cpu-verified", **ROW))
    project.run("merge", "old.json", "--matrix", "matrix.yaml", "--out", "merged", status=3)
    project.run("report", "old.json", "merged", "--out", "site")
    assert json.loads((tmp_path / "site/badges/verified.json").read_text())["message"] == "0 of 1"
    project.run("diff", "old.json", "merged", status=3)


@pytest.mark.parametrize(
    ("code", "blocked_on", "gpus", "status"),
    [
        ("library-not-found", "cuda:0", [], 1),
        ("library-not-found", "cuda:0", [T4], 0),
        ("library-not-found", "cpu", [], 0),
        ("file-collision", None, [T4], 1),
        ("import-crash", None, [], 0),
    ],
)
def test_expect_excuses_a_projects_failure_only_where_its_fault_stops_a_framework(code, blocked_on, gpus, status):
    blocked = CheckResult(id="to.x", area="to", device=blocked_on, outcome="not-run", code=code)
    failing = ProjectResult(outcome="fail")
    assert (
        status_of(result("broken", codes=[code], expect=[code], checks=[blocked], gpus=gpus, project=failing)) == status
    )


def test_a_later_run_of_the_project_alone_does_not_bury_a_failure_of_the_checks(tmp_path):
    again = ProjectResult(outcome="pass", measured_at="2026-01-03T00:00:00Z")
    failed = result("broken", 2, project=ProjectResult(outcome="fail"), **ROW)
    write_results(tmp_path / "in.json", result("cpu-verified", 1, project=again, **ROW), failed)
    row = Project(tmp_path).rows("merge", "in.json")["a"]
    assert (row["verdict"], row["project"]["outcome"]) == ("broken", "pass")


@pytest.mark.parametrize("command", [["merge"], ["merge", "--matrix", "matrix.yaml"], ["report"]], ids=" ".join)
def test_a_folder_keeps_what_it_held(tmp_path, command):
    project = Project(tmp_path)
    project.write({"name": "a", "torch": "1.0"})
    write_results(tmp_path / "out/results.json", result("gpu-verified", gpus=[T4], **ROW), result("broken", name="b"))
    write_results(tmp_path / "cpu.json", result("cpu-verified", **ROW))
    done = project.run(*command, "cpu.json", "--out", "out")
    assert sorted(stored(tmp_path / "out")) == [("a", "cpu-verified"), ("a", "gpu-verified"), ("b", "broken")]
    assert "also keeps 2" in done.stdout + done.stderr


def test_a_run_keeps_other_rows_a_verdict_before_an_error_and_what_it_supersedes(project, index):
    write_results(project.out / "results.json", result("cpu-verified", name="of-another-matrix", **ROW))
    project.write(stand_in_row("a"))
    project.run("run", "--backend", "venv")
    project.run("run", "--backend", "venv", "--require-gpu", status=3)
    assert stored(project.out) == [("a", "error"), ("a", "broken"), ("of-another-matrix", "cpu-verified")]
    project.write(stand_in_row("a", "2.0"))
    project.run("run", "--backend", "venv")
    assert (project.stored()["a"]["torch"], junit_is_red(project.out)) == ("2.0", False)
    assert stored(project.out, "superseded.json") == [("a", "broken")]


def test_writers_with_different_caches_lose_none_of_each_others_rows(tmp_path):
    script = """
import sys
from pathlib import Path
from gpumatrix.report.run_folder import Output
from gpumatrix.model.row import Matrix, Row
from gpumatrix.results.rows import row_result
rows = tuple(Row(f"{side}{n}", frameworks={"torch": "1"}) for side in "ab" for n in range(25))
output = Output(Path("out"), Matrix(Path("matrix.yaml"), rows), None, print)
for row in rows:
    if row.name[0] == sys.argv[1]:
        output.record([row_result(row, None, "cpu-verified")])
"""

    def write(side):
        env = {**os.environ, "GPUMATRIX_CACHE": str(tmp_path / side)}
        subprocess.run([sys.executable, "-c", script, side], env=env, cwd=tmp_path, check=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, "ab"))
    assert len(stored(tmp_path / "out")) == 50


@pytest.mark.parametrize(
    "edit",
    [
        "echo 'raise SystemExit' > {site}/added.pth",
        "sed -i s/stand-in/standing/ {site}/torch/__init__.py",
        "rm {site}/torch/bulk",
    ],
    ids=["added", "changed", "removed"],
)
@pytest.mark.long
def test_a_measurement_sees_the_locks_files_and_no_others(project, edit):
    project.write(stand_in_row("a", env={"SITE": "{site-packages}"}))
    project.run("shell", "a", "--backend", "venv", "--", "sh", "-c", edit.format(site='"$SITE"'))
    project.run("run", "--backend", "venv", "--force")
    assert project.outcomes() == {"a": "checked"}
    (site,) = project.cache.glob("venvs/*/lib/*/site-packages")
    assert ((site / "added.pth").exists(), (site / "torch/bulk").exists()) == (False, True)


def test_a_cache_on_a_noexec_mount_is_the_machines_fault(project, index):
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o noexec none "$0" && exec "$@"']
    if not shutil.which("unshare") or subprocess.run([*mount, project.cache, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    project.write(stand_in_row("a"))
    variables = [f"{name}={value}" for name, value in project.env.items()]
    run = ["env", *variables, sys.executable, "-m", "gpumatrix", "run", "--backend", "venv"]
    done = subprocess.run([*mount, project.cache, *run], cwd=project.folder, capture_output=True, text=True)
    assert (done.returncode, project.verdicts(), "noexec" in done.stdout) == (3, {"a": "error"}, True)


@pytest.mark.parametrize("command", [["run", "--backend", "venv"], ["predict"]], ids=lambda command: command[0])
@pytest.mark.parametrize("gap", ["of a dependency", "for this Python"])
@pytest.mark.slow
def test_a_release_that_the_mirror_lacked_is_asked_for_again(project, index, command, gap):
    index.add("six", "1.0")
    index.add("torch", "4.0", ["six>=2"], tag="py3-none-any" if gap == "of a dependency" else "py312-none-any")
    project.write({"name": "a", "torch": "4.0"})
    assert project.rows(*command, status=1)["a"]["verdict"] == "conflict"
    index.page_status = 503
    assert project.rows(*command, status=1)["a"]["verdict"] == "conflict"
    index.page_status = None
    index.add("six", "2.0")
    index.add("torch", "4.0", ["six>=2"])
    assert project.rows(*command, status=1)["a"]["verdict"] in ("broken", "predicted-broken")


def test_a_conflict_as_of_an_earlier_day_is_not_ended_by_a_later_release(project, index):
    index.add("six", "1.0")
    index.uploaded[index.add("six", "2.0").name] = "2024-01-01T00:00:00Z"
    index.add("torch", "4.0", ["six>=2"])
    project.write({"name": "a", "torch": "4.0", "expect": "conflict"})
    project.run("lock", "--as-of", "2022-01-01")
    assert project.rows("run", "--backend", "venv")["a"]["verdict"] == "conflict"


def test_an_exception_of_ours_is_not_a_rows_fault(project):
    (project.folder / "sitecustomize.py").write_text("import gpumatrix.commands.plan as plan; plan.row_json = int")
    project.env["PYTHONPATH"] = f"{project.folder}:{Path(gpumatrix.__file__).parents[1]}"
    project.write(stand_in_row("a"))
    assert "gpumatrix itself failed" in project.run("plan", "--json", status=3).stderr


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("ci slurm --runner X --install Y --branch Z", "--runner --install --branch"),
        ("ci github --partition P --install ./Y", "--partition"),
        ("ci gitlab --branch Z --gpus 2 --install ./Y", "--branch --gpus"),
        ("ci slurm --gpus 2", ""),
        ("diff in.json in.json --json --markdown", "--markdown"),
        ("report in.json --block counts", "--block"),
        ("plan --busy-shards 2 --json", "--json"),
        ("repair --attempts 2 --backend venv", "--attempts --backend"),
        ("run --backend venv --base-image other", "--base-image"),
    ],
)
def test_no_option_is_ignored_without_a_word(project, line, options):
    project.write(stand_in_row("a"))
    write_results(project.folder / "in.json", result("cpu-verified"))
    said = project.run(*line.split(), status=None).stderr
    assert " ".join(text.split()[1] for text in said.splitlines() if text.startswith("warning: ")) == options
