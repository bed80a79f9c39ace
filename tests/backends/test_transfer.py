"""One machine builds, and another only runs."""

import json
import os
import shutil
import socket
import subprocess
import tarfile

import pytest
from kit.project import outcome, stand_in_row, wait_until

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("base_image")]


@pytest.fixture
def registry(tmp_path):
    program = os.environ.get("GPUMATRIX_TEST_REGISTRY") or shutil.which("docker-registry") or shutil.which("registry")
    if not program:
        pytest.skip("needs a registry server: Debian's docker-registry, or GPUMATRIX_TEST_REGISTRY")
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        address = spare.getsockname()
    host = f"127.0.0.1:{address[1]}"
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(tmp_path)}}, "http": {"addr": host}}
    (tmp_path / "registry.yml").write_text(json.dumps(config))

    def listens():
        with socket.socket() as client:
            return client.connect_ex(address) == 0

    with subprocess.Popen([program, "serve", tmp_path / "registry.yml"], stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(listens)
            yield f"{host}/rows"
        finally:
            server.kill()


def runs_with_nothing_but(project, index, source):
    project.run("clean")
    index.page_status = 503
    result = project.rows("run", "--images-from", source)["a"]
    assert (outcome(result), result["backend"]) == ("checked", "docker")
    assert not list(project.cache.glob("wheels/*"))


def test_a_saved_image_holds_every_layer_and_runs(project, index):
    project.write(stand_in_row("a"))
    (saved,) = project.rows("build", "--save", "saved")["a"]["copies"]
    with tarfile.open(project.folder / saved) as archive:
        layers = json.load(archive.extractfile("manifest.json"))[0]["Layers"]
        assert all(archive.extractfile(layer).read(1) for layer in layers)
    runs_with_nothing_but(project, index, "saved")


def test_a_pushed_image_runs(project, index, registry):
    project.write(stand_in_row("a"))
    project.run("build", "--push", registry)
    runs_with_nothing_but(project, index, registry)


def test_a_missing_first_image_is_an_error_of_that_row_alone(project):
    project.write(stand_in_row("a"), stand_in_row("b", "2.0"))
    project.run("build", "--only", "b", "--save", "saved")
    project.run("run", "--images-from", "saved", status=3)
    assert project.outcomes() == {"a": "error", "b": "checked"}


def test_a_missing_image_is_an_error_and_is_not_built(project):
    project.write(stand_in_row("a"))
    (project.folder / "empty").mkdir()
    assert "is missing" in project.run("run", "--images-from", "empty", status=3).stdout
    assert "neither a folder nor a repository" in project.run("run", "--images-from", "emtpy", status=2).stderr
