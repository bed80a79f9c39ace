"""Gives the command that rebuilds an extension which was built on this machine for another framework or GPU."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from gpumatrix.conformance.common.facts import Expected, Installation, Inventory
from gpumatrix.conformance.common.names import CXX_RUNTIME, file_name
from gpumatrix.conformance.common.toolchain_facts import Compilation
from gpumatrix.inventory.platform import platform_of
from gpumatrix.inventory.requirements import needs_of
from gpumatrix.inventory.sources import is_known
from gpumatrix.model.change import BuildFromSource, Remove, Step
from gpumatrix.model.finding import MACHINE_CODES
from gpumatrix.nvidia.machine import Machine
from gpumatrix.rules.fault import Fault, named
from gpumatrix.rules.fixes import belongs_to_framework
from gpumatrix.rules.toolchain.fixes import fix_for
from gpumatrix.rules.toolchain.remarks import ANY_EXTENSION
from gpumatrix.rules.toolchain.tasks import Task


def with_rebuilds(facts: Inventory, expected: Expected, target: Machine, faults: Sequence[Fault]) -> Iterator[Fault]:
    """Yield the faults. One in the binaries of a package that was built from source gets a rebuild as its fix."""
    for fault in faults:
        package = fault.suspects.culprit if fault.suspects and fault.suspects.is_binary else ""
        is_possible = package in facts["wheels"] and is_known(facts, "toolchain") and not expected.get("is_row")
        if not (source := is_possible and _would_help(facts, fault, package) and _source(facts, package)):
            yield fault
            continue
        task = Task.of(package, _compilation(facts, package), facts, expected, target)
        fix = fix_for(task, build=_steps(task, source))
        yield replace(
            fault,
            fix=replace(fix, advice=f"Build {named(facts, package)} again") if fix.steps else fix,
            evidence=(*fault.evidence, f"{package} was built from source, and an installer would reuse that build"),
            # The package index may have a wheel of another release that fits, which is quicker than any build.
            suspects=None if "url" in facts["wheels"][package].get("installation", {}) else fault.suspects,
        )


def _would_help(facts: Inventory, fault: Fault, package: str) -> bool:
    """Return whether the fault comes from what the package was built for. An old libstdc++ has a fix of its own."""
    if fault.code != "binary-mismatch":
        return fault.code in ("library-not-found", *MACHINE_CODES)
    binaries = facts["packages"][package]["binaries"] if package in facts["packages"] else []
    gaps = (gap for binary in binaries for gap in binary["gaps"])
    return not all(file_name(gap["provider"] or "").startswith(CXX_RUNTIME) for gap in gaps)


def _source(facts: Inventory, package: str) -> str | None:
    """Return what to give the installer to build a package again, or None if it came ready-made."""
    wheel = facts["wheels"][package]
    installation = wheel.get("installation", {})
    if not (url := installation.get("url")):
        # A version such as 2.1.2+pt24cu121 marks a wheel from its maker's own index.
        is_built = installation.get("has_local_tag") and "+" not in wheel["version"] and not wheel.get("conda")
        # PyTorch's own wheels had a local tag too. Its companions, such as torchaudio, pin its release.
        pins = (need for need in needs_of(facts, package) if need.name in facts["frameworks"])
        is_companion = belongs_to_framework(facts, package) or any(
            re.fullmatch(r"==[\d.]+", str(need.specifier)) for need in pins
        )
        return f"{package}=={wheel['version']}" if is_built and not is_companion else None
    if urlsplit(url).path.endswith(".whl") or not urlsplit(url).scheme:  # the kit does not keep addresses
        return None
    if folder := _folder(facts, installation):
        return folder
    if "vcs" in installation:
        url = f"{installation['vcs']}+{url}" + (f"@{installation['commit']}" if "commit" in installation else "")
    return f"{package} @ {url}" + (f"#subdirectory={inner}" if (inner := installation.get("subdirectory")) else "")


def _folder(facts: Inventory, installation: Installation) -> str | None:
    parts = urlsplit(installation.get("url", ""))
    if parts.scheme != "file" or "vcs" in installation or parts.path.endswith((".tar.gz", ".zip")):
        return None
    path = unquote(parts.path).removeprefix("/" if platform_of(facts).is_windows else "")
    return "/".join(filter(None, (path, installation.get("subdirectory"))))


def _compilation(facts: Inventory, package: str) -> Compilation:
    """Return what the package's build must have been, going by what it installed."""
    leans_on = facts["packages"][package]["leans_on"] if package in facts["packages"] else []
    compilation = ANY_EXTENSION.copy()
    compilation.update(
        {"imports": [name for name in leans_on if name in facts["frameworks"]], "switch": "FORCE_CUDA=1"}
    )
    if package not in facts["gpu_code"]:
        compilation["tools"] = ["c++", "Python.h"]
    else:
        compilation["need"] = "if-gpu"  # many are, and the switch does no harm to the others
    if "torch" not in leans_on:
        compilation.update({"builder": "cmake", "architecture_variable": "CUDAARCHS"})
    return compilation


def _steps(task: Task, source: str) -> list[Step]:
    facts, installation = task.facts, task.facts["wheels"][task.package].get("installation", {})
    is_editable, is_isolated = installation.get("is_editable", False), not task.compilation.get("imports")
    steps: list[Step] = [BuildFromSource(task.package, source, is_isolated, is_rebuild=True, is_editable=is_editable)]
    if (folder := _folder(facts, installation)) and not is_editable:
        # setuptools would reuse the objects in these two folders of its own, since the sources are no newer.
        platform, python = platform_of(facts), re.sub(r"^(\d+)\.(\d+).*", r"\1\2", facts["python"]["version"])
        tag = f"{'win-amd64' if platform.is_windows else platform}-cpython-{python}"
        steps.insert(0, Remove((f"{folder}/build/lib.{tag}", f"{folder}/build/temp.{tag}")))
    return steps
