"""The suite and the kit on a real Python 3.7, the oldest that they promise."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from kit.project import Project
from uv import find_uv_bin

from gpumatrix.backends.interpreters import find_interpreter
from gpumatrix.conformance.catalogue import SUITE_FOLDER, all_checks, suite_files
from gpumatrix.conformance.frameworks import NAMES
from gpumatrix.evaluate.borrowed_pefile import pefile_files
from gpumatrix.evaluate.project_tests import in_row
from gpumatrix.system.uv import uv_environment

RUN_IN_ROWS = [file for file in (*suite_files(), Path(in_row.__file__)) if file.suffix == ".py"]
# The additions of Python 3.8 and 3.9 that are easiest to use by mistake.
LATER_ADDITIONS = re.compile(
    r"\.remove(prefix|suffix)\(|missing_ok=|dirs_exist_ok=|\.is_relative_to\(|shlex\.join|math\.(prod|dist|comb)\b"
    r"|statistics\.fmean|socket\.create_server|^from functools import .*\b(cache|cached_property)\b"
    r"|^from typing import .*\b(Final|Literal|Protocol|TypedDict)\b|^(from|import) importlib\.metadata",
    re.MULTILINE,
)


def test_the_code_that_runs_in_an_environment_uses_nothing_newer():
    for file in RUN_IN_ROWS:
        source = file.read_text(encoding="utf-8")
        ast.parse(source, str(file), feature_version=(3, 7))
        assert not LATER_ADDITIONS.search(source), file


@pytest.mark.parametrize("script", ["kit/start.py", "bootstrap.py"])
def test_the_kit_and_the_suite_refuse_an_older_python(script):
    pretend = "import runpy, sys; sys.version_info = (3, 6, 15); runpy.run_path(sys.argv[1], run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", pretend, SUITE_FOLDER / script], capture_output=True, text=True)
    assert (done.returncode, "needs Python 3.7 or later" in done.stderr) == (2, True)


@pytest.mark.skipif(sys.platform == "win32", reason="the interpreter is a shell script")
def test_doctor_says_that_python_3_6_is_only_predicted(tmp_path):
    (tmp_path / "python").write_text('#!/bin/sh\n[ "$2" = -c ] && echo 3.6 || { echo SyntaxError; exit 1; }')
    (tmp_path / "python").chmod(0o755)
    error = " ".join(Project(tmp_path).run("doctor", "--python", tmp_path / "python", status=2).stderr.split())
    assert "has Python 3.6" in error
    assert "can only be predicted" in error


@pytest.mark.network
def test_the_runner_the_probe_and_every_module_of_checks_run(suite, tmp_path):
    oldest, venv = find_interpreter("3.7", tmp_path, print), tmp_path / "venv"
    for arguments in (["venv", "--python", oldest, venv], ["pip", "install", "--python", venv, "pytest"]):
        subprocess.run([find_uv_bin(), "--quiet", *arguments], env=uv_environment(), check=True)
    # Python's own parser is stricter than a later one that is told to act as 3.7.
    compile_all = "import sys; [compile(open(file, 'rb').read(), file, 'exec') for file in sys.argv[1:]]"
    pefile = [file for file in pefile_files().values() if file.suffix == ".py"]
    subprocess.run([oldest, "-c", compile_all, *RUN_IN_ROWS, *pefile], check=True)
    suite.remove_bytecode()
    # With these present every check is collected, and those that touch a framework fail on its first attribute.
    for framework in NAMES:
        suite.install_empty(framework)
    (tmp_path / "expect.json").write_text(json.dumps({"frameworks": NAMES}))
    done = suite.run("--expect", tmp_path / "expect.json", python=venv / "bin/python")
    assert (done.returncode, suite.result["error"]) == (1, None)
    assert {check["id"] for check in suite.result["checks"]} == {check.id for check in all_checks()}
    assert suite.by_case("outcome")["libraries.wheel-collisions"] == "pass"
    for name in NAMES:
        assert f"AttributeError: module '{name}'" in suite.by_case("detail")[f"detection.{name}-imports"]
    # This Python has no pycache_prefix of its own.
    written = [*tmp_path.glob("package/**/*.pyc"), *tmp_path.glob("site/**/*.pyc"), *venv.glob("**/_pytest/**/*.pyc")]
    assert [file for file in written if not file.name.startswith("__main__")] == []


@pytest.mark.frameworks
@pytest.mark.long
def test_a_row_of_real_torch_is_verified(tmp_path):
    project = Project(tmp_path)
    project.write({"name": "a", "python": "3.8", "torch": "2.0.1"})
    try:
        row = project.rows("run", "--backend", "venv")["a"]
    finally:
        project.run("clean")
    assert (row["installed"]["python"][:4], row["verdict"]) == ("3.8.", "cpu-verified")
