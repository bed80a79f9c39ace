"""`check` passes nothing that it could not judge, and nothing harmless makes it inconclusive."""

import json

import pytest
from kit.dependencies import chosen, faults, gap_codes, pyproject
from kit.wheels import make_sdist, metadata_of

pytestmark = [pytest.mark.miniature, pytest.mark.slow]

NEW, OLD = ("--gpu", "RTX 5090"), ("--gpu", "A100")
IMPORTS_TORCH = {"ops.cpp": "", "setup.py": "from torch.utils import cpp_extension"}
DYNAMIC_EXTRAS = '[project]\nname = "mine"\nversion = "1"\ndynamic = ["optional-dependencies"]\n'


@pytest.mark.parametrize(
    ("files", "codes"),
    [
        ({"requirements.txt": "torch @ http://127.0.0.1:9/torch-2.8.0-py3-none-any.whl"}, ["direct-reference"]),
        ({"requirements.txt": "git+http://127.0.0.1:9/lab/apex.git"}, ["direct-reference"]),
        ({"requirements.txt": "-e c:\\users\\ada\\tool"}, ["direct-reference"]),
        ({"requirements.txt": "plain", "Pipfile": '[packages]\ntorch = "*"'}, ["unread-file"]),
        ({"requirements.txt": "plain", "requirements-fit.txt": "trainer\n-r missing.txt"}, ["unread-file"]),
        ({"requirements.txt": "plain", "train/requirements.txt": "torch==7.1.0"}, ["unread-file"]),
        (
            {"setup.py": "from setuptools import setup as go\ngo()", "requirements.txt": "plain"},
            ["computed-requirements"],
        ),
        ({"pyproject.toml": pyproject("plain"), "meson.build": "extension_module('k', 'k.cu')"}, ["source-build"]),
        (
            {"pyproject.toml": pyproject("plain"), "CMakeLists.txt": "", "ops/CMakeLists.txt": "add_library(k k.cu)"},
            ["source-build"],
        ),
        ({"setup.py": "setup(name='mine', extras_require=extras())"}, ["computed-requirements"]),
        ({"pyproject.toml": DYNAMIC_EXTRAS, "setup.py": "setup(extras_require=extras())"}, ["computed-requirements"]),
        ({"setup.py": "import ops\nsetup(name='mine', ext_modules=ops.all())", "a.cu": ""}, ["source-build"]),
        ({"requirements.txt": "plain", "uv.toml": "invented-by-a-later-uv = true"}, ["unknown-setting"]),
        ({"requirements.txt": "plain", "uv.toml": "torch-backend = 'auto'"}, ["unknown-setting"]),
    ],
)
def test_what_could_not_be_judged_is_inconclusive_and_says_what_would_settle_it(checkout, files, codes):
    checkout.put(files)
    row, *_ = checkout.rows("check", *NEW, status=4).values()
    assert (row["verdict"], gap_codes(row)) == ("inconclusive", codes)
    assert all(gap["fix"] and gap["file"] in files for gap in row["gaps"])


def test_an_unknown_setting_in_the_environment_is_named_without_its_value(checkout):
    checkout.put({"requirements.txt": "plain"})
    checkout.env["PIP_IGNORE_REQUIRES_PYTHON"] = "hush-hush"
    said = checkout.run("check", status=4).stdout
    assert ("unknown-setting: PIP_IGNORE_REQUIRES_PYTHON" in said, "hush" in said) == (True, False)


def test_a_fault_takes_precedence_over_a_gap_in_another_file(checkout):
    checkout.put({"requirements.txt": "git+http://127.0.0.1:9/a.git", "requirements-gpu.txt": "torch==7.1.0"})
    assert [row["verdict"] for row in checkout.rows("check", *NEW, status=1).values()] == [
        "inconclusive",
        "predicted-broken",
    ]


def test_a_wheel_at_an_address_is_judged(checkout, shelf):
    checkout.put({"requirements.txt": f"torch @ {shelf.origin}/files/torch-7.1.0-py3-none-any.whl"})
    assert faults(checkout.row(*NEW, status=1)) == [("gpu-unsupported", "requirements.txt:1")]
    assert checkout.row(*OLD, "--strict")["torch"] == "7.1.0"


SCRIPT = "open({trace!r}, 'w')\nsetup(name='tool', install_requires={requires})"


@pytest.mark.parametrize(
    "files",
    [
        {"PKG-INFO": metadata_of("tool", "1.0", ["trainer"], format_version="2.4")},
        {
            "PKG-INFO": metadata_of("tool", "1.0"),
            "tool.egg-info/requires.txt": "[:os_name == 'posix']\ntrainer\n[a]\nb",
        },
        {"PKG-INFO": metadata_of("tool", "1.0"), "setup.py": "['trainer']"},
    ],
    ids=["metadata", "egg-info", "setup-script"],
)
def test_a_pure_python_sdist_is_read_and_what_it_requires_is_judged(checkout, files):
    trace = checkout.folder / "it-ran"
    script = SCRIPT.format(trace=str(trace), requires=files.get("setup.py", "computed()"))
    make_sdist(checkout.folder / "vendor", "tool", "1.0", {**files, "setup.py": script, "tool.py": ""})
    checkout.put({"requirements.txt": "-f vendor\ntool"})
    row = checkout.row(*OLD, "--strict")
    assert (row["verdict"], row["torch"], trace.exists()) == ("predicted-ok", "7.1.0", False)
    assert faults(checkout.row(*NEW, status=1)) == [("gpu-unsupported", "requirements.txt:2")]


