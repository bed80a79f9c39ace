"""The one-file kit, on miniature frameworks. Any GPU here is a fake, or an edit to a stored file."""

import json
import lzma
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from diagnose.planted import HEALTHY, Planted
from hypothesis import given
from hypothesis import strategies as st
from kit.driver import T4, driver, uuid_of
from kit.project import RECOMMEND, Project, wait_until

import gpumatrix
from gpumatrix.backends.interpreters import find_interpreter
from gpumatrix.commands.kit import write_kit
from gpumatrix.conformance.kit.privacy import private_texts, scrubber
from gpumatrix.model.result import Results
from gpumatrix.results import atlas
from gpumatrix.results.rows import version_of
from gpumatrix.results.store import results_json

# Real torch 2.16.0, on a machine with no GPU.
STORED = Path(__file__).parents[1] / "results/kit-format-1.json"


@pytest.fixture(scope="session")
def kit(tmp_path_factory, wheels_of_pytest):
    file = tmp_path_factory.mktemp("kit") / "gpumatrix.pyz"
    assert write_kit(file) < 10**7
    return file


@pytest.fixture
def env(tmp_path):
    (tmp_path / "home of alice").mkdir()
    return Planted(tmp_path / "home of alice").install(*HEALTHY)


def run_kit(kit, env, *arguments, python=None):
    command = [python or env.python, kit, *arguments]
    return subprocess.run(command, env=env.variables, cwd=env.root, capture_output=True, text=True)


def merged(folder, *arguments):
    (row,) = Project(folder).rows("merge", *arguments).values()
    return row


def outcomes(row):
    return {(check["id"], check["device"]): check["outcome"] for check in row["checks"]}


def test_its_verdict_findings_and_checks_are_doctors(kit, env):
    env.install("nvidia-cudnn-cu12==9.1.0.70").append("torch", "raise ImportError('a stand-in')")
    done = run_kit(kit, env, "--out", "result.json", "--where", "A lab")
    assert (done.returncode, "fail: coexistence.torch-first" in done.stdout) == (1, True)
    ours = merged(env.root, "result.json")
    (doctors,) = Project(env.root).rows("doctor", "--full", "--python", env.python, status=1).values()
    for key in ("verdict", "installed", "builds", "not_examined"):
        assert ours[key] == doctors[key]
    assert outcomes(ours) == outcomes(doctors)
    assert [found["message"] for found in ours["findings"]] == [found["message"] for found in doctors["findings"]]
    assert (ours["name"], ours["where"][:7]) == ("py3.11-torch2.8.0-tf2.20.0-as-installed", "A lab, ")


def test_its_file_tells_nothing_of_whose_machine_it_is(kit, env):
    env.install("opencv-python").uninstall("tensorflow")
    host, foreign = socket.gethostname(), env.root / "acme-secret/lib"
    foreign.mkdir(parents=True)
    shutil.copy(env.site / "nvidia/cudnn/lib/libcudnn.so.9", foreign)
    env.append(
        "torch", f"raise ImportError('alice@{host} {uuid_of(0)} /scratch/bob/x https://t0ken@corp/ ' + __file__)"
    )
    env.variables.update(USER="alice", LD_LIBRARY_PATH=f"{foreign}:{driver(T4)}", CUDA_VISIBLE_DEVICES=uuid_of(0))
    run_kit(kit, env)
    text = (env.root / "result.json").read_text()
    private = ["alice", "acme", "bob", "t0ken", "opencv-python", uuid_of(0)[:10], str(env.root.parent), f"@{host}"]
    assert ([word for word in private if word in text], private_texts(json.loads(text))) == ([], [])
    row = merged(env.root, "result.json")
    assert (row["gpus"][0]["name"], row["findings"][0]["code"]) == ("Tesla T4", "import-crash")


