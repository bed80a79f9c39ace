"""Frameworks are reached through the registry, so that a new one needs only files of its own."""

import ast
import csv
import re
import shutil
from pathlib import Path

import pytest
from kit.field import nvidia

import gpumatrix
from gpumatrix.frameworks import FRAMEWORKS

PACKAGE = Path(gpumatrix.__file__).parent
# A framework's own modules, the checks with their tables of old releases, and the contents of vendors' images.
OWN_FILES = re.compile(
    rf"(conformance/)?frameworks/({'|'.join(FRAMEWORKS)})\.py|sources/images/(other_)?tags\.py"
    r"|conformance/(checks/.*|behaviours\.py|support/older_apis\.py)"
)
# The code about torch's own builder of extensions, which the other frameworks lack. It may spell torch, and no other.
ABOUT_TORCHS_BUILDER = re.compile(
    r"((conformance|rules)/toolchain|dependencies/builds)/.*"
    r"|(conformance/(common/toolchain_facts|probe/toolchain|support/extensions)|evaluate/predicted_builds"
    r"|report/(site/compilers|site/pages|spreadsheet)|results/(compile_samples|compiler_grids)|sources/rows/tools)\.py"
)
# The registry, and the two public keys of `indexes`.
ALLOWED = {
    "conformance/frameworks/__init__.py": ["torch", "tensorflow", "jax"],
    "subjects/matrix/load.py": ["torch"],
    "subjects/matrix/schema.py": ["torch"],
}


def test_no_other_code_spells_a_frameworks_name():
    found = {}
    for file in PACKAGE.rglob("*.py"):
        if not OWN_FILES.fullmatch(name := file.relative_to(PACKAGE).as_posix()):
            nodes = list(ast.walk(ast.parse(file.read_bytes())))
            texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
            words = [text for text in texts if re.fullmatch(rf"({'|'.join(FRAMEWORKS)})([-=\[].*)?", text)]
            attributes = [node for node in nodes if isinstance(node, ast.Attribute) and node.attr in FRAMEWORKS]
            words += [node.attr for node in attributes if not ast.unparse(node.value).endswith("indexes")]
            if ABOUT_TORCHS_BUILDER.fullmatch(name):
                words = [word for word in words if not word.startswith("torch")]
            found.update({name: words} if words else {})
    assert found == ALLOWED


@pytest.mark.slow
def test_a_fourth_framework_needs_its_own_files_and_one_word_in_the_registry(project, field, tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "edited/gpumatrix")
    shutil.copytree(Path(__file__).with_name("fourth"), copy, dirs_exist_ok=True)
    # Under its final name, this project's own pytest would collect it.
    (copy / "conformance/checks/toy_checks.py").rename(copy / "conformance/checks/test_toy.py")
    registry = copy / "conformance/frameworks/__init__.py"
    registry.write_text(registry.read_text().replace('"jax")', '"jax", "toy")'))
    project.env["PYTHONPATH"] = str(copy.parent)
    field.add("toy", "1.0", files={"toy/__init__.py": "HALF = 0.5"})
    field.add("toy", "2.0", nvidia(field, "12.5", "9.3"), {"toy/__init__.py": "HALF = 0.5"})

    project.write({"toy": "1.0"})
    row = project.rows("run", "--backend", "venv")["py3.11-toy1.0"]
    assert (row["toy"], row["torch"], row["verdict"]) == ("1.0", None, "cpu-verified")
    assert "| Toy |" in (project.out / "results.md").read_text()
    assert "pip install toy==1.0" in project.run("recommend", "--toy", "1", "--results", project.out).stdout
    assert "Toy 1.0 has no code for T4" in project.run("predict", "--toy", "1.0", "--gpu", "T4", status=1).stdout
    (repaired,) = project.rows("repair", "--toy", "2.0", "--torch", "7.1").values()
    assert (repaired["toy"], repaired["repair"]["changes"]) == ("2.0", ['cuda: "12.4"', 'cudnn: "9.1"'])
    project.run("report", project.out, "--out", "site")
    (line,) = csv.DictReader((project.folder / "site/results.csv").read_text().splitlines())
    assert line["toy"] == "1.0"