@pytest.mark.parametrize(
    ("files", "status"),
    [
        ({"src/attention.cu": ""}, 4),
        ({**IMPORTS_TORCH, "pyproject.toml": "build-system.requires = ['torch']"}, 4),
        (IMPORTS_TORCH, 1),  # its build fails for lack of torch
        ({"setup.py": "download(f'real-{cuda_version()}')"}, 4),
        ({"tool/libkernels.so": ""}, 4),
        ({"fast.c": "", "setup.py": "setup()"}, 0),
    ],
)
def test_an_sdist_is_a_gap_only_if_it_may_hold_gpu_code(checkout, files, status):
    described = {"PKG-INFO": metadata_of("tool", "1.0", format_version="2.4"), "pyproject.toml": ""}
    make_sdist(checkout.folder / "vendor", "tool", "1.0", described | files)
    checkout.put({"requirements.txt": "./vendor/tool-1.0.tar.gz"})
    assert len(checkout.row(status=status)["unjudged"]) == 1


def test_the_placeholder_named_pytorch_does_not_pass_for_the_framework(checkout):
    described = {"PKG-INFO": metadata_of("pytorch", "1.0", format_version="2.4"), "pyproject.toml": ""}
    make_sdist(checkout.folder / "vendor", "pytorch", "1.0", described)
    checkout.put({"requirements.txt": "-f vendor\npytorch"})
    assert [gap["fix"] for gap in checkout.row(status=4)["gaps"]] == ["Require torch instead."]


def test_a_setup_script_that_only_reads_its_requirements_file_is_no_gap(checkout):
    script = "with open('requirements.txt') as f:\n    needs = f.read().split()\n{}setup(install_requires=needs)"
    checkout.put({"setup.py": script.format(""), "requirements.txt": "torch==7.2.0"})
    assert checkout.row(*NEW)["torch"] == "7.2.0"
    checkout.put({"setup.py": script.format("needs.append('vision')\n")})
    assert gap_codes(checkout.row(*NEW, status=4)) == ["computed-requirements"]


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"requirements.txt": "plain", "requirements-train.txt": "trainer"}, "requirements-train.txt"),
        ({"pyproject.toml": pyproject("plain", more="[dependency-groups]\nfit = ['trainer']")}, "pyproject.toml[fit]"),
        ({"setup.py": "setup(name='mine', extras_require=dict(fit=['trainer']))"}, "setup.py[fit]"),
        (
            {"pyproject.toml": DYNAMIC_EXTRAS, "setup.py": "setup(extras_require={'fit': ['trainer']})"},
            "pyproject.toml[fit]",
        ),
        ({"requirements.txt": "plain\ntrainer; python_version == '3.13'"}, "requirements.txt on Python 3.13"),
        (
            {
                "pyproject.toml": pyproject("plain", more="[tool.uv.workspace]\nmembers = ['fit']"),
                "fit/pyproject.toml": pyproject("trainer", name="fit"),
            },
            "fit/pyproject.toml",
        ),
        ({"pyproject.toml": pyproject("late")}, "pyproject.toml on Python 3.13"),
    ],
)
def test_whatever_brings_a_framework_is_judged(checkout, files, name):
    checkout.put(files)
    assert checkout.rows("check", *NEW, status=1)[name]["verdict"] == "predicted-broken"


def test_a_requirement_that_does_not_resolve_hides_no_framework(checkout):
    checkout.put({"requirements.txt": "plain", "requirements-fit.txt": "arrays\nabsent\ntrainer"})
    assert "requirements-fit.txt:2" in checkout.run("check", *NEW, status=2).stderr
    checkout.put({"requirements-fit.txt": "arrays\nabsent"})
    assert checkout.row(*NEW)["unjudged"] == [
        "requirements-fit.txt: its requirements do not resolve (requirements-fit.txt:1)"
    ]
    checkout.run("check", *NEW, "--strict", status=1)


