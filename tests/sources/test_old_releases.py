"""Rows with old releases, resolved by real uv against an index whose wheels have upload dates."""

import pytest
from kit.wheels import make_sdist

from gpumatrix.frameworks import FRAMEWORKS
from gpumatrix.model.row import Indexes, Row
from gpumatrix.sources.rows.locking import lock_row

HISTORY = {
    "2019-01-01": {"numpy": "1.16", "protobuf": "3.6", "plots": "1.0"},
    "2020-06-01": {"numpy": "1.18", "protobuf": "3.12"},
    "2022-06-01": {"numpy": "1.22", "protobuf": "4.21", "plots": "2.0"},
    "2024-06-01": {"numpy": "2.0"},
}


@pytest.fixture
def dated(index, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    for day, releases in HISTORY.items():
        for name, version in releases.items():
            upload(index, day, index.add(name, version))
    (index.folder / "numpy-1.0-py3-none-any.whl").unlink()
    upload(index, "2019-10-01", index.add("tensorflow", "1.15.0"))
    upload(index, "2019-10-01", index.add("tensorflow-gpu", "1.15.0", ["numpy", "protobuf>=3"]))
    upload(index, "2022-12-01", index.add("torch", "1.13.1"))
    return index


def upload(index, day, path):
    index.uploaded[path.name] = f"{day}T12:00:00Z"


def lock(**keys):
    frameworks = {name: keys.pop(name) for name in FRAMEWORKS if name in keys}
    return lock_row(Row("row", frameworks=frameworks, **keys), Indexes())


def versions(locked, *names):
    assert not locked.conflict
    return [locked.summary().pins.get(name) for name in names]


def test_an_old_release_gets_its_gpu_wheel_and_the_packages_of_its_date(dated):
    locked = lock(tensorflow="1.15", packages=("plots",))
    names = "tensorflow", "tensorflow-gpu", "numpy", "protobuf", "plots"
    assert versions(locked, *names) == [None, "1.15.0", "1.16", "3.6", "1.0"]


def test_the_older_of_two_frameworks_keeps_its_packages(dated):
    assert versions(lock(tensorflow="1.15", torch="1.13"), "numpy", "protobuf") == ["1.16", "3.6"]


def test_a_later_package_moves_a_dependency_only_as_far_as_it_must(dated):
    upload(dated, "2024-07-01", dated.add("tables", "1.0", ["numpy>=1.18", "protobuf>=4"]))
    assert versions(lock(tensorflow="1.15", packages=("tables",)), "numpy", "protobuf") == ["1.22", "4.21"]


def test_torch_1_10_gets_the_setuptools_that_it_imports_but_does_not_require(dated):
    upload(dated, "2022-01-01", dated.add("torch", "1.10.2"))
    upload(dated, "2021-01-01", dated.add("setuptools", "51.0"))
    upload(dated, "2026-01-01", dated.add("setuptools", "84.0"))
    assert versions(lock(torch="1.10"), "setuptools") == ["51.0"]


def test_a_current_release_still_gets_the_newest_packages(dated):
    assert versions(lock(torch="2.0"), "numpy") == ["2.0"]


def test_an_index_without_dates_keeps_to_the_major_versions_in_the_atlas(dated):
    dated.bare = True
    assert versions(lock(tensorflow="1.15"), "protobuf", "numpy") == ["3.12", "1.22"]


def add_sdist(index, name, marker, files):
    script = f"open({str(marker)!r}, 'w').close()\n"
    metadata = f"Metadata-Version: 1.1\nName: {name}\nVersion: 0.2\n"
    upload(
        index, "2019-01-01", make_sdist(index.folder, name, "0.2", {"PKG-INFO": metadata, "setup.py": script, **files})
    )
    upload(index, "2019-11-01", index.add("torch", "1.3.1", [f"{name}==0.2"]))


def test_a_requirement_with_only_an_sdist_is_locked_without_running_it(dated, tmp_path):
    files = {"trees/__init__.py": "", "trees.egg-info/top_level.txt": "trees", "trees.egg-info/requires.txt": "plots"}
    add_sdist(dated, "trees", tmp_path / "ran", files)
    locked = lock(torch="1.3")
    assert versions(locked, "trees", "plots") == ["0.2", "1.0"]
    assert [wheel.file for wheel in locked.wheels if wheel.name == "trees"] == ["trees-0.2.tar.gz"]
    assert not (tmp_path / "ran").exists()


def test_a_final_sdist_is_preferred_to_a_preview_with_a_wheel(dated, tmp_path):
    add_sdist(dated, "trees", tmp_path / "ran", {"trees.py": ""})
    upload(dated, "2019-02-01", dated.add("trees", "0.3rc1"))
    upload(dated, "2019-11-01", dated.add("torch", "1.4.0", ["trees"]))
    assert versions(lock(torch="1.4"), "trees") == ["0.2"]


def test_an_sdist_that_must_be_compiled_is_a_conflict(dated, tmp_path):
    add_sdist(dated, "trees", tmp_path / "ran", {"trees/__init__.py": "from . import _fast", "trees/_fast.c": ""})
    assert "trees==0.2" in lock(torch="1.3").conflict.message
    assert not (tmp_path / "ran").exists()


def test_jax_without_a_plugin_names_its_own_way_to_get_cuda(dated):
    dated.add("jax", "0.4.20")
    assert "jax[cuda12_pip]==0.4.20" in lock(jax="0.4.20").conflict.fix
