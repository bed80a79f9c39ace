"""The facts that the probe would find if a lock were installed."""

from collections.abc import Mapping

from gpumatrix.conformance.common.facts import Facts, Framework, WheelFile, unknown_framework
from gpumatrix.conformance.common.names import FAMILIES, file_name, folder_of, library_family, numbers, wheel_family
from gpumatrix.conformance.probe.wheels import find_collisions
from gpumatrix.diagnose.requirements import cuda_needs
from gpumatrix.diagnose.stack import framework_of, uninstalled_facts
from gpumatrix.frameworks.install_order import grouped
from gpumatrix.model.lock import Wheel
from gpumatrix.model.row import SITE_PACKAGES, Row
from gpumatrix.wheels.reader import WheelFacts

# torch is linked with these, and opens the rest of its pins late or never.
_LINKED_BY_TORCH = ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse", "cusparseLt", "cupti", "nccl")


def expected_facts(row: Row, wheels: Mapping[Wheel, WheelFacts]) -> Facts:
    facts = uninstalled_facts(row.python, {})
    facts["python"]["library_path"] = list(filter(None, dict(row.env).get("LD_LIBRARY_PATH", "").split(":")))
    claims: dict[str, dict[str, str]] = {}
    for wheel in (wheel for group in grouped(list(wheels)) for wheel in group):
        contents = wheels[wheel].contents
        facts["wheels"][wheel.name] = {"name": wheel.name, "version": wheel.version, "requires": contents.requires}
        for path, checksum in contents.files.items():
            claims.setdefault(path, {})[wheel.name] = checksum
            if ".so" in path and library_family(path):
                facts["libraries"].append({"wheel": wheel.name, "path": f"{SITE_PACKAGES}/{path}", "present": True})
    facts["collisions"] = find_collisions(claims.items())
    for wheel in sorted(wheels, key=lambda wheel: wheel.name != "torch"):
        _add_framework(facts, wheel, wheels[wheel])
    return facts


def _add_framework(facts: Facts, wheel: Wheel, read: WheelFacts) -> None:
    held, binaries = read.contents.framework, read.binaries
    if held is None or binaries is None:
        return
    framework = facts["frameworks"][held.name] = framework_of(held.build) if held.build else unknown_framework()
    framework.update({"wheel": wheel.name, "version": wheel.version, "cuda_build": held.build is not None})
    if binaries.numpy_1_only and "numpy" in facts["wheels"] and numbers(facts["wheels"]["numpy"]["version"]) >= (2,):
        framework["numpy_error"] = "its extension was compiled for NumPy 1"
    if held.build is None:
        return
    if held.name == "torch":
        # torch falls back on looking through every wheel's folder.
        _load(facts, framework, [*held.opens, *_linked_by_torch(facts)], facts["libraries"])
    else:
        folders = [*facts["python"]["library_path"], *(f"{SITE_PACKAGES}/{part}" for part in binaries.search_path)]
        framework["search_path"] = [folder.rstrip("/") for folder in folders]
        in_reach = [file for file in facts["libraries"] if folder_of(file["path"]) in framework["search_path"]]
        _load(facts, framework, held.opens, in_reach)


def _linked_by_torch(facts: Facts) -> list[str]:
    """Without a suffix where any release will do, as far as can be told."""
    needs = cuda_needs(facts, "torch")
    cuda = facts["frameworks"]["torch"]["cuda"] or ""
    major = cuda.partition(".")[0]
    # Until CUDA 12, CUPTI's file was named by the minor version too.
    suffixes = {"cudart": f".{major}", "cublas": f".{major}", "cupti": f".{cuda if numbers(cuda) < (12,) else major}"}
    return [f"lib{stem}.so{suffixes.get(stem, '')}" for stem in _LINKED_BY_TORCH if FAMILIES[stem] in needs]


def _load(facts: Facts, framework: Framework, names: list[str], in_reach: list[WheelFile]) -> None:
    missing = {}
    for name in names:
        copies = [file for file in in_reach if f"{file_name(file['path'])}.".startswith(f"{name}.")]
        if not copies:
            missing[name] = f"{name}: cannot open shared object file"
            continue
        winner = copies[-1]  # the one installed last
        framework["loaded"].append({"path": winner["path"], "wheel": winner["wheel"]})
        if wheel_family(winner["wheel"]) == "cudnn":
            framework["cudnn_loaded"] = ".".join(facts["wheels"][winner["wheel"]]["version"].split(".")[:3])
    framework["loader"] = {"method": "search-path", "missing": missing}
