"""A dependency file that is past a limit is refused in words, with little time and memory."""

import sys

import pytest
from kit.dependencies import pyproject, write
from kit.limited import run_limited
from kit.project import Project
from kit.wheels import make_sdist

from gpumatrix.dependencies.files import read_manifest
from gpumatrix.dependencies.texts import Texts
from gpumatrix.model.distribution import Distribution
from gpumatrix.sources.pypi.sdists import read_sdist
from gpumatrix.system import limits

CHAIN_OF_EXTRAS = "[project.optional-dependencies]\n" + "".join(f'e{n} = ["mine[e{n + 1}]"]\n' for n in range(400))
TOO_MUCH = {
    "nested includes": lambda: {"requirements.txt": "-r 0.txt", **{f"{n}.txt": f"-r {n + 1}.txt" for n in range(400)}},
    "deep TOML": lambda: {"pyproject.toml": "a = " + "[" * 100_000},
    "deep YAML": lambda: {"environment.yml": "dependencies: " + "[" * 100_000},
    "repeated YAML": lambda: {"environment.yml": f"a: &a {['b'] * 3000}\ndependencies:\n" + "- pip: *a\n" * 1000},
    "deep marker": lambda: {"requirements.txt": "a; " + "(" * 900 + "os_name == 'a'" + ")" * 900},
    "deep script": lambda: {"setup.py": "setup(install_requires=" + "[] + " * 100_000 + "[])"},
    "chain of extras": lambda: {"pyproject.toml": pyproject("mine[e0]", more=CHAIN_OF_EXTRAS)},
    "many requirements": lambda: {"requirements.txt": "a\n" * 1_000_000},
    "many in TOML": lambda: {"pyproject.toml": pyproject(*["a"] * 20_000)},
    "long line": lambda: {"requirements.txt": "a" + " \\\n-" * 500_000},
    "large file": lambda: {"requirements.txt": b"#" * (limits.DEPENDENCY_FILE_BYTES + 1)},
}


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space and the processor time")
@pytest.mark.parametrize("case", TOO_MUCH)
def test_too_much_is_refused(tmp_path, case):
    write(tmp_path, TOO_MUCH[case]())
    done = run_limited(Project(tmp_path, UV_OFFLINE="1"), "check", spare_memory=700 * limits.MB, cpu_seconds=20)
    assert (done.returncode, done.stderr.count("\n"), len(done.stderr) < 500) == (2, 2, True), done.stderr


def test_groups_that_all_include_each_other_are_each_read_once(tmp_path):
    includes = "".join(f'{{ include-group = "g{n}" }}, ' for n in range(30))
    groups = "[dependency-groups]\n" + "".join(f'g{n} = [{includes}"p{n}"]\n' for n in range(30))
    write(tmp_path, {"pyproject.toml": pyproject(more=groups)})
    assert len(read_manifest(tmp_path / "pyproject.toml", Texts()).extras["g0"]) == 30


def test_a_source_distribution_that_unpacks_to_too_much_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SDIST_BYTES", limits.MB)
    file = make_sdist(tmp_path, "bomb", "1", {"zeros": bytes(2 * limits.MB)})
    assert "over 1 MB" in read_sdist(Distribution("bomb", "1", sdist=file.as_uri())).reason
