import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest
from kit.driver import driver

from gpumatrix.conformance.catalogue import SUITE_FOLDER

HEADER = "import os, signal, time, pytest\nfrom ..marks import MachineFault, check, not_run\n"


class SuiteCopy:
    """The suite in a package that cannot be imported, under a project whose pytest settings are fatal."""

    def __init__(self, root):
        self.root, self.folder, self.out = root, root / "package" / "conformance", root / "result.json"
        shutil.copytree(SUITE_FOLDER, self.folder)
        (root / "package" / "__init__.py").write_text("raise SystemExit('the parent was imported')")
        (root / "pyproject.toml").write_text("[tool.pytest.ini_options]\naddopts = '--no-such-option'")
        (root / "site").mkdir()
        self.variables = {**os.environ, "PYTHONPATH": str(root / "site"), "CUDA_VISIBLE_DEVICES": ""}

    def remove_bytecode(self):
        for folder in list(self.folder.rglob("__pycache__")):
            shutil.rmtree(folder)

    def replace_checks(self, source):
        for path in self.folder.glob("checks/test_*.py"):
            path.unlink()
        (self.folder / "checks" / "test_trial.py").write_text(HEADER + textwrap.dedent(source))

    def install_empty(self, package):
        (self.root / "site" / f"{package}.py").touch()

    def show_gpus(self, count, **settings):
        del self.variables["CUDA_VISIBLE_DEVICES"]
        self.variables["LD_LIBRARY_PATH"] = driver(*[("Pretend", 9, 0)] * count, **settings)

    def command(self, *arguments, python=sys.executable):
        return [python, self.folder, "--out", self.out, *arguments]

    def run(self, *arguments, python=sys.executable):
        command = self.command(*arguments, python=python)
        return subprocess.run(command, env=self.variables, capture_output=True, text=True, timeout=600)

    @property
    def result(self):
        return json.loads(self.out.read_text())

    def by_case(self, key):
        return {f"{c['id']} {c['device'] or ''}".strip(): c[key] for c in self.result["checks"]}


@pytest.fixture
def suite(tmp_path):
    return SuiteCopy(tmp_path)
