"""`check` follows a project's imports through the wheels that it would install."""

import pytest
from diagnose.planted import library
from kit.dependencies import Checkout, faults, pyproject
from kit.extensions import GONE, PROVIDED, extension
from kit.field import NUMPY_2
from kit.index import Index

FOR_NUMPY_1 = b"numpy.core._multiarray_umath\0_ARRAY_API is NULL pointer\0"
SWITCH = """
import os
def for_docs():
    return os.getenv("GRAPHICS_DOCS", "0") == "1"
def enable_docs():
    os.environ["GRAPHICS_DOCS"] = "1"
if for_docs():
    from graphics import render
"""
OPENS = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), {}))\n"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    index = Index(tmp_path_factory.mktemp("imports"))
    index.add("models", "1.0", files={"models/__init__.py": "class Model: ...\n"})
    index.add("models", "2.0", files={"models/__init__.py": "class Model: ...\nclass Cache: ...\n"})
    tuning = {"tuning/__init__.py": "from .core import Cache\n", "tuning/core.py": "\nfrom models import Cache\n"}
    index.add("tuning", "1.0", ["models"], tuning)
    index.add("dated", "1.0", files={"dated/__init__.py": "import pkg_resources\n"})
    index.add("addon", "1.0", files={"addon/__init__.py": "import separate\n"})
    index.add("empty", "1.0")
    for version in ("1.26", "2.0"):
        index.add("numpy", version, files={"numpy/__init__.py": ""})
    for name, headers in (("learn", FOR_NUMPY_1), ("modern", FOR_NUMPY_1 + NUMPY_2)):
        files = {"__init__.py": "", "fit.py": "from . import _check, _fit\n", "_check.so": b"", "_fit.so": headers}
        index.add(name, "1.0", ["numpy"], {f"{name}/{path}": data for path, data in files.items()})
    torch = {
        "torch/__init__.py": "",
        "torch/version.py": "cuda = None\n",
        "torch/lib/libtorch_cpu.so": library("libtorch_cpu.so", f"int {PROVIDED}, _ZN3c104goneC1Ev;").read_bytes(),
        "torch/lib/libtorch_python.so": NUMPY_2,
    }
    index.add("torch", "6.0.0", files=torch)
    broken = extension(GONE, ["libtorch_cpu.so"])
    graphics = {"__init__.py": "", "geometry.py": "", "render.py": OPENS.format("'raster.so'"), "raster.so": broken}
    graphics["__init__.py"] = SWITCH
    graphics["render.py"] += "import operators\n"
    index.add("operators", "1.0", files={"operators/__init__.py": OPENS.format("'ops.so'"), "operators/ops.so": broken})
    index.add("graphics", "1.0", ["torch", "operators"], {f"graphics/{path}": data for path, data in graphics.items()})
    for name, releases in (("bridge", ("58", "59")), ("current", ("59", "60"))):
        builds = {f"{name}/addon_torch{release}.so": broken for release in releases}
        source = "def load(release):\n    " + OPENS.format("f'addon_torch{release}.so'").replace("\n", "; ")
        index.add(name, "1.0", ["torch"], {f"{name}/__init__.py": source, **builds})
    yield index
    index.close()


@pytest.fixture
def checkout(tmp_path, index, shared_cache):
    checkout = Checkout(tmp_path / "checkout", UV_DEFAULT_INDEX=index.url, GPUMATRIX_CACHE=shared_cache)
    yield checkout
    checkout.close()


def verdict(checkout, status, *arguments):
    return checkout.row("--budget", "0", *arguments, status=status)


def test_a_name_that_one_package_imports_and_another_lacks_is_found_and_fixed(checkout):
    checkout.put({"requirements.txt": "tuning==1.0\nmodels==1.0\n", "unrelated.py": "import json\n"})

    [finding] = checkout.check_and_fix()["findings"]

    assert finding["code"] == "import-crash"
    assert "tuning 1.0 uses `models.Cache`, which models 1.0 does not have" in finding["message"]
    assert any(line.endswith("tuning/__init__.py:1 -> tuning/core.py:2") for line in finding["evidence"])


