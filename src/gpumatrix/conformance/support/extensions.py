"""Build the small CUDA extension of the `extensions` checks with torch's own builder.

A toolchain that does not suit torch, or that cannot compile plain CUDA code, says nothing against the environment. The
checks are then not run, and the rules decide whether anything in the environment needs that toolchain.
"""

from __future__ import annotations

import importlib
import os
import re
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

import pytest

from ..common.names import numbers
from ..common.reading import read_start
from ..common.toolchain_facts import Tools, TorchRules
from ..common.writing import temporary_folder
from ..marks import not_run
from ..toolchain.build_log import first_error
from ..toolchain.discovery import with_prefix_on_path
from ..toolchain.needs import tools_of
from ..toolchain.programs import run_program
from ..toolchain.torch_rules import read_torch_rules
from .refusals import not_run_on

_SOURCE = Path(__file__).with_name("extension.cu")
_PLAIN_SOURCE = "#include <cuda_fp16.h>\n#include <functional>\n#include <string>\n__global__ void kernel() {}\n"
_CANNOT_LOAD = re.compile(r"version `(GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found|failed to map segment")
_WITHOUT_GPU = "7.5"  # the capability to build for. Every CUDA since 10.0 has it.


@lru_cache(maxsize=None)
def built_extension(torch: Any, capabilities: tuple[str, ...]) -> Any:
    """Compile and import the extension, for GPUs of these compute capabilities."""
    rules = read_torch_rules(lambda path: read_start(Path(torch.__file__).parent.parent / path))
    if not (rules and rules["cuda"]):
        pytest.skip("this is a build of torch without CUDA")
    tools = tools_of("torch")[0]
    nvcc = tools["nvcc"] or not_run("needs nvcc")
    _require_fit(tools, rules)
    known = [name for name in rules["architectures"] if name.isdigit() and name in nvcc.get("architectures", [name])]
    targets = sorted({_target(capability, known) for capability in capabilities or [_WITHOUT_GPU]})
    with pytest.MonkeyPatch.context() as patch, temporary_folder("extension-") as folder:
        patch.setenv("PATH", with_prefix_on_path(os.environ, sys.prefix)["PATH"])
        patch.setenv("TORCH_CUDA_ARCH_LIST", ";".join(f"{target[:-1]}.{target[-1]}+PTX" for target in targets))
        builder = importlib.import_module("torch.utils.cpp_extension")
        patch.setattr(builder, "CUDA_HOME", nvcc["root"])  # an earlier check may have imported it, with another PATH
        try:
            with not_run_on(_CANNOT_LOAD, "cannot load what this compiler builds in the temporary folder"):
                return builder.load("conformance_extension", [str(_SOURCE)], build_directory=folder)
        except RuntimeError as error:
            _require_plain_build(nvcc["path"], targets[0], rules["standard"], Path(folder))
            raise AssertionError(f"torch.utils.cpp_extension.load failed: {first_error(str(error)).line}") from None


def _require_fit(tools: Tools, rules: TorchRules) -> None:
    version = (tools["nvcc"] or {}).get("version", "")
    if numbers(version)[:1] != numbers(rules["cuda"] or "")[:1]:
        not_run(f"needs an nvcc of the same major version as torch's CUDA {rules['cuda']}, not {version}")
    limit = rules.get("setuptools_below")
    if limit and numbers(importlib.import_module("setuptools").__version__) >= numbers(limit):
        not_run(f"needs setuptools before {limit}, whose pkg_resources this torch uses")
    host = tools.get("host") or {}
    minimum = rules["minimum"].get(host["family"]) if "family" in host else None
    if minimum and numbers(host.get("version", minimum)) < numbers(minimum):
        not_run(f"needs {host['family']} {minimum} or later for torch's headers, not {host['version']}")


def _target(capability: str, known: list[str]) -> str:
    """Return the newest of the `known` architectures whose code runs on a GPU, if need be through its PTX."""
    usable = [name for name in known if int(name) <= int(capability.replace(".", ""))]
    return usable[-1] if usable else not_run(f"needs an nvcc that compiles for compute capability {capability}")


def _require_plain_build(nvcc: str, target: str, standard: int, folder: Path) -> None:
    """End the check as `not-run` if these tools cannot compile a CUDA file that has nothing of torch's in it."""
    source = folder / "plain.cu"
    source.write_text(_PLAIN_SOURCE, encoding="ascii")
    host = ["-ccbin", os.environ["CC"]] if os.environ.get("CC") else []
    options = [*host, f"-std=c++{standard}", f"-arch=sm_{target}", "-o", str(folder / "plain.o")]
    ran = run_program([nvcc, *options, "-c", str(source)], os.environ, timeout=300)
    if ran.failure:
        not_run(f"needs an nvcc and a C++ compiler that work together ({first_error(ran.errors).line})")
