"""`check` on conda's and pixi's files, with miniature channels on loopback."""

import pytest
from kit.dependencies import chosen, faults, gap_codes

NEW, OLD = ("--gpu", "RTX 5090"), ("--gpu", "A100")
PIXI = '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n[dependencies]\npython = "3.11.*"\n'


def environment(*conda, pip=(), channels=("conda-forge",), python="3.11"):
    """The first conda package is on line 4."""
    lines = [f"channels: [{', '.join(channels)}]", "dependencies:", *(f"- {s}" for s in (f"python={python}", *conda))]
    lines += ["- pip:", *(f"  - {text}" for text in pip)] if pip else []
    return {"environment.yml": "\n".join(lines) + "\n"}


def builds(row):
    return {package["name"]: f"{package['version']} {package['build']}" for package in row["would_install_conda"]}


def test_a_newer_build_is_found_for_the_gpu_and_other_pins_follow_it(checkout):
    checkout.put(environment("pytorch=7.1", "vision=1.1"))
    row = checkout.check_and_fix(*NEW)
    assert faults(row) == [("gpu-unsupported", "environment.yml:4")]
    assert checkout.text("environment.yml").endswith("- pytorch=7.2.0.*=cuda130*\n- vision=1.2\n")


def test_the_driver_decides_which_build_conda_chooses(checkout):
    checkout.put(environment("pytorch=7.2"))
    assert builds(checkout.row(*OLD, "--driver", "580"))["pytorch"] == "7.2.0 cuda130_py311_0"
    assert faults(checkout.check_and_fix(*OLD, "--driver", "550")) == [("cpu-only-build", "environment.yml:4")]
    assert "pytorch=7.1.0.*=cuda124*" in checkout.text("environment.yml")


def test_a_build_that_the_driver_rules_out_is_the_drivers_fault(checkout):
    checkout.put(environment("pytorch=7.2.0=cuda*"))
    assert faults(checkout.check_and_fix(*OLD, "--driver", "550")) == [("driver-too-old", "environment.yml:4")]


def test_the_numpy_that_conda_chooses_is_held_against_pips_torch(checkout):
    checkout.put(environment("pandas", pip=["torch==7.0.0"]))
    assert [code for code, _ in faults(checkout.check_and_fix(*OLD))] == ["numpy-abi"]
    assert "- pandas\n- numpy<2\n- pip:" in checkout.text("environment.yml")


@pytest.mark.parametrize(
    ("pip", "added"),
    [
        (["plain", "trainer"], {"trainer": "1.0"}),
        (["plain>=2", "torch"], {"plain": "2.0"}),
        (["vision"], {"vision": "1.2", "torch": "7.2.0"}),
        (["vision", "torch==7.1.0"], {"vision": "1.1"}),
    ],
)
def test_pip_keeps_condas_package_unless_a_requirement_rules_it_out(checkout, pip, added):
    checkout.put(environment("pytorch=7.1.0=cpu*", "plain", pip=pip))
    found = chosen(checkout.row(status=None))
    assert {name: version for name, version in found.items() if not name.startswith("nvidia")} == added


def test_a_conflict_names_its_line_and_a_missing_package_is_bad_input(checkout):
    checkout.put(environment("pytorch=7.2", "vision=1.1"))
    assert faults(checkout.check_and_fix(*OLD)) == [("pin-conflict", "environment.yml:5")]
    checkout.put(environment("pytorhc"))
    assert "environment.yml:4: no package on conda-forge fits 'pytorhc'" in checkout.run("check", status=2).stderr


def test_another_channel_is_read_where_it_responds(checkout):
    checkout.put(environment("pytorch", channels=["lab", "conda-forge", "defaults"]))
    row = checkout.row(*NEW, "--strict")
    assert row["torch"] == "7.0.0"


OLD_PROJECTS = {
    "pins": ["pytorch=1.7.0", "torchvision=0.8.1", "cudatoolkit=10.1", "numpy=1.19.2"],
    "export": [
        "pytorch=1.7.0=py3.8_cuda10.1.243_cudnn7.6.3_0",
        "torchvision=0.8.1=py38_cu101",
        "cudatoolkit=10.1.243=h6bb024c_0",
        "_libgcc_mutex=0.1=main",
    ],
}


@pytest.mark.parametrize("kind", [pytest.param("pins", marks=pytest.mark.long), "export"])
def test_channels_that_do_not_respond_leave_a_verdict_by_the_pins(checkout, kind):
    checkout.put(environment(*OLD_PROJECTS[kind], pip=["plain"], channels=["pytorch", "defaults"], python="3.8.5"))
    row = checkout.row("--gpu", "V100")
    assert (row["torch"], gap_codes(row), "pytorch, defaults" in row["unjudged"][0]) == ("1.7.0", [], True)
    row = checkout.check_and_fix("--gpu", "A100")
    assert (faults(row), "cudatoolkit=11.0" in row["patch"]) == ([("gpu-unsupported", "environment.yml:4")], True)


@pytest.mark.parametrize(
    "conda", [["pytorch"], ["timm"], ["vision"], ["pytorch=1.7.0", "cudatoolkit=11.0", "faiss-gpu"]]
)
def test_what_the_pins_do_not_settle_is_inconclusive(checkout, conda):
    checkout.put(environment(*conda, channels=["pytorch", "defaults"]))
    assert checkout.row(*OLD, status=4)["findings"] == []


