"""Images and containers, on a real engine."""

import json
import os
import re
import socket
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from kit.driver import T4, driver
from kit.engine import containers_of
from kit.project import outcome, stand_in_row, wait_until

from gpumatrix.backends.docker.building import build_dockerfile
from gpumatrix.backends.docker.container import NoGpuSupport, running
from gpumatrix.backends.docker.engine import Refused, connect
from gpumatrix.backends.docker.gpus import engine_hardware
from gpumatrix.backends.docker.images import ImageStore, layers_of
from gpumatrix.backends.image.contents import base_interpreter
from gpumatrix.conformance.probe import survey
from gpumatrix.model.row import Indexes, Row
from gpumatrix.sources.rows.locking import lock_row
from gpumatrix.subjects.matrix.lock_file import LockFile
from gpumatrix.system.index_settings import ca_bundle, default_index
from gpumatrix.system.leases import new_lease
from gpumatrix.system.processes import run_process

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("base_image")]

AWKWARD = 'a "b" $HOME `id` \\ \' {site-packages}'
LIST_FILES = """
import hashlib, json, os, pathlib
files = (path for path in pathlib.Path("/opt/venv").rglob("*") if path.is_file())
print(json.dumps({str(p): [os.access(p, os.X_OK), hashlib.sha256(p.read_bytes()).hexdigest()] for p in files}))
"""


def inside(image, *command):
    return subprocess.check_output(["docker", "run", "--rm", "--network=none", image, *command], text=True).strip()


def inspect(image):
    return connect().api.inspect_image(image)


def row_tags():
    return set(ImageStore(connect()).images())


def test_an_image_is_labelled_runs_as_no_root_and_keeps_env_as_text(project, base_image):
    project.write(stand_in_row("a", env={"TEXT": AWKWARD}))
    result = project.rows("run", "--backend", "docker")["a"]
    image = project.rows("build")["a"]["image"]
    labels = inspect(image)["Config"]["Labels"]
    assert (labels["gpumatrix.lock-digest"], labels["org.opencontainers.image.title"]) == (
        result["lock_digest"],
        "a",
    )
    assert (result["backend"], result["base_image_id"]) == ("docker", inspect(base_image)["Id"])
    assert inside(image, "id", "-u") != "0"
    assert inside(image, "pytest", "--version").startswith("pytest ")
    assert inside(image, "printenv", "TEXT") == AWKWARD.format(
        **{"site-packages": "/opt/venv/lib/python3.11/site-packages"}
    )


def test_checks_get_shared_memory_and_neither_network_nor_mounts(project):
    project.write(stand_in_row("a", env={"WAIT": "600"}))
    process = project.start("run", "--backend", "docker")
    wait_until(lambda: "probing" in project.log("a"))
    details = connect().api.inspect_container(containers_of(project)[0]["Id"])
    assert (details["HostConfig"]["NetworkMode"], details["Mounts"]) == ("none", [])
    assert details["HostConfig"]["ShmSize"] >= 1 << 30
    process.terminate()
    project.finish(process, 130)


def test_a_gpu_that_the_engine_cannot_give_leaves_no_container(base_image):
    engine = connect()
    with new_lease() as lease, pytest.raises(NoGpuSupport), running(engine, base_image, lease, gpus=["GPU-none"]):
        pass
    assert not engine.api.containers(all=True, filters={"label": f"gpumatrix.lease={lease.id}"})


def test_a_container_that_starts_under_no_condition_is_not_blamed_on_the_gpu(base_image):
    with (
        new_lease() as lease,
        pytest.raises(Refused, match="gpumatrix-absent"),
        running(connect(), "gpumatrix-absent:1", lease, gpus=["GPU-none"]),
    ):
        pass


