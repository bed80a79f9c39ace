"""Whatever goes wrong with the machine, finished rows are kept and no row is blamed."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from kit.engine import containers_of
from kit.project import docker_on_request, outcome, stand_in_row, wait_until

from gpumatrix.backends.docker.engine import connect

SIGNALS = pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)], ids=["int", "kill"])


def with_one_row_finished(project, backend, **second):
    project.write(stand_in_row("a"), stand_in_row("b", "2.0", **second))
    project.run("run", "--backend", backend, "--only", "a")


def stop_and_go_on(project, backend, process, sent, status):
    process.send_signal(sent)
    project.finish(process, status)
    assert project.outcomes()["a"] == "checked"
    assert project.verdicts().get("b", "untested") == "untested"
    if backend == "docker" and sent == signal.SIGINT:
        assert not containers_of(project)


def goes_on(project, backend):
    project.write(stand_in_row("a"), stand_in_row("b", "2.0"))
    rows = project.rows("run", "--backend", backend)
    assert [(outcome(row), row["reused"]) for row in rows.values()] == [("checked", True), ("checked", False)]
    assert not list(project.cache.glob("leases/*"))
    assert backend != "docker" or not containers_of(project)


def processes_in(folder):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [file] if bytes(folder) in file.read_bytes() else []
        except OSError:
            continue
    return found


@SIGNALS
def test_a_stop_while_locking(project, index, sent, status):
    with_one_row_finished(project, "venv", packages=["numpy"])
    project.write(stand_in_row("a"), stand_in_row("b", "2.0"))
    index.page_status = 503
    project.env["UV_HTTP_RETRIES"] = "5"
    process = project.start("run", "--backend", "venv")
    assert "locking" in process.stderr.readline()
    stop_and_go_on(project, "venv", process, sent, status)
    index.page_status = None
    goes_on(project, "venv")


@SIGNALS
@pytest.mark.long
def test_a_stop_while_downloading(project, index, backend, sent, status):
    with_one_row_finished(project, backend)
    index.faults["torch"] = ["stall"]
    process = project.start("run", "--backend", backend)
    assert index.stalling.wait(120)
    stop_and_go_on(project, backend, process, sent, status)
    goes_on(project, backend)


@SIGNALS
@pytest.mark.docker
@pytest.mark.slow
def test_a_stop_while_the_engine_loads_an_image(project, relay, sent, status):
    with_one_row_finished(project, "docker")
    relay.hold = b"/images/load"
    process = project.start("run", "--backend", "docker")
    assert relay.holding.wait(120)
    stop_and_go_on(project, "docker", process, sent, status)
    relay.hold = None
    goes_on(project, "docker")


@SIGNALS
@docker_on_request
def test_a_stop_while_checking(project, backend, sent, status):
    with_one_row_finished(project, backend, env={"WAIT": "600"})
    process = project.start("run", "--backend", backend)
    wait_until(lambda: "probing" in project.log("b"))
    stop_and_go_on(project, backend, process, sent, status)
    goes_on(project, backend)
    wait_until(lambda: not processes_in(project.cache), 20)


@pytest.mark.docker
@pytest.mark.slow
def test_a_killed_container_is_an_error(project, base_image):
    with_one_row_finished(project, "docker", env={"WAIT": "600"})
    process = project.start("run", "--backend", "docker")
    wait_until(lambda: "probing" in project.log("b"))
    connect().api.kill(containers_of(project)[0]["Id"])
    project.finish(process, 3)
    assert project.outcomes() == {"a": "checked", "b": "error"}
    goes_on(project, "docker")


@pytest.mark.docker
@pytest.mark.long
def test_a_container_out_of_memory_is_an_error(project, base_image):
    project.write(stand_in_row("a"), stand_in_row("b", env={"HOG": "1"}))
    assert "memory" in project.run("run", "--backend", "docker", "--memory", "400MB", status=3).stdout
    assert project.outcomes() == {"a": "checked", "b": "error"}
    assert not containers_of(project)


@docker_on_request
@pytest.mark.long
def test_a_hang_ends_at_the_time_limit_and_is_not_reused(project, backend):
    project.write(stand_in_row("a", env={"WAIT": "600"}))
    for _ in range(2):
        result = project.rows("run", "--backend", backend, "--check-timeout", "2")["a"]
        assert "timeout" in {check["outcome"] for check in result["checks"]}
        assert not result["reused"]


@pytest.mark.docker
@pytest.mark.slow
def test_an_engine_lost_in_mid_run_is_an_error(project, relay):
    with_one_row_finished(project, "docker", env={"WAIT": "600"})
    process = project.start("run", "--backend", "docker")
    wait_until(lambda: "probing" in project.log("b"))
    relay.cut()
    assert "lost the connection to the Docker engine" in project.finish(process, 3).stdout
    assert project.outcomes() == {"a": "checked", "b": "error"}
    assert containers_of(project)
    del project.env["DOCKER_HOST"]
    goes_on(project, "docker")


@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small file system")
@pytest.mark.slow
def test_a_full_disk_is_an_error(project, index):
    # So compressible that no estimate foresees it.
    index.add("zeros", "1.0", files={"zeros": bytes(200_000_000)})
    # The mount exists only in this process's namespace, which the commands enter.
    script = 'mount -t tmpfs -o size=100m tmpfs "$0"; echo mounted; read _'
    command = ["unshare", "--mount", "sh", "-ec", script, project.cache]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        assert not project.cache.is_mount()
        project.prefix = ["nsenter", "--mount", f"--target={holder.pid}", f"--wdns={project.folder}"]
        project.cache = Path(f"/proc/{holder.pid}/root{project.cache}")
        with_one_row_finished(project, "venv", packages=["zeros"])
        assert "the disk is full" in project.run("run", "--backend", "venv", status=3).stdout
        assert project.outcomes() == {"a": "checked", "b": "error"}
        goes_on(project, "venv")


def test_damage_to_the_cache_and_the_results_is_repaired(project, index):
    with_one_row_finished(project, "venv")
    before = project.stored()["a"]["findings"]
    patterns = ("wheels/*-torch-*", "results/*", "venvs/*/lib/*/site-packages/torch/__init__.py")
    for file in (*(next(project.cache.glob(pattern)) for pattern in patterns), project.out / "results.json"):
        file.write_text("{damaged")
    assert "is kept as" in project.run("run", "--backend", "venv", "--only", "a").stderr
    assert project.stored()["a"]["findings"] == before
    assert next(project.out.glob("results.damaged-*")).read_text() == "{damaged"
    assert index.count("torch") == 2


@pytest.mark.long
def test_two_runs_share_one_cache_and_one_output(project, index, backend):
    project.write(stand_in_row("a"), stand_in_row("b", "2.0"), stand_in_row("c", "3.0"))
    runs = [project.start("run", "--backend", backend, "--only", pattern) for pattern in ("[ab]", "[ac]")]
    for process in runs:
        project.finish(process, 0)
    assert project.outcomes() == dict.fromkeys("abc", "checked")
    assert (index.count("pytest"), index.count("torch")) == (1, 3)
