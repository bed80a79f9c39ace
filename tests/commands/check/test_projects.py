"""`check` on pyproject.toml, setup files and locks, and its settings."""

import hashlib
import re

import pytest
from kit.dependencies import faults, poetry_command, pyproject

from gpumatrix.dependencies.poetry_lock import content_hash
from gpumatrix.system.documents import parse_toml

pytestmark = [pytest.mark.miniature, pytest.mark.slow]

NEW = ("--gpu", "RTX 5090")
POETRY = """
[tool.poetry]
package-mode = false
[tool.poetry.dependencies]
python = "^3.11"
plain = "^1.0"
torch = {{ version = "~7.1" }}  # why
[[tool.poetry.source]]
name = "the shelf"
url = "{url}"
"""


def test_each_extra_is_judged_by_itself_and_one_edit_fixes_them_all(checkout):
    more = """
        [project.optional-dependencies]
        train = ["torch==7.1.0"]
        all = ["mine[train]", "vision==1.1"]
        [dependency-groups]
        lint = ["absent"]
    """
    checkout.put({"pyproject.toml": pyproject("plain", more=more)})
    rows = checkout.rows("check", *NEW, "--fix", status=1)
    at_fault = [("gpu-unsupported", "pyproject.toml:10")]
    assert list(map(faults, rows.values())) == [[], at_fault, at_fault]
    assert any("[lint]: its requirements do not resolve" in gap for gap in rows["pyproject.toml"]["not_examined"])
    checkout.run("check", *NEW)
    assert "pyproject.toml:13" in checkout.run("check", "--group", "lint", status=2).stderr


def test_what_an_extra_needs_is_added_to_that_extra(checkout):
    checkout.put({"pyproject.toml": pyproject("torch", more='optional-dependencies.old = ["torch==7.0.0", "arrays"]')})
    checkout.check_and_fix("--extra", "old")
    assert '"arrays", "numpy<2"]' in checkout.text("pyproject.toml")


def test_two_frameworks_that_clash_get_uvs_overrides(checkout):
    checkout.put({"pyproject.toml": pyproject("torch==7.1.0", "tensorflow[and-cuda]==5.0.0", more="[tool.uv]\n")})
    assert checkout.check_and_fix(then=lambda: checkout.uv("lock"))["verdict"] == "conflict"
    assert "override-dependencies" in checkout.text("pyproject.toml")


def test_a_setup_script_is_read_and_edited_and_never_run(checkout):
    script = 'open("it-ran", "w")\nsetup(name="mine", install_requires=["plain", "torch<7.2"] + more())\n'
    checkout.put({"setup.py": script})
    row = checkout.check_and_fix(*NEW, gaps=["computed-requirements"])
    assert (faults(row), len(row["unjudged"])) == ([("gpu-unsupported", "setup.py:2")], 1)
    assert not (checkout.folder / "it-ran").exists()


def test_a_uv_lock_is_judged_and_not_the_newest_and_is_never_edited(checkout):
    checkout.put({"pyproject.toml": pyproject("torch==7.1.0", "plain")})
    checkout.uv("lock")
    checkout.put({"pyproject.toml": pyproject("torch>=7", "plain")})
    checkout.uv("lock")
    lock = re.sub(r"revision = \d+", "revision = 1", checkout.text("uv.lock"))  # as an older uv wrote it
    checkout.put({"uv.lock": lock})
    line = lock.splitlines().index('name = "torch"') + 1
    assert faults(checkout.row("uv.lock", *NEW, status=1)) == [("gpu-unsupported", f"uv.lock:{line}")]
    [finding] = checkout.row(*NEW, "--fix", status=1)["findings"]
    assert ("`uv lock`" in finding["fix"], finding["line"], checkout.text("uv.lock")) == (True, 6, lock)
    stale = checkout.row(*NEW, "--strict", status=1)
    assert (stale["findings"], "uv.lock is out of date for torch" in stale["unjudged"][0]) == ([], True)
    checkout.uv("lock")
    checkout.run("check", *NEW, "--strict")


def test_a_requirement_that_the_lock_lacks_is_judged_with_the_rest_as_locked(checkout):
    checkout.put({"pyproject.toml": pyproject("torch==7.0.0")})
    checkout.uv("lock")
    checkout.put({"pyproject.toml": pyproject("torch", "numpy")})
    row = checkout.row(status=1)
    assert (row["torch"], faults(row)) == ("7.0.0", [("numpy-abi", "pyproject.toml:7")])


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_workspace_is_followed_into_its_members(checkout, is_locked):
    root = '[tool.uv]\nworkspace.members = ["parts/*"]\nsources.plain = { workspace = true }\n'
    checkout.put(
        {
            "pyproject.toml": pyproject("plain", more=root),
            "parts/core/pyproject.toml": pyproject("torch==7.1.0", name="plain"),
            "parts/other/pyproject.toml": pyproject("numpy", name="other"),
        }
    )
    if is_locked:
        checkout.uv("lock")
    assert checkout.row("parts/other", *NEW, "--strict")["torch"] is None
    row = checkout.check_and_fix(*NEW, gaps=["stale-lock"] if is_locked else [])
    assert faults(row) == [("gpu-unsupported", "parts/core/pyproject.toml:6")]