@pytest.mark.usefixtures("relay")  # a socket here, whichever engine it leads to
def test_a_gpu_that_cannot_be_passed_in_is_an_error_that_no_pass_without_one_hides(project):
    """The driver is a stand-in."""
    project.write(stand_in_row("a") | {"expect": None})
    project.env.update(LD_LIBRARY_PATH=driver(T4), CUDA_VISIBLE_DEVICES=None)
    row = project.rows("run", "--backend", "docker", "--out", "with", status=3)["a"]
    assert "cannot give a container a GPU" in row["findings"][0]["message"]
    later = row | {"verdict": "cpu-verified", "findings": [], "needs_gpu": False, "measured_at": "2099-01-01T00:00:00Z"}
    (project.folder / "without.json").write_text(json.dumps({"format_version": 1, "rows": [later]}))
    project.run("merge", "without.json", "--matrix", "matrix.yaml", "--out", "alone")
    project.run("merge", "with", "without.json", "--matrix", "matrix.yaml", "--out", "both", status=3)


@pytest.mark.parametrize(("visible", "is_asked"), [(None, True), ("0", True), ("-1", False)])
def test_a_container_with_its_hosts_name_and_no_gpu_asks_the_engine(
    base_image, tmp_path, monkeypatch, visible, is_asked
):
    """The GPU on the bus is made up."""
    seen = survey.survey() | {"nvml": None, "cuda": None}
    seen["host"].update(on_bus=["nvidia"], in_container=True)
    (tmp_path / "driver.py").write_text(f"print({json.dumps(seen)!r})")
    monkeypatch.setattr(survey, "SCRIPT", tmp_path / "driver.py")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    ask = partial(engine_hardware, replace(connect(), is_local=True), lambda: base_image, "python3")
    if is_asked:
        with pytest.raises(NoGpuSupport, match="has a GPU, but"):
            ask()
    else:
        assert "started without GPUs" in ask().notes[0]


@pytest.mark.long
def test_an_engine_on_another_machine_is_asked_for_its_own_gpus(project, relay):
    name = socket.gethostname()
    relay.rewrite = (f'"Name":"{name}"'.encode(), f'"Name":"{"_" * len(name)}"'.encode())
    project.write(stand_in_row("a"))
    assert outcome(project.rows("run", "--backend", "docker")["a"]) == "checked"
    assert any(b"nvidia.com/gpu=all" in request for request in relay.seen)


def test_an_engine_on_arm_is_given_no_row_for_x86(project, relay):
    said = f'"Architecture":"{connect().api.info()["Architecture"]}"'.encode()
    relay.rewrite = (said, b'"Architecture":"arm64"'.ljust(len(said)))
    project.write(stand_in_row("a"))
    row = project.rows("run", "--backend", "docker", status=3)["a"]
    assert row["verdict"] == "untested"
    assert "it is for Linux on x86-64, but the docker backend builds for Linux on Arm" in row["not_examined"][0]
    assert not any(b"/images/load" in request for request in relay.seen)


def test_rows_share_layers_and_a_small_change_writes_only_the_top_one(project, index):
    index.add("six", "1.0")
    project.write(stand_in_row("a"))
    first = project.rows("build")["a"]["image"]
    for wheel in project.cache.glob("wheels/*-torch-*"):
        wheel.unlink()
    project.write(stand_in_row("a", packages=["six"]))
    second = project.rows("build")["a"]["image"]
    old, (*below, top) = (layers_of(inspect(image)["Config"]) for image in (first, second))
    assert (below, top in old) == (old[:-1], False)
    assert {layer.diff_id for layer in below} < set(inspect(second)["RootFS"]["Layers"])
    assert index.count("torch") == 1


@pytest.mark.parametrize("afterwards", ["build", pytest.param("clean", marks=pytest.mark.slow)])
def test_a_failed_build_keeps_its_finished_layers_until_they_are_used_or_cleaned(project, index, afterwards):
    before = row_tags()
    project.write(stand_in_row("a"))
    project.run("lock")
    (wheel,) = index.folder.glob("numpy-*.whl")
    sound = wheel.read_bytes()
    wheel.write_bytes(sound + b"!")
    project.run("build", status=3)
    assert row_tags() > before
    if afterwards == "clean":
        project.run("clean")
        assert row_tags() == before
        return
    wheel.write_bytes(sound)
    for wheel in project.cache.glob("wheels/*-torch-*"):
        wheel.unlink()
    image = project.rows("build")["a"]["image"]
    assert (row_tags() - before, index.count("torch")) == ({image}, 1)
    assert inside(image, "pytest", "--version").startswith("pytest ")


