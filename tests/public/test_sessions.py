"""The Python API."""

import inspect
import re

from public import facts

from gpumatrix.sessions import add_sessions

NOXFILE = """
from gpumatrix.sessions import add_sessions

add_sessions()
add_sessions("matrix.yaml", prefix="gpu_", arguments=["--backend", "venv"])
"""


def test_add_sessions_keeps_its_signature(pinned):
    parameters = inspect.signature(add_sessions).parameters.values()
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    defaults = {f"{each.name}={each.default!r}" for each in parameters}
    pinned("add-sessions", defaults | facts.in_order("positional", positional))


def test_sessions_keep_their_names_and_pass_arguments_on(offline, pinned):
    (offline.folder / "noxfile.py").write_text(NOXFILE)
    # nox marks with "-" those that do not run by default.
    pinned("nox-sessions", re.findall(r"^[-*] \S+", offline.python("-m", "nox", "--list").stdout, re.MULTILINE))
    done = offline.python("-m", "nox", "-s", "gpu_row(both-as-pinned)", "--", "--out", offline.project.out / "nox")
    assert done.returncode == 0
    assert "--backend venv" in done.stderr
    assert (offline.project.out / "nox/results.json").exists()
