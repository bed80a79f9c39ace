"""`check` on projects that take torch from PyTorch's index, whether or not that answers."""

import pytest
from kit.dependencies import faults, pyproject

from gpumatrix.frameworks.builds import public_address

pytestmark = [pytest.mark.miniature, pytest.mark.slow]

NEW = ("--gpu", "RTX 5090")


def with_two_builds(cpu, cuda):
    tables = f"""
        [project.optional-dependencies]
        cpu = ["torch==7.1.0"]
        cuda = ["torch==7.1.0"]
        [tool.uv]
        conflicts = [[{{ extra = "cpu" }}, {{ extra = "cuda" }}]]
        sources.torch = [{{ index = "cpu", extra = "cpu" }}, {{ index = "cuda", extra = "cuda" }}]
        index = [
            {{ name = "cpu", url = "{cpu}", explicit = true }},
            {{ name = "cuda", url = "{cuda}", explicit = true }},
        ]
    """
    return pyproject("plain", more=tables)


def test_the_build_that_is_read_is_the_one_that_pip_would_take(checkout, builds):
    checkout.put({"requirements.txt": f"--extra-index-url {builds['cu124']}\ntorch==7.1.0\n"})
    row = checkout.row(*NEW, "--strict")
    assert (row["installed"]["torch"], "12.0" in row["serves"]) == ("7.1.0+cu124", True)


def test_a_cpu_build_is_a_fault_for_a_gpu(checkout, builds):
    checkout.put({"requirements.txt": f"--extra-index-url {builds['cpu']}\ntorch==7.1.0\n"})
    assert faults(checkout.row(*NEW, status=1)) == [("cpu-only-build", "requirements.txt:2")]


@pytest.mark.parametrize("is_locked", [False, True])
def test_the_extra_for_the_cpu_is_excused_unless_it_is_asked_for(checkout, builds, is_locked):
    checkout.put({"pyproject.toml": with_two_builds(builds["cpu"], builds["cu124"])})
    if is_locked:
        checkout.uv("lock")
    rows = checkout.rows("check", *NEW, "--strict")
    assert {name: row["installed"].get("torch") for name, row in rows.items()} == {
        "pyproject.toml": None,
        "pyproject.toml[cpu]": "7.1.0+cpu",
        "pyproject.toml[cuda]": "7.1.0+cu124",
    }
    assert faults(checkout.row(*NEW, "--extra", "cpu", status=1)) == [("cpu-only-build", "pyproject.toml:10")]
    assert "cpu" in checkout.run("check", "--extra", "cpu,cuda", status=2).stderr


def test_an_index_that_does_not_respond_is_reported_and_its_build_is_judged_by_the_release_notes(checkout, builds):
    checkout.put({"requirements.txt": f"--extra-index-url {builds['silent']}/cu126\ntorch==2.8.0+cu126\n"})
    row = checkout.check_and_fix(*NEW, gaps=["index-unavailable"])
    assert (row["torch_build"], faults(row)) == ("cu126", [("gpu-unsupported", "requirements.txt:2")])
    assert any("the default index's wheel was used instead" in gap for gap in row["not_examined"])
    assert checkout.text("requirements.txt") == f"--extra-index-url {builds['silent']}/cu128\ntorch==2.8.0+cu128\n"
    assert "did not answer" in checkout.row(*NEW, "--strict", status=1)["unjudged"][0]


def test_a_companion_that_asks_for_the_silent_build_by_its_label_is_no_conflict(checkout, builds):
    checkout.put({"requirements.txt": f"--extra-index-url {builds['silent']}/cu126\ntorch==2.8.0\naudio\n"})
    assert checkout.row(status=4)["torch_build"] == "cu126"


def test_a_cpu_build_beside_a_framework_that_has_the_gpu_is_a_note(checkout, builds):
    checkout.put({"requirements.txt": f"--extra-index-url {builds['cpu']}\ntorch==7.1.0\ntensorflow[and-cuda]==5.0.0"})
    assert "torch is installed without CUDA, so it will not use a GPU." in checkout.row("--gpu", "A100")["notes"]


def test_a_frozen_build_without_its_index_gets_the_index(checkout, builds):
    checkout.env["GPUMATRIX_TORCH_INDEX"] = builds["cu124"].removesuffix("/cu124")
    checkout.put({"requirements.txt": "plain==1.0\ntorch==7.1.0+cu124\n"})
    assert faults(checkout.check_and_fix()) == [("pin-conflict", "requirements.txt:2")]
    assert f"--extra-index-url {public_address('cu124')}\n" in checkout.text("requirements.txt")


def test_any_other_index_that_fails_is_the_machines_fault(checkout, builds):
    checkout.put({"requirements.txt": "plain\n"})
    checkout.env["UV_OFFLINE"], checkout.env["UV_DEFAULT_INDEX"] = "1", builds["silent"]
    assert checkout.row(status=3)["verdict"] == "error"


def test_the_gpus_of_a_build_that_pytorch_does_not_list_are_not_guessed(checkout, builds):
    checkout.put({"requirements.txt": f"--extra-index-url {builds['silent']}/cu127\ntorch==2.8.0+cu127\n"})
    row = checkout.row("--gpu", "GTX 1080", status=4)
    assert sorted(gap["code"] for gap in row["gaps"]) == ["index-unavailable", "unknown-gpu-code"]


def test_a_package_of_nvidias_is_still_judged_beside_a_build_that_was_not_read(checkout, builds):
    checkout.put({"requirements.txt": f"--extra-index-url {builds['silent']}/cu128\ntorch==2.8.0+cu128\nnvidia-dali\n"})
    assert faults(checkout.row(*NEW, status=1)) == [("gpu-unsupported", "requirements.txt:3")]