@pytest.mark.slow
def test_an_engine_that_refuses_single_layers_gets_a_whole_archive(project, relay):
    relay.refuse, relay.refusals_left = b"/images/load", 1
    project.write(stand_in_row("a"))
    assert "sending the whole image" in project.run("build", "--save", "saved").stderr
    assert not any(b"/build?" in request for request in relay.seen)
    assert inside(project.rows("build")["a"]["image"], "pytest", "--version").startswith("pytest ")


@pytest.mark.long
def test_an_engine_that_refuses_every_archive_is_an_error_with_its_reason(project, relay):
    relay.refuse = b"/images/load"
    project.write(stand_in_row("a"))
    assert "the Docker engine could not load" in project.rows("build", status=3)["a"]["error"]


def build_rows_dockerfile(project, base_image):
    project.run("lock")
    dockerfile = (project.folder / "dockerfiles/a.Dockerfile").read_text()
    dockerfile = re.sub(r"ARG BASE_IMAGE=.*", f"ARG BASE_IMAGE={base_image}", dockerfile)
    dockerfile = dockerfile.replace("ARG INDEX_URL", f"ARG INDEX_URL={default_index(None) or ''}")
    context = {"environments/a": project.folder / "environments/a"}
    if bundle := ca_bundle():
        context["environments/a/bundle.crt"] = Path(bundle).resolve()
    build_dockerfile(connect(), dockerfile, context, "gpumatrix:_from-dockerfile")


@pytest.mark.long
def test_the_dockerfile_builds_a_source_distribution(project, base_image):
    del project.env["UV_DEFAULT_INDEX"]
    project.write({"name": "a", "torch": "1.0"})
    lock = lock_row(Row("a", packages=("netifaces==0.11.0",)), Indexes())  # in C, with no wheel for Python 3.11
    row = Row("a", frameworks={"torch": "1.0"})
    LockFile(project.folder, row).write_lock(lock.model_copy(update={"row": row.resolver_input}))
    build_rows_dockerfile(project, base_image)
    try:
        listed = inside("gpumatrix:_from-dockerfile", "python", "-c", "import netifaces; print(netifaces.interfaces())")
    finally:
        ImageStore(connect()).remove("gpumatrix:_from-dockerfile")
    assert "'lo'" in listed


@pytest.mark.long
@pytest.mark.parametrize("conda", [(), ("tqdm", "zlib")], ids=["wheels", "conda"])
def test_the_dockerfile_installs_the_same_files(project, base_image, conda):
    # Real wheels with compiled code, scripts, entry points and data files. A build cannot reach loopback.
    del project.env["UV_DEFAULT_INDEX"]
    project.write({"name": "a", "torch": "1.0", "conda": conda, "env": {"TEXT": AWKWARD}})
    lock = lock_row(Row("a", packages=("dill", "sympy"), conda=conda), Indexes())
    row = Row("a", frameworks={"torch": "1.0"}, conda=conda)
    LockFile(project.folder, row).write_lock(lock.model_copy(update={"row": row.resolver_input}))

    def contents(image):
        files, config = json.loads(inside(image, "python", "-c", LIST_FILES)), inspect(image)["Config"]
        ImageStore(connect()).remove(image)
        notes = ("/INSTALLER", "/RECORD", "/REQUESTED", "/pyvenv.cfg", "/CACHEDIR.TAG", "/.gitignore", "/.lock")
        # Each installer words its own records and launchers, and uv adds activation scripts.
        return {
            path: facts[0] if path.startswith(("/opt/venv/bin/", "/opt/venv/conda-meta/")) else facts
            for path, facts in files.items()
            if not path.endswith(notes) and "activate" not in path and "_virtualenv" not in path and ".bat" not in path
        }, (sorted(config["Env"]), config["User"], config["Entrypoint"], config["Labels"]["gpumatrix.lock-digest"])

    images = set(connect().api.images(quiet=True))
    assembled = contents(project.rows("build")["a"]["image"])
    build_rows_dockerfile(project, base_image)
    assert contents("gpumatrix:_from-dockerfile") == assembled
    assert len(assembled[0]) > 2000
    assert set(connect().api.images(quiet=True)) == images


