"""The commands on a machine with a stand-in driver, which is no evidence about a GPU."""

import pytest
from diagnose.planted import HEALTHY, Planted
from kit.driver import P100, T4, driver
from kit.field import add_torch
from kit.project import stand_in_row, wait_until

BROKEN = pytest.mark.parametrize(
    ("errors", "words"),
    [
        ({"nvml_error": 18, "cuda_error": 803}, "Reboot"),
        ({"cuda_error": 802}, "Fabric Manager"),
        ({"cuda_error": 804}, "cuda-compat"),
        ({"cuda_error": 999}, "nvidia_uvm"),
    ],
    ids=["803", "802", "804", "999"],
)


@pytest.fixture
def env(project):
    planted = Planted(project.folder).install(*HEALTHY)
    project.env.update(VIRTUAL_ENV=str(planted.folder), CUDA_VISIBLE_DEVICES=None)
    return planted


def doctor(project, *arguments, status=0):
    (row,) = project.rows("doctor", *arguments, status=status).values()
    return row


def codes(row):
    return [finding["code"] for finding in row["findings"]]


@BROKEN
@pytest.mark.long
def test_doctor_names_the_cause_and_the_cure(project, env, errors, words):
    project.env["LD_LIBRARY_PATH"] = driver(T4, **errors)
    said = project.run("doctor", status=3).stdout
    assert f"cuInit returned {errors['cuda_error']}" in said
    assert words in said.partition("Fix:")[2]
    row = doctor(project, "--full", status=3)
    assert (row["verdict"], codes(row)) == ("error", ["driver-unusable"])


@BROKEN
@pytest.mark.long
def test_run_stops_before_any_download_and_holds_nothing_against_the_row(project, index, errors, words):
    project.env["LD_LIBRARY_PATH"] = driver(T4, **errors)
    project.write(stand_in_row("a"))
    row = project.rows("run", "--backend", "venv", status=3)["a"]
    assert (row["verdict"], codes(row), index.downloads) == ("error", ["driver-unusable"], [])
    assert words in row["findings"][0]["fix"]
    del project.env["LD_LIBRARY_PATH"]
    assert not project.rows("run", "--backend", "venv")["a"]["reused"]


@pytest.mark.docker
@pytest.mark.parametrize("name", ["auto", "docker"])
def test_no_base_image_is_pulled_or_made_for_a_driver_that_does_not_start(project, relay, name):
    project.env["LD_LIBRARY_PATH"] = driver(T4, cuda_error=802)
    project.write(stand_in_row("a", base_image="absent.invalid/base"))
    done = project.run("run", "--backend", name, status=3)
    assert "driver-unusable" in done.stdout
    assert "venv" not in done.stderr
    assert not [request for request in relay.seen if request.startswith(b"POST")]


def test_a_question_about_another_machine_is_answered_all_the_same(project, env):
    project.env["LD_LIBRARY_PATH"] = driver(T4, cuda_error=999)
    assert doctor(project, "--gpu", "T4")["verdict"] == "predicted-ok"
    assert "driver-unusable" in project.run("recommend").stderr


def test_only_the_visible_gpus_are_judged(project, env):
    project.env.update(LD_LIBRARY_PATH=driver(P100, T4), CUDA_VISIBLE_DEVICES="1")
    row = doctor(project)
    assert ([gpu["name"] for gpu in row["gpus"]], codes(row)) == (["Tesla T4"], [])
    assert "hides 1 of the 2" in row["notes"][0]


@pytest.mark.parametrize(("compat", "found"), [(0, ["driver-too-old"]), (13000, [])])
def test_the_cuda_that_the_driver_library_reports_decides(project, env, compat, found):
    env.uninstall("tensorflow")
    env.append("torch", "version.cuda = '13.0'")
    project.env["LD_LIBRARY_PATH"] = driver(T4, driver="550.54.15", cuda=12040, compat=compat)
    assert codes(doctor(project, status=len(found))) == found


@pytest.mark.long
def test_a_runner_with_a_compatibility_library_refuses_no_row_for_its_driver(project, index):
    add_torch(index, "7.2.0", "13.0", "9.12", architectures=(75,))
    project.write({"name": "a", "torch": "7.2.0"})
    project.env["CUDA_VISIBLE_DEVICES"] = None
    for compat, verdict in ((0, "predicted-broken"), (13000, "broken")):
        project.env["LD_LIBRARY_PATH"] = driver(T4, driver="550.54.15", cuda=12040, compat=compat)
        assert project.rows("run", "--backend", "venv", status=1)["a"]["verdict"] == verdict


@pytest.mark.long
def test_copies_that_fail_between_gpus_are_one_finding_and_no_fault_of_the_row(project):
    project.env.update(LD_LIBRARY_PATH=driver(T4, T4, peers="lose"), CUDA_VISIBLE_DEVICES=None)
    project.write(stand_in_row("a"))
    for _ in range(2):
        row = project.rows("run", "--backend", "venv", status=3)["a"]
        assert (row["verdict"], codes(row), row["reused"]) == ("error", ["import-crash", "peer-copy-failed"], False)


@pytest.mark.parametrize(
    "command", [["shell", "a", "--backend", "venv", "--", "true"], ["doctor", "--full"]], ids=lambda c: c[0]
)
@pytest.mark.long
def test_a_gpu_that_a_row_holds_is_waited_for(project, env, command):
    env.append("torch", "raise ImportError('a stand-in')")
    env.uninstall("tensorflow")
    project.env["LD_LIBRARY_PATH"] = driver(T4)
    project.write(stand_in_row("a", env={"WAIT": "600"}))
    run = project.start("run", "--backend", "venv")
    wait_until(lambda: "probing" in project.log("a"))
    other = project.start(*command)
    assert any("Waiting for GPUs" in line for line in other.stderr)
    run.terminate()
    project.finish(other, int(command[0] == "doctor"))


@pytest.mark.docker
def test_nccl_in_a_container_does_not_ask_for_numa_unless_the_row_says_so(project, base_image):
    project.write(stand_in_row("a"), stand_in_row("b", env={"NCCL_CUMEM_HOST_ENABLE": "1"}))
    shown = ["--backend", "docker", "--", "printenv", "NCCL_CUMEM_HOST_ENABLE"]
    assert [project.run("shell", name, *shown).stdout for name in "ab"] == ["0\n", "1\n"]


@pytest.mark.parametrize(("version", "status"), [("582.28", 0), ("581.15", 0), ("591.44", 1)])
def test_windows_driver_numbers_belong_to_their_branch(project, version, status):
    done = project.run("recommend", "--gpu", "GTX 1080", "--driver", version, "--torch", "latest", status=status)
    assert ("no longer supports" in done.stdout) == bool(status)
