"""Real uv against an index of small wheels that pin each other as the frameworks and NVIDIA's wheels do."""

import json
import re
from datetime import date
from pathlib import Path

import pytest
from kit.project import Project
from kit.wheels import make_sdist

from gpumatrix.errors import InputError, MachineError
from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.lock import Lock
from gpumatrix.model.row import Indexes, Row
from gpumatrix.results.upgrade.locks import upgrade_lock
from gpumatrix.sources.rows.locking import lock_row

ROOT = Path(__file__).parents[2]


@pytest.fixture
def stack(index, channels, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    for cuda in ("11.8", "12.4", "12.5"):
        libraries = [f"nvidia-{name}-cu{cuda[:2]}" for name in ("cuda-runtime", "cublas", "npp")]
        index.add("cuda-toolkit", f"{cuda}.1", [f"{name}=={cuda}.9; extra == 'all'" for name in libraries])
        for name in libraries:
            index.add(name, f"{cuda}.9")
    for name, versions in {"cudnn-cu12": "8.9.1 9.1.0 9.3.0", "cudnn-cu11": "8.5.0 9.1.0", "nccl-cu12": "1 2"}.items():
        for version in versions.split():
            index.add(f"nvidia-{name}", version)

    def pins(cuda, cudnn, nccl, marker=""):
        names = {"cuda-runtime": cuda, "cublas": cuda, "cudnn": cudnn, "nccl": nccl}
        return [f"nvidia-{name}-cu12=={version}{marker}" for name, version in names.items()]

    for version in ("2.5.0", "2.5.1"):
        index.add("torch", version, pins("12.4.9", "9.1.0", "2"))
    index.add("torch", "2.10.0", tag="cp312-cp312-manylinux_2_28_x86_64")
    index.add("tensorflow", "2.17.0", pins("12.5.9", "8.9.1", "1", "; extra == 'and-cuda'"))
    index.add("tensorflow", "2.18.0", pins("12.5.9", "9.3.0", "1", "; extra == 'and-cuda'"))
    index.add("tensorflow", "2.20.0")
    return index


def lock(**keys):
    frameworks = {name: keys.pop(name) for name in FRAMEWORKS if name in keys}
    return lock_row(Row("row", frameworks=frameworks, **keys, places={"": "matrix.yaml:7"}), Indexes())


def nvidia(locked):
    return {wheel.name[7:]: wheel.version for wheel in locked.wheels if wheel.name.startswith("nvidia-")}


def test_a_prefix_takes_its_newest_release_and_its_own_pins(stack):
    locked = lock(torch="2.5")
    assert {wheel.name: wheel.version for wheel in locked.wheels}["torch"] == "2.5.1"
    assert nvidia(locked)["cuda-runtime-cu12"] == "12.4.9"
    assert "127.0.0.1" not in locked.model_dump_json()


def test_cuda_and_cudnn_replace_the_pins_of_both_frameworks(stack):
    locked = lock(torch="2.5", tensorflow="2.18", cuda="12.5", cudnn="9.3")
    expected = {"cuda-runtime-cu12": "12.5.9", "cublas-cu12": "12.5.9", "cudnn-cu12": "9.3.0", "nccl-cu12": "2"}
    assert nvidia(locked) == expected


def test_another_cuda_major_leaves_none_of_the_frameworks_own(stack):
    locked = lock(tensorflow="2.18", cuda="11.8")
    assert nvidia(locked) == {"cuda-runtime-cu11": "11.8.9", "cublas-cu11": "11.8.9", "cudnn-cu11": "9.1.0"}


def test_a_toolkit_release_with_a_withdrawn_part_falls_back_to_the_one_before(stack):
    stack.add("cuda-toolkit", "12.6.0", ["nvidia-cublas-cu12==12.6.9; extra == 'all'"])
    assert nvidia(lock(torch="2.5", cuda="12"))["cublas-cu12"] == "12.5.9"


def test_a_conflict_names_the_pins(stack):
    conflict = lock(torch="2.5", tensorflow="2.18").conflict
    assert conflict.code == "pin-conflict"
    assert re.fullmatch(r"tensorflow 2.18.0 needs (nvidia-\S+)==\S+ but torch 2.5.1 needs \1==\S+", conflict.message)


@pytest.mark.parametrize(
    ("keys", "plugin"),
    [
        ({"jax": "3.1"}, "12"),
        ({"jax": "3.1", "cuda": "13.0"}, "13"),
        ({"jax": "3.1", "torch": "7.2"}, "13"),
        ({"jax": "3.0", "torch": "7.2"}, "12"),
        ({"jax": "3.1", "tensorflow": "5.0"}, "12"),
    ],
)
def test_jax_gets_the_plugin_for_the_rows_cuda_or_its_neighbours(field, monkeypatch, keys, plugin):
    monkeypatch.setenv("UV_DEFAULT_INDEX", field.url)
    assert [wheel.name for wheel in lock(**keys).wheels if "plugin" in wheel.name] == [f"jax-cuda{plugin}-plugin"]


def test_versions_that_exist_but_not_together_are_conflicts(stack):
    assert "has wheels for Python 3.12" in lock(torch="2.10").conflict.evidence[0]
    assert "no build for CUDA 12" in lock(torch="2.5", cudnn="8.5").conflict.message
    assert "nvidia-nccl-cu12" in lock(torch="2.5", packages=("nvidia-nccl-cu12==1",)).conflict.message


@pytest.mark.parametrize(
    ("keys", "is_release_missing", "needless_package"),
    [
        ({"torch": "2.5"}, None, None),
        ({"torch": "2.5", "tensorflow": "2.18"}, False, None),
        ({"torch": "2.10"}, True, None),
        ({"torch": "2.5", "cudnn": "8.5"}, True, None),
        ({"torch": "2.5", "project_packages": ("numpy>7",)}, True, None),
        ({"tensorflow": "2.15"}, True, "tensorrt"),
    ],
)
def test_a_lock_stores_its_conflict_as_fields_and_an_older_lock_gets_them(
    stack, keys, is_release_missing, needless_package
):
    stack.add("tensorrt", "8.5", tag="cp39-cp39-manylinux_2_28_x86_64")
    stack.add("tensorflow", "2.15.0", ["tensorrt==8.5; extra == 'and-cuda'"])
    locked = lock(**keys)
    assert (locked.is_release_missing, locked.needless_package) == (is_release_missing, needless_package)
    older = Lock.model_validate(locked.model_dump(exclude={"is_release_missing", "needless_package"}))
    assert upgrade_lock(older) == locked


def test_overrides_win_over_pins(stack):
    assert nvidia(lock(torch="2.5", overrides=("nvidia-nccl-cu12==1",)))["nccl-cu12"] == "1"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"torch": "2.4"}, "Did you mean 2.0 or 2.5.0"),
        ({"tensorflow": "2.2"}, "Did you mean 2.20"),
        ({"torch": "2.5", "cuda": "12.7"}, "Did you mean 12.5.1"),
        ({"torch": "2.5", "cudnn": "9.2"}, "Did you mean 9.1.0 or 9.3.0"),
        ({"torch": "2.5", "packages": ("nunpy",)}, "Check the name"),
        ({"torch": "2.5", "packages": ("numpy>7",)}, "newest release of numpy for this Python is 1.0"),
    ],
)
def test_a_version_that_does_not_exist_is_bad_input(stack, keys, words):
    with pytest.raises(InputError, match=f"(?s)^matrix.yaml:7: .*{words}"):
        lock(**keys)