@pytest.mark.parametrize(
    ("variable", "content", "status", "words"),
    [
        ("PIP_CONFIG_FILE", b"[global]\n# caf\xe9\nignore-requires-python = true", 4, "ignore-requires-python"),
        ("PIP_CONFIG_FILE", b"index-url = http://ada:hush@127.0.0.1:9", 2, "not a valid pip configuration file"),
        ("PIP_CONFIG_FILE", b"#" * 1_000_001, 2, "limit"),
        ("UV_CONFIG_FILE", b"no-index = ", 2, "not valid TOML"),
    ],
    ids=["latin-1", "damaged", "large", "uv"],
)
def test_no_file_of_the_users_settings_is_passed_over(checkout, variable, content, status, words):
    checkout.put({"requirements.txt": "plain", "settings": content})
    checkout.env[variable] = str(checkout.folder / "settings")
    done = checkout.run("check", status=status)
    assert (words in done.stdout + done.stderr, "hush" in done.stderr) == (True, False)


def test_what_brings_no_gpu_software_is_only_listed(checkout):
    checkout.put(
        {"requirements.txt": "torch==7.2.0\nplain; python_version < '3.10'", "requirements-docs.txt": "arrays"}
    )
    assert (
        "requirements-docs.txt: its requirements include no GPU software"
        in checkout.row(*NEW, "--strict")["not_examined"]
    )


@pytest.mark.parametrize("comment", ["# then: pip install flash-attn --no-deps", "# Does not work with Python 3.13"])
def test_prose_in_a_comment_decides_nothing(checkout, comment):
    checkout.put({"requirements.txt": f"{comment}\ntrainer"})
    row = checkout.row(*NEW, status=1)
    assert (row["python"], row["torch"]) == ("3.11", "7.1.0")
    assert chosen(checkout.row("--no-deps")) == {"trainer": "1.0"}


def test_a_marker_on_the_patch_release_means_the_same_to_the_reader_and_the_resolver(checkout):
    checkout.put({"requirements.txt": 'trainer; python_full_version >= "3.11.4"'})
    assert checkout.row("--python", "3.11")["torch"] == "7.1.0"
    assert chosen(checkout.row("--python", "3.11.2")) == {}


def test_an_index_that_refuses_its_login_is_named_beside_a_folder_of_wheels(checkout, new_index):
    (private := new_index()).page_status = 401
    checkout.put({"requirements.txt": "-f wheels\nplain", "wheels/README": ""})
    checkout.env |= {"PIP_INDEX_URL": private.url, "UV_DEFAULT_INDEX": None}
    assert "credentials" in checkout.run("check", status=3).stdout


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": "[tool.gpumatrix]\nmachines = ['RTX 5090']", "gpumatrix.toml": "strict = true"},
        {"pyproject.toml": "[tool.gpu-matrix]\nmachines = ['RTX 5090']"},
    ],
)
def test_no_settings_are_dropped_silently(checkout, files):
    checkout.put({"requirements.txt": "torch==7.1.0", **files})
    assert "[tool.gpumatrix]" in checkout.run("check", status=2).stderr


def ignoring(*entries):
    return "ignore = [" + ", ".join(f"{{ {entry}, reason = 'we know' }}" for entry in entries) + "]"


def test_a_finding_and_a_gap_can_be_waived_and_are_still_shown(checkout):
    checkout.put({"requirements.txt": "torch==7.1.0\ngit+http://127.0.0.1:9/tool.git"})
    finding, gap = "code = 'gpu-unsupported', package = 'torch'", "code = 'direct-reference', package = 'Tool'"
    checkout.put({"gpumatrix.toml": ignoring(finding)})
    assert gap_codes(checkout.row(*NEW, status=4)) == ["direct-reference"]
    checkout.put({"gpumatrix.toml": ignoring(finding, gap)})
    done = checkout.run("check", *NEW, "--strict")
    assert (done.stdout.count("Reason: we know"), "Ignored gpu-unsupported" in done.stdout, done.stderr) == (
        2,
        True,
        "",
    )
    done = checkout.run("check", *OLD, "--json")
    assert json.loads(done.stdout)["unused_ignores"] == ["gpu-unsupported for torch"]
    assert "gpumatrix.toml:1: the entry of `ignore` for gpu-unsupported for torch matches nothing" in done.stderr
    checkout.put({"gpumatrix.toml": ignoring(finding.replace("torch", "plain"), gap)})
    checkout.run("check", *NEW, status=1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ignore = [{ code = 'source-build' }]", "gives no reason"),
        (ignoring("code = 'source-biuld'"), "Did you mean 'source-build'?"),
        (ignoring("code = 'pin-conflict'"), "cannot be ignored"),
        (ignoring("code = 'source-build', pakage = 'a'"), "Did you mean 'package'?"),
        ("ignore = ['source-build']", "not in a form"),
    ],
)
def test_a_bad_waiver(checkout, text, words):
    checkout.put({"requirements.txt": "plain", "gpumatrix.toml": text})
    said = checkout.run("check", status=2).stderr
    assert ("gpumatrix.toml:1: " in said, words in said) == (True, True)


def test_gpu_software_that_a_uv_lock_has_only_for_another_python_is_judged(checkout):
    checkout.put({"pyproject.toml": pyproject("late")})
    checkout.uv("lock")
    assert checkout.rows("check", *NEW, status=1)["pyproject.toml on Python 3.13"]["verdict"] == "predicted-broken"
