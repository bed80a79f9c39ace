import ast
import re
import subprocess
import sys
from collections import Counter

from gpumatrix.conformance.catalogue import all_checks, suite_files

SOURCES = [path for path in suite_files() if path.suffix == ".py"]


def test_every_check_has_a_unique_id_and_a_meaning():
    checks = all_checks()
    assert [key for key, count in Counter(check.id for check in checks).items() if count > 1] == []
    assert [check.id for check in checks if not re.fullmatch(r"[a-z]+\.[a-z0-9-]+", check.id)] == []
    assert [check.id for check in checks if not check.meaning.endswith(".")] == []


def test_the_suite_imports_nothing_else_of_ours():
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text(), str(path))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "gpumatrix" not in ast.unparse(node), path


def test_the_version_follows_any_file_and_needs_no_pytest(suite):
    def version():
        command = [sys.executable, "-S", "-c", "import catalogue; print(catalogue.suite_version())"]
        return subprocess.check_output(command, cwd=suite.folder)

    original = version()
    assert version() == original
    (suite.folder / "pytest.ini").write_text("[pytest]")
    assert version() != original