def test_the_lock_of_a_root_that_is_no_project_holds_every_member(checkout):
    root = '[tool.uv.workspace]\nmembers = ["core"]\n'
    checkout.put({"pyproject.toml": root, "core/pyproject.toml": pyproject("torch==7.1.0")})
    checkout.uv("lock")
    assert checkout.row()["torch"] == "7.1.0"


def test_a_pylock_by_itself(checkout):
    checkout.put({"wanted.in": "torch==7.1.0\nwindows; sys_platform == 'win32'\n"})
    checkout.uv("pip", "compile", "--universal", "wanted.in", "-o", "pylock.toml")
    assert checkout.row("--gpu", "A100", "--strict")["torch"] == "7.1.0"
    row = checkout.row(*NEW, status=1)
    line = checkout.text("pylock.toml").splitlines().index('name = "torch"') + 1
    assert (faults(row), row["patch"]) == ([("gpu-unsupported", f"pylock.toml:{line}")], None)
    assert row["findings"][0]["fix"].startswith("In the file that this lock is made from: require torch==")


def test_a_poetry_lock(checkout, shelf):
    nvidia = {"nvidia-cuda-runtime-cu12": "12.4.9", "nvidia-cusolver-cu12": "12.4.9", "nvidia-cudnn-cu12": "9.1.0"}
    lock = ""
    for name, version in {**nvidia, "plain": "1.0", "torch": "7.1.0"}.items():
        [wheel] = shelf.folder.glob(f"{name.replace('-', '_')}-{version}-*")
        file = f'{{file = "{wheel.name}", hash = "sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}"}}'
        lock += f'[[package]]\nname = "{name}"\nversion = "{version}"\nfiles = [{file}]\n'
        lock += f'source = {{type = "legacy", url = "{shelf.url}", reference = "the shelf"}}\n'
    lock += "[package.dependencies]\n" + "".join(f'{name} = "{version}"\n' for name, version in nvidia.items())
    lock += f'[metadata]\ncontent-hash = "{content_hash(parse_toml(POETRY.format(url=shelf.url)), {})}"\n'
    checkout.put({"pyproject.toml": POETRY.format(url=shelf.url), "poetry.lock": lock})
    row = checkout.row(*NEW, "--fix", status=1)
    assert (row["torch"], faults(row)) == ("7.1.0", [("gpu-unsupported", "pyproject.toml:6")])
    assert "`poetry lock`" in row["findings"][0]["fix"]
    assert faults(checkout.row(*NEW, status=1)) == [("install-refused", "poetry.lock:1")]
    assert 'torch = { version = "7.2.0" }  # why' in checkout.text("pyproject.toml")
    checkout.put({"poetry.lock": lock.replace("7.1.0", "7.1.9")})
    assert "lacks a locked wheel" in checkout.row("poetry.lock", status=3)["findings"][0]["message"]


@pytest.mark.network
def test_the_real_poetry_takes_the_edit(checkout, shelf, tmp_path, real_installers):
    poetry = poetry_command(real_installers, tmp_path / "poetry")

    def lock():
        checkout.tool(*poetry, "lock")

    checkout.put({"pyproject.toml": POETRY.format(url=shelf.url)})
    lock()
    row = checkout.check_and_fix(*NEW, "--strict", then=lock)
    assert (row["torch"], row["unjudged"]) == ("7.1.1", [])


def test_the_machines_in_the_settings_hold_below_them_until_others_are_named(checkout):
    settings = '[tool.gpumatrix]\nmachines = [{ gpu = "A100", driver = 550 }]\nfiles = ["app/gpu.txt"]\n'
    checkout.put({"pyproject.toml": settings, "app/gpu.txt": "torch==7.2.0\n", "requirements.txt": "absent\n"})
    assert faults(checkout.row(status=1)) == [("driver-too-old", "app/gpu.txt:1")]
    checkout.run("check", "app/gpu.txt", status=1)
    checkout.run("check", "--driver", "580")


@pytest.mark.parametrize(
    ("files", "arguments", "words"),
    [
        ({}, [], "holds no dependency file"),
        ({"requirements.txt": "plain\ntorch=7.1\n"}, [], "requirements.txt:2"),
        ({"pyproject.toml": pyproject(more="optional-dependencies.gpu = []")}, ["--extra", "gpus"], "mean 'gpu'"),
        ({"pyproject.toml": pyproject("plain", more="[tool.uv]\nresolution = 'best'")}, [], "uv does not accept"),
        ({"pyproject.toml": pyproject("plain"), "uv.lock": "version = 1\n"}, [], "`uv lock`"),
    ],
)
def test_bad_input(checkout, files, arguments, words):
    checkout.put(files)
    assert words in checkout.run("check", *arguments, status=2).stderr