@pytest.mark.parametrize("status", [401, 403, 404, 429, 503])
def test_an_index_that_fails_is_never_a_conflict_or_bad_input(stack, status):
    stack.page_status = status
    with pytest.raises(MachineError):
        lock(torch="2.5")


def test_a_gap_in_a_mirror_is_a_fault_of_the_machine(stack):
    stack.add("torch", "4.0", ["unmirrored"])
    with pytest.raises(MachineError, match="lacks unmirrored"):
        lock(torch="4.0")


def test_torch_for_another_cuda_major_comes_from_pytorchs_index_and_only_then(stack, new_index, monkeypatch):
    pytorch = new_index()
    pytorch.bare = True
    pytorch.add("numpy", "9.0")
    for build, cudnn in (("cu118", "cu11==9.1.0"), ("cu125", "cu12==9.1.0")):
        pytorch.add("torch", f"2.5.1+{build}", [f"nvidia-cudnn-{cudnn}"])
    monkeypatch.setenv("GPUMATRIX_TORCH_INDEX", f"{pytorch.origin}/whl")

    def versions(**keys):
        return {wheel.name: wheel.version for wheel in lock(torch="2.5.1", **keys).wheels}

    other = versions(cuda="11.8")
    assert (other["torch"], other["numpy"], other["nvidia-cublas-cu11"]) == ("2.5.1+cu118", "1.0", "11.8.9")
    assert versions(cuda="12.5")["torch"] == "2.5.1"
    assert versions(cuda="12.5", torch_build="cu125")["torch"] == "2.5.1+cu125"
    assert versions(cuda="12.4", torch_build="cu124")["torch"] == "2.5.1"
    assert "no cu118 build" in lock(torch="2.5.0", cuda="11.8").conflict.message
    pytorch.page_status = 503
    with pytest.raises(MachineError, match="GPUMATRIX_TORCH_INDEX"):
        versions(cuda="11.8")


