"""Real environments from PyPI. Each has a cache of its own, so that all its gigabytes go when it does."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

AS_OF = "2026-12-25"
PYTHON = "3.11"


class Workshop:
    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "venv" / "bin" / "python"
        inherited = {k: v for k, v in os.environ.items() if k not in ("LD_LIBRARY_PATH", "LD_PRELOAD")}
        tools = [str(Path(sys.executable).parent), str(Path(uv.find_uv_bin()).parent), os.environ["PATH"]]
        self.variables = inherited | {
            "PATH": os.pathsep.join(tools),
            "UV_CACHE_DIR": str(folder / "uv"),
            "UV_EXCLUDE_NEWER": AS_OF,
            "GPUMATRIX_CACHE": str(folder / "cache"),
        }

    def shell(self, script):
        """As a user's terminal would, so that an `export` in a fix holds for the lines after it."""
        return subprocess.run(
            ["bash", "-e", "-c", script], cwd=self.folder, env=self.variables, capture_output=True, text=True
        )

    def install(self, requirements, overrides=()):
        (self.folder / "requirements.txt").write_text("\n".join(requirements))
        (self.folder / "overrides.txt").write_text("\n".join(overrides))
        done = self.shell(
            f"uv venv --python {PYTHON} venv\n"
            "uv pip install --python venv -r requirements.txt --overrides overrides.txt"
        )
        assert done.returncode == 0, done.stderr


@pytest.fixture
def workshop(tmp_path):
    yield Workshop(tmp_path)
    shutil.rmtree(tmp_path)