@given(st.from_regex(r"[a-z]{3,8}", fullmatch=True), st.sampled_from(["/home/{}", "/data/{}/x", "user {}:", "/usr/{}"]))
def test_a_users_name_goes_from_any_text_and_from_no_identifier(user, form):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("USER", f"{user}0")
        scrubbed = scrubber(None, "/unpacked")(
            {"name": f"{user}0", "detail": f"at {form.format(f'{user}0')} it failed"}
        )
    assert (scrubbed["name"], f"{user}0" in scrubbed["detail"]) == (f"{user}0", False)


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("gcc -I/srv/thesis/include -L/scratch/asmith/lib -lm", "gcc -I{folder-1} -L{folder-2} -lm"),
        ("/library/asmith/x, /usr/people/asmith, ~/thesis/x", "{folder-1}, {folder-2}, {folder-3}"),
        ("/scratch/Jane Doe/my own work/libx.so: no such file", "{folder-1}/libx.so: no such file"),
        ("/srv/a/libx.so.9 shadows nvidia/lib/libx.so.9", "{folder-1}/libx.so.9 shadows nvidia/lib/libx.so.9"),
        ("/nfs/Doe, Jane (lab)", "{folder-1}"),
        ("to 10.3.9.90<4000>, with cuRAND 10.3.9.90", "to {address}, with cuRAND 10.3.9.90"),
        ("/usr/local/cuda-12.8/lib64 and /usr/local/acme/lib", "/usr/local/cuda-12.8/lib64 and {folder-1}"),
    ],
)
def test_a_private_path_goes_whole(monkeypatch, text, scrubbed):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/lib:/nfs/Doe, Jane (lab)")
    assert scrubber(None, "/unpacked")(text) == scrubbed
    assert (bool(private_texts(text)), private_texts(scrubbed)) == (True, [])


def test_a_driver_that_does_not_start_is_named_there_and_here(kit, env):
    env.variables["LD_LIBRARY_PATH"] = driver(T4, cuda_error=802)
    done = run_kit(kit, env)
    assert (done.returncode, "Fabric Manager" in done.stdout) == (3, True)
    row = merged(env.root, "result.json")
    assert (row["verdict"], [finding["code"] for finding in row["findings"]]) == ("error", ["driver-unusable"])


@pytest.mark.parametrize("stage", ["being examined", "during detection.torch-imports"])
def test_a_run_that_is_cut_off_leaves_a_file_that_verifies_nothing_and_may_be_written_over(kit, env, stage):
    env.append("torch", f"time.sleep(600 * ({stage == 'being examined'} or 'pytest' in sys.modules))")
    out = env.root / "result.json"
    with subprocess.Popen([env.python, kit], env=env.variables | {"TMPDIR": env.root}, cwd=env.root) as process:
        wait_until(lambda: out.exists() and stage in out.read_text())
        process.send_signal(signal.SIGKILL)
    row = merged(env.root, "result.json")
    assert (row["verdict"], stage in row["findings"][-1]["message"]) == ("error", True)
    assert "has neither" in run_kit(kit, env, python=sys.executable).stderr


def test_it_runs_on_python_3_7_with_nothing_installed(kit, env, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/torch.py").write_text("__version__ = '1'")
    env.variables.update(PYTHONPATH="../site", PYTHONNOUSERSITE="1")
    assert run_kit(kit, env, python=find_interpreter("3.7", tmp_path, print)).returncode == 1
    row = json.loads((env.root / "result.json").read_text())["suite"]
    assert (row["error"], outcomes(row)["detection.torch-imports", None]) == (None, "pass")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--out", "mine.json"], "mine.json exists"),
        (["--out", "no/x"], "not a file in a writable folder"),
        (["--where= "], "text"),
    ],
)
def test_bad_arguments_lose_nothing(kit, env, arguments, words):
    shutil.copy(STORED, env.root / "mine.json")
    done = run_kit(kit, env, *arguments)
    assert (done.returncode, words in done.stderr) == (2, True)
    assert (env.root / "mine.json").read_bytes() == STORED.read_bytes()