def test_a_lock_can_be_made_as_of_a_date(stack):
    stack.uploaded["torch-2.5.1-py3-none-any.whl"] = "2024-06-02T00:00:00Z"
    locked = lock_row(Row("row", frameworks={"torch": "2.5"}), Indexes(), as_of=date(2024, 6, 1))
    assert "torch==2.5.0 " in locked.requirements()
    assert locked.as_of == date(2024, 6, 1)


def test_a_lock_changes_only_on_request_or_with_its_row(project, index):
    index.add("six", "1.0")
    project.write({"name": "a", "torch": "1"})
    assert "is missing" in project.run("lock", "--check", status=1).stdout
    project.run("lock")
    index.add("torch", "1.1")
    index.add("numpy", "2.0")
    project.write({"name": "a", "torch": "1", "packages": ["six"]})
    project.run("lock", "--check", status=1)
    project.run("lock")
    assert [project.pins("a")[name] for name in ("torch", "numpy", "six")] == ["1.0", "1.0", "1.0"]
    project.run("lock", "--upgrade")
    assert [project.pins("a")[name] for name in ("torch", "numpy")] == ["1.1", "2.0"]
    project.run("lock", "--check")
    (project.folder / "dockerfiles/a.Dockerfile").write_text("FROM scratch\n")
    assert "a.Dockerfile" in project.run("lock", "--check", status=1).stdout


def test_a_damaged_or_newer_lock_is_refused_and_left_alone(project):
    project.write({"name": "a", "torch": "1.0"})
    project.run("lock")
    file = project.folder / "environments/a/lock.json"
    newer = json.dumps({**project.lock("a"), "format_version": 99})
    file.write_text(newer)
    assert "Upgrade gpumatrix" in project.run("lock", "--upgrade", status=2).stderr
    assert file.read_text() == newer
    file.write_text("<<<<<<< HEAD")
    assert "lock.json:1" in project.run("run", status=2).stderr
    project.run("lock", "--upgrade")
    assert project.pins("a")["torch"] == "1.0"


@pytest.mark.parametrize(
    "file", ["matrix.yaml", "examples/old-and-conda/matrix.yaml", "examples/source-builds/matrix.yaml"]
)
def test_the_committed_locks_and_dockerfiles_are_current(tmp_path, file):
    assert "up to date" in Project(tmp_path).run("lock", "--check", "--matrix", ROOT / file).stdout


@pytest.mark.parametrize(("variable", "path"), [("UV_CONFIG_FILE", "uv.toml"), ("TMPDIR", "scratch")])
def test_a_users_no_binary_setting_gets_nothing_built(project, index, variable, path):
    trace = project.folder / "it-ran"
    build = '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]'
    make_sdist(index.folder, "numpy", "1.0", {"pyproject.toml": build, "own.py": f"open({str(trace)!r}, 'w')"})
    (project.folder / "uv.toml").write_text('no-binary-package = ["numpy"]')
    (project.folder / "scratch").mkdir()
    project.env[variable] = str(project.folder / path)
    project.write({"name": "a", "torch": "1.0"})
    project.run("lock")
    assert (project.pins("a")["numpy"], trace.exists()) == ("1.0", False)
