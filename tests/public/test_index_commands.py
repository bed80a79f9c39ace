"""Exit statuses, JSON and files of the commands that ask a package index."""

import pytest
from kit.field import add_torch
from kit.project import stand_in_row
from public import facts

# So that every key of a row has a value somewhere.
FULL_ROW = {"cuda": "12.5", "cudnn": "9.3", "packages": ["numpy"], "overrides": ["numpy<3"], "env": {"A": "1"}}
CONFLICT = {"name": "clash", "torch": "7.1", "tensorflow": "5.0"}


def test_lock(online, field, pinned):
    add_torch(field, "7.3.0+cu125", "12.5", "9.3")
    online.project.env["GPUMATRIX_TORCH_INDEX"] = f"{field.origin}/{{build}}/simple"
    online.project.write(CONFLICT, CONFLICT | FULL_ROW | {"name": "full"}, {"name": "build", "torch": "7.3.0+cu125"})
    online.document("lock")
    for name in ("clash", "full", "build"):
        lock = online.note_file(f"environments/{name}/lock.json", "lock.json")
        # A lock is current only while this is equal to what its row asks for.
        online.note(f"{name} asks for", [sorted(lock["row"].items())])
    for folder in ("environments", "dockerfiles"):
        online.note(folder, facts.files(online.folder / folder))
    pinned("lock", online.facts)


def test_run_and_shell(online, field, pinned):
    online.project.write(stand_in_row("a", "7.1", **FULL_ROW), CONFLICT, project={"command": "true"})
    online.document("run --backend venv --only a")
    online.facts |= facts.files(online.project.out)
    assert any(online.project.cache.rglob("torch*")), "GPUMATRIX_CACHE is not where the cache is"
    online.document("run --backend venv --only clash")
    online.note_file("gpumatrix-results/results.json", "results.json")
    online.run("shell a --backend venv -- sh -c 'exit 7'")
    online.run("shell clash")
    online.without_engine()
    online.run("shell a --backend docker", "no engine")
    pinned("run", online.facts)


def test_predict(online, field, pinned):
    online.project.write(CONFLICT | FULL_ROW)
    online.document("predict --gpu A100 --driver 550")
    online.document("predict --tf 5.1")
    online.run("predict --cuda 12.5")
    pinned("predict", online.facts)


def test_repair(online, field, pinned):
    online.document("repair --torch 7.1 --tf 5.0 --gpu A100 --driver 550")
    online.document("repair --tf 5.0 --gpu K80")
    online.run("repair --cuda 12.5")
    pinned("repair", online.facts)


def test_an_index_that_is_down_is_the_machines_fault(online, index, pinned):
    index.page_status = 503
    online.project.env["UV_HTTP_RETRIES"] = "0"
    online.project.write(stand_in_row("a"))
    for line in ("lock", "predict", "repair", "run --backend venv"):
        online.run(line)
    online.project.write({"torch": "latest"})
    online.run("plan")
    pinned("index-down", online.facts)


@pytest.mark.docker
def test_build(online, field, base_image, pinned):
    online.project.write(stand_in_row("a", "7.1"), CONFLICT)
    online.document("build")
    pinned("build", online.facts)