def test_the_kit_is_not_written_over_another_file(tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert "is not a kit" in Project(tmp_path).run("kit", "--out", "notes", status=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_stored_file_is_judged_under_the_atlas_name_also_in_a_folder(tmp_path, encoding):
    (tmp_path / "sent").mkdir()
    (tmp_path / "sent/any name.json").write_text(STORED.read_text(), encoding)
    row = merged(tmp_path, "sent")
    assert (row["name"], row["verdict"], row["backend"]) == ("py3.11-torch2.16.0", "cpu-verified", "kit")
    project = Project(tmp_path)
    project.write({"torch": "2.16.0"})
    project.run("merge", "sent", "--matrix", "matrix.yaml", status=3)  # it was not measured with the row's lock


@pytest.mark.parametrize("key", ["facts.wheels", "facts.frameworks.torch.loaded", "suite.checks", "measured_at"])
def test_a_damaged_file_is_refused_by_name(tmp_path, key):
    document = inner = json.loads(STORED.read_text())
    *path, last = key.split(".")
    for part in path:
        inner = inner[part]
    inner[last] = [3]
    (tmp_path / "sent.json").write_text(json.dumps(document))
    assert "sent.json: is damaged" in Project(tmp_path).run("merge", "sent.json", status=2).stderr


def as_if_on_a_gpu():
    document = json.loads(STORED.read_text())
    gpu = {"name": "Made-up GPU", "uuid": "{gpu-1}", "compute_capability": "9.0"}
    document["facts"]["machine"] |= {
        "nvml": {"error": 0, "driver": "580.95", "cuda": "13.0", "gpus": [gpu | {"free_memory": None}]},
        "cuda": {"error": 0, "version": "13.0", "path": "", "peers": [], "gpus": [gpu | {"compute_mode": 0}]},
    }
    document["suite"]["gpus"] = [{"name": gpu["name"], "compute_capability": "9.0"}]
    for check in document["suite"]["checks"]:
        check["outcome"] = "pass" if check["detail"] == "needs a GPU" else check["outcome"]
    return document | {"where": "Nowhere"}


@pytest.fixture
def contribute(tmp_path):
    """Contribute results to a copy of the package."""
    copy = shutil.copytree(Path(gpumatrix.__file__).parent, tmp_path / "copy/gpumatrix")
    for file in copy.glob("results/atlas/contributed/*.json"):
        file.unlink()

    def add(document):
        (copy / "results/atlas/contributed/mine.json").write_text(json.dumps(document))
        return Project(tmp_path, PYTHONPATH=os.fspath(copy.parent))

    return add


def keep_only_torch(release, folder):
    """Remove the other rows from a copy of the atlas, so that its site is quick to build."""
    for file in (atlas.PREDICTIONS, atlas.REPAIRS, atlas.MEASURED, atlas.SWEEPS, atlas.SWEEPS_MEASURED):
        rows = [row for row in atlas.shipped(file)[0].rows if version_of(row, "torch") == release]
        data = results_json(Results(rows=rows)).encode()
        (folder / file.name).write_bytes(lzma.compress(data, preset=0) if file.suffix == ".xz" else data)


@pytest.mark.slow
def test_a_contributed_file_turns_its_cell_and_says_where_it_ran(contribute, tmp_path):
    project = contribute(as_if_on_a_gpu())
    keep_only_torch("2.16.0", tmp_path / "copy/gpumatrix/results/atlas")
    project.run("report", "--atlas", "--out", "site")
    assert json.loads((tmp_path / "site/badges/gpu-verified.json").read_text())["message"].startswith("1 of")
    assert "Made-up GPU, driver 580.95 (the kit; Nowhere, " in (tmp_path / "site/index.html").read_text("utf-8")
    best = project.rows(*RECOMMEND, "--torch", "2.16", "--gpu", "H100")["py3.11-torch2.16.0"]
    assert (best["verdict"], best["install"]) == ("gpu-verified", "pip install torch==2.16.0 numpy")
    assert best["where"].endswith("contributed as mine.json")


def test_an_environment_that_is_not_as_published_is_a_row_of_its_own(tmp_path):
    document = as_if_on_a_gpu()
    document["facts"]["wheels"]["nvidia-nccl-cu13"]["version"] = "9.9"
    (tmp_path / "sent.json").write_text(json.dumps(document))
    row = merged(tmp_path, "sent.json")
    assert (row["name"], row["verdict"]) == ("py3.11-torch2.16.0-as-installed", "gpu-verified")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda file: file.update(json.loads(STORED.read_text())), "did not run on a GPU"),
        (lambda file: file["suite"].update(error="the run was cut off"), "cut off"),
        (lambda file: file["facts"]["python"].update(executable="/home/alice/python"), "/home/alice"),
        (lambda file: file.pop("kit"), "not a result of the kit"),
    ],
)
def test_a_contribution_that_is_unfit_is_refused(contribute, change, words):
    change(document := as_if_on_a_gpu())
    assert words in contribute(document).run("report", "--atlas", status=2).stderr
