"""Converts the output of an earlier standalone checker (gpumatrix.pyz) to the current format."""

import re
from collections.abc import Iterator
from typing import Any, cast, get_args

from gpumatrix.conformance.common.facts import Host, Inventory, Topic
from gpumatrix.conformance.common.names import file_name

_HARMLESS_PRELOAD = re.compile(r"lib(tcmalloc\w*|jemalloc|mimalloc|tbbmalloc\w*|[gi]?omp5?|stdc\+\+)(-\w+)?\.so")
# The topics that early versions did not examine, each with the key that holds its facts.
_LATER_TOPICS: dict[Topic, str] = {"other_packages": "packages", "toolchain": "toolchain"}


def upgraded_suite(stored: dict[str, Any]) -> dict[str, Any]:
    """Add the `left_out` key (checks that an option excluded), which early versions of gpumatrix.pyz did not write."""
    return {"left_out": {}, **stored}


def upgraded_facts(stored: dict[str, Any]) -> Inventory:
    """Fill in the keys that an early gpumatrix.pyz left out of its facts about an environment, as unknown or empty."""
    facts = cast(Inventory, {"is_cut_short": False, "packages": {}, "gpu_code": {}, **stored})
    if unknown := [topic for topic, key in _LATER_TOPICS.items() if key not in stored]:
        facts["sources"] = {topic: "unknown" if topic in unknown else "measured" for topic in get_args(Topic)}
    if "stand_ins" not in stored:
        facts["stand_ins"] = [{"path": path, "kind": "not-examined", "symbol": None} for path in _doubtful(facts)]
    return facts


def _doubtful(facts: Inventory) -> Iterator[str]:
    """Yield the libraries that may be faking a GPU, for output of a gpumatrix.pyz too old to look for fakes itself.

    Those versions did record the path of libcuda, the kernel module and LD_PRELOAD.
    """
    cuda = facts["machine"].get("cuda")
    if not (cuda and cuda["gpus"]):
        return
    if cuda["path"] and not _looks_installed(cuda["path"], facts["machine"]["host"]):
        yield cuda["path"]
    yield from (library for library in facts["python"]["preload"] if not _HARMLESS_PRELOAD.match(file_name(library)))


def _looks_installed(libcuda: str, host: Host) -> bool:
    """Return whether this libcuda appears to come from a real NVIDIA driver installation.

    On Windows and on a Jetson, too little was recorded to tell, so the answer is False.
    """
    if host["is_wsl"]:
        return libcuda.startswith("/usr/lib/wsl/")
    return bool(host["module"] and re.fullmatch(r"libcuda\.so\.\d{3}\.[\d.]+", file_name(libcuda)))