def test_the_projects_code_decides_what_is_followed_and_is_part_of_the_cache_key(checkout):
    checkout.put({"pyproject.toml": pyproject("tuning", "models==1.0"), "app.py": "import models, undeclared\n"})
    assert any("the imports of tuning" in line for line in verdict(checkout, 0)["not_examined"])

    checkout.put({"app.py": "from models import Cache\n"})
    row = verdict(checkout, 1)

    assert faults(row) == [("import-crash", "pyproject.toml:7")]
    assert "app.py uses `models.Cache`" in row["findings"][0]["message"]


def test_a_module_that_may_come_from_elsewhere_is_a_note(checkout):
    checkout.put({"requirements.txt": "dated\naddon\n", "app.py": "import dated, addon, separate\n"})

    notes = verdict(checkout, 0, "--python", "3.11")["notes"]
    assert "dated imports `pkg_resources`, which no requirement provides." in notes
    [finding] = verdict(checkout, 1, "--python", "3.12")["findings"]
    assert "dated 1.0 imports `pkg_resources`" in finding["message"]


def test_it_says_when_no_import_could_be_followed(checkout):
    checkout.put({"requirements.txt": "empty\n"})

    assert any("no import could be followed" in line for line in verdict(checkout, 0)["not_examined"])


def test_only_an_imported_extension_for_numpy_1_is_a_finding(checkout):
    checkout.put({"requirements.txt": "learn\nmodern\n", "app.py": "import learn, modern.fit\n"})
    verdict(checkout, 0)
    checkout.put({"app.py": "try:\n    import learn.fit\nexcept Exception:\n    pass\nimport modern\n"})
    verdict(checkout, 0)

    checkout.put({"app.py": "try:\n    import learn.fit, modern.fit\nexcept ImportError:\n    raise\n"})
    row = checkout.check_and_fix()

    [finding] = row["findings"]
    assert (finding["code"], finding["message"].partition(" cannot")[0]) == ("numpy-abi", "learn 1.0")
    assert "+numpy" in row["patch"]


@pytest.mark.parametrize(
    ("code", "is_opened"),
    [
        ("import graphics.geometry\n", False),
        ("import graphics.geometry\ndef draw():\n    import graphics.render\n", True),
        ("import graphics.geometry\ngraphics.enable_docs()\n", True),
        ("", True),
    ],
)
def test_a_binary_that_is_never_opened_is_a_note(checkout, code, is_opened):
    checkout.put({"requirements.txt": "graphics\n", "app.py": code})

    row = verdict(checkout, int(is_opened))

    assert [finding["code"] for finding in row["findings"]] == ["binary-mismatch"] * (2 if is_opened else 0)
    assert any("raster.so" in note for note in row["notes"]) != is_opened


def test_builds_for_other_releases_of_a_framework_are_not_opened(checkout):
    checkout.put({"requirements.txt": "bridge\ncurrent\n"})

    row = verdict(checkout, 1)

    assert [finding["message"].split()[0] for finding in row["findings"]] == ["current"]
    assert any("named for another release" in note for note in row["notes"])


def test_imports_are_followed_past_a_module_that_the_project_installs_separately(checkout):
    code = "import addon\nimport separate\nimport tuning\n"
    checkout.put({"requirements.txt": "addon\ntuning\nmodels==1.0\n", "app.py": code})

    row = verdict(checkout, 1)

    assert faults(row) == [("import-crash", "requirements.txt:2")]
    assert "addon imports `separate`, which no requirement provides." in row["notes"]


def test_a_file_that_fails_before_it_imports_a_requirement_is_still_the_projects(checkout):
    checkout.put({"requirements.txt": "models\n", "app.py": "import imp\nimport os, models\n"})

    [finding] = verdict(checkout, 1, "--python", "3.12")["findings"]

    assert "app.py imports `imp`" in finding["message"]
