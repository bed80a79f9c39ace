"""`recommend` from its options to its answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpumatrix.backends.hardware import local_hardware
from gpumatrix.commands.prediction.asked import Typed, version_options
from gpumatrix.commands.recommend.choose import Advice, advise
from gpumatrix.diagnose.hardware import Target
from gpumatrix.frameworks import FRAMEWORKS, WITH_BUILDS
from gpumatrix.model.versions import cuda_of_build
from gpumatrix.report.commands import install_command
from gpumatrix.results import atlas
from gpumatrix.results.merge import merge_results
from gpumatrix.results.store import read_all


def recommend_for(named: Target, typed: Typed, own_results: Sequence[Path], count: int) -> tuple[Target, list[Advice]]:
    """With no GPU named, for this machine's."""
    limits, target = version_options(typed), named
    version, _, build = str(limits.get(WITH_BUILDS, "")).partition("+")
    if build:
        limits |= {WITH_BUILDS: version, "cuda": limits.get("cuda", cuda_of_build(build))}
    if not named.gpus:
        here = local_hardware()
        target = Target(tuple(dict.fromkeys(device.gpu for device in here.devices)), named.driver or here.driver)
    return target, advise(merge_results([*atlas.shipped(), read_all(own_results)]).rows, target, limits, count)


def offered_json(advice: Sequence[Advice]) -> list[dict[str, Any]]:
    offered = sorted((option for part in advice for option in part.offered), key=lambda option: option.strength)
    return [
        {
            **each.result.model_dump(mode="json"),
            "install": install_command(each.result),
            "only_by_ptx": each.only_by_ptx,
        }
        for each in offered
    ]


def ruled_out_json(advice: Sequence[Advice]) -> list[dict[str, Any]]:
    return [
        {
            **each.result.model_dump(mode="json", include={"name", "python", *FRAMEWORKS}),
            "findings": [finding.model_dump(mode="json") for finding in each.obstacles],
        }
        for part in advice
        for each in part.refused
    ]
