"""A user's dependency files, and `gpumatrix check` run on them."""

import json
import subprocess
import sys
from textwrap import dedent

from uv import find_uv_bin

from kit.project import Project


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else dedent(text).removeprefix("\n").encode())


def pyproject(*requirements, name="mine", more=""):
    """The first requirement is on line 6."""
    listed = "".join(f"    {json.dumps(text)},\n" for text in requirements)
    head = f'[project]\nname = "{name}"\nversion = "1"\nrequires-python = ">=3.11"\n'
    return f"{head}dependencies = [\n{listed}]\n{dedent(more)}"


def faults(row):
    return [(one["code"], f"{one.get('file')}:{one.get('line')}") for one in row["findings"]]


def gap_codes(row):
    return [gap["code"] for gap in row["gaps"]]


def chosen(row):
    """The version of each package that would be installed."""
    return {package["name"]: package["version"] for package in row["would_install"]}


def poetry_command(installers, cache):
    settings = [f"POETRY_CACHE_DIR={cache}", "POETRY_KEYRING_ENABLED=0", "POETRY_VIRTUALENVS_CREATE=0"]
    return ["env", *settings, installers / "poetry"]


class Checkout(Project):
    def __init__(self, folder, **env):
        super().__init__(folder, **env)
        self.tool("git", "init", "--quiet")

    def put(self, files):
        write(self.folder, files)

    def text(self, name):
        return (self.folder / name).read_bytes().decode()

    def row(self, *arguments, status=0):
        [row] = self.rows("check", *arguments, status=status).values()
        return row

    def tool(self, *command, stdin=None):
        done = subprocess.run(command, cwd=self.folder, env=self.variables, input=stdin, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def uv(self, *arguments):
        self.tool(find_uv_bin(), *arguments, "--python", sys.executable, "--no-cache")

    def apply(self, patch):
        self.tool("git", "apply", stdin=patch.encode())

    def check_and_fix(self, *arguments, then=None, gaps=()):
        """Check, apply the patch, and assert that no fault and only `gaps` remain. Return the row before the fix."""
        row = self.row(*arguments, status=1)
        assert row["patch"], row["findings"]
        self.apply(row["patch"])
        if then:
            then()
        after = self.row(*arguments, status=4 if gaps else 0)
        assert (after["verdict"], gap_codes(after)) == ("inconclusive" if gaps else "predicted-ok", list(gaps))
        return row
