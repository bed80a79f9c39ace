"""Reads what a release of torch demands of compilers from its wheel on the package index."""

from contextlib import suppress
from typing import cast

from gpumatrix.conformance.common.names import numbers
from gpumatrix.conformance.common.toolchain_facts import TorchRules
from gpumatrix.frameworks import WITH_BUILDS
from gpumatrix.sources.pypi.locked_files import locked_wheel
from gpumatrix.sources.pypi.uv import Resolver
from gpumatrix.sources.pypi.uv_messages import Unsatisfiable
from gpumatrix.sources.wheels.reader import WheelReader


def torch_rules_of(version: str, resolver: Resolver, reader: WheelReader) -> TorchRules | None:
    """Return the rules, or None if the index lacks the release. Every build of it, conda's too, has the same ones."""
    with suppress(Unsatisfiable):
        offered = resolver.locate({WITH_BUILDS: ".".join(map(str, numbers(version)[:3]))})[0]
        contents = reader.facts(locked_wheel(offered), lambda _: offered.address or "").contents
        return cast(TorchRules | None, contents.torch_rules)
    return None
