"""What the kit's file keeps of a toolchain."""

import json
from pathlib import Path

from kit.toolkits import compiler, toolkit

from gpumatrix.conformance.kit.privacy import private_texts, scrubber
from gpumatrix.conformance.kit.relevance import relevant
from gpumatrix.conformance.toolchain.discovery import find_toolchain
from gpumatrix.inventory.sources import is_known
from gpumatrix.results.upgrade.kit import upgraded_facts

STORED = Path(__file__).parents[2] / "results/kit-format-1.json"


def stored_facts():
    return upgraded_facts(json.loads(STORED.read_text())["facts"])


def test_an_earlier_file_says_nothing_of_its_toolchain():
    assert (is_known(stored_facts(), "toolchain"), is_known(stored_facts(), "imports")) == (False, True)


def test_the_versions_and_limits_stay_and_the_paths_flags_and_addresses_go(tmp_path, monkeypatch):
    variables = {
        "PATH": str(compiler(tmp_path / "zq1/g++-13", 13).parent),
        "CUDA_HOME": str(toolkit(tmp_path / "zq2 zq3", top="targets/x86_64-linux")),
        "CC": str(compiler(tmp_path / "zq4-gcc", 13)),
        "CXX": "zq5-compiler",
        "NVCC_APPEND_FLAGS": "-DKEY=zq6 -allow-unsupported-compiler",
        "TORCH_CUDA_ARCH_LIST": "8.6;9.0a+PTX Hopper",
        "MAX_JOBS": "4",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    facts = {**stored_facts(), "toolchain": find_toolchain(variables)}
    compilation = {"when": "use", "need": "optional", "builder": "torch", "tools": ["nvcc"], "evidence": "zq7/ops.py:1"}
    facts["compiles"] = {"zq7": compilation, "kernels": {**compilation, "need": "if-gpu", "evidence": "kernels.py:1"}}
    installation = {"url": "https://zq8/zq9", "commit": "zq10", "subdirectory": "zq11", "installer": "pip"}
    for name in facts["compiles"]:
        facts["wheels"][name] = {"name": name, "version": "1", "requires": [], "installation": installation}
    kept = scrubber(facts, "/unpacked")(relevant(facts))
    assert ("zq" in json.dumps(kept), private_texts(kept["toolchain"]), [*kept["compiles"]]) == (False, [], ["kernels"])
    before, after = (each["toolchain"]["builders"]["torch"] for each in (facts, kept))
    for key in ("version", "hosts", "architectures", "chosen_by"):
        assert after["nvcc"][key] == before["nvcc"][key]
    assert (after["nvcc"]["path"][-5:], after["host"]["version"]) == ("/nvcc", "13.2.0")
    assert [file["name"] for file in after["missing_files"]] == [file["name"] for file in before["missing_files"]]
    settings = kept["toolchain"]["variables"]
    assert (settings["TORCH_CUDA_ARCH_LIST"], settings["MAX_JOBS"]) == ("8.6;9.0a+PTX Hopper", "4")
    assert settings["NVCC_APPEND_FLAGS"] == "{setting} -allow-unsupported-compiler"
