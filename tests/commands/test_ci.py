"""The files that `ci` writes: checked by the services' schemas, and their commands run here in order."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from installer.sources import WheelFile
from kit.github import GitHub
from kit.project import Project, stand_in_row
from kit.results import result, write_results

from gpumatrix.system.code_version import code_version, folder_version

ROOT = Path(__file__).parents[2]
TOOLS = Path(sys.executable).parent
WORKFLOW = ".github/workflows/gpumatrix.yml"


def fits_schema(schema, *files):
    subprocess.run([TOOLS / "check-jsonschema", "--builtin-schema", f"vendor.{schema}", *files], check=True)


@pytest.fixture
def written(project):
    project.write(stand_in_row("a"), stand_in_row("b", "2.0"))
    for service in ("github", "gitlab"):
        project.run("ci", service, "--gpus", "0", "--shards", "2", "--install", ROOT)
    return project


def test_the_files_fit_their_schemas(written):
    fits_schema("github-workflows", written.folder / WORKFLOW, *ROOT.glob(".github/workflows/*"))
    fits_schema("gitlab-ci", written.folder / ".gitlab-ci.yml")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint, which .ci/run installs")
def test_the_workflows_pass_actionlint(written):
    done = subprocess.run(["actionlint", written.folder / WORKFLOW, *ROOT.glob(".github/workflows/*")], cwd=ROOT)
    assert done.returncode == 0


def test_no_fork_starts_the_workflow_and_only_publishing_may_write(written):
    workflow = yaml.safe_load((written.folder / WORKFLOW).read_text())
    assert set(workflow[True]) == {"push", "schedule", "workflow_dispatch"}  # YAML reads `on` as true
    assert workflow["permissions"] == {}
    assert [name for name, job in workflow["jobs"].items() if "write" in job["permissions"].values()] == ["publish"]


def test_this_repositorys_workflow_is_what_the_command_writes(tmp_path):
    shutil.copy(ROOT / "matrix.yaml", tmp_path)
    Project(tmp_path).run("ci", "github", "--install", ".", "--shards", "3", "--atlas")
    assert (tmp_path / WORKFLOW).read_text() == (ROOT / WORKFLOW).read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--shards", "129", "--runner", "a", "--runner", "b"], "at most 128"),
        (["--runner", "${{ secrets.X }}"], "--runner"),
        (["--shards", "3"], "exists already"),
    ],
)
def test_what_cannot_work_is_refused_and_nothing_is_overwritten(written, arguments, words):
    before = (written.folder / WORKFLOW).read_text()
    assert words in written.run("ci", "github", *arguments, status=2).stderr
    assert (written.folder / WORKFLOW).read_text() == before


class Runner:
    """Gives each job a clean checkout, with this gpumatrix already installed."""

    def __init__(self, project, folder):
        self.project, self.folder, self.jobs = project, folder, 0

    def checkout(self):
        self.jobs += 1
        work = self.folder / f"job-{self.jobs}"
        work.mkdir(parents=True)
        shutil.copy(self.project.folder / "matrix.yaml", work)
        return work

    def shell(self, script, work, **variables):
        # With no engine to answer, `auto` takes the venv backend.
        env = {
            **os.environ,
            **self.project.env,
            "PATH": f"{TOOLS}:{os.environ['PATH']}",
            "DOCKER_HOST": "unix:///absent",
        }
        return subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=work, env=env | variables).returncode


def run_github(runner, github, event, jobs=("plan", "run", "merge")):
    """Returns the merge's summary, and the step at which it failed."""
    workflow = yaml.safe_load((runner.project.folder / WORKFLOW).read_text())
    artifacts, outputs = runner.folder / "artifacts", {}

    def job(name, shard="", number=0):
        work = runner.checkout()
        files = {name: str(work / name) for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        known = {"matrix.shard": shard, "job-index": str(number), "github.token": github.token}
        known["'--upgrade'"] = "--upgrade" if event == "schedule" else ""

        def evaluated(text):
            return re.sub(r"\$\{\{.*?\}\}", lambda found: next(known[key] for key in known if key in found[0]), text)

        for step in workflow["jobs"][name]["steps"]:
            action, given = step.get("uses", ""), step.get("with", {})
            if "run" in step and step["name"] != "Install gpumatrix":
                env = {key: evaluated(value) for key, value in step.get("env", {}).items()}
                if runner.shell(step["run"], work, **workflow["env"], **github.variables, **files, **env):
                    return work, step["name"]
            elif "upload-pages" in action:
                if "pages=true" in (work / "GITHUB_OUTPUT").read_text():
                    github.site = work / given["path"]
            elif given.get("name") == "gpumatrix-site":
                github.add_artifact(work / given["path"])
            elif "upload" in action:
                shutil.copytree(work / given["path"], artifacts / evaluated(given["name"]))
            elif "download" in action:
                for found in artifacts.glob(given.get("pattern") or given["name"]):
                    shutil.copytree(found, work / given["path"] / (found.name if "pattern" in given else ""))
        if (work / "GITHUB_OUTPUT").exists():
            outputs.update(line.split("=", 1) for line in (work / "GITHUB_OUTPUT").read_text().splitlines())
        return work, None

    if "plan" in jobs:
        assert job("plan")[1] is None
        for number, shard in enumerate(json.loads(outputs["shards"])):
            assert job("run", shard, number)[1] is None
    work, failed_step = job("merge")
    return (work / "GITHUB_STEP_SUMMARY").read_text(), failed_step


@pytest.fixture
def github():
    with closing(GitHub()) as github:
        yield github


@pytest.mark.slow
def test_the_github_workflow_finds_a_regression_in_a_private_repository_with_no_pages(written, github, tmp_path):
    runner = Runner(written, tmp_path / "runner")
    summary, failed_step = run_github(runner, github, "schedule")
    assert ("| a |" in summary, "| b |" in summary, "No earlier results" in summary, failed_step) == (*[True] * 3, None)
    last = github.folders[0] / "runs/results.json"
    last.write_text(last.read_text().replace('"broken",\n   "findings"', '"cpu-verified",\n   "findings"'))
    assert github.site is None
    github.pages = {"build_type": "workflow", "public": False}
    summary, failed_step = run_github(runner, github, "push", jobs=["merge"])
    assert "### Regressions" in summary
    assert failed_step.startswith("Fail on")
    assert (github.site / "index.html").exists()


def test_the_last_results_are_the_branchs_own_or_else_those_on_a_public_site(tmp_path, github):
    project = Project(tmp_path / "project")
    project.write(stand_in_row("a"))
    project.run("ci", "github", "--install", ".")
    steps = yaml.safe_load((project.folder / WORKFLOW).read_text())["jobs"]["merge"]["steps"]
    [step] = [step for step in steps if step.get("id") == "last"]
    runner = Runner(project, tmp_path / "runner")

    def site(text):
        (tmp_path / text / "runs").mkdir(parents=True)
        (tmp_path / text / "runs/results.json").write_text(text)
        return tmp_path / text

    def found():
        (last := (work := runner.checkout()) / "published/results.json").parent.mkdir()
        given = {**step["env"], **github.variables, "TOKEN": github.token, "GITHUB_OUTPUT": "output"}
        if runner.shell(step["run"], work, **given):
            return "stopped"
        return last.read_text() if last.exists() else None, (work / "output").read_text().strip()

    github.add_artifact(site("expired"), expired=True)
    github.site, github.pages = site("published"), {"build_type": "legacy", "public": True}
    assert found() == (None, "pages=false")
    github.pages = {"build_type": "workflow", "public": False}
    assert found() == (None, "pages=true")
    github.pages["public"] = True
    assert found() == ("published", "pages=true")
    github.add_artifact(site("older"))
    github.add_artifact(site("newer"))
    github.add_artifact(site("of a fork"), head_repository_id=2)
    github.add_artifact(site("of a branch"), head_branch="other")
    assert found() == ("newer", "pages=true")
    github.token = "expired"
    assert found() == "stopped"


@pytest.mark.slow
def test_the_gitlab_pipeline_runs_through_to_junit_and_pages(written, tmp_path):
    pipeline = yaml.safe_load((written.folder / ".gitlab-ci.yml").read_text())
    runner, artifacts = Runner(written, tmp_path / "runner"), tmp_path / "artifacts"
    artifacts.mkdir()
    for name in ("plan", "run", "merge", "pages"):
        for node in range(1, pipeline[name].get("parallel", 1) + 1):
            work = shutil.copytree(artifacts, runner.checkout(), dirs_exist_ok=True)
            given = {"CI_NODE_INDEX": str(node), "CI_JOB_ID": str(runner.jobs), "CI_PIPELINE_SOURCE": "schedule"}
            assert runner.shell("\n".join(pipeline[name]["script"]), work, **pipeline["variables"], **given) == 0
            for path in pipeline[name]["artifacts"]["paths"]:
                shutil.copytree(work / path, artifacts / path, dirs_exist_ok=True)
    assert (artifacts / pipeline["merge"]["artifacts"]["reports"]["junit"]).read_text().count("<testsuite ") == 2
    assert (artifacts / "public/index.html").exists()


def test_by_default_every_job_installs_a_wheel_that_is_written_beside_the_pipeline(tmp_path):
    project = Project(tmp_path)
    project.write(stand_in_row("a"))
    (tmp_path / "requirements.txt").write_text("torch\n")
    (tmp_path / ".gitignore").write_text("*.whl\n")
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    for service in ("github", "gitlab"):
        assert "git ignores .gpumatrix" in project.run("ci", service).stderr
    files = [*tmp_path.glob(".github/workflows/*"), tmp_path / ".gitlab-ci.yml"]
    [install] = {re.search('GPUMATRIX_INSTALL: "(.*)"', file.read_text())[1] for file in files}
    with WheelFile.open(tmp_path / install) as wheel:
        wheel.validate_record()
        assert "gpumatrix.cli:main" in wheel.read_dist_info("entry_points.txt")
    with zipfile.ZipFile(tmp_path / install) as wheel:
        assert "gpumatrix/report/ci/templates/github.yml.j2" in wheel.namelist()
    (tmp_path / install).write_text("mine")
    assert "exists already" in project.run("ci", "github", status=2).stderr
    assert "anybody could publish" in project.run("ci", "github", "--force", "--install", "gpumatrix==0.1").stderr
    assert (tmp_path / install).read_text() == "mine"


@pytest.mark.slow
def test_the_install_step_gives_a_gpumatrix_that_works_outside_the_checkout(written, tmp_path):
    written.run("ci", "github", "--force")
    shutil.copytree(written.folder / ".gpumatrix", tmp_path / ".gpumatrix")
    workflow = yaml.safe_load((written.folder / WORKFLOW).read_text())
    write_results(tmp_path / "results.json", result("cpu-verified"))
    script = workflow["jobs"]["plan"]["steps"][1]["run"] + '\n"$(cat "$GITHUB_PATH")/gpumatrix" report results.json'
    given = {"RUNNER_TEMP": str(tmp_path), "GITHUB_PATH": str(tmp_path / "path"), **workflow["env"]}
    assert Runner(written, tmp_path).shell(script, tmp_path, PIP_COMPILE="false", **given) == 0
    assert (tmp_path / "gpumatrix-site/site.js").exists()
    [installed] = tmp_path.glob("gpumatrix/lib/*/site-packages/gpumatrix")
    assert folder_version(str(installed)) == code_version()  # the atlas too
