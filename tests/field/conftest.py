"""Real environments from PyPI. They share a cache, which is emptied whenever the disk runs low.

If UV_CACHE_DIR is set they use that cache instead, and leave it as it is.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

AS_OF = "2026-12-25"
PYTHON = "3.11"
ROOM_FOR_ONE = 25 * 10**9


class Workshop:
    def __init__(self, folder, uv_cache):
        self.folder = folder
        self.python = folder / "venv" / "bin" / "python"
        # Poetry would install into nox's own VIRTUAL_ENV.
        inherited = {k: v for k, v in os.environ.items() if k not in ("LD_LIBRARY_PATH", "LD_PRELOAD", "VIRTUAL_ENV")}
        tools = [str(Path(sys.executable).parent), str(Path(uv.find_uv_bin()).parent), os.environ["PATH"]]
        self.variables = inherited | {
            "PATH": os.pathsep.join(tools),
            "UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR") or str(uv_cache),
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


@pytest.fixture(scope="session")
def uv_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uv")
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def workshop(tmp_path, uv_cache):
    yield Workshop(tmp_path, uv_cache)
    shutil.rmtree(tmp_path)
    if shutil.disk_usage(tmp_path.parent).free < ROOM_FOR_ONE:
        shutil.rmtree(uv_cache, ignore_errors=True)