@pytest.mark.long
def test_a_base_without_the_rows_python_gets_it_from_conda_forge(project, base_image):
    project.write(stand_in_row("a", python="3.12", base_image=base_image))
    assert project.rows("run", "--backend", "docker")["a"]["installed"]["python"].startswith("3.12.")


def test_the_base_images_glibc_is_not_taken_from_the_one_that_its_python_was_built_for():
    def run_as_3_7(command):
        script = f"import platform; platform.libc_ver = lambda: ('glibc', '2.10')\n{command[-1]}"
        return run_process([sys.executable, "-c", script], timeout=60)

    assert base_interpreter("base", "3.7", run_as_3_7) == os.path.realpath(sys.executable)


def test_without_conda_forge_that_is_said_clearly(project, base_image, channels):
    project.write(stand_in_row("a", python="3.13", base_image=base_image))
    (finding,) = project.rows("run", "--backend", "docker", status=3)["a"]["findings"]
    assert "name a base image that has Python 3.13" in finding["fix"]


@pytest.mark.long
def test_a_changed_base_image_is_built_on_and_measured_again(project, base_image):
    def make_base(note):
        dockerfile = f"FROM {base_image}\nENV NOTE={note}\n"
        build = ["docker", "build", "--quiet", "--tag", "gpumatrix-test-base", "-"]
        return subprocess.run(build, input=dockerfile, text=True, check=True, capture_output=True).stdout.strip()

    project.write(stand_in_row("a", base_image="gpumatrix-test-base"))
    made = []
    try:
        for note in ("old", "new"):
            made.append(make_base(note))
            result = project.rows("run", "--backend", "docker")["a"]
            assert (result["base_image_id"], result["reused"]) == (inspect(made[-1])["Id"], False)
    finally:
        subprocess.run(["docker", "rmi", *made], check=False, capture_output=True)


def test_clean_leaves_the_layers_that_a_build_stands_on(project, index):
    project.write(stand_in_row("a"))
    project.run("lock")
    before = row_tags()
    index.faults["numpy"] = ["stall"]
    process = project.start("build")
    wait_until(lambda: row_tags() > before)
    assert "Images were not removed" in project.run("clean").stdout
    assert row_tags() > before
    index.closing.set()
    assert "sending the whole image" not in project.finish(process, 0).stderr


def test_clean_frees_ours_and_nothing_else(project, base_image):
    project.write(stand_in_row("a"))
    project.run("run", "--backend", "venv")
    image = project.rows("build")["a"]["image"]
    subprocess.run(["docker", "tag", image, "gpumatrix:mine"], check=True)
    strangers = [project.cache / name for name in ("notes.txt", "wheels/mine-1-py3-none-any.whl", "venvs/mine")]
    for path in strangers:
        path.write_text("mine")
    try:
        assert image in project.run("clean", "--dry-run").stdout
        assert inspect(image)
        project.run("clean")
        assert [tag.split("/")[-1] for tag in inspect("gpumatrix:mine")["RepoTags"]] == ["gpumatrix:mine"]
    finally:
        subprocess.run(["docker", "rmi", "gpumatrix:mine"], check=True, capture_output=True)
    assert inspect(base_image)
    assert {*project.cache.glob("wheels/*"), *project.cache.glob("venvs/*"), *project.cache.glob("*.txt")} == {
        *strangers
    }
    assert project.stored()
