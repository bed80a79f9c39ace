"""Summaries that other processes make are the same as this one's, and making them runs none of a project's code."""

import marshal

import pytest

from gpumatrix.imports import background
from gpumatrix.imports.background import Summariser, likely_imports, packed_summary

SOURCES = [f"import os\nfrom .other import name_{number}\nvalue = {number}\n".encode() for number in range(6)]
SOURCES.append(b"def broken(:\n")


@pytest.fixture
def summariser(monkeypatch):
    monkeypatch.setattr(background, "_WORTH_STARTING", 0)
    monkeypatch.setattr(background, "_PROCESSES", 1)
    summariser = Summariser()
    yield summariser
    summariser.close()


def summaries_after_waiting(summariser):
    summariser.expect(iter(SOURCES))
    summariser._threads.submit(lambda: None).result()
    return [marshal.loads(summariser.packed(source)) for source in SOURCES]


def test_another_process_gives_the_same_summaries_and_ignores_the_working_folder(summariser, tmp_path, monkeypatch):
    expected = [marshal.loads(packed_summary(source)) for source in SOURCES]
    (tmp_path / "ast.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(background, "packed_summary", lambda _: pytest.fail("summarised in this process"))
    assert summaries_after_waiting(summariser) == expected
    assert not (tmp_path / "ran").exists()


def test_files_are_summarised_here_if_the_other_process_ends(summariser, monkeypatch):
    monkeypatch.setattr(background, "_SERVER", "raise SystemExit(1)")
    assert summaries_after_waiting(summariser) == [marshal.loads(packed_summary(source)) for source in SOURCES]


def test_only_imports_at_module_level_are_expected():
    source = b"import a.b\nfrom . import (c,\n d)\nfrom ..e import f\ndef later():\n    import g\n"
    paths = set(likely_imports("top/sub/module.py", source))
    assert {"a/b.py", "top/sub/c.py", "top/sub/d/__init__.py", "top/e.py", "top/e/f.py"} <= paths
    assert "g.py" not in paths
