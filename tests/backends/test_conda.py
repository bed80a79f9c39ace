"""Rows with conda packages on every backend, from a channel of small packages."""

import json
import random
import sys

import pytest
from kit.conda import PLACEHOLDER, distribution
from kit.project import STAND_IN_TORCH, outcome
from kit.sources import PYTHON

from gpumatrix.frameworks.install_order import grouped_conda
from gpumatrix.model.lock import Lock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="its Python is a shell script")

LOOK = """
import json, os, subprocess, sys, helper
read = lambda path: open(os.path.join(sys.prefix, path), "rb").read().decode()
print(json.dumps({
    "prefix": sys.prefix,
    "variables": [os.environ.get(name) for name in ("CONDA_PREFIX", "LD_LIBRARY_PATH", "DECLARED", "SCRIPTED")],
    "text": read("etc/where.txt"),
    "binary": read("lib/libwhere.so"),
    "link": os.readlink(os.path.join(sys.prefix, "lib/libcudart.so")),
    "entry point": subprocess.check_output(["helper"], text=True),
    "record": read("conda-meta/cudatoolkit-11.2.2-0.json"),
}))
"""


@pytest.fixture
def channel(channels, tmp_path):
    python = {"bin/python": PYTHON, "pyvenv.cfg": "include-system-site-packages = false\n"}
    channels.add("python", "3.11.0", files=python, links={"bin/python3.11": "python"})
    files = {
        "lib/libcudart.so.11.0": random.Random(0).randbytes(10_500_000),
        "lib/libwhere.so": f"\0{PLACEHOLDER}/lib\0end",
        "etc/where.txt": f"{PLACEHOLDER}/share",
        "etc/conda/env_vars.d/cudatoolkit.json": '{"DECLARED": "a b"}',
        "etc/conda/activate.d/cudatoolkit.sh": "echo noise; export SCRIPTED=yes",
        "bin/.cudatoolkit-post-link.sh": f"touch {tmp_path}/it-ran",
    }
    channels.add("cudatoolkit", "11.2.2", files=files, links={"lib/libcudart.so": "libcudart.so.11.0"})
    link = {"noarch": {"type": "python", "entry_points": ["helper = helper:main"]}, "package_metadata_version": 1}
    helper = distribution("helper", "1", {"helper.py": "def main(): print('helped')"}, python=None)
    channels.add("helper", "1", depends=["python"], files=helper, noarch="python", info={"link.json": json.dumps(link)})
    torch = distribution("torch", "2.5.1", {"torch/__init__.py": STAND_IN_TORCH})
    channels.add("pytorch", "2.5.1", "cuda112", ["cudatoolkit"], torch, extension=".tar.bz2")
    return channels


def test_a_row_is_one_conda_environment_with_wheels_on_top(project, channel, backend, tmp_path):
    project.write({"name": "a", "torch": "2.0", "conda": ["cudatoolkit", "helper"]})
    seen = json.loads(project.run("shell", "a", "--backend", backend, "--", "python", "-c", LOOK).stdout)
    prefix = seen["prefix"]
    conda_prefix, library_path, declared, scripted = seen["variables"]
    assert (conda_prefix, library_path.split(":")[0], declared) == (prefix, f"{prefix}/lib", "a b")
    assert scripted == (None if backend == "venv" else "yes")
    assert not (tmp_path / "it-ran").exists()
    assert seen["text"] == f"{prefix}/share"
    assert seen["binary"] == f"\0{prefix}/lib".ljust(len(PLACEHOLDER) + 6, "\0") + "end"
    assert (seen["link"], seen["entry point"]) == ("libcudart.so.11.0", "helped\n")
    assert json.loads(seen["record"])["channel"] == "conda-forge"
    assert "127.0.0.1" not in seen["record"]
    assert str(project.cache) not in seen["record"] or backend == "venv"


@pytest.mark.long
def test_rows_share_a_package_and_record_it_and_clean_removes_it(project, channel, backend):
    rows = {"a": ["pytorch 2.5.1.* cuda*"], "b": ["pytorch", "helper"]}
    project.write(*({"name": name, "conda": specs, "expect": "import-crash"} for name, specs in rows.items()))
    results = project.rows("run", "--backend", backend, "--no-search")
    assert [outcome(result) for result in results.values()] == ["checked", "checked"]
    assert (results["a"]["torch"], results["a"]["conda"]) == ("2.5.1", rows["a"])
    assert results["b"]["lock"]["conda"] == project.lock("b")["conda"]
    assert channel.downloads.count("cudatoolkit") == 1
    lowest = [grouped_conda(Lock.model_validate(project.lock(name)).conda)[0] for name in rows]
    assert [[package.name for package in layer] for layer in lowest] == [["cudatoolkit"]] * 2
    if backend == "venv":
        copies = list(project.cache.glob("venvs/*/lib/libcudart.so.11.0"))
        assert (len(copies), len({copy.stat().st_ino for copy in copies})) == (2, 1)
    project.run("clean")
    assert not list(project.cache.rglob("libcudart*"))


@pytest.mark.long
def test_a_write_in_a_row_damages_neither_the_cache_nor_the_next_run(project, channel):
    project.write({"name": "a", "conda": ["pytorch", "helper"]})
    shell = ("shell", "a", "--backend", "venv", "--", "sh", "-c")
    project.run(
        *shell, 'printf "def main(): print(\'broken\')" > "$CONDA_PREFIX"/lib/python3.11/site-packages/helper.py'
    )
    assert project.run(*shell, "helper").stdout == "helped\n"
    assert channel.downloads.count("helper") == 1


def test_a_package_with_another_hash_is_not_installed(project, channel):
    project.write({"name": "a", "conda": ["pytorch", "helper"]})
    project.run("lock")
    channel.add("helper", "1", files={"site-packages/helper.py": "swapped"}, noarch="python")
    assert "but the lock file says" in project.rows("build", "--backend", "venv", status=3)["a"]["error"]


def test_the_disk_limit_counts_conda_packages(project, channel):
    project.write({"name": "a", "conda": ["pytorch"]})
    error = project.rows("build", "--backend", "venv", "--max-disk", "20MB", status=3)["a"]["error"]
    assert "over the limit" in error
    assert not channel.downloads


@pytest.mark.long
def test_the_wheels_on_top_of_conda_can_be_bisected(project, channel, index):
    project.write({"name": "a", "conda": ["pytorch"], "packages": ["app"], "expect": "import-crash"})
    for version, source, out in (("1", "", "good"), ("2", "raise RuntimeError('a wrong answer')", "bad")):
        index.add("app", version, files={"app.py": source})
        project.run("lock", "--upgrade")
        project.run("run", "--backend", "venv", "--no-search", "--out", out, status=None)
    answer = project.run("diff", "good", "bad", "--bisect", "a", "--backend", "venv", "--json", status=1)
    assert json.loads(answer.stdout)["bisect"]["pins"] == ["app==1"]
