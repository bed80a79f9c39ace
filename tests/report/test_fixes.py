import json
import os
import shutil
import subprocess
import typing
from dataclasses import astuple

import pytest
from kit.project import runs_sh

from gpumatrix.evaluate.fix_text import Shell, row_change
from gpumatrix.evaluate.powershell import PowerShell
from gpumatrix.frameworks.builds import public_address
from gpumatrix.model import change as fixes
from gpumatrix.model.change import Change
from gpumatrix.model.row import Row
from gpumatrix.subjects.matrix.load import load_matrix

AWKWARD = "a b; $(touch made) 'c'"
STEPS = [
    fixes.Install((AWKWARD,)),
    fixes.Reinstall((AWKWARD,)),
    fixes.BuildFromSource("name", AWKWARD, is_rebuild=True),
    fixes.Uninstall((AWKWARD,)),
    fixes.InstallApart(AWKWARD, (AWKWARD,)),
    fixes.CondaInstall((AWKWARD,)),
    fixes.CondaRemove((AWKWARD,)),
    fixes.CondaInstallApart(AWKWARD, (AWKWARD,)),
    fixes.PrependLibraryPath((AWKWARD,)),
    fixes.PrependSearchPath("NAME", (AWKWARD,)),
    fixes.SetVariable("NAME", AWKWARD),
    fixes.ImportAtStart(("triton",)),
    fixes.InstallSystemPackages((AWKWARD,)),
    fixes.FindSystemPackage(AWKWARD),
    fixes.Remove((AWKWARD,)),
    fixes.Move(AWKWARD, AWKWARD),
    fixes.RunCommand((AWKWARD,), {"NAME": AWKWARD}),
]


def test_every_kind_of_step_is_listed_here():
    assert set(map(type, STEPS)) == set(typing.get_args(fixes.Step))


@pytest.mark.parametrize("uv", ["uv", None])
@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
@runs_sh
def test_a_step_is_one_line_in_which_text_stays_text(tmp_path, step, uv):
    line = Shell(AWKWARD, AWKWARD, uv).command(Change((step,), remark="a remark"))
    # With no PATH, none of the commands can run, and only the shell's own expansions could make a file.
    done = subprocess.run(
        ["/bin/bash", "-xc", f"touch() {{ : > made; }}; PATH=/absent; {line}"], cwd=tmp_path, capture_output=True
    )
    assert b"syntax error" not in done.stderr
    assert ("\n" in line, "a b; " in line, list(tmp_path.iterdir())) == (False, True, [])


def test_the_words_of_an_edit_do_to_a_row_what_the_edit_does(tmp_path):
    edit = Change(
        versions={"cudnn": "9.10"},
        require=("numpy<2",),
        overrides=('six; sys_platform == "never"',),
        env={"A": "{site-packages}/x: #y"},
    )
    said = row_change(edit).removeprefix("Set in the row: ").replace(". Add to the row: ", " and ")
    (tmp_path / "matrix.yaml").write_text("\n    ".join(["rows:\n  - name: a", "jax: 0.6", *said.split(" and ")]))
    assert load_matrix(tmp_path / "matrix.yaml").rows == (edit.applied_to(Row("a", frameworks={"jax": "0.6"})),)


def test_advice_stands_in_for_the_form_that_a_fix_lacks():
    fix = Change(advice="Use another GPU")
    assert (row_change(fix), Shell("python", "", None).command(fix)) == ("Use another GPU", "# Use another GPU")


@pytest.mark.skipif(not shutil.which("pwsh"), reason="needs PowerShell")
def test_powershell_reads_each_step_with_its_text_as_text():
    text = "a b; $(touch made) 'c' \u2019d` \u00e9"
    steps = [
        type(step)(*(text if part == AWKWARD else (text,) if part == (AWKWARD,) else part for part in astuple(step)))
        for step in STEPS
        if not isinstance(step, fixes.FindSystemPackage | fixes.ImportAtStart)
    ]
    lines = [PowerShell(text, text, None).command(Change((step,), remark="a remark")) for step in steps]
    # Its own parser lists the constant strings of each line, and anything that it would expand or could not read.
    script = """
    $env:LINES | ConvertFrom-Json | ForEach-Object {
        $errors = $null
        $tree = [Management.Automation.Language.Parser]::ParseInput($_, [ref]$null, [ref]$errors)
        $named = { param($kind) @($tree.FindAll({ $args[0].GetType().Name -eq $kind }, $true)) }
        ConvertTo-Json -Compress -EscapeHandling EscapeNonAscii @{
            texts = @((& $named 'StringConstantExpressionAst').Value)
            active = $errors.Count + @(& $named 'SubExpressionAst').Count
        }
    }"""
    env = {**os.environ, "LINES": json.dumps(lines), "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    said = subprocess.check_output(["pwsh", "-NoProfile", "-Command", script], env=env, text=True)
    read = list(map(json.loads, said.splitlines()))
    assert [(line["active"], any(one.rstrip(";") == text for one in line["texts"])) for line in read] == [
        (0, True)
    ] * len(steps)


def test_a_pip_command_for_one_of_pytorchs_builds_names_the_public_index_and_not_the_users_mirror(monkeypatch):
    monkeypatch.setenv("GPUMATRIX_TORCH_INDEX", "https://ada:secret@mirror.invalid/whl")
    line = PowerShell("C:/My Env/python.exe", "", None).command(Change((fixes.Install(("torch==2.8.0+cu128",)),)))
    wanted = f"-m pip install --extra-index-url {public_address('cu128')} torch==2.8.0+cu128"
    assert line == rf"& 'C:\My Env\python.exe' {wanted}"