@pytest.mark.parametrize(("python", "words"), [("3.11", "is for torch 7.1.0"), ("3.12", "no wheel for Python 3.12")])
@pytest.mark.long
def test_pins_that_may_not_install_together_do_not_pass(checkout, python, words):
    conda = ["pytorch=1.7.0", "torchaudio=1.1", "cudatoolkit=11.0"]
    checkout.put(environment(*conda, channels=["pytorch"], python=python))
    [gap] = checkout.row(*OLD, status=4)["gaps"]
    assert (gap["line"], words in gap["message"]) == (5, True)


@pytest.mark.parametrize(("name", "prefix"), [("environment.yml", "$ORIGIN/.."), ("pixi.toml", "$CONDA_PREFIX")])
@pytest.mark.long
def test_a_missing_library_path_is_written_as_the_tool_would_expand_it(checkout, name, prefix):
    workspace = f'{PIXI}[pypi-dependencies]\ntensorflow = {{ version = "==5.1.0", extras = ["and-cuda"] }}\n'
    checkout.put({"pixi.toml": workspace} if name == "pixi.toml" else environment(pip=["tensorflow[and-cuda]==5.1.0"]))
    assert [code for code, _ in faults(checkout.check_and_fix(*OLD))] == ["library-not-found"]
    assert f"{prefix}/lib/python3.11/site-packages/nvidia/cusolver/lib" in checkout.text(name)


@pytest.mark.long
def test_pip_must_not_replace_the_torch_that_an_unread_torchvision_needs(checkout):
    conda = ["pytorch=1.7.0", "torchvision=0.8.1", "cudatoolkit=11.0"]
    checkout.put(environment(*conda, pip=["trainer"], channels=["pytorch"]))
    assert faults(checkout.row(*OLD, status=1)) == [("binary-mismatch", "environment.yml:5")]


def test_a_token_in_a_channel_is_never_shown(checkout):
    checkout.put(environment("pytorch=1.7.0", channels=["'http://127.0.0.1:9/t/hush-hush-hush/private'"]))
    done = checkout.run("check", *OLD, "--json", status=None)
    assert ("private" in done.stdout, "hush" in done.stdout + done.stderr) == (True, False)


def test_pixi_chooses_a_cpu_build_until_the_workspace_declares_cuda(checkout):
    checkout.put({"pixi.toml": f'{PIXI}pytorch = "7.1.*"\n'})
    assert faults(checkout.check_and_fix(*OLD)) == [("cpu-only-build", "pixi.toml:6")]
    assert '[system-requirements]\ncuda = "12"' in checkout.text("pixi.toml")


def test_pixi_never_replaces_a_conda_package(checkout):
    checkout.put({"pixi.toml": f'{PIXI}pytorch = "7.1.*"\n[pypi-dependencies]\nvision = "*"\n'})
    assert chosen(checkout.row()) == {"vision": "1.1"}


def test_each_pixi_environment_with_gpu_software_is_a_row(checkout):
    features = '[feature.gpu]\nsystem-requirements.cuda = "12"\ndependencies.pytorch = "7.1.*"\n'
    features += '[feature.docs.dependencies]\nplain = "*"\n[environments]\ngpu = ["gpu"]\ndocs = ["docs"]\n'
    checkout.put({"pixi.toml": PIXI + features})
    assert list(checkout.rows("check", *OLD)) == ["pixi.toml", "pixi.toml[gpu]"]
    assert checkout.row(*OLD, "--environment", "gpu")["torch"] == "7.1.0"


def locked_urls(forge):
    files = ("python-3.11.9-0", "cuda-version-12.4-0", "cuda-cudart-12.4.1-0", "pytorch-7.1.0-cuda124_py311_0")
    return [f"{forge.url()}/linux-64/{file}.conda" for file in files]


def test_a_lock_decides_the_versions_until_it_is_out_of_date(checkout, forge):
    listed = "".join(f"      - conda: {url}\n" for url in locked_urls(forge))
    lock = (
        f"version: 6\nenvironments:\n  default:\n    channels: []\n    packages:\n      linux-64:\n{listed}packages:\n"
    )
    manifest = f'{PIXI}pytorch = "*"\n[system-requirements]\ncuda = "13"\n'
    checkout.put({"pixi.toml": manifest, "pixi.lock": lock + listed.replace("      ", "")})
    row = checkout.check_and_fix(*NEW, gaps=["stale-lock"])
    assert (faults(row), "`pixi lock`" in row["findings"][0]["fix"]) == ([("gpu-unsupported", "pixi.toml:6")], True)
    assert faults(checkout.row("pixi.lock", *NEW, status=1)) == [("gpu-unsupported", "pixi.lock:15")]


def test_an_explicit_list_is_judged_and_never_edited(checkout, forge):
    checkout.put({"requirements.txt": "\n".join(["@EXPLICIT", *locked_urls(forge)])})
    row = checkout.row(*NEW, status=1)
    assert (faults(row), row["patch"]) == ([("gpu-unsupported", "requirements.txt:5")], None)
    checkout.put({"absent.txt": "\n".join(["@EXPLICIT", locked_urls(forge)[0].replace("3.11.9", "3.11.8")])})
    assert "conda-forge has no such file" in checkout.row("absent.txt", status=4)["gaps"][0]["message"]
    assert faults(checkout.row("--platform", "windows", status=1)) == [("install-refused", "requirements.txt:1")]
